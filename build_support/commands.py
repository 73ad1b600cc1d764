"""The setuptools commands behind `python setup.py build develop`."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import ClassVar

from setuptools import Command, Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from build_support import report
from build_support.find import inspect_host
from build_support.host import BuildError
from build_support.linking import library_name
from build_support.runner import build
from build_support.trial import make_tried_plan


class BuildExtension(build_ext):
    """Builds `_C`, and beside it the library and a record of how: `_C.<tag>.json`."""

    def run(self) -> None:
        # A pipe has the locale's encoding, which may lack a letter in a path or in a message.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        super().run()

    def build_extension(self, extension: Extension) -> None:
        target = Path(self.get_ext_fullpath(extension.name))
        try:
            plan = make_tried_plan(inspect_host())
            print(report.describe(plan), flush=True)
            _repeat_on_terminal(report.notices(plan))
            build(plan, self._work_dir(), target)
        except BuildError as error:
            raise CompileError(str(error)) from None
        record = json.dumps(report.record(plan), indent=2)
        Path(_record_of(target)).write_text(f"{record}\n", encoding="utf-8")

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        for extension in self.extensions:
            for file in _companions(self.get_ext_filename(extension.name)):
                Path(file).unlink(missing_ok=True)  # a running program may have it mapped
                shutil.copy(Path(self.build_lib, file), file)

    def get_output_mapping(self) -> dict[str, str]:
        """Strict editable installs link only to the files that are listed here."""
        modules = super().get_output_mapping()
        mapping = dict(modules)
        for built, copy in modules.items():
            mapping.update(zip(_companions(built), _companions(copy), strict=True))
        return mapping

    def _work_dir(self) -> Path:
        if self.editable_mode:  # where `build_temp` is a new folder each time
            return Path("build", f"editable.{sys.implementation.cache_tag}")
        return Path(self.build_temp)


def _repeat_on_terminal(lines: list[str]) -> None:
    """pip and uv hide the output of a build that succeeds."""
    if lines and not sys.stdout.isatty():
        device = "CONOUT$" if sys.platform == "win32" else "/dev/tty"
        with contextlib.suppress(OSError), open(device, "w", errors="replace") as terminal:
            print("", *lines, sep="\n", file=terminal)


def _record_of(module: str | Path) -> str:
    return str(Path(module).with_suffix(".json"))


def _companions(module: str) -> tuple[str, str]:
    return _record_of(module), str(Path(module).with_name(library_name(sys.platform)))


class Develop(Command):
    """Installs the checkout in place, so that `pip uninstall` can undo it.

    Setuptools' own `develop` reruns pip in isolation, which fails offline or compiles again.
    """

    description = "build the extension in place and put this checkout on the import path"
    user_options: ClassVar[list[tuple[str, str | None, str]]] = [
        ("user", None, "install for this user alone")
    ]
    boolean_options: ClassVar[list[str]] = ["user"]

    def initialize_options(self) -> None:
        self.user = False

    def finalize_options(self) -> None:
        scheme = sysconfig.get_preferred_scheme("user" if self.user else "prefix")
        self.site = Path(sysconfig.get_path("purelib", scheme))

    def run(self) -> None:
        self.run_command("build_ext")  # does nothing if `build` has just run it
        self.get_finalized_command("build_ext").copy_extensions_to_source()

        name = self.distribution.get_name()
        for earlier in self.site.glob(f"{name}-*.dist-info"):
            self._uninstall(earlier)
        info = self.site / f"{name}-{self.distribution.get_version()}.dist-info"
        info.mkdir(parents=True)
        with (info / "METADATA").open("w", encoding="utf-8") as file:
            self.distribution.metadata.write_pkg_file(file)
        (info / "INSTALLER").write_text("setup.py\n")
        link = self.site / f"{name}.pth"
        link.write_text(f"{_pth_line(Path.cwd())}\n", encoding="ascii")
        installed = [link, info / "METADATA", info / "INSTALLER", info / "RECORD"]
        (info / "RECORD").write_text(
            "".join(f"{path.relative_to(self.site).as_posix()},,\n" for path in installed)
        )
        print(f"detection_ops: installed {Path.cwd()} into {self.site}")

    def _uninstall(self, info: Path) -> None:
        """An earlier copy in site-packages would hide the checkout."""
        record = info / "RECORD"
        lines = record.read_text(encoding="utf-8").splitlines() if record.exists() else []
        for path, *_ in csv.reader(lines):
            (self.site / path).unlink(missing_ok=True)
        shutil.rmtree(info, ignore_errors=True)


def _pth_line(folder: Path) -> str:
    """Always ASCII. Python may decode a .pth file by the locale, and not start if that fails."""
    if re.fullmatch(r"[ -~]*[!-~]", str(folder)):
        return str(folder)  # editors and type checkers follow only this form
    return f"import os, sys; sys.path.append(os.fsdecode({os.fsencode(folder)!r}))"
