"""The CPU kernels give the same bits on every processor, and do nothing undefined.

The program in tests/native prints a digest of each of its problems' results. The digests to match
come from x86-64 and GCC, which is the build that the main suite holds to the reference.
"""

import hashlib
import json
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from build_support.runner import run
from build_support.sources import Unit
from tests.platforms.toolchains import CPP_UNITS, compile_all, plan_for, tool

UNITS = [
    *(unit for unit in CPP_UNITS if unit.source.parts[1] in ("core", "cpu")),
    *map(Unit, sorted(Path("tests/native").glob("*.cpp"))),
]
# With more threads than maps, the kernels cut their work differently.
THREADS = 5
RELEASES = sorted(Path("tests/released").glob("*/native_digests.json"))


def build(plan, folder, compile_flags=(), link_flags=("-static",)):
    objects = compile_all(plan, UNITS, folder, compile_flags).values()
    program = folder / "kernels"
    arguments = [*map(str, objects), *link_flags, "-pthread", "-o", str(program)]
    run([*plan.compiler.command, *arguments], plan.compiler)
    return program


def digests(*command, threads=THREADS):
    """Return {SIMD path: {trial: digest}}."""
    process = subprocess.run([*command, str(threads)], capture_output=True, text=True)
    lines = process.stdout.splitlines()
    assert process.returncode == 0, f"stopped at {lines[-1:]}\n{process.stderr}"
    by_path = defaultdict(dict)
    for path, trial, digest in map(str.split, lines):
        by_path[path][trial] = digest
    return by_path


def assert_all_match(by_path, expected):
    for path, found in by_path.items():
        wrong = [trial for trial, digest in expected.items() if found.get(trial) != digest]
        assert not wrong, f"{len(wrong)} of {len(expected)} trials differ on the {path} path"


@pytest.fixture(scope="module")
def x86_program(host, tmp_path_factory):
    return build(plan_for(host, [tool("g++")], "gcc"), tmp_path_factory.mktemp("x86"))


@pytest.fixture(scope="module")
def expected(x86_program):
    return digests(x86_program, threads=1)["portable"]


@pytest.fixture(scope="module")
def by_case(expected):
    found = defaultdict(list)
    for trial, digest in expected.items():
        found[trial.partition("/")[0]].append(digest)
    return found


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
def test_results_are_those_of_each_release(by_case, release):
    for case, pinned in json.loads(release.read_text()).items():
        assert hashlib.sha256(" ".join(by_case[case]).encode()).hexdigest() == pinned, case


def test_the_digests_tell_results_apart(by_case):
    assert {"nms", "roi_align", "roi_pool"} <= by_case.keys()
    for case, found in by_case.items():
        assert len(set(found)) > len(found) / 2, case


def test_x86(x86_program, expected):
    by_path = digests(x86_program)
    assert {"sse2", "portable"} <= by_path.keys()
    assert_all_match(by_path, expected)


def test_x86_without_avx(x86_program, expected):
    by_path = digests(tool("qemu-x86_64"), "-cpu", "core2duo", x86_program)
    assert list(by_path) == ["sse2", "portable"]
    assert_all_match(by_path, expected)


@pytest.mark.parametrize(
    ("machine", "compiler", "cpu", "paths"),
    [
        pytest.param(
            "aarch64", "aarch64-linux-gnu-g++", "cortex-a53", ["neon", "portable"], id="aarch64"
        ),
        pytest.param("ppc64le", "powerpc64le-linux-gnu-g++", "power8", ["portable"], id="ppc64le"),
    ],
)
def test_another_processor(host, expected, tmp_path, machine, compiler, cpu, paths):
    emulator = tool(f"qemu-{machine}")
    program = build(plan_for(host, [tool(compiler)], "gcc", machine=machine), tmp_path)
    by_path = digests(emulator, "-cpu", cpu, program)
    assert list(by_path) == paths
    assert_all_match(by_path, expected)


def test_sanitizers(host, expected, tmp_path):
    # Clang's UBSan, unlike GCC's, checks pointer arithmetic on null and casts from floating point.
    compiler = [tool("clang++"), "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    # Wide vectors are made of SSE2's, so that every table is checked whatever this CPU has.
    every_table = ["-mno-avx", "-Wno-psabi", "-D__builtin_cpu_supports(feature)=true"]
    # Checked code takes minutes to inline and optimise, which can also hide a bad access.
    flags = ["-O0", "-Dalways_inline=", "-gline-tables-only", *every_table]
    # Older runtimes crash at random in a position-independent program on recent kernels.
    by_path = digests(build(plan_for(host, compiler, "clang"), tmp_path, flags, ["-no-pie"]))
    assert list(by_path) == ["avx512", "avx2", "sse2", "portable"]
    assert_all_match(by_path, expected)
