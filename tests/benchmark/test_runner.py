"""The benchmark, on tiny workloads. Nothing here depends on how fast anything is."""

import gc
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import detection_ops

pytest.importorskip("torchvision")
pytest.importorskip("yaml")

from benchmarks import reference, stages, workloads
from benchmarks.harness import cli, config, implementations, measure, peers

TINY = """\
pooling:
  pyramid:
    op: roi_align
    images: 2
    image_size: [256, 320]
    features: {channels: 5, strides: [8, 16, 32]}
    boxes: {count: 20}
    output_size: 3
    sampling_ratio: 2
    rows:
      - {layout: nhwc, dtype: bfloat16}
      - {direction: bwd}
  align:
    op: roi_align
    images: 2
    image_size: [64, 96]
    features: {channels: 40, strides: [4]}
    boxes: {count: 10, side: [8, 60]}
    output_size: [2, 3]
    aligned: true
  pool:
    op: roi_pool
    images: 1
    image_size: [70, 95]
    features: {channels: 3, strides: [8]}
    boxes: {count: 30, side: [8, 90]}
    output_size: 4
    rows: [{}, {direction: bwd, dtype: float64}]
nms:
  plain:
    image_size: [200, 200]
    boxes: {count: 600, side: [8, 60]}
    iou_threshold: 0.3
    speedup: {cpu: {target: 0.000001, goal: 2}, cuda: {target: 0.000001, goal: 2}}
  classes:
    image_size: [200, 200]
    boxes: {count: 200}
    classes: {count: 7}
    iou_threshold: 0.5
    speedup: {cpu: {target: 1000000}, cuda: {target: 1000000}}
  levels:
    image_size: [200, 200]
    boxes: [{count: 50}, {count: 30}]
    iou_threshold: 0.7
    speedup: {cuda: {target: 1}}
"""
BOX_OPS = """\
nms:
  identical: &small {shape: identical, image_size: [99, 99], boxes: {count: 60}, iou_threshold: 0.5}
  disjoint: {<<: *small, shape: disjoint}
  chain: {<<: *small, shape: chain}
  giants: {<<: *small, shape: giants}
  class-each: {<<: *small, shape: class-each}
  alone: {<<: *small, peers: false}
  soft: {<<: *small, shape: clustered, soft: gaussian, classes: {count: 3}}
  linear: {<<: *small, shape: clustered, soft: linear}
head:
  full: &head
    images: 2
    image_size: [200, 200]
    boxes: {count: 300}
    classes: 6
    score_threshold: 0.001
    iou_threshold: 0.5
    max_detections: 20
  roomy: {<<: *head, max_detections: 1000}
iou:
  pairs: {image_size: [200, 200], rows: {count: 7}, columns: {count: 40}}
"""
PASTE = """\
paste:
  values: &paste {image_size: [40, 61], boxes: {count: 6, side: [8, 40]}, max_fills: 1000000}
  booleans: {<<: *paste, threshold: 0.5, max_fills: 0.000001}
"""
MODELS = """\
model:
  masks: {architecture: maskrcnn_resnet50_fpn, images: 1, image_size: [32, 40], candidates: 4}
  training:
    architecture: fasterrcnn_mobilenet_v3_large_320_fpn
    images: 2
    image_size: [64, 80]
    mode: training
"""


@pytest.fixture
def tiny(tmp_path):
    path = tmp_path / "tiny.yaml"
    path.write_text(TINY)
    return path


@pytest.fixture
def bench(tiny, monkeypatch):
    """Run the tiny config. Return the exit status and the stored rows by name."""
    monkeypatch.setattr(measure, "COPY_BYTES", 1 << 20)

    def run(*options, device="cpu"):
        stored = tiny.with_name("run.json")
        quick = ["--seconds", "0", "--turn", "0", "--min-repeats", "2", "--device", device]
        status = cli.main([str(tiny), "--json", str(stored), *quick, *options])
        return status, {row["name"]: row for row in json.loads(stored.read_text())["rows"]}

    return run


def tamper(monkeypatch, library, op, change):
    """Make the benchmark see `change(result)` from one op of one library."""
    real = implementations.LIBRARIES[library]
    fake = SimpleNamespace(**vars(real))
    setattr(fake, op, lambda *args, **options: change(getattr(real, op)(*args, **options)))
    monkeypatch.setitem(implementations.LIBRARIES, library, fake)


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


def test_the_other_box_ops_are_checked_and_timed(bench, tiny, device):
    tiny.write_text(BOX_OPS)
    status, rows = bench(device=device)
    assert status == 0
    assert len(rows) == 11
    assert not any(row["failures"] for row in rows.values())
    assert [name for name, row in rows.items() if row["speedup"] is None] == ["nms alone"]


def test_hard_shapes_are_what_their_names_say(tiny):
    tiny.write_text(BOX_OPS)
    kept = {}
    for row in config.load_rows([tiny]):
        if row.name in ("nms identical", "nms disjoint", "nms chain", "nms class-each"):
            inputs = workloads.generate(row.workload, 0, "cpu")
            kept[row.workload.shape] = len(implementations.suppression(detection_ops, inputs)())
    assert kept == {"identical": 1, "disjoint": 60, "chain": 30, "class-each": 60}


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


def test_pasting_is_timed_beside_a_fill(bench, tiny, device, capsys):
    tiny.write_text(PASTE)
    status, rows = bench(device=device)
    assert status == 0
    assert [row["target_met"] for row in rows.values()] == [True, False]
    for row in rows.values():
        seconds = {name: times["median_seconds"] for name, times in row["measurements"].items()}
        assert row["fills"] == seconds["detection_ops"] / seconds["fill"]
        assert row["speedup"] == seconds["torchvision"] / seconds["detection_ops"]
    assert "Targets met: 1 of 2." in capsys.readouterr().out


def test_a_wrongly_pasted_mask_is_reported(bench, tiny, monkeypatch):
    tiny.write_text(PASTE)
    tamper(monkeypatch, "detection_ops", "paste_masks", lambda images: images.roll(1, -1))
    status, rows = bench()
    assert status == 1
    assert [row["failures"]["detection_ops"][:12] for row in rows.values()] == ["wrong result"] * 2


def test_models_are_checked_and_timed(bench, tiny, device):
    tiny.write_text(MODELS)
    status, rows = bench(device=device)
    assert status == 0
    assert [(row["failures"], len(row["measurements"])) for row in rows.values()] == [({}, 2)] * 2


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


def test_stages_share_out_a_models_operations(tiny, monkeypatch, capsys):
    tiny.write_text(MODELS)
    monkeypatch.setattr(stages, "REPEATS", 1)
    stages.main(["training", "--config", str(tiny)])
    lines = capsys.readouterr().out.splitlines()
    counts = {line.split()[0]: [*map(int, re.findall(r"(\d+) ops", line))] for line in lines[2:]}
    assert counts["backbone"][0] == counts["backbone"][1] > 100
    assert 0 < counts["rpn"][0] < counts["rpn"][1]


def test_results_stored_before_there_were_fills_still_load(bench, tiny):
    bench("--filter", "plain")
    stored = tiny.with_name("run.json")
    run = json.loads(stored.read_text())
    del run["rows"][0]["fills"], run["rows"][0]["max_fills"]
    stored.write_text(json.dumps(run))
    assert cli.main(["--load", str(stored)]) == 0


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
    inputs = workloads.SuppressionInputs(boxes, torch.ones(3), None, 0.5)
    assert reference.misjudged_boxes(inputs, torch.tensor(kept)) == wrong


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


def test_shipped_configs_load_and_set_targets():
    rows = config.load_rows(sorted(cli.CONFIGS.glob("*.yaml")))
    assert {row.path.stem for row in rows} >= {"aerial", "c4", "fpn", "one_stage", "vgg"}
    assert all(row.variant.speedup or not row.workload.peers for row in rows)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("channels: 5", "chanels: 5", "pooling.pyramid.features.chanels: unknown key"),
        ("channels: 5", "channels: many", "features.channels: expected an integer, got 'many'"),
        ("channels: 5", "channels: true", "features.channels: expected an integer, got True"),
        ("channels: 5", "channels: 0", "features.channels: expected a positive integer"),
        ("    iou_threshold: 0.3\n", "", "nms.plain.iou_threshold: missing key"),
        ("{direction: bwd}", "{direction: back}", "rows[1].direction: expected fwd or bwd"),
        ("{count: 30}]", "{count: 1.5}]", "nms.levels.boxes[1].count: expected an integer"),
        ("[2, 3]", "[2, 3, 4]", "pooling.align.output_size: expected a list of 2"),
        ("[8, 16, 32]", "[8, 12]", "pyramid.features.strides: expected successive powers of two"),
        ("{cuda: {target: 1}}", "{gpu: {target: 1}}", "speedup.gpu: expected cpu or cuda"),
        ("[{}, ", "[{}, {}, ", "pooling.pool.rows[1]: repeats the row"),
        ("  align:", "  pyramid:", "line 13: invalid YAML: repeated key pyramid"),
        ("    images: 1", "\timages: 1", "line 23: invalid YAML"),
        (TINY, "", "expected keys and values, got nothing"),
    ],
    ids=lambda text: text.strip()[:20],
)
def test_a_wrong_config_gets_one_line_naming_the_file_and_key(tiny, capsys, old, new, message):
    tiny.write_text(TINY.replace(old, new))
    assert cli.main([str(tiny)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {tiny}: ")
    assert message in line


def test_the_script_runs_from_any_directory_and_names_a_missing_file(tmp_path):
    command = [sys.executable, cli.CONFIGS.parent / "benchmarks" / "run.py", "absent.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr == "error: absent.yaml: No such file or directory\n"
