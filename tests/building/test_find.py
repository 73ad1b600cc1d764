"""Finding compilers, toolkits and PyTorch in made-up trees. The programs are shell scripts."""

import sys
import sysconfig
from pathlib import Path

import pytest

from build_support import find
from build_support.find.compilers import find_compilers
from build_support.find.pytorch import read_torch
from build_support.find.shell import Shell
from build_support.find.toolkits import find_toolkits
from build_support.flags import compile_flags
from build_support.host import BuildError
from build_support.linking import library_command, module_command
from build_support.report import describe
from build_support.sources import Unit
from tests.building.hosts import LINUX, MACOS, WINDOWS, plan_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="runs shell scripts")

CU = Unit(Path("csrc/cuda/boxes/nms.cu"))
HEADERS = ("torch/csrc/stable/library.h", "pybind11/pybind11.h")
VISUAL_STUDIOS = "Program Files/Microsoft Visual Studio"


@pytest.fixture
def root(tmp_path):
    return tmp_path.resolve() / "a machine"


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def script(path, body):
    write(path, f"#!/bin/sh\n{body}\n").chmod(0o755)
    return path


def gcc(path, major=12):
    return script(path, f"echo '#define __GNUC__ {major}'")


def clang(path, major=17):
    return script(path, f"echo '#define __GNUC__ 4'; echo '#define __clang_major__ {major}'")


def toolkit(home, lib="lib64", include="include", version="13.0", headers=13000, windows=False):
    write(home / lib / ("cudart_static.lib" if windows else "libcudart_static.a"))
    write(home / include / "cuda_runtime_api.h", f"#define CUDART_VERSION  {headers}\n")
    return script(
        home / "bin" / ("nvcc.exe" if windows else "nvcc"),
        f"""case $1 in
          --version) echo 'Cuda compilation tools, release {version}, V{version}.88';;
          --list-gpu-code) echo sm_75; echo sm_90; echo sm_90a;;
          --dryrun) echo '#$ _HERE_={home}/bin' >&2;;
        esac""",
    )


def shell(root, host=LINUX, machine=None, **variables):
    variables = {
        "PATH": "usr/bin",
        "PROGRAMFILES": "Program Files",
        "PROGRAMFILES(X86)": "Program Files (x86)",
        **variables,
    }
    environment = {name: str(root / value) for name, value in variables.items()}
    return Shell(host.system, machine or host.machine, environment, root)


def toolkits(root, *arguments, **variables):
    prefix = root / "env"
    return find_toolkits(shell(root, *arguments, **variables), prefix, [prefix / "site-packages"])


def compilers(root, host=LINUX, **variables):
    made_up = shell(root, host)
    return find_compilers(Shell(host.system, host.machine, made_up.environment | variables))


@pytest.mark.parametrize(
    ("host", "home", "variables", "origin"),
    [
        (LINUX, "my cuda", {"CUDA_HOME": "my cuda"}, "CUDA_HOME"),
        (LINUX, "my cuda", {"CUDA_PATH": "my cuda"}, "CUDA_PATH"),
        (LINUX, "my cuda", {"PATH": "my cuda/bin", "CUDA_HOME": "gone"}, "PATH"),
        (LINUX, "env", {}, "conda"),
        (LINUX, "active", {"CONDA_PREFIX": "active"}, "conda"),
        (LINUX, "env/site-packages/nvidia/cu13", {}, "pip's packages"),
        (LINUX, "usr/local/cuda", {}, "the usual folders"),
        (LINUX, "usr/local/cuda-13.0", {}, "the usual folders"),
        (LINUX, "opt/cuda", {}, "the usual folders"),
        (WINDOWS, "my cuda", {"CUDA_PATH": "my cuda"}, "CUDA_PATH"),
        (WINDOWS, "env/Library", {}, "conda"),
        (WINDOWS, "Program Files/NVIDIA GPU Computing Toolkit/CUDA/v13.0", {}, "the usual folders"),
    ],
    ids=lambda value: getattr(value, "system", str(value)),
)
def test_nvcc_is_found_and_called_by_its_full_path(root, host, home, variables, origin):
    nvcc = toolkit(root / home, windows=host is WINDOWS)
    plan = plan_for(host, toolkits=toolkits(root, host, **variables))
    assert compile_flags(plan, CU)[0] == str(nvcc)
    assert plan.cuda.toolkit.origin == origin
    assert plan.cuda.architectures.native == (75, 90)


@pytest.mark.parametrize(
    ("host", "machine", "lib", "include"),
    [
        (LINUX, "x86_64", "lib64", "include"),
        (LINUX, "x86_64", "lib", "include"),
        (LINUX, "x86_64", "lib/x86_64-linux-gnu", "include"),
        (LINUX, "ppc64le", "lib/powerpc64le-linux-gnu", "include"),
        (LINUX, "x86_64", "targets/x86_64-linux/lib", "targets/x86_64-linux/include"),
        (LINUX, "aarch64", "targets/sbsa-linux/lib", "targets/sbsa-linux/include"),
        (LINUX, "ppc64le", "targets/ppc64le-linux/lib", "targets/ppc64le-linux/include"),
        (WINDOWS, "amd64", "lib/x64", "include"),
        (WINDOWS, "amd64", "lib", "include"),
    ],
    ids=lambda value: getattr(value, "system", value),
)
def test_the_library_folder_is_the_one_that_holds_the_runtime(root, host, machine, lib, include):
    home = root / "cuda"
    toolkit(home, lib, include, windows=host is WINDOWS)
    (home / "lib64").mkdir(exist_ok=True)
    write(home / "targets/armv7-linux/lib/libcudart_static.a")
    plan = plan_for(host, toolkits=toolkits(root, host, machine, CUDA_HOME="cuda"))
    option = "/LIBPATH:" if host is WINDOWS else "-L"
    assert f"{option}{home / lib}" in library_command(plan, [Path("a.o")], Path("a"))


def test_a_wrapper_or_link_on_path_leads_to_its_own_toolkit(root):
    nvcc = toolkit(root / "real")
    write(root / "usr/include/cuda_runtime_api.h", "#define CUDART_VERSION 8000")
    script(root / "usr/bin/nvcc", f'exec "{nvcc}" "$@"')
    [wrapped] = toolkits(root)
    assert (wrapped.header_version, wrapped.library_dir) == ((13, 0), root / "real/lib64")

    (root / "usr/bin/nvcc").unlink()
    (root / "usr/bin/nvcc").symlink_to(nvcc)
    assert [found.nvcc for found in toolkits(root, CUDA_PATH="real")] == [nvcc]


@pytest.mark.parametrize(
    ("version", "headers", "message"),
    [("13.0", 8000, r"mixed: its headers are from CUDA 8\.0"), ("9.2", 9020, "too old")],
)
def test_a_mixed_or_old_toolkit_in_cuda_home_is_named(root, version, headers, message):
    toolkit(root / "cuda", version=version, headers=headers)
    toolkit(root / "usr/local/cuda")
    with pytest.raises(BuildError, match=message):
        plan_for(toolkits=toolkits(root, CUDA_HOME="cuda"))


def test_installed_compilers_are_listed_with_the_default_first(root):
    programs = root / "usr/bin"
    for major in (9, 13):
        gcc(programs / f"g++-{major}", major)
    (programs / "c++").symlink_to(gcc(programs / "g++-16", 16))
    clang(programs / "clang++-17")
    script(programs / "c++filt", "exit 1")
    names = [Path(found.command[0]).name for found in compilers(root)]
    assert names == ["c++", "g++-13", "g++-9", "clang++-17"]


@pytest.mark.parametrize(
    ("variables", "command"),
    [
        ({}, "c++"),
        ({"CXX": "clang++"}, "clang++"),
        ({"CXX": "{bin}/clang++"}, "clang++"),
        ({"CXX": "ccache g++-9 -m64"}, "ccache g++-9 -m64"),
        ({"CC": "gcc-9"}, "g++-9"),
        ({"CC": "ccache gcc-9 -static-libgcc"}, "ccache g++-9 -static-libgcc"),
        ({"CC": "clang -std=gnu11"}, "clang++"),
        ({"CC": "x86_64-conda-linux-gnu-cc"}, "x86_64-conda-linux-gnu-c++"),
        ({"CC": "gcc-9", "CXX": "clang++"}, "clang++"),
    ],
    ids=str,
)
def test_cxx_and_cc_choose_the_compiler(root, variables, command):
    programs = root / "usr/bin"
    for name in ("c++", "g++-9", "x86_64-conda-linux-gnu-c++"):
        gcc(programs / name)
    clang(programs / "clang++")
    script(programs / "ccache", 'exec "$@"')
    variables = {name: value.format(bin=programs) for name, value in variables.items()}
    program, *arguments = command.split()
    chosen = plan_for(compilers=compilers(root, **variables)).compiler
    assert chosen.command == (str(programs / program), *arguments)


@pytest.mark.parametrize(
    ("cxx", "message"),
    [("g++-99", r"no C\+\+ compiler.*correct CXX"), ('"c++', r"CXX=.* cannot be read")],
    ids=["missing", "unbalanced quote"],
)
def test_a_cxx_that_cannot_be_run_is_an_error(root, cxx, message):
    gcc(root / "usr/bin/c++")
    with pytest.raises(BuildError, match=message):
        compilers(root, CXX=cxx)


@pytest.mark.parametrize("cc", ["gcc-9", "missing", '"gcc'])
def test_a_cc_with_no_twin_gives_way_to_the_systems_compiler(root, cc):
    system = gcc(root / "usr/bin/c++")
    gcc(root / "usr/bin/gcc-9")
    plan = plan_for(compilers=compilers(root, CC=cc), cc=cc)
    assert plan.compiler.command == (str(system),)
    assert f"NOTICE: CC={cc} is passed over" in describe(plan)


def test_a_cc_that_is_a_link_to_clang_does_not_hide_clangs_cxx(root):
    for name in ("icx", "clang++"):
        (root / "usr/bin" / name).symlink_to(clang(root / "usr/bin/clang"))
    names = [Path(found.command[0]).name for found in compilers(root, CC="icx")]
    assert names == ["icx", "clang++"]


@pytest.mark.parametrize(
    "variables", [{}, {"CC": "clang", "CXX": "clang++"}, {"CC": "gcc", "CXX": "g++"}], ids=str
)
def test_macos_builds_with_clang_when_gcc_comes_first_on_path(root, variables):
    for name in ("c++", "g++"):
        gcc(root / "usr/bin" / name)
    apple = clang(root / "usr/bin/clang++")
    toolkit(root / "usr/local/cuda")
    plan = plan_for(
        MACOS,
        compilers=compilers(root, MACOS, **variables),
        toolkits=toolkits(root, MACOS),
        macosx_deployment_target="10.9",
    )
    assert (plan.compiler.command, plan.cuda, plan.macos_target) == ((str(apple),), None, (14, 0))


def test_msvc_is_found_outside_a_developer_prompt(root):
    homes = {"19.50": root / VISUAL_STUDIOS / "18", "19.44": root / VISUAL_STUDIOS / "2022"}
    for version, home in homes.items():
        script(home / "bin/cl.exe", f"echo 'C/C++ Optimizing Compiler Version {version}.1' >&2")
        variables = f"Path={home}/bin\r\nINCLUDE={home}/include\r\n"
        write(home / "VC/Auxiliary/Build/vcvarsall.bat").write_bytes(variables.encode("utf-16-le"))
    listing = "; ".join(f"echo '{home}'" for home in homes.values())
    script(root / "Program Files (x86)/Microsoft Visual Studio/Installer/vswhere.exe", listing)
    prompt = script(root / "cmd.exe", '[ "$4 $6" = "call amd64" ] && /bin/cat "$5"')

    found = compilers(root, WINDOWS, COMSPEC=str(prompt))
    assert [compiler.version for compiler in found] == [(19, 50), (19, 44)]
    assert found[1].command == (str(homes["19.44"] / "bin/cl.exe"),)
    assert found[1].environment["INCLUDE"] == f"{homes['19.44']}/include"


@pytest.mark.parametrize("variables", [{}, {"CXX": "cl"}], ids=str)
@pytest.mark.parametrize(
    "banner",
    ["Compiler Version 19.44.1 for {}", "用于 {} 的 Microsoft (R) C/C++ 优化编译器 19.44.1 版"],
    ids=["English", "Chinese"],
)
def test_a_32_bit_developer_prompt_is_passed_over(root, banner, variables):
    home = root / VISUAL_STUDIOS / "2022"
    script(root / "usr/bin/cl.exe", f"echo '{banner.format('x86')}'")
    x64 = script(home / "bin/cl.exe", f"echo '{banner.format('x64')}'")
    vcvarsall = write(home / "VC/Auxiliary/Build/vcvarsall.bat")
    vcvarsall.write_bytes(f"Path={home}/bin\r\n".encode("utf-16-le"))
    installer = root / "Program Files (x86)/Microsoft Visual Studio/Installer"
    script(installer / "vswhere.exe", f"echo '{home}'")
    prompt = script(root / "cmd.exe", '/bin/cat "$5"')

    plan = plan_for(WINDOWS, compilers=compilers(root, WINDOWS, COMSPEC=str(prompt), **variables))
    assert plan.compiler.command == plan.cuda.host_compiler.command == (str(x64),)
    assert "passed over: it compiles for x86" in describe(plan)


@pytest.mark.parametrize(
    ("variables", "macros"),
    [
        ({"CC": "gcc"}, ["__GNUC__ 14", "__MINGW32__ 1"]),
        ({"CXX": "g++"}, ["__GNUC__ 14", "__CYGWIN__ 1"]),
        ({"CXX": "g++"}, ["__clang_major__ 19", "__MINGW32__ 1"]),
    ],
    ids=["GCC", "Cygwin", "Clang"],
)
def test_mingw_is_passed_over(root, variables, macros):
    script(root / "usr/bin/g++.exe", "; ".join(f"echo '#define {macro}'" for macro in macros))
    cl = script(root / "usr/bin/cl.exe", "echo 'Compiler Version 19.44.1 for x64'")
    plan = plan_for(WINDOWS, compilers=compilers(root, WINDOWS, **variables), force_cuda="0")
    assert plan.compiler.command == (str(cl),)
    assert "g++.exe) is passed over: PyTorch cannot catch the exceptions of MinGW" in describe(plan)


@pytest.mark.parametrize("free_threaded", [0, 1])
def test_free_threaded_python_on_windows_has_its_own_library_and_macro(monkeypatch, free_threaded):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", free_threaded)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        plan = plan_for(WINDOWS, python=find._find_python())
    library = f"python3{sys.version_info.minor}{'t' if free_threaded else ''}.lib"
    assert library in module_command(plan, [], Path("a.dll"), Path("_C.pyd"), Path("work"))
    flags = compile_flags(plan, Unit(Path("csrc/python/module.cpp")))
    assert ("-DPy_GIL_DISABLED=1" in flags) == bool(free_threaded)


def torch_package(packages, version="2.11.0+cu130", cuda="13.0", hip=None):
    text = f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\n"
    text += f"hip: Optional[str] = {hip!r}\n"
    return write(packages / "torch/version.py", text).parent


@pytest.mark.parametrize(
    ("packages", "home", "library"),
    [
        ("lib/python3.12/site-packages", "lib/python3.12/site-packages/torch", "libtorch_cpu.so"),
        ("lib/python3.12/site-packages", ".", "libtorch_cpu.dylib"),
        ("Lib/site-packages", "Library", "torch_cpu.lib"),
    ],
    ids=["wheel", "conda", "conda on Windows"],
)
def test_pytorchs_headers_and_library_are_found(root, packages, home, library):
    package = torch_package(root / packages)
    write(package / "include/libshm.h")
    for header in HEADERS:
        write(root / home / "include" / header)
    write(root / home / "lib" / library)
    torch = read_torch(package)
    assert (torch.version, torch.cuda, torch.is_rocm) == ("2.11.0+cu130", (13, 0), False)
    assert (torch.include_dirs, torch.library_dir) == (
        (root / home / "include",),
        root / home / "lib",
    )


def test_a_macos_wheel_tells_its_oldest_system(root):
    package = torch_package(root, "2.12.0", cuda=None)
    for name in (*(f"include/{header}" for header in HEADERS), "lib/libtorch_cpu.dylib"):
        write(package / name)
    write(root / "torch-2.12.0.dist-info/WHEEL", "Tag: cp312-cp312-macosx_14_0_arm64")
    assert (read_torch(package).cuda, read_torch(package).oldest_macos) == (None, (14, 0))


def test_a_rocm_pytorch_is_told_that_it_gets_no_kernels(root):
    package = torch_package(root, "2.11.0+rocm7.1", cuda=None, hip="7.1.25424")
    for name in (*(f"include/{header}" for header in HEADERS), "lib/libtorch_cpu.so"):
        write(package / name)
    torch = read_torch(package)
    plan = plan_for(torch=torch)
    assert plan.cuda is None
    assert "no ROCm kernels" in describe(plan).partition("NOTICE: THE BUILD IS CPU ONLY")[2]
    assert "CUDA" not in describe(plan)
    assert "NOTICE" not in describe(plan_for(torch=torch, force_cuda="0"))
    with pytest.raises(BuildError, match="no ROCm kernels: unset it"):
        plan_for(torch=torch, force_cuda="1")


@pytest.mark.parametrize("version", ["1.13.1", "2.9.1+cpu", "2.9.0a0+git1234"])
def test_an_old_pytorch_is_refused(root, version):
    with pytest.raises(BuildError, match=r"PyTorch 2\.10 or later is needed, found"):
        read_torch(torch_package(root, version))
