"""How the CUDA kernels divide their work.

Inputs are small multiples of powers of two. Every sum is then exact in any order, so one term that
is lost or repeated shows, however many there are. The CPU twin, in float64, gives the answers.
"""

import math

import pytest
import torch

import detection_ops as ops
from tests.contract.test_size import room  # noqa: F401 (a fixture)
from tests.support.checks import assert_equal, assert_same_bits
from tests.support.inputs import NHWC, each_dtype, noise, seeded
from tests.support.modes import deterministic
from tests.support.variants import each_variant, expecting, forcing

pytestmark = pytest.mark.cuda

# As in csrc/cuda/deform/tuning.h.
CROWDED = 32
PIECE = 64
RUN = 32 * PIECE

BLOCK_SORT = "cuda.deform.block_sort"


def integers(low, high, *shape, seed):
    return torch.randint(low, high + 1, shape, generator=seeded(seed)).float()


def results(function, tensors, grad):
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(*tensors)
    return [output.detach(), *torch.autograd.grad(output, tensors, grad.to(output))]


def check(function, tensors):
    wide = [tensor.double() for tensor in tensors]
    grad = integers(-2, 2, *function(*wide).shape, seed=9)
    with deterministic():  # which fills fresh memory with NaN
        ours = results(function, [tensor.to("cuda") for tensor in tensors], grad)
    for result, exact in zip(ours, results(function, wide, grad), strict=True):
        assert_equal(result, exact.to(result.dtype))


def attend(shapes):
    return lambda value, locations, weights: ops.ms_deform_attn(value, shapes, locations, weights)


def attention_inputs(shapes, *, batch=2, heads=2, channels=8, queries=None, points=3):
    """Samples lie on half pixels, up to two pixels outside. Sides must be powers of two."""
    length = sum(height * width for height, width in shapes)
    samples = (batch, queries or length, heads, len(shapes), points)
    sides = torch.tensor(shapes).flip(1)[:, None]
    halves = torch.rand(*samples, 2, generator=seeded(1)) * (2 * sides + 8) - 4
    value = integers(-3, 3, batch, length, heads, channels, seed=2)
    return [value, halves.round() / (2 * sides), integers(-2, 2, *samples, seed=3)]


def crowded_inputs(counts, channels=8):
    """On an 8 x 8 map, the cell at each pixel has that many samples."""
    pixels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    pixels = pixels[torch.randperm(len(pixels), generator=seeded(4))]
    value, locations, weights = attention_inputs(
        [(8, 8)], channels=channels, queries=len(pixels), points=1
    )
    centres = (torch.stack([pixels % 8, pixels // 8], 1) + 1) / 8
    return [value, centres[:, None, None, None].expand_as(locations).contiguous(), weights]


@pytest.mark.parametrize("before", [0, 1, CROWDED, PIECE - 1])
def test_cells_that_start_and_end_anywhere_in_a_piece(before):
    edges = [CROWDED, PIECE, 2 * PIECE]
    counts = [before, *(edge + step for edge in edges for step in (-1, 0, 1)), 0, *range(0, 100, 3)]
    check(attend([(8, 8)]), crowded_inputs(counts))


@pytest.mark.parametrize("before", [0, 1, RUN - PIECE, RUN - 1])
@pytest.mark.parametrize("count", [RUN - PIECE, RUN - PIECE + 1, RUN, RUN + 1, 3 * RUN + 50])
def test_cells_that_start_and_end_anywhere_in_a_run(before, count):
    check(attend([(8, 8)]), crowded_inputs([before, count, 5, count]))


@each_dtype()
@pytest.mark.parametrize("channels", [1, 3, 8, 16, 24, 32, 33, 136, 264])
def test_any_number_of_lanes(dtype, channels):
    shapes = [(8, 16), (2, 2), (1, 1)]
    value, *rest = attention_inputs(shapes, channels=channels, queries=37, points=5)
    check(attend(shapes), [value.to(dtype), *rest])


@pytest.mark.parametrize("heads", [1, 3, 6, 16])
def test_heads_that_share_a_cache_line(heads):
    shapes = [(4, 8), (2, 1)]
    check(attend(shapes), attention_inputs(shapes, heads=heads, channels=4))


@pytest.mark.parametrize("points", [1, 2, 4, 6, 17])
def test_points_in_any_number_of_rounds_and_runs(points):
    shapes = [(8, 4), (2, 2)]
    check(attend(shapes), attention_inputs(shapes, queries=21, points=points))


def test_maps_whose_cells_sort_among_each_other():
    """The device's sort reads 8 bits of these keys, which have 13."""
    shapes = [(8, 16), (4, 8)]
    inputs = attention_inputs(shapes, batch=5, heads=8, channels=1, queries=700, points=1)
    with forcing({BLOCK_SORT: False}):
        check(attend(shapes), inputs)


@pytest.mark.parametrize("by_block", [True, False])
@pytest.mark.parametrize("side", [1, 8, 128, 256], ids=lambda side: f"{side}x{side}")
@pytest.mark.parametrize("samples", [1, 33, 1023, 1024, 1025, 4096, 9001])
def test_sorts_of_any_length_in_one_to_three_passes(samples, side, by_block):
    shapes = [(side, side)]
    inputs = attention_inputs(shapes, channels=1, queries=samples, points=1)
    with forcing({BLOCK_SORT: by_block}), expecting("cuda", {BLOCK_SORT: by_block}):
        check(attend(shapes), inputs)


@pytest.mark.parametrize("count", [CROWDED - 1, 3 * PIECE])
def test_an_infinite_gradient_reaches_only_the_corners_on_the_map(count):
    """Such samples are listed in a cell on the map, whose other corners they must not touch."""
    value = torch.zeros(1, 16, 1, 4, device="cuda")
    locations = torch.tensor([[0.0, 0.0], [1.0, 0.375]], device="cuda").expand(1, count, 1, 1, 2, 2)
    inputs = [value, locations, torch.ones_like(locations[..., 0])]
    gradient = results(attend([(4, 4)]), inputs, torch.full((1, count, 4), math.inf))[1]
    expected = torch.zeros(4, 4)
    expected[0, 0] = expected[1, 3] = math.inf
    expected[2, 3] = math.nan  # a corner on the map, with no weight
    assert_equal(gradient[0, :, 0], expected.view(16, 1).expand(16, 4))


def convolve(x, offset, weight, mask):
    return ops.deform_conv2d(x, offset, weight, padding=1, mask=mask)


def convolution_inputs(channels, groups, offset_groups, size=(11, 13)):
    return [
        integers(-2, 2, 2, channels, *size, seed=1).contiguous(memory_format=NHWC),
        integers(-5, 5, 2, 18 * offset_groups, *size, seed=2) / 2,
        integers(-1, 1, groups, channels // groups, 3, 3, seed=3),
        integers(-1, 2, 2, 9 * offset_groups, *size, seed=4),
    ]


@pytest.mark.parametrize(
    ("channels", "groups", "offset_groups"),
    [(1, 1, 1), (48, 2, 3), (48, 3, 2), (30, 2, 3), (40, 40, 1), (8, 1, 8), (272, 1, 1)],
)
def test_columns_of_any_groups(channels, groups, offset_groups):
    check(convolve, convolution_inputs(channels, groups, offset_groups))


@pytest.mark.parametrize("width", [1, 2, 15, 16, 31, 32, 33])
def test_rows_that_end_anywhere_in_a_block(width):
    """A pixel hands sums to the next, which may be in another block, row or map."""
    check(convolve, convolution_inputs(8, 1, 2, (7, width)))


@each_variant("deform")
@pytest.mark.parametrize("on", [True, False])
def test_a_variant_runs_when_forced_and_changes_no_result(device, variant, on):
    if device != "cuda":
        pytest.skip("not a CUDA variant")
    shapes = [(16, 8), (4, 4), (1, 2)]
    for function, tensors in [
        (attend(shapes), attention_inputs(shapes, batch=3)),
        (convolve, convolution_inputs(16, 2, 2)),
    ]:
        with forcing({variant: on}), expecting(device, {variant: on}):
            check(function, tensors)


@pytest.mark.large
@pytest.mark.usefixtures("room")
@pytest.mark.parametrize("device", ["cuda"])
def test_results_past_32_bits(device):
    """Each query copies a pixel, in reverse order. The output serves as its own gradient."""
    height, width, channels = 2048, 1024, 1032
    value = torch.zeros(1, height * width, 1, channels, dtype=torch.float16, device=device)
    assert value[0, -64].storage_offset() > 2**31
    value[0, :64, 0], value[0, -64:, 0] = integers(-9, 9, 2, 64, channels, seed=6).to(value)
    pixels = torch.arange(height * width, device=device).flip(0)
    centres = torch.stack([(pixels % width + 0.5) / width, (pixels // width + 0.5) / height], 1)
    locations = centres.view(1, -1, 1, 1, 1, 2)
    output = attend([(height, width)])(
        value.requires_grad_(), locations, torch.ones_like(locations[..., 0])
    )
    (gradient,) = torch.autograd.grad(output, value, output.detach())
    for ends, mirrored in [(slice(64), slice(-64, None)), (slice(-64, None), slice(64))]:
        assert_equal(output[0, mirrored].flip(0), value[0, ends, 0])
        assert_equal(gradient[0, ends], value[0, ends])


def test_rounded_sums_repeat():
    value, locations, weights = attention_inputs([(16, 16), (2, 2)], channels=32, queries=3000)
    tensors = [noise(*x.shape, device="cuda") / 3 + 0.5 for x in (value, locations, weights)]
    grad = noise(2, 3000, 64, seed=1)
    first, *others = (results(attend([(16, 16), (2, 2)]), tensors, grad) for _ in range(4))
    for other in others:
        assert_same_bits(other, first)


def test_a_graph_follows_the_shapes_and_samples_of_each_replay():
    shapes = torch.tensor([(8, 16), (4, 4)], device="cuda")
    tensors = [tensor.cuda() for tensor in attention_inputs(shapes.tolist(), points=12)]
    grad = integers(-2, 2, 2, 144, 16, seed=5).cuda()
    results(attend(shapes), tensors, grad)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = results(attend(shapes), tensors, grad)

    shapes.copy_(torch.tensor([(8, 16), (4, 5)]))
    graph.replay()
    assert all(result.isnan().all() for result in replayed)

    shapes.copy_(torch.tensor([(2, 8), (32, 4)]))
    tensors[1].mul_(0.25)
    graph.replay()
    assert_same_bits(replayed, results(attend(shapes.tolist()), tensors, grad))
