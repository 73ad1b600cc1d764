"""Seeded pairs of rotated boxes, of each kind that other libraries have got wrong."""

import torch

from tests.boxes.rotated_inputs import axes, written_as
from tests.support.inputs import floats, seeded


class Draws:
    """Columns of random numbers, and "cxcywhr" boxes."""

    def __init__(self, count, seed, dtype):
        self.count, self.generator, self.dtype = count, seeded(seed), dtype

    def between(self, low, high, columns=1):
        unit = torch.rand(self.count, columns, generator=self.generator, dtype=torch.float64)
        return low + (high - low) * unit

    def one_of(self, *values):
        picks = torch.randint(len(values), (self.count, 1), generator=self.generator)
        return floats(values, dtype=torch.float64)[picks]

    def boxes(self, aspect=None):
        """A fifth are at multiples of 45 degrees."""
        sides = 2 ** self.between(1, 9, 2)
        if aspect is not None:
            long = 2 ** self.between(7, 11)
            sides = torch.cat([long, long / aspect], 1)
            sides = sides.where(self.between(0, 1) < 0.5, sides.flip(1))
        angle = self.between(-180, 180)
        angle = angle.where(self.between(0, 1) < 0.8, (angle / 45).round() * 45)
        return torch.cat([self.between(0, 1000, 2), sides, angle], 1).to(self.dtype).double()

    def near(self, boxes, by):
        """Moves each corner by up to about that share of the sides."""
        sides = boxes[:, 2:4]
        slenderness = sides.amin(1, keepdim=True) / sides.amax(1, keepdim=True)
        other = moved(boxes, sides * by * self.between(-1, 1, 2))
        other[:, 2:4] *= 1 + by * self.between(-1, 1, 2)
        return turned(other, 90 * by * slenderness * self.between(-1, 1))


def moved(boxes, steps):
    """Along their own axes."""
    along, across = axes(boxes)
    return torch.cat([boxes[:, :2] + along * steps[:, :1] + across * steps[:, 1:], boxes[:, 2:]], 1)


def turned(boxes, degrees):
    return torch.cat([boxes[:, :4], boxes[:, 4:] + degrees], 1)


def swapped(boxes):
    return boxes[:, [0, 1, 3, 2, 4]]


def ordinary(draw):
    a, b = draw.boxes(), draw.boxes()
    b[:, :2] = a[:, :2] + b[:, 2:4].amin(1, keepdim=True) * draw.between(-1, 1, 2)
    return a, b


def equal(draw):
    a = draw.boxes()
    return a, a


def near_equal(draw):
    a = draw.boxes()
    return a, a * (1 + torch.finfo(draw.dtype).eps * draw.between(-3, 3, 5))


def close(draw):
    a = draw.boxes()
    return a, draw.near(a, torch.finfo(draw.dtype).eps ** draw.between(0.1, 1))


def half_turns(draw):
    a = draw.boxes()
    return a, turned(a, draw.one_of(-540, -180, 180, 360))


def quarter_turns(draw):
    a = draw.boxes()
    b = a.where(draw.between(0, 1) < 0.5, swapped(a))
    return a, turned(b, draw.one_of(-270, -90, 90, 450))


def swapped_sides(draw):
    a = draw.boxes()
    return a, turned(swapped(a), 90 + draw.between(-10, 10))


def slivers(draw):
    """Against an ordinary box."""
    a, b = ordinary(draw)
    a[:, 2:4] = torch.cat([10 ** draw.between(-8, -1), draw.between(100, 2000)], 1)
    return a, b


def long_and_thin(draw, aspect=1000):
    """Side by side, where the angle's rounding counts the most."""
    a = draw.boxes(aspect)
    return a, draw.near(a, 10 ** draw.between(-3, -0.1))


def specks(draw, ratio=100):
    """On the edge of a square that is so many times wider."""
    a = draw.boxes(aspect=1)
    b = moved(a, a[:, 2:4] / 2 * torch.cat([draw.one_of(-1, 1), draw.between(-1, 1)], 1))
    b[:, 2:4] /= ratio
    return a, turned(b, draw.between(0, 90))


def one_centre(draw):
    a, b = draw.boxes(), draw.boxes()
    b[:, :2] = a[:, :2]
    return a, b


def shared_edges(draw):
    """On each axis, b is flush with a from inside, touches it from outside, or is anywhere."""
    a, b = draw.boxes(), draw.boxes()
    sides = a[:, 2:4].where(draw.between(0, 1, 2) < 0.4, b[:, 2:4])
    reach = torch.cat([draw.one_of(-1, -1, -1, 1), draw.one_of(-1, -1, 1, -0.3)], 1)
    b = moved(a, (a[:, 2:4] + reach * sides) / 2 * draw.between(-1, 1, 2).sign())
    b[:, 2:4] = sides
    return a, b.where(draw.between(0, 1) < 0.5, turned(swapped(b), 90))


def far_centres(draw):
    a = draw.boxes()
    a[:, :2] = 1e6 * draw.between(1, 9, 2) * draw.between(-1, 1, 2).sign()
    return a, draw.near(a, 0.3)


def tiny_coordinates(draw):
    a, scale = draw.boxes(), 10 ** draw.between(-15, -3)
    return [torch.cat([x[:, :4] * scale, x[:, 4:]], 1) for x in (a, draw.near(a, 0.3))]


def huge_angles(draw):
    a, b = ordinary(draw)
    largest = torch.finfo(draw.dtype).max
    return [turned(x, largest ** (draw.between(0.3, 1) ** 4) * draw.one_of(-1, 1)) for x in (a, b)]


def any_size(draw):
    """Sides from the type's least to its greatest. No accuracy is promised for these."""
    a = draw.boxes()
    a[:, :2] *= draw.one_of(0, 0, 1)
    a[:, 2:4] = torch.finfo(draw.dtype).max ** draw.between(-1.15, 1, 2)
    b = draw.near(a, 10 ** draw.between(-8, 0) * draw.one_of(0, 1, 1))
    return a, b.where(draw.between(0, 1) < 0.7, b.roll(1, 0))


KINDS = (
    ordinary,
    equal,
    near_equal,
    close,
    half_turns,
    quarter_turns,
    swapped_sides,
    slivers,
    long_and_thin,
    specks,
    one_centre,
    shared_edges,
    far_centres,
    tiny_coordinates,
    huge_angles,
)


def hard_pairs(kind, count, fmt, dtype, seed=0):
    return [written_as(boxes, fmt, dtype) for boxes in kind(Draws(count, seed, dtype))]


def every_kind(count, fmt, dtype):
    """That many pairs of each kind, as two sets."""
    pairs = [hard_pairs(kind, count, fmt, dtype, seed) for seed, kind in enumerate(KINDS)]
    return [torch.cat(sets) for sets in zip(*pairs, strict=True)]
