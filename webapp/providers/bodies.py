"""Writes a request as the JSON body that its provider expects."""

import json
import re
from collections.abc import Iterator

from webapp.providers.exchange import Json, Options, Request
from webapp.providers.history import valid_history
from webapp.providers.presets import Dialect

_CHOICES = {"auto", "required", "none"}
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_NEVER_REASONS = re.compile(r"gpt-[34]|chatgpt|.*-chat\b")
_DEFAULT_BUDGET = 4096


def request_body(request: Request, dialect: Dialect) -> Json:
    write = _responses_body if dialect.api == "responses" else _chat_body
    body = write(request, valid_history(request.messages, dialect), dialect)
    options = request.options
    body |= {"model": dialect.model, "stream": True}
    body |= {"temperature": options.temperature, "top_p": options.top_p}
    return {name: value for name, value in body.items() if value is not None}


def _function(tool: Json) -> Json:
    return {name: value for name, value in tool.items() if name != "type"}


def _effort(options: Options) -> str:
    budget = options.thinking_budget or _DEFAULT_BUDGET
    return "low" if budget <= 2048 else "medium" if budget <= 16384 else "high"


def _format(schema: Json) -> Json:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title", "output"))[:64]
    return {"name": name, "schema": schema, "strict": False}


def _chat_body(request: Request, history: list[Json], dialect: Dialect) -> Json:
    preset, options, instructions = dialect.preset, request.options, request.instructions
    body: Json = {
        "stream_options": {"include_usage": True},
        preset.output_cap: options.max_tokens,
        "stop": options.stop or None,
    }
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": _function(t)} if t["type"] == "function" else t
            for t in request.tools
        ]
        choice = options.tool_choice
        named = {"type": "function", "function": {"name": choice}}
        body["tool_choice"] = choice if choice is None or choice in _CHOICES else named
    if schema := options.output_schema:
        if preset.json_schema:
            body["response_format"] = {"type": "json_schema", "json_schema": _format(schema)}
        else:
            ask = f"Answer with only a JSON object that fits this schema: {json.dumps(schema)}"
            instructions = f"{instructions}\n\n{ask}".lstrip()
    if options.think:
        body |= _chat_thinking(options, dialect)
    system = [{"role": "system", "content": instructions}] if instructions else []
    body["messages"] = system + [
        _chat_reply(message, dialect) if message["role"] == "assistant" else message
        for message in history
    ]
    return body


def _chat_thinking(options: Options, dialect: Dialect) -> Json:
    budget = options.thinking_budget
    match dialect.preset.thinking:
        case "effort" if not _NEVER_REASONS.match(dialect.model):
            return {"reasoning_effort": _effort(options)}
        case "openrouter":
            return {"reasoning": {"max_tokens": budget} if budget else {"enabled": True}}
        case "budget":
            tokens = max(1024, budget or _DEFAULT_BUDGET)
            cap = tokens + (options.max_tokens or _DEFAULT_BUDGET)  # The cap must exceed it.
            return {"thinking": {"type": "enabled", "budget_tokens": tokens}, "max_tokens": cap}
        case "switch":
            return {"thinking": {"type": "enabled"}}
        case "template":
            return {"chat_template_kwargs": {"enable_thinking": True}}
    return {}


def _chat_reply(message: Json, dialect: Dialect) -> Json:
    preset, replay = dialect.preset, getattr(message, "replay", None) or {}
    if not (replay or preset.requires_reasoning or preset.requires_signature):
        return message
    written = {**message, "reasoning_content": ""} if preset.requires_reasoning else dict(message)
    for name, value in replay.get("fields", {}).items():
        if name in ("reasoning_details", "extra_content", *preset.echoes):
            written[name] = value
    if calls := written.get("tool_calls"):
        extras = replay.get("calls", ())
        if preset.requires_signature and not extras and "extra_content" not in written:
            extras = [_NO_SIGNATURE]
        for call, extra in zip(calls, extras, strict=False):
            if extra:
                call["extra_content"] = extra
    return written


def _responses_body(request: Request, history: list[Json], dialect: Dialect) -> Json:
    options = request.options
    body: Json = {
        "instructions": request.instructions or None,
        "input": [item for message in history for item in _items(message)],
        "max_output_tokens": options.max_tokens and max(16, options.max_tokens),  # Its minimum.
        "store": False,
    }
    if not _NEVER_REASONS.match(dialect.model):
        body["include"] = ["reasoning.encrypted_content"]
        if options.think:
            body["reasoning"] = {"effort": _effort(options), "summary": "auto"}
    if request.tools:
        # Responses makes a schema strict unless told not to, and so every parameter required.
        body["tools"] = [
            {"strict": False, **tool} if tool["type"] == "function" else tool
            for tool in request.tools
        ]
        choice = options.tool_choice
        named = {"type": "function", "name": choice}
        body["tool_choice"] = choice if choice is None or choice in _CHOICES else named
    if options.output_schema:
        body["text"] = {"format": {"type": "json_schema", **_format(options.output_schema)}}
    return body


def _items(message: Json) -> Iterator[Json]:
    role, content = message["role"], message["content"]
    if role == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": content,
        }
        return
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]
    made = (getattr(message, "replay", None) or {}).get("items", ())
    if made and len(calls) == sum(item.get("type") == "function_call" for item in made):
        yield from _replayed(made, calls)
        return
    if content:
        parts = content if isinstance(content, str) else [_part(part, role) for part in content]
        yield {"role": role, "content": parts}
    yield from calls


def _replayed(made: list[Json], calls: list[Json]) -> Iterator[Json]:
    """The items as they were made. Reasoning is refused without its body or its next item."""
    waiting: list[Json] = []
    lost = False
    for item in made:
        if item.get("type") == "reasoning":
            if item.get("encrypted_content") or item.get("content"):
                waiting.append(item)
            else:
                lost = True
            continue
        if item.get("type") == "function_call":
            item = {**item, **calls.pop(0), "status": "completed"}
        if lost:  # An id would send the provider looking for the reasoning that came before.
            item = {name: value for name, value in item.items() if name != "id"}
        yield from waiting
        waiting.clear()
        yield item


def _part(part: Json, role: str) -> Json:
    if part["type"] == "image_url":
        return {"type": "input_image", "image_url": part["image_url"]["url"]}
    if part["type"] == "text":
        return {
            "type": "output_text" if role == "assistant" else "input_text",
            "text": part["text"],
        }
    return part
