"""`generate context`."""

import keyword
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import click

from webapp.agentlib import ChatAgent
from webapp.cli._scaffold.names import Name
from webapp.cli._scaffold.rendering import render
from webapp.storage import Base
from webapp.storage.base import snake_case


@dataclass(frozen=True, slots=True)
class Models:
    name: Name

    @classmethod
    def asked_for(cls, name: str) -> Self:
        models = cls(Name.typed(name, "Context"))
        for table in models.tables:
            if table in Base.metadata.tables and Base.metadata.tables[table].info.get("built_in"):
                raise click.UsageError(f"The table {table} is Glassdesk's. Choose another name.")
        return models

    @property
    def tables(self) -> list[str]:
        kinds = ("Context", "Message", "Generation")
        return [f"{snake_case(self.name.stem + kind)}s" for kind in kinds]

    def as_python(self, directory: Path) -> tuple[Path, str]:
        text = render("context.py", name=self.name, table=self.tables[0])
        return directory / f"{self.name.module}.py", text

    def next_step(self) -> str:
        name, attribute = self.name, self.name.snake
        if keyword.iskeyword(attribute) or (
            hasattr(ChatAgent, attribute) and attribute != "conversation"
        ):
            attribute += "_context"
        return (
            f"`glassdesk init`, or first use, creates {', '.join(self.tables)}.\n"
            "In an agent from `generate agent --contextual user`, write:\n\n"
            f"from {name.module} import {name.class_name}\n\n"
            f'    {attribute} = has_context(contextual="user", model={name.class_name})'
        )
