"""An admin's age limit: what it covers, and the sweep that applies it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Text, cast, exists, func, or_, select

from webapp.storage.admin_settings import change_setting, setting
from webapp.storage.cache_entries import CacheEntry
from webapp.storage.columns import now
from webapp.storage.contexts import AgentContext
from webapp.storage.database import database
from webapp.storage.erasure import context_models, erase_contexts, erase_runs
from webapp.storage.runs import AgentRun

KEY = "retention"
MAX_DAYS = 36_500
_BATCH = 20
_runs = AgentRun.__table__


def age_limit() -> int | None:
    """In days."""
    days: int | None = setting(KEY).get("days")
    return days


def set_age_limit(days: int | None) -> None:
    change_setting(KEY, lambda retention: retention.update(days=days))


def _in_use(cutoff: datetime) -> ColumnElement[bool]:
    times = (_runs.c.created_at, _runs.c.finished_at, _runs.c.lease_expires_at)
    return or_(*(func.coalesce(time, _runs.c.created_at) >= cutoff for time in times))


def _old_contexts(model: Any, cutoff: datetime) -> Select[int]:
    table = model.__table__
    if model is AgentContext:
        its_runs = _runs.c.context_id == table.c.id
    else:
        its_runs = _runs.c.custom_context == f"{table.name}:" + cast(table.c.id, Text)
    idle = ~exists().where(its_runs, _in_use(cutoff))
    return select(table.c.id).where(table.c.updated_at < cutoff, idle)


def _old_runs(cutoff: datetime) -> Select[int]:
    """Those that no context's deletion would reach, as in a table that only a script declares."""
    custom = func.coalesce(_runs.c.custom_context, "")
    reached = (custom.startswith(f"{name}:", autoescape=True) for name in context_models())
    alone = func.coalesce(_runs.c.context_id, _runs.c.turn_id).is_(None) & ~or_(*reached)
    return select(_runs.c.id).where(_runs.c.created_at < cutoff, alone, ~_in_use(cutoff))


def count_older_than(days: int) -> tuple[int, int]:
    """How many contexts, and how many runs that have none, such a limit would remove."""
    cutoff = now() - timedelta(days=days)
    with database().read() as connection:

        def count(found: Select[int]) -> int:
            return connection.scalar(select(func.count()).select_from(found.subquery())) or 0

        contexts = sum(count(_old_contexts(m, cutoff)) for m in context_models().values())
        return contexts, count(_old_runs(cutoff))


def sweep() -> Iterator[None]:
    """Remove what is past the limit, in one short write for each step."""
    for model in (*context_models().values(), None):
        while days := age_limit():  # Lifting the limit stops a sweep that is under way.
            cutoff = now() - timedelta(days=days)
            old = _old_contexts(model, cutoff) if model else _old_runs(cutoff)
            with database().read() as connection:
                ids = connection.scalars(old.limit(_BATCH)).all()
            if not ids:
                break
            database().write(partial(_erase, model, old.where(old.selected_columns.id.in_(ids))))
            yield
    expired = select(CacheEntry.key).where(CacheEntry.expires_at <= now()).limit(_BATCH * 10)
    while True:
        with database().read() as connection:
            if connection.scalar(expired) is None:
                return
        batch = CacheEntry.__table__.delete().where(CacheEntry.key.in_(expired))
        database().write(partial(Connection.execute, statement=batch))
        yield


def _erase(model: Any, still_old: Select[int], connection: Connection) -> None:
    ids = connection.scalars(still_old.with_for_update()).all()  # One may just have been used.
    if model:
        erase_contexts(connection, model, ids)
    else:
        erase_runs(connection, _runs.c.id.in_(ids))
