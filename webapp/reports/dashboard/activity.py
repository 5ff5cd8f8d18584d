"""How turns and tools went: how many, how long, and what failed."""

from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING

from sqlalchemy import func, select

from webapp.reports.dashboard import conditions
from webapp.reports.dashboard.conditions import FAILURES, contexts, runs
from webapp.reports.dashboard.filters import NONE
from webapp.reports.dashboard.periods import Period, Timeline
from webapp.reports.dashboard.scope import Scope
from webapp.reports.dashboard.spending import Spend, by_context, spent
from webapp.reports.transcript import AnyRow
from webapp.storage import User

if TYPE_CHECKING:
    from webapp.reports.packed.rows import Rows

MAX_RUNNING = 20


@dataclass(frozen=True, slots=True)
class Latency:
    """Milliseconds, by nearest rank: each is the time of a turn or a call that really ran."""

    median: float | None = None
    p95: float | None = None

    @classmethod
    def of(cls, rows: Rows, name: str, per_ms: int = 1) -> Latency:
        return cls(*(value / per_ms for value in rows.ranked(name, 50, 95)))


@dataclass(frozen=True, slots=True)
class Turns:
    """Only complete turns are timed."""

    count: int = 0
    failed: int = 0  # Or interrupted.
    first_token: Latency = Latency()
    whole: Latency = Latency()

    @classmethod
    def of(cls, turns: Rows) -> Turns:
        complete = turns.having("status", "complete")
        times = Latency.of(complete, "first_token"), Latency.of(complete, "duration", 1000)
        return cls(len(turns), len(_failed(turns)), *times)

    @property
    def error_rate(self) -> float | None:
        return self.failed / self.count if self.count else None


def _failed(turns: Rows) -> Rows:
    return turns.having("status", *FAILURES)


def turns_over_time(scope: Scope, timeline: Timeline) -> tuple[Turns, list[Turns]]:
    """In all, and for each bar."""
    turns, each = scope.turns(), [Turns()] * len(timeline.periods)
    for bar, _, some in turns.split(lambda _: None, timeline.microseconds):
        each[bar] = Turns.of(some)
    return Turns.of(turns), each


def turns_by_agent(scope: Scope) -> dict[str, Turns]:
    """A run as another agent's tool counts as a turn of the agent that made it."""
    found = scope.turns(where=conditions.of_agents_turns).split(attrgetter("agent"))
    return {agent: Turns.of(some) for _, agent, some in found}


def running_now(scope: Scope) -> list[AnyRow]:
    """Whenever they began. One more than `MAX_RUNNING` says that there are others."""
    unfinished = select(runs.id).filter_by(finished_at=None).correlate(None)
    query = select(
        *runs["id", "created_at", "trace_id", "agent", "status", "action_name"],
        func.substr(runs.input_prompt, 1, 160).label("question"),
        select(User.name).where(User.id == runs.owner_id).scalar_subquery().label("user"),
    ).where(runs.id.in_(unfinished), *conditions.of_turns(scope.filters))
    newest, count = query.order_by(runs.id.desc()), MAX_RUNNING + 1
    if not scope.filters.text:
        return list(scope.connection.execute(newest.limit(count)))
    if not (found := scope.connection.execute(newest).all()):
        return []
    turns = scope.turns(Period(scope.filters.zone, min(row.created_at for row in found)))
    matched = set(turns.having("finished", False)["id"].tolist())
    return [row for row in found if row.id in matched][:count]


@dataclass(frozen=True, slots=True)
class Failure:
    cause: str
    count: int
    latest: AnyRow  # Its `id`, `created_at`, `trace_id`, `error` and `user`.


def failures(scope: Scope) -> list[Failure]:
    """By cause, the most frequent first."""
    owner = select(User.name).where(User.id == runs.owner_id).scalar_subquery().label("user")
    example = select(*runs["id", "created_at", "trace_id", "error"], owner)
    found = []
    for _, cause, some in _failed(scope.turns()).split(attrgetter("error_kind")):
        latest = scope.connection.execute(example.where(runs.id == int(some["id"][-1]))).one()
        found.append(Failure(cause or NONE, len(some), latest))
    return sorted(found, key=lambda failure: (-failure.count, failure.cause))


@dataclass(frozen=True, slots=True)
class CostlyChat:
    id: int
    context: AnyRow | None  # Its `title`, `name`, `agent` and `user`, unless it has been deleted.
    spend: Spend


def costliest_chats(scope: Scope, count: int = 6) -> list[CostlyChat]:
    """By what they spent in the period."""
    calls = scope.generations()
    ids = by_context(calls).first("cost", count, descending=True)["id"].tolist()
    theirs = calls.among("context", ids)
    described = select(
        *contexts["title", "name", "agent"],
        select(User.name).where(User.id == contexts.owner_id).scalar_subquery().label("user"),
    ).where(*conditions.visible(scope.filters.viewer, contexts.owner_id))
    return [
        CostlyChat(
            chat_id,
            scope.connection.execute(described.where(contexts.id == chat_id)).first(),
            spent(theirs.among("context", [chat_id])),
        )
        for chat_id in ids
    ]


@dataclass(frozen=True, slots=True)
class ToolUse:
    calls: int
    failed: int
    cached: int
    latency: Latency  # Of the calls that ran to their end, so not of those that the cache answered.


def tool_use(scope: Scope) -> dict[str, ToolUse]:
    found = {}
    for _, tool, calls in scope.tool_calls().split(attrgetter("tool")):
        failed, cached = calls.having("status", "error"), calls.having("cached", True)
        ran = calls.having("status", "done", "error").having("cached", False)
        found[tool] = ToolUse(
            len(calls), len(failed), len(cached), Latency.of(ran, "duration", 1000)
        )
    return found
