"""Finds out what this machine has. Every look at the environment is in this package."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
import platform
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

from build_support.find.compilers import find_compilers, find_nm
from build_support.find.pytorch import package_dirs, require_torch
from build_support.find.shell import Shell
from build_support.find.toolkits import find_toolkits
from build_support.host import Host, Python, Settings


def inspect_host() -> Host:
    shell = Shell(sys.platform, _find_machine(), os.environ)
    names = (setting.name for setting in dataclasses.fields(Settings))
    settings = Settings(**{name: shell.variable(name.upper()) for name in names})
    torch = require_torch()
    compilers = find_compilers(shell)
    may_use_cuda = settings.force_cuda != "0"
    driver = _driver_module().find_driver() if may_use_cuda else None
    return Host(
        system=shell.system,
        machine=shell.machine,
        python=_find_python(),
        torch=torch,
        compilers=compilers,
        toolkits=find_toolkits(shell, Path(sys.prefix), package_dirs()) if may_use_cuda else (),
        nm=find_nm(shell),
        driver=driver.cuda if driver else None,
        gpus=tuple(sorted({gpu.architecture for gpu in driver.gpus})) if driver else (),
        cores=_count_cores(),
        settings=settings,
    )


def _find_machine() -> str:
    if sys.platform == "win32":  # where platform.machine() sees through emulation
        return sysconfig.get_platform().removeprefix("win-")
    return platform.machine().lower()


def _find_python() -> Python:
    folders = dict.fromkeys(Path(sysconfig.get_path(name)) for name in ("include", "platinclude"))
    has_headers = any((folder / "Python.h").is_file() for folder in folders)
    major, minor = sys.version_info[:2]
    is_free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    library = Path(sys.base_prefix, "libs", f"python{major}{minor}{'t' * is_free_threaded}.lib")
    return Python(
        version=(major, minor),
        include_dirs=tuple(folders) if has_headers else (),
        library=library if sys.platform == "win32" else None,
        is_free_threaded=is_free_threaded,
    )


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # a container or a batch job may get only some
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _driver_module() -> ModuleType:
    """Loads the package's driver query by its path, since the package is not built yet."""
    path = Path(__file__).parents[2] / "detection_ops" / "_driver.py"
    spec = importlib.util.spec_from_file_location("_driver", path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
