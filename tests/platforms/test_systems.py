"""Every C++ source compiles for macOS and Windows. Nothing is linked or run.

zig is Clang with those systems' C headers and libc++. For Windows they are MinGW's, so this checks
the system's types and calls, but not MSVC itself.
"""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import ziglang

from build_support.host import BuildError
from build_support.runner import run
from build_support.sources import SOURCE_ROOT, Unit
from tests.platforms.toolchains import CPP_UNITS, compile_all, plan_for, tool

ZIG = str(Path(ziglang.__file__).with_name("zig"))
TARGETS = {
    "macos-arm64": ("aarch64-macos.11.0", "darwin", "arm64"),
    "macos-x86_64": ("x86_64-macos.11.0", "darwin", "x86_64"),
    "windows": ("x86_64-windows-gnu", "win32", "amd64"),
    "linux": ("x86_64-linux-gnu", "linux", "x86_64"),
}
MODULE = Unit(SOURCE_ROOT / "python/module.cpp")
MACS = ["macos-arm64", "macos-x86_64"]
# The objects are never run, and so they need no optimisation, symbols or run-time checks.
QUICKLY = ["-O0", "-g0", "-fno-sanitize=undefined"]
GNU_ONLY = r"\b(?:__attribute__|__builtin_\w+|__int128|__restrict__|__typeof__|asm|pragma GCC)\b"


@pytest.fixture(scope="module")
def compile_for(host, tmp_path_factory):
    headers = tmp_path_factory.mktemp("python")
    shutil.copytree(host.python.include_dirs[0], headers, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("pyconfig.h"), headers)
    python = replace(host.python, include_dirs=(headers,))

    def compile_with_zig(name, units, *flags):
        target, system, machine = TARGETS[name]
        command = [ZIG, "c++", "-target", target]
        plan = plan_for(host, command, "clang", system=system, machine=machine, python=python)
        return compile_all(plan, units, tmp_path_factory.mktemp(name), [*QUICKLY, *flags])

    return compile_with_zig


@pytest.mark.parametrize("name", MACS)
def test_macos(compile_for, name):
    objects = compile_for(name, CPP_UNITS)
    module = objects[MODULE].read_bytes()
    assert module.startswith(b"\xcf\xfa\xed\xfe")  # Mach-O
    assert b"_PyInit__C" in module


def test_windows(compile_for):
    # MSVC lacks what -pedantic reports, such as arrays of variable length. It has __COUNTER__.
    flags = ["-DDETECTION_OPS_WITH_CUDA", "-pedantic", "-Wno-c2y-extensions"]
    objects = compile_for("windows", CPP_UNITS, *flags)
    assert b"-export:PyInit__C" in objects[MODULE].read_bytes()
    assert b"GetProcAddress" in objects[Unit(SOURCE_ROOT / "ops/cuda_context.cpp")].read_bytes()


@pytest.mark.parametrize("name", [*MACS, "windows"])
def test_taking_int64_for_long_is_rejected(compile_for, name, tmp_path):
    source = tmp_path / "index.cpp"
    source.write_text(
        "#include <algorithm>\n#include <cstdint>\n"
        "int64_t blocks(int64_t wanted) { return std::min(wanted, 4096L); }\n"
    )
    compile_for("linux", [Unit(source)])
    with pytest.raises(BuildError, match="no matching function for call to 'min'"):
        compile_for(name, [Unit(source)])


def test_msvc_is_shown_no_gnu_extension(host, tmp_path):
    # With others' headers left empty, what the preprocessor prints is our own code.
    sources = sorted(SOURCE_ROOT.rglob("*.cpp"))
    for path in [*sources, *SOURCE_ROOT.rglob("*.h")]:
        for name in re.findall(r"#include <(.+)>", path.read_text()):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
    macros = ["-undef", "-D_MSC_VER=1930", "-D_WIN32", "-D_M_X64", "-DDETECTION_OPS_WITH_CUDA"]
    macros.append("-DOPS_VECTOR_BYTES=0")
    command = [tool("g++"), "-E", "-P", "-nostdinc", f"-I{tmp_path}", f"-I{SOURCE_ROOT}", *macros]
    text = run([*command, *map(str, sources)], host.compilers[0])
    assert "__forceinline" in text
    assert re.findall(f".*{GNU_ONLY}.*", text) == []
