"""Rows are chosen, timed, stored and shown."""

import gc
import json
import re
import subprocess
import sys

import pytest
import torch

import detection_ops
from tests.benchmark.samples import BOX_OPS, CLIFFS, MODELS, ONE_GRAPH, PASTE

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

from benchmarks import stages
from benchmarks.harness import cli, measure, peers


def test_every_kind_of_row_is_checked_timed_and_stored(bench, tiny, device, capsys):
    status, rows = bench("--all", device=device)
    assert status == 0
    assert len(rows) == 8
    for row in rows.values():
        assert row["failures"] == {}
        ours, theirs = (row["measurements"][name] for name in ("detection_ops", "torchvision"))
        assert ours["repeats"] == theirs["repeats"] == 2
        assert row["speedup"] == theirs["median_seconds"] / ours["median_seconds"]
    assert rows["nms plain"]["target_met"] is True
    assert rows["nms classes"]["target_met"] is False
    assert rows["pool nchw float32 fwd"]["target_met"] is None
    assert rows["pool nchw float64 bwd"]["bytes_moved"] == 8 * 3 * (30 * 4 * 4 + 8 * 11)

    stored = json.loads(tiny.with_name("run.json").read_text())
    assert stored["format_version"] == 1
    assert stored["hardware"]["simd"] == detection_ops.simd_path()
    assert (stored["hardware"]["gpu"] is None) == (device == "cpu")
    assert stored["versions"]["torch"] == torch.__version__
    output = capsys.readouterr()
    assert all(name in output.out and name in output.err for name in rows)


def test_rows_are_chosen_by_name_and_by_device(bench):
    assert list(bench("--filter", "^nms|^al")[1]) == [
        "align nchw float32 fwd",
        "nms classes",
        "nms plain",
    ]


@pytest.mark.parametrize("peer", peers.ALL)
def test_a_peer_is_timed_where_it_has_the_op(bench, peer):
    if peer not in peers.installed():
        pytest.skip(f"needs {peers.ALL[peer].PACKAGES}")
    timed = [name for name, row in bench()[1].items() if peer in row["measurements"]]
    assert timed == ["align nchw float32 fwd", "pool nchw float32 fwd", "nms plain"]


@pytest.mark.skipif("openvino" not in peers.installed(), reason="needs openvino")
def test_openvino_is_imported_without_its_telemetry(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    script = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
        "from benchmarks.harness import openvino_peer; openvino_peer.version()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=cli.CONFIGS.parent, check=True)


def test_the_other_box_ops_are_checked_and_timed(bench, tiny, device):
    tiny.write_text(BOX_OPS)
    status, rows = bench(device=device)
    assert status == 0
    assert len(rows) == 11
    assert not any(row["failures"] for row in rows.values())
    assert [name for name, row in rows.items() if row["speedup"] is None] == ["nms alone"]


def test_cliffs_are_checked_and_timed_beside_their_yardsticks(bench, tiny, device, capsys):
    tiny.write_text(CLIFFS)
    status, rows = bench(device=device)
    assert status == 0
    assert len(rows) == 12
    assert not any(row["failures"] for row in rows.values())
    assert rows["nms batch"]["items"] == 3 * 29
    met = {name: row["target_met"] for name, row in rows.items() if row["yardstick"]}
    assert met == {
        "nms spectrogram": True,
        "nms lines": True,
        "merge union": False,
        "merge weighted": False,
        "head crowded": True,
    }
    for name in met:
        seconds = {
            key: times["median_seconds"] for key, times in rows[name]["measurements"].items()
        }
        assert rows[name]["ratio"] == seconds["detection_ops"] / seconds["yardstick"]
    assert "Targets met: 3 of 5." in capsys.readouterr().out


def test_pasting_is_timed_beside_zeros(bench, tiny, device, capsys):
    tiny.write_text(PASTE)
    status, rows = bench(device=device)
    assert status == 0
    assert [row["target_met"] for row in rows.values()] == [True, False]
    for row in rows.values():
        seconds = {name: times["median_seconds"] for name, times in row["measurements"].items()}
        assert row["fills"] == seconds["detection_ops"] / seconds["fill"]
        assert row["speedup"] == seconds["torchvision"] / seconds["detection_ops"]
    assert "Targets met: 1 of 2." in capsys.readouterr().out


def test_models_are_checked_and_timed(bench, tiny, device):
    tiny.write_text(MODELS)
    status, rows = bench(device=device)
    assert status == 0
    assert [(row["failures"], len(row["measurements"])) for row in rows.values()] == [({}, 2)] * 2


def test_one_graph_is_timed_beside_both_layouts_of_the_stock_model(bench, tiny, device):
    tiny.write_text(ONE_GRAPH)
    status, rows = bench("--min-repeats", "1", device=device)
    assert status == 0
    timed = list(rows["model fcos"]["measurements"])
    assert timed == ["detection_ops", "torchvision", "torchvision_nhwc"]


def test_stages_share_out_a_models_operations(tiny, monkeypatch, capsys):
    tiny.write_text(MODELS)
    monkeypatch.setattr(stages, "REPEATS", 1)
    stages.main(["training", "--config", str(tiny)])
    lines = capsys.readouterr().out.splitlines()
    counts = {line.split()[0]: [*map(int, re.findall(r"(\d+) ops", line))] for line in lines[2:]}
    assert counts["backbone"][0] == counts["backbone"][1] > 100
    assert 0 < counts["rpn"][0] < counts["rpn"][1]


def test_results_stored_before_zeros_was_timed_still_load(bench, tiny):
    bench("--filter", "plain")
    stored = tiny.with_name("run.json")
    run = json.loads(stored.read_text())
    del run["rows"][0]["fills"], run["rows"][0]["max_fills"]
    stored.write_text(json.dumps(run))
    assert cli.main(["--load", str(stored)]) == 0


def test_memory_counts_temporaries(device):
    size = 64 << 20
    gc.collect()  # or tensors left by other tests could be freed during the call
    _, memory = measure.call_with_memory(lambda: torch.ones(size // 4, device=device) + 1, device)
    if memory.peak is None:
        pytest.skip("this system does not report peak memory")
    assert memory.peak == pytest.approx(2 * size, rel=0.1)
    assert memory.scratch == (size if device == "cuda" else None)


def test_stored_runs_become_markdown_and_a_chart(bench, tiny, capsys):
    pytest.importorskip("matplotlib")
    bench("--filter", "nms")
    stored, chart = tiny.with_name("run.json"), tiny.with_name("chart.png")
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"added_later": 1}))
    capsys.readouterr()
    options = ["--markdown", "--filter", "plain", "--chart", str(chart)]
    assert cli.main(["--load", str(stored), str(stored), *options]) == 0
    output = capsys.readouterr().out
    assert output.count("| nms plain |") == 2
    assert "classes" not in output
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "format_version: Invalid enum value 2"),
        ('"items": 600', '"items": "many"', "rows[0].items: Expected `int`, got `str`"),
        ('"seconds_per_row": 0.0', '"seconds_per_row": NaN', "settings.seconds_per_row: Expected"),
        ('"seed": 0,', "", "settings: Object missing required field `seed`"),
        ('"seed": 0,', '"seed": 0', "invalid JSON"),
    ],
)
def test_a_wrong_result_file_gets_a_message_with_its_key(bench, tiny, capsys, old, new, message):
    bench("--filter", "plain")
    stored = tiny.with_name("run.json")
    stored.write_text(stored.read_text().replace(old, new))
    capsys.readouterr()
    assert cli.main(["--load", str(stored)]) == 2
    assert capsys.readouterr().err.startswith(f"error: {stored}: {message}")
