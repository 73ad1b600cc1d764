"""The configs and results of every release still open whole."""

import json
from pathlib import Path

import pytest

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

import yaml

from benchmarks.harness import cli, config, measure, results

RELEASES = sorted((Path(__file__).parents[1] / "released").glob("*/benchmark.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def stored(request):
    return request.param


def as_read(value, written):
    """Return `value` as plain data. Of a struct, that is the fields that the file sets."""
    if isinstance(value, tuple):
        return [as_read(*pair) for pair in zip(value, written, strict=True)]
    if isinstance(value, dict):
        return {key: as_read(item, written[key]) for key, item in value.items()}
    if isinstance(written, dict):
        return {key: as_read(getattr(value, key), item) for key, item in written.items()}
    return value


def test_the_first_release_is_found():
    assert "75cf54a" in [path.parent.name for path in RELEASES]


def test_every_key_of_a_config_is_read(stored):
    path = stored.with_suffix(".yaml")
    document = yaml.safe_load(path.read_bytes())
    del document["format_version"]
    written = {
        f"{section}.{name}": workload
        for section, workloads in document.items()
        for name, workload in workloads.items()
    }
    read = {row.key.partition(".rows[")[0]: row.workload for row in config.load_rows([path])}
    assert as_read(read, written) == written


def test_a_config_gives_the_same_rows_and_keys(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "COPY_BYTES", 1 << 20)
    old, path = json.loads(stored.read_bytes()), tmp_path / "new.json"
    options = ["--device", "cpu", "--all", "--seed", str(old["settings"]["seed"])]
    options += ["--seconds", "0", "--turn", "0", "--min-repeats", "1", "--json", str(path)]
    assert cli.main([str(stored.with_suffix(".yaml")), *options]) == 0
    new = json.loads(path.read_bytes())

    untimed = ("name", "config", "op", "items", "bytes_moved", "target", "goal", "max_fills")
    for before, after in zip(old["rows"], new["rows"], strict=True):
        assert [after[key] for key in untimed] == [before[key] for key in untimed]
        assert after.keys() >= before.keys()
    assert new.keys() >= old.keys()
    assert all(new[part].keys() >= old[part].keys() for part in ("settings", "hardware"))


def as_from_a_gpu(run):
    """Fill the keys that a clean run on the CPU leaves empty."""
    run["settings"]["device"] = "cuda"
    run["hardware"]["gpu"] = "NVIDIA H100 80GB HBM3"
    run["versions"]["cuda"] = "13.0"
    run["rows"][0]["measurements"]["detection_ops"]["scratch_bytes"] = 3 << 20
    run["rows"][0]["failures"]["openvino"] = "wrong result: the shape is [0]"
    return run


@pytest.mark.parametrize("edit", [dict, as_from_a_gpu], ids=["cpu", "cuda"])
def test_every_key_of_a_result_is_read_and_shown(stored, edit, tmp_path, capsys):
    written, path = edit(json.loads(stored.read_bytes())), tmp_path / "run.json"
    path.write_text(json.dumps(written))
    assert as_read(results.load(path), written) == written

    assert cli.main(["--load", str(path), "--markdown"]) == 0
    output = capsys.readouterr().out
    assert output.startswith(written["hardware"]["gpu"] or written["hardware"]["cpu"])
    assert all(f"| {row['name']} " in output for row in written["rows"])
    assert ("Scratch MiB" in output) == ("was not timed" in output) == (edit is as_from_a_gpu)


def test_a_result_becomes_a_chart(stored, tmp_path):
    pytest.importorskip("matplotlib")
    chart = tmp_path / "chart.png"
    assert cli.main(["--load", str(stored), "--chart", str(chart)]) == 0
    assert chart.read_bytes().startswith(b"\x89PNG")
