"""The shared library stands without Python, and `_C` without the package."""

import subprocess
import sys
from pathlib import Path

import pytest

import detection_ops as ops
from tests.building.copies import EXTENSION, LIBRARY, python

PACKAGE = Path(ops.__file__).parent

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses GNU tools")


def output(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    return result.stdout


@on_linux
def test_the_library_needs_only_the_stable_abi():
    needed = output("nm", "--dynamic", "--undefined-only", "--demangle", PACKAGE / LIBRARY)
    names = [line.split(maxsplit=1)[1] for line in needed.splitlines()]
    assert "aoti_torch_empty_strided" in names
    assert not [name for name in names if name.startswith(("Py", "_Py"))]
    assert not [name for name in names if any(f"{ns}::" in name for ns in ("at", "c10", "torch"))]


CALL_THE_FIVE = """
import importlib.util, sys, torch
if sys.argv[1] == "package":
    from detection_ops import _C
else:
    _C = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_C", sys.argv[1]))
    _C.__spec__.loader.exec_module(_C)

entered = set()
sys.setprofile(lambda frame, *_: entered.add(frame.f_globals["__name__"].partition(".")[0]))
maps = torch.tensor([[[[1.0, 2], [3, 4]]]], requires_grad=True)
rois, one = torch.tensor([[0.0, 0, 0, 1, 1]]), torch.ones(1, 1, 1, 1)
maximum, argmax = _C.roi_pool_forward(maps, rois, 1, 1, 1)
results = [
    _C.nms(rois[:, 1:], one.view(1), 0.5),
    _C.roi_align_forward(maps, rois, 1, 1, 1, 2),
    _C.roi_align_backward(one, rois, 1, 1, 1, 1, 1, 2, 2, 2),
    maximum,
    _C.roi_pool_backward(one, maps, rois, argmax, 1, 1, 1, 1, 1, 2, 2),
]
assert "torch" in entered and "detection_ops" not in entered, entered
print([result.flatten().tolist() for result in results])
"""


@pytest.mark.parametrize("alone", [False, True], ids=["in the package", "alone"])
def test_the_five_functions_never_enter_the_package(alone):
    result = python(PACKAGE, "-c", CALL_THE_FIVE, str(PACKAGE / EXTENSION) if alone else "package")
    assert result.stdout == f"{[[0], [2.5], [0.25] * 4, [4.0], [0.0, 0.0, 0.0, 1.0]]}\n", (
        result.stderr
    )
