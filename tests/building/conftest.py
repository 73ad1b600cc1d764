import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def package(tmp_path):
    """A copy of the built package, to damage and to run in a new process."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "detection_ops", tmp_path / "detection_ops", ignore=ignore)


@pytest.fixture
def checkout(tmp_path):
    """An unbuilt copy of what an install needs, at a path with a space."""
    copy = tmp_path / "a checkout"
    built = shutil.ignore_patterns("__pycache__", "_C.*.*", "libdetection_ops.*")
    for folder in ("build_support", "csrc", "detection_ops"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=built)
    for file in ("LICENSE", "MANIFEST.in", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / file, copy)
    return copy
