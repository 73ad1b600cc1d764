"""How often an accelerated model waits for the device. It does not depend on the batch."""

import warnings

import pytest
import torch
from torch.overrides import TorchFunctionMode

import detection_ops as ops
from detection_ops._models import suppression
from tests.models.detectors import SIZES, detect, detector, images_for
from tests.support.modes import on_gpu_wait

WAITS = {"faster": 2, "mask": 2, "keypoint": 3, "retinanet": 1, "fcos": 1}


class Reads(TorchFunctionMode):
    """Counts the calls whose result, or its shape, needs a tensor's values on the host."""

    NAMES = frozenset({"tolist", "item", "__bool__", "__int__", "__index__", "nonzero", "unique"})
    count = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = function.__name__
        by_mask = name == "__getitem__" and getattr(arguments[1], "dtype", None) == torch.bool
        self.count += name in self.NAMES or by_mask or (name == "where" and len(arguments) == 1)
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize(("kind", "waits"), [*WAITS.items(), ("ssd", 1)])
def test_values_read_in_inference(kind, waits, monkeypatch):
    monkeypatch.setattr(suppression, "_is_free_to_read", lambda _: False)  # as on a GPU
    model = ops.accelerate(detector(kind))
    detect(model, images_for(model))  # a pooler works out its scales on the first call
    for images in (images_for(model)[:1], images_for(model, SIZES * 2)):
        with Reads() as reads:
            detect(model, images)
        assert reads.count == waits


@pytest.mark.cuda
@pytest.mark.parametrize(("kind", "waits"), WAITS.items())
def test_waits_on_a_gpu_in_inference(kind, waits):
    model = ops.accelerate(detector(kind, "cuda", torch.float32))
    images = images_for(model)
    detect(model, images)
    with warnings.catch_warnings(record=True) as caught, on_gpu_wait("warn"):
        warnings.simplefilter("always")
        detect(model, images)
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == waits
