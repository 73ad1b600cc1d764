"""Kernel time is summed, stored and shown."""

import pytest
import torch

pytest.importorskip("msgspec")
pytest.importorskip("torchvision")
pytest.importorskip("yaml")

from benchmarks.harness import cli, kernel_time, measure
from benchmarks.harness.results import Kernel


def test_launches_are_shared_out_to_one_call():
    call = [("sort", 1.0), ("Memset (Device)", 0.5), ("sort", 3.0), ("Memcpy DtoH (Pinned)", 9.0)]
    launches = call * 5
    del launches[1]  # a record that the profiler lost
    assert set(kernel_time.per_call(launches, 5)) == {
        Kernel("sort", 2, 4.0),
        Kernel("Memset (Device)", 1, 0.5),
    }


def test_kernels_are_profiled_after_every_wall_time_then_stored(bench, tiny, monkeypatch, capsys):
    steps, alternate = [], measure.alternate
    kernels = Kernel("void ops::(anonymous namespace)::scan<int>()", 2, 3e-6), Kernel("b", 1, 1e-6)
    monkeypatch.setattr(kernel_time, "DEVICES", ("cpu",))
    monkeypatch.setattr(kernel_time, "profile", lambda *_: steps.append("profile") or kernels)
    monkeypatch.setattr(
        measure, "alternate", lambda *args, **kw: steps.append("wall") or alternate(*args, **kw)
    )
    _, rows = bench("--filter", "nms")
    assert steps[-4:] == ["wall", "wall", "profile", "profile"]
    assert [row["kernel_seconds"] for row in rows.values()] == [pytest.approx(4e-6)] * 2
    output = capsys.readouterr().out
    assert "4.00 µs" in output
    assert "scan" not in output

    assert cli.main(["--load", str(tiny.with_name("run.json")), "--kernels"]) == 0
    assert capsys.readouterr().out.count("\nscan<int>() ") == 2


@pytest.mark.cuda
def test_the_profiler_sees_each_launch_once():
    values = torch.ones(1000, device="cuda")
    kernels = kernel_time.profile(lambda: values.sin().sin().cos(), wall_seconds=1)
    assert sorted(kernel.launches for kernel in kernels) == [1, 2]
