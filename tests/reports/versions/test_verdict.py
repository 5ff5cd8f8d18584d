import numpy as np
import pytest

from tests.support.traffic import simulate
from webapp.reports.versions.resampling import Chats
from webapp.reports.versions.verdict import MEASURES, verdict, weigh


def comparisons(runs, sizes, both=None, **second):
    dice, both = np.random.default_rng(1), both or {}
    for _ in range(runs):
        yield weigh(simulate(dice, sizes[0], **both), simulate(dice, sizes[1], **both | second))


def sentence(sizes, **second):
    return verdict(next(comparisons(1, sizes, **second)), "old", "new")


@pytest.mark.parametrize(
    ("sizes", "spread", "runs"), [((12, 12), 1.2, 300), ((12, 80), 1.2, 200), ((50, 50), 0.5, 200)]
)
def test_identical_versions_are_called_different_in_about_one_run_in_twenty(sizes, spread, runs):
    found = comparisons(runs, sizes, {"spread": spread})
    wrong = sum(any(finding.differs for finding in findings) for findings in found)
    assert 0 < wrong / runs <= 0.06


def test_a_cost_thirty_percent_higher_over_two_hundred_chats_a_side_is_found():
    costs = [findings[0] for findings in comparisons(40, (200, 200), cost=1.3)]
    assert sum(cost.low > 0 for cost in costs) >= 34
    truth = 0.3 * 1e6 * np.exp(0.25) * 1.16
    assert sum(cost.low < truth < cost.high for cost in costs) >= 37


def test_more_turns_in_the_same_chats_are_no_more_evidence():
    dice = np.random.default_rng(2)
    a, b = simulate(dice, 30), simulate(dice, 30)
    tenfold = [{n: Chats(c.totals * 10, c.counts * 10) for n, c in x.items()} for x in (a, b)]
    once, again = weigh(a, b)[0], weigh(*tenfold)[0]
    assert (again.low, again.high) == pytest.approx((once.low, once.high))


def test_the_sentence_says_what_is_better_and_what_is_worse():
    assert sentence((3000, 3000), cost=2, errors=0.01, liked=0.9).startswith(
        "Compared with old, new fails less often and is rated better, but costs "
    )
    assert sentence((200, 200), cost=0) == "Compared with old, new costs 100% less per turn."


def test_few_chats_are_not_enough_data_and_many_can_show_that_versions_are_alike():
    unknown = "There is not enough data to tell whether new does better than old."
    assert sentence((9, 500), cost=50) == sentence((15, 15)) == unknown
    assert sentence((20_000, 20_000)) == (
        "old and new are alike in cost, speed, steps, tool failures, errors and ratings."
    )


def test_ten_chats_with_no_failure_do_not_show_that_there_is_none():
    same = {m.name: Chats(np.zeros(10), np.ones(10)) for m in MEASURES}
    errors = next(f for f in weigh(same, same) if f.measure.name == "errors")
    assert errors.high > 0.25 and not errors.is_alike and not errors.differs


def test_values_that_differ_only_by_rounding_are_not_different():
    counts = np.arange(1.0, 41.0)
    a = {m.name: Chats(counts * 0.1, counts) for m in MEASURES}
    b = {m.name: Chats(np.cumsum(np.full(40, 0.1)), counts) for m in MEASURES}
    assert not any(finding.differs for finding in weigh(a, b))
