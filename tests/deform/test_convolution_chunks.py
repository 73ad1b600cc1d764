"""Convolutions whose columns fill several chunks. csrc/ops/deform/tuning.h has the chunks' size."""

import re

import pytest
import torch
import torchvision

from tests.contract.test_cuda_memory import scratch_of
from tests.deform.descriptor_convolution import CONVOLUTION
from tests.deform.sampling_op import assert_close
from tests.support.checks import assert_same_bits
from tests.support.inputs import each_dtype, each_layout
from tests.support.modes import deterministic
from tests.support.processes import ROOT

SAME_SIZE = CONVOLUTION.but(stride=1, padding=1, dilation=1)
CHANNELS = 64


def chunk_bytes(device):
    text = (ROOT / "csrc/ops/deform/tuning.h").read_text(encoding="utf-8")
    return int(re.search(rf"k{device.title()}ChunkBytes = int64_t{{(\d+)}} << 20", text)[1]) << 20


def chunk_pixels(device, dtype):
    """How many output pixels' columns fill a chunk. The CPU widens half types."""
    size = dtype.itemsize if device == "cuda" else max(dtype.itemsize, 4)
    return chunk_bytes(device) // (9 * CHANNELS * size)


def filling(chunks, device, dtype, layout=torch.contiguous_format, *, count, groups=1):
    """Inputs whose `count` images together fill that many chunks. No run ends with a row."""
    height = round(chunks * chunk_pixels(device, dtype) / count / 61)
    sizes = {"channels": CHANNELS, "filters": 4, "kernel": (3, 3), "offset_groups": 1}
    return SAME_SIZE.inputs(
        device, dtype, layout, count=count, groups=groups, shape=(height, 61), **sizes
    )


@pytest.mark.parametrize(
    ("chunks", "count", "groups", "dtype", "layout"),
    [
        (2.3, 1, 1, torch.float32, torch.contiguous_format),
        (2.2, 2, 2, torch.bfloat16, torch.channels_last),
        (2.2, 2, 2, torch.float16, torch.contiguous_format),
        (2.2, 5, 1, torch.float32, torch.channels_last),
        (2.2, 5, 2, torch.float16, torch.contiguous_format),
    ],
    ids=[
        "runs",
        "runs-of-images-nhwc",
        "runs-of-images",
        "pairs-of-images-nhwc",
        "pairs-of-images",
    ],
)
def test_chunks_join_up_and_repeat(device, chunks, count, groups, dtype, layout):
    tensors = filling(chunks, device, dtype, layout, count=count, groups=groups)
    grad = SAME_SIZE.upstream(tensors)
    with deterministic():
        results = SAME_SIZE.results(tensors, grad)
    # CUDA's chunks are too large for the reference, which runs on the CPU.
    exact = SAME_SIZE.results([x.double() for x in tensors], grad.double(), torchvision.ops)
    SAME_SIZE.compare(tensors, results, exact)
    assert_same_bits(SAME_SIZE.results(tensors, grad), results)


@each_dtype(dtypes=[torch.float16, torch.bfloat16])
def test_gradients_of_parameters_are_summed_in_float32(device, dtype):
    # With no offsets the columns are exact, so only the sums can err. In half they would overflow.
    maps, offset, weight, bias, _ = filling(3.3, device, dtype, count=7)
    parameters = [weight.float().requires_grad_(), bias.float().requires_grad_()]
    output = SAME_SIZE(torch.ones_like(maps), torch.zeros_like(offset), *parameters)
    of_weight, of_bias = torch.autograd.grad(output, parameters, torch.full_like(output, 17))
    images, _, height, width = maps.shape
    rows, columns = (side - torch.tensor([1.0, 0, 1]).double() for side in (height, width))
    exact = 17 * images * rows[:, None] * columns
    assert_close(of_weight, exact.expand_as(weight), torch.float32)
    assert_close(of_bias, exact[1, 1].expand_as(bias), torch.float32)


@pytest.mark.cuda
@each_layout()
@each_dtype(dtypes=[torch.float16, torch.float32])
def test_scratch_does_not_grow_with_the_batch(dtype, layout):
    image = filling(0.3, "cuda", dtype, layout, count=1)

    def scratch(count):
        tensors = [torch.cat([x] * count) if i in (0, 1, 4) else x for i, x in enumerate(image)]
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        output, forward = scratch_of(lambda: SAME_SIZE(*leaves))
        grad = torch.ones_like(output)
        _, backward = scratch_of(lambda: torch.autograd.grad(output, leaves, grad))
        return max(forward, backward)

    scratch(1)  # PyTorch keeps a workspace for cuBLAS
    assert scratch(20) <= scratch(6) + 2**20 <= 3 * chunk_bytes("cuda")
