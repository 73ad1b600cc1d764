"""The random search: which shapes it draws, what it compares, and what it flags."""

import itertools
import re

import pytest
import torch

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

from msgspec import structs

from benchmarks.harness import measure
from benchmarks.search import cli, space
from benchmarks.search.work import Bound
from detection_ops import Detections

SMALL = Bound("cpu", 0.01)
SCALES = {"cpu": "0.01", "cuda": "0.05"}  # about the least that leave shapes of every op


def draw(count, seed, bound, ops=()):
    return list(itertools.islice(space.shapes(seed, bound, ops), count))


def test_a_seed_gives_its_own_shapes_and_each_reads_back():
    shapes = draw(44, 1, Bound("cuda"))
    assert shapes == draw(44, 1, Bound("cuda")) != draw(44, 2, Bound("cuda"))
    assert [space.parse(str(shape)) for shape in shapes] == shapes
    assert {shape.op for shape in shapes} == set(space.OPS)


def test_the_bound_leaves_the_ends_of_each_range():
    rois = draw(1000, 0, Bound("cuda"), ["roi_align"])
    assert {shape.channels for shape in rois} >= {1, 2048}
    assert max(shape.count * shape.images for shape in rois) > 500_000
    assert max(shape.height * shape.width for shape in rois) > 10_000**2
    heads = draw(100, 0, Bound("cuda"), ["multiclass_nms"])
    assert {shape.classes for shape in heads} >= {1, 1203}


def test_no_scale_lets_torchvisions_indices_overflow():
    for shape in draw(300, 0, Bound("cuda", 1e6), ["roi_pool"]):
        largest = max(shape.height * shape.width, shape.count * shape.rows * shape.columns)
        assert shape.images * shape.channels * largest < 2**31


@pytest.mark.parametrize("op", space.OPS)
def test_both_libraries_are_given_the_same_job(op, device):
    for shape in draw(4, 0, SMALL, [op]):
        # In float64, so that no scores tie and no bin's edge moves.
        shape = structs.replace(shape, dtype="float64")
        calls = shape.calls(torch.Generator(device).manual_seed(0))
        ours, theirs = calls["detection_ops"](), calls["torchvision"]()
        if isinstance(ours, Detections):
            ours = [part[i, :n] for i, n in enumerate(ours.counts.tolist()) for part in ours[:4]]
        torch.testing.assert_close(ours, theirs)


def search(monkeypatch, timings, *options, device="cpu"):
    """Run the search on a clock that gives our time from `timings`, and 100 µs for torchvision."""

    def alternate(calls, *_):
        ours = {"detection_ops": [next(timings) if len(calls) == 2 else 1e-3]}
        return ours | {"torchvision": [100e-6]}

    monkeypatch.setattr(measure, "alternate", alternate)
    return cli.main(["--device", device, "--scale", SCALES[device], *options])


@pytest.mark.parametrize(
    ("timings", "status"), [([234e-6], 0), ([236e-6, 234e-6], 0), ([236e-6, 236e-6], 1)]
)
def test_a_shape_is_flagged_only_if_it_is_slow_twice(monkeypatch, capsys, timings, status):
    assert search(monkeypatch, iter(timings), "--op", "nms", "--shapes", "1") == status
    assert capsys.readouterr().out.count("SLOW") == status


def test_a_flagged_shape_runs_alone_from_its_description(monkeypatch, capsys):
    search(monkeypatch, itertools.repeat(1.0), "--shapes", "1")
    flagged = capsys.readouterr().out.splitlines()[0]
    assert search(monkeypatch, itertools.repeat(1.0), "--shape", re.findall("'(.*)'", flagged)[0])
    assert capsys.readouterr().out.splitlines()[0] == flagged


def test_every_op_runs_and_its_growth_is_reported(monkeypatch, capsys, device):
    assert search(monkeypatch, itertools.repeat(1e-5), "--shapes", "22", device=device) == 0
    assert "ten times the work (median 100.00x" in capsys.readouterr().out


def test_a_shape_that_raises_fails_the_search(monkeypatch, capsys):
    shape = structs.replace(draw(1, 0, SMALL, ["roi_pool"])[0], rows=40_000)
    assert search(monkeypatch, iter(()), "--shape", str(shape)) == 1
    assert capsys.readouterr().out.startswith("FAILED ValueError")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shape", "nsm count=1"], "--shape: expected one of roi_align"),
        (["--shape", "nms count=many"], "--shape: Expected `int`, got `str` - at `$.count`"),
        (["--scale", "0"], "--scale 0 is too small"),
    ],
)
def test_a_wrong_option_gets_a_message(capsys, options, message):
    assert cli.main(options) == 2
    assert capsys.readouterr().err.startswith(f"error: {message}")
