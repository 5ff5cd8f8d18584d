"""The OpenAPI document, made from the models that read requests and write responses."""

import functools
import re
from importlib.metadata import version
from typing import Any, Literal, get_args

from flask import Response, request
from pydantic import Field
from pydantic.json_schema import models_json_schema

from webapp.providers.exchange import Json
from webapp.reports.dashboard.filters import STATUSES
from webapp.reports.dashboard.periods import RANGES
from webapp.storage.ledger import CostSource
from webapp.web.access import public
from webapp.web.api import shapes
from webapp.web.api.errors import json_response
from webapp.web.api.gate import bp
from webapp.web.api.parameters import HARMLESS, ChatRequest
from webapp.web.api.records import MAX_PAGE_ROWS, PARAMETERS
from webapp.web.api.shapes import Shape


class Problem(Shape):
    message: str
    type: str
    param: str | None
    code: str


class Error(Shape):
    error: Problem


class Model(Shape):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    name: str
    description: str


class Models(Shape):
    object: Literal["list"]
    data: list[Model]


class Answer(Shape):
    role: Literal["assistant"]
    content: str


class Choice(Shape):
    index: int
    message: Answer
    finish_reason: Literal["stop", "length"]


class Usage(Shape):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[str, int]
    completion_tokens_details: dict[str, int]


class Extras(Shape):
    context_id: int
    trace_id: str
    cost_usd: str | None
    notices: list[str] = Field(description="Such as that a tool was denied, and why.")


class Completion(Shape):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
    glassdesk: Extras


# By the name of the view: its path, what it does, and what it returns.
_ROUTES: dict[str, tuple[str, str, Any]] = {
    "models": ("/models", "List the agents that you may use", Models),
    "model": ("/models/{slug}", "Describe an agent", Model),
    "complete": ("/chat/completions", "Have an agent answer", Completion),
    "contexts": ("/contexts", "List contexts", shapes.Page[shapes.ContextRow]),
    "context": ("/contexts/{context_id}", "Read a context's messages", shapes.ContextDetail),
    "generations": ("/generations", "List calls to models", shapes.Page[shapes.GenerationRow]),
    "generation": ("/generations/{generation_id}", "Read a call", shapes.GenerationDetail),
    "traces": ("/traces", "List turns", shapes.Page[shapes.TraceRow]),
    "trace": ("/traces/{trace_id}", "Read a trace's turns and steps", shapes.TraceDetail),
    "costs": ("/costs", "Add up costs", shapes.Costs),
}
_TEXT: Json = {"type": "string"}
_ID: Json = {"type": "integer", "minimum": 1}
_MEANINGS: dict[str, tuple[str, Json]] = {
    "range": ("A period, in place of from and to.", _TEXT | {"enum": list(RANGES)}),
    "from": ("A date or a time.", _TEXT | {"examples": ["2026-03-01"]}),
    "to": ("A date, which is included, or a time.", _TEXT | {"examples": ["2036-03-01T14:30"]}),
    "tz": ("The time zone of dates. UTC by default.", _TEXT | {"examples": ["Europe/Paris"]}),
    "user": ("A person's name. Only an admin sees other people's rows.", _TEXT),
    "agent": ("An agent's slug.", _TEXT),
    "model": ("A model's name.", _TEXT),
    "status": (f"Any of {', '.join(STATUSES)}, with commas.", _TEXT | {"examples": ["complete"]}),
    "q": ("Words that were said.", _TEXT),
    "tool": ("A tool's name.", _TEXT),
    "context": ("A context's id.", _ID),
    "source": ("Where the cost came from.", _TEXT | {"enum": list(get_args(CostSource))}),
    "cause": ("An error_kind.", _TEXT),
    "purpose": ("Such as reply or title.", _TEXT),
    "rating": ("The owner's thumbs.", _TEXT | {"enum": ["up", "down"]}),
    "sort": ("Such as time or cost. A minus puts the largest first.", _TEXT | {"default": "-time"}),
    "limit": ("Rows on a page.", _ID | {"maximum": MAX_PAGE_ROWS, "default": 50}),
    "after": ("A page's next.", _TEXT),
    "before": ("A page's previous.", _TEXT),
    "branch": ("A message's id, to read the branch that goes on from it.", _ID),
    "until": ("A context's earlier.", _ID),
    "run": ("A trace's next_run.", _ID),
}


def _parameters(view: str, path: str) -> list[Json]:
    numbered = ("context_id", "generation_id")
    found: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": _ID if name in numbered else _TEXT}
        for name in re.findall(r"{(\w+)}", path)
    ]
    for name in PARAMETERS.get(view, ()):
        meaning, schema = _MEANINGS[name]
        found.append({"name": name, "in": "query", "description": meaning, "schema": schema})
    return found


@functools.cache
def _document() -> Json:
    returned = [Error, *(shape for _, _, shape in _ROUTES.values())]
    models: Any = [(ChatRequest, "validation"), *((shape, "serialization") for shape in returned)]
    refs, found = models_json_schema(models, ref_template="#/components/schemas/{model}")
    for name, (values, why) in HARMLESS.items():
        only = {"enum": [*values, None], "description": f"Any other value is refused: {why}."}
        found["$defs"]["ChatRequest"]["properties"][name] = only

    def body(shape: Any, mode: Any = "serialization") -> Json:
        return {"content": {"application/json": {"schema": refs[shape, mode]}}}

    paths: Json = {}
    for view, (path, summary, shape) in _ROUTES.items():
        responses = {
            "200": {"description": "Success.", **body(shape)},
            "default": {"description": "A failure.", **body(Error)},
        }
        operation: Json = {"operationId": view, "summary": summary, "responses": responses}
        operation["parameters"] = _parameters(view, path)
        paths[path] = {"post" if shape is Completion else "get": operation}
    chat = paths["/chat/completions"]["post"]
    chat["requestBody"] = {"required": True, **body(ChatRequest, "validation")}
    chat["parameters"].append({"name": "traceparent", "in": "header", "schema": _TEXT})
    chat["responses"]["200"]["content"]["text/event-stream"] = {}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Glassdesk", "version": version("glassdesk")},
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": found["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


@bp.get("/openapi.json")
@public
def document() -> Response:
    """It is the same on every install, so it needs no key."""
    return json_response(_document() | {"servers": [{"url": f"{request.script_root}/v1"}]})
