"""Time each kernel variant against its absence, on every row where it can run.

    python -m benchmarks.variants --device cuda configs/*.yaml configs/sweep/*.yaml

Each choice that the heuristics make on a row is flipped in turn. A ratio is the flipped call's time
over the usual one's: above 1, the choice gains that much; below 1, its threshold is wrong there.
"""

from __future__ import annotations

import argparse
import itertools
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from benchmarks.harness.config import Row, load_rows
from benchmarks.harness.measure import Call
from benchmarks.harness.results import OURS
from detection_ops import _C

# About a millisecond, in which the host queues the call behind it.
_HEAD_START_CYCLES = 2_000_000
_MIN_TURNS = 3


@contextmanager
def _forced(name: str, on: bool) -> Iterator[None]:
    _C._force_variant(name, on)
    try:
        yield
    finally:
        _C._force_variant(name, None)


def _variants_of(call: Call) -> set[str]:
    _C._take_variants_run()
    call()
    return set(_C._take_variants_run())


def _seconds(call: Call, device: str) -> float:
    """On CUDA, the device's time from the call's first kernel to its last."""
    if device == "cpu":
        start = time.perf_counter()
        _result = call()  # freed off the clock
        return time.perf_counter() - start
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START_CYCLES)
    begin.record()
    call()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / 1e3


def _ratio(call: Call, name: str, on: bool, device: str, seconds: float) -> float:
    ratios: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(ratios) < _MIN_TURNS or time.perf_counter() < deadline:
        usual = _seconds(call, device)
        with _forced(name, on):
            ratios.append(_seconds(call, device) / usual)
    return statistics.median(ratios)


def _flips(call: Call, names: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield each variant that can be flipped for this call, and whether it usually runs."""
    usual = _variants_of(call)
    for name in names:
        with _forced(name, name not in usual):
            flipped = (name in _variants_of(call)) != (name in usual)
        if flipped:
            yield name, name in usual


def measure(
    rows: list[Row], names: list[str], device: str, seconds: float
) -> dict[tuple[str, bool], dict[str, float]]:
    """Return {(variant, whether the heuristic chose it): {row: ratio}}."""
    ratios: dict[tuple[str, bool], dict[str, float]] = defaultdict(dict)
    for _, sharing in itertools.groupby(rows, key=lambda row: row.workload):
        inputs = None
        for row in sharing:
            inputs = row.inputs(device) if inputs is None else inputs
            case = row.case(inputs)
            with case.context():
                call = case.builders[OURS]()
                for name, chosen in _flips(call, names):
                    ratios[name, chosen][row.name] = _ratio(call, name, not chosen, device, seconds)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("configs", nargs="+", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--filter", default="", help="a regular expression for rows' names")
    parser.add_argument("--variant", default="", help="a regular expression for variants' names")
    parser.add_argument("--seconds", type=float, default=0.05, help="for each ratio")
    args = parser.parse_args()
    rows = [
        row
        for row in load_rows(args.configs)
        if row.runs_on(args.device) and re.search(args.filter, row.name)
    ]
    names = [name for name in _C._variants() if re.match(f"{args.device}.*{args.variant}", name)]
    ratios = measure(rows, names, args.device, args.seconds)

    print("| Variant | Chosen | Rows | Highest ratio | Lowest ratio |\n|---|---|---:|---|---|")
    for (name, chosen), by_row in sorted(ratios.items()):
        ends = (pick(by_row, key=by_row.__getitem__) for pick in (max, min))
        cells = " | ".join(f"{by_row[row]:.2f} ({row})" for row in ends)
        print(f"| {name} | {'yes' if chosen else 'no'} | {len(by_row)} | {cells} |")


if __name__ == "__main__":
    main()
