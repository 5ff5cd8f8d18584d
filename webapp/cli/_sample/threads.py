"""A sample conversation's messages, and the references by which its requests name them."""

from webapp.cli._sample.rows import Tables, document
from webapp.providers.exchange import Json
from webapp.storage import AgentMessage


class Thread:
    """With no `context`, as for a nested agent, messages are kept in the requests themselves."""

    def __init__(self, tables: Tables, context: Json | None = None) -> None:
        self._tables, self.context = tables, context
        self.context_id: int | None = context["id"] if context else None
        self._unstored: list[Json] = []
        self._root: int | None = None
        self.tokens = 0  # What the model has been sent so far.

    def say(self, run: Json, at: int, message: Json, **columns: object) -> Json:
        """Add a message to the active branch, and give its row."""
        if (context := self.context) is None:
            self._unstored.append({"message": message, "replay": None})
            return {"id": None}
        context["message_count"] += 1
        row = self._tables.messages.add(
            created_at=at,
            context_id=context["id"],
            seq=context["message_count"],
            parent_id=context["leaf_id"],
            run_id=run["id"],
            **message,
            **columns,
        )
        if row["tool_calls"]:
            row["tool_calls"] = document(row["tool_calls"])
        self._root = self._root or row["id"]
        context["leaf_id"] = run["leaf_id"] = row["id"]
        return row

    def references(self) -> list[Json]:
        if self.context is None:
            return self._unstored
        table = AgentMessage.__table__.name
        return [{"table": table, "from": self._root, "to": self.context["leaf_id"]}]
