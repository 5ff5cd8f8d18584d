"""A short version of `benchmarks/faults.py`, with each kind of fault once."""

import pytest

from benchmarks.faults import run

pytestmark = pytest.mark.slow


def test_no_promise_is_broken_on_postgresql_and_redis(redis, postgres, database, chromium):
    report = run(chromium, redis, postgres, seed=1, chats=3, turns=12, faults=6, hurry=True)

    assert len(report["faults"]) == 6 and report["side effects"]
    assert not any(report["breaches"].values()), report


@pytest.mark.sqlite
def test_no_promise_is_broken_on_sqlite(database, chromium):
    report = run(chromium, None, None, seed=1, chats=3, turns=12, faults=3, hurry=True)

    assert len(report["faults"]) == 3 and report["side effects"]
    assert not any(report["breaches"].values()), report
