"""Removes contexts and runs, with every copy of their text. The ledger stays.

Spans, approvals, generations, cached results, files and shares follow by their foreign keys.
Tables are found by name, because the models import this module.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, or_, select

from webapp.storage.admin_settings import edit_setting
from webapp.storage.base import Base

ERASURES = "erasures"  # How many were `made`, and how many have been `scrubbed` from the file.
_BUILT_IN = "agent_contexts"


def context_models() -> dict[str, Any]:
    """Those that this process has loaded, by the name of their table."""
    declared = set(Base.metadata.tables.values())
    models: list[Any] = [mapper.class_ for mapper in Base.registry.mappers]
    return {
        model.__table__.name: model
        for model in models
        if hasattr(model, "message_model") and model.__table__ in declared
    }


def erase_contexts(connection: Connection, model: Any, ids: Collection[int]) -> None:
    table, runs = model.__table__, Base.metadata.tables["agent_runs"]
    if table.name == _BUILT_IN:
        erase_runs(connection, runs.c.context_id.in_(ids))
    else:
        erase_runs(connection, runs.c.custom_context.in_([f"{table.name}:{n}" for n in ids]))
    for rows in (model.message_model.__table__, model.generation_model.__table__):
        connection.execute(rows.delete().where(rows.c.context_id.in_(ids)))
    connection.execute(table.delete().where(table.c.id.in_(ids)))


def erase_runs(connection: Connection, which: ColumnElement[bool]) -> None:
    """With their nested agents and replays, and instructions that no other run was given."""
    runs, blobs = Base.metadata.tables["agent_runs"], Base.metadata.tables["blobs"]
    names = ("id", "turn_id", "context_id", "custom_context")
    found = select(*(runs.c[n] for n in (*names, "instructions_digest", "version_digest")))
    doomed: list[Any] = []
    reached = which
    while rows := connection.execute(found.where(reached)).all():
        doomed += rows
        ids = select(runs.c.id).where(reached).correlate(None)
        reached = or_(runs.c.turn_id.in_(ids), runs.c.source_id.in_(ids))
    connection.execute(runs.delete().where(which))
    edit_setting(connection, ERASURES, lambda seen: seen.update(made=seen.get("made", 0) + 1))

    threads = defaultdict(list)
    for run in doomed:
        if run.turn_id and (run.context_id or run.custom_context):
            threads[run.custom_context or f"{_BUILT_IN}:{run.context_id}"].append(run.id)
    models = context_models() if threads else {}
    for address, run_ids in threads.items():
        name, _, context_id = address.rpartition(":")
        if name in models:
            _leave_thread(connection, models[name], int(context_id), run_ids)

    # An action may build its instructions from what it is given, so a version can hold text too.
    for theirs, ours in (
        (blobs.c.instructions_digest, runs.c.instructions_digest),
        (blobs.c.checksum, runs.c.version_digest),
    ):
        if digests := {getattr(run, ours.name) for run in doomed} - {None}:
            unused = ~exists().where(ours == theirs)
            connection.execute(blobs.delete().where(theirs.in_(digests), unused))


def _leave_thread(connection: Connection, model: Any, context_id: int, run_ids: list[int]) -> None:
    """A nested agent's thread goes with the call. One that outlives calls loses those turns."""
    table, messages = model.__table__, model.message_model.__table__
    thread = connection.execute(select(table).filter_by(id=context_id)).first()
    if thread is None:
        return
    if thread.for_one_call:
        erase_contexts(connection, model, [context_id])
        return
    in_thread = messages.c.context_id == context_id
    theirs = in_thread & messages.c.run_id.in_(run_ids)
    rows = connection.execute(select(messages.c.id, messages.c.parent_id).where(theirs)).all()
    heirs: dict[int | None, int | None] = {}
    for message_id, parent_id in sorted(map(tuple, rows)):
        heirs[message_id] = heirs.get(parent_id, parent_id)
    connection.execute(messages.delete().where(theirs))
    orphans = select(messages.c.id, messages.c.parent_id).where(messages.c.parent_id.in_(heirs))
    for message_id, parent_id in connection.execute(orphans.where(in_thread)).all():
        adopt = messages.update().filter_by(id=message_id)
        connection.execute(adopt, {"parent_id": heirs[parent_id]})
    changes = {"leaf_id": heirs.get(thread.leaf_id, thread.leaf_id)}
    if None in heirs.values():  # Its title is its first message.
        changes["title"] = ""
    connection.execute(table.update().filter_by(id=context_id), changes)
    generations = model.generation_model.__table__
    connection.execute(generations.delete().filter_by(context_id=context_id, purpose="summary"))
