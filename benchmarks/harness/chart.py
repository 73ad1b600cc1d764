"""Draw speed-ups over torchvision: a panel for each run, a bar for each row."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.harness.report import format_seconds, format_speedup
from benchmarks.harness.results import (
    BASELINE,
    BASELINE_NHWC,
    DEFORMOPS,
    ONNX_RUNTIME,
    OPENVINO,
    OURS,
    PEER_TITLES,
    RowResult,
    Run,
)

# For the ops, in the order of their first rows.
_COLOURS = (
    "#2f6fb7",
    "#2a9d8f",
    "#e58a2d",
    "#d9b23a",
    "#c8553d",
    "#8560b0",
    "#c76b98",
    "#4b5563",
    "#7a9e3b",
    "#5bb5d9",
    "#8c6248",
    "#a3a9b3",
)
_PEER_MARKERS = {ONNX_RUNTIME: "D", OPENVINO: "o", DEFORMOPS: "s", BASELINE_NHWC: "^"}
_INK, _MUTED, _GRID = "#1f2328", "#656d76", "#e6e8eb"
_TICKS = (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000)
_WORKLOAD_GAP = 0.45  # in rows

# In inches.
_PANEL_WIDTH, _LABEL_WIDTH, _TIME_WIDTH = 5.8, 2.1, 0.85
_LEGEND_ENTRY_WIDTH, _LEGEND_ROW_HEIGHT = 1.35, 0.19
_ROW_HEIGHT, _HEADER_HEIGHT, _FOOTER_HEIGHT = 0.21, 1.3, 0.45


def draw(runs: Sequence[Run], path: Path) -> None:
    """Save the chart, in the format that the path's suffix names."""
    panels = [[row for row in run.rows if row.speedup is not None] for run in runs]
    rows = list(itertools.chain(*panels))
    body = _ROW_HEIGHT * (max(_positions(panel)[-1] for panel in panels if panel) + 1.5)
    width = _PANEL_WIDTH * len(runs)
    colours = dict(zip(dict.fromkeys(row.op for row in rows), itertools.cycle(_COLOURS)))
    legend = _legend_entries(rows, colours)
    columns = int(width / _LEGEND_ENTRY_WIDTH)
    wrapped = _LEGEND_ROW_HEIGHT * (math.ceil(len(legend) / columns) - 1)
    height = _HEADER_HEIGHT + wrapped + body + _FOOTER_HEIGHT
    figure = Figure(figsize=(width, height))

    speedups = [row.speedup for row in rows if row.speedup is not None]
    # One scale for all panels, with room for the label beside the longest bar.
    low, high = min(1.0, 0.8 * min(speedups)), max(3.0, *speedups)
    limits = (low, high * (high / low) ** 0.2)
    plot_width = _PANEL_WIDTH - _LABEL_WIDTH - _TIME_WIDTH
    for i, (run, panel) in enumerate(zip(runs, panels, strict=True)):
        left = i * _PANEL_WIDTH
        box = ((left + _LABEL_WIDTH) / width, _FOOTER_HEIGHT / height)
        axes = figure.add_axes((*box, plot_width / width, body / height))
        _draw_frame(axes, limits)
        _draw_rows(axes, panel, colours)
        software = f"torch {run.versions.get('torch')}, torchvision {run.versions.get(BASELINE)}"
        _write(
            figure, (left + 0.2, 1.0 + wrapped), run.machine, size=10.5, weight="bold", color=_INK
        )
        _write(figure, (left + 0.2, 1.18 + wrapped), software, size=8, color=_MUTED)

    _write(figure, (0.2, 0.38), "Speed-up over torchvision", size=14, weight="bold", color=_INK)
    _draw_legend(figure, legend, columns)
    figure.savefig(path, dpi=160, facecolor="white")


def _positions(rows: Sequence[RowResult]) -> list[float]:
    """Place the rows one apart, with a gap between workloads."""
    workloads = itertools.groupby(rows, key=lambda row: row.name.split()[0])
    gaps = [n * _WORKLOAD_GAP for n, (_, group) in enumerate(workloads) for _ in group]
    return [i + gap for i, gap in enumerate(gaps)]


def _draw_frame(axes: Axes, limits: tuple[float, float]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(_TICKS, [f"{tick:g}x" for tick in _TICKS], size=8, color=_MUTED)
    axes.set_xlim(limits)
    axes.minorticks_off()
    axes.tick_params(length=0, pad=5)
    axes.grid(axis="x", color=_GRID)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    axes.axvline(1, color=_MUTED, linewidth=0.8, clip_on=False)


def _draw_rows(axes: Axes, rows: Sequence[RowResult], colours: dict[str, str]) -> None:
    positions = _positions(rows)
    axes.set_yticks(positions, [row.name for row in rows], size=8.5, color=_INK)
    axes.set_ylim(max(positions, default=0) + 0.75, -0.75)
    for y, row in zip(positions, rows, strict=True):
        seconds = {name: m.median_seconds for name, m in row.measurements.items()}
        speedup = seconds[BASELINE] / seconds[OURS]
        axes.barh(y, speedup - 1, left=1, height=0.7, color=colours[row.op])
        end = max(speedup, 1)
        for name in filter(seconds.__contains__, _PEER_MARKERS):
            peer = max(seconds[BASELINE] / seconds[name], axes.get_xlim()[0])
            axes.add_line(_peer_marker(name, [peer], [y]))
            end = max(end, peer)
        axes.annotate(
            format_speedup(speedup),
            (end, y),
            xytext=(4, 0),
            textcoords="offset points",
            va="center_baseline",
            size=8.5,
            weight="bold",
            color=_INK,
        )
        axes.text(
            1.2,
            y,
            format_seconds(seconds[OURS]),
            transform=axes.get_yaxis_transform(),
            ha="right",
            va="center_baseline",
            size=8,
            color=_MUTED,
        )
    axes.text(1.2, 1.0, "our time", transform=axes.transAxes, ha="right", size=8, color=_MUTED)


def _legend_entries(rows: Sequence[RowResult], colours: dict[str, str]) -> list[Patch | Line2D]:
    handles: list[Patch | Line2D] = [
        Patch(color=colour, label=op) for op, colour in colours.items()
    ]
    timed = {name for row in rows for name in row.measurements}
    return handles + [_peer_marker(name, [], []) for name in _PEER_MARKERS if name in timed]


def _draw_legend(figure: Figure, handles: list[Patch | Line2D], columns: int) -> None:
    figure.legend(
        handles=handles,
        loc="upper left",
        bbox_to_anchor=(0.2, figure.get_figheight() - 0.54),
        bbox_transform=figure.dpi_scale_trans,
        ncols=columns,
        frameon=False,
        fontsize=8.5,
        labelcolor=_MUTED,
        handlelength=1,
        borderpad=0,
        borderaxespad=0,
    )


def _peer_marker(name: str, x: list[float], y: list[float]) -> Line2D:
    return Line2D(
        x,
        y,
        label=PEER_TITLES[name],
        linestyle="",
        marker=_PEER_MARKERS[name],
        markersize=4.5,
        markerfacecolor="white",
        markeredgecolor=_INK,
        clip_on=False,
        zorder=3,
    )


def _write(figure: Figure, at: tuple[float, float], text: str, **style: str | float) -> None:
    """Write text at a position in inches from the top left corner."""
    x, y = at[0] / figure.get_figwidth(), 1 - at[1] / figure.get_figheight()
    figure.text(x, y, text, fontdict=style)
