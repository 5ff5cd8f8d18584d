"""The body of a chat completion request. What cannot be honoured is refused by its name."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from webapp.providers.exchange import Json
from webapp.providers.text import MAX_DEPTH, is_shallow, parse_json
from webapp.web.api.errors import ApiError, unsupported

MAX_MESSAGES = 20_000
_OWN_TOOLS = "an agent brings its own tools and runs them itself"
_NOT_PASSED_ON = "it cannot be passed on to every agent's model"
# Clients send these unasked. The values listed change nothing, and any other is refused.
HARMLESS: dict[str, tuple[tuple[object, ...], str]] = {
    "n": ((1,), "an agent gives one answer"),
    "tools": (([],), _OWN_TOOLS),
    "functions": (([],), _OWN_TOOLS),
    "function_call": (("auto",), _OWN_TOOLS),
    "parallel_tool_calls": ((True,), _OWN_TOOLS),
    "frequency_penalty": ((0,), _NOT_PASSED_ON),
    "presence_penalty": ((0,), _NOT_PASSED_ON),
    "logit_bias": (({},), _NOT_PASSED_ON),
    "logprobs": ((False,), _NOT_PASSED_ON),
    "top_logprobs": ((0,), _NOT_PASSED_ON),
    "modalities": ((["text"],), "an agent answers in text"),
    "service_tier": (("auto", "default"), _NOT_PASSED_ON),
    "verbosity": (("medium",), _NOT_PASSED_ON),
}
Cap = Annotated[int, Field(ge=1, le=10_000_000)]
Label = Annotated[str, Field(max_length=512)]
Stop = Annotated[str, Field(max_length=1000)]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


class _Echoed(_Fields, extra="ignore"):
    """Clients send replies back as they got them, with fields that say nothing to a model."""


class Image(_Fields):
    url: str = Field(description="A base64 data URL.")
    detail: Literal["auto", "low", "high", "original"] | None = None


class File(_Fields):
    file_data: str = Field(description="Base64, or a base64 data URL.")
    filename: str | None = None


class Part(_Echoed):
    type: Literal["text", "refusal", "image_url", "file"]
    text: str | None = None
    refusal: str | None = None
    image_url: Image | None = None
    file: File | None = None


class Function(_Echoed):
    name: str
    arguments: str


class Call(_Echoed):
    id: str
    function: Function


class Message(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: Label | None = None
    refusal: str | None = None
    tool_calls: list[Call] | None = None
    tool_call_id: str | None = None
    audio: None = None
    function_call: None = None


class StreamOptions(_Fields):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


class NamedSchema(_Fields):
    name: str = "output"
    description: str | None = None
    strict: bool | None = None  # The reply is always checked.
    body: Json = Field(alias="schema")


class ResponseFormat(_Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class ChatRequest(_Fields):
    model: str = Field(description="An agent's slug.", examples=["assistant"])
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    stream: bool = False
    stream_options: StreamOptions | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    max_tokens: Cap | None = None
    max_completion_tokens: Cap | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    response_format: ResponseFormat | None = None
    tool_choice: Literal["auto", "none"] = "auto"
    # Kept with the run.
    user: Label | None = None
    safety_identifier: Label | None = None
    metadata: Annotated[dict[Label, Label], Field(max_length=16)] | None = None
    # These ask OpenAI to keep things. Every request is kept here, and caching is the provider's.
    store: bool | None = None
    prompt_cache_key: Label | None = None


def read_request(body: bytes) -> ChatRequest:
    try:
        fields = parse_json(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"The body is not JSON: {error}", code="invalid_json") from None
    if not isinstance(fields, dict) or not is_shallow(fields):
        message = f"The body must be a JSON object, nested at most {MAX_DEPTH} deep."
        raise ApiError(message, code="invalid_json")
    fields = {name: value for name, value in fields.items() if value is not None}
    for name, (harmless, why) in HARMLESS.items():
        if name in fields and fields.pop(name) not in harmless:
            raise unsupported(name, why)
    try:
        return ChatRequest.model_validate(fields)
    except ValidationError as error:
        raise _refusal(error) from None


def _refusal(error: ValidationError) -> ApiError:
    # A value that may be one of two types fails as both, and the deeper failure is the real one.
    problem: Any = max(error.errors(include_url=False), key=lambda found: len(found["loc"]))
    steps = [s for s in problem["loc"] if isinstance(s, int) or not _is_type_name(s)]
    param = "".join(f"[{s}]" if isinstance(s, int) else f".{s[:100]}" for s in steps)[1:]
    if problem["type"] in ("extra_forbidden", "none_required"):
        return unsupported(param, "agents cannot honour it, so leave it out")
    code = "missing_required_parameter" if problem["type"] == "missing" else "invalid_value"
    return ApiError(f"{param}: {problem['msg']}.", code=code, param=param)


def _is_type_name(step: str) -> bool:
    return step in ("str", "constrained-str") or step.startswith("list[")
