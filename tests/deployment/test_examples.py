"""The examples, and the recipe in the docs, do what they say."""

import re
import runpy
from pathlib import Path

import torch
import torchvision

import detection_ops as ops
from tests.support.checks import assert_equal
from tests.support.inputs import dense_head, noise

ROOT = Path(__file__).resolve().parents[2]


def test_merging_tiles_finds_each_object_once(capsys):
    runpy.run_path(str(ROOT / "examples" / "merge_tiles.py"), run_name="__main__")
    objects, _, _, by_iou, by_ios = map(int, re.findall(r"\d+", capsys.readouterr().out))
    assert by_ios == objects < by_iou


def test_the_yolo_recipe_gives_what_the_loop_gives(device):
    page = (ROOT / "docs" / "post-processing.md").read_text(encoding="utf-8")
    loop, call, *uses = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:4]
    boxes, scores = dense_head(3, 500, 80)
    boxes = torchvision.ops.box_convert(boxes, "xyxy", "cxcywh")
    output = torch.cat([boxes, scores**30], 2).transpose(1, 2).contiguous().to(device)
    before, after = ({"output": output, "coefficients": output.mT[..., :32]} for _ in range(2))
    exec(loop, before)
    exec("\n".join([call, *uses]), after)
    assert min(len(boxes) for boxes, _, _ in before["results"]) > 100
    assert_equal(after["results"], before["results"])
    assert after["picked"].shape == (3, 300, 32)


def test_the_box_head_recipe_gives_what_batched_nms_gives(device):
    page = (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")
    (recipe,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (boxes,), (scores,) = dense_head(1, 40, 4)
    boxes, scores = (boxes[:, None] + noise(40, 3, 4) + 500).to(device), scores.to(device)
    names = {"ops": ops, "boxes": boxes.flatten(1), "scores": scores}
    exec(recipe, names)
    rows, labels = (scores[:, :3] > 0.05).nonzero(as_tuple=True)
    boxes, scores = boxes[rows, labels], scores[rows, labels]
    kept = torchvision.ops.batched_nms(boxes, scores, labels, 0.5)
    assert 0 < len(kept) < len(rows)
    assert_equal(names["results"], (boxes[kept], scores[kept], labels[kept]))
