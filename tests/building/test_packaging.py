"""The build's setuptools side, quickly and offline. install_trials.py has the real installs."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile

import pytest

from tests.building.copies import EXTENSION, LIBRARY, RECORD
from tests.building.environments import Environment

# pip's isolation keeps the interpreter, and takes its packages off the path.
ASK_FOR_REQUIREMENTS = """
import sys
from build_support import backend
sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
print(backend.get_requires_for_build_wheel(), backend.get_requires_for_build_editable())
"""
# Outside a virtual environment, as under pip's isolation: neither site is on the path.
FIND_TORCH_IN_A_PREFIX = """
import site, sys
from build_support.find.pytorch import find_torch
sys.prefix = sys.base_prefix = sys.argv[1]
site.PREFIXES, site.USER_SITE = [sys.prefix], sys.argv[2]
sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
print(find_torch().version)
"""
TINY_MODULE = '#include <Python.h>\nPyMODINIT_FUNC PyInit__C() { return PyModule_New("_C"); }\n'


@pytest.fixture
def environment(tmp_path):
    """It borrows the running Python's packages, and has a folder of its own to install into."""
    venv.create(tmp_path / "an environment", symlinks=True)
    made = Environment(tmp_path / "an environment")
    (made.packages() / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return made


@pytest.fixture
def tiny_checkout(checkout):
    shutil.rmtree(checkout / "csrc")
    (checkout / "csrc/python").mkdir(parents=True)
    (checkout / "csrc/kernel.cpp").write_text("int kernel() { return 0; }\n")
    (checkout / "csrc/python/module.cpp").write_text(TINY_MODULE)
    return checkout


@pytest.fixture(scope="module")
def locales(tmp_path_factory):
    """The variables that put Python in each of three locales."""
    if not os.path.isdir("/usr/share/i18n/locales"):
        pytest.skip("needs glibc's locale sources")
    folder = tmp_path_factory.mktemp("locales")
    subprocess.run(["localedef", "-i", "C", "-f", "CP1252", folder / "C.CP1252"], check=True)
    strictly = {"PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    return {
        "cp1252": strictly | {"LC_ALL": "C.CP1252", "LOCPATH": str(folder)},
        "ascii": strictly | {"LC_ALL": "C"},
        "utf-8": strictly | {"LC_ALL": "C.UTF-8"},
    }


def install_made_up_torch(folder, version):
    package = folder / "torch"
    files = (
        "include/torch/csrc/stable/library.h",
        "include/pybind11/pybind11.h",
        "lib/torch_cpu.a",
    )
    for name in files:
        (package / name).parent.mkdir(parents=True)
        (package / name).touch()
    (package / "__init__.py").write_text("raise SystemExit('PyTorch was imported')")
    (package / "version.py").write_text(f"__version__ = '{version}'")


def test_pytorch_is_requested_only_when_there_is_none(environment, checkout):
    def requirements(**options):
        return environment.python("-c", ASK_FOR_REQUIREMENTS, cwd=checkout, **options).strip()

    # Lent through PYTHONPATH, where setuptools is found and PyTorch is then hidden.
    (environment.packages() / "borrowed.pth").unlink()
    lent = {"PYTHONPATH": sysconfig.get_path("purelib")}
    assert requirements(**lent) == "['torch>=2.10'] ['torch>=2.10']"
    install_made_up_torch(environment.packages(), "2.10.0")
    assert requirements(**lent) == "[] []"


def test_an_old_pytorch_stops_pip_before_it_is_replaced(environment, checkout):
    install_made_up_torch(environment.packages(), "2.9.1")
    output = environment.python("-c", ASK_FOR_REQUIREMENTS, cwd=checkout, succeeds=False)
    assert output.startswith("error: PyTorch 2.10 or later is needed, found 2.9.1")


def test_a_pytorch_behind_a_pth_file_is_found(environment, checkout):
    install_made_up_torch(environment.packages() / "else where", "2.9.1")
    (environment.packages() / "a.pth").write_text("# a comment\nimport os\n\ngone\nelse where\n")
    output = environment.python("-c", ASK_FOR_REQUIREMENTS, cwd=checkout, succeeds=False)
    assert "found 2.9.1" in output


def test_a_pth_file_may_be_in_the_locales_encoding(environment, checkout, locales):
    name = "José".encode("cp1252")
    install_made_up_torch(environment.packages() / os.fsdecode(name), "2.9.1")
    (environment.packages() / "a.pth").write_bytes(name)
    options = {"cwd": checkout, "succeeds": False, **locales["cp1252"]}
    assert "found 2.9.1" in environment.python("-c", ASK_FOR_REQUIREMENTS, **options)


def test_the_user_site_comes_before_the_systems(environment, checkout, tmp_path):
    install_made_up_torch(environment.packages(), "2.4.0")
    install_made_up_torch(tmp_path / "user", "2.11.0")
    arguments = FIND_TORCH_IN_A_PREFIX, environment.prefix, tmp_path / "user"
    assert environment.python("-c", *arguments, cwd=checkout).strip() == "2.11.0"


def test_a_prerelease_of_2_10_stops_pip_but_not_the_build(environment, checkout):
    version = "2.10.0a0+b4e4ee81d3.nv25.12"
    install_made_up_torch(environment.packages(), version)
    output = environment.python("-c", ASK_FOR_REQUIREMENTS, cwd=checkout, succeeds=False)
    assert output.startswith(f"error: pip would replace PyTorch {version}")
    assert "--no-build-isolation --no-deps" in output
    program = "from build_support.find import inspect_host; print(inspect_host().torch.version)"
    assert environment.python("-c", program, cwd=checkout).strip() == version


@pytest.mark.parametrize("commands", ["build develop", "develop"])
def test_develop_plans_and_compiles_once(environment, tiny_checkout, commands):
    log = environment.python("setup.py", *commands.split(), cwd=tiny_checkout)
    assert log.count("CPU only, as FORCE_CUDA=0") == log.count("building module.cpp") == 1
    assert {EXTENSION, LIBRARY, RECORD} <= {
        path.name for path in tiny_checkout.glob("detection_ops/*")
    }
    assert (environment.packages() / "detection_ops.pth").read_text() == f"{tiny_checkout}\n"


@pytest.mark.parametrize("locale", ["cp1252", "utf-8"])
def test_develop_in_a_folder_of_any_name_serves_every_locale(
    environment, tiny_checkout, locales, locale
):
    # CP1252 has no letter for a byte of UTF-8's Á. A pipe on Windows is as strict as this one.
    checkout = tiny_checkout.rename(tiny_checkout.with_name("José Álvaro 项目"))
    environment.python(
        "setup.py", "develop", cwd=checkout, PYTHONIOENCODING="cp1252", **locales[locale]
    )
    program = (
        "import os, sys; from importlib.util import find_spec; "
        "print(sys.getfilesystemencoding(), os.fsencode(find_spec('detection_ops').origin))"
    )
    origin = os.fsencode(checkout / "detection_ops/__init__.py")
    for name, variables in locales.items():
        found = environment.python("-c", program, **variables)
        assert found == f"{name} {origin}\n"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_notice_reaches_the_terminal_when_the_output_is_hidden(environment, tiny_checkout):
    broken = tiny_checkout / "c++"
    broken.write_text('#!/bin/sh\nexec g++ -nostdinc++ "$@"\n')
    broken.chmod(0o755)
    variables = {"PATH": f"{tiny_checkout}:{os.environ['PATH']}", "CXX": "", "CC": ""}
    hidden = ["sh", "-c", '"$0" setup.py build_ext >/dev/null 2>&1', str(environment.executable)]
    shown = environment.python(
        "-c", f"import pty; pty.spawn({hidden})", cwd=tiny_checkout, **variables
    )
    assert f"({broken}) is passed over" in shown


def test_the_sdist_and_the_wheel_are_whole(environment, tiny_checkout):
    def sources(*folders):
        paths = (path for folder in folders for path in tiny_checkout.glob(f"{folder}/**/*.*"))
        return {path.relative_to(tiny_checkout).as_posix() for path in paths}

    package, rest = sources("detection_ops"), sources("build_support", "csrc")
    for kind in ("sdist", "wheel"):
        program = f"from build_support import backend; backend.build_{kind}('dist')"
        environment.python("-c", program, cwd=tiny_checkout)
    with tarfile.open(next(tiny_checkout.glob("dist/*.tar.gz"))) as sdist:
        assert package | rest <= {name.partition("/")[2] for name in sdist.getnames()}
    with zipfile.ZipFile(next(tiny_checkout.glob("dist/*.whl"))) as wheel:
        installed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert installed == package | {f"detection_ops/{name}" for name in (EXTENSION, LIBRARY, RECORD)}
