"""The benchmark's command line.

Third-party packages are imported only where they are needed, so that `--help` and stored results
answer at once.
"""

from __future__ import annotations

import argparse
import math
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness import report, results
from benchmarks.harness.errors import InputError
from benchmarks.harness.results import OURS, Run, Settings

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
_CHART_SUFFIXES = (".png", ".svg", ".pdf")

# Long enough for several calls of a typical row.
_TURN_SECONDS = {"cuda": 0.02, "cpu": 2.0}
_ROW_SECONDS = 0.5
_OURS_ONLY_SECONDS = 0.02  # for a turn and for a row: no other library spoils the caches


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, 1 if detection_ops failed on a row, or 2 for a wrong file or option."""
    args = _parser().parse_args(argv)
    try:
        _require("msgspec")
        _prepare_outputs(args)
        runs = [_load(path, args.filter) for path in args.load] if args.load else [_measure(args)]
        if args.json:
            results.save(runs[0], args.json)
        tables = [report.render(run, markdown=args.markdown, kernels=args.kernels) for run in runs]
        print("\n\n".join(tables))
        if args.chart:
            _draw(runs, args.chart)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return int(any(OURS in row.failures for run in runs for row in run.rows))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Check detection_ops on detector workloads, then time it beside torchvision "
        "and, on CPU, ONNX Runtime and OpenVINO.",
        epilog="The exit status is 1 if detection_ops fails on a row, and 2 for a wrong file or "
        "option. A missed target is only reported.",
    )
    add = parser.add_argument_group("what to run").add_argument
    add("configs", nargs="*", type=Path, metavar="CONFIG", help="default: configs/*.yaml")
    add("--device", choices=("cpu", "cuda"), help="default: cuda where it works")
    add("--filter", type=_pattern, default="", metavar="REGEX", help="only rows with such a name")
    add("--all", action="store_true", help="also rows whose targets are all for the other device")
    add("--load", nargs="+", type=Path, metavar="JSON", help="show stored results; run nothing")

    add = parser.add_argument_group("how to run it").add_argument
    add("--seed", type=at_least(0, int), default=0, help="of the inputs (default: 0)")
    add("--threads", type=at_least(1, int), help="CPU threads (default: PyTorch's)")
    add("--seconds", type=at_least(0, float), help="to time a row (default: 0.5)")
    add(
        "--turn",
        type=at_least(0, float),
        metavar="SECONDS",
        help="that a library repeats its call in one turn (default: 0.02 on CUDA, 2 on CPU)",
    )
    add("--min-repeats", type=at_least(1, int), default=3, help="turns, however slow (default: 3)")
    add(
        "--ours-only",
        action="store_true",
        help="for tuning: no peers and no checks, and --seconds and --turn default to 0.02",
    )

    add = parser.add_argument_group("output").add_argument
    add("--json", type=Path, metavar="PATH", help="store the results, hardware and versions")
    add("--chart", type=Path, metavar="PATH", help=f"draw a chart ({', '.join(_CHART_SUFFIXES)})")
    add("--markdown", action="store_true", help="print the table as Markdown")
    add("--kernels", action="store_true", help="on CUDA, list each row's kernels and their times")
    return parser


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def at_least(minimum: int, kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not minimum <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"expected {minimum} or more, got {text}")
        return value

    return number


def _prepare_outputs(args: argparse.Namespace) -> None:
    """Find what would stop the output now, and not after minutes of measuring."""
    if args.load and (args.configs or args.json):
        raise InputError("--load runs nothing, so it takes neither a config nor --json")
    if args.chart:
        _require("matplotlib")
        if args.chart.suffix.lower() not in _CHART_SUFFIXES:
            raise InputError(f"{args.chart}: expected one of {', '.join(_CHART_SUFFIXES)}")
    for path in filter(None, (args.json, args.chart)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            raise InputError(f"{path}: expected a file, got a directory")


def _require(module: str, package: str | None = None) -> None:
    if find_spec(module) is None:
        raise InputError(f"the benchmark needs a package: pip install {package or module}")


def _measure(args: argparse.Namespace) -> Run:
    _require("yaml", "pyyaml")
    _require("torchvision")
    from benchmarks.harness import config, runner

    rows = config.load_rows(args.configs or sorted(CONFIGS.glob("*.yaml")))
    rows = [row for row in rows if args.filter.search(row.name)]
    if not rows:
        raise InputError(f"no row matches '{args.filter.pattern}'")

    device = runner.choose_device(args.device)
    rows = [row for row in rows if args.all or row.runs_on(device)]
    if not rows:
        raise InputError(f"none of these rows has a target for {device}; --all runs them anyway")
    for package in sorted({package for row in rows for package in row.workload.packages()}):
        if find_spec(package) is None:
            rows = [row for row in rows if package not in row.workload.packages()]
            if not rows:
                _require(package)
            print(f"To run the rows that need it too: pip install {package}", file=sys.stderr)
    seconds, turn = _ROW_SECONDS, _TURN_SECONDS[device]
    if args.ours_only:
        seconds = turn = _OURS_ONLY_SECONDS
    seconds = seconds if args.seconds is None else args.seconds
    turn = turn if args.turn is None else args.turn
    settings = Settings(device, args.seed, seconds, args.min_repeats, turn, args.ours_only)
    return runner.run(rows, settings, args.threads, profile_all=args.kernels)


def _load(path: Path, pattern: re.Pattern[str]) -> Run:
    run = results.load(path)
    rows = tuple(row for row in run.rows if pattern.search(row.name))
    if not rows:
        raise InputError(f"{path}: no row matches '{pattern.pattern}'")
    return replace(run, rows=rows)


def _draw(runs: Sequence[Run], path: Path) -> None:
    from benchmarks.harness import chart

    if any(row.speedup is not None for run in runs for row in run.rows):
        chart.draw(runs, path)
    else:
        print(f"{path} was not drawn: no row has a speed-up", file=sys.stderr)
