"""The examples do what they say. tests/docs has the recipes."""

import re
import runpy

from tests.support.processes import ROOT


def test_only_merging_finds_each_object_once_and_whole(capsys):
    runpy.run_path(str(ROOT / "examples" / "merge_tiles.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    (objects, *_), by_iou, by_ios, merged = ([*map(int, re.findall(r"\d+", x))] for x in lines)
    assert merged == [objects, objects]
    assert by_iou[0] > objects  # parts are kept beside their objects
    assert by_ios[1] < 0.9 * objects  # parts replace their objects
