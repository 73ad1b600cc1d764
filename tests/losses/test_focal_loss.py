"""`focal_loss`. The suites in tests/contract and tests/deployment cover what all ops share."""

import math

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

import detection_ops as ops
from tests.losses.descriptor_focal_loss import FOCAL_LOSS
from tests.support.checks import assert_same_bits
from tests.support.inputs import each_dtype, floats, noise
from tests.support.modes import deterministic, threads

each_gamma = pytest.mark.parametrize("gamma", [0, 0.5, 2, 5])


@each_dtype()
@given(
    count=st.integers(1, 70),
    classes=st.sampled_from([1, 2, 3, 7, 8, 80, 91, 1023, 1024, 1025, 2500]),
    alpha=st.sampled_from([-1, 0, 0.25, 1]),
    gamma=st.sampled_from([0, 0.5, 1, 2, 3.5]),
    seed=st.integers(0, 99),
)
def test_against_the_reference(device, dtype, count, classes, alpha, gamma, seed):
    op = FOCAL_LOSS.but(alpha=alpha, gamma=gamma)
    tensors = op.inputs(device, dtype, count=count, classes=classes, seed=seed)
    with deterministic():
        op.check(tensors)


@pytest.mark.parametrize("alpha", [-1, 0.25])
@each_gamma
def test_it_is_torchvisions_with_one_hot_targets(device, alpha, gamma):
    logits, labels = FOCAL_LOSS.inputs(device, torch.float64)
    labels = labels.clamp(min=0)
    targets = torch.nn.functional.one_hot(labels, 8)[:, :7].double()
    expected = torchvision.ops.sigmoid_focal_loss(logits, targets, alpha, gamma)
    torch.testing.assert_close(ops.focal_loss(logits, labels, alpha, gamma), expected)


@each_dtype()
@each_gamma
def test_it_is_finite_and_right_over_the_whole_range_of_logits(device, dtype, gamma):
    info = torch.finfo(dtype)
    powers = torch.logspace(
        math.log2(info.tiny), math.log2(info.max) - 1, 400, 2, dtype=torch.float64
    )
    sizes = torch.cat(
        [powers, torch.linspace(0, 120, 1000), floats([info.max], dtype=torch.float64)]
    )
    logits = torch.cat([sizes, -sizes]).to(device, dtype)[:, None].expand(-1, 2)
    tensors = [logits, torch.zeros(len(logits), dtype=torch.int64, device=device)]
    op = FOCAL_LOSS.but(gamma=gamma)
    loss, gradient = op.results(tensors, torch.ones_like(logits))
    assert loss.isfinite().all()
    assert gradient.isfinite().all()
    assert (loss >= 0).all()
    # Past this, the reference's own products overflow.
    moderate = logits[:, 0].double().abs() < 1e300
    op.check([x[moderate] for x in tensors], torch.ones_like(logits)[moderate])


@each_gamma
def test_infinite_logits_give_the_limits_and_nan_stays_in_its_place(device, gamma):
    logits = floats([[math.inf] * 2, [-math.inf] * 2, [math.nan, -math.inf]], device)
    tensors = [logits, torch.zeros(3, dtype=torch.int64, device=device)]
    loss, gradient = FOCAL_LOSS.but(gamma=gamma).results(tensors, torch.ones_like(logits))
    for result, expected in [
        (loss, [[0, math.inf], [math.inf, 0], [math.nan, 0]]),
        (gradient, [[0, 0.75], [-0.25, 0], [math.nan, 0]]),
    ]:
        torch.testing.assert_close(result, floats(expected, device), atol=0, rtol=0, equal_nan=True)


def test_an_ignored_row_is_zero_to_every_order_whatever_it_holds(device):
    logits = floats([[math.nan, math.inf, 1]], device).requires_grad_()
    value = ops.focal_loss(logits, torch.tensor([-100], device=device))
    for _ in range(3):
        assert value.tolist() == [[0, 0, 0]]
        (value,) = torch.autograd.grad(value, logits, logits.detach(), create_graph=True)


@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.uint64], ids=str
)
def test_labels_of_any_integer_type(device, dtype):
    logits, labels = FOCAL_LOSS.inputs(device)
    labels = labels if dtype.is_signed else labels.clamp(min=0)
    assert_same_bits(ops.focal_loss(logits, labels.to(dtype)), ops.focal_loss(logits, labels))


@pytest.mark.parametrize(
    ("label", "dtype"), [(4, torch.int64), (2**32 + 1, torch.int64), (2**64 - 1, torch.uint64)]
)
def test_a_label_past_the_background(device, label, dtype):
    logits, labels = torch.zeros(3, 3, device=device), torch.tensor([0, label, 3], dtype=dtype)
    if device == "cpu":
        with pytest.raises(IndexError, match=r"^focal_loss: labels\[1\] must be a class, 3 "):
            ops.focal_loss(logits, labels)
    else:
        assert ops.focal_loss(logits, labels.cuda()).isnan().sum(1).tolist() == [0, 3, 0]


@each_dtype()
@pytest.mark.parametrize("shape", [(), (7,), (300, 1)], ids=str)
def test_a_broadcast_gradient(device, dtype, shape):
    tensors = FOCAL_LOSS.inputs(device, dtype)
    grad = noise(math.prod(shape), dtype=dtype, device=device).view(shape).expand(300, 7)
    assert_same_bits(
        FOCAL_LOSS.results(tensors, grad), FOCAL_LOSS.check(tensors, grad.contiguous())
    )


@pytest.mark.parametrize("classes", [5, 1500])
def test_many_tasks_give_the_bits_of_one(classes):
    tensors = FOCAL_LOSS.inputs("cpu", count=150_000 // classes, classes=classes)
    with threads(1):
        expected = FOCAL_LOSS.check(tensors)
    with threads(3), deterministic():
        assert_same_bits(FOCAL_LOSS.results(tensors), expected)


@each_gamma
def test_second_derivatives(device, gamma):
    logits, labels = FOCAL_LOSS.inputs(device, torch.float64, count=6, classes=3)
    logits[0] = 0
    assert torch.autograd.gradgradcheck(
        lambda x: ops.focal_loss(x, labels, gamma=gamma),
        logits.requires_grad_(),
        check_fwd_over_rev=True,
    )


@pytest.mark.large
def test_more_than_2_to_the_31_logits(device):
    rows = 2**31 // 1203 + 9
    row, labels = (
        noise(1, 1203, dtype=torch.float16, device=device),
        torch.arange(rows, device=device) % 1204,
    )
    losses = ops.focal_loss(row.expand(rows, -1), labels)
    expected = ops.focal_loss(row.expand(1204, -1), labels[:1204])
    for part in (slice(0, 99), slice(rows // 2 - 99, rows // 2 + 99), slice(-99, None)):
        assert_same_bits(losses[part], expected[labels[part]])


def test_a_gamma_beyond_float32_gives_finite_results(device):
    op = FOCAL_LOSS.but(gamma=1e39)
    assert all(result.isfinite().all() for result in op.results(op.inputs(device)))
