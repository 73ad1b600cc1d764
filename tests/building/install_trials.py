"""Every way of installing, each in a new environment.

These download gigabytes, so they run only by name: `pytest tests/building/install_trials.py`.
They need uv and git on PATH, and two need micromamba.
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.building.environments import Environment

OLDEST_TORCH = "torch==2.10.0"


class Trial(Environment):
    """Remembers its PyTorch, to show that an install leaves it alone."""

    def __init__(self, prefix):
        super().__init__(prefix)
        self.torch = self.torch_identity()

    def torch_identity(self):
        version = self.packages() / "torch/version.py"
        return version.read_text(), version.stat().st_ino

    def check(self, package_in=None):
        assert self.torch_identity() == self.torch
        self.python("-c", "from detection_ops import _C", LD_LIBRARY_PATH="", DYLD_LIBRARY_PATH="")
        # With a GPU in sight, a CPU-only build would be a problem.
        report = self.python("-m", "detection_ops", "doctor", CUDA_VISIBLE_DEVICES="")
        assert str((package_in or self.packages()) / "detection_ops") in report
        assert "compiler" in report
        print(report)
        return report

    def check_built_against_own_torch(self, log):
        assert str(self.packages() / "torch") in log
        assert "Collecting torch" not in log


@pytest.fixture
def new(tmp_path):
    """uv links files from its cache, so only the first copy of a PyTorch is slow."""

    def new(*requirements, python=sys.executable):
        empty = Environment(tmp_path / f"environment {len(list(tmp_path.iterdir()))}")
        empty.run("uv", "venv", "--python", python, empty.prefix)
        empty.run("uv", "pip", "install", "--python", empty.executable, "pip", *requirements)
        return Trial(empty.prefix)

    yield new
    shutil.rmtree(tmp_path)


@pytest.fixture
def conda(tmp_path):
    """conda-forge's PyTorch, which has no CUDA."""
    empty = Environment(tmp_path / "conda")
    packages = (f"python={sysconfig.get_python_version()}", "pytorch>=2.10", "pytorch-cpu", "pip")
    empty.run("micromamba", "create", "-y", "-p", empty.prefix, "-c", "conda-forge", *packages)
    yield Trial(empty.prefix)
    shutil.rmtree(empty.prefix)


@pytest.fixture
def check_manylinux_wheel(pytestconfig, monkeypatch):
    dist = pytestconfig.rootpath / "dist"
    if not any(dist.glob("*manylinux*.whl")):
        pytest.skip("needs `make wheels`")

    def check(trial):
        monkeypatch.setenv("PATH", str(trial.executable.parent))
        monkeypatch.delenv("CUDA_HOME", raising=False)
        assert not any(map(shutil.which, ("cc", "c++", "g++", "clang++", "nvcc")))
        trial.pip("install", "--no-index", "--find-links", dist, "detection_ops")
        assert "sm_75, sm_80, sm_90, sm_100, sm_120, PTX 120" in trial.check()

    return check


def test_develop_offline(new, checkout):
    trial = new("torch", "setuptools")
    log = trial.python("setup.py", "build", "develop", cwd=checkout, PIP_NO_INDEX="1")
    assert log.count("building module.cpp") == 1
    trial.check(package_in=checkout)
    trial.pip("uninstall", "--yes", "detection_ops")
    trial.python("-c", "import detection_ops", succeeds=False)


def test_pip_on_the_oldest_python_and_pytorch(new, checkout):
    trial = new(OLDEST_TORCH, python="3.10")
    trial.check_built_against_own_torch(trial.pip("install", "-v", ".", cwd=checkout))
    trial.check()


def test_pip_editable(new, checkout):
    trial = new("torch")
    trial.check_built_against_own_torch(trial.pip("install", "-v", "-e", ".", cwd=checkout))
    trial.check(package_in=checkout)
    strict = "--config-settings=editable_mode=strict"
    assert "building module.cpp" not in trial.pip("install", "-v", "-e", ".", strict, cwd=checkout)
    trial.check(package_in=next(checkout.glob("build/__editable__*")))


def test_git_url(new, checkout):
    trial = new("torch")
    author = ("-c", "user.name=trial", "-c", "user.email=trial@example.com")
    for command in (["init"], ["add", "."], [*author, "commit", "--message=trial"]):
        trial.run("git", *command, cwd=checkout)
    trial.check_built_against_own_torch(trial.pip("install", "-v", f"git+{checkout.as_uri()}"))
    trial.check()


def test_one_wheel_from_the_sdist_on_two_pytorch_versions(new, checkout):
    newest, oldest = new("torch", "build"), new(OLDEST_TORCH)
    assert newest.torch[0] != oldest.torch[0]
    newest.python("-m", "build", "--sdist", cwd=checkout)
    [sdist] = checkout.glob("dist/*.tar.gz")
    newest.pip("wheel", "--no-deps", "--no-cache-dir", sdist, cwd=sdist.parent)
    [wheel] = checkout.glob("dist/*.whl")
    for trial in (newest, oldest):
        trial.pip("install", "--no-index", wheel)
        trial.check()


@pytest.mark.parametrize("options", [[], ["--no-build-isolation"]], ids=["isolated", "direct"])
def test_uv(new, checkout, options):
    trial = new(OLDEST_TORCH, "setuptools")
    trial.run("uv", "pip", "install", "--python", trial.executable, *options, checkout)
    trial.check()


def test_conda_forges_pytorch(conda, checkout):
    conda.check_built_against_own_torch(conda.pip("install", "-v", ".", cwd=checkout))
    conda.check()


@pytest.mark.parametrize("torch", [OLDEST_TORCH, "torch"])
def test_the_manylinux_wheel_needs_no_compiler(check_manylinux_wheel, new, torch):
    check_manylinux_wheel(new(torch))


def test_the_manylinux_wheel_serves_a_pytorch_with_no_cuda(check_manylinux_wheel, conda):
    check_manylinux_wheel(conda)


@pytest.mark.skipif(sys.platform == "darwin", reason="has no CUDA")
@pytest.mark.parametrize("torch", ["torch", "torch==2.11.0"])
def test_pips_nvcc(new, checkout, torch):
    trial = new(torch)
    cuda = trial.python("-W", "ignore", "-c", "import torch; print(torch.version.cuda)").strip()
    log = trial.pip("install", f"cuda-toolkit[nvcc,nvvm,crt,cccl,cudart]=={cuda}.*")
    assert "Uninstalling" not in log
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(folder for folder in folders if not any(Path(folder).glob("nvcc*")))
    hidden = {"CUDA_HOME": "", "CUDA_PATH": "", "PATH": path}
    settings = {"FORCE_CUDA": "", "TORCH_CUDA_ARCH_LIST": "7.5+PTX"}
    trial.pip("install", ".", cwd=checkout, **hidden, **settings)
    assert str(trial.packages() / "nvidia") in trial.check()
