"""Measure the time of a call's kernels on the GPU, with `torch.profiler`."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity

from benchmarks.harness.results import Kernel

DEVICES = ("cuda",)

_MIN_CALLS, _MAX_CALLS = 3, 20
_SECONDS = 0.02  # of calls, between those limits
_TRANSFERS = ("Memcpy HtoD", "Memcpy DtoH")  # a copy within the device counts as a kernel


def profile(call: Callable[[], object], wall_seconds: float) -> tuple[Kernel, ...]:
    """Return one call's kernels and memsets, or none where the profiler cannot see the GPU."""
    calls = min(max(int(_SECONDS / wall_seconds), _MIN_CALLS), _MAX_CALLS)
    call()
    torch.cuda.synchronize()
    # Without acc_events, the profiler warns that it keeps only the last of its cycles.
    with torch.profiler.profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for _ in range(calls):
            call()
            torch.cuda.synchronize()
    events = [event for event in profiler.events() or () if event.device_type == DeviceType.CUDA]
    return per_call(((event.name, event.time_range.elapsed_us() / 1e6) for event in events), calls)


def per_call(launches: Iterable[tuple[str, float]], calls: int) -> tuple[Kernel, ...]:
    """Share the launches of several equal calls, each a name and seconds, out to one call."""
    times = defaultdict(list)
    for name, seconds in launches:
        if not name.startswith(_TRANSFERS):
            times[name].append(seconds)
    # The profiler can lose a record, which must not pass for a faster call.
    counts = {name: max(round(len(seconds) / calls), 1) for name, seconds in times.items()}
    return tuple(Kernel(name, n, n * statistics.fmean(times[name])) for name, n in counts.items())
