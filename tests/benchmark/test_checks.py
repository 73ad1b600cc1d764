"""A wrong result is reported, and not timed."""

from types import SimpleNamespace

import pytest
import torch

from tests.benchmark.samples import (
    BOX_OPS,
    CLIFFS,
    MODELS,
    ONE_GRAPH,
    PASTE,
    ROTATED_BOXES,
    ROTATED_POOLING,
)

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

from benchmarks.boxes import nms
from benchmarks.harness import implementations
from benchmarks.roi import pooling


def tamper(monkeypatch, library, op, change):
    """Make the benchmark see `change(result)` from one op of one library."""
    real = implementations.LIBRARIES[library]
    fake = SimpleNamespace(**vars(real))
    setattr(fake, op, lambda *args, **options: change(getattr(real, op)(*args, **options)))
    monkeypatch.setitem(implementations.LIBRARIES, library, fake)


def nudge_last_value(output):
    output[-1, -1, -1, -1] += 1e-3
    return output


@pytest.mark.parametrize(
    ("row", "op", "change"),
    [
        ("align", "roi_align", nudge_last_value),
        ("align", "roi_align", lambda output: output * torch.nan),
        ("align", "roi_align", lambda output: output[1:]),
        ("align", "roi_align", lambda output: output.double()),
        ("pool.*fwd", "roi_pool", nudge_last_value),
        ("pool.*bwd", "roi_pool", lambda output: output * (1 + 1e-6)),
        ("nms plain", "nms", lambda kept: kept[:-1]),
        ("nms plain", "nms", lambda kept: kept.flip(0)),
        ("nms plain", "nms", lambda kept: torch.cat([kept, kept[-1:]])),
        ("nms classes", "batched_nms", lambda kept: kept + 200),
    ],
)
def test_a_wrong_result_is_reported_and_not_timed(bench, monkeypatch, device, row, op, change):
    tamper(monkeypatch, "detection_ops", op, change)
    status, rows = bench("--filter", row, device=device)
    (result,) = rows.values()
    assert status == 1
    assert result["failures"]["detection_ops"].startswith("wrong result")
    assert result["measurements"] == {}


@pytest.mark.parametrize(
    ("row", "op", "change"),
    [
        ("nms soft", "soft_nms", lambda result: (result[0], result[1] * 1.001)),
        ("nms soft", "soft_nms", lambda result: (result[0][:-1], result[1][:-1])),
        ("nms soft", "soft_nms", lambda result: (result[0].flip(0), result[1].flip(0))),
        ("full", "multiclass_nms", lambda found: found._replace(counts=found.counts - 1)),
        ("roomy", "multiclass_nms", lambda found: found._replace(counts=found.counts - 1)),
        ("full", "multiclass_nms", lambda found: found._replace(boxes=found.boxes + 1)),
        ("pairs", "box_iou", lambda iou: iou * 1.001),
    ],
)
def test_a_wrong_box_result_is_reported(bench, tiny, monkeypatch, row, op, change):
    tiny.write_text(BOX_OPS)
    tamper(monkeypatch, "detection_ops", op, change)
    status, rows = bench("--filter", row)
    assert status == 1
    assert [row["failures"]["detection_ops"][:12] for row in rows.values()] == ["wrong result"]


@pytest.mark.parametrize(
    ("row", "op", "change"),
    [
        ("union", "merge_boxes", lambda merged: merged._replace(boxes=merged.boxes + 0.1)),
        ("weighted", "merge_boxes", lambda merged: merged._replace(boxes=merged.boxes + 0.1)),
        ("union", "merge_boxes", lambda merged: merged._replace(owners=merged.owners.roll(1))),
        ("crowded", "multiclass_nms", lambda found: found._replace(counts=found.counts - 1)),
        ("aligned$", "paste_masks", lambda images: images.roll(1, -1)),
        ("aligned bwd", "paste_masks", lambda images: images * 1.001),
        ("snapped bwd", "paste_masks", lambda images: images * 1.001),
    ],
)
def test_a_wrong_result_on_a_cliff_is_reported(bench, tiny, monkeypatch, row, op, change):
    tiny.write_text(CLIFFS)
    tamper(monkeypatch, "detection_ops", op, change)
    status, rows = bench("--filter", row)
    assert status == 1
    assert [row["failures"]["detection_ops"][:12] for row in rows.values()] == ["wrong result"]


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize(
    ("op", "count", "change"),
    [("box_iou", 1, lambda iou: iou * 1.01), ("nms", 3, lambda kept: kept[:-1])],
)
def test_rotated_boxes_are_timed_unless_wrong(bench, tiny, monkeypatch, op, count, change, wrong):
    tiny.write_text(ROTATED_BOXES)
    if wrong:
        tamper(monkeypatch, "detection_ops", op, change)
    status, rows = bench("--filter", op.removeprefix("box_"))
    assert status == wrong
    assert [bool(row["measurements"]) for row in rows.values()] == [not wrong] * count


@pytest.mark.parametrize("wrong", [False, True])
def test_rotated_pooling_is_timed_unless_its_angles_go_the_wrong_way(
    bench, tiny, monkeypatch, wrong
):
    tiny.write_text(ROTATED_POOLING)
    ops = implementations.LIBRARIES["detection_ops"]
    signs, real = torch.tensor([1, 1, 1, 1, 1, -1 if wrong else 1]), ops.roi_align_rotated
    monkeypatch.setattr(
        ops, "roi_align_rotated", lambda x, rois, *rest: real(x, rois * signs, *rest)
    )
    status, rows = bench()
    assert status == wrong
    assert [list(row["failures"]) for row in rows.values()] == [["detection_ops"] * wrong] * 3
    assert all(bool(row["speedup"]) != wrong for row in rows.values())


def test_ours_only_runs_no_peer_and_no_check_and_says_so(bench, monkeypatch, capsys):
    tamper(monkeypatch, "detection_ops", "roi_pool", torch.neg)
    monkeypatch.setattr(pooling, "PoolingCheck", lambda *_, **__: pytest.fail("made a reference"))
    status, rows = bench("--filter", "pool|plain", "--ours-only")
    assert status == 0
    assert [list(row["measurements"]) for row in rows.values()] == [["detection_ops"]] * 3
    output = capsys.readouterr().out
    assert "results not checked" in output
    assert "Targets met" not in output


def test_a_wrongly_pasted_mask_is_reported(bench, tiny, monkeypatch):
    tiny.write_text(PASTE)
    tamper(monkeypatch, "detection_ops", "paste_masks", lambda images: images.roll(1, -1))
    status, rows = bench()
    assert status == 1
    assert [row["failures"]["detection_ops"][:12] for row in rows.values()] == ["wrong result"] * 2


def test_a_wrong_model_is_reported(bench, tiny, monkeypatch):
    def spoil(model):
        if model.training:
            model.rpn.head.cls_logits.bias.data += 1
        else:
            model.roi_heads.mask_predictor.register_forward_hook(lambda *call: -call[-1])
        return model

    tiny.write_text(MODELS)
    tamper(monkeypatch, "detection_ops", "accelerate", spoil)
    status, rows = bench()
    assert status == 1
    assert [row["failures"]["detection_ops"][:12] for row in rows.values()] == ["wrong result"] * 2


def test_a_wrong_static_detector_is_reported(bench, tiny, monkeypatch):
    def spoil(static):
        static.model.detections_per_img = 1
        return static

    tiny.write_text(ONE_GRAPH)
    tamper(monkeypatch, "detection_ops", "StaticDetector", spoil)
    status, rows = bench()
    assert status == 1
    assert rows["model fcos"]["failures"]["detection_ops"].startswith("wrong result")


def test_a_wrong_peer_is_left_out_without_failing_the_run(bench, monkeypatch, capsys):
    tamper(monkeypatch, "torchvision", "roi_align", torch.zeros_like)
    status, rows = bench("--filter", "align")
    (result,) = rows.values()
    assert status == 0
    assert result["speedup"] is None
    assert "torchvision was not timed: wrong result" in capsys.readouterr().out


@pytest.mark.parametrize(("kept", "wrong"), [([0, 2], 0), ([0], 1), ([0, 1, 2], 2), ([1], 1)])
def test_only_the_greedy_selection_of_a_chain_passes(kept, wrong):
    boxes = torch.tensor([[0.0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]])
    inputs = nms.SuppressionInputs(boxes, torch.ones(3), None, 0.5)
    assert nms.misjudged_boxes(inputs, torch.tensor(kept)) == wrong
