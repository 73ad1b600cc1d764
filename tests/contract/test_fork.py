"""Ops return in a forked child, which inherits the OpenMP pool's state but not its threads."""

import os

import pytest

from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# The child only calls our ops, as PyTorch's own threaded ones would hang too.
PROGRAM = """
import os, signal, sys, torch
torch.set_num_threads(3)
corners = torch.rand(3000, 2) * 900
boxes, scores = torch.cat([corners, corners + 30], 1), torch.rand(3000)
maps, masks = torch.rand(1, 64, 50, 50), torch.rand(9, 28, 28)
value, weights = maps.view(1, 2500, 2, 32), torch.rand(1, 3000, 2, 1, 4)
locations = torch.rand(*weights.shape, 2)

def work():
    import detection_ops as ops
    pooled = ops.roi_align(maps, [boxes], 7, 0.05)
    ops.box_iou(boxes, boxes), ops.paste_masks(masks, boxes[:9], 999)
    ops.ms_deform_attn(value, [(50, 50)], locations, weights)
    return ops.nms(boxes, scores, 0.5).tolist(), pooled[-1].tolist()

if sys.argv[1] == "before":
    expected = work()
else:
    torch.ones(2**20).sum()
if os.fork() == 0:
    signal.alarm(60)
    results = work()
    os._exit(int(results != (expected if sys.argv[1] == "before" else work())))
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_forked_child(imported):
    if imported == "after" and not os.path.exists("/proc/self/stat"):
        pytest.skip("only Linux tells a process that it was forked")
    result = run_python("-c", PROGRAM, imported)
    assert result.returncode == 0, result.stderr
