"""What an agent that was built from a manifest does."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel

from webapp.agentlib.application import ApplicationAgent, action
from webapp.agentlib.base import field_values
from webapp.agentlib.chat import ChatAgent
from webapp.agentlib.context import HasContext
from webapp.agentlib.instructions import Template
from webapp.agentlib.manifest.definition import Manifest
from webapp.agentlib.manifest.handlebars import HandlebarsTemplate, joined, plain
from webapp.agentlib.prompt import Prompt
from webapp.agentlib.tool_marks import default_description
from webapp.agentlib.tool_schemas import ArgumentError, Tool, method_tool, normalized
from webapp.agentlib.tools import HasTools, ToolSource
from webapp.providers.exchange import Json

MESSAGE = "message"


class ManifestTools(ToolSource):
    def __init__(self, tools: Iterable[Json]) -> None:
        offered = ("name", "description", "inputSchema")
        self.schemas = [normalized({k: tool[k] for k in offered if k in tool}) for tool in tools]

    def tools(self, agent: HasTools) -> Iterable[Tool]:
        return [method_tool(type(agent), schema) for schema in self.schemas]


def unwritten(name: str) -> Callable[..., Any]:
    def tool(self: object, /, **arguments: Any) -> Any:
        raise NotImplementedError(
            f"The tool {name} has no code yet. Subclass {type(self).__name__} and write "
            f"`def {name}(self, ...)`."
        )

    tool.__name__ = tool.__qualname__ = name
    return tool


class _Filled(Template):
    """Instructions that are filled in already, and still count as their template's version."""

    text = ""

    def render(self, fields: Mapping[str, Any]) -> str:
        return self.text


class ManifestAgent(ApplicationAgent, HasTools):
    """The base of every class that `load_agent` returns."""

    manifest: ClassVar[Manifest]
    output_model: ClassVar[type[BaseModel] | None] = None
    _inputs: ClassVar[Mapping[str, str]] = {}  # Each input, and the field that holds it.
    _check_inputs: ClassVar[Callable[[Json], Json]]

    def __init_subclass__(cls) -> None:
        own, documented = set(vars(cls)), bool(cls.__doc__)
        super().__init_subclass__()
        # A chat agent takes these from its class's name and docstring, unless it is told.
        for name in ("title", "description") if issubclass(cls, ChatAgent) else ():
            wanted = name not in own and not (name == "description" and documented)
            if wanted and getattr(cls.manifest, name):
                setattr(cls, name, getattr(cls.manifest, name))
        # The manifest's schema stands for a method that is also marked, as for `approval=True`.
        listed = {tool["name"].replace("-", "_") for tool in cls.manifest.tools}
        cls._method_tools = [tool for tool in cls._method_tools if tool.name not in listed]

    def __post_init__(self) -> None:
        if inherited := getattr(super(), "__post_init__", None):
            inherited()
        values = {name: getattr(self, field) for name, field in self._inputs.items()}
        try:
            type(self)._check_inputs({n: plain(v) for n, v in values.items() if v is not None})
        except ArgumentError as error:
            raise ValueError(f"{type(self).__name__}'s inputs do not fit: {error}") from None

    @action
    def answer(self, message: str | None = None) -> Prompt[Any]:
        """With no message, the last `user` part of the instructions is sent, or all of them."""
        fields = field_values(self)
        message = fields.get(MESSAGE) if message is None else message
        instructions = self.instructions
        if isinstance(instructions, HandlebarsTemplate):
            parts = instructions.parts({**fields, MESSAGE: message})
            role, last = parts[-1] if parts else (None, "")
            if message is None and role in ("user", ""):
                message = parts.pop()[1]
            elif role == "user" and last == (message or "").strip():
                parts.pop()
            instructions = _Filled(instructions)
            instructions.text = joined(parts)
        contexts = self.contexts if isinstance(self, HasContext) else []
        return self.prompt(
            message,
            history=contexts[0].messages if contexts else (),
            tools=self.tools,
            instructions=instructions,
            output=self.output_model,
        )

    def resume(
        self, run_id: int, decisions: Mapping[int, bool], *, output: type[BaseModel] | None = None
    ) -> Prompt[Any]:
        # The manifest's model is in no module, so a run cannot find it again by name.
        try:
            return super().resume(run_id, decisions, output=output)  # type: ignore[arg-type]
        except LookupError:
            if output or not self.output_model:
                raise
            return super().resume(run_id, decisions, output=self.output_model)

    def describe_call(self, tool: Tool, arguments: Json) -> str | None:
        described = super().describe_call(tool, arguments)
        if described is None and any(
            n == "streams_tool_updates" for n, _ in self.manifest.concerns
        ):
            return default_description(tool.name, arguments)
        return described
