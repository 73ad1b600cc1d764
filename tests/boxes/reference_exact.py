"""The overlap of two rotated boxes, in exact fractions of the numbers as given.

Only sines, cosines and square roots are rounded, to 2^-96. Clipping is Sutherland and Hodgman's.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import torch

ONE = 2**96
EPSILON = Fraction(1, 10**7)  # ProbIoU's


def arctangent_of_inverse(n, one):
    terms = range(one.bit_length() // 4)
    return Fraction(sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in terms), one)


# Machin's formula, to enough places to reduce the largest float64.
PI = 16 * arctangent_of_inverse(5, 2**1200) - 4 * arctangent_of_inverse(239, 2**1200)


def cos_and_sin(quarter_turns):
    whole = round(quarter_turns)
    angle = round((quarter_turns - whole) * PI / 2 * ONE)
    sums, term = [0, 0, 0, 0], ONE
    for power in range(30):  # of exp(i * angle), whose terms point four ways in turn
        sums[(power + whole) % 4] += term
        term = term * angle // (ONE * (power + 1))
    return Fraction(sums[0] - sums[2], ONE), Fraction(sums[1] - sums[3], ONE)


def length(x, y):
    square = x * x + y * y
    root = math.isqrt(square.numerator * square.denominator * ONE**2)
    return Fraction(root, square.denominator * ONE)


class Rectangle(NamedTuple):
    """The points `centre + s * u + t * v`, for s and t from -1 to 1."""

    centre: tuple
    u: tuple
    v: tuple

    def corners(self):
        (x, y), (ux, uy), (vx, vy) = self
        signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
        return [(x + s * ux + t * vx, y + s * uy + t * vy) for s, t in signs]

    def area(self):
        return 4 * cross(self.u, self.v)

    def covariance(self):
        _, u, v = self
        return [(u[i] * u[j] + v[i] * v[j]) / 3 for i, j in ((0, 0), (1, 1), (0, 1))]


def rectangle(fields, fmt):
    """None for a box that overlaps nothing."""
    if not all(map(math.isfinite, fields)):
        return None
    x, y, *rest = map(Fraction, fields)
    if fmt == "xyxyxyxy":
        first, second = (rest[0] - x, rest[1] - y), (rest[2] - rest[0], rest[3] - rest[1])
        width, height = length(*first), length(*second)
        cos, sin = (part / (width or 1) for part in first)
        winding = -1 if cross(first, second) < 0 else 1
    else:
        width, height, angle = rest
        cos, sin = cos_and_sin(angle / (PI / 2) if fmt == "cxcywha" else -angle / 90)
        winding = 1
    if width <= 0 or height <= 0:
        return None
    u, v = (cos * width / 2, sin * width / 2), (-sin * height / 2, cos * height / 2)
    if fmt in ("xywhr", "xyxyxyxy"):
        x, y = x + u[0] + winding * v[0], y + u[1] + winding * v[1]
    return Rectangle((x, y), u, v)


def cross(p, q):
    return p[0] * q[1] - p[1] * q[0]


def edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def intersection(a, b):
    polygon = a.corners()
    for start, end in edges(b.corners()):
        direction = end[0] - start[0], end[1] - start[1]
        depths = [cross(direction, (x - start[0], y - start[1])) for x, y in polygon]
        clipped = []
        for (p, q), (p_depth, q_depth) in zip(edges(polygon), edges(depths), strict=True):
            if p_depth >= 0:
                clipped.append(p)
            if p_depth < 0 < q_depth or q_depth < 0 < p_depth:
                t = p_depth / (p_depth - q_depth)
                clipped.append((p[0] + t * (q[0] - p[0]), p[1] + t * (q[1] - p[1])))
        polygon = clipped
    return sum(cross(p, q) for p, q in edges(polygon)) / Fraction(2)


def ratios(first, second, fmt):
    """Each metric that is a share of the intersection, by name."""
    a, b = rectangle(first, fmt), rectangle(second, fmt)
    if a is None or b is None:
        return {"iou": 0.0, "ios": 0.0, "iof": 0.0}
    shared, areas = intersection(a, b), (a.area(), b.area())
    divisors = {"iou": sum(areas) - shared, "ios": min(areas), "iof": areas[0]}
    return {metric: float(shared / divisor) for metric, divisor in divisors.items()}


def probiou(first, second, fmt):
    """Ultralytics' formula, but never below 0."""
    a, b = rectangle(first, fmt), rectangle(second, fmt)
    if a is None or b is None:
        return 0.0
    xx, yy, xy = (p + q for p, q in zip(a.covariance(), b.covariance(), strict=True))
    dx, dy = (p - q for p, q in zip(a.centre, b.centre, strict=True))
    determinant = xx * yy - xy * xy
    apart = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / (determinant + EPSILON) / 4
    # The root of a box's own determinant is a twelfth of its area.
    unlike = determinant / (4 * a.area() * b.area() / 144 + EPSILON) + EPSILON
    distance = float(min(apart, 200)) + math.log1p(unlike - 1) / 2
    distance = min(max(distance, EPSILON), 100)
    return max(1 - math.sqrt(-math.expm1(-distance) + EPSILON), 0.0)


def overlaps(boxes1, boxes2, fmt):
    """Each metric by name, of each row with the same row."""
    pairs = zip(boxes1.tolist(), boxes2.tolist(), strict=True)
    rows = [ratios(*pair, fmt) | {"probiou": probiou(*pair, fmt)} for pair in pairs]
    return {
        name: torch.tensor([row[name] for row in rows], dtype=torch.float64) for name in rows[0]
    }
