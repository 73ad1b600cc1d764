"""Lists the C++ compilers, with those that the user named first."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from build_support.find.shell import Shell, search_version
from build_support.host import BuildError, Compiler

_CXX_FOR_CC = {"gcc": "g++", "clang": "clang++", "cc": "c++"}
_MACHINE_FOR_MSVC_TARGET = {"x64": "amd64", "x86": "x86", "ARM64": "arm64", "ARM": "arm"}
_VERSIONED_NAME = re.compile(r"(g|clang)\+\+-?(\d+)")


def find_compilers(shell: Shell) -> tuple[Compiler, ...]:
    distinct: dict[tuple[object, ...], Compiler] = {}
    for compiler in (*_named(shell), *_installed(shell)):
        program, *arguments = compiler.command
        # The family tells apart the links to one launcher, such as ccache.
        identity = (os.path.realpath(program), *arguments, compiler.family, compiler.version)
        # Clang is one program, which links C++ or not by the name that it is called by.
        distinct.setdefault((*identity, "++" in Path(program).name), compiler)
    return tuple(distinct.values())


def find_nm(shell: Shell) -> str | None:
    return shell.which(shell.variable("NM") or "nm")  # conda's compilers set NM


def _named(shell: Shell) -> Iterator[Compiler]:
    if cxx := shell.variable("CXX"):
        try:
            compiler = _identify(shell, _split(shell, cxx), "CXX")
        except ValueError as error:
            raise BuildError(f"CXX={cxx} cannot be read ({error}): correct it") from None
        if compiler is None:
            raise BuildError(f"no C++ compiler '{cxx}' was found: correct CXX, or unset it")
        yield compiler
    if (cc := shell.variable("CC")) and (twin := _cxx_twin(shell, cc)):
        yield twin


def _cxx_twin(shell: Shell, cc: str) -> Compiler | None:
    """There is no C here, and only a C++ driver links the C++ library."""
    try:
        words = _split(shell, cc)
    except ValueError:
        return None
    return _identify(shell, [_as_cxx(w) for w in words if not w.startswith("-std=")], "CC")


def _split(shell: Shell, command: str) -> list[str]:
    if shell.which(command):  # one path, which may have spaces
        return [command]
    return [word.strip('"') for word in shlex.split(command, posix=shell.system != "win32")]


def _as_cxx(word: str) -> str:
    """Turns gcc-12 into g++-12, and leaves launchers and options alone."""
    name = r"^(?!-)(.*)\b(gcc|clang|cc)(-?[\d.]*(?:\.exe)?)$"
    return re.sub(name, lambda match: match[1] + _CXX_FOR_CC[match[2]] + match[3], word)


def _installed(shell: Shell) -> Iterator[Compiler]:
    if shell.system == "win32":
        if compiler := _identify(shell, ["cl"], "PATH"):
            yield compiler
        yield from _visual_studios(shell)
        return
    names = {path.name for folder in shell.path() for path in folder.glob("*++*")}
    versioned = filter(None, map(_VERSIONED_NAME.fullmatch, sorted(names)))
    newest_first = sorted(versioned, key=lambda match: (match[1] != "g", -int(match[2])))
    for name in ("c++", "g++", "clang++", *(match[0] for match in newest_first)):
        if compiler := _identify(shell, [name], "PATH"):
            yield compiler


def _visual_studios(shell: Shell) -> Iterator[Compiler]:
    """The compiler of each installation, newest first, with its developer prompt's variables."""
    programs = shell.variable("PROGRAMFILES(X86)") or "C:/Program Files (x86)"
    vswhere = Path(programs, "Microsoft Visual Studio", "Installer", "vswhere.exe")
    query = ("-products", "*", "-sort", "-utf8", "-property", "installationPath")
    for installation in shell.output(vswhere, *query).splitlines():
        script = Path(installation, "VC", "Auxiliary", "Build", "vcvarsall.bat")
        if not os.path.isfile(script):
            continue
        prompt = (shell.variable("COMSPEC") or "cmd.exe", "/d", "/u", "/c")
        listing = shell.output(
            *prompt, "call", script, shell.machine, ">nul", "&&", "set", encoding="utf-16-le"
        )
        pairs = re.findall(r"(?m)^([^=\r\n]+)=([^\r\n]*)", listing)
        environment = {name.upper(): value for name, value in pairs}
        if compiler := _identify(replace(shell, environment=environment), ["cl"], "Visual Studio"):
            yield replace(compiler, environment=environment)


def _identify(shell: Shell, words: list[str], origin: str) -> Compiler | None:
    """Asks the compiler what it is, since names mislead: Apple's g++ is Clang."""
    program = shell.which(words[0]) if words else None
    if program is None:
        return None
    command = (program, *words[1:])
    if Path(command[-1]).stem.lower() == "cl":
        return _describe_msvc(command, shell.output(*command), origin)
    output = shell.output(*command, "-x", "c++", "-v", "-dM", "-E", "-")
    # The folders are indented, under a heading that may be in any language.
    indented = re.findall(r"(?m)^ ([^\r\n]+)", output)
    folders = tuple(Path(line).resolve() for line in indented if os.path.isdir(line))
    is_mingw = re.search(r"#define __(MINGW32|CYGWIN)__\b", output) is not None
    if version := search_version(r"__clang_major__ (\d+)", output):
        return Compiler(command, "clang", version, origin, include_dirs=folders, is_mingw=is_mingw)
    if version := search_version(r"__GNUC__ (\d+)", output):
        return Compiler(command, "gcc", version, origin, include_dirs=folders, is_mingw=is_mingw)
    return None


def _describe_msvc(command: tuple[str, ...], banner: str, origin: str) -> Compiler:
    """In English the banner ends "Version 19.44.35207 for x64". Other languages reorder it."""
    version = search_version(r"(\d+)\.(\d+)\.\d+", banner)
    machines = (_MACHINE_FOR_MSVC_TARGET.get(word) for word in banner.split())
    return Compiler(command, "msvc", version, origin, machine=next(filter(None, machines), None))
