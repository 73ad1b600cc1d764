"""`ms_deform_attn_forward` and `ms_deform_attn_backward`."""

import pytest
import torch

from detection_ops.legacy import _deformable_attention as _C
from tests.deform.reference_deform import ms_deform_attn
from tests.legacy.support import assert_all_close, exact_results
from tests.legacy.test_install import python, write
from tests.support.inputs import each_dtype, noise, seeded
from tests.support.modes import on_gpu_wait
from tests.support.views import transposed

SHAPES, STARTS = [[4, 8], [2, 4], [1, 2]], [0, 32, 40]


def inputs(device="cpu", dtype=torch.float32, images=3):
    """The upstream gradient and the five tensors. Points are not half, as under autocast."""
    wide = torch.promote_types(dtype, torch.float32)
    # In and around the maps, and never on a pixel's centre, where there is no derivative.
    locations = torch.randint(-16, 80, (images, 5, 2, 3, 4, 2), generator=seeded(0)) / 64 + 1 / 128
    return (
        noise(images, 5, 2 * 6, dtype=dtype, device=device, seed=1),
        noise(images, 42, 2, 6, dtype=dtype, device=device, seed=2),
        torch.tensor(SHAPES, device=device),
        torch.tensor(STARTS, device=device),
        locations.to(device, wide),
        noise(images, 5, 2, 3, 4, dtype=wide, device=device, seed=3),
    )


@each_dtype()
def test_output_and_gradients(device, dtype):
    upstream, *tensors = inputs(device, dtype)
    value, _, _, locations, weights = tensors
    value.requires_grad_()
    # The original wants a step that divides the batch, and a contiguous gradient.
    output = _C.ms_deform_attn_forward(*tensors, 2)
    actual = [output, *_C.ms_deform_attn_backward(*tensors, transposed(upstream), 2)]

    def reference(value, *points):
        return ms_deform_attn(value, SHAPES, *points)

    assert_all_close(actual, exact_results(reference, upstream, value, locations, weights))
    for result, like in zip(actual, (upstream, value, locations, weights), strict=True):
        assert (result.dtype, result.requires_grad) == (like.dtype, False)


def test_backward_runs_one_op():
    upstream, *tensors = inputs()
    with torch.autograd.profiler.profile() as profile:
        _C.ms_deform_attn_backward(*tensors, upstream, 64)
    ours = {event.name for event in profile.function_events if "detection_ops" in event.name}
    assert ours == {"detection_ops::ms_deform_attn_backward"}


@pytest.mark.cuda
def test_backward_does_not_wait_for_the_gpu():
    upstream, *tensors = inputs("cuda")
    with on_gpu_wait("error"):
        gradients = _C.ms_deform_attn_backward(*tensors, upstream, 64)
    assert gradients[0].any()


def test_no_images(device):
    upstream, *tensors = inputs(device, images=0)
    assert _C.ms_deform_attn_forward(*tensors, 64).shape == upstream.shape
    assert [len(each) for each in _C.ms_deform_attn_backward(*tensors, upstream, 64)] == [0] * 3


@pytest.mark.parametrize(
    ("shapes", "starts", "message"),
    [
        (SHAPES, [10, 2, 0], r"level_start_index must be \[0, 32, 40\], .* got \[10, 2, 0\]"),
        (SHAPES, [0, 32], r"level_start_index must be of shape \[3\], got \[2\]"),
        (SHAPES, [0.0, 32, 40], "level_start_index must be integers"),
        ([4, 8, 2], STARTS, r"spatial_shapes must be of shape \[\*, 2\]"),
        ([[4, 8], [2, 4], [1, 3]], STARTS, "areas add up to the length of value, 42"),
    ],
)
def test_levels_that_we_cannot_honour_are_refused(device, shapes, starts, message):
    _, value, _, _, *points = inputs(device)
    levels = (torch.tensor(table, device=device) for table in (shapes, starts))
    with pytest.raises(ValueError, match=message):
        _C.ms_deform_attn_forward(value, *levels, *points, 64)


def test_other_bad_input_is_named():
    upstream, *tensors = inputs()
    with pytest.raises(ValueError, match="im2col_step must be at least 1, got 0"):
        _C.ms_deform_attn_forward(*tensors, 0)
    with pytest.raises(ValueError, match="grad must be"):
        _C.ms_deform_attn_backward(*tensors, upstream[:1], 64)
    with pytest.raises(TypeError, match="backward: grad_output must be a tensor"):
        _C.ms_deform_attn_backward(*tensors, None, 64)


def test_the_profiles_serve_these_functions_and_load_their_checkpoints(tmp_path):
    script = """
        import argparse, fractions, pickle, pytest, torch
        import MultiScaleDeformableAttention as MSDA
        from groundingdino import _C
        from torchvision.ops.misc import _NewEmptyTensorOp
        from detection_ops.legacy import _deformable_attention as ours

        for name in ("ms_deform_attn_forward", "ms_deform_attn_backward"):
            assert getattr(MSDA, name) is getattr(_C, name) is getattr(ours, name)

        torch.save({"args": argparse.Namespace(lr=0.5)}, "checkpoint.pth")
        assert torch.load("checkpoint.pth")["args"].lr == 0.5
        torch.save(fractions.Fraction(1, 2), "other.pth")
        with pytest.raises(pickle.UnpicklingError):
            torch.load("other.pth")

        empty = torch.ones(0, 3, requires_grad=True)
        resized = _NewEmptyTensorOp.apply(empty, [0, 6])
        resized.sum().backward()
        assert (resized.shape, empty.grad.shape) == ((0, 6), (0, 3))
    """
    write(tmp_path, {"groundingdino/__init__.py": "", "main.py": script})
    packages = "--package", "MultiScaleDeformableAttention", "--package", "groundingdino"
    log = python(tmp_path, "-m", "detection_ops", "run", *packages, "main.py").stderr
    assert "supplied MultiScaleDeformableAttention, " in log
    assert log.count("argparse.Namespace in torch.load") == 1
