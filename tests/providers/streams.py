"""Small responses of our own, and ways to read them."""

import json
import random

from webapp.providers.chat_reader import ChatReader
from webapp.providers.responses_reader import ResponsesReader

DONE = b"data: [DONE]\n\n"
READERS = {"chat": ChatReader, "responses": ResponsesReader}


def sse(*events):
    return b"".join(
        event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode()
        for event in events
    )


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def call(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def usage(sent, made, **fields):
    return {"choices": [], "usage": {"prompt_tokens": sent, "completion_tokens": made, **fields}}


def message_item(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def call_item(call_id="call_1", arguments="{}", name="weather", **fields):
    item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id}
    return {**item, "name": name, "arguments": arguments, **fields}


def reasoning_item(encrypted, **fields):
    item = {"type": "reasoning", "id": "rs_1", "summary": []}
    return {**item, "encrypted_content": encrypted, **fields}


def event(kind, index=None, **fields):
    return {"type": f"response.{kind}", "output_index": index, **fields}


def ending(status="completed", **response):
    return event(status, response={"status": status, **response})


def responses(*items):
    finished = [event("output_item.done", n, item=item) for n, item in enumerate(items)]
    return sse(*finished, ending(output=items))


def answer(text="Done.", api="chat"):
    if api == "responses":
        return responses(message_item(text))
    return sse(delta(content=text), delta("stop"), DONE)


def splits(body):
    """The same response as it might arrive."""
    yield [body]
    yield [body[n : n + 1] for n in range(len(body))]
    chance = random.Random(len(body))
    lines = body.replace(b"\r\n", b"\n")
    for whole in (body, body, lines.replace(b"\n", b"\r\n"), lines.replace(b"\n", b"\r")):
        cuts = sorted(chance.choices(range(len(whole) + 1), k=len(whole) // 40 + 1))
        yield [whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


def read_pieces(pieces, api="chat", stops=()):
    """The completion, having checked that a watcher was shown just its text."""
    reader = READERS[api](stops)
    text = reasoning = ""
    for piece in pieces:
        reader.feed(piece)
        text += reader.text.take()
        reasoning += reader.reasoning.take()
    result = reader.finish()
    assert text + reader.text.take(final=True) == result.text
    assert reasoning + reader.reasoning.take(final=True) == result.reasoning
    return result


def read(*events, api="chat", stops=()):
    """The completion, having checked that it is the same however the bytes are split."""
    first, *others = (read_pieces(pieces, api, stops) for pieces in splits(sse(*events)))
    for other in others:
        assert _comparable(other) == _comparable(first)
    return first


def _comparable(result):
    fields = {name: getattr(result, name) for name in result.__slots__}
    return repr(fields | {"error": type(result.error)})


def calls_of(result):
    return [(each.name, each.arguments) for each in result.tool_calls]
