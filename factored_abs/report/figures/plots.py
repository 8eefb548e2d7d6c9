"""The plots: a fall in size, bounds around an optimum, size against loss, and learning curves."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

from factored_abs.report.document import plain
from factored_abs.report.figures.picture import Picture
from factored_abs.report.numbers import number
from factored_abs.report.theme import LIGHT, SERIES

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CHARACTERS_PER_INCH = 13
_WIDEST_LINEAR_RATIO = 200
_BLUE, _ORANGE, _MUTED, _PAPER = (LIGHT[name] for name in ("blue", "orange", "muted", "paper"))
_DASHED: dict[str, Any] = {"color": _MUTED, "linestyle": (0, (4, 3)), "linewidth": 1}
_HALO = {"facecolor": _PAPER, "edgecolor": "none", "pad": 1}


@dataclass(frozen=True)
class Fall(Picture):
    """A count after each of several steps, as bars, beside a count to compare with."""

    steps: Sequence[tuple[str, int]]
    unit: str = "entries"
    reference: tuple[str, int] | None = None

    def paint(self, figure: Figure) -> None:
        counts = [amount for _, amount in [*self.steps, *filter(None, [self.reference])]]
        logarithmic = max(counts) > _WIDEST_LINEAR_RATIO * max(1, min(counts))
        # Logarithms are taken here, and not by the axis, for a count may be too large for a float.
        lengths = [math.log10(max(1, amount)) if logarithmic else amount for amount in counts]
        axes = _rows(figure, [name for name, _ in self.steps])
        for row, (_, amount) in enumerate(self.steps):
            axes.barh(row, lengths[row], 0.62, color=_BLUE, alpha=1 if row == len(self.steps) - 1 else 0.4)
            _note(axes, number(amount), (lengths[row], row), (5, 0), va="center", bbox=_HALO)
        if self.reference:
            _mark_across(axes, lengths[-1], f"{self.reference[0]}: {number(self.reference[1])}")
        axes.set_xlim(0, 1.12 * max(lengths) or 1)
        axes.set_xlabel(f"{self.unit}, on a log scale" if logarithmic else self.unit)
        axes.locator_params(axis="x", integer=True)
        axes.xaxis.set_major_formatter(
            lambda x, _: _power_of_ten(round(x)) if logarithmic else number(round(x))
        )


@dataclass(frozen=True)
class Bound:
    name: str
    lower: float | None
    upper: float | None
    """Equal to ``lower`` for an estimate that bounds nothing."""
    policy_value: float | None = None


@dataclass(frozen=True)
class Bounds(Picture):
    """Bounds on one axis, around the optimum if that is known."""

    rows: Sequence[Bound]
    optimum: float | None = None

    def paint(self, figure: Figure) -> None:
        axes = _rows(figure, [row.name for row in self.rows], inches_each=0.5)
        values = [value for row in self.rows for value in (row.lower, row.upper, row.policy_value)]
        known = _finite(*values, self.optimum) or [0.0]
        margin = 0.12 * (max(known) - min(known) if max(known) - min(known) > 1e-5 else 1 + abs(known[0]))
        axes.set_xlim(min(known) - margin, max(known) + margin)
        for y, row in enumerate(self.rows):
            _paint_bound(axes, y, row)
        for optimum in _finite(self.optimum):
            _mark_across(axes, optimum, f"optimum: {number(optimum)}")
        axes.set_xlabel("value")
        _legend(figure, axes)


@dataclass(frozen=True)
class Tradeoff(Picture):
    """Abstractions by their size and the most that their policies can lose."""

    points: Sequence[tuple[str, int, float]]
    """Each a label, a number of blocks and a certified loss."""
    states: int | None = None

    def paint(self, figure: Figure) -> None:
        axes = _axes(figure, 4.2, inches_across=4.8)
        places: dict[tuple[int, float], list[str]] = {}
        for label, blocks, loss in self.points:
            if _finite(loss):
                places.setdefault((blocks, float(f"{loss:.3g}")), []).append(plain(label))
        # Hollow marks of different shapes can be told apart where they nearly coincide.
        for (place, labels), colour, shape in zip(places.items(), cycle(SERIES), cycle("oD^vP")):
            name = textwrap.shorten(", ".join(dict.fromkeys(labels)), 60, placeholder=" ...")
            axes.plot(
                *place, shape, label=name, color=LIGHT[colour], mfc="none", mew=1.6, ms=8, clip_on=False
            )
        if self.states:
            axes.plot(self.states, 0, "s", color=_MUTED, ms=7, label="the full model", clip_on=False)
        largest = max([1, self.states or 1, *(blocks for blocks, _ in places)])
        highest = max([0, *(loss for _, loss in places)])
        axes.set(
            xscale="log",
            xlim=(0.8, max(11, 1.5 * largest)),
            ylim=(0, 1.12 * highest if highest > 1e-6 else 1),
        )
        axes.set(xlabel="blocks, on a log scale", ylabel="certified loss")
        axes.xaxis.set_major_formatter(lambda x, _: number(round(x)))
        axes.xaxis.set_minor_formatter("")
        axes.grid()
        _legend(figure, axes)


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None


@dataclass(frozen=True)
class Curves(Picture):
    """Lines, each in the band of its spread."""

    series: Sequence[Series]
    x_label: str
    y_label: str
    reference: tuple[str, float] | None = None
    of_sizes: bool = False
    """Whether x is a few sizes, each of which is marked, on a log scale."""

    def paint(self, figure: Figure) -> None:
        axes = _axes(figure, 4.6, inches_across=9)
        for series, colour in zip(self.series, cycle(LIGHT[name] for name in SERIES)):
            marker = "o" if len(series.x) == 1 or self.of_sizes else ""
            axes.plot(
                series.x, series.y, color=colour, linewidth=1.8, marker=marker, label=plain(series.name)
            )
            if series.low is not None and series.high is not None:
                axes.fill_between(series.x, series.low, series.high, color=colour, alpha=0.16, linewidth=0)
        if self.reference:
            name, level = self.reference
            axes.axhline(level, label=f"{name}: {number(level)}", **_DASHED)
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        if self.reference:
            self._magnify(axes, self.reference[1])
        if self.of_sizes:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter("")
        axes.margins(x=0.03 * self.of_sizes)
        axes.xaxis.set_major_formatter(lambda x, _: number(x))
        axes.yaxis.set_major_formatter(lambda y, _: number(round(y, 10)))
        axes.grid(axis="y")
        _legend(figure, axes)

    def _magnify(self, axes: Axes, level: float) -> None:
        """If early values dwarf the level that the lines approach, only its surroundings stay linear."""
        linear = 10 ** math.ceil(math.log10(max(1, abs(level))))
        if any(abs(y) > 20 * linear for series in self.series for y in _finite(*series.y)):
            axes.set_yscale("symlog", linthresh=linear)
            axes.set_ylabel(f"{self.y_label}\n(log scale beyond \N{PLUS-MINUS SIGN}{number(linear)})")
            best = max(level, *(y for series in self.series for y in _finite(*series.y)))
            axes.set_ylim(top=best + 0.3 * max(linear, abs(best)))


def _paint_bound(axes: Axes, y: int, row: Bound) -> None:
    ends = _finite(row.lower, row.upper)
    if len(ends) == 2 and number(ends[0]) == number(ends[1]):
        axes.plot(ends[0], y, "o", color=_BLUE, markersize=8, label="value in the abstraction")
        _note(axes, number(ends[0]), (ends[0], y), (0, 7), ha="center", size=8, bbox=_HALO)
    elif ends:
        left, right = axes.get_xlim()  # A side without a bound runs off the axis.
        span = [*_finite(row.lower), left][0], [*_finite(row.upper), right][0]
        axes.plot(span, [y, y], color=_BLUE, alpha=0.45, linewidth=9, solid_capstyle="butt", label="bounds")
        axes.plot(ends, [y] * len(ends), "|", color=_BLUE, markersize=13, markeredgewidth=1.6)
        for end, side in [(row.lower, "right"), (row.upper, "left")]:
            for x in _finite(end):
                _note(axes, number(x), (x, y), (4 if side == "left" else -4, 7), ha=side, size=8, bbox=_HALO)
    for x in _finite(row.policy_value):
        axes.plot(x, y + 0.24, "^", color=_ORANGE, markersize=7, label="true value of its policy")


def _axes(figure: Figure, inches_high: float, inches_across: float = 7.2) -> Axes:
    figure.set_size_inches(inches_across, inches_high)
    figure.set_layout_engine("constrained")
    return figure.add_subplot()


def _rows(figure: Figure, names: Sequence[str], inches_each: float = 0.36) -> Axes:
    axes = _axes(figure, 1.1 + inches_each * len(names))
    axes.set_yticks(range(len(names)), [plain(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.7)
    axes.tick_params(axis="y", length=0, labelcolor=LIGHT["ink"], pad=8)
    axes.spines["left"].set_visible(False)
    return axes


def _mark_across(axes: Axes, x: float, text: str) -> None:
    axes.axvline(x, zorder=1.5, **_DASHED)
    _note(axes, text, (x, axes.get_ylim()[1]), (0, 4), ha="center", color=_MUTED, annotation_clip=False)


def _note(axes: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], **style: Any) -> None:
    axes.annotate(text, at, offset, textcoords="offset points", **style)


def _legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if once := dict(zip(labels, handles, strict=True)):
        room = _CHARACTERS_PER_INCH * figure.get_figwidth()
        widths = [len(label) + 8 for label in once]
        columns = len(once) if sum(widths) < room else max(1, int(room / max(widths)))
        figure.legend(once.values(), once, loc="outside lower center", ncols=columns)


def _power_of_ten(exponent: int) -> str:
    return number(10**exponent) if exponent < 4 else f"1e{exponent}"


def _finite(*values: float | None) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]
