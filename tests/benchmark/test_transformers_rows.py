"""The rows of transformers' models, and targets for memory."""

import sys

import pytest
import torch

from tests.benchmark.samples import PASTE

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

from benchmarks import transformers_models
from benchmarks.harness import cli, measure
from benchmarks.harness.checks import WrongResultError

ROWS = """\
model:
  inference: &detr {architecture: deformable_detr, images: 1, image_size: [40, 72]}
  backward: {<<: *detr, mode: training, max_memory_share: {cpu: 0.5, cuda: 0.5}}
"""


@pytest.fixture
def small(tiny, monkeypatch):
    """The rows, with few layers."""
    from tests.models import transformers_models as _  # noqa: F401 (imports it offline, or skips)

    recipe = transformers_models.RECIPES["deformable_detr"]
    backbone = recipe.settings["backbone_config"] | {"depths": [1] * 4, "hidden_sizes": [32] * 4}
    settings = {"backbone_config": backbone, "encoder_layers": 1, "decoder_layers": 2}
    recipes = {"deformable_detr": recipe._replace(settings=settings)}
    monkeypatch.setattr(transformers_models, "RECIPES", recipes)
    tiny.write_text(ROWS)


def test_they_are_checked_and_timed(bench, small, device, capsys):
    status, rows = bench(device=device)
    assert status == 0
    assert [(row["failures"], len(row["measurements"])) for row in rows.values()] == [({}, 2)] * 2
    assert ", transformers " in capsys.readouterr().out


@pytest.mark.parametrize(("ours", "met"), [(50, True), (51, False)])
def test_a_target_for_memory(bench, small, ours, met, monkeypatch):
    peaks = iter([ours, 100])
    read = lambda call, _: (call(), measure.Memory(next(peaks), None))  # noqa: E731
    monkeypatch.setattr(measure, "call_with_memory", read)
    (row,) = bench("--filter", "backward")[1].values()
    assert (row["memory_share"], row["target_met"]) == (ours / 100, met)


def test_a_wrong_attention_is_reported(bench, small, monkeypatch):
    from detection_ops._transformers import attention

    def with_axes_swapped(value, shapes, locations, weights, right=attention.ms_deform_attn):
        return right(value, shapes, locations.flip(-1), weights)

    monkeypatch.setattr(attention, "ms_deform_attn", with_axes_swapped)
    status, rows = bench()
    assert status == 1
    assert [row["failures"]["detection_ops"][:12] for row in rows.values()] == ["wrong result"] * 2


@pytest.mark.parametrize("wrong", [-1.0, 0.0, torch.nan])
def test_a_wrong_gradient_is_reported(wrong):
    right = torch.ones(3)
    with pytest.raises(WrongResultError, match="a gradient differs"):
        transformers_models.TensorsCheck([right, right])([right, right * wrong], True)


def test_they_are_skipped_without_transformers(bench, tiny, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    tiny.write_text(ROWS + PASTE)
    status, rows = bench()
    assert (status, [*rows]) == (0, ["paste values", "paste booleans"])
    assert "need it too: pip install transformers" in capsys.readouterr().err
    assert cli.main([str(tiny), "--filter", "model"]) == 2
    assert capsys.readouterr().err.endswith("needs a package: pip install transformers\n")


def test_only_deformable_detr_is_trained(tiny, capsys):
    tiny.write_text(ROWS.replace("deformable_detr", "rt_detr"))
    assert cli.main([str(tiny)]) == 2
    assert "model.backward: mode: " in capsys.readouterr().err
