"""Time one shape beside torchvision, and then ours alone at ten times the work."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch

from benchmarks.harness import measure
from benchmarks.harness.measure import Call
from benchmarks.harness.results import BASELINE, OURS
from benchmarks.search.shape import GROWTH, Shape
from benchmarks.search.work import Bound

MAX_RATIO = 2
HOST_SECONDS = 35e-6  # what autograd in Python may add to a call

_TURN_SECONDS = {"cuda": 0.003, "cpu": 0.005}
_SUSPECT_TURNS, _SUSPECT_STRETCH = 3, 5
# A smaller peak counts as this. A CPU's reading is coarse, and fixed buffers say nothing of growth.
_LEAST_BYTES = {"cuda": 64 << 10, "cpu": 4 << 20}


@dataclass(frozen=True)
class Trial:
    shape: Shape
    seconds: float
    peer_seconds: float
    peak_bytes: int | None
    time_growth: float | None = None
    memory_growth: float | None = None

    @property
    def ratio(self) -> float:
        return self.seconds / self.peer_seconds

    @property
    def is_slow(self) -> bool:
        return self.seconds > MAX_RATIO * self.peer_seconds + HOST_SECONDS


def run(shape: Shape, bound: Bound) -> Trial:
    trial = _compare(shape, bound.device)
    grown = shape.grown()
    # torchvision does not run there, so it is our own time that must stay within the bound.
    if trial.seconds * GROWTH > bound.seconds or not bound.holds(grown.work(bound.device)):
        return trial
    call = _calls(grown, bound.device)[OURS]
    peak = _peak(call, bound.device)
    seconds = _medians({OURS: call}, bound.device)[OURS]
    trial = replace(trial, time_growth=seconds / trial.seconds)
    if peak is None or trial.peak_bytes is None or peak == _LEAST_BYTES[bound.device]:
        return trial
    return replace(trial, memory_growth=peak / trial.peak_bytes)


def _compare(shape: Shape, device: str) -> Trial:
    calls = _calls(shape, device)
    peak = _peak(calls[OURS], device)
    calls[BASELINE]()  # its warm-up
    times = _medians(calls, device)
    trial = Trial(shape, times[OURS], times[BASELINE], peak)
    if not trial.is_slow:
        return trial
    times = _medians(calls, device, _SUSPECT_TURNS, _SUSPECT_STRETCH)
    return Trial(shape, times[OURS], times[BASELINE], peak)


def _calls(shape: Shape, device: str) -> dict[str, Call]:
    return shape.calls(torch.Generator(device).manual_seed(shape.seed))


def _peak(call: Call, device: str) -> int | None:
    """This call is also the warm-up."""
    peak = measure.call_with_memory(call, device)[1].peak
    return None if peak is None else max(peak, _LEAST_BYTES[device])


def _medians(
    calls: Mapping[str, Call], device: str, turns: int = 2, stretch: float = 1
) -> dict[str, float]:
    times = measure.alternate(calls, device, 0, turns, _TURN_SECONDS[device] * stretch)
    return {name: statistics.median_low(seconds) for name, seconds in times.items()}
