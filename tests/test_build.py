"""The build plan for made-up hosts, and the runner's rule for what to rebuild."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from build_support import runner
from build_support.host import BuildError, Host, Toolkit
from build_support.plan import make_plan
from detection_ops import _C

HOST = Host(
    system="linux",
    machine="x86_64",
    compiler=("/usr/bin/c++",),
    include_dirs=(Path("/torch/include"),),
    torch_library_dir=Path("/torch/lib"),
    torch_has_cuda=True,
    toolkit=Toolkit(Path("/cuda/bin/nvcc"), Path("/cuda/lib64"), (70, 75, 80, 86, 90, 100)),
    gpus=(),
    force_cuda=None,
    arch_list=None,
    debug=False,
    jobs=2,
)


def plan_for(**facts):
    return make_plan(replace(HOST, **facts))


@pytest.mark.parametrize(
    "facts", [{"toolkit": None}, {"torch_has_cuda": False}, {"force_cuda": "0"}], ids=str
)
def test_cpu_only_builds_leave_cuda_out(facts):
    plan = plan_for(**facts)
    assert "cpu only" in plan.summary.lower()
    assert not plan.builds(Path("csrc/cuda/torch_context.cpp"))
    assert plan.builds(Path("csrc/cpu/nms.cpp"))
    assert "-DDETECTION_OPS_WITH_CUDA" not in plan.compile_flags(Path("csrc/nms.cpp"))
    assert "-lcudart_static" not in plan.link_command([], Path("_C.so"))


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, ["sm_75", "sm_80", "sm_90", "sm_100", "compute_100"]),
        ({"gpus": (86,)}, ["sm_86", "compute_86"]),
        ({"gpus": (130,)}, ["sm_75", "sm_80", "sm_90", "sm_100", "compute_100"]),
        ({"gpus": (86,), "arch_list": "7.0;7.5+PTX 9.0a"}, ["sm_75", "sm_90", "compute_75"]),
    ],
)
def test_architectures(facts, expected):
    assert [flag.rpartition("=")[2] for flag in plan_for(**facts).gencodes] == expected


@pytest.mark.parametrize(
    ("facts", "named"),
    [
        ({"force_cuda": "1", "toolkit": None}, "CUDA_HOME"),
        ({"force_cuda": "yes"}, "FORCE_CUDA"),
        ({"arch_list": "7.0"}, "TORCH_CUDA_ARCH_LIST"),
        ({"arch_list": "sm_90"}, "TORCH_CUDA_ARCH_LIST"),
    ],
)
def test_impossible_requests_name_the_setting(facts, named):
    with pytest.raises(BuildError, match=named):
        plan_for(**facts)


def test_only_the_simd_files_get_instruction_set_flags():
    def machine_flags(name, **facts):
        return [f for f in plan_for(**facts).compile_flags(Path(name)) if f.startswith("-m")]

    assert machine_flags("csrc/cpu/simd/avx2.cpp") == ["-mavx2"]
    assert machine_flags("csrc/cpu/simd/avx2.cpp", machine="aarch64") == []
    assert machine_flags("csrc/cpu/kernels.cpp") == []


def test_no_compiler_fuses_multiply_adds():
    assert "-ffp-contract=off" in plan_for().compile_flags(Path("csrc/cpu/nms.cpp"))
    assert "--fmad=false" in plan_for().compile_flags(Path("csrc/cuda/nms.cu"))


def test_a_changed_header_or_flag_rebuilds_only_what_it_affects(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("csrc").mkdir()
    Path("csrc/a header.h").write_text("constexpr int kValue = 1;\n")
    Path("csrc/a.cpp").write_text('#include "a header.h"\nint a() { return kValue; }\n')
    Path("csrc/b.cpp").write_text("int b() { return 2; }\n")
    torch_lib = Path(torch.__file__).parent / "lib"

    def built(**facts):
        host = {"system": sys.platform, "compiler": ("c++",), "torch_library_dir": torch_lib}
        runner.build(plan_for(toolkit=None, **host, **facts), Path("build"), Path("out.so"))
        return set(capsys.readouterr().out.split()) - {"building"}

    assert built() == {"a.cpp.o", "b.cpp.o", "out.so"}
    assert built() == set()
    os.utime("build/csrc/a.cpp.o", ns=(2, 2))
    os.utime("csrc/a.cpp", ns=(1, 1))
    assert built() == {"a.cpp.o", "out.so"}
    assert built(debug=True) == {"a.cpp.o", "b.cpp.o", "out.so"}

    Path("csrc/b.cpp").write_text("not C++")
    with pytest.raises(BuildError, match=r"(?s)-c csrc/b\.cpp.*error"):
        built()


@pytest.mark.parametrize(
    "name", ["nms", "roi_align", "roi_align_backward", "roi_pool", "roi_pool_backward"]
)
def test_every_op_answers_cuda_tensors_in_any_build(name):
    assert torch._C._dispatch_has_kernel_for_dispatch_key(f"detection_ops::{name}", "CUDA")


@pytest.mark.skipif(_C.has_cuda, reason="needs a CPU-only build")
def test_a_cpu_only_build_says_how_to_rebuild():
    # Sent to the CUDA kernel by hand, which needs no GPU.
    cuda = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    arguments = torch.zeros(1, 4), torch.zeros(1), None, 0.5, None, 0
    with pytest.raises(RuntimeError, match=r"without CUDA.*FORCE_CUDA=1"):
        torch.ops.detection_ops.nms.default.redispatch(cuda, *arguments)
