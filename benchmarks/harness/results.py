"""A run's results. Each dataclass is one JSON object, and its fields the keys.

Users store these files. Readers ignore keys that they do not know, so a key with a default can be
added freely; removing one or changing its meaning needs a new `format_version`. Times are in
seconds and sizes in bytes. null means not measured, or not applicable.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from benchmarks.harness.errors import InputError, validate

Device = Literal["cpu", "cuda"]

OURS = "detection_ops"
BASELINE = "torchvision"
ONNX_RUNTIME = "onnxruntime"
OPENVINO = "openvino"
DEFORMOPS = "deformops"
BASELINE_NHWC = "torchvision_nhwc"  # a stock model in channels-last
PEER_TITLES = {
    ONNX_RUNTIME: "ONNX Runtime",
    OPENVINO: "OpenVINO",
    DEFORMOPS: "deformops",
    BASELINE_NHWC: "Channels-last",
}
ZEROS = "fill"  # no implementation: `zeros()` of the output's shape and type
YARDSTICK = "yardstick"  # nor is this one: another call of our own, which the row names


@dataclass(frozen=True)
class Measurement:
    """One implementation on one row."""

    median_seconds: float
    min_seconds: float
    max_seconds: float
    repeats: int
    peak_bytes: int | None
    scratch_bytes: int | None


@dataclass(frozen=True)
class Kernel:
    """One kernel's part in one call."""

    name: str
    launches: int
    seconds: float  # of all those launches


@dataclass(frozen=True)
class RowResult:
    name: str
    config: str  # the name of the file that describes the row
    op: str
    items: int  # ROIs, boxes, masks or images
    bytes_moved: int | None
    target: float | None
    goal: float | None
    measurements: dict[str, Measurement]  # by implementation
    failures: dict[str, str]  # by implementation: why it was not timed
    # The rest is about detection_ops, and follows from the above and the copy bandwidth.
    items_per_second: float | None = None
    bytes_per_second: float | None = None
    floor_share: float | None = None  # `bytes_per_second` over the copy bandwidth
    speedup: float | None = None  # torchvision's time over ours
    target_met: bool | None = None
    fills: float | None = None  # our time relative to `zeros()`
    max_fills: float | None = None  # a target for that, which `target_met` includes
    yardstick: str | None = None  # what that call is
    ratio: float | None = None  # our time over the yardstick's
    max_ratio: float | None = None  # a target for that, which `target_met` includes
    ratio_goal: float | None = None
    max_seconds: float | None = None  # a target for our time, which `target_met` includes
    goal_seconds: float | None = None
    memory_share: float | None = None  # our peak over torchvision's, where that has a target
    max_memory_share: float | None = None  # that target, which `target_met` includes
    # On CUDA, from the profiler.
    kernels: tuple[Kernel, ...] = ()  # in the order of their first launches
    kernel_seconds: float | None = None  # their sum
    kernel_goal_seconds: float | None = None

    @property
    def has_target(self) -> bool:
        limits = self.max_fills, self.max_ratio, self.max_seconds, self.max_memory_share
        return bool(self.target) or any(limits)


@dataclass(frozen=True)
class Hardware:
    gpu: str | None
    cpu: str
    threads: int
    simd: str
    copy_bytes_per_second: float  # read plus written, on the run's device


@dataclass(frozen=True)
class Settings:
    device: Device
    seed: int
    seconds_per_row: float
    min_repeats: int
    seconds_per_turn: float
    ours_only: bool = False  # no peer was timed, and no result checked


@dataclass(frozen=True)
class Run:
    format_version: Literal[1]
    created: str  # ISO 8601
    settings: Settings
    hardware: Hardware
    versions: dict[str, str]
    rows: tuple[RowResult, ...]

    @property
    def machine(self) -> str:
        hardware = self.hardware
        threads = f"{hardware.threads} thread{'s' * (hardware.threads != 1)}"
        return hardware.gpu or f"{hardware.cpu}, {threads}, {hardware.simd}"


def save(run: Run, path: Path) -> None:
    path.write_text(json.dumps(asdict(run), indent=2) + "\n", encoding="utf-8")


def load(path: Path) -> Run:
    """Return a stored run, or raise `InputError`."""
    try:
        # NaN and Infinity are not JSON. As null, they are refused wherever a figure is needed.
        data = json.loads(path.read_bytes(), parse_constant=lambda _: None)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: invalid JSON: {error}") from None
    return validate(data, Run, path)
