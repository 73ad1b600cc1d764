"""A new op family is one file and one config."""

import sys

import pytest

from tests.benchmark.samples import TINY

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

import benchmarks
from benchmarks.harness import discovery

FAMILY = """\
from functools import partial

import torch

from benchmarks.harness.checks import compare_values
from benchmarks.harness.implementations import backward, random_gradient, ready
from benchmarks.harness.workload import Case, Count, MultiRow


class Sigmoid(MultiRow):
    section = "sigmoid"

    count: Count

    def generate(self, rng, device):
        return torch.randn(self.count, generator=rng).to(device)

    def case(self, logits, variant, seed):
        expected = logits.double().sigmoid()
        builders = ready(logits.sigmoid, logits.sigmoid)
        if variant.direction == "bwd":
            gradient = random_gradient(logits, logits.shape, seed)
            expected = gradient * expected * (1 - expected)
            builders = dict.fromkeys(builders, partial(backward, torch.sigmoid, [logits], gradient))
        check = lambda results, exact: compare_values(results[0], expected, exact)
        return Case("sigmoid", self.count, 2 * logits.nbytes, check, builders)
"""
CONFIG = "sigmoid:\n  logits: {count: 50, rows: [{}, {direction: bwd}]}\n"


@pytest.fixture
def family(tmp_path, monkeypatch):
    """The path of one more module of `benchmarks`."""
    monkeypatch.setattr(benchmarks, "__path__", [*benchmarks.__path__, str(tmp_path)])
    yield tmp_path / "toy.py"
    sys.modules.pop("benchmarks.toy", None)


def test_a_new_family_is_run_after_the_others_and_charted(family, bench, tiny):
    pytest.importorskip("matplotlib")
    family.write_text(FAMILY)
    tiny.write_text(CONFIG + TINY)
    chart = tiny.with_name("chart.svg")
    status, rows = bench("--filter", "logits|plain", "--chart", str(chart))
    assert status == 0
    assert list(rows) == ["nms plain", "logits float32 fwd", "logits float32 bwd"]
    assert all(row["speedup"] for row in rows.values())
    assert "sigmoid" in chart.read_text()


def test_two_descriptors_cannot_share_a_section(family):
    family.write_text(FAMILY.replace('section = "sigmoid"', 'section = "nms"'))
    with pytest.raises(TypeError, match="both describe 'nms'"):
        discovery.descriptors()
