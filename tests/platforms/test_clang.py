"""The extension builds with Clang, and passes the tests that depend most on the compiler."""

import os
import shutil
import subprocess
import sys

from tests.platforms.toolchains import tool

# Each op against the reference on each SIMD path, and exceptions on their way to Python.
SUBSET = [
    "tests/contract/test_simd.py",
    "tests/roi/test_roi_align.py",
    "tests/roi/test_roi_pool.py",
    "tests/boxes/test_nms.py",
    "tests/boxes/test_box_iou.py",
    "tests/legacy/test_core_functions.py",
    "tests/contract/test_bad_input_low_level.py",
    "tests/building/test_import.py",  # this is CI's only build with no CUDA
]
NOT_SOURCE = shutil.ignore_patterns(".*", "build", "dist", "*.so", "*.egg-info", "__pycache__")


def test_the_suite_passes_on_a_clang_build(pytestconfig, tmp_path):
    environment = os.environ | {"CXX": tool("clang++"), "FORCE_CUDA": "0"}
    copy = shutil.copytree(pytestconfig.rootpath, tmp_path / "copy", ignore=NOT_SOURCE)

    def python(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=copy, env=environment, check=True)

    python("setup.py", "-q", "build_ext", "--inplace")
    assert b"clang version" in (copy / "detection_ops/libdetection_ops.so").read_bytes()
    python("-m", "pytest", "-q", "-m", "not cuda and not large and not compile", *SUBSET)
