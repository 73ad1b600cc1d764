"""Show a run as a table, in plain text or Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from benchmarks.harness.results import BASELINE, OURS, PEER_TITLES, RowResult, Run

T = TypeVar("T")

_KERNEL_NAME_WIDTH = 110


def render(run: Run, *, markdown: bool = False, kernels: bool = False) -> str:
    rows = [_cells(row) for row in run.rows]
    # A column that no row fills, such as a peer that did not run, is left out.
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    table = [headers, *([row[header] for header in headers] for row in rows)]
    notes = [
        f"{'- ' * markdown}{row.name}: {name} was not timed: {reason}"
        for row in run.rows
        for name, reason in row.failures.items()
    ]
    parts = [_heading(run), _layout(table, markdown), "\n".join(notes), _verdict(run)]
    if kernels:
        parts += [_kernel_list(row, markdown) for row in run.rows if row.kernels]
    return "\n\n".join(part for part in parts if part)


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{_three_digits(seconds * 1e6)} µs"
    return f"{_three_digits(seconds * 1e3)} ms" if seconds < 1 else f"{_three_digits(seconds)} s"


def format_speedup(speedup: float) -> str:
    return f"{speedup:.{0 if speedup >= 100 else 1 if speedup >= 1 else 2}f}x"


def _cells(row: RowResult) -> dict[str, str]:
    ours, baseline = row.measurements.get(OURS), row.measurements.get(BASELINE)
    times = {
        name: _cell(row.measurements.get(name), lambda m: format_seconds(m.median_seconds))
        for name in (OURS, BASELINE, *PEER_TITLES)
    }
    return {
        "Row": row.name,
        **(times | dict.fromkeys(row.failures, "failed")),
        "Speed-up": _cell(row.speedup, format_speedup),
        "Target": _cell(row.target, "{:.4g}x".format),
        "Time / zeros()": _cell(row.fills, "{:.2f}".format),
        "Max time / zeros()": _cell(row.max_fills, "{:g}".format),
        "Yardstick": row.yardstick or "",
        "Ratio": _cell(row.ratio, "{:.2f}".format),
        "Max ratio": _cell(row.max_ratio, "{:g}".format),
        "Max time": _cell(row.max_seconds, format_seconds),
        "Memory share": _cell(row.memory_share, "{:.2f}".format),
        "Max memory share": _cell(row.max_memory_share, "{:g}".format),
        "Met": _cell(row.target_met, lambda met: "yes" if met else "NO"),
        "Goal": _cell(row.goal, "{:.4g}x".format),
        "Ratio goal": _cell(row.ratio_goal, "{:g}".format),
        "Time goal": _cell(row.goal_seconds, format_seconds),
        "Kernel time": _cell(row.kernel_seconds, format_seconds),
        "Kernel goal": _cell(row.kernel_goal_seconds, format_seconds),
        "Items/s": _cell(row.items_per_second, _count),
        "GB/s": _cell(row.bytes_per_second, lambda rate: _three_digits(rate / 1e9)),
        "% of copy bandwidth": _cell(row.floor_share, "{:.0%}".format),
        "Peak MiB": _cell(ours.peak_bytes if ours else None, _mebibytes),
        "Scratch MiB": _cell(ours.scratch_bytes if ours else None, _mebibytes),
        "torchvision MiB": _cell(baseline.peak_bytes if baseline else None, _mebibytes),
    }


def _cell(value: T | None, show: Callable[[T], str]) -> str:
    return "" if value is None else show(value)


def _three_digits(value: float) -> str:
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def _count(value: float) -> str:
    if value < 1e3:
        return _three_digits(value)
    return f"{_three_digits(value / 1e6)} M" if value >= 1e6 else f"{_three_digits(value / 1e3)} k"


def _mebibytes(size: int) -> str:
    return f"{size / 2**20:.1f}"


def _heading(run: Run) -> str:
    packages = (OURS, "torch", BASELINE, "transformers", *PEER_TITLES)
    versions = ", ".join(
        f"{name} {run.versions[name]}" for name in packages if name in run.versions
    )
    bandwidth = _three_digits(run.hardware.copy_bytes_per_second / 1e9)
    settings = f"seed {run.settings.seed}{'; results not checked' * run.settings.ours_only}"
    return f"{run.machine}; copy bandwidth {bandwidth} GB/s.\n{versions}; {settings}."


def _kernel_list(row: RowResult, markdown: bool) -> str:
    table = [[row.name, "Launches", "Time"]]
    table += [[_short(k.name), str(k.launches), format_seconds(k.seconds)] for k in row.kernels]
    return _layout(table, markdown)


def _short(kernel: str) -> str:
    """Drop the namespaces, which would leave no room for the template arguments."""
    return re.sub(r"^void |(\w+|\(anonymous namespace\))::", "", kernel)[:_KERNEL_NAME_WIDTH]


def _layout(table: list[list[str]], markdown: bool) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    rule = ["-" * width for width in widths]
    if markdown:
        rule[1:] = [dashes[1:] + ":" for dashes in rule[1:]]
    lines = []
    for name, *figures in (table[0], rule, *table[1:]):
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |" if markdown else "  ".join(cells).rstrip())
    return "\n".join(lines)


def _verdict(run: Run) -> str:
    met = [bool(row.target_met) for row in run.rows if row.has_target]
    return f"Targets met: {sum(met)} of {len(met)}." if met else ""
