"""One version's finished turns, summed chat by chat for each measure."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import BigInteger, case, cast, func, literal_column, select

from webapp.reports.dashboard.conditions import FAILURES, runs, spans
from webapp.reports.dashboard.scope import Scope
from webapp.reports.packed.sources import MICROSECONDS_TAKEN
from webapp.reports.versions.history import IS_REAL
from webapp.reports.versions.resampling import Chats
from webapp.storage.expressions import one_of

# More would narrow no interval enough to matter, and would only slow the page.
MAX_TURNS = 10_000
_COLUMNS = {
    "id": runs.id,
    # A turn that has no context has nothing in common with any other.
    "chat": func.coalesce(runs.context_id, -func.coalesce(runs.turn_id, runs.id)),
    "complete": case((runs.status == "complete", 1), else_=0),
    "failed": case((runs.status.in_(FAILURES), 1), else_=0),
    "taken": func.coalesce(MICROSECONDS_TAKEN, 0),
    "cost": runs.cost_nano,
    "steps": runs.generation_count,
    "unpriced": runs.unpriced_count,
    "estimated": runs.estimated_count,
    "rating": func.coalesce(runs.rating, 0),
}
_IS_CALL = (spans.kind == "tool") & spans.status.in_(("done", "error"))


@dataclass(frozen=True, slots=True)
class Traffic:
    measures: dict[str, Chats]
    turns: int
    unpriced: int  # Turns that the cost leaves out.
    estimated: int
    is_cut: bool  # There are earlier turns than these.


def _columns(scope: Scope, query: Any) -> dict[str, Any]:
    return dict(zip(query.selected_columns.keys(), scope.reader.numbers(query), strict=True))


def traffic_of(scope: Scope, digest: str) -> Traffic:
    theirs = select(runs.id).where(runs.agent == scope.filters.agent, IS_REAL)
    (ids,) = scope.reader.numbers(theirs.where(runs.version_digest == digest))
    every = scope.turns().having("finished", True).among("id", ids)
    latest = every.first("time", MAX_TURNS, descending=True)["id"].tolist()
    wanted = (cast(column, BigInteger).label(name) for name, column in _COLUMNS.items())
    turn = _columns(scope, select(*wanted).where(one_of(runs.id, latest)))
    kind = case(
        (spans.kind == "approval", 2), (spans.status == "error", 1), else_=literal_column("0")
    )
    steps = select(spans.run_id, kind.label("kind")).where(
        one_of(spans.run_id, latest), ~spans.by_hand, _IS_CALL | (spans.kind == "approval")
    )
    step, order = _columns(scope, steps), np.argsort(turn["id"])
    of_turn = order[np.searchsorted(turn["id"], step["run_id"], sorter=order)]
    done, failed, waits = (
        np.bincount(of_turn[step["kind"] == n], minlength=len(order)) for n in range(3)
    )
    chat = np.unique(turn["chat"], return_inverse=True)[1]

    def summed(values: Any, counts: Any) -> Chats:
        totals, sizes = np.bincount(chat, values * (counts > 0)), np.bincount(chat, counts)
        return Chats(totals[sizes > 0].astype(float), sizes[sizes > 0].astype(float))

    complete, unpriced = turn["complete"], int(np.count_nonzero(turn["unpriced"]))
    # A turn that failed before it used anything costs $0 even on a model that has no price.
    priced = (turn["unpriced"] == 0) & ((complete > 0) | (turn["cost"] > 0))
    # Where most have no price, the few that do, such as a fallback's, do not speak for the rest.
    priced &= priced.sum() >= unpriced
    measures = {
        "cost": summed(turn["cost"], priced),
        # How long a person took to approve a call says nothing about the version.
        "time": summed(np.log(np.maximum(turn["taken"] / 1000, 1)), complete * (waits == 0)),
        "steps": summed(turn["steps"], complete),
        "tool_failures": summed(failed, done + failed),
        "errors": summed(turn["failed"], np.ones(len(chat))),
        "ratings": summed(turn["rating"] > 0, turn["rating"] != 0),
    }
    estimated = int((priced & (turn["estimated"] > 0)).sum())
    return Traffic(measures, len(chat), unpriced, estimated, len(every) > MAX_TURNS)
