"""MTCNN's trained weights, on photographs, through our ops and through torchvision's.

It is optional, as facenet-pytorch pins an old PyTorch. The example says how to install it.
"""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torchvision

import detection_ops as ops
from tests.support.checks import assert_equal

pipeline = pytest.importorskip("facenet_pytorch.models.utils.detect_face")
photos = pytest.importorskip("skimage.data")

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "find_faces.py"


def face_finder(library, device, dtype):
    return runpy.run_path(str(EXAMPLE))["FaceFinder"](library).to(device, dtype).eval()


def astronaut():
    return torch.tensor(photos.astronaut())


def group_portrait():
    """The astronaut's head at two sizes, one of them mirrored, in a photograph of a cat."""
    photo, head = torch.tensor(photos.chelsea()), astronaut()[:256, 128:320]
    photo[:256, :192], photo[100:228, 340:436] = head, head[::2, ::2].flip(1)
    return photo


def coffee():
    return torch.tensor(photos.coffee())


@pytest.mark.parametrize(("photo", "faces"), [(astronaut, 1), (group_portrait, 2), (coffee, 0)])
def test_the_detections_are_those_with_torchvisions_ops(device, photo, faces):
    # In float64, where no rounding is large enough to take a score across a threshold.
    pixels = photo().to(device, torch.float64)
    found = face_finder(ops, device, torch.float64)(pixels)
    assert len(found[0]) == faces
    expected = face_finder(torchvision.ops, device, torch.float64)(pixels)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)


def test_each_call_in_float32_gives_torchvisions_result(device):
    dropped = []

    def suppressing(name):
        def call(*arguments):
            kept = getattr(ops, name)(*arguments)
            assert_equal(kept, getattr(torchvision.ops, name)(*arguments))
            dropped.append(len(arguments[0]) - len(kept))
            return kept

        return call

    def roi_align(image, boxes, size, aligned):
        crops = ops.roi_align(image, boxes, size, aligned=aligned)
        exact = torchvision.ops.roi_align(image.double(), [boxes[0].double()], size, 1, -1, aligned)
        torch.testing.assert_close(crops, exact.float(), rtol=0, atol=1e-6)
        return crops

    checked = {name: suppressing(name) for name in ("nms", "batched_nms")}
    finder = face_finder(SimpleNamespace(roi_align=roi_align, **checked), device, torch.float32)
    finder(astronaut().to(device, torch.float32))
    assert len(dropped) == 4
    assert sum(dropped) > 100


def test_the_face_is_where_facenets_own_pipeline_puts_it():
    finder = face_finder(ops, "cpu", torch.float32)
    boxes, _ = finder(astronaut().float())
    with torch.no_grad():
        (theirs,), _ = pipeline.detect_face(
            astronaut(), 20, *finder.children(), [0.6, 0.7, 0.7], 0.709, "cpu"
        )
    assert ops.box_iou(boxes[:1], torch.tensor(theirs[:, :4].astype(float))).max() > 0.8
