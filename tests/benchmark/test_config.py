"""Config files: what is read, and what a wrong one is told."""

import subprocess
import sys

import pytest
import torch

from tests.benchmark.samples import BOX_OPS, CLIFFS, MODELS, PASTE, TINY

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

from benchmarks.boxes import nms
from benchmarks.harness import cli, config, measure


def test_shipped_configs_load_and_set_targets():
    rows = config.load_rows(sorted(cli.CONFIGS.glob("*.yaml")))
    assert {row.path.stem for row in rows} >= {"aerial", "c4", "fpn", "one_stage", "vgg"}
    assert all(row.devices or not row.workload.peers for row in rows)


def test_hard_shapes_are_what_their_names_say(tiny):
    tiny.write_text(BOX_OPS)
    kept = {}
    for row in config.load_rows([tiny]):
        if row.name in ("nms identical", "nms disjoint", "nms chain", "nms class-each"):
            inputs = row.inputs("cpu")
            kept[row.workload.shape] = len(row.case(inputs).builders["detection_ops"]()())
    assert kept == {"identical": 1, "disjoint": 60, "chain": 30, "class-each": 60}


@pytest.mark.parametrize("number", ["1e-3", "1E-3", "+1e-3", ".1e-2", "0.01e-1", "'0.001'"])
def test_a_fraction_is_read_however_it_is_spelled(tiny, number):
    tiny.write_text(BOX_OPS.replace("score_threshold: 0.001", f"score_threshold: {number}"))
    (row,) = [row for row in config.load_rows([tiny]) if row.name == "head full"]
    assert row.workload.score_threshold == 0.001


@pytest.mark.parametrize("number", ["2000", "2e3", "2.e3", "2_000", "2000.0"])
def test_a_count_is_read_however_it_is_spelled(tiny, number):
    tiny.write_text(PASTE.replace("count: 6", f"count: {number}"))
    assert [repr(row.workload.boxes.count) for row in config.load_rows([tiny])] == ["2000"] * 2


@pytest.mark.parametrize("name", ["640", "0640", "1.50", "1e3", "off", "null", "2024-13-01"])
def test_a_name_stays_as_it_is_written(tiny, name):
    tiny.write_text(PASTE.replace("values:", f"{name}:"))
    assert [row.name for row in config.load_rows([tiny])] == [f"paste {name}", "paste booleans"]


def refusal(path, text, capsys):
    path.write_text(text)
    assert cli.main([str(path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {path}: ")
    return line


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "channels: 5",
            "chanels: 5",
            "pooling.pyramid.features: Object contains unknown field `chanels`",
        ),
        ("channels: 5", "channels: many", "features.channels: Expected `int`, got `str`"),
        ("channels: 5", "channels: true", "features.channels: Expected `int`, got `bool`"),
        ("channels: 5", "channels: 0", "features.channels: Expected `int` >= 1"),
        (
            "    iou_threshold: 0.3\n",
            "",
            "nms.plain: Object missing required field `iou_threshold`",
        ),
        ("{direction: bwd}", "{direction: back}", "rows[1].direction: Invalid enum value 'back'"),
        ("{count: 30}]", "{count: 1.5}]", "nms.levels.boxes[1].count: Expected `int`"),
        ("[2, 3]", "[2, 3, 4]", "pooling.align.output_size: Expected `array` of length <= 2"),
        ("[8, 16, 32]", "[8, 12]", "pyramid: features.strides: expected successive powers of two"),
        ("{cuda: {target: 1}}", "{gpu: {target: 1}}", "levels.speedup: Invalid enum value 'gpu'"),
        ("[{}, ", "[{}, {}, ", "pooling.pool.rows[1]: repeats the row"),
        ("  align:", "  pyramid:", "line 13: invalid YAML: repeated key pyramid"),
        ("    images: 1", "\timages: 1", "line 23: invalid YAML"),
        (TINY, "", "Expected `object`, got `null`"),
        (TINY, "format_version: 1", "no workloads; expected one of"),
        ("nms:", "format_version: 2\nnms:", "format_version: Invalid enum value 2"),
        ("nms:", "mns:", "Object contains unknown field `mns`"),
        ("[8, 90]", "[90, 8]", "pooling.pool.boxes: side: expected [low, high]"),
        ("threshold: 0.3", "threshold: .nan", "nms.plain.iou_threshold: Expected `float` >= 0"),
    ],
    ids=lambda text: text.strip()[:20],
)
def test_a_wrong_config_gets_one_line_naming_the_file_and_key(tiny, capsys, old, new, message):
    assert message in refusal(tiny, TINY.replace(old, new), capsys)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (TINY, "size: 4", "size: 40000", "pooling.pool.output_size: Expected `int` <= 32768"),
        (TINY, "[2, 3]", "[2, 40000]", "pooling.align.output_size[1]: Expected `int` <= 32768"),
        (TINY, "count: 600", "count: 100000000000", "nms.plain.boxes.count: Expected `int` <="),
        (TINY, "count: 600", "count: 1e11", "nms.plain.boxes.count: Expected `int` <="),
        (TINY, "ratio: 2", "ratio: 3000000000", "pyramid.sampling_ratio: Expected `int` <="),
        (TINY, "[8, 90]", "[8, .inf]", "pooling.pool.boxes.side[1]: Expected `float` <="),
        (TINY, "target: 1}", "target: .inf}", "levels.speedup[...].target: Expected `float` <="),
        (TINY, "size: 4", "size: 30000", "boxes.count * output_size: 8.1e+10 values are too many"),
        (TINY, "[70, 95]", "[7e6, 9e6]", "pooling.pool: images * features.channels * image_size"),
        (BOX_OPS, "images: 2", "images: 2e9", "head.full: images * boxes.count * classes"),
        (BOX_OPS, "7}, columns: {count: 40", "1e6}, columns: {count: 1e6", "pairs: rows.count *"),
        (PASTE, "[40, 61]", "[4e5, 6e5]", "paste.values: boxes.count * image_size"),
        (PASTE, "max_fills: 1000000", "mask_size: 1e6", "paste.values: boxes.count * mask_size"),
        (MODELS, "[32, 40]", "[3e5, 4e5]", "model.masks: images * image_size"),
    ],
    ids=lambda text: text[:20].split("\n")[0],
)
def test_a_size_that_cannot_run_is_refused_by_its_key(tiny, capsys, text, old, new, message):
    assert message in refusal(tiny, text.replace(old, new), capsys)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    scattered: {count: 30, side: [2, 20]}\n", "", "boxes: expected either this key or"),
        ("side: [2, 20]", "side: [2, 41]", "scattered.side: a side is larger than the image"),
        ("passing: 200", "passing: 600", "passing: expected fewer than"),
        ("passing: 200", "live: 1", "score_threshold: expected either this key or passing"),
        ("shape: spectrogram", "shape: chain", "ratio: only NMS of spectrogram or lines"),
        ("[{count: 20}, {count: 9}]", "{count: 20}", "images: expected a list of boxes"),
        ("*paste, direction", "*paste, threshold: 0.5, direction", "bwd takes neither threshold"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(tiny, capsys, old, new, message):
    assert message in refusal(tiny, CLIFFS.replace(old, new), capsys)


@pytest.mark.parametrize("name", ["nms spectrogram", "nms lines"])
def test_the_yardstick_of_elongated_boxes_keeps_the_same_ones(tiny, name):
    tiny.write_text(CLIFFS)
    (row,) = [row for row in config.load_rows([tiny]) if row.name == name]
    case = row.case(row.inputs("cpu"))
    kept = case.builders["detection_ops"]()()
    assert 1 < len(kept) < case.items
    assert case.yardstick.call().equal(kept)


def test_a_crowded_head_passes_as_many_scores_as_asked(tiny):
    tiny.write_text(CLIFFS)
    (row,) = [row for row in config.load_rows([tiny]) if row.name == "head crowded"]
    inputs = row.inputs("cpu")
    assert (inputs.scores > inputs.score_threshold).sum() == 2 * 200


def test_a_workload_that_outgrows_the_memory_is_named(tiny, monkeypatch, capsys):
    monkeypatch.setattr(measure, "COPY_BYTES", 1 << 20)
    monkeypatch.setattr(nms, "draw_proposals", lambda *_: torch.empty(2**60))
    assert cli.main([str(tiny), "--filter", "plain"]) == 2
    assert f"error: {tiny}: nms.plain: cannot be run: " in capsys.readouterr().err


def test_a_workload_that_torchvision_refuses_is_named(tiny, monkeypatch, capsys):
    monkeypatch.setattr(measure, "COPY_BYTES", 1 << 20)
    # Its batch norms cannot train on one image.
    model = "architecture: ssdlite320_mobilenet_v3_large, images: 1, image_size: [32, 32]"
    tiny.write_text(f"model: {{lite: {{{model}, mode: training}}}}")
    assert cli.main([str(tiny)]) == 2
    assert f"error: {tiny}: model.lite: cannot be run: ValueError" in capsys.readouterr().err


def test_the_script_runs_from_any_directory_and_names_a_missing_file(tmp_path):
    command = [sys.executable, cli.CONFIGS.parent / "benchmarks" / "run.py", "absent.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr == "error: absent.yaml: No such file or directory\n"
