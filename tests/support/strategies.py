"""Hypothesis strategies. They favour whole and half pixels, where the rules have edges."""

import math

import torch
from hypothesis import strategies as st

from tests.support.inputs import FLOATS, NCHW, NHWC, floats, noise

output_sizes = st.tuples(st.integers(1, 7), st.integers(1, 7))
spatial_scales = st.sampled_from([1.0, 0.5, 0.25, 0.3, 2.0])
sampling_ratios = st.integers(-1, 5)


def coordinates(low, high):
    halves = st.integers(2 * low, 2 * high).map(lambda n: n / 2)
    return halves | st.floats(low, high, width=32, allow_subnormal=False)


@st.composite
def maps_and_rois(draw, dtypes=FLOATS):
    """A small feature map, and ROIs inside, across and outside it, flipped ones included."""
    shape = [draw(st.integers(1, most)) for most in (3, 10, 12, 12)]
    feature = noise(*shape, dtype=draw(st.sampled_from(dtypes)))
    feature = feature.contiguous(memory_format=draw(st.sampled_from([NCHW, NHWC])))
    roi = st.tuples(st.integers(0, shape[0] - 1), *[coordinates(-6, 24)] * 4)
    rois = draw(st.lists(roi, min_size=1, max_size=6))
    return [feature, floats(rois, dtype=draw(st.sampled_from(dtypes)))]


@st.composite
def boxes_scores_and_groups(draw):
    """Boxes on a small grid, so that ties and overlaps equal to the threshold are common."""
    odd = st.sampled_from([math.nan, math.inf, -math.inf, -0.0])
    corner, side = st.integers(-3, 3), st.integers(-1, 6)
    proper = st.builds(lambda x, y, w, h: (x, y, x + w, y + h), corner, corner, side, side)
    box = st.one_of(proper, proper, proper, st.tuples(*[coordinates(-4, 8) | odd] * 4))
    score = st.integers(-2, 2).map(float) | st.floats(-1, 1) | odd
    rows = draw(st.lists(st.tuples(box, score, st.integers(-1, 1)), min_size=1, max_size=30))
    boxes, scores, groups = zip(*rows, strict=True)
    return [
        floats(boxes, dtype=draw(st.sampled_from(FLOATS))),
        floats(scores, dtype=draw(st.sampled_from(FLOATS))),
        torch.tensor(groups),
    ]
