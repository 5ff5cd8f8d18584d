"""Six measures of two versions, and what they come to in one sentence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from webapp.reports.versions.resampling import Chats

MIN_CHATS = 10


@dataclass(frozen=True, slots=True)
class Measure:
    name: str
    label: str
    noun: str
    unit: str  # What it is counted over.
    kind: Literal["mean", "logarithm", "share"]
    risk: float  # Its part of the 5% chance of calling identical versions different.
    near: float  # Versions are alike if the whole interval is this close to no change.
    rises: str
    falls: str
    rising_is_good: bool = False


# Cost has half of the risk: it varies the most, and is what every comparison asks about.
MEASURES = (
    Measure(
        *("cost", "Cost per turn", "cost", "turn", "mean", 0.025, 0.1),
        *("costs {} more per turn", "costs {} less per turn"),
    ),
    Measure(
        *("time", "Typical time", "speed", "turn", "logarithm", 0.005, 0.1),
        *("takes {} longer", "takes {} less time"),
    ),
    Measure(
        *("steps", "Steps per turn", "steps", "turn", "mean", 0.005, 0.1),
        *("takes {} more steps", "takes {} fewer steps"),
    ),
    Measure(
        *("tool_failures", "Tool calls that fail", "tool failures", "call", "share", 0.005, 0.02),
        *("has more tool failures", "has fewer tool failures"),
    ),
    Measure(
        *("errors", "Turns that fail", "errors", "turn", "share", 0.005, 0.02),
        *("fails more often", "fails less often"),
    ),
    Measure(
        *("ratings", "Rated up", "ratings", "rating", "share", 0.005, 0.05),
        *("is rated better", "is rated worse", True),
    ),
)


@dataclass(frozen=True, slots=True)
class Side:
    value: float | None
    count: int
    chats: int


@dataclass(frozen=True, slots=True)
class Finding:
    measure: Measure
    a: Side
    b: Side
    # B less A, in the measure's unit. For a logarithm it is B over A, less one.
    change: float | None = None
    low: float = -math.inf
    high: float = math.inf

    @property
    def differs(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def is_better(self) -> bool:
        return self.differs and (self.low > 0) == self.measure.rising_is_good

    @property
    def is_alike(self) -> bool:
        if self.change is None or self.differs:
            return False
        near = self.measure.near * ((self.a.value or 0) if self.measure.kind == "mean" else 1)
        return max(-self.low, self.high) <= near + 1e-6

    @property
    def relative(self) -> float | None:
        return (
            self.b.value / self.a.value - 1 if self.a.value and self.b.value is not None else None
        )

    @property
    def phrase(self) -> str:
        text = self.measure.rises if self.low > 0 else self.measure.falls
        if (relative := self.relative) is None:
            return text.replace("{} ", "")
        # Rounding must not turn a small change into none, or a large saving into all of it.
        digits = 1 if abs(relative) < 0.01 or -1 < relative < -0.99 else 0
        return text.format(f"{abs(relative):,.{digits}%}")


def weigh(a: Mapping[str, Chats], b: Mapping[str, Chats]) -> list[Finding]:
    return [_finding(measure, a[measure.name], b[measure.name]) for measure in MEASURES]


def _finding(measure: Measure, a: Chats, b: Chats) -> Finding:
    from webapp.reports.versions.resampling import margin

    is_logarithm = measure.kind == "logarithm"

    def side(chats: Chats) -> Side:
        if not (count := int(chats.counts.sum())):
            return Side(None, 0, 0)
        return Side(
            math.exp(chats.ratio) if is_logarithm else chats.ratio, count, len(chats.counts)
        )

    if min(len(a.counts), len(b.counts)) < MIN_CHATS:
        return Finding(measure, side(a), side(b))
    change, half = b.ratio - a.ratio, margin(a, b, measure.risk, is_share=measure.kind == "share")
    figures = [change, change - half, change + half]
    if is_logarithm:
        figures = [math.expm1(min(figure, 50)) for figure in figures]
    elif measure.kind == "share":
        figures = [min(1.0, max(-1.0, figure)) for figure in figures]
    return Finding(measure, side(a), side(b), *figures)


def verdict(findings: Sequence[Finding], a: str, b: str) -> str:
    """`a` and `b` are the versions' names."""
    better = [f.phrase for f in findings if f.is_better]
    worse = [f.phrase for f in findings if f.differs and not f.is_better]
    if better or worse:
        changes = ", but ".join(_listed(some) for some in (better, worse) if some)
        return f"Compared with {a}, {b} {changes}."
    alike = [f.measure.noun for f in findings if f.is_alike]
    unsure = [f.measure.noun for f in findings if not f.is_alike and (f.a.count or f.b.count)]
    if not alike:
        return f"There is not enough data to tell whether {b} does better than {a}."
    rest = f", and there is not enough data on {_listed(unsure, 'or')}" if unsure else ""
    return f"{a} and {b} are alike in {_listed(alike)}{rest}."


def _listed(words: Sequence[str], last: str = "and") -> str:
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else words[0]
