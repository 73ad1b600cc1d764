"""`python -m detection_ops run`: installs, then runs a script as Python would."""

from __future__ import annotations

import importlib.util
import runpy
import sys
from pathlib import Path

from detection_ops.legacy._install import install, require_package


class LaunchError(Exception):
    """A mistake in the command line, as opposed to a failure of the script."""


def run(packages: list[str], command_line: list[str], is_module: bool) -> None:
    if command_line[:1] == ["--"]:
        command_line = command_line[1:]
    if not command_line:
        raise LaunchError("name a script: python -m detection_ops run --package NAME SCRIPT ARGS")
    target = command_line[0]
    if is_module:
        # Only the top package, as looking further imports it, which may need the shims.
        top = target.partition(".")[0]
        if not (top and importlib.util.find_spec(top)):
            raise LaunchError(f"there is no module named '{target}'")
    else:
        if not Path(target).is_file():
            raise LaunchError(f"there is no script at '{target}'")
        # `python -m` has put the current folder on the path too, which finds a checkout's package.
        sys.path.insert(0, str(Path(target).resolve().parent))
    try:
        for package in packages:
            require_package(package)
    except (ModuleNotFoundError, ValueError) as error:
        raise LaunchError(str(error)) from error
    for package in packages:
        install(package)

    sys.argv = command_line
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        # Absolute, as Python makes `__file__`, which a script may read after changing folder.
        runpy.run_path(str(Path(target).absolute()), run_name="__main__")
