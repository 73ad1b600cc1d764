"""Runs a plan: in parallel, and only for what has changed."""

from __future__ import annotations

import re
import shlex
import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from build_support.host import BuildError
from build_support.plan import SOURCE_ROOT, Plan


def sources(plan: Plan) -> list[Path]:
    """CUDA files come first, since they take longest."""
    found = [*sorted(SOURCE_ROOT.rglob("*.cu")), *sorted(SOURCE_ROOT.rglob("*.cpp"))]
    return [source for source in found if plan.builds(source)]


def build(plan: Plan, work_dir: Path, target: Path) -> None:
    def compile_one(source: Path) -> Path:
        output = work_dir / f"{source}.o"
        depfile = work_dir / f"{source}.d"
        files = ["-MMD", "-MF", str(depfile), "-c", str(source), "-o", str(output)]
        command = [*plan.compile_flags(source), *files]
        _update(output, command, work_dir / f"{source}.command", lambda: _dependencies(depfile))
        return output

    with ThreadPoolExecutor(max(plan.host.jobs, 1)) as pool:
        objects = list(pool.map(compile_one, sources(plan)))
    _update(target, plan.link_command(objects, target), work_dir / "link.command", lambda: objects)


def _dependencies(depfile: Path) -> list[Path]:
    """The prerequisites of the one make rule that the compiler wrote."""
    prerequisites = depfile.read_text().replace("\\\n", " ").partition(": ")[2]
    names = re.findall(r"(?:\\ |\S)+", prerequisites)
    return [Path(name.replace("\\ ", " ")) for name in names]


def _update(
    output: Path, command: list[str], record: Path, inputs: Callable[[], Iterable[Path]]
) -> None:
    """Runs `command`, unless the same command made `output` after its inputs last changed."""
    text = shlex.join(command)
    try:
        made = output.stat().st_mtime_ns
        if record.read_text() == text and all(path.stat().st_mtime_ns <= made for path in inputs()):
            return
    except FileNotFoundError:
        pass

    for path in (output, record):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
    print(f"building {output.name}", flush=True)
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        raise BuildError(f"this command failed:\n{text}\n{result.stdout}")
    print(result.stdout, end="", flush=True)
    record.write_text(text)
