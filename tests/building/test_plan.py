"""The build plan for made-up hosts."""

import inspect
import re
from dataclasses import replace
from pathlib import Path

import pytest
from torch.utils import cpp_extension

from build_support.flags import compile_command, compile_flags
from build_support.host import BuildError, Compiler, Rejection
from build_support.linking import library_command, library_name, module_command
from build_support.report import describe
from build_support.sources import Unit
from tests.building.hosts import (
    CLANG,
    CPU_TORCH,
    CUDA_12,
    CUDA_13,
    GCC,
    LINUX,
    MACOS,
    MSVC,
    PYTHON,
    TORCH,
    WINDOWS,
    plan_for,
)

CPP = Unit(Path("csrc/cpu/boxes/nms.cpp"))
CU = Unit(Path("csrc/cuda/boxes/nms.cu"))
SIMD = Path("csrc/cpu/simd/copy.simd.cpp")
UNSUPPORTED = "error: unsupported GNU version! The nvcc flag '-allow-unsupported-compiler' can"


def link_line(plan):
    library = Path("package", library_name(plan.host.system))
    return library_command(plan, [Path("a.o")], library)


def module_line(plan, only_undefined=None):
    library = Path("package", library_name(plan.host.system))
    return module_command(plan, [Path("a.o")], library, Path("_C.so"), Path("work"), only_undefined)


def notices(plan):
    return "\n".join(line for line in describe(plan).splitlines() if "NOTICE" in line)


@pytest.mark.parametrize("host", [LINUX, MACOS, WINDOWS], ids=lambda host: host.system)
def test_a_sound_host_needs_no_settings_and_gets_no_notice(host):
    plan = plan_for(host)
    assert (plan.cuda is None) == (host is MACOS)
    assert f"{plan.compiler}, from" in describe(plan)
    assert notices(plan) == ""


@pytest.mark.parametrize(
    ("facts", "reason", "loud"),
    [
        ({"toolkits": ()}, "nvcc was not found", True),
        ({"torch": CPU_TORCH}, "this PyTorch has no CUDA", False),
        ({"force_cuda": "0"}, "FORCE_CUDA=0", False),
        ({"host": MACOS, "toolkits": (CUDA_13,)}, "PyTorch has no CUDA on macOS", False),
    ],
)
def test_cpu_only_builds_leave_cuda_out_and_say_why(facts, reason, loud):
    plan = plan_for(**facts)
    assert f"CPU only, as {reason}" in describe(plan)
    assert ("THE BUILD IS CPU ONLY" in notices(plan)) == loud
    assert plan.cuda is None
    assert "-DDETECTION_OPS_WITH_CUDA" not in compile_flags(plan, CPP)
    assert "-lcudart_static" not in link_line(plan)


@pytest.mark.parametrize(("cuda", "pin"), [((13, 0), "13.0.*"), ((13, 2), "13.2.*")])
def test_the_cpu_only_notice_gives_pips_toolkit_for_this_pytorch(cuda, pin):
    plan = plan_for(toolkits=(), torch=replace(TORCH, cuda=cuda))
    assert f'pip install "cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]=={pin}"' in notices(plan)


def test_pip_is_not_offered_for_cuda_12_which_has_no_nvcc_there():
    text = notices(plan_for(toolkits=(), torch=replace(TORCH, cuda=(12, 8))))
    assert "CUDA 12 toolkit" in text
    assert "pip install" not in text


def test_a_cuda_home_with_no_nvcc_is_named_when_no_other_toolkit_serves():
    message = "CUDA_HOME=/gone has no bin/nvcc"
    assert message in notices(plan_for(toolkits=(), cuda_home="/gone"))
    for toolkits in ((), (replace(CUDA_13, library_dir=None),)):
        with pytest.raises(BuildError, match=message):
            plan_for(toolkits=toolkits, cuda_home="/gone", force_cuda="1")


def test_force_cuda_builds_it_beside_a_cpu_only_pytorch():
    assert plan_for(torch=CPU_TORCH, force_cuda="1").cuda


@pytest.mark.parametrize(
    ("facts", "expected", "left_out"),
    [
        ({}, "sm_75 sm_80 sm_90 sm_100 compute_100", None),
        ({"gpus": (86,)}, "sm_86 compute_86", None),
        ({"gpus": (86,), "torch_cuda_arch_list": "native"}, "sm_86 compute_86", None),
        ({"gpus": (130,)}, "sm_75 sm_80 sm_90 sm_100 compute_100", "sm_130"),
        ({"gpus": (61, 86)}, "sm_75 sm_80 sm_86 sm_90 sm_100 compute_100", "sm_61"),
        ({"gpus": (90,), "torch_cuda_arch_list": "7.5+PTX"}, "sm_75 compute_75", None),
        ({"torch_cuda_arch_list": "7.0;7.5+PTX 9.0a"}, "sm_75 sm_90 compute_75", "sm_70"),
        ({"torch_cuda_arch_list": "8.0 9.0 12.0+PTX"}, "sm_80 sm_90 compute_90", "sm_120"),
        ({"torch_cuda_arch_list": "7.0+PTX;9.0"}, "sm_90 compute_75", "sm_70"),
        ({"torch_cuda_arch_list": "8.9+PTX;9.0"}, "sm_90 compute_86", "sm_89"),
        ({"torch_cuda_arch_list": "Volta;Ampere"}, "sm_80 sm_86 compute_75 compute_86", "sm_70"),
        ({"torch_cuda_arch_list": "Kepler+Tesla Hopper+PTX"}, "sm_90 compute_90", "sm_37"),
        ({"gpus": (86,), "torch_cuda_arch_list": "Auto"}, "sm_86 compute_86", None),
        (
            {"gpus": (86,), "torch_cuda_arch_list": "Common"},
            "sm_75 sm_80 sm_90 sm_100 compute_100",
            None,
        ),
    ],
    ids=str,
)
def test_architectures(facts, expected, left_out):
    plan = plan_for(**facts)
    codes = [flag.rpartition("=")[2] for flag in compile_flags(plan, CU) if "-gencode" in flag]
    assert codes == expected.split()
    assert f"left out {left_out}:" in notices(plan) if left_out else notices(plan) == ""


@pytest.mark.parametrize("thor", [101, 110])
def test_jetsons_gpus_are_default_architectures_only_on_aarch64(thor):
    toolkits = (replace(CUDA_13, architectures=(80, 86, 87, 100, thor, 120)),)
    assert plan_for(toolkits=toolkits).cuda.architectures.native == (80, 100, 120)
    arm = plan_for(machine="aarch64", toolkits=toolkits)
    assert arm.cuda.architectures.native == (80, 87, 100, thor, 120)


@pytest.mark.parametrize("thor", [101, 110])
@pytest.mark.parametrize(
    "facts",
    [{"gpus": (110,)}, *({"torch_cuda_arch_list": name} for name in ("10.1", "Blackwell+Tegra"))],
    ids=str,
)
def test_thor_is_built_under_the_name_that_nvcc_knows(thor, facts):
    plan = plan_for(toolkits=(replace(CUDA_13, architectures=(80, 100, thor)),), **facts)
    assert plan.cuda.architectures.native == (thor,)


def test_each_of_pytorchs_names_gets_the_code_that_pytorch_gives_it(monkeypatch):
    theirs = cpp_extension._get_cuda_arch_flags
    names = re.findall(r"""\(['"]([A-Z][\w+]+)['"], ['"]\d""", inspect.getsource(theirs))
    assert {"Ampere", "Ampere+Tegra", "Blackwell+Tegra"} <= set(names)
    toolkit = replace(CUDA_13, architectures=(75, 80, 86, 87, 89, 90, 100, 103, 107, 110, 120, 121))
    for name in names:
        listed = f"7.5+PTX;{name}"  # so that there is something to build beside an old GPU
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
        expected = {flag for flag in theirs() if int(flag.rpartition("_")[2]) >= 75}
        flags = compile_flags(plan_for(toolkits=(toolkit,), torch_cuda_arch_list=listed), CU)
        assert {flag for flag in flags if flag.startswith("-gencode")} == expected, name


@pytest.mark.parametrize(
    ("facts", "message"),
    [
        ({"force_cuda": "1", "toolkits": ()}, "nvcc was not found: set CUDA_HOME"),
        ({"force_cuda": "1", "host": MACOS}, "no CUDA on macOS"),
        ({"force_cuda": "yes"}, "FORCE_CUDA must be"),
        ({"max_jobs": "many"}, "MAX_JOBS must be"),
        ({"torch_cuda_arch_list": "7.0"}, "TORCH_CUDA_ARCH_LIST must name one of 7.5, 8.0"),
        ({"torch_cuda_arch_list": "sm_90"}, "TORCH_CUDA_ARCH_LIST takes"),
        ({"torch_cuda_arch_list": "Hopper+Tegra"}, r"takes .* got 'Hopper\+Tegra'"),
        ({"host": MACOS, "macosx_deployment_target": "new"}, "MACOSX_DEPLOYMENT_TARGET must"),
        ({"python": replace(PYTHON, include_dirs=())}, r"Python\.h.*python3\.12-dev"),
        ({"compilers": ()}, "install GCC or Clang"),
        ({"host": MACOS, "compilers": (GCC,)}, "xcode-select --install"),
        ({"host": WINDOWS, "compilers": ()}, "install Visual Studio 2022"),
        ({"host": WINDOWS, "compilers": (replace(MSVC, version=(19, 29)),)}, "older than Visual"),
        ({"host": WINDOWS, "compilers": (CLANG,)}, "CUDA on Windows needs MSVC"),
        (
            {"host": WINDOWS, "compilers": (replace(GCC, is_mingw=True),), "force_cuda": "0"},
            "(?s)install Visual Studio 2022.*MinGW",
        ),
        ({"toolkits": (replace(CUDA_13, version=(8, 0)),)}, r"CUDA 8\.0 .*too old"),
        ({"toolkits": (replace(CUDA_13, header_version=(8, 0)),)}, r"mixed.*CUDA 8\.0"),
        ({"toolkits": (replace(CUDA_13, header_version=None),)}, "cuda_runtime_api.h is missing"),
        ({"toolkits": (replace(CUDA_13, library_dir=None),)}, "cudart_static library is missing"),
        ({"toolkits": (replace(CUDA_13, version=()),)}, "does not run"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_built_says_what_to_fix(facts, message):
    with pytest.raises(BuildError, match=message):
        plan_for(**facts)


def test_macos_uses_clang_and_libcxx_even_when_gcc_is_named():
    plan = plan_for(MACOS, compilers=(replace(GCC, origin="CXX"), CLANG))
    for command in (compile_flags(plan, CPP), link_line(plan)):
        assert command[0] == "/usr/bin/clang++"
        assert {"-stdlib=libc++", "-mmacosx-version-min=14.0"} <= set(command)
    assert "needs Clang and libc++" in notices(plan)


@pytest.mark.parametrize(
    ("wheel", "asked", "target", "raised"),
    [
        ((11, 0), None, "11.0", False),
        (None, None, "11.0", False),
        ((14, 0), "10.9", "14.0", True),
        ((14, 0), "14", "14.0", False),
        ((14, 0), "15.2", "15.2", False),
    ],
)
def test_the_macos_target_suits_pytorch(wheel, asked, target, raised):
    torch = replace(CPU_TORCH, oldest_macos=wheel)
    plan = plan_for(MACOS, torch=torch, macosx_deployment_target=asked)
    assert f"-mmacosx-version-min={target}" in compile_flags(plan, CPP)
    assert (f"raised to {target}" in notices(plan)) == raised


@pytest.mark.parametrize(
    ("host", "words"),
    [
        (LINUX, ["-ltorch_cpu", "-lcudart_static", "-ldl", "-Wl,-rpath,$ORIGIN/../torch/lib"]),
        (MACOS, ["-ltorch_cpu", "-Wl,-rpath,@loader_path/../torch/lib"]),
        (WINDOWS, ["torch_cpu.lib", "cudart_static.lib"]),
    ],
    ids=["linux", "darwin", "win32"],
)
def test_every_library_is_linked_by_name(host, words):
    assert set(words) <= set(link_line(plan_for(host)))


@pytest.mark.parametrize(
    ("host", "words"),
    [
        (LINUX, [str(Path("package/libdetection_ops.so")), "-Wl,-rpath,$ORIGIN"]),
        (MACOS, [str(Path("package/libdetection_ops.dylib")), "-Wl,-rpath,@loader_path"]),
        (WINDOWS, [str(Path("package/libdetection_ops.lib")), "python312.lib"]),
    ],
    ids=["linux", "darwin", "win32"],
)
def test_the_module_finds_the_library_beside_it(host, words):
    assert set(words) <= set(module_line(plan_for(host)))


@pytest.mark.parametrize("host", [LINUX, MACOS, WINDOWS], ids=lambda host: host.system)
def test_only_the_module_sees_python(host):
    plan = plan_for(host)
    assert "python" not in " ".join([*compile_flags(plan, CPP), *link_line(plan)]).lower()
    assert str(PYTHON.include_dirs[0]) in " ".join(
        compile_flags(plan, Unit(Path("csrc/python/a.cpp")))
    )


def test_msvc_writes_the_import_library_that_the_module_links_to():
    assert f"/IMPLIB:{Path('package/libdetection_ops.lib')}" in link_line(plan_for(WINDOWS))


def test_the_strict_link_on_macos_excuses_only_pythons_symbols():
    command = module_line(plan_for(MACOS), ["_PyErr_Clear"])
    assert "-Wl,-U,_PyErr_Clear" in command
    assert "dynamic_lookup" not in command


def test_msvc_gets_none_of_gccs_flags():
    plan = plan_for(WINDOWS)
    _, *arguments = compile_command(plan, Unit(SIMD, 32), Path("a.obj"))
    assert {"/std:c++17", "/EHsc", "/MD", "/O2", "/Foa.obj"} <= set(arguments)
    assert {word[:2] for word in arguments if word.startswith("-")} == {"-D", "-I", "-c"}
    [forwarded] = (flag for flag in compile_flags(plan, CU) if flag.startswith("-Xcompiler="))
    assert {"/MD", "/Zc:preprocessor"} <= set(forwarded.partition("=")[2].split(","))
    assert "-f" not in forwarded


@pytest.mark.parametrize("machine", ["x86_64", "aarch64", "ppc64le"])
def test_only_the_simd_files_on_x86_get_instruction_set_flags(machine):
    def machine_flags(unit):
        return [f for f in compile_flags(plan_for(machine=machine), unit) if f[:2] == "-m"]

    assert machine_flags(Unit(SIMD, 32)) == (["-mavx2"] if machine == "x86_64" else [])
    assert bool(machine_flags(Unit(SIMD, 64))) == (machine == "x86_64")
    assert machine_flags(Unit(SIMD, 16)) == machine_flags(CPP) == machine_flags(CU) == []


@pytest.mark.parametrize(
    ("host", "flag"),
    [(LINUX, "-ffp-contract=off"), (MACOS, "-ffp-contract=off"), (WINDOWS, "/fp:precise")],
    ids=["linux", "darwin", "win32"],
)
def test_no_compiler_fuses_multiply_adds(host, flag):
    plan = plan_for(host)
    assert flag in compile_flags(plan, CPP)
    if plan.cuda:
        assert "--fmad=false" in compile_flags(plan, CU)
        assert flag in " ".join(compile_flags(plan, CU))


def test_nvcc_is_called_by_its_path_and_sees_no_other_headers():
    nvcc, *arguments = compile_flags(plan_for(), CU)
    assert nvcc == str(CUDA_13.nvcc)
    assert [word for word in arguments if word.startswith(("-I", "-isystem"))] == ["-Icsrc"]


def test_a_launcher_compiles_the_cpp_files_and_is_kept_from_nvcc():
    plan = plan_for(compilers=(Compiler(("/bin/ccache", "g++", "-m64"), "gcc", (12,), "CXX"),))
    assert compile_flags(plan, CPP)[:3] == ["/bin/ccache", "g++", "-m64"]
    assert "-ccbin=g++" in compile_flags(plan, CU)


def test_nvcc_gets_another_compiler_when_it_rejects_the_first():
    plan = plan_for(rejections=(Rejection(GCC, CUDA_13, UNSUPPORTED),))
    assert compile_flags(plan, CPP)[0] == "/usr/bin/g++"
    assert "-ccbin=/usr/bin/clang++" in compile_flags(plan, CU)
    assert "rejects gcc 12" in notices(plan)


@pytest.mark.parametrize(
    ("output", "remedy"),
    [
        (UNSUPPORTED, "install a compiler that nvcc supports"),
        ("bits/mathcalls.h(79): error: exception specification is incompatible", "glibc is newer"),
        ("ptxas fatal: Unsupported .version 9.5", r"nvvm is newer.*nvvm,crt.*==13\.0\.\*"),
    ],
    ids=["compiler", "glibc", "nvvm"],
)
def test_a_toolkit_that_rejects_every_compiler_gives_way_or_is_explained(output, remedy):
    rejections = tuple(Rejection(compiler, CUDA_13, output) for compiler in LINUX.compilers)
    assert plan_for(rejections=rejections, toolkits=(CUDA_13, CUDA_12)).cuda.toolkit == CUDA_12
    with pytest.raises(BuildError, match=remedy) as failure:
        plan_for(rejections=rejections)
    assert output in str(failure.value)


def test_a_broken_compiler_is_passed_over_unless_cxx_names_it():
    def plan_with(first):
        rejection = Rejection(first, None, "fatal error: 'atomic' file not found")
        return plan_for(compilers=(first, GCC), rejections=(rejection,))

    assert plan_with(CLANG).compiler == plan_with(replace(CLANG, origin="CC")).compiler == GCC
    with pytest.raises(BuildError, match="'atomic' file not found"):
        plan_with(replace(CLANG, origin="CXX"))


def test_the_toolkit_of_pytorchs_major_version_is_preferred():
    plan = plan_for(torch=replace(TORCH, cuda=(12, 8)), toolkits=(CUDA_13, CUDA_12))
    assert plan.cuda.toolkit == CUDA_12
    assert notices(plan) == ""


def test_cuda_home_is_obeyed_with_a_notice_if_its_major_version_differs():
    named = replace(CUDA_12, origin="CUDA_HOME")
    plan = plan_for(toolkits=(named, CUDA_13), cuda_home="/old")
    assert plan.cuda.toolkit == named
    assert "the toolkit is CUDA 12.6, and PyTorch uses CUDA 13.0" in notices(plan)


@pytest.mark.parametrize(
    ("facts", "notice"),
    [
        ({"cuda_home": "/gone"}, "CUDA_HOME=/gone has no bin/nvcc"),
        ({"driver": (12, 8)}, "driver supports CUDA 12.8, so the kernels will not run"),
        ({"toolkits": (replace(CUDA_12, version=(10, 1)), CUDA_13)}, "passed over: it is too old"),
    ],
    ids=["CUDA_HOME", "driver", "old toolkit"],
)
def test_surprises_get_a_notice(facts, notice):
    assert notice in notices(plan_for(**facts))


def test_line_numbers_are_kept_unless_they_are_turned_off():
    assert "-lineinfo" in compile_flags(plan_for(), CU)
    assert "-lineinfo" not in compile_flags(plan_for(cuda_lineinfo="0"), CU)


def test_debug_and_max_jobs():
    assert {"-O0", "-g"} <= set(compile_flags(plan_for(debug="1"), CU))
    assert "/Od" in compile_flags(plan_for(WINDOWS, debug="1"), CPP)
    assert "-O3" in compile_flags(plan_for(debug="0"), CPP)
    assert plan_for(cores=16).jobs == 16
    assert plan_for(cores=16, max_jobs="3").jobs == 3
