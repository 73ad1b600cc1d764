"""The build's own plan, made for another platform, and a way to run it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from build_support.flags import compile_command
from build_support.host import Compiler, Settings
from build_support.plan import make_plan
from build_support.runner import run
from build_support.sources import find_units

CPP_UNITS = find_units(with_cuda=False)


def tool(name):
    return shutil.which(name) or pytest.fail(f"{name} was not found: run .ci/install-tools")


def plan_for(host, command, family, **facts):
    """Return the CPU-only plan for `host`, given this compiler and these facts instead."""
    settings = Settings(force_cuda="0", max_jobs=host.settings.max_jobs)
    compilers = (Compiler(tuple(command), family),)
    return make_plan(replace(host, compilers=compilers, settings=settings, **facts))


def compile_all(plan, units, folder, extra_flags=()):
    """Return each unit's object file. A warning is an error."""

    def compile_one(unit):
        output = folder / f"{unit}.o".replace("/", "-")
        run([*compile_command(plan, unit, output), "-Werror", *extra_flags], plan.compiler)
        return output

    with ThreadPoolExecutor(plan.jobs) as pool:
        return dict(zip(units, pool.map(compile_one, units), strict=True))
