"""Run rows: generate the inputs, check each implementation, then time those that pass."""

from __future__ import annotations

import itertools
import statistics
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any

import torch

import detection_ops
from benchmarks.harness import kernel_time, machine, measure, peers
from benchmarks.harness.checks import Deferred, WrongResultError
from benchmarks.harness.config import Row
from benchmarks.harness.errors import InputError, first_line
from benchmarks.harness.results import (
    BASELINE,
    OURS,
    PEER_TITLES,
    YARDSTICK,
    ZEROS,
    Device,
    Measurement,
    RowResult,
    Run,
    Settings,
)
from benchmarks.harness.workload import Case


def choose_device(requested: Device | None) -> Device:
    usable = torch.cuda.is_available() and detection_ops._C.has_cuda
    if requested == "cuda" and not usable:
        cause = "detection_ops was built without CUDA"
        raise InputError(f"--device cuda: {cause if torch.cuda.is_available() else 'no GPU found'}")
    return requested or ("cuda" if usable else "cpu")


def run(
    rows: Sequence[Row], settings: Settings, threads: int | None = None, profile_all: bool = False
) -> Run:
    """Measure the rows, with progress on stderr."""
    device = settings.device
    if threads is not None:
        torch.set_num_threads(threads)
    for name, peer in peers.ALL.items():
        if device == "cpu" and not settings.ours_only and not peer.is_installed():
            print(f"To time {PEER_TITLES[name]} too: pip install {peer.PACKAGES}", file=sys.stderr)
    hardware = machine.hardware(device)
    measure.load_autograd(device)

    results: list[RowResult] = []
    to_profile: list[tuple[int, Any]] = []  # a row's place, and its inputs
    for _, sharing in itertools.groupby(rows, key=lambda row: row.workload):
        inputs = None
        for row in sharing:
            print(f"[{len(results) + 1}/{len(rows)}] {row.name}", file=sys.stderr)
            with _blaming(row):
                if inputs is None:
                    inputs = row.inputs(device, settings.seed)
                case = row.case(inputs, settings.seed)
                if isinstance(case.check, Deferred) and not settings.ours_only:
                    case.check.prepare()
            result = _run_row(row, case, settings)
            del case  # or its tensors would stay beside the next row's
            wanted = device in kernel_time.DEVICES and (profile_all or row.workload.profiled)
            if wanted and OURS in result.measurements:
                to_profile.append((len(results), inputs))
            results.append(_with_figures(result, hardware.copy_bytes_per_second))

    # Last, because the profiler stays attached to the driver, and slows every later launch.
    for i, inputs in to_profile:
        results[i] = _with_kernels(results[i], rows[i], inputs, settings.seed)

    created = datetime.now(timezone.utc).isoformat(timespec="seconds")
    return Run(1, created, settings, hardware, machine.versions(device), tuple(results))


@contextmanager
def _blaming(row: Row) -> Iterator[None]:
    """Name the row whose inputs or reference cannot be made, as when memory runs out."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        raise InputError(f"{row.path}: {row.key}: cannot be run: {first_line(error)}") from None


def _run_row(row: Row, case: Case, settings: Settings) -> RowResult:
    calls, memory, failures = {}, {}, {}
    with case.context():
        for name in [OURS] if settings.ours_only else case.builders:
            try:
                calls[name], memory[name] = _check(case, name, settings)
            except WrongResultError as error:
                failures[name] = f"wrong result: {error}"
            except (RuntimeError, ValueError) as error:  # an unsupported type or size
                failures[name] = first_line(error)
            if OURS in failures:
                break
        times = {}
        if calls and case.zeros:
            calls[ZEROS], memory[ZEROS] = case.zeros, measure.Memory(None, None)
        if calls and case.yardstick:
            calls[YARDSTICK] = case.yardstick.call
            memory[YARDSTICK] = measure.call_with_memory(calls[YARDSTICK], settings.device)[1]
        if calls:
            times = measure.alternate(
                calls,
                settings.device,
                settings.seconds_per_row,
                settings.min_repeats,
                settings.seconds_per_turn,
            )

    measurements = {
        name: Measurement(statistics.median(t), min(t), max(t), len(t), *memory[name])
        for name, t in times.items()
    }
    targets = None if settings.ours_only else row.variant.speedup.get(settings.device)
    ratios = row.workload.ratios().get(settings.device)
    kernel_goal = row.variant.kernel_goal_us if settings.device == "cuda" else None
    time = row.variant.time_us.get(settings.device)
    shares = {} if settings.ours_only else row.workload.memory_shares()
    return RowResult(
        name=row.name,
        config=row.path.name,
        op=case.op,
        items=case.items,
        bytes_moved=case.bytes_moved,
        target=targets.target if targets else None,
        goal=targets.goal if targets else None,
        measurements=measurements,
        failures=failures,
        max_fills=case.max_time_over_zeros,
        yardstick=case.yardstick.name if case.yardstick else None,
        max_ratio=ratios.target if ratios else None,
        ratio_goal=ratios.goal if ratios else None,
        max_seconds=time.target / 1e6 if time else None,
        goal_seconds=time.goal / 1e6 if time and time.goal else None,
        max_memory_share=shares.get(settings.device),
        kernel_goal_seconds=kernel_goal / 1e6 if kernel_goal else None,
    )


def _check(case: Case, name: str, settings: Settings) -> tuple[measure.Call, measure.Memory]:
    """Make one call serve as the check, the warm-up and the memory reading: peers can be slow."""
    call = case.builders[name]()
    results, memory = measure.call_with_memory(call, settings.device)
    if not settings.ours_only:
        case.check(results, name == OURS)
    return call, memory


def _with_kernels(result: RowResult, row: Row, inputs: Any, seed: int) -> RowResult:
    try:
        case = row.case(inputs, seed)
        with case.context():
            call = case.builders[OURS]()
            kernels = kernel_time.profile(call, result.measurements[OURS].median_seconds)
    except RuntimeError as error:  # the wall times are still worth reporting
        print(f"{row.name}: no kernel time: {first_line(error)}", file=sys.stderr)
        return result
    total = sum(kernel.seconds for kernel in kernels) if kernels else None
    return replace(result, kernels=kernels, kernel_seconds=total)


def _with_figures(row: RowResult, copy_bandwidth: float) -> RowResult:
    if OURS not in row.measurements:
        return replace(row, target_met=False if row.has_target else None)
    seconds = row.measurements[OURS].median_seconds
    row = replace(row, items_per_second=row.items / seconds)
    if row.bytes_moved is not None:
        rate = row.bytes_moved / seconds
        row = replace(row, bytes_per_second=rate, floor_share=rate / copy_bandwidth)
    if BASELINE in row.measurements:
        speedup = row.measurements[BASELINE].median_seconds / seconds
        row = replace(
            row, speedup=speedup, target_met=speedup >= row.target if row.target else None
        )
        ours, theirs = (row.measurements[name].peak_bytes for name in (OURS, BASELINE))
        if row.max_memory_share and ours is not None and theirs:
            share = ours / theirs
            row = _held_to(replace(row, memory_share=share), share, row.max_memory_share)
    if ZEROS in row.measurements:
        fills = seconds / row.measurements[ZEROS].median_seconds
        row = _held_to(replace(row, fills=fills), fills, row.max_fills)
    if YARDSTICK in row.measurements:
        ratio = seconds / row.measurements[YARDSTICK].median_seconds
        row = _held_to(replace(row, ratio=ratio), ratio, row.max_ratio)
    return _held_to(row, seconds, row.max_seconds)


def _held_to(row: RowResult, figure: float, limit: float | None) -> RowResult:
    """A row meets its targets only if it meets each."""
    if not limit:
        return row
    return replace(row, target_met=figure <= limit and row.target_met is not False)
