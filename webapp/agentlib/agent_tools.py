"""One agent's action as another's tool. Its spans and its cost nest under the call."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from webapp.agentlib.base import AgentBase, missing_field
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.prompt import Prompt
from webapp.agentlib.tool_marks import Description, Marks, check_seconds, marks_of
from webapp.agentlib.tool_schemas import Tool, normalized, signature_schema
from webapp.agentlib.tools import HasTools, ToolSource
from webapp.providers.exchange import Json

# These say where the calling turn is shown and stored, which is not the nested agent's affair.
_NOT_PASSED_ON = {"stream_id", "chat_id"}


class AgentTool(ToolSource):
    def __init__(
        self, agent: type[AgentBase], action: str, summary: str | None, marks: Marks
    ) -> None:
        self.agent, self.action, self.summary, self.marks = agent, action, summary, marks

    def check(self, cls: type[AgentBase]) -> None:
        where, inner = f"{cls.__name__}.{self.name}", self.agent
        members = inner._members.items()
        asks = [
            n for n, m in members if marks_of(m).approval or getattr(m, "approval", False) is True
        ]
        if asks:
            raise DeclarationError(
                f"{where}: {inner.__name__}.{asks[0]} needs approval, so that agent cannot be "
                f"a tool. Move {asks[0]} to {cls.__name__}."
            )
        if field := missing_field(inner, cls):
            raise DeclarationError(
                f"{where}: {inner.__name__} needs {field!r}. Add that field to "
                f"{cls.__name__}, which passes on the fields that they share."
            )
        self._tool = self._build()

    @property
    def approval(self) -> bool:
        return self.marks.approval

    def _build(self) -> Tool:
        method = getattr(self.agent, self.action)
        parameters, check = signature_schema(inspect.unwrap(method))
        summary = (
            self.summary or inspect.getdoc(method) or inspect.cleandoc(self.agent.__doc__ or "")
        )
        schema = normalized({"name": self.name, "description": summary, "parameters": parameters})
        return Tool(schema, self._run, check, self.marks)

    def _run(self, outer: AgentBase, arguments: Json) -> Any:
        shared = set(outer.field_names()).intersection(self.agent.field_names()) - _NOT_PASSED_ON
        inner = self.agent(**{name: getattr(outer, name) for name in shared})
        reply = getattr(inner, self.action)(**arguments).generate()
        return reply.output if reply.status == "complete" else {"error": "The agent was stopped."}

    def tools(self, agent: HasTools) -> Iterable[Tool]:
        return [self._tool]


def agent_tool(
    action: Callable[..., Prompt[Any]],
    *,
    description: str | None = None,
    status: Description | None = None,
    approval: bool = False,
    timeout: float | None = None,
) -> AgentTool:
    """Offer `OtherAgent.action`. `description` is for the model, and `status` for the watcher."""
    if (agent := getattr(action, "__agent__", None)) is None:
        raise DeclarationError("agent_tool takes an @action, as in agent_tool(OtherAgent.answer).")
    check_seconds("A tool's timeout", timeout)
    status = status or f"Asking {agent.slug}..."
    marks = Marks(approval=approval, timeout=timeout, described=True, description=status)
    return AgentTool(agent, action.__name__, description, marks)
