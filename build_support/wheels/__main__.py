"""Builds a wheel for each Python into dist/, and holds it to the platform's rules."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from build_support.wheels import tools

PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.14t", "3.15")
_MAX_MEGABYTES = 50
_SETTINGS = {
    "FORCE_CUDA": "1",
    "TORCH_CUDA_ARCH_LIST": "All",
    "CUDA_LINEINFO": "0",
    "DEBUG": "0",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m build_support.wheels", description=__doc__)
    parser.add_argument("--python", nargs="+", choices=PYTHONS, default=PYTHONS)
    versions = parser.parse_args().python
    if shutil.which("micromamba") is None:
        sys.exit("error: the wheels' compilers come from conda-forge: put micromamba on PATH")

    environment = {**os.environ, **_SETTINGS, **tools.toolchain(), "PYTHONPATH": str(tools.torch())}
    Path("dist").mkdir(exist_ok=True)
    for version in versions:
        with tempfile.TemporaryDirectory() as scratch:
            wheel = _audit(_build(tools.python(version), environment, Path(scratch)))
            megabytes = wheel.stat().st_size / 1e6
            if megabytes >= _MAX_MEGABYTES:
                sys.exit(f"error: {wheel.name} takes {megabytes:.1f} MB, over {_MAX_MEGABYTES}")
            print(f"{shutil.move(wheel, Path('dist', wheel.name))}: {megabytes:.1f} MB", flush=True)


def _build(python: Path, environment: dict[str, str], scratch: Path) -> Path:
    # Every Python shares the objects, so only `_C` is compiled again. The package is gathered in a
    # new folder, where no file is left over from an earlier build.
    config = scratch / "setup.cfg"
    folders = f"build_base = {scratch}\nbuild_temp = {tools.FOLDER / 'objects'}"
    config.write_text(f"[build]\n{folders}\n[egg_info]\negg_base = {scratch}\n", encoding="utf-8")
    subprocess.run(
        [
            python,
            "-m",
            "pip",
            "wheel",
            "-v",
            "--no-deps",
            "--no-build-isolation",
            "-w",
            scratch,
            ".",
        ],
        env=environment | {"DIST_EXTRA_CONFIG": str(config)},
        check=True,
    )
    [wheel] = scratch.glob("*.whl")
    return wheel


def _audit(wheel: Path) -> Path:
    """auditwheel gives the platform's tag only if no symbol is too new for it."""
    programs, output = tools.auditwheel(), wheel.with_name("audited")
    options = ("--plat", tools.PLATFORM, "--only-plat", "--exclude", "libtorch_cpu.so")
    subprocess.run(
        [programs / "auditwheel", "repair", *options, "-w", output, wheel],
        env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        check=True,
    )
    [audited] = output.glob("*.whl")
    return audited


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: {error}")
