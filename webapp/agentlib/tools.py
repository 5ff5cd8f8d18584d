"""`HasTools`: gathers an agent's tools from templates, methods and other sources."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Self, overload

from webapp.agentlib.base import AgentBase, Declaration, field_values
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.tool_marks import marks_of
from webapp.agentlib.tool_schemas import Tool, declared_tool, method_tool
from webapp.agentlib.tool_templates import compile_template, find_templates, render_template
from webapp.providers.exchange import Json


class ToolSource(Declaration):
    """A declaration that adds tools to `self.tools`."""

    mixin = "HasTools"

    def tools(self, agent: HasTools) -> Iterable[Tool]:
        raise NotImplementedError


class ToolList(Declaration):
    """Reads as all of the agent's schemas. `names` is `None` when it brings no templates."""

    mixin = "HasTools"

    def __init__(self, names: tuple[str, ...] | None) -> None:
        self.names = names

    def check(self, cls: type[AgentBase]) -> None:
        if self.owner is cls:
            for name in self.names or ():
                method_tool(cls, {"name": name, "parameters": {}})

    @overload
    def __get__(self, agent: None, owner: type) -> Self: ...
    @overload
    def __get__(self, agent: HasTools, owner: type) -> list[Json]: ...
    def __get__(self, agent: HasTools | None, owner: type) -> Self | list[Json]:
        return self if agent is None else agent._toolbox().schemas


def has_tools(*names: str) -> ToolList:
    """Offer the tools in these templates or, with no names, in all of the agent's templates."""
    if not all(isinstance(name, str) for name in names):
        raise DeclarationError('has_tools takes the names of templates, as in has_tools("a", "b").')
    return ToolList(names)


class _Toolbox:
    def __init__(self) -> None:
        self.schemas: list[Json] = []
        self.by_name: dict[str, Tool] = {}


class HasTools(AgentBase):
    tools: ClassVar[ToolList] = ToolList(None)
    _method_tools: ClassVar[list[Tool]] = []
    _template_lists: ClassVar[list[ToolList]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if isinstance(cls._members["tools"], list | tuple):
            raise DeclarationError(
                f"{cls.__name__}.tools is made for you. Mark methods with `@tool`, or pass "
                "schemas to `self.prompt(tools=...)`."
            )
        # An override keeps being a tool, and keeps the marks, such as `approval`, that it had.
        marked = {
            name: marks_of(member)
            for base in reversed(cls.__mro__)
            for name, member in vars(base).items()
            if inspect.isfunction(member) and marks_of(member).is_tool
        }
        for name, marks in marked.items():
            library = (b for b in cls.__mro__ if b.__module__.startswith(__package__))
            if any(name in vars(b) and not marks_of(vars(b)[name]).is_tool for b in library):
                raise DeclarationError(f"{cls.__name__}.{name} hides the library's own. Rename it.")
            if inspect.isfunction(method := cls._members[name]):
                vars(method)["__tool_marks__"] = marks_of(method).over(marks)
        cls._method_tools = [declared_tool(cls, n) for n in marked if cls._members[n] is not None]
        members = (member for base in reversed(cls.__mro__) for member in vars(base).values())
        cls._template_lists = [
            m for m in members if isinstance(m, ToolList) and m.names is not None
        ]

    @classmethod
    def check_templates(cls) -> None:
        """Raise `DeclarationError` if a template is missing or cannot be read."""
        for path in cls._template_paths():
            compile_template(path)

    @classmethod
    def _template_paths(cls) -> Iterable[Path]:
        found = (find_templates(cls, d.owner, d.names or ()) for d in cls._template_lists)
        return dict.fromkeys(path for paths in found for path in paths)

    def _template_schemas(self) -> list[Json]:
        values = {"agent": self, **field_values(self)}
        return [render_template(path, values) for path in self._template_paths()]

    def reload_tools(self) -> None:
        """Read the templates, and ask the MCP servers, again."""
        vars(self).pop("_tools", None)

    def _toolbox(self) -> _Toolbox:
        if (known := vars(self).get("_tools")) is not None:
            return known  # type: ignore[no-any-return]
        cls, box = type(self), _Toolbox()
        for schema in self._template_schemas():
            box.schemas.append(schema)
            if schema["type"] == "function":
                box.by_name[schema["name"]] = method_tool(cls, schema)
        # A template's schema stands for a method that is also marked, as for `approval=True`.
        own = [tool for tool in cls._method_tools if tool.name not in box.by_name]
        box.by_name |= {tool.name: tool for tool in own}
        box.schemas += [tool.schema for tool in own]
        for source in cls.declarations(ToolSource):
            for tool in source.tools(self):
                if tool.name in box.by_name:
                    raise DeclarationError(f"{cls.__name__} has two tools named {tool.name!r}.")
                box.by_name[tool.name] = tool
                box.schemas.append(tool.schema)
        vars(self)["_tools"] = box
        return box

    def find_tool(self, schema: Json) -> Tool:
        name = schema["name"]
        if tool := self._toolbox().by_name.get(name):
            return tool
        if self._notices and not hasattr(type(self), name):  # A source could not be reached.
            raise DeclarationError(f"Nothing offers {name!r} now. {' '.join(self._notices)}")
        return super().find_tool(schema)
