import json

import pytest

from benchmarks.harness import cli, measure
from tests.benchmark.samples import TINY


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
