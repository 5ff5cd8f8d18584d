"""Reads the values that both APIs share: text, token counts and a call's arguments."""

import json
from decimal import Decimal
from typing import Any

from webapp.providers.exchange import Completion, Json, ToolCall, Usage
from webapp.providers.text import clean, clean_all, is_shallow

_MAX_COUNT = 2**31 - 1
_CACHED = (
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "cached_tokens",
    "num_cached_tokens",
)


def string(value: object) -> str:
    """A field that must be text if it is there at all."""
    if value is None or isinstance(value, str):
        return value or ""
    raise TypeError(f"expected text, got {type(value).__name__}")


def read_usage(usage: Json, completion: Completion) -> None:
    """Count each token once, whichever names and totals the provider uses."""
    sent = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    made = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    input_tokens = _count(usage, "prompt_tokens", "input_tokens")
    output_tokens = _count(usage, "completion_tokens", "output_tokens")
    reasoning = _count(made, "reasoning_tokens") or _count(usage, "reasoning_tokens")
    cached = _count(sent, "cached_tokens") or _count(usage, *_CACHED)
    written = _count(sent, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
    uncounted = _count(usage, "total_tokens") - input_tokens - output_tokens
    if uncounted == _count(sent, "audio_tokens"):  # Mistral leaves audio out of the input count.
        input_tokens += uncounted
    elif uncounted > 0:  # Gemini and xAI leave thinking out of the output count.
        output_tokens += uncounted
        reasoning = reasoning or uncounted
    if input_tokens or output_tokens:  # Some servers send zeros when they did not count.
        cached = min(cached, input_tokens)
        written = min(written, input_tokens - cached)
        completion.usage = Usage(input_tokens, output_tokens, cached, written, reasoning)
    if (cost := _dollars(usage.get("cost"))) is not None:
        if usage.get("is_byok"):
            cost += _dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
        completion.reported_cost = cost


def _count(fields: Json, *names: str) -> int:
    for name in names:
        if isinstance(value := fields.get(name), int | float) and 0 < value <= _MAX_COUNT:
            return int(value)
    return 0


def _dollars(value: object) -> Decimal | None:
    if isinstance(value, dict):  # Perplexity itemises it.
        value = value.get("total_cost")
    is_amount = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e6
    return Decimal(str(value)) if is_amount else None


def tool_call(call_id: str, name: str, raw: str, *, cut_short: bool) -> ToolCall:
    """Empty arguments mean none, unless the reply was cut off before they began."""
    raw = clean(raw)
    try:
        arguments = _exact_json(raw) if raw.strip() or cut_short else None
        if isinstance(arguments, str):  # Some models encode the object twice.
            arguments = _exact_json(arguments)
        arguments = {} if arguments is None else arguments
    except ValueError, RecursionError:
        arguments = None
    usable = isinstance(arguments, dict) and is_shallow(arguments)
    return ToolCall(clean(call_id), clean(name), clean_all(arguments) if usable else None, raw)


def _exact_json(text: str) -> Any:
    """Unlike orjson, this keeps long integers whole. `int` refuses NaN and Infinity."""
    return json.loads(text, parse_constant=int, strict=False)
