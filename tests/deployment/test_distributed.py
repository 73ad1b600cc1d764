"""The training example, on two gloo ranks over loopback."""

import json
import os
import re
import runpy
import socket
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from tests.support.inputs import seeded
from tests.support.processes import TIMEOUT

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples" / "train_distributed.py"
STEPS, RANKS = 60, 2

pytestmark = pytest.mark.skipif(
    not torch.distributed.is_available() or sys.platform == "win32", reason="needs gloo on Unix"
)


def torchrun(*arguments):
    """Return each step's ROI counts by rank, and its loss."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {
        "GLOO_SOCKET_IFNAME": loopback,
        "NVIDIA_TF32_OVERRIDE": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    done = subprocess.run(
        [*launch, EXAMPLE, *arguments],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, done.stderr
    rows = re.findall(r"ROIs (\[.*\])  loss (\S+)", done.stdout)
    return [(json.loads(counts), float(loss)) for counts, loss in rows]


def trained_in_one_process():
    """The weights after the same steps, with every rank's images in one batch."""
    example, cpu = runpy.run_path(str(EXAMPLE)), torch.device("cpu")
    with torch.random.fork_rng(devices=[]):
        model, optimizer = example["make_model"](cpu)
    streams = [seeded(rank) for rank in range(RANKS)]
    for _ in range(STEPS):
        images, boxes, labels = zip(*(example["make_batch"](s, cpu) for s in streams), strict=True)
        logits = model(torch.cat(images), [each for own in boxes for each in own])
        optimizer.zero_grad()
        losses = functional.cross_entropy(logits, torch.cat(labels), reduction="none")
        (losses / len(losses)).sum().backward()
        optimizer.step()
    return model.state_dict()


def test_two_ranks_learn_what_one_process_does_though_one_has_no_rois(device, tmp_path):
    saved = tmp_path / "weights.pt"
    steps = torchrun(f"--steps={STEPS}", f"--device={device}", "--backend=gloo", f"--save={saved}")
    assert len(steps) == STEPS
    for idle in range(RANKS):
        assert any(counts[idle] == 0 < counts[1 - idle] for counts, _ in steps)
    losses = [loss for counts, loss in steps if any(counts)]
    assert statistics.mean(losses[-10:]) < statistics.mean(losses[:10]) / 2
    # Sums are taken in another order, and training carries each rounding forward.
    weights = torch.load(saved, map_location="cpu")
    torch.testing.assert_close(weights, trained_in_one_process(), rtol=0, atol=1e-4)
