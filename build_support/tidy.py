"""Runs clang-tidy on the C++ files, with the flags that the build gives them."""

import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

from build_support.find import inspect_host
from build_support.flags import compile_flags
from build_support.plan import make_plan
from build_support.sources import Unit, find_units


def main() -> int:
    plan = make_plan(inspect_host())
    program = shutil.which("clang-tidy", path=sysconfig.get_path("scripts")) or "clang-tidy"

    def passes(unit: Unit) -> bool:
        flags = compile_flags(plan, unit)[len(plan.compiler.command) :]
        command = [program, "--quiet", str(unit.source), "--", *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout, result.stderr, flush=True)
        return result.returncode == 0

    units = find_units(with_cuda=False)
    with ThreadPoolExecutor(plan.jobs) as pool:
        clean = sum(pool.map(passes, units))
    print(f"clang-tidy: {clean} of {len(units)} units are clean")
    return 0 if units and clean == len(units) else 1


if __name__ == "__main__":
    sys.exit(main())
