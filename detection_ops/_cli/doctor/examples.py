"""Runs the ops' examples on each device."""

from __future__ import annotations

import torch

import detection_ops as ops
from detection_ops._runtime.examples import EXAMPLES


def devices() -> list[str]:
    # ROCm's PyTorch counts its GPUs as CUDA's.
    gpus = torch.cuda.device_count() if ops._C.has_cuda and not torch.version.hip else 0
    return ["cpu", *(f"cuda:{index}" for index in range(gpus))]


def failure(name: str, device: str) -> str | None:
    call, expected = EXAMPLES[name]
    try:
        answer = call(device).flatten().tolist()
    except Exception as error:
        return "FAILED: " + f"{type(error).__name__}: {error}".splitlines()[0]
    if [round(value, 4) for value in answer] != expected:
        return f"FAILED: gave {answer}, not {expected}"
    return None
