"""The examples do what they say. tests/docs has the recipes."""

import re
import runpy
import sys

import numpy as np
from PIL import Image

from tests.support.processes import ROOT


def test_only_merging_finds_each_object_once_and_whole(capsys):
    runpy.run_path(str(ROOT / "examples" / "merge_tiles.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    (objects, *_), by_iou, by_ios, merged = ([*map(int, re.findall(r"\d+", x))] for x in lines)
    assert merged == [objects, objects]
    assert by_iou[0] > objects  # parts are kept beside their objects
    assert by_ios[1] < 0.9 * objects  # parts replace their objects


def cut_upright(monkeypatch, folder, *arguments):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "argv", ["cut_upright.py", *arguments])
    runpy.run_path(str(ROOT / "examples" / "cut_upright.py"), run_name="__main__")
    with Image.open("upright.png") as sheet:
        return np.array(sheet)


def test_a_quarter_turned_picture_is_cut_upright_and_outlined(monkeypatch, tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
    photo = np.zeros((50, 60, 3), np.uint8)
    photo[10:40, 20:40] = np.rot90(picture)  # counter-clockwise
    Image.fromarray(photo).save(tmp_path / "photo.png")
    box = ["--box", "30", "25", "30", "20", "90"]
    sheet = cut_upright(monkeypatch, tmp_path, "--photo", "photo.png", *box)
    assert np.array_equal(sheet[:20, -30:], picture)
    assert sheet[25, 20].tolist() == [255, 255, 0]  # its top edge is on the left


def test_cutting_upright_needs_no_arguments(monkeypatch, tmp_path):
    assert cut_upright(monkeypatch, tmp_path).shape == (400, 600 + 10 + 88 + 10 + 54, 3)
