"""One generation: its row in the ledger and, while its chat exists, what was said."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, select

from webapp.agentlib.attached import with_file_names
from webapp.agentlib.requests import clipped, resolve
from webapp.providers.exchange import Json
from webapp.reports.dashboard.conditions import ledger, runs, visible
from webapp.storage import AgentGeneration, GenerationBase, LedgerEntry, User
from webapp.storage.blobs import read_blob
from webapp.storage.contexts import context_at
from webapp.storage.database import database


@dataclass(slots=True)
class Generation:
    entry: LedgerEntry
    user: str | None
    traced: bool  # Whether its run still exists.
    record: GenerationBase | None = None
    instructions: str = ""
    tools: list[Json] = field(default_factory=list)
    messages: list[Json] = field(default_factory=list)

    @property
    def arithmetic(self) -> list[tuple[str, int, Decimal, Decimal]]:
        """Each kind of token with its count, its rate per million and its dollars."""
        lines = self.entry.rates.lines(self.entry.usage) if self.entry.rates else []
        return [
            (kind, count, rate, count * rate / 1_000_000)
            for kind, count, rate in lines
            if count or kind in ("input", "output")
        ]


def generation_model(connection: Connection, run: Any) -> type[GenerationBase]:
    """An agent may keep its generations in a table of its own."""
    context = context_at(connection, run.custom_context) if run.custom_context else None
    return context.generation_model if context else AgentGeneration


def read_generation(viewer: User, ledger_id: int) -> Generation | None:
    with database().snapshot() as connection, database().session(connection) as session:
        wanted = select(LedgerEntry).where(ledger.id == ledger_id)
        if (entry := session.scalar(wanted.where(*visible(viewer, ledger.owner_id)))) is None:
            return None
        run = connection.execute(select(runs.custom_context).filter_by(id=entry.run_id)).first()
        name = connection.scalar(select(User.name).filter_by(id=entry.owner_id))
        found = Generation(entry, name, run is not None)
        model = generation_model(connection, run) if run else AgentGeneration
        record = session.scalar(select(model).filter_by(run_id=entry.run_id, ledger_id=entry.id))
        if record:
            stored, found.record = record.request, record
            found.instructions = read_blob(connection, stored["instructions"]) or ""
            found.tools = read_blob(connection, stored["tools"]) or []
            sent = resolve(connection, stored["messages"], model)
            found.messages = list(clipped(with_file_names(sent, stored), stored["clip"]))
        return found
