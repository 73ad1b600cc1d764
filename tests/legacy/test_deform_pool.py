"""`deform_psroi_pooling_forward` and `deform_psroi_pooling_backward`."""

import math
from typing import NamedTuple

import pytest
import torch

from detection_ops.legacy._maskrcnn_benchmark import interface as _C
from tests.legacy.reference_deformable import deform_psroi_pool
from tests.legacy.support import assert_all_close, exact_results
from tests.support.checks import assert_equal
from tests.support.inputs import each_dtype, floats, noise, ramp
from tests.support.views import strided

# Halves to round, a box over two edges of the map, a flipped box, and one off the map.
ROIS = [[1, 2.5, 0.5, 13.2, 10], [0, -4.5, 6, 9, 19], [1, 9, 8, 5, 3], [0, 60, 60, 70, 70]]


class Pool(NamedTuple):
    scale: float = 0.5
    output_dim: int = 4
    groups: int = 2
    size: int = 3
    parts: int = 2
    samples: int = 2
    std: float = 0.125

    def inputs(self, device="cpu", dtype=torch.float32, rois=ROIS):
        """Returns the upstream gradient, input, ROIs, and shifts for two classes."""
        shapes = [
            (len(rois), self.output_dim, self.size, self.size),
            (2, self.output_dim * self.groups**2, 7, 9),
            (len(rois), 4, self.parts, self.parts),
        ]
        upstream, input, trans = (
            noise(*shape, dtype=dtype, device=device, seed=seed)
            for seed, shape in enumerate(shapes)
        )
        return upstream, input, floats(rois, device).view(-1, 5), trans

    def results(self, upstream, input, rois, trans, start=0):
        """The count, the output and the gradients, in tensors that begin as `start`."""
        settings = trans is None, *self
        trans = input.new_empty(0) if trans is None else trans
        results = [torch.full_like(t, start) for t in (upstream, upstream, input, trans)]
        count, output, d_input, d_trans = results
        _C.deform_psroi_pooling_forward(input, rois, trans, output, count, *settings)
        _C.deform_psroi_pooling_backward(
            upstream, input, rois, trans, count, d_input, d_trans, *settings
        )
        return results


POOL = Pool()


@each_dtype()
@pytest.mark.parametrize("pool", [POOL, Pool(0.25, 2, 1, 2, 2, 3, 0.5)], ids=["groups", "plain"])
def test_output_count_and_gradients(device, dtype, pool):
    upstream, input, rois, trans = pool.inputs(device, dtype)
    count, *actual = pool.results(upstream, strided(input), rois, strided(trans))
    exact = exact_results(
        lambda x, t: deform_psroi_pool(x, rois, t, *pool)[0], upstream, input, trans
    )
    assert_all_close(actual, exact)
    _, exact_count = deform_psroi_pool(input.cpu().double(), rois, trans.cpu().double(), *pool)
    assert len(exact_count.unique()) > 2
    assert_equal(count.long(), exact_count)


def test_without_shifts(device):
    upstream, input, rois, _ = POOL.inputs(device, torch.float64)
    _, *actual, _ = POOL.results(upstream, input, rois, None)
    exact = exact_results(lambda x: deform_psroi_pool(x, rois, None, *POOL)[0], upstream, input)
    assert_all_close(actual, exact)


def test_a_worked_example(device):
    # The box spans 0.5 to 2.5, and moves right by a quarter of that. So x is 1 and 2, and y is
    # 0.5 and 1.5, on a map of 4y + x.
    pool = Pool(scale=1, output_dim=1, groups=1, size=1, parts=1, samples=2, std=0.5)
    rois, trans = floats([[0, 1, 1, 2, 2]], device), floats([0.5, 0], device).view(1, 2, 1, 1)
    upstream = torch.ones(1, 1, 1, 1, device=device)
    count, output, _, d_trans = pool.results(upstream, ramp(4, 4, device=device), rois, trans)
    assert (count.item(), output.item()) == (4, 5.5)
    # As in the original, a sample on a whole pixel has no slope along that axis.
    assert d_trans.flatten().tolist() == [0, 4]


def test_gradients_add_to_what_is_there(device):
    tensors = POOL.inputs(device, torch.float64)
    count, output, d_input, d_trans = POOL.results(*tensors)
    expected = [count, output, d_input + 1, d_trans + 1]
    torch.testing.assert_close(POOL.results(*tensors, start=1), expected)


@pytest.mark.parametrize(
    ("row", "fill"),
    [
        ([-1, 0, 0, 9, 9], 0),
        ([0, math.nan, 0, 9, 9], math.nan),
        ([0, 0, 0, 9, math.inf], math.nan),
    ],
    ids=["padding", "nan", "inf"],
)
def test_rows_with_no_gradient(device, row, fill):
    upstream, input, rois, trans = POOL.inputs(device, rois=[row])
    _, output, d_input, d_trans = POOL.results(upstream, input, rois, trans)
    assert_equal(output, torch.full_like(output, fill))
    assert_equal([d_input, d_trans], [torch.zeros_like(input), torch.zeros_like(trans)])


def test_an_image_outside_the_batch(device):
    tensors = POOL.inputs(device, rois=[[2, 0, 0, 9, 9]])
    if device == "cuda":
        assert POOL.results(*tensors)[1].isnan().all()
    else:
        with pytest.raises(IndexError, match="rois must name images from -1 to 1"):
            POOL.results(*tensors)


def test_no_rois(device):
    upstream, input, rois, trans = POOL.inputs(device, rois=[])
    zeros = [torch.zeros_like(t) for t in (upstream, upstream, input, trans)]
    assert_equal(POOL.results(upstream, input, rois, trans), zeros)


def test_bad_input_is_named():
    upstream, input, rois, trans = POOL.inputs()
    with pytest.raises(ValueError, match="input must be maps of at least 16 channels"):
        POOL.results(upstream, input[:, 1:], rois, trans)
    with pytest.raises(ValueError, match="trans must be two channels a class"):
        POOL.results(upstream, input, rois, trans[:, 1:])
    with pytest.raises(ValueError, match=r"output must be of shape \[4, 4, 3, 3\]"):
        POOL.results(upstream[1:], input, rois, trans)
    with pytest.raises(ValueError, match="sample_per_part must be at least 1"):
        POOL._replace(samples=0).results(upstream, input, rois, trans)
