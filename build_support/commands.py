"""The setuptools commands behind `python setup.py build develop`."""

from __future__ import annotations

import csv
import shutil
import sysconfig
from pathlib import Path
from typing import ClassVar

from setuptools import Command, Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from build_support.host import BuildError, inspect_host
from build_support.plan import make_plan
from build_support.runner import build


class BuildExtension(build_ext):
    def build_extension(self, extension: Extension) -> None:
        try:
            plan = make_plan(inspect_host())
            print(f"detection_ops: {plan.summary}", flush=True)
            build(plan, Path(self.build_temp), Path(self.get_ext_fullpath(extension.name)))
        except BuildError as error:
            raise CompileError(str(error)) from None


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
        self.reinitialize_command("build_ext").inplace = True
        self.run_command("build_ext")

        name = self.distribution.get_name()
        for earlier in self.site.glob(f"{name}-*.dist-info"):
            self._uninstall(earlier)
        info = self.site / f"{name}-{self.distribution.get_version()}.dist-info"
        info.mkdir(parents=True)
        with (info / "METADATA").open("w", encoding="utf-8") as file:
            self.distribution.metadata.write_pkg_file(file)
        (info / "INSTALLER").write_text("setup.py\n")
        link = self.site / f"{name}.pth"
        link.write_text(f"{Path.cwd()}\n", encoding="utf-8")
        installed = [link, info / "METADATA", info / "INSTALLER", info / "RECORD"]
        (info / "RECORD").write_text(
            "".join(f"{path.relative_to(self.site).as_posix()},,\n" for path in installed)
        )
        print(f"detection_ops: installed {Path.cwd()} into {self.site}")

    def _uninstall(self, info: Path) -> None:
        """An earlier copy in site-packages would hide the checkout."""
        record = info / "RECORD"
        lines = record.read_text().splitlines() if record.exists() else []
        for path, *_ in csv.reader(lines):
            (self.site / path).unlink(missing_ok=True)
        shutil.rmtree(info, ignore_errors=True)
