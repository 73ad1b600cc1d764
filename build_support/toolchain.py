"""Chooses the C++ compiler, the CUDA toolkit and the compiler that nvcc uses."""

from __future__ import annotations

from build_support.host import BuildError, Compiler, Host, Toolkit, dotted

_OLDEST_CUDA = (12, 0)
_OLDEST_CUDA_WITH_PIPS_NVCC = (13, 0)
_PIPS_TOOLKIT = "cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]"
# Before Visual Studio 2022, /fp:precise may fuse a multiply and an add.
_OLDEST_MSVC = (19, 30)
CANNOT_LINK = "it cannot link C++ against PyTorch"
_GET_A_COMPILER = {
    "darwin": "install Apple's Clang with `xcode-select --install`",
    "win32": 'install Visual Studio 2022 or later, with "Desktop development with C++"',
}


def choose_compiler(host: Host) -> Compiler:
    objections = []
    for compiler in host.compilers:
        objection = objection_to_compiler(host, compiler)
        if objection is None:
            return compiler
        objections.append(f"{compiler}: {objection}")
        # The user's choice is not swapped for another. CC is often set for other projects' C.
        if compiler.origin == "CXX" and not _objection_to_platform(host, compiler):
            break
    remedy = _compiler_remedy(host, "\n".join(objections))
    raise BuildError(_listing(f"no C++ compiler can build this: {remedy}", objections))


def objection_to_compiler(host: Host, compiler: Compiler) -> str | None:
    if objection := _objection_to_platform(host, compiler):
        return objection
    if compiler.family == "msvc" and compiler.version < _OLDEST_MSVC:
        return "it is older than Visual Studio 2022"
    return _failed_trial(host, compiler, None)


def choose_cuda_tools(host: Host, compiler: Compiler) -> tuple[Toolkit, Compiler]:
    """The toolkit, and its nvcc's host compiler: `compiler` itself, unless nvcc rejects that."""
    if host.system == "win32" and compiler.family != "msvc":
        raise BuildError(f"CUDA on Windows needs MSVC, not {compiler}: unset CXX and CC")
    others = [c for c in host.compilers if c != compiler and not objection_to_compiler(host, c)]
    objections = [objection] if (objection := objection_to_cuda_home(host)) else []
    for toolkit in _toolkits_by_preference(host):
        if objection := objection_to_toolkit(toolkit):
            objections.append(f"{toolkit}: {objection}")
            continue
        for candidate in (compiler, *others):
            objection = _failed_trial(host, candidate, toolkit)
            if objection is None:
                return toolkit, candidate
            objections.append(f"{toolkit} with {candidate}: {objection}")
    remedy = _cuda_remedy(host, "\n".join(objections))
    headline = f"no CUDA toolkit can build this: {remedy}, or set FORCE_CUDA=0 for the CPU alone"
    raise BuildError(_listing(headline, objections))


def objection_to_toolkit(toolkit: Toolkit) -> str | None:
    if not toolkit.version:
        return "its nvcc does not run"
    if toolkit.version < _OLDEST_CUDA:
        return f"it is too old: CUDA {dotted(_OLDEST_CUDA)} or later is needed"
    if toolkit.header_version is None:
        return "it is incomplete: cuda_runtime_api.h is missing"
    if toolkit.header_version != toolkit.version:
        return f"it is mixed: its headers are from CUDA {dotted(toolkit.header_version)}"
    if toolkit.library_dir is None:
        return "it is incomplete: the cudart_static library is missing"
    return None


def objection_to_cuda_home(host: Host) -> str | None:
    home = host.settings.cuda_home
    if home and all(toolkit.origin != "CUDA_HOME" for toolkit in host.toolkits):
        return f"CUDA_HOME={home} has no bin/nvcc"
    return None


def how_to_get_a_toolkit(host: Host) -> str:
    cuda = host.torch.cuda
    if cuda is None:
        return "set CUDA_HOME to a whole toolkit"
    remedy = f"set CUDA_HOME to a whole CUDA {cuda[0]} toolkit"
    if cuda < _OLDEST_CUDA_WITH_PIPS_NVCC:
        return remedy
    # Unpinned, pip takes the newest nvvm and crt, and may replace PyTorch's CUDA runtime.
    return f'{remedy}, or run `pip install "{_PIPS_TOOLKIT}=={dotted(cuda)}.*"`'


def matches_torch(host: Host, toolkit: Toolkit) -> bool:
    return host.torch.cuda is None or host.torch.cuda[:1] == toolkit.version[:1]


def _toolkits_by_preference(host: Host) -> list[Toolkit]:
    # Only CUDA_HOME is binding. CUDA_PATH is set by whichever installer ran last.
    named = [toolkit for toolkit in host.toolkits if toolkit.origin == "CUDA_HOME"]
    return named or sorted(host.toolkits, key=lambda toolkit: not matches_torch(host, toolkit))


def _compiler_remedy(host: Host, objections: str) -> str:
    if CANNOT_LINK in objections:
        return "set CXX to a C++ compiler for this machine, such as g++ and not gcc"
    install = _GET_A_COMPILER.get(host.system, "install GCC or Clang (`apt install g++`)")
    return f"{install}, or set CXX"


def _cuda_remedy(host: Host, objections: str) -> str:
    if "mathcalls.h" in objections:
        return "this glibc is newer than nvcc knows, so install a newer toolkit"
    if "-allow-unsupported-compiler" in objections:
        return "install a compiler that nvcc supports, or a newer toolkit"
    if "are mixed" in objections:
        return "take other toolkits out of CPATH and NVCC_PREPEND_FLAGS"
    if "Unsupported .version" in objections:
        return f"its nvvm is newer than its ptxas, so {how_to_get_a_toolkit(host)}"
    return how_to_get_a_toolkit(host)


def _objection_to_platform(host: Host, compiler: Compiler) -> str | None:
    if host.system == "darwin" and compiler.family == "gcc":
        return "PyTorch on macOS needs Clang and libc++"
    if compiler.is_mingw:  # it would link, and then any error of ours would end the process
        return "PyTorch cannot catch the exceptions of MinGW or Cygwin"
    if compiler.machine not in (None, host.machine):
        return f"it compiles for {compiler.machine}, and Python is for {host.machine}"
    return None


def _failed_trial(host: Host, compiler: Compiler, toolkit: Toolkit | None) -> str | None:
    matches = (r for r in host.rejections if (r.compiler, r.toolkit) == (compiler, toolkit))
    return next((rejection.output for rejection in matches), None)


def _listing(headline: str, items: list[str]) -> str:
    return "\n- ".join([headline, *(item.strip().replace("\n", "\n  ") for item in items)])
