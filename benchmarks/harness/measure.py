"""Measure time, memory and the machine's copy bandwidth."""

from __future__ import annotations

import ctypes
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

Call = Callable[[], Tensor | Sequence[Tensor]]

COPY_BYTES = 512 << 20  # well past a last-level cache


class Memory(NamedTuple):
    peak: int | None  # the most that the call held at once, its results included
    scratch: int | None  # the part of that beyond its results


def alternate(
    calls: Mapping[str, Callable[[], object]],
    device: str,
    seconds: float,
    min_repeats: int,
    turn_seconds: float = 0,
) -> dict[str, list[float]]:
    """Return the wall times of the calls, which take turns so that drift touches all alike.

    A turn is one call, repeated until `turn_seconds` have passed. With single calls, each library
    would start from the state that the other left: cold caches, sleeping threads, reclaimed pages.
    """
    synchronize = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize

    def timed(call: Callable[[], object]) -> float:
        synchronize()
        start = time.perf_counter()
        _result = call()  # freed off the clock, and before the next call needs the memory
        synchronize()
        return time.perf_counter() - start

    times: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + seconds
    turns = 0
    while turns < min_repeats or time.perf_counter() < deadline:
        for name, call in calls.items():
            end_of_turn = time.perf_counter() + turn_seconds
            times[name].append(timed(call))
            while time.perf_counter() < end_of_turn:
                times[name].append(timed(call))
        turns += 1
    return times


def copy_bandwidth(device: str) -> float:
    """Return the bytes read plus the bytes written, per second, by a large copy."""
    source = torch.ones(COPY_BYTES // 4, device=device)
    target = torch.zeros_like(source)
    copies = 10 if device == "cuda" else 1  # enough to hide the cost of launching and waiting

    def copy() -> None:
        for _ in range(copies):
            target.copy_(source)

    times = alternate({"copy": copy}, device, seconds=0, min_repeats=7)["copy"]
    return 2 * copies * source.nbytes / statistics.median(times)


def load_autograd(device: str) -> None:
    """Do autograd's lazy imports now, or they count as the first backward row's memory."""
    leaf = torch.ones(1, device=device, requires_grad=True)
    torch.autograd.grad(leaf * 2, leaf, torch.ones_like(leaf))


def call_with_memory(call: Call, device: str) -> tuple[Sequence[Tensor], Memory]:
    """Return the results of one call, and the memory that it took."""
    return _on_cuda(call) if device == "cuda" else _on_cpu(call)


def _on_cuda(call: Call) -> tuple[Sequence[Tensor], Memory]:
    # Requested bytes leave out the allocator's rounding, which depends on what it has cached.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    results = _results(call)
    peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    return results, Memory(peak, peak - sum(result.nbytes for result in results))


def _on_cpu(call: Call) -> tuple[Sequence[Tensor], Memory]:
    """Watch the resident set grow. That is good to a few MiB: too coarse to tell scratch."""
    try:
        # Hand freed heap back to the system, or the call would reuse it unseen.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _resident_peak()
    except OSError:  # not Linux with glibc
        return _results(call), Memory(None, None)
    results = _results(call)
    return results, Memory(max(_resident_peak() - before, 0), None)


def _resident_peak() -> int:
    match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    if match is None:
        raise OSError("this kernel does not report VmHWM")
    return int(match[1]) * 1024


def _results(call: Call) -> Sequence[Tensor]:
    result = call()
    return [result] if isinstance(result, Tensor) else result
