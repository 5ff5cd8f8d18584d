"""Reports give the same figures whichever rows are packed, and whatever changed since."""

import gc
import math
import weakref
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from tests.support.ledger import MARCH, add_turn
from tests.support.web import eventually
from webapp.providers.prices import Rates
from webapp.reports.dashboard import activity, lists, spending
from webapp.reports.dashboard.filters import Filters
from webapp.reports.dashboard.scope import looking_at
from webapp.reports.packed.packing import pack
from webapp.reports.packed.ranges import BLOCK_ROWS
from webapp.runtime import service
from webapp.storage import AgentContext, AgentMessage, AgentRun, LedgerEntry, Span
from webapp.storage.blocks import BLOCKS, CHANGES
from webapp.storage.own_prices import fill_in
from webapp.storage.statements import update_row

# On each side of what one, two and four bytes hold, and past what a float holds exactly.
COSTS = st.sampled_from([None, 0, 127, 128, 2**15, 2**31 - 1, 2**31, 2**53 + 1])
TURNS = st.fixed_dictionaries(
    {
        "day": st.integers(0, 3),
        "cost": COSTS,
        "took": st.sampled_from([2, 200, 70_000]),
        "agent": st.sampled_from(["shop", "desk"]),
        "status": st.sampled_from(["complete", "complete", "failed"]),
        "said": st.sampled_from(["lamp", "chair"]),
        "used": st.sampled_from([None, "find"]),
    }
)
WHICH = st.integers(0, 100)
CHANGE = st.one_of(
    st.tuples(st.just("add"), TURNS),
    st.tuples(st.just("pack"), st.integers(1, 4)),
    st.tuples(st.just("delete"), WHICH),
    st.tuples(st.just("move"), WHICH),
    st.tuples(st.just("price"), WHICH, COSTS),
)
FILTERS = st.fixed_dictionaries(
    {},
    optional={
        "agent": st.just("shop"),
        "q": st.sampled_from(["lamp", "find"]),
        "from": st.just("2026-03-02"),
    },
)


def every_page(listing, filters, sort):
    found, page = [], listing.page(filters, sort, size=3)
    while page.next:
        found += page.rows
        following = listing.page(filters, sort, size=3, after=page.next)
        assert listing.page(filters, sort, size=3, before=following.previous).rows == page.rows
        page = following
    return [row.id for row in (*found, *page.rows)]


def nearest_rank(values, share):
    return sorted(values)[math.ceil(len(values) * share) - 1] if values else None


@settings(max_examples=25, phases=[Phase.generate])
@given(st.lists(TURNS, min_size=6, max_size=10), st.lists(CHANGE, min_size=4, max_size=9), FILTERS)
def test_reports_follow_every_change_to_packed_rows(database, admin, first, changes, query):
    for model in (LedgerEntry, AgentContext):
        database.write(lambda c, model=model: c.execute(model.__table__.delete()))
    turns = []

    def change(model, row_id, **values):
        database.write(lambda connection: update_row(connection, model, row_id, values))

    for what, given_, *more in [*(("add", turn) for turn in first), ("pack", 3), *changes]:
        if what == "add":
            options = {name: value for name, value in given_.items() if name != "day"}
            run, call = add_turn(admin, MARCH + timedelta(given_["day"]), **options)
            turns.append(given_ | {"run": run, "call": call, "kept": True})
        elif what == "pack":
            list(pack(given_))
        elif (turn := turns[given_ % len(turns)])["kept"] and what == "delete":
            AgentContext.find(AgentRun.find(turn["run"]).context_id).delete()
            turn["kept"] = False
        elif what == "move":
            turn["agent"] = "desk" if turn["agent"] == "shop" else "shop"
            change(LedgerEntry, turn["call"], agent=turn["agent"])
            change(AgentRun, turn["run"], agent=turn["agent"])
        elif what == "price":
            turn["cost"] = more[0]
            change(LedgerEntry, turn["call"], cost_nano=turn["cost"])

    paid = [
        turn
        for turn in turns
        if query.get("agent") in (None, turn["agent"])
        and ("q" not in query or (turn["kept"] and query["q"] in (turn["said"], turn["used"])))
        and ("from" not in query or turn["day"] > 0)
    ]
    kept = [turn for turn in paid if turn["kept"]]
    times = [turn["took"] for turn in kept if turn["status"] == "complete"]
    filters = Filters.read(admin, query)
    with looking_at(filters) as scope:
        total, ran = spending.totals(scope), activity.Turns.of(scope.turns())
        chats = [chat.spend.cost_nano for chat in activity.costliest_chats(scope, 3)]
        calls = sum(use.calls for use in activity.tool_use(scope).values())

    assert total.generation_count == len(paid)
    assert total.cost_nano == sum(turn["cost"] or 0 for turn in paid)
    assert total.unpriced_count == sum(turn["cost"] is None for turn in paid)
    assert chats == sorted((turn["cost"] for turn in paid if turn["cost"]), reverse=True)[:3]
    assert (ran.count, ran.failed) == (len(kept), len(kept) - len(times))
    assert (ran.whole.median, ran.whole.p95) == (
        nearest_rank(times, 0.5),
        nearest_rank(times, 0.95),
    )
    assert calls == sum(turn["used"] is not None for turn in kept)

    by_cost = sorted(paid, key=lambda turn: -1 if turn["cost"] is None else turn["cost"])
    assert every_page(lists.GENERATIONS, filters, "-cost") == [t["call"] for t in by_cost[::-1]]
    by_time = [turn["run"] for turn in sorted(kept, key=lambda turn: turn["took"])]
    assert every_page(lists.TURNS, filters, "duration") == by_time
    assert [row.id for row in lists.TURNS.stream(filters, "duration")] == by_time


def costs(viewer):
    with looking_at(Filters.read(viewer, {})) as scope:
        return {name: t.cost_nano for name, t in spending.breakdown(scope).by["user"].items()}


def count(database, table):
    with database.read() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def test_packed_calls_show_a_price_that_is_filled_in_and_an_owner_who_is_deleted(admin, alice):
    add_turn(alice, cost=None, input_tokens=1000)
    add_turn(alice, cost=5)
    list(pack(1))

    fill_in("openai/gpt-4o-mini", Rates(Decimal(1), Decimal(2)))
    assert costs(admin) == {"alice": 1_000_005}
    list(pack(1))
    alice.delete()
    assert costs(admin) == {"(none)": 1_000_005}


def test_reports_read_the_blocks_and_packing_ends(database, admin):
    add_turn(admin, cost=5)
    list(pack(1))
    assert list(pack(1)) == []

    database.write(lambda c: c.execute(BLOCKS.update().filter_by(name="cost"), {"data": b"\x07"}))
    assert costs(admin) == {"root": 7}


def test_deleted_rows_leave_no_block_behind(database, alice):
    add_turn(alice, used="find")
    list(pack(1))
    AgentContext.select().first().delete()
    list(pack(1))

    with database.read() as connection:
        assert set(connection.scalars(select(BLOCKS.c.source))) == {"ledger"}
    assert [count(database, t) for t in (CHANGES, AgentMessage, Span)] == [0, 0, 0]


def test_a_row_that_is_stored_under_an_earlier_id_is_counted(database, admin):
    (_, first), _ = add_turn(admin, cost=1), add_turn(admin, cost=20)
    LedgerEntry.find(first).delete()
    list(pack(1))

    add_turn(admin, cost=300, id=first)
    assert costs(admin) == {"root": 320}


def test_emptying_a_table_on_postgresql_empties_its_blocks(database, admin):
    if database.is_sqlite:
        pytest.skip("SQLite has no TRUNCATE.")
    add_turn(admin)
    list(pack(1))

    database.write(lambda connection: connection.exec_driver_sql("TRUNCATE ledger"))
    assert costs(admin) == {}


def test_another_programs_open_change_on_postgresql_is_not_missed(database, admin):
    if database.is_sqlite:
        pytest.skip("SQLite has one writer.")
    add_turn(admin, cost=1)

    with database.engine.begin() as other:
        other.execute(LedgerEntry.__table__.update(), {"cost_nano": 2})
        list(pack(1))

    assert costs(admin) == {"root": 2}


def test_a_reports_columns_are_freed_as_it_ends(admin):
    add_turn(admin)
    gc.disable()
    try:
        with looking_at(Filters.read(admin, {"q": "hello"})) as scope:
            column = weakref.ref(scope.generations().columns["cost"])
        del scope
        assert column() is None
    finally:
        gc.enable()


def test_a_server_packs_a_block_when_one_is_full(monkeypatch, request, database, admin):
    row = LedgerEntry.find(add_turn(admin, cost=1)[1])
    copy = {name: getattr(row, name) for name in row.__table__.c.keys()[1:]}
    database.write(lambda c: c.execute(LedgerEntry.__table__.insert(), [copy] * BLOCK_ROWS))
    monkeypatch.setattr(service, "_SWEEP_SECONDS", 0.05)

    request.getfixturevalue("client").get("/")

    eventually(lambda: count(database, BLOCKS))
    assert costs(admin) == {"root": BLOCK_ROWS + 1}
