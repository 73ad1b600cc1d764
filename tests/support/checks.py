"""Comparisons: exact ones, and one that allows only what rounding explains."""

import torch

# A sum of terms of random sign is off by a few roundings of the sum of their magnitudes,
# however many there are. Two weights, two products and the mean add one each.
SUM_ROUNDINGS = 16
# Reaching a sample's position takes about eight float64 operations, on each of two axes.
GEOMETRY_ROUNDINGS = 16


def roundoff(dtype):
    return torch.finfo(dtype).eps / 2


def assert_equal(actual, expected):
    """Same shape, dtype and values, on whichever devices. NaN equals NaN."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def assert_same_bits(actual, expected):
    """As `assert_equal`, for tensors or lists of them, but -0.0 differs from 0.0."""
    assert_equal(actual, expected)
    if isinstance(actual, torch.Tensor):
        actual, expected = [actual], [expected]
    for a, b in zip(actual, expected, strict=True):
        assert_equal(a.signbit() & (a == 0), b.signbit() & (b == 0))


def rounding_allowance(exact, magnitude, dtype, *, sum_dtype=None, extent=64):
    """Return how far a weighted sum, rounded once to `dtype`, may lie from `exact`.

    `magnitude` is the same sum over absolute values. `extent` bounds the coordinates in
    pixels: a position's error grows with it, and goes straight into the weights.
    """
    sum_dtype = sum_dtype or torch.promote_types(dtype, torch.float32)
    magnitude = magnitude.nan_to_num(0.0)
    peak = max(magnitude.max().item(), 1.0) if magnitude.numel() else 0.0
    before = SUM_ROUNDINGS * roundoff(sum_dtype) * magnitude
    before = before + GEOMETRY_ROUNDINGS * roundoff(torch.float64) * extent * peak
    subnormal = torch.finfo(dtype).smallest_normal
    return before + roundoff(dtype) * (exact.abs() + before).clamp(min=subnormal)


def assert_within(actual, exact, allowance, what="result"):
    actual, exact = actual.detach().cpu().double(), exact.detach().cpu().double()
    assert actual.shape == exact.shape
    error = (actual - exact).abs()
    wrong = ~((error <= allowance) | (actual.isnan() & exact.isnan()))
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{what}: {int(wrong.sum())} of {wrong.numel()} values are off by more than rounding; "
            f"at {at}, got {actual[at]:.17g} for {exact[at]:.17g}"
        )


def assert_rounds_to(actual, exact):
    """For a weighted mean of values of one sign, which is its own magnitude."""
    exact = torch.as_tensor(exact, dtype=torch.float64).cpu().expand(actual.shape)
    assert_within(actual, exact, rounding_allowance(exact, exact.abs(), actual.dtype))
