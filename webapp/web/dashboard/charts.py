"""Figures over time, laid out for `templates/dashboard/_chart.html` to draw."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from webapp.rendering.formats import duration, money, number, spending
from webapp.reports.dashboard.activity import Turns
from webapp.reports.dashboard.periods import Period, Timeline
from webapp.reports.dashboard.spending import Dimension, Spend, added
from webapp.web.dashboard.naming import name_of
from webapp.web.dashboard.page import Here

_COLOURS = 5
_AXIS_LABELS = 6
_FORMATS = {  # Under the axis, and in full.
    "hour": ("%H:%M", "%a {day} %b, %H:%M %Z"),
    "day": ("{day} %b", "%a {day} %b %Y"),
    "week": ("{day} %b", "Week from {day} %b %Y"),
    "month": ("%b %Y", "%B %Y"),
    "year": ("%Y", "%Y"),
}


class Figure(NamedTuple):
    value: float | None
    text: str
    link: str | None = None


_NOTHING = Figure(None, "")


@dataclass(frozen=True, slots=True)
class Bar:
    period: Period
    link: str
    figures: list[Figure]  # One for each series.
    total: Figure | None = None
    incomplete: bool = False  # It leaves out calls that have no price.

    @property
    def cells(self) -> list[Figure]:
        return [*self.figures, self.total] if self.total else self.figures


@dataclass(slots=True)
class Chart:
    here: Here
    id: str
    title: str
    timeline: Timeline
    series: list[tuple[str, str]]  # Each one's name and the class of its colour.
    bars: Sequence[Bar]
    spell: Callable[[int], str]
    stacked: bool = True  # Or else a line for each series.
    ticks: list[int] = field(init=False)

    def __post_init__(self) -> None:
        values = [[figure.value or 0 for figure in bar.figures] for bar in self.bars]
        heights = [sum(some) if self.stacked else max(some, default=0) for some in values]
        self.ticks = round_steps(max(heights, default=0))

    def share(self, value: float) -> float:
        """As a percentage of the plot's height."""
        return round(100 * value / (self.ticks[-1] or 1), 2)

    def label(self, bar: Bar, *, short: bool = False) -> str:
        assert bar.period.start is not None
        local = bar.period.start.astimezone(self.timeline.zone)
        return local.strftime(_FORMATS[self.timeline.unit][not short].format(day=local.day))

    def tip(self, bar: Bar) -> str:
        return "|".join([self.label(bar), *[cell.text for cell in bar.cells]])

    @property
    def labelled(self) -> range:
        step = max(1, math.ceil(len(self.bars) / _AXIS_LABELS))
        return range(step // 2, len(self.bars), step)

    def stack(self, bar: Bar) -> Iterator[tuple[str, float, float]]:
        """The colour, top and height of each part, from the bottom up."""
        reached = 0.0
        for (_, colour), (value, _, _) in zip(self.series, bar.figures, strict=True):
            if self.stacked and value:
                reached += value
                yield colour, round(100 - self.share(reached), 2), self.share(value)

    def line(self, series: int) -> str:
        """A path on a 100 by 100 plot, which breaks where there is no figure."""
        parts, pen = [], "M"
        for place, bar in enumerate(self.bars):
            if (value := bar.figures[series].value) is not None:
                point = f"{(place + 0.5) * 100 / len(self.bars):.2f} {100 - self.share(value):.2f}"
                parts.append(f"{pen}{point}h0")
            pen = "M" if value is None else "L"
        return "".join(parts)


def round_steps(highest: float, most: int = 4) -> list[int]:
    """Round numbers from zero to the first that reaches `highest`."""
    if highest <= 0:
        return [0]
    power = 10 ** max(0, math.floor(math.log10(highest / most)))
    step = next(n * power for n in (1, 2, 5, 10) if n * power * most >= highest)
    return [n * step for n in range(math.ceil(highest / step) + 1)]


def _spent(spend: Spend, link: str | None) -> Figure:
    if not spend.generation_count:
        return _NOTHING
    text = spending(Spend(spend.cost_nano, unpriced_count=spend.unpriced_count))
    return Figure(spend.cost_nano, f"≈{text}" if spend.estimated_nano else text, link)


def spend_chart(
    here: Here,
    timeline: Timeline,
    spent: Sequence[dict[str, Spend]],
    by: Dimension | None = None,
    keys: Sequence[str] = ("",),
) -> Chart:
    """`keys` has the costliest first. Those past the fifth share a colour."""
    named = keys if len(keys) <= _COLOURS + 1 else keys[:_COLOURS]
    series = [(name_of(by, key) if by else "Spend", f"s{n}") for n, key in enumerate(named, 1)]
    if others := len(keys) - len(named):
        series.append((f"{others} others", f"s{_COLOURS + 1}"))
    bars = []
    for period, parts in zip(timeline.periods, spent, strict=True):
        link, total = here.to("/generations", period), added(parts.values())
        figures = [
            _spent(parts[key], here.narrowed(link, by, key) if by else link)
            if key in parts
            else _NOTHING
            for key in named
        ]
        if others:
            figures.append(_spent(added(s for k, s in parts.items() if k not in named), None))
        whole = _spent(total, link) if len(series) > 1 else None
        bars.append(Bar(period, link, figures, whole, bool(total.unpriced_count)))
    return Chart(here, "spend", f"Spend by {timeline.unit}", timeline, series, bars, money)


def turns_chart(here: Here, timeline: Timeline, turns: Sequence[Turns]) -> Chart:
    def counted(count: int, link: str | None) -> Figure:
        return Figure(count, number(count), link) if count else _NOTHING

    bars = []
    for period, some in zip(timeline.periods, turns, strict=True):
        link = here.to("/traces", period)
        figures = [
            counted(some.count - some.failed, here.narrowed(link, "status", here.not_failures)),
            counted(some.failed, here.narrowed(link, "status", here.failures)),
        ]
        bars.append(Bar(period, link, figures, counted(some.count, link)))
    series = [("Did not fail", "s4"), ("Failed", "failed")]
    return Chart(here, "turns", f"Turns by {timeline.unit}", timeline, series, bars, number)


def latency_chart(here: Here, timeline: Timeline, turns: Sequence[Turns], *, whole: bool) -> Chart:
    name, title = ("duration", "Whole turn") if whole else ("first_token", "Time to first token")
    bars = []
    for period, some in zip(timeline.periods, turns, strict=True):
        link = here.to("/traces", period, status="complete", sort=f"-{name}")
        times = some.whole if whole else some.first_token
        bars.append(
            Bar(period, link, [Figure(ms, duration(ms), link) for ms in (times.median, times.p95)])
        )
    series = [("Median", "s1"), ("p95", "s2")]
    return Chart(here, name, title, timeline, series, bars, duration, stacked=False)
