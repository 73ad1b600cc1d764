"""The search's command line and report."""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence

import torch

from benchmarks.harness import measure, runner
from benchmarks.harness.cli import at_least
from benchmarks.harness.errors import InputError, first_line
from benchmarks.harness.report import format_seconds
from benchmarks.search import space, trial
from benchmarks.search.shape import Shape
from benchmarks.search.trial import Trial
from benchmarks.search.work import Bound

_LIMIT = f"{trial.MAX_RATIO} times torchvision's time plus {trial.HOST_SECONDS * 1e6:g} µs"


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0, 1 if a shape is slow or fails, or 2 for a wrong option."""
    args = _parser().parse_args(argv)
    try:
        bound = Bound(runner.choose_device(args.device), args.scale)
        shapes = [space.parse(description) for description in args.shape] or list(
            itertools.islice(space.shapes(args.seed, bound, args.op), args.shapes)
        )
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    if args.threads is not None:
        torch.set_num_threads(args.threads)
    measure.load_autograd(bound.device)

    trials = _run(shapes, bound, args.verbose)
    _rank("Highest times over torchvision's", trials, lambda t: t.ratio, args.worst)
    _rank("Growth of time at ten times the work", trials, lambda t: t.time_growth, args.worst)
    _rank("Growth of peak memory", trials, lambda t: t.memory_growth, args.worst)
    slow, failed = sum(t.is_slow for t in trials), len(shapes) - len(trials)
    print(
        f"\nOf {len(shapes)} shapes on {bound.device}, {slow} took over {_LIMIT}; {failed} failed."
    )
    return int(slow + failed > 0)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.search",
        description="Time detection_ops beside torchvision on random plausible shapes.",
        epilog=f"The exit status is 1 if a shape fails, or takes over {_LIMIT}.",
    )
    add = parser.add_argument
    add("--device", choices=("cpu", "cuda"), help="default: cuda where it works")
    add("--shapes", type=at_least(1, int), default=300, metavar="N", help="default: 300")
    add("--seed", type=at_least(0, int), default=0, help="of the shapes (default: 0)")
    add("--op", nargs="+", choices=space.OPS, default=[], metavar="OP", help=", ".join(space.OPS))
    add("--scale", type=at_least(0, float), default=1, help="of the bound on a shape's work")
    add("--shape", action="append", default=[], metavar="TEXT", help="run this one, as printed")
    add("--threads", type=at_least(1, int), help="CPU threads (default: PyTorch's)")
    add("--worst", type=at_least(0, int), default=5, metavar="N", help="to list (default: 5)")
    add("--verbose", action="store_true", help="print every shape's times")
    return parser


def _run(shapes: Iterable[Shape], bound: Bound, verbose: bool) -> list[Trial]:
    """Print what is found at once, so that a search that is cut short still tells something."""
    trials = []
    for shape in shapes:
        try:
            result = trial.run(shape, bound)
        except (RuntimeError, ValueError, IndexError) as error:
            print(f"FAILED {first_line(error)}  '{shape}'", flush=True)
            continue
        trials.append(result)
        if result.is_slow or verbose:
            print("SLOW" if result.is_slow else "ok  ", _line(result.ratio, result), flush=True)
    return trials


def _rank(
    title: str, trials: Sequence[Trial], figure: Callable[[Trial], float | None], count: int
) -> None:
    ranked = [(value, t) for t in trials if (value := figure(t)) is not None]
    ranked.sort(key=lambda pair: pair[0], reverse=True)
    if ranked:
        print(f"\n{title} (median {ranked[len(ranked) // 2][0]:.2f}x of {len(ranked)} shapes):")
    for value, result in ranked[:count]:
        print(_line(value, result))


def _line(figure: float, result: Trial) -> str:
    ours, theirs = format_seconds(result.seconds), format_seconds(result.peer_seconds)
    return f"{figure:6.2f}x  {ours:>7} against {theirs:>7}  '{result.shape}'"
