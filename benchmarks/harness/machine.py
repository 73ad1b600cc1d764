"""Describe the hardware and software that a run used."""

from __future__ import annotations

import platform
import re
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch
import torchvision

import detection_ops
from benchmarks.harness import measure, peers
from benchmarks.harness.results import BASELINE, DEFORMOPS, OURS, Hardware


def hardware(device: str) -> Hardware:
    return Hardware(
        gpu=torch.cuda.get_device_name() if device == "cuda" else None,
        cpu=_cpu_model(),
        threads=torch.get_num_threads(),
        simd=detection_ops.simd_path(),
        copy_bytes_per_second=measure.copy_bandwidth(device),
    )


def versions(device: str) -> dict[str, str]:
    found = {
        OURS: detection_ops.__version__,
        "torch": str(torch.__version__),
        BASELINE: torchvision.__version__,
    }
    if device == "cuda":
        found["cuda"] = str(torch.version.cuda)
    else:
        found |= {name: peer.version() for name, peer in peers.installed().items()}
    with suppress(metadata.PackageNotFoundError):
        found[DEFORMOPS] = metadata.version(DEFORMOPS)
    if sys.modules.get("transformers"):  # a row has used it
        found["transformers"] = sys.modules["transformers"].__version__
    return found | {"python": platform.python_version(), "platform": platform.platform()}


def _cpu_model() -> str:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    if sys.platform == "linux":
        match = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        if match:
            return match[1].strip()
    return platform.processor() or platform.machine()
