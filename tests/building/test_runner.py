"""Real builds of a few lines, with this machine's compiler and PyTorch."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from build_support import runner
from build_support.find import inspect_host
from build_support.host import BuildError
from build_support.report import describe
from build_support.trial import make_tried_plan
from tests.building.hosts import plan_for

LINKED = {"libdetection_ops", "out"}
TARGET = Path("out dir/out.so")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses GCC's flags or a script")


@pytest.fixture(scope="module")
def host():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("FORCE_CUDA", raising=False)
        return inspect_host()


@pytest.fixture
def cuda_plan(host):
    if not host.toolkits:
        pytest.skip("needs nvcc")
    return plan_for(host, force_cuda="1", torch_cuda_arch_list="7.5+PTX")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "a project/csrc/core").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a project")
    Path("csrc/python").mkdir()
    write("python/module.cpp", "int bound() { return 0; }")


@pytest.fixture
def build(host, capsys):
    """Builds for the CPU, and returns the stems of what was made."""

    def build(**facts):
        runner.build(plan_for(host, force_cuda="0", **facts), Path("work dir"), TARGET)
        lines = capsys.readouterr().out.splitlines()
        return {line.split()[1].partition(".")[0] for line in lines if line.startswith("building")}

    return build


def write(name, text):
    Path("csrc", name).write_text(text + "\n")


def test_a_change_rebuilds_only_what_it_affects(build, host):
    write("core/inner header.h", "constexpr int kValue = 1;")
    write("core/outer.h", '#include "inner header.h"')
    write("a.cpp", '#include "core/outer.h"\nint a() { return kValue; }')
    write("b.cpp", "int b() { return 2; }")
    assert build() == {"a", "b", "module", *LINKED}
    assert build() == set()

    # Only the inner header is left newer than the object.
    [a_object] = Path("work dir/csrc").glob("a.cpp.o*")
    for seconds, path in enumerate(["csrc/a.cpp", "csrc/core/outer.h", a_object]):
        os.utime(path, (seconds, seconds))
    assert build() == {"a", *LINKED}
    write("python/module.cpp", "int bound() { return 1; }")
    os.utime(next(Path("work dir/csrc/python").glob("module.cpp.o*")), (0, 0))
    assert build() == {"module", "out"}

    assert build(debug="1") == {"a", "b", "module", *LINKED}
    assert build(debug="1", torch=replace(host.torch, version="9.0")) == {
        "a",
        "b",
        "module",
        *LINKED,
    }
    Path("csrc/b.cpp").unlink()
    assert build(debug="1", torch=replace(host.torch, version="9.0")) == LINKED


def test_a_cpu_build_leaves_out_cuda_and_compiles_simd_for_each_width(build):
    Path("csrc/cuda/roi/forward").mkdir(parents=True)
    write("cuda/roi/forward/kernel.cu", "not CUDA")
    write("loops.simd.cpp", "template <int> void f() {}\ntemplate void f<OPS_VECTOR_BYTES>();")
    assert build() == {"loops", "module", *LINKED}
    objects = {path.stem for path in Path("work dir/csrc").glob("*.o*")}
    assert objects == {f"loops.simd.cpp.{width}" for width in (0, 16, 32, 64)}


def test_a_failure_shows_the_command_and_its_output(build):
    write("b.cpp", "not C++")
    with pytest.raises(BuildError, match=r"(?s)-c csrc.b\.cpp.*work dir.*error"):
        build()


def test_a_prerelease_of_2_10_builds_unless_it_lacks_what_is_used(build, host):
    torch = replace(host.torch, version="2.10.0a0+b4e4ee81d3.nv25.12")
    write("a.cpp", "int a() { return 1; }")
    assert build(torch=torch) == {"a", "module", *LINKED}
    write("a.cpp", "#include <torch/csrc/stable/added_later.h>")
    with pytest.raises(BuildError, match=r"(?s)added_later.*nv25\.12 is a pre-release of 2\.10"):
        build(torch=torch)


@pytest.mark.parametrize(
    ("declaration", "name"),
    [
        ("namespace detection_ops { int forgotten(); }", "detection_ops::forgotten"),
        ('extern "C" int cublasCreate_v2();', "cublasCreate_v2"),
    ],
    ids=["ours", "cuBLAS"],
)
def test_an_undefined_symbol_fails_at_link_time(build, declaration, name):
    exported = "#include <Python.h>\nPyMODINIT_FUNC PyInit_out() {{ return PyLong_FromLong({}); }}"
    write("a.cpp", "int a() { return 1; }")
    write("python/module.cpp", exported.format("1"))
    assert build() == {"a", "module", *LINKED}
    write("python/module.cpp", f"{declaration}\n" + exported.format(f"{name}()"))
    with pytest.raises(BuildError, match=name):
        build()
    assert not TARGET.exists()


@pytest.mark.parametrize("name", ["forgotten", "Py_IsInitialized"])
def test_the_library_may_lack_no_symbol_and_take_none_from_python(build, name):
    write("a.cpp", f'extern "C" int {name}();\nint a() {{ return {name}(); }}')
    with pytest.raises(BuildError, match=name):
        build()


@posix_only
def test_nvcc_gets_our_environment_and_paths_with_spaces(cuda_plan, monkeypatch):
    toolkit, compiler = cuda_plan.cuda.toolkit, cuda_plan.compiler
    Path("my cuda").symlink_to(toolkit.nvcc.parents[1])
    Path("my bin").mkdir()
    Path("my bin/c++").symlink_to(compiler.command[0])
    cuda = replace(
        cuda_plan.cuda,
        toolkit=replace(toolkit, nvcc=Path("my cuda/bin/nvcc").absolute()),
        host_compiler=replace(compiler, command=(str(Path("my bin/c++").absolute()),)),
    )
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-DFROM_ENVIRONMENT=1")
    write("a.cu", "__global__ void kernel(int* out) { *out = FROM_ENVIRONMENT; }")
    runner.build(replace(cuda_plan, cuda=cuda), Path("work dir"), TARGET)
    assert TARGET.exists()
    # An object that was made with other flags is not reused.
    monkeypatch.delenv("NVCC_APPEND_FLAGS")
    with pytest.raises(BuildError, match="FROM_ENVIRONMENT"):
        runner.build(replace(cuda_plan, cuda=cuda), Path("work dir"), TARGET)


@posix_only
def test_the_trial_finds_a_compiler_that_nvcc_accepts(cuda_plan):
    installed = cuda_plan.compiler
    script = Path("g++-99").absolute()
    future = "-U__GNUC__ -D__GNUC__=99 -U__clang_major__"
    script.write_text(f'#!/bin/sh\nexec {installed.command[0]} {future} "$@"\n')
    script.chmod(0o755)
    too_new = replace(installed, command=(str(script),), version=(99,))
    plan = make_tried_plan(replace(cuda_plan.host, compilers=(too_new, installed)))
    assert (plan.compiler, plan.cuda.host_compiler) == (too_new, installed)
    assert "-allow-unsupported-compiler" in plan.host.rejections[0].output


@posix_only
def test_the_trial_names_another_toolkits_headers(cuda_plan, monkeypatch):
    Path("cuda-8.0").mkdir()
    Path("cuda-8.0/cuda_runtime.h").write_text("#define CUDART_VERSION 8000\n")
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", "-Icuda-8.0")
    with pytest.raises(BuildError, match=r"(?s)take other toolkits out of.*are mixed"):
        make_tried_plan(cuda_plan.host)


@posix_only
def test_the_trial_passes_over_a_compiler_with_no_standard_library(host):
    installed = plan_for(host, force_cuda="0").compiler
    broken = replace(installed, command=(*installed.command, "-nostdinc++"), origin="PATH")
    plan = make_tried_plan(plan_for(host, force_cuda="0", compilers=(broken, installed)).host)
    assert plan.compiler == installed
    assert "atomic" in plan.host.rejections[0].output


@posix_only
def test_the_trial_finds_a_compiler_that_cannot_link_cxx(monkeypatch):
    wrapper = Path("mpicc").absolute()
    wrapper.write_text('#!/bin/sh\nexec cc "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("FORCE_CUDA", "0")
    monkeypatch.delenv("CXX", raising=False)

    monkeypatch.setenv("CC", str(wrapper))
    plan = make_tried_plan(inspect_host())
    assert plan.compiler.origin == "PATH"
    assert "mpicc) is passed over: error: it cannot link C++" in describe(plan)

    monkeypatch.setenv("CXX", "cc")
    with pytest.raises(BuildError, match=r"set CXX to a C\+\+ compiler"):
        make_tried_plan(inspect_host())


@pytest.mark.skipif(sys.platform != "linux", reason="needs /usr/include")
def test_pytorch_or_pybind11_may_be_in_the_compilers_own_folders(build, host):
    write("a.cpp", "#include <cstdlib>")
    write("python/module.cpp", "#include <cstdlib>\n#include <pybind11/pytypes.h>")
    torch = replace(host.torch, include_dirs=(Path("/usr/include"), *host.torch.include_dirs))
    assert build(torch=torch) == {"a", "module", *LINKED}
