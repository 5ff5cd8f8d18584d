"""An agent's handle on one of its contexts."""

from typing import TYPE_CHECKING, Any, Self, cast

from sqlalchemy import Connection

from webapp.agentlib.json_values import jsonable
from webapp.agentlib.running import running_call
from webapp.providers.exchange import Json
from webapp.providers.text import checksum, clean, dump_json
from webapp.storage import ContextBase, GenerationBase, User
from webapp.storage.base import insert_if_new, record_key
from webapp.storage.contexts import title_from
from webapp.storage.database import database
from webapp.storage.messages import read_branch

if TYPE_CHECKING:
    from webapp.agentlib.context import ContextDeclaration, HasContext

_FROM_FIELD: Any = object()


class Context[C: ContextBase]:
    """It loads on first use, for the action that is running, unless it has been pinned."""

    def __init__(self, agent: HasContext, declaration: ContextDeclaration[C]) -> None:
        self._agent, self._declaration = agent, declaration
        self._model = declaration.model
        self._pinned: C | None = None
        self._subject: object = None
        self._by_action: dict[str, C] = {}

    @property
    def record(self) -> C:
        """The row."""
        if (record := self.existing()) is None:
            name = self._declaration.name
            raise LookupError(
                f"{name} is not loaded. Call `{name}.load(...)` or `.create()` first."
            )
        return record

    def existing(self) -> C | None:
        """The row, or `None` when `contextual=False` and nothing has been loaded."""
        if self._pinned or self._declaration.contextual is False:
            return self._pinned
        action = self._agent.current_action
        if action not in self._by_action:
            self._by_action[action] = self._find_or_create(self.contextable)
        return self._by_action[action]

    @property
    def contextable(self) -> object:
        """What the thread hangs off: the record given to `load` or `create`, or the field's."""
        if self._subject is not None:
            return self._subject
        field = self._declaration.contextual
        return getattr(self._agent, field) if field else None

    def load(self, *, contextable: object = _FROM_FIELD, context_id: int | None = None) -> Self:
        """Find or create the thread for a record, or join one by its id, and keep to it."""
        if context_id is None:
            subject = self._subject = (
                self.contextable if contextable is _FROM_FIELD else contextable
            )
            self._pinned = self._find_or_create(subject)
        else:
            self._pinned = self._by_id(context_id)
        return self

    def rejoin(self, context_id: int) -> None:
        """Go back to the thread in which a turn paused. Other actions keep their own."""
        if self._pinned or self._declaration.contextual is False:
            self.load(context_id=context_id)
        else:
            self._by_action[self._agent.current_action] = self._by_id(context_id)

    def _by_id(self, context_id: int) -> C:
        found, owner = self._model.find(context_id), self._agent.owner
        if found is None or (owner and found.owner_id not in (None, owner.id)):
            raise LookupError(f"There is no context {context_id} for this user.")
        return found

    def create(self, *, contextable: object = _FROM_FIELD) -> Self:
        """Start a new thread and keep to it. From now on `load` finds this one."""
        subject = self._subject = self.contextable if contextable is _FROM_FIELD else contextable
        values = self._columns(subject)
        table, key = self._model.__table__, values["thread_key"]

        def replace(connection: Connection) -> int:
            if key:
                connection.execute(table.update().filter_by(thread_key=key), {"thread_key": None})
            return int(
                connection.execute(table.insert().returning(table.c.id), values).scalar_one()
            )

        self._pinned = self._model.find(database().write(replace))
        return self

    def _columns(self, subject: object) -> Json:
        agent = self._agent
        values: Json = {
            "agent_name": type(agent).__name__,
            "agent": agent.slug,
            "action_name": agent.current_action,
            "name": self._declaration.name,
            "thread_key": None,
        }
        if subject is not None:
            owner = subject if isinstance(subject, User) else agent.owner
            values["contextable_type"], values["contextable_id"] = record_key(subject)
            values["owner_id"] = owner and owner.id
            # Two people who ask about one document must not read each other's questions.
            asker = None if isinstance(subject, User) else agent.parties().get("user")
            values["thread_key"] = checksum(values | {"agent": None, "asker": asker})
        values["for_one_call"] = subject is None and running_call.get() is not None
        return values

    def _find_or_create(self, subject: object) -> C:
        model, values = self._model, self._columns(subject)
        if subject is None:
            return model(**values).save()
        thread = model.select().where(thread_key=values["thread_key"])
        if found := thread.first():
            return found
        about = [values["thread_key"]]
        database().write(lambda c: c.execute(insert_if_new(c, model.__table__), values), about)
        return thread.all()[0]

    @property
    def messages(self) -> list[Json]:
        """The active branch, ready for `prompt(history=...)`."""
        if (record := self.existing()) is None:
            return []
        with database().read() as connection:
            leaf, _ = record.tip(connection)
            return list(read_branch(connection, record.message_model.__table__, leaf))

    def add_user_message(self, content: str) -> None:
        self._append([{"role": "user", "content": content}])

    def add_assistant_message(self, content: str) -> None:
        self._append([{"role": "assistant", "content": content}])

    def add_tool_message(
        self,
        tool_call_id: str,
        name: str,
        result: object,
        *,
        arguments: Json | None = None,
        duration_ms: int | None = None,
    ) -> None:
        """Record a call that you ran yourself. A second with the same id is ignored."""
        value = jsonable(result)
        function = {"name": name, "arguments": dump_json(arguments or {}).decode()}
        call = {"id": tool_call_id, "type": "function", "function": function}
        answer = {
            "role": "tool",
            "tool_call_id": tool_call_id,
            "tool_name": name,
            "status": "error" if isinstance(value, dict) and value.get("error") else "done",
            "tool_arguments": arguments,
            "duration_ms": duration_ms,
            "content": value if isinstance(value, str) else dump_json(value).decode(),
        }
        self._append([{"role": "assistant", "tool_calls": [call]}, answer], unless=tool_call_id)

    def _append(self, rows: list[Json], unless: str | None = None) -> None:
        record = self.record
        changes = {}
        if not record.title and rows[0]["role"] == "user":
            record.title = changes["title"] = title_from(clean(rows[0]["content"]))

        def write(connection: Connection) -> None:
            record.tip(connection, lock=True)
            same_call = record.messages.where(tool_call_id=unless).limit(1).statement
            if unless is None or connection.execute(same_call).first() is None:
                record.append(connection, rows, **changes)

        database().write(write)

    @property
    def result(self) -> str | None:
        """The last reply's text."""
        replies = (m for m in reversed(self.messages) if m["role"] == "assistant" and m["content"])
        return next((cast("str", reply["content"]) for reply in replies), None)

    @property
    def last_generation(self) -> GenerationBase | None:
        record = self.existing()
        return record.generations.last() if record else None

    @property
    def summary(self) -> Json:
        record = self.record
        return {
            "id": record.id,
            "result": self.result,
            "message_count": len(self.messages),
            "total_tokens": record.total_tokens,
            "created_at": record.created_at,
            "agent_name": record.agent_name,
            "action_name": record.action_name,
        }
