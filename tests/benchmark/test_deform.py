"""The rows of the deformable ops."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

import detection_ops
from tests.benchmark.test_checks import tamper
from tests.benchmark.test_config import refusal

CONFIG = """\
attention:
  encoder:
    images: 2
    levels: [[6, 9], [3, 5]]
    heads: 2
    channels: 5
    rows: &rows [{}, {direction: bwd}, {dtype: float16}, {dtype: float16, direction: bwd}]
  decoder:
    images: 1
    levels: [[6, 9]]
    queries: 7
    rows:
      - {time_us: {cpu: {target: 1e9, goal: 1e8}, cuda: {target: 1e9, goal: 1e8}}}
      - {time_us: {cpu: {target: 1e-3}, cuda: {target: 1e-3}}, direction: bwd}
  uniform: {images: 1, levels: [[6, 9]], samples: uniform}
convolution:
  near: {images: 2, channels: 6, map_size: [7, 9], groups: 2, offset_groups: 3, rows: *rows}
  uniform:
    images: 1
    channels: 4
    map_size: [7, 9]
    samples: uniform
    rows: [{layout: nhwc}, {layout: nhwc, direction: bwd}]
"""


@pytest.fixture(autouse=True)
def config(tiny):
    tiny.write_text(CONFIG)


def test_rows_are_checked_timed_and_held_to_their_times(bench, device, capsys):
    status, rows = bench(device=device)
    assert status == 0
    assert len(rows) == 13
    assert all(row["speedup"] for row in rows.values())
    assert [row["target_met"] for row in rows.values() if row["max_seconds"]] == [True, False]
    assert rows["attention decoder float32 fwd"]["goal_seconds"] == 100
    assert "Targets met: 1 of 2." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("row", "op"), [("encoder", "ms_deform_attn"), ("conv near", "deform_conv2d")]
)
def test_a_wrong_result_is_reported_and_not_timed(bench, monkeypatch, device, row, op):
    tamper(monkeypatch, "detection_ops", op, lambda output: output * 1.005)
    status, rows = bench("--filter", row, device=device)
    assert status == 1
    assert [list(result["failures"]) for result in rows.values()] == [["detection_ops"]] * 4


def test_deformops_is_timed_where_it_is_installed(bench, monkeypatch):
    def msda(value, shapes, starts, locations, weights):
        assert starts.tolist() == [0, 54]
        assert weights.dtype == value.dtype
        return detection_ops.ms_deform_attn(value, shapes, locations, weights)

    package = SimpleNamespace(__spec__=ModuleSpec("deformops", None))
    monkeypatch.setitem(sys.modules, "deformops", package)
    monkeypatch.setitem(sys.modules, "deformops.registry", SimpleNamespace(msda=msda))
    rows = bench("--filter", "encoder|near.*32 fwd")[1].values()
    assert ["deformops" in row["measurements"] for row in rows] == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("groups: 2", "groups: 4", "convolution.near: groups: expected a divisor of channels"),
        ("groups: 2", "kernel_size: 2", "kernel_size: expected an odd number"),
        ("queries: 7", "queries: 2e9", "images * heads * queries * channels"),
    ],
)
def test_a_workload_that_cannot_run_is_refused_by_its_key(tiny, capsys, old, new, message):
    assert message in refusal(tiny, CONFIG.replace(old, new), capsys)
