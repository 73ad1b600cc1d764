"""The recipes give the right results."""

import itertools
import math

import pytest
import torch
import torchvision

from tests.docs.inputs import OBB, YOLO, box_head, pose_head, segment_head, yolo_head
from tests.docs.pages import run
from tests.support.checks import assert_equal
from tests.support.inputs import floats

TILES = "post-processing#tiles-of-a-large-image"


def one_box(box, score, device, label=0, dtype=torch.float32):
    return floats([box], device, dtype), floats([score], device), torch.tensor([label]).to(device)


def assert_detections(found, *expected):
    columns = tuple(torch.cat(column) for column in zip(*expected, strict=True))
    torch.testing.assert_close((found["boxes"], found["scores"], found["labels"]), columns)


@pytest.mark.parametrize("count", [500, 0])
@pytest.mark.parametrize("extras", [0, 32, 51], ids=["detect", "segment", "pose"])
def test_yolo_gives_what_the_loop_gives(extras, count, device):
    found = run(YOLO, device, **yolo_head(count, extras, device))
    assert [len(boxes) > 100 for boxes, *_ in found["expected"]] == [count > 0, count > 0, False]
    assert_equal(found["results"], found["expected"])
    assert_equal(found["picked"][-1], torch.zeros(300, extras))


def test_yolo_takes_no_extra_value_for_a_score(device):
    output = floats([50, 50, 20, 20, 0.9, 3.0], device)[None, :, None]
    found = run(YOLO, device, output=output, num_classes=1)
    expected = [(*one_box([40, 40, 60, 60], 0.9, device), floats([[3.0]]))]
    assert_equal(found["results"], expected)
    assert_equal(found["expected"], expected)


def test_a_segment_heads_masks_are_cut_to_their_boxes(device):
    head = segment_head(40, device)
    head["prototypes"] = head["prototypes"].sign()
    head["picked"] = head["picked"].round()  # so that sums are exact in any order
    masks = run("post-processing#segment-heads", device, **head)["masks"]
    expected = torch.zeros_like(masks)
    for image, (boxes, _, _, coefficients) in enumerate(head["expected"]):
        for row, (x1, y1, x2, y2) in enumerate((boxes / 4).ceil().clamp(min=0).int().tolist()):
            logits = (coefficients[row, :, None, None].round() * head["prototypes"][image]).sum(0)
            expected[image, row, y1:y2, x1:x2] = logits[y1:y2, x1:x2] > 0
    assert expected.any()
    assert_equal(masks, expected)


def test_a_pose_heads_keypoints_go_with_their_boxes(device):
    found = run("post-processing#pose-heads", device, **pose_head(40, device))
    *_, extras = found["expected"][0]
    assert_equal(found["keypoints"][0, : len(extras), 16], extras[:, 48:])


def test_crossing_ships_are_both_kept(device):
    found = run("rotated#rotated-boxes", device)
    assert found["iou"][0, 1].item() == pytest.approx(100 / 1900)
    assert found["kept"].tolist() == [0, 1]


@pytest.mark.parametrize(("angle", "kept"), [(math.pi / 4, [0, 2]), (-math.pi / 4, [0, 1, 2])])
def test_an_obb_head_turns_clockwise_and_is_suppressed_greedily(angle, kept, device):
    # Along the ships' length, each overlaps the next alone. Across it, they lie apart.
    rows = floats([[10 * i, 10 * i, 100, 10, 0.9 - i / 10, angle] for i in range(3)], device)
    found = run(OBB, device, output=rows.T[None], num_classes=1)["found"]
    assert_equal(found.boxes[0, : found.counts[0]], rows[kept][:, [0, 1, 2, 3, 5]])


def test_tiles_keep_the_whole_object_when_its_fragment_scores_higher(device):
    tiles = [
        ((0, 0), *one_box([450, 100, 512, 200], 0.9, device)),
        ((384, 0), *one_box([66, 100, 216, 200], 0.85, device)),
        ((384, 0), *one_box([66, 100, 216, 200], 0.5, device, label=1)),
    ]
    whole = [450, 100, 600, 200]
    expected = one_box(whole, 0.9, device), one_box(whole, 0.5, device, label=1)
    assert_detections(run(TILES, device, tiles=tiles), *expected)


def test_an_object_at_the_corner_of_four_tiles_is_found_once_whichever_scores_best(device):
    whole = [490, 490, 590, 590]
    corners = list(itertools.product((0, 384), repeat=2))
    seen = [(floats(whole) - floats(corner * 2)).clamp(0, 512).tolist() for corner in corners]
    for scores in itertools.permutations([0.6, 0.7, 0.8, 0.9]):
        parts = zip(corners, seen, scores, strict=True)
        tiles = [(corner, *one_box(box, score, device)) for corner, box, score in parts]
        assert_detections(run(TILES, device, tiles=tiles), one_box(whole, 0.9, device))


def test_a_far_tile_in_half_precision_keeps_its_coordinates(device):
    tiles = [((70_000, 4096), *one_box([1, 1, 9, 9], 0.9, device, dtype=torch.float16))]
    expected = one_box([70_001, 4097, 70_009, 4105], 0.9, device)
    assert_detections(run(TILES, device, tiles=tiles), expected)


def test_an_ensemble_averages_by_score(device):
    predictions = [one_box([0, 0, 40, 40], 0.25, device), one_box([4, 0, 44, 40], 0.75, device)]
    found = run("post-processing#ensembles", device, predictions=predictions)
    assert_detections(found, one_box([3, 0, 43, 40], 0.75, device))


@pytest.mark.parametrize("count", [40, 0])
@pytest.mark.parametrize("class_agnostic", [False, True], ids=["per class", "class-agnostic"])
def test_a_box_head_gives_what_batched_nms_gives(class_agnostic, count, device):
    head = box_head(count, device, class_agnostic)
    results = run("migration#a-box-heads-post-processing", device, **head)["results"]
    rows, labels = (head["scores"][:, :3] > 0.05).nonzero(as_tuple=True)
    boxes = head["boxes"].view(-1, 4)[rows if class_agnostic else rows * 3 + labels]
    scores = head["scores"][rows, labels]
    # Its offsets keep classes apart only where coordinates are positive.
    kept = torchvision.ops.batched_nms(boxes + 500, scores, labels, 0.5)
    assert count == 0 or 0 < len(kept) < len(rows)
    assert_equal(results, (boxes[kept], scores[kept], labels[kept]))


@pytest.mark.parametrize(
    "box", [[9.3, 10.6, 21.3, 22.6], [8, 8, 24, 24]], ids=["12 pixels", "with ties at 0.5"]
)
def test_a_mask_head_samples_its_masks_as_detectron2_does(box, device):
    cells = torch.arange(32) - 15.5
    disc = (cells.hypot(cells[:, None]) < 13).float()[None]
    names = {"masks": disc.to(device), "boxes": floats([box], device), "image_size": (32, 32)}
    pasted = run("migration#a-mask-heads-post-processing", device, **names)["pasted"]
    # Its rule: grid_sample at each pixel's centre, with the box's edges at -1 and 1.
    first, last = floats(box).view(2, 2)
    centres = torch.cartesian_prod(cells + 16, cells + 16).flip(1).view(1, 32, 32, 2)
    grid = (centres - first) / (last - first) * 2 - 1
    values = torch.nn.functional.grid_sample(disc[None], grid, align_corners=False)[0]
    assert (values == 0.5).any() == (box[0] == 8)
    assert_equal(pasted, values >= 0.5)
