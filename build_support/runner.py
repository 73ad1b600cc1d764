"""Runs a plan: in parallel, and only for what has changed."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_support.flags import compile_command
from build_support.host import BuildError, Compiler
from build_support.linking import is_sanitized, library_command, library_name, module_command
from build_support.plan import Plan
from build_support.sources import SOURCE_ROOT, Unit, find_units

_NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")  # nvcc adds these to its command


def build(plan: Plan, work_dir: Path, target: Path) -> None:
    """Builds the module `target`, and the library beside it."""
    try:
        _compile_and_link(plan, work_dir, target)
    except BuildError as error:
        if not plan.host.torch.is_prerelease_of_2_10:
            raise
        raise BuildError(
            f"{error}\nPyTorch {plan.host.torch.version} is a pre-release of 2.10, and may lack "
            "part of the stable ABI. If the error above names something of PyTorch's, move to a "
            "later PyTorch, or to a later container"
        ) from None


def _compile_and_link(plan: Plan, work_dir: Path, target: Path) -> None:
    suffix = ".obj" if plan.compiler.family == "msvc" else ".o"

    def compile_one(unit: Unit) -> Path:
        output = work_dir / f"{unit}{suffix}"
        command, compiler = compile_command(plan, unit, output), plan.compiler_for(unit)
        # An upgrade in place changes no command, and no file that is watched.
        tools = plan.cuda.toolkit if plan.cuda and unit.is_cuda else plan.host.torch
        recipe = f"{command}\n{compiler.version} {tools.version}"
        if unit.is_cuda:
            recipe += str([os.environ.get(name) for name in _NVCC_FLAGS])
        stamp = work_dir / f"{unit}.command"
        inputs = _with_headers(unit.source)
        _update(output, inputs, recipe, stamp, lambda: run(command, compiler))
        return output

    units = find_units(with_cuda=plan.cuda is not None)
    # When one file fails, `map` cancels those that have not started.
    with ThreadPoolExecutor(plan.jobs) as pool:
        objects = dict(zip(units, pool.map(compile_one, units), strict=True))
    link(plan, objects, work_dir, target)


def link(plan: Plan, objects: Mapping[Unit, Path], work_dir: Path, target: Path) -> None:
    library = target.with_name(library_name(plan.host.system))
    kernels = [path for unit, path in objects.items() if not unit.is_binding]
    command = library_command(plan, kernels, library)
    stamp = work_dir / "library.command"
    _update(library, kernels, str(command), stamp, lambda: run(command, plan.compiler))

    binding = [path for unit, path in objects.items() if unit.is_binding]
    lenient = module_command(plan, binding, library, target, work_dir)

    def link_module() -> str:
        _refuse_undefined_symbols(plan, binding, library, work_dir)
        return run(lenient, plan.compiler)

    _update(target, [*binding, library], str(lenient), work_dir / "module.command", link_module)


def run(command: Sequence[str], compiler: Compiler) -> str:
    """Returns what the command printed, or raises that with a line that the user can paste."""
    try:
        result = subprocess.run(
            command,
            env={**os.environ, **compiler.environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        output = result.stdout
        if result.returncode == 0:
            return output
    except OSError as error:
        output = str(error)
    line = subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)
    raise BuildError(f"this command failed:\n{line}\n{output}")


def _refuse_undefined_symbols(
    plan: Plan, objects: list[Path], library: Path, work_dir: Path
) -> None:
    """Outside Windows, a module must be linked leniently, as Python's symbols come at import."""
    if plan.host.system == "win32" or plan.host.nm is None or is_sanitized(plan):
        return
    undefined = run([plan.host.nm, "-u", *map(str, objects)], plan.compiler).split()
    python_symbols = sorted({name for name in undefined if re.fullmatch(r"_*Py\w+", name)})
    scratch = work_dir / "strict-link"
    run(module_command(plan, objects, library, scratch, work_dir, python_symbols), plan.compiler)
    scratch.unlink()


def _with_headers(source: Path) -> set[Path]:
    """Follows quoted includes. Unlike a compiler's own list, this works alike with all of them."""
    found, waiting = set(), [source]
    while waiting:
        path = waiting.pop().resolve()
        if path in found:
            continue
        found.add(path)
        for name in re.findall(r'(?m)^\s*#\s*include\s*"(.+?)"', path.read_text(encoding="utf-8")):
            places = [path.parent / name, SOURCE_ROOT / name]
            waiting += [place for place in places if place.is_file()][:1]
    return found


def _update(
    output: Path, inputs: Iterable[Path], recipe: str, stamp: Path, make: Callable[[], str]
) -> None:
    """Calls `make`, unless the same recipe made `output` after its inputs last changed."""
    paths = sorted(inputs)
    # A name that the locale cannot decode holds surrogates.
    text = "\n".join([recipe, *map(str, paths)]).encode("utf-8", "surrogatepass")
    try:
        made = output.stat().st_mtime_ns
        unchanged = all(path.stat().st_mtime_ns <= made for path in paths)
        if unchanged and stamp.read_bytes() == text:
            return
    except FileNotFoundError:
        pass

    for path in (output, stamp):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
    print(f"building {output.name}\n", end="", flush=True)  # one write, as threads share the stream
    print(make(), end="", flush=True)
    stamp.write_bytes(text)
