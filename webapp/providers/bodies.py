"""Writes a request as the JSON body that its provider expects."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from webapp.providers.exchange import Json, Options, Request
from webapp.providers.history import valid_history
from webapp.providers.presets import Dialect
from webapp.providers.text import clean

_CHOICES = {"auto", "required", "none"}
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# OpenAI and Anthropic refuse these settings together with a request to think.
_NO_SAMPLING: Json = {"temperature": None, "top_p": None}
_DEFAULT_BUDGET = 4096
_MAX_STOPS = 4  # OpenAI's limit. The reader ends the text at any of them, sent or not.
# OpenAI's Chat Completions refuses tools from these while they reason, which the last do unasked.
_TOOLS_OR_REASONING = re.compile(r"gpt-(5\.[4-9]|[6-9])")
_TOLD_NOT_TO_REASON = re.compile(r"gpt-5\.[6-9]")


def request_body(request: Request, dialect: Dialect) -> Json:
    write = _responses_body if dialect.api == "responses" else _chat_body
    request = _with_schema_asked_for(_with_choice_enforced(request, dialect), dialect)
    options = request.options
    body = {"model": dialect.model, "temperature": options.temperature, "top_p": options.top_p}
    body |= write(request, valid_history(request.messages, dialect), dialect)
    return {name: value for name, value in body.items() if value is not None} | {"stream": True}


def _with_choice_enforced(request: Request, dialect: Dialect) -> Request:
    """A provider that would ignore the choice is offered only the tools that it may call."""
    obeyed, choice, tools = dialect.preset.tool_choices, request.options.tool_choice, request.tools
    if obeyed == "all" or choice in (None, "auto"):
        return request
    if choice != "required":
        tools = [tool for tool in tools if choice != "none" and tool.get("name") == choice]
    options = replace(request.options, tool_choice="required" if obeyed == "required" else None)
    return replace(request, tools=tools, options=options)


def _with_schema_asked_for(request: Request, dialect: Dialect) -> Request:
    schema, held = request.options.output_schema, dialect.preset.json_schema
    if not schema or held == "always" or (held == "without tools" and not request.tools):
        return request
    ask = f"Answer with only a JSON object that fits this schema: {json.dumps(schema)}"
    instructions = f"{request.instructions}\n\n{ask}".lstrip()
    options = replace(request.options, output_schema=None)
    return replace(request, instructions=instructions, options=options)


def _function(tool: Json) -> Json:
    return {name: value for name, value in tool.items() if name != "type"}


def _effort(options: Options) -> str:
    budget = options.thinking_budget or _DEFAULT_BUDGET
    return "low" if budget <= 2048 else "medium" if budget <= 16384 else "high"


def _format(schema: Json) -> Json:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title", "output"))[:64]
    return {"name": name, "schema": schema, "strict": False}


def _is_openai(dialect: Dialect) -> bool:
    return dialect.preset.name in ("openai", "azure")


def _chat_body(request: Request, history: list[Json], dialect: Dialect) -> Json:
    preset, options = dialect.preset, request.options
    body: Json = {"stream_options": {"include_usage": True}, preset.output_cap: options.max_tokens}
    if options.stop and not (_is_openai(dialect) and dialect.can_think):
        body["stop"] = options.stop[:_MAX_STOPS]
    if request.tools:
        body["tools"] = [
            {"type": "function", "function": _function(t)} if t["type"] == "function" else t
            for t in request.tools
        ]
        choice = options.tool_choice
        named = {"type": "function", "function": {"name": choice}}
        body["tool_choice"] = choice if choice is None or choice in _CHOICES else named
    if schema := options.output_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": _format(schema)}
    body |= _chat_thinking(request, history, dialect)
    messages = [{"role": "system", "content": request.instructions}] if request.instructions else []
    messages += [_chat_reply(m, dialect) if m["role"] == "assistant" else m for m in history]
    if preset.alternates and len(messages) > 1 and messages[1]["role"] == "system":
        first, second = messages[:2]
        messages[:2] = [{**first, "content": f"{first['content']}\n\n{second['content']}"}]
    return body | {"messages": messages}


def _chat_thinking(request: Request, history: list[Json], dialect: Dialect) -> Json:
    options, how = request.options, dialect.preset.thinking
    forced = bool(request.tools) and options.tool_choice not in (None, "auto", "none")
    if how == "switch" and forced:  # DeepSeek thinks unasked, and then refuses a forced call.
        return {"thinking": {"type": "disabled"}}
    if request.tools and _is_openai(dialect) and _TOOLS_OR_REASONING.match(dialect.model):
        return {"reasoning_effort": "none"} if _TOLD_NOT_TO_REASON.match(dialect.model) else {}
    if not (options.think and dialect.can_think):
        return {}
    budget = options.thinking_budget
    match how:
        case "effort":
            sampling = _NO_SAMPLING if _is_openai(dialect) else {}
            return {"reasoning_effort": _effort(options), **sampling}
        case "high":
            return {"reasoning_effort": "high"}
        case "openrouter":
            return {"reasoning": {"max_tokens": budget} if budget else {"enabled": True}}
        case "switch":
            return {"thinking": {"type": "enabled"}}
        case "template":
            return {"chat_template_kwargs": {"enable_thinking": True}}
        case "budget":
            # To think after a call, Claude needs its earlier thinking, which this API withholds.
            if forced or history[-1]["role"] == "tool":
                return {}
            tokens = max(1024, budget or _DEFAULT_BUDGET)
            cap = tokens + (options.max_tokens or _DEFAULT_BUDGET)  # The cap must exceed it.
            thinking = {"type": "enabled", "budget_tokens": tokens}
            return {"thinking": thinking, "max_tokens": cap, **_NO_SAMPLING}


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
        if preset.requires_signature and written["content"] is None:
            del written["content"]  # The form that Gemini is known to take.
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
    if re.match(dialect.preset.encrypters, dialect.model):
        body["include"] = ["reasoning.encrypted_content"]
    if options.think and dialect.can_think:
        body["reasoning"] = {"effort": _effort(options), "summary": "auto"}
        body |= _NO_SAMPLING if _is_openai(dialect) else {}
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
    parts = [_part(part, role) for part in content] if isinstance(content, list) else content
    if role == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": parts}
        return
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]
    made = (getattr(message, "replay", None) or {}).get("items", ())
    if made and _still_say(made, content or "", len(calls)):
        yield from _replayed(made, calls)
        return
    if content:
        yield {"role": role, "content": parts}
    yield from calls


def _still_say(made: list[Json], content: object, calls: int) -> bool:
    """False once the message has been edited, or cut at a stop sequence."""
    said = (item.get("content") or () for item in made if item.get("type") == "message")
    text = clean("".join(part.get("text") or "" for parts in said for part in parts))
    same_text = isinstance(content, str) and text.strip() == content.strip()
    return same_text and calls == sum(item.get("type") == "function_call" for item in made)


def _replayed(made: list[Json], calls: list[Json]) -> Iterator[Json]:
    """The items as they were made. Reasoning is refused without its body or its next item."""
    waiting: list[Json] = []
    lost = False
    for item in made:
        if item.get("type") == "reasoning":
            if item.get("encrypted_content") or item.get("content"):
                # OpenAI sends a `status` here that it will not take back.
                waiting.append({k: v for k, v in item.items() if k != "status" and v is not None})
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
