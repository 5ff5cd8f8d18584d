"""The classes of the agents in the database, built again when any process changes one."""

import functools
import threading
from dataclasses import dataclass, field

from sqlalchemy import select

from webapp.agentlib import ChatAgent, DeclarationError, manifest
from webapp.agents.confinement import confine
from webapp.agents.lending import Agents, chat_agent
from webapp.storage.database import database
from webapp.storage.stored_agents import Publication, StoredAgent, read_stamp

# No manifest's name has a colon, so a trial's cost and turns are never the published agent's.
DRAFT = ":draft"


def build(text: str, lenders: Agents, *, draft: bool = False) -> type[ChatAgent]:
    """Raises `ManifestError`."""
    confine(source := manifest.parse(text))
    agent = chat_agent(source, lenders)
    if draft:
        agent.slug, agent.title = agent.slug + DRAFT, f"{agent.title} (draft)"
    return agent


@dataclass(frozen=True, slots=True)
class Shelf:
    """Everything is by slug, without the ending that a draft's has."""

    stamp: object = None
    rows: dict[str, StoredAgent] = field(default_factory=dict)
    published: dict[str, type[ChatAgent]] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)


class StoredAgents:
    def __init__(self, lenders: Agents) -> None:
        self._lenders, self._shelf, self._building = lenders, Shelf(), threading.Lock()
        self._build = functools.lru_cache(maxsize=2048)(functools.partial(build, lenders=lenders))

    def current(self) -> Shelf:
        with database().read() as connection:
            stamp = read_stamp(connection)
        if stamp != (shelf := self._shelf).stamp:
            with self._building:
                if stamp != (shelf := self._shelf).stamp:
                    self._shelf = shelf = self._load()
        return shelf

    def draft(self, slug: str) -> type[ChatAgent] | None:
        try:
            row = self.current().rows.get(slug)
            return self._build(row.draft, draft=True) if row else None
        except DeclarationError:
            return None

    def _load(self) -> Shelf:
        live = (Publication.agent_id == StoredAgent.id) & (Publication.number == StoredAgent.live)
        query = select(StoredAgent, Publication.text).outerjoin(Publication, live)
        with database().snapshot() as connection, database().session(connection) as session:
            shelf = Shelf(read_stamp(connection))
            found = session.execute(query.order_by(StoredAgent.slug)).all()
        for row, text in found:
            shelf.rows[row.slug] = row
            if text is not None and row.slug in self._lenders:
                shelf.problems[row.slug] = "An agent in the agents directory now has its name."
            elif text is not None:
                try:
                    shelf.published[row.slug] = self._build(text)
                except manifest.ManifestError as error:
                    shelf.problems[row.slug] = error.message
        return shelf
