"""Draws one search: a map of the sizes tried or the course of a search of macros, and times by size of group.

No text of the user's goes into a picture, so matplotlib never parses any as mathematics.
"""

import io
from collections.abc import Sequence
from math import prod
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator, StrMethodFormatter
from numpy.typing import NDArray

from tuner.report.searches import (
    Cell,
    Mark,
    best_times,
    cell_of,
    heat_cells,
    is_mostly_macros,
    mapped_variant,
    marks,
)
from tuner.table import Entry
from tuner.table.trials import TrialLog

_STYLE: Any = {
    "font.size": 8.5,
    "font.family": "sans-serif",
    "svg.fonttype": "none",
    "svg.hashsalt": "lws-tuner",
    "axes.edgecolor": "#9aa3ad",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "#57606a",
    "ytick.color": "#57606a",
}
_COLOURS = "viridis_r"
_MARKS: dict[str, dict[str, Any]] = {
    "baseline": {"marker": "s", "markersize": 11, "color": "#24292f"},
    "heuristic": {"marker": "D", "markersize": 10, "color": "#e36209"},
    "best size": {"marker": "o", "markersize": 13, "color": "#0969da"},
    "winner": {"marker": "o", "markersize": 15, "color": "#d1148c"},
}
_FAILED: dict[str, Any] = {"marker": "x", "color": "#cf222e", "s": 18, "linewidths": 1.1, "zorder": 3}
# Slower sizes share the darkest colour, which leaves the scale to the sizes that matter.
_SLOWEST_COLOURED = 4.0
_MOST_VECTOR_POINTS = 200


def draw(log: TrialLog, entry: Entry) -> bytes:
    """The picture as SVG."""
    timed = [trial.time_ns for trial in log.trials if trial.time_ns and not trial.failure]
    best_ns = min(timed, default=1.0)
    scale = LogNorm(1, min(_SLOWEST_COLOURED, max(1.25, max(timed, default=1.0) / best_ns)))
    # The user's own matplotlibrc could ask for LaTeX or a dark background.
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        figure = Figure(figsize=(7.2, 3.0))
        map_axes = figure.add_axes((0.08, 0.15, 0.36, 0.72))
        time_axes = figure.add_axes((0.64, 0.15, 0.345, 0.72))
        _draw_times(time_axes, log, best_ns, scale)
        _draw_rewrites(time_axes, log, entry, best_ns)
        (_draw_course if is_mostly_macros(log) else _draw_map)(map_axes, log, best_ns, scale)
        _draw_marks(map_axes, time_axes, log, marks(log, entry), best_ns)
        bar = figure.colorbar(
            mpl.cm.ScalarMappable(scale, _COLOURS), cax=figure.add_axes((0.455, 0.15, 0.014, 0.72))
        )
        bar.ax.spines["outline"].set_visible(False)
        _ratio_ticks(bar.ax.yaxis, scale.vmax or 1)
        figure.legend(loc="upper center", ncols=6, frameon=False, markerscale=0.7, borderaxespad=0.1)
        out = io.BytesIO()
        figure.savefig(out, format="svg", dpi=144, metadata={"Date": None, "Creator": None})
    return out.getvalue()


def _draw_map(axes: Axes, log: TrialLog, best_ns: float, scale: LogNorm) -> None:
    sizes = [trial.config.lws for trial in log.trials if trial.config.lws]
    axis_count = max(map(len, sizes), default=1)
    _size_axis(axes, "x", max((cell_of(size)[0] for size in sizes), default=1))
    _size_axis(axes, "y", max((cell_of(size)[1] for size in sizes), default=1))
    axes.set_xlabel("local size x")
    axes.set_ylabel(("", "local size y", "local size y \u00d7 z")[axis_count - 1])
    if axis_count == 1:
        axes.set_yticks([])
    heat = heat_cells(log)
    cells = {cell: time_ns / best_ns for cell, time_ns in (heat or best_times(log)).items()}
    if heat:
        _draw_heat(axes, cells, scale)
    elif cells:
        # The fastest go last, so that they lie on top.
        ratios, places = zip(*sorted(zip(cells.values(), cells, strict=True), reverse=True), strict=True)
        x, y = zip(*places, strict=True)
        axes.scatter(x, y, c=ratios, cmap=_COLOURS, norm=scale, s=60, edgecolors="white")
    failed = [
        cell_of(trial.config.lws)
        for trial in log.trials
        if trial.failure and trial.config.lws and trial.config.variant == mapped_variant(log)
        if not trial.config.batch_modifier
    ]
    if failed:
        x, y = zip(*set(failed), strict=True)
        axes.scatter(x, y, label="failed", rasterized=len(x) > _MOST_VECTOR_POINTS, **_FAILED)


def _draw_course(axes: Axes, log: TrialLog, best_ns: float, scale: LogNorm) -> None:
    """Each candidate's time in the order tried, with the failed ones along the top."""
    slowest = _ratio_axis(axes, log, best_ns)
    axes.set_xlabel("candidates, in the order tried")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    crowded = len(log.trials) > _MOST_VECTOR_POINTS
    numbered = list(enumerate(log.trials, 1))
    if timed := [
        (n, trial.time_ns / best_ns) for n, trial in numbered if trial.time_ns and not trial.failure
    ]:
        order, ratios = zip(*timed, strict=True)
        axes.step(order, np.minimum.accumulate(ratios), where="post", color="#9aa3ad", lw=1, zorder=1)
        axes.scatter(
            order, ratios, c=ratios, cmap=_COLOURS, norm=scale, s=14, linewidths=0, rasterized=crowded
        )
    if failed := [number for number, trial in numbered if trial.failure]:
        axes.scatter(failed, [slowest**1.03] * len(failed), label="failed", rasterized=crowded, **_FAILED)


def _ratio_axis(axes: Axes, log: TrialLog, best_ns: float) -> float:
    """Returns the slowest ratio on it."""
    ratios = [trial.time_ns / best_ns for trial in log.trials if trial.time_ns]
    slowest, fastest = max([1.1, *ratios]), min([1.0, *ratios])
    axes.set_yscale("log")
    axes.set_ylim(fastest / slowest**0.08, slowest**1.06)
    _ratio_ticks(axes.yaxis, slowest)
    axes.set_ylabel("time \u00f7 fastest time", labelpad=2)
    axes.grid(axis="y", color="#eaeef2")
    axes.set_axisbelow(True)
    return slowest


def _draw_heat(axes: Axes, cells: dict[Cell, float], scale: LogNorm) -> None:
    columns, rows = (sorted({cell[axis] for cell in cells}) for axis in (0, 1))
    grid = np.array([[cells.get((x, y), np.nan) for x in columns] for y in rows])
    axes.pcolormesh(_edges(columns), _edges(rows), grid, cmap=_COLOURS, norm=scale, rasterized=True)


def _edges(centres: Sequence[int]) -> NDArray[np.float64]:
    """Borders halfway between the centres, on a logarithmic axis."""
    padded = np.array([centres[0] / 2, *centres, centres[-1] * 2], dtype=np.float64)
    return np.sqrt(padded[:-1] * padded[1:])


def _draw_times(axes: Axes, log: TrialLog, best_ns: float, scale: LogNorm) -> None:
    points = [
        (prod(trial.config.lws), trial.time_ns / best_ns, trial.config.variant == mapped_variant(log))
        for trial in log.trials
        if trial.config.lws and trial.time_ns and not trial.failure
    ]
    _size_axis(axes, "x", max((items for items, _, _ in points), default=1))
    _ratio_axis(axes, log, best_ns)
    axes.set_xlabel("work items in a group")
    crowded = len(points) > _MOST_VECTOR_POINTS
    look: dict[str, Any] = {"s": 5 if crowded else 22, "linewidths": 0, "rasterized": crowded}
    if others := [point for point in points if not point[2]]:
        items, ratios, _ = zip(*others, strict=True)
        axes.scatter(items, ratios, color="#c4cad1", label="other macros", **look)
    if own := [point for point in points if point[2]]:
        items, ratios, _ = zip(*own, strict=True)
        axes.scatter(items, ratios, c=ratios, cmap=_COLOURS, norm=scale, **look)


def _draw_rewrites(axes: Axes, log: TrialLog, entry: Entry, best_ns: float) -> None:
    """They may be faster than any size of the original, and have larger groups."""
    timed = [(each.lws, each.time_ns) for each in log.rewrites if not each.failure]
    timed += [(entry.rewrite.lws, entry.time_ns)] if entry.rewrite else []
    if not (points := [(prod(lws), time_ns / best_ns) for lws, time_ns in timed if lws and time_ns]):
        return
    items, ratios = zip(*points, strict=True)
    axes.scatter(items, ratios, marker="+", color="#57606a", s=20, linewidths=0.9, label="rewrites")
    _size_axis(axes, "x", max(*items, int(axes.get_xlim()[1] / 2**0.5)))
    low, high = axes.get_ylim()
    axes.set_ylim(low := min(low, min(ratios) / 1.1), high)
    below = [tick for tick in (0.01, 0.03, 0.1, 0.25, 0.5, 0.75) if tick > low]
    _set_ticks(axes.yaxis, [*below, *axes.get_yticks()], "{x:g}\u00d7")
    axes.set_ylabel("time \u00f7 fastest size's time", labelpad=2)


def _draw_marks(map_axes: Axes, time_axes: Axes, log: TrialLog, marked: list[Mark], best_ns: float) -> None:
    for mark in marked:
        lws, style = mark.config.lws, _MARKS[mark.role]
        ring = {"linestyle": "", "fillstyle": "none", "markeredgewidth": 1.7, "clip_on": False, **style}
        if lws is None:
            # The driver does not say what it chose, so its default has a time but no place.
            if mark.time_ns:
                dashes = {"baseline": "--", "heuristic": ":"}.get(mark.role, (2, (6, 6)))
                label = f"{mark.role} (driver's default)"
                time_axes.axhline(
                    mark.time_ns / best_ns, color=style["color"], ls=dashes, lw=1.2, label=label
                )
            continue
        on_map = mark.config.variant == mapped_variant(log) and not is_mostly_macros(log)
        if on_map:
            map_axes.plot(*cell_of(lws), label=mark.role, zorder=4, **ring)
        if mark.time_ns:
            time_axes.plot(
                prod(lws), mark.time_ns / best_ns, label="" if on_map else mark.role, zorder=4, **ring
            )


def _size_axis(axes: Axes, name: str, largest: int) -> None:
    axes.set(**{f"{name}scale": "log", f"{name}lim": (2**-0.5, largest * 2**0.5)})
    powers = [2**power for power in range(largest.bit_length())]
    _set_ticks(getattr(axes, f"{name}axis"), powers[:: 1 + len(powers) // 10], "{x:g}")


def _ratio_ticks(axis: Axis, largest: float) -> None:
    ticks: Sequence[float]
    if largest < 1.6:
        ticks = (1, 1.05, 1.1, 1.2, 1.3, 1.4, 1.5)
    elif largest <= 4:
        ticks = (1, 1.25, 1.5, 2, 3, 4)
    elif largest < 10:
        ticks = (1, 1.5, 2, 3, 5, 8)
    else:
        ticks = [step * 10**power for power in range(7) for step in ((1, 2, 5) if largest < 1000 else (1,))]
    _set_ticks(axis, ticks, "{x:g}\u00d7")


def _set_ticks(axis: Axis, ticks: Sequence[float], pattern: str) -> None:
    axis.set_major_locator(FixedLocator(ticks))
    axis.set_major_formatter(StrMethodFormatter(pattern))
    axis.set_minor_locator(NullLocator())
