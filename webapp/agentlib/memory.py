"""`HasMemory`: notes about a subject, which agents write and read through two tools."""

from collections.abc import Iterable
from typing import Annotated, Self, overload

from pydantic import Field

from webapp.agentlib.base import AgentBase
from webapp.agentlib.context import HasContext
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.tool_marks import tool_description
from webapp.agentlib.tool_schemas import Tool, declared_tool
from webapp.agentlib.tools import HasTools, ToolSource
from webapp.providers.exchange import Json
from webapp.storage import AgentMemory

_TOOLS = ("save_memory", "recall_memory")
_NO_SUBJECT = "There is nobody to keep notes about in this conversation."


class MemoryDeclaration(ToolSource):
    mixin = "HasMemory"

    def __init__(self, scope: str) -> None:
        self.scope = scope

    def check(self, cls: type[AgentBase]) -> None:
        if len(cls.declarations(MemoryDeclaration)) > 1:
            raise DeclarationError(
                f"{cls.__name__} declares two memories. Keep one, and reach other scopes with "
                "AgentMemory.of(subject, scope=...)."
            )

    def tools(self, agent: HasTools) -> Iterable[Tool]:
        return [declared_tool(type(agent), name) for name in _TOOLS]

    @overload
    def __get__(self, agent: None, owner: type) -> Self: ...
    @overload
    def __get__(self, agent: HasMemory, owner: type) -> AgentMemory | None: ...
    def __get__(self, agent: HasMemory | None, owner: type) -> Self | AgentMemory | None:
        if agent is None:
            return self
        subject = agent.memory_subject
        return None if subject is None else AgentMemory.of(subject, self.scope)


def has_memory(scope: str = "default") -> MemoryDeclaration:
    return MemoryDeclaration(scope)


class HasMemory(HasTools):
    @classmethod
    def tool_definitions(cls) -> list[Json]:
        return [declared_tool(cls, name).schema for name in _TOOLS]

    @property
    def memory_subject(self) -> object:
        """The `memorable` field, or else what the first context hangs off."""
        if (memorable := getattr(self, "memorable", None)) is not None:
            return memorable
        contexts = self.contexts if isinstance(self, HasContext) else []
        return contexts[0].contextable if contexts else None

    def _declared_memory(self) -> AgentMemory | None:
        declared = self.declarations(MemoryDeclaration)
        return getattr(self, declared[0].name) if declared else None

    @tool_description("Saving a note...")
    def save_memory(
        self,
        content: Annotated[str, "One fact, as a short sentence"],
        category: Annotated[str | None, "A word to file it under, such as preference"] = None,
    ) -> Json:
        """Save a lasting fact or preference, so that later conversations can recall it."""
        if (memory := self._declared_memory()) is None:
            return {"error": _NO_SUBJECT}
        try:
            entry = memory.remember(content, category, type(self).__name__)
        except ValueError as error:
            return {"error": str(error)}
        return {"saved": True, "id": entry.id, "content": entry.content}

    @tool_description("Reading notes...")
    def recall_memory(
        self,
        category: Annotated[str | None, "Leave this out to read every note"] = None,
        limit: Annotated[int, Field(ge=1, le=200)] = 20,
    ) -> Json:
        """Read the notes saved in earlier conversations, newest first."""
        if (memory := self._declared_memory()) is None:
            return {"error": _NO_SUBJECT}
        entries = [
            {
                "content": entry.content,
                "category": entry.category,
                "source_agent": entry.source_agent,
                "created_at": entry.created_at.isoformat(timespec="seconds"),
            }
            for entry in memory.recall(category, limit)
        ]
        return {"count": len(entries), "entries": entries}
