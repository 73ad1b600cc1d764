"""Spells a plan as link commands: for the shared library, and for `_C` over it.

The package imports torch first, which loads its libraries. The run path to them is for tools that
open a binary alone. Run paths are relative, so that a wheel can be installed anywhere.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from build_support.flags import macos_target_flags
from build_support.plan import Plan


def library_name(system: str) -> str:
    """It lies beside `_C`, where Windows too finds it with no search path."""
    return "libdetection_ops" + {"darwin": ".dylib", "win32": ".dll"}.get(system, ".so")


def import_library(plan: Plan, library: Path) -> Path:
    """What `_C` or a C++ program links to."""
    return library.with_suffix(".lib") if plan.compiler.family == "msvc" else library


def library_command(plan: Plan, objects: Sequence[Path], target: Path) -> list[str]:
    """The link fails on any undefined symbol, and so on any of Python's."""
    libraries = [(plan.host.torch.library_dir, "torch_cpu")]
    if plan.cuda and plan.cuda.toolkit.library_dir:
        libraries.append((plan.cuda.toolkit.library_dir, "cudart_static"))
    command = _shared(plan, objects, libraries, target, import_library(plan, target))
    if plan.host.system == "darwin":
        name = f"-Wl,-install_name,@rpath/{target.name}"
        return [*command, name, "-Wl,-rpath,@loader_path/../torch/lib"]
    if plan.host.system == "win32":
        return command
    command += ["-ldl", "-lrt", f"-Wl,-soname,{target.name}", "-Wl,-rpath,$ORIGIN/../torch/lib"]
    return command if is_sanitized(plan) else [*command, "-Wl,--no-undefined"]


def module_command(
    plan: Plan,
    objects: Sequence[Path],
    library: Path,
    target: Path,
    work_dir: Path,
    only_undefined: Collection[str] | None = None,
) -> list[str]:
    """With `only_undefined`, the link fails on any other undefined symbol."""
    python = plan.host.python.library
    inputs = [*objects, import_library(plan, library)]
    libraries = [(python.parent, python.stem)] if python else []
    # Nothing links to the module, so its own import library is kept out of the package.
    command = _shared(plan, inputs, libraries, target, import_library(plan, work_dir / target.name))
    if plan.host.system == "win32":
        return command
    if plan.host.system == "darwin":
        command.append("-Wl,-rpath,@loader_path")
        if only_undefined is None:
            return [*command, "-undefined", "dynamic_lookup"]
        return [*command, *(f"-Wl,-U,{name}" for name in only_undefined)]
    command.append("-Wl,-rpath,$ORIGIN")
    if only_undefined is None:
        return command
    return [*command, "-Wl,--no-undefined", *(f"-Wl,--defsym={name}=0" for name in only_undefined)]


def is_sanitized(plan: Plan) -> bool:
    """A sanitizer's symbols come from the program that loads the binary."""
    return any(word.startswith("-fsanitize") for word in plan.compiler.command)


def _shared(
    plan: Plan,
    inputs: Sequence[Path],
    libraries: Sequence[tuple[Path, str]],
    target: Path,
    implib: Path,
) -> list[str]:
    command = [*plan.compiler.command, *map(str, inputs)]
    if plan.compiler.family == "msvc":
        command += ["/nologo", "/LD", f"/Fe{target}", "/link", f"/IMPLIB:{implib}"]
        command += [f"/LIBPATH:{folder}" for folder, _ in libraries]
        command += [f"{name}.lib" for _, name in libraries]
        # The static CUDA runtime asks for the static C runtime, and Python uses the shared one.
        return [*command, "/NODEFAULTLIB:LIBCMT", *(["/DEBUG"] if plan.debug else [])]
    command += ["-shared", "-o", str(target), *macos_target_flags(plan)]
    command += [word for folder, name in libraries for word in (f"-L{folder}", f"-l{name}")]
    if plan.host.system not in ("darwin", "win32"):
        command += ["-pthread", "-Wl,--exclude-libs,ALL"]
    return command
