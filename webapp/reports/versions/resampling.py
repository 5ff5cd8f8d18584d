"""The difference between two ratios, with an interval that is found by resampling whole chats.

Under the hypothesis that two versions are the same, any chat could have come from either. So the
chats are dealt out again at random, and the spread of the studentised difference says how large one
must be to mean anything. That holds for skewed data and for few chats, where a percentile
bootstrap is too sure of itself.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
DEALS = 1999
# Past twice this many on each side, chats are dealt in random bundles, so the time stays the same.
_BUNDLES = 150


@dataclass(frozen=True, slots=True)
class Chats:
    """For each chat that has the measure: its sum, and how many turns or calls that is over."""

    totals: Floats
    counts: Floats

    @property
    def ratio(self) -> float:
        return float(self.totals.sum() / self.counts.sum())


def margin(a: Chats, b: Chats, risk: float, *, is_share: bool) -> float:
    """Half the width of the interval around `b.ratio - a.ratio`. Each side needs two chats."""
    dice = np.random.default_rng(0)  # The same data always gives the same page.
    size = max(1, min(len(a.counts), len(b.counts)) // _BUNDLES)
    centre = (a.totals.sum() + b.totals.sum()) / (a.counts.sum() + b.counts.sum())
    few, many = sorted((_terms(side, centre, size, dice) for side in (a, b)), key=np.size)
    terms, m, n = np.hstack([few, many]), few.shape[1], many.shape[1]

    def contrast(part: Floats) -> tuple[Any, Any]:
        one = _estimate(part, m, is_share)
        other = _estimate(terms.sum(axis=1, keepdims=True) - part, n, is_share)
        return np.abs(one[0] - other[0]), np.sqrt(one[1] + other[1])

    hands = _deal(m, m + n, dice)
    gaps, errors = contrast(np.stack([row[hands].sum(axis=1) for row in terms]))
    scores = np.sort(gaps / np.maximum(errors, 1e-12))
    # Data with few distinct values can deal out no difference at all, which is not certainty.
    critical = max(scores[-int(risk * (DEALS + 1))], NormalDist().inv_cdf(1 - risk / 2))
    error = max(contrast(few.sum(axis=1, keepdims=True))[1][0], 1e-12)
    return float(critical * error * (1 + 1e-9) + abs(centre) * 1e-9)  # A tie is no difference.


def _terms(chats: Chats, centre: float, size: int, dice: np.random.Generator) -> Floats:
    """A column for each bundle. Sums of these rows give a ratio and its variance."""
    bundle = dice.permutation(len(chats.counts)) % (len(chats.counts) // size)
    x = np.bincount(bundle, chats.counts)
    y = np.bincount(bundle, chats.totals) - centre * x  # Or else the squares would lose digits.
    return np.stack([y, x, y * y, y * x, x * x])


def _estimate(sums: Floats, count: int, is_share: bool) -> tuple[Floats, Floats]:
    y, x, yy, yx, xx = sums
    ratio = y / x
    variance = np.maximum(yy - 2 * ratio * yx + ratio**2 * xx, 0) / x**2 * count / (count - 1)
    # One event's worth of doubt, since a failure that has not been seen yet can still happen.
    return ratio, variance + (1 / x**2 if is_share else 0)


def _deal(hand: int, deck: int, dice: np.random.Generator) -> NDArray[np.int_]:
    """A row for each deal. One shuffle of a large deck gives many small hands."""
    each = deck // hand if deck > 2 * hand else 1
    shuffled = dice.permuted(np.tile(np.arange(deck), (math.ceil(DEALS / each), 1)), axis=1)
    return shuffled[:, : each * hand].reshape(-1, hand)[:DEALS]
