"""What an admin does with a stored agent. Each change is checked, audited and stamped."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlalchemy import Connection, func, select

from webapp.agentlib import manifest
from webapp.agentlib.mcp.endpoint import ServerError
from webapp.agents.confinement import is_set_up
from webapp.agents.lending import Uses, configured_servers, registered_tools
from webapp.agents.registry import Registry
from webapp.agents.stored import build
from webapp.storage import Publication, StoredAgent, User, audit
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import insert_row, update_row
from webapp.storage.stored_agents import renew_stamp

MAX_AGENTS = 500
_OURS = ("title", "judge")  # The ledger has Glassdesk's own calls under these names.


class ChangeError(ValueError):
    """A change that cannot be made. The message says why."""


class StaleError(ChangeError):
    pass


@dataclass(frozen=True, slots=True)
class Editor:
    """Methods raise `ChangeError` or `ManifestError`, and then have changed nothing."""

    registry: Registry
    admin: User

    def create(self, source: manifest.Manifest, people: list[int] | None) -> int:
        slug, text = source.name, self._checked(manifest.export(source))
        if slug in _OURS:
            raise ChangeError(f"Glassdesk uses the name {slug} itself. Choose another.")

        def write(connection: Connection) -> int:
            taken = connection.scalars(select(StoredAgent.slug)).all()
            if slug in taken:
                raise ChangeError(f"There is already an agent named {slug}. Choose another name.")
            if len(taken) >= MAX_AGENTS:
                raise ChangeError(f"There can be {MAX_AGENTS} agents here. Delete one first.")
            self._audit(connection, "Created an agent", f"{slug}, for {_who(connection, people)}")
            row = {"slug": slug, "draft": text, "people": people}
            return insert_row(connection, StoredAgent, row)

        return _stamped(write)

    def save(self, agent: StoredAgent, source: manifest.Manifest, people: list[int] | None) -> None:
        text = self._checked(manifest.export(replace(source, name=agent.slug)))

        def write(connection: Connection) -> None:
            _update(connection, agent, draft=text, people=people)
            if text != agent.draft:
                self._audit(connection, "Edited an agent's draft", agent.slug)
            if people != agent.people:
                detail = f"{agent.slug}, for {_who(connection, people)}"
                self._audit(connection, "Changed who may use an agent", detail)
            agent.draft, agent.people = text, people

        if (text, people) != (agent.draft, agent.people):
            _stamped(write)

    def publish(self, agent: StoredAgent) -> None:
        """A draft that is the same as the latest version is that version, and not a new one."""
        self._checked(agent.draft)

        def write(connection: Connection) -> None:
            own = select(Publication.number, Publication.text).filter_by(agent_id=agent.id)
            latest = connection.execute(own.order_by(Publication.number.desc()).limit(1)).first()
            number = latest.number if latest else 0
            is_new = latest is None or latest.text != agent.draft
            _update(connection, agent, live=(number := number + is_new))
            if is_new:
                row = {"agent_id": agent.id, "number": number, "text": agent.draft}
                insert_row(connection, Publication, row | {"author": self.admin.name})
            self._audit(connection, "Published an agent", f"{agent.slug}, version {number}")

        _stamped(write)

    def restore(self, agent: StoredAgent, version: Publication) -> None:
        """People get that version again. A draft that has unpublished changes keeps them."""
        self._checked(version.text)
        same = select(func.count()).where(
            Publication.agent_id == agent.id, Publication.text == agent.draft
        )

        def write(connection: Connection) -> None:
            draft = version.text if connection.scalar(same) else agent.draft
            _update(connection, agent, live=version.number, draft=draft)
            self._audit(connection, "Restored an agent", f"{agent.slug}, version {version.number}")

        _stamped(write)

    def withdraw(self, agent: StoredAgent) -> None:
        def write(connection: Connection) -> None:
            _update(connection, agent, live=None)
            self._audit(connection, "Unpublished an agent", agent.slug)

        _stamped(write)

    def delete(self, agent: StoredAgent) -> None:
        if agent.live:
            raise ChangeError("People can use this agent. Unpublish it first.")

        def write(connection: Connection) -> None:
            _update(connection, agent)
            connection.execute(StoredAgent.__table__.delete().filter_by(id=agent.id))
            self._audit(connection, "Deleted an agent", agent.slug)

        _stamped(write)

    def adopted(self, source: manifest.Manifest) -> manifest.Manifest:
        """For an import. Its tools bring no code, and what this server lacks is set aside."""
        uses, known = Uses.of(source), registered_tools(self.registry.in_code, self.admin)
        servers = {name: asks for name, asks in uses.servers.items() if name in _servers()}
        lacking = [tool["name"] for tool in source.tools]
        lacking += [name for name in uses.tools if name not in known]
        lacking += [name for name in uses.servers if name not in servers]
        foreign = list(dict.fromkeys([*source.foreign_tools, *lacking]))
        kept = Uses([name for name in uses.tools if name in known], servers)
        return kept.written_into(replace(source, tools=[], foreign_tools=foreign))

    def _checked(self, text: str) -> str:
        source = manifest.parse(text)
        # Not checked on loading: an agent outlasts a key that is taken out and put back.
        if source.model and not is_set_up(source.model):
            raise ChangeError(f"{source.model[:100]} is not set up on this server. Choose another.")
        agent = build(text, self.registry.in_code)
        if agent.slug in self.registry.in_code:
            raise ChangeError(f"There is already an agent named {agent.slug}. Choose another name.")
        uses = Uses.of(source)
        known = registered_tools(self.registry.in_code, self.admin) if uses.tools else {}
        if missing := [name for name in uses.tools if name not in known]:
            raise ChangeError(f"There is no registered tool {missing[0][:100]}. Remove it.")
        if missing := [name for name in uses.servers if name not in _servers()]:
            raise ChangeError(f"mcp.json has no server {missing[0][:100]}. Remove it.")
        own = {tool["name"] for tool in agent.tool_definitions()}
        if hasattr(agent, "memory") and (twice := own & {known[n].name for n in uses.tools}):
            raise ChangeError(f"Memory brings a tool named {min(twice)} too. Keep one of them.")
        return text

    def _audit(self, connection: Connection, action: str, detail: str) -> None:
        audit.record(connection, self.admin, action, detail=detail)


def _servers() -> list[str]:
    try:
        return configured_servers()
    except ServerError as error:
        raise ChangeError(f"{error}.") from None


def _stamped[T](job: Callable[[Connection], T]) -> T:
    def write(connection: Connection) -> T:
        renew_stamp(connection)
        return job(connection)

    return database().write(write)


def _update(connection: Connection, agent: StoredAgent, **changes: object) -> None:
    if connection.scalar(select(StoredAgent.edition).filter_by(id=agent.id)) != agent.edition:
        raise StaleError(f"Someone changed {agent.slug} after this page was opened.")
    agent.edition += 1
    changes |= {"edition": agent.edition, "updated_at": now()}
    update_row(connection, StoredAgent, agent.id, changes)


def _who(connection: Connection, people: list[int] | None) -> str:
    if people is None:
        return "everyone"
    names = select(User.name).where(User.id.in_(people)).order_by(User.name_key)
    return ", ".join(["admins", *connection.scalars(names)])
