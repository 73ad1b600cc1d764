"""Chooses the GPU architectures to compile for."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from build_support.host import BuildError, Host, Toolkit

_OLDEST = 75
# With no GPU to look at: one for each family. Later members of a family run the same code.
_FAMILIES = (75, 80, 90, 100, 120)
_THOR = frozenset({101, 110})  # one GPU, which CUDA 13 renamed
# Jetson Orin and Thor are parts of Arm chips. Before CUDA 13.2, they run no other GPU's code.
_AARCH64_FAMILIES = (*_FAMILIES, 87, *_THOR)
# The names that PyTorch also takes in TORCH_CUDA_ARCH_LIST.
_NAMED = {
    "Kepler": "3.5+PTX",
    "Kepler+Tesla": "3.7",
    "Maxwell": "5.0 5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0 6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
    "Blackwell+Tegra": "11.0",
    "Rubin": "10.7+PTX",
}
_NAME = re.compile(r"[A-Z][a-z]+(?:\+[A-Z][a-z]+)?")
# What PyTorch takes in place of a list. All but "native" belong to its CMake files.
_VISIBLE, _EVERY_FAMILY = ("native", "Auto"), ("All", "Common")


@dataclass(frozen=True)
class Architectures:
    native: tuple[int, ...]  # get machine code
    ptx: tuple[int, ...]  # get PTX, which the driver compiles for any later GPU
    reason: str
    left_out: tuple[int, ...] = ()  # wanted, but beyond the kernels or the toolkit

    def __str__(self) -> str:
        return ", ".join([*(f"sm_{n}" for n in self.native), *(f"PTX {n}" for n in self.ptx)])


def choose_architectures(host: Host, toolkit: Toolkit) -> Architectures:
    usable = {n for n in toolkit.architectures if n >= _OLDEST}
    listed = host.settings.torch_cuda_arch_list
    families = usable.intersection(_AARCH64_FAMILIES if host.machine == "aarch64" else _FAMILIES)
    if listed in _EVERY_FAMILY:
        return Architectures(_sorted(families), _sorted(families)[-1:], "TORCH_CUDA_ARCH_LIST")
    if listed and listed not in _VISIBLE:
        return _from_list(listed, usable)

    gpus = {_as_nvcc_names(gpu, usable) for gpu in host.gpus}
    native, left_out = gpus & usable, gpus - usable
    reason = "the visible GPUs"
    if left_out or not native:
        native |= families
        reason = "every family, as " + ("a GPU is left out" if left_out else "no GPU is visible")
    return Architectures(_sorted(native), _sorted(native)[-1:], reason, _sorted(left_out))


def _from_list(listed: str, usable: set[int]) -> Architectures:
    native, ptx = set(), set()
    expanded = _NAME.sub(lambda name: _NAMED.get(name[0], name[0]), listed)
    for entry in re.findall(r"[^;,\s]+", expanded):
        match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)*", entry)
        if match is None:
            raise BuildError(
                f"TORCH_CUDA_ARCH_LIST takes entries like 8.6, 9.0+PTX or Ampere, got '{entry}'"
            )
        number = _as_nvcc_names(int(match[1] + match[2]), usable)
        native.add(number)
        if match[3]:
            ptx.add(number)
    # Lists are often shared between projects, so entries that cannot be built are passed over.
    if not native & usable:
        choices = ", ".join(str(n / 10) for n in sorted(usable))
        raise BuildError(f"TORCH_CUDA_ARCH_LIST must name one of {choices}, got '{listed}'")
    ptx = {_ptx_covering(number, native & usable, usable) for number in ptx}
    return Architectures(
        _sorted(native & usable), _sorted(ptx), "TORCH_CUDA_ARCH_LIST", _sorted(native - usable)
    )


def _as_nvcc_names(number: int, usable: set[int]) -> int:
    return max(_THOR & usable, default=number) if number in _THOR else number


def _ptx_covering(wanted: int, kept: set[int], usable: set[int]) -> int:
    """PTX runs only on later GPUs, so PTX that is left out moves down, or else to the oldest."""
    earlier = [n for n in kept if n <= wanted] or [n for n in usable if n <= wanted]
    return max(earlier, default=min(usable))


def _sorted(numbers: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(numbers))
