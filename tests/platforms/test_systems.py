"""Every C++ source compiles for macOS and Windows, and links for macOS. Nothing is run.

zig is Clang with those systems' C headers and libc++. For Windows they are MinGW's, so this checks
the system's types and calls, but not MSVC itself.
"""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import ziglang

from build_support.find.pytorch import read_torch
from build_support.host import BuildError
from build_support.runner import link, run
from build_support.sources import SOURCE_ROOT, Unit
from tests.platforms.toolchains import CPP_UNITS, compile_all, plan_for, tool

ZIG = str(Path(ziglang.__file__).with_name("zig"))
TARGETS = {
    "macos-arm64": ("aarch64-macos.14.0", "darwin", "arm64"),
    "macos-x86_64": ("x86_64-macos.11.0", "darwin", "x86_64"),
    "windows": ("x86_64-windows-gnu", "win32", "amd64"),
    "linux": ("x86_64-linux-gnu", "linux", "x86_64"),
}
MODULE = Unit(SOURCE_ROOT / "python/module.cpp")
MACOS_TORCH = Path("build/macos-torch/torch").absolute()
MACS = ["macos-arm64", "macos-x86_64"]
# The objects are never run, and so they need no optimisation, symbols or run-time checks.
QUICKLY = ["-O0", "-g0", "-fno-sanitize=undefined"]
GNU_ONLY = r"\b(?:__attribute__|__builtin_\w+|__int128|__restrict__|__typeof__|asm|pragma GCC)\b"


@pytest.fixture(scope="module")
def plan_of(host, tmp_path_factory):
    headers = tmp_path_factory.mktemp("python")
    shutil.copytree(host.python.include_dirs[0], headers, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("pyconfig.h"), headers)
    python = replace(host.python, include_dirs=(headers,))

    def plan_with_zig(name, **facts):
        target, system, machine = TARGETS[name]
        command = [ZIG, "c++", "-target", target]
        facts |= {"system": system, "machine": machine, "python": python}
        return plan_for(host, command, "clang", **facts)

    return plan_with_zig


@pytest.fixture(scope="module")
def compile_for(plan_of, tmp_path_factory):
    def compile_with_zig(name, units, *flags):
        return compile_all(plan_of(name), units, tmp_path_factory.mktemp(name), [*QUICKLY, *flags])

    return compile_with_zig


def test_macos_on_intel_compiles(compile_for):
    # There is no PyTorch to link against.
    module = compile_for("macos-x86_64", CPP_UNITS)[MODULE].read_bytes()
    assert module.startswith(b"\xcf\xfa\xed\xfe")  # Mach-O
    assert b"_PyInit__C" in module


def test_macos_links_against_pytorchs_wheel(plan_of, tmp_path):
    assert MACOS_TORCH.is_dir(), "run `make build/macos-torch`"
    plan = plan_of("macos-arm64", torch=read_torch(MACOS_TORCH), nm=None)
    objects = compile_all(plan, CPP_UNITS, tmp_path, QUICKLY)
    module, library = tmp_path / "_C.so", tmp_path / "libdetection_ops.dylib"
    link(plan, objects, tmp_path, module)

    def inspect(binary):
        """Return the paths that it names, and the symbols that it looks up anywhere at load."""
        headers = run([tool("llvm-objdump"), "--macho", "-p", str(binary)], plan.compiler)
        symbols = run([tool("llvm-nm"), "-mu", str(binary)], plan.compiler)
        paths = set(re.findall(r"(?:name|path) (@\S+)", headers))
        return paths, re.findall(r"external (\S+)(?!\S| \(from)", symbols)

    paths, unbound = inspect(library)
    assert {"@rpath/libtorch_cpu.dylib", "@loader_path/../torch/lib"} <= paths
    assert not unbound
    paths, unbound = inspect(module)
    assert paths >= {"@rpath/libdetection_ops.dylib", "@loader_path"}
    assert unbound
    assert all(re.match("_+Py", name) for name in unbound)

    # The link can fail: this object defines what others call.
    del objects[Unit(SOURCE_ROOT / "ops/errors.cpp")]
    with pytest.raises(BuildError, match="undefined symbol"):
        link(plan, objects, tmp_path, module)


def test_windows(compile_for):
    # MSVC lacks what -pedantic reports, such as arrays of variable length. It has __COUNTER__.
    flags = ["-DDETECTION_OPS_WITH_CUDA", "-pedantic", "-Wno-c2y-extensions"]
    objects = compile_for("windows", CPP_UNITS, *flags)
    assert b"-export:PyInit__C" in objects[MODULE].read_bytes()
    assert (
        b"-export:_ZN13detection_ops7library"
        in objects[Unit(SOURCE_ROOT / "ops/library.cpp")].read_bytes()
    )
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
