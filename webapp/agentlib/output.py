"""Reads a reply as the pydantic model that the prompt asked for."""

import re

from pydantic import BaseModel, ValidationError

from webapp.agentlib.errors import OutputError
from webapp.agentlib.tool_schemas import validation_problems

_FENCED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)


def parse_output(model: type[BaseModel], text: str) -> BaseModel:
    text = text.strip()
    if not text.startswith(("{", "[")) and (fenced := _FENCED.search(text)):
        text = fenced[1]  # Models that cannot be held to a schema wrap their JSON in Markdown.
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        problems = validation_problems(error)
        raise OutputError(f"The reply does not fit {model.__name__}: {problems}") from None
