"""`generate agent`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import click

from webapp import agentlib
from webapp.agentlib import ChatAgent, manifest
from webapp.agents.registry import BUILT_IN
from webapp.cli._scaffold.names import Name, identifier
from webapp.cli._scaffold.rendering import bracketed, render
from webapp.storage.base import slug_of, snake_case

# Names in the generated class's body, which a field or a context of that name would hide.
_USED = {"action", "has_context", "has_tools", "tool", "tool_description", "count_words"}
_USED |= {"str", "int", "dict"}


@dataclass(frozen=True, slots=True)
class Agent:
    name: Name
    context: bool
    context_name: str | None
    contextual: str | bool | None
    tools: bool
    streaming: bool

    @classmethod
    def asked_for(
        cls,
        name: str,
        context: bool,
        context_name: str | None,
        contextual: str | None,
        tools: bool,
        streaming: bool,
    ) -> Self:
        context = context or context_name is not None or contextual is not None
        if context_name is not None:
            context_name = _member(context_name, "--context-name", {"context", "conversation"})
        subject: str | bool | None = None
        if contextual is not None and contextual.lower() == "false":
            subject = False
        elif contextual is not None and contextual.lower() not in ("none", "nil"):
            subject = _member(contextual, "--contextual", {"user"})
        if subject and subject == context_name:
            raise click.UsageError("Give --context-name and --contextual different names.")
        return cls(Name.typed(name, "Agent"), context, context_name, subject, tools, streaming)

    @property
    def shares_a_built_in_name(self) -> bool:
        return slug_of(self.name.class_name) in {agent.slug for agent in BUILT_IN}

    @property
    def slug(self) -> str:
        return ("my-" if self.shares_a_built_in_name else "") + slug_of(self.name.class_name)

    def as_python(self, directory: Path) -> tuple[Path, str]:
        if hasattr(agentlib, self.name.class_name):
            raise click.UsageError(f"{self.name.class_name} is the library's. Choose another name.")
        self._refuse_twin(directory / f"{self.slug}.agent.md")
        bases, imports = ["ChatAgent"], []
        if self.context:
            bases = ["ApplicationAgent", "HasContext"]
            bases += ["HasTools"] * self.tools + ["StreamsToolUpdates"] * self.streaming
            imports += ["Prompt", "action", "has_context"]
        if self.contextual:
            imports.append("User" if self.contextual == "user" else "Record")
        # Under a built-in agent's name, `has_tools()` would find that agent's templates too.
        discovers = self.tools and not self.shares_a_built_in_name
        imports += ["has_tools"] * discovers + ["tool"] * self.tools
        imports += ["tool_description"] * (self.tools and self.streaming)
        imported = bracketed(sorted(bases + imports), "from webapp.agentlib import ")
        if "\n" not in imported:
            imported = imported.replace("(", "").replace(")", "")
        text = render("agent.py", agent=self, bases=bases, imported=imported, discovers=discovers)
        return directory / f"{self.name.module}.py", text

    def as_manifest(self, directory: Path, preset: str) -> tuple[Path, str]:
        self._refuse_twin(directory / f"{self.name.module}.py")
        text = render(f"presets/{preset}.agent.md", agent=self)
        if manifest.validate(text, base=ChatAgent):
            raise click.UsageError(
                "A manifest is for the chat, where the conversation is the user's. Use "
                "--contextual user, or leave out --manifest."
            )
        return directory / f"{self.slug}.agent.md", text

    def _refuse_twin(self, other: Path) -> None:
        if other.exists():
            raise click.ClickException(
                f"{other} already defines this agent. Choose another name, or remove that file."
            )

    def next_step(self, is_manifest: bool) -> str:
        if self.context and not is_manifest:
            field = f"{self.contextual}=..." if self.contextual else ""
            return (
                f'Call it from your code: {self.name.class_name}({field}).answer("Hi").generate()\n'
                "For an agent in the chat, which keeps its own history, leave out --context."
            )
        step = f"It is in the chat as {self.slug!r} once `glassdesk serve` starts or reloads."
        if is_manifest and self.tools:
            step += "\nIts example tool has no code yet: subclass the agent in Python to write it."
        return step


def _member(typed: str, option: str, allowed: set[str]) -> str:
    name = identifier(snake_case(typed), f"the {option}")
    if name not in allowed and (hasattr(ChatAgent, name) or name in _USED):
        raise click.UsageError(f"An agent already has a {name!r}. Choose another {option}.")
    return name
