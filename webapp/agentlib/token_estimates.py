"""Token counts for a call whose usage is not known yet, or never will be."""

from dataclasses import replace

from webapp.providers.exchange import Completion, Json, Request, Usage
from webapp.providers.text import dump_json, estimate_tokens

_IMAGE_TOKENS = 1000


def message_tokens(message: Json) -> int:
    content = message.get("content") or ""
    if isinstance(content, str):
        tokens = estimate_tokens(content)
    else:
        tokens = sum(estimate_tokens(p["text"]) if "text" in p else _IMAGE_TOKENS for p in content)
    if calls := message.get("tool_calls"):
        tokens += len(dump_json(calls)) // 4
    return tokens + 4


def request_tokens(request: Request) -> int:
    fixed = estimate_tokens(request.instructions) + len(dump_json(request.tools)) // 4
    return fixed + sum(map(message_tokens, request.messages))


def with_output_estimated(known: Usage, reply: Completion) -> Usage:
    thought = max(known.reasoning_tokens, estimate_tokens(reply.reasoning))
    written = [reply.text, reply.refusal or "", *(call.raw_arguments for call in reply.tool_calls)]
    output = max(known.output_tokens, thought + estimate_tokens("".join(written)))
    return replace(known, output_tokens=output, reasoning_tokens=thought)
