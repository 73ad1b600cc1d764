"""Finds the user's PyTorch without importing it, which pip's build isolation would forbid."""

from __future__ import annotations

import importlib.util
import os
import re
import site
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from build_support.find.shell import search_version
from build_support.host import BuildError, Torch

_OLDEST = (2, 10)
_NEEDED = "PyTorch 2.10 or later is needed"


def package_dirs() -> list[Path]:
    """Where the user's packages are, in Python's order. pip's isolation hides these."""
    sites = site.getsitepackages([sys.prefix]) if sys.prefix != sys.base_prefix else []
    if sys.base_prefix in site.PREFIXES:  # unless a virtual environment shuts them out
        sites += [site.getusersitepackages(), *site.getsitepackages()]
    folders = (folder for name in sites for folder in _with_pth_entries(Path(name)))
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _with_pth_entries(site_dir: Path) -> Iterator[Path]:
    """What `site.addsitedir` would add, without running the lines that are code."""
    yield site_dir
    # Python reads either encoding, by its version. A path that is misread names no folder.
    for file, encoding in product(sorted(site_dir.glob("[!.]*.pth")), ("utf-8-sig", "locale")):
        try:
            lines = file.read_text(encoding=encoding, errors="replace").splitlines()
        except OSError:
            continue
        entries = (line.rstrip() for line in lines if not re.match(r"#|import\s", line))
        yield from (Path(os.path.abspath(site_dir / entry)) for entry in entries)


def find_torch() -> Torch | None:
    spec = importlib.util.find_spec("torch")
    importable = [Path(spec.origin).parent] if spec and spec.origin else []
    for package in (*importable, *(folder / "torch" for folder in package_dirs())):
        if (package / "version.py").is_file():
            return read_torch(package)
    return None


def require_torch() -> Torch:
    torch = find_torch()
    if torch is None:
        raise BuildError(f"{_NEEDED}: pip install torch")
    return torch


def read_torch(package: Path) -> Torch:
    """Describes the PyTorch in a `torch` folder, and refuses one that cannot be built against."""
    text = (package / "version.py").read_text(encoding="utf-8")
    match = re.search(r"""__version__ = ['"](.+?)['"]""", text)
    version = match[1] if match else "an unknown version"
    if search_version(r"^(\d+)\.(\d+)", version) < _OLDEST:
        raise BuildError(f"{_NEEDED}, found {version} in {package}: pip install --upgrade torch")

    # A wheel holds everything. conda uses its prefix, and packages pybind11 apart.
    above = package.parents[:4]
    roots = [package, package.with_name("pybind11"), *above, *(root / "Library" for root in above)]

    def folder_with(name: str, pattern: str) -> Path:
        for folder in (root / name for root in roots):
            if any(folder.glob(pattern)):
                return folder
        raise BuildError(
            f"the PyTorch in {package} has no {name}/{pattern}: "
            "reinstall it (with conda, install pybind11 too)"
        )

    headers = ("torch/csrc/stable/library.h", "pybind11/pybind11.h")
    wheels = package.parent.glob("torch-*.dist-info/WHEEL")
    tags = "".join(wheel.read_text(encoding="utf-8") for wheel in wheels)
    return Torch(
        version=version,
        include_dirs=tuple(dict.fromkeys(folder_with("include", h).resolve() for h in headers)),
        library_dir=folder_with("lib", "*torch_cpu.*"),
        cuda=search_version(r"""(?m)^cuda\b.*= ['"](\d+)\.(\d+)""", text) or None,
        oldest_macos=search_version(r"macosx_(\d+)_(\d+)", tags) or None,
        is_rocm=re.search(r"""(?m)^hip\b.*= ['"]\d""", text) is not None,
    )
