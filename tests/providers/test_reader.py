"""Framing, and what both APIs' readers promise for any input."""

import copy
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.providers import streams
from tests.providers.streams import DONE, delta, read, read_pieces, sse
from webapp.providers import reader
from webapp.providers.bodies import request_body
from webapp.providers.exchange import Message, Request
from webapp.providers.presets import PRESETS, Dialect
from webapp.providers.redaction import without_reasoning
from webapp.providers.text import dump_json

HI = json.dumps(delta("stop", content="Hi")).encode()
OVER_LINES = b"".join(b"data: %s\n" % line for line in HI.split(b" "))


@pytest.mark.parametrize(
    "body",
    [
        b"data:%s\n\n" % HI,
        b"data: %s" % HI,
        b"\xef\xbb\xbfdata: %s\n\n" % HI,
        b": waiting\n\nevent: chunk\nid: 1\nretry: 5\ndata: %s\n\n" % HI,
        b"data:\n\ndata: null\n\ndata: {}\ndata: %s\ndata: [DONE]\n" % HI,
        b"data: %s\n\ndata: [DONE]\n\ndata: rubbish\n\n" % HI,
        b'data: %s\n\ndata: {"usage": {"prom' % HI,
        OVER_LINES,
        OVER_LINES + b"\n",
    ],
)
def test_every_framing_of_an_event_is_read(body):
    result = read(body)

    assert (result.text, result.error) == ("Hi", None)


def test_characters_survive_being_split():
    raw = json.dumps(delta(content="é\u2028東"), ensure_ascii=False)
    pieces = [delta(content=text) for text in ("a\ud83d", "\ude00", "\0b\ud83d")]

    assert read(f"data: {raw}\n\n".encode(), *pieces, DONE).text == "é\u2028東a😀b\ufffd"


@pytest.mark.parametrize("api", streams.READERS)
@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"<!doctype html><title>Sign in</title>", "check the provider's base URL"),
        (b"Ollama is running", "check the provider's base URL"),
        (b'{"status": "ok"}', "check the provider's base URL"),
        (b'{"detail": "No such route"}', "No such route"),
        (b'{"choices": [{"mess', "ended before it was complete"),
        (b"", "ended before it was complete"),
        (b"data: not json\n\n", "could not be read"),
        (b"data: " + b"[" * 2000 + b"\n\n", "could not be read"),
        (b'{"error":' * 1000 + b"1" + b"}" * 1000, "no reason given"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_answer_that_is_no_reply_names_the_cause(api, body, words):
    assert words in str(read(body, api=api).error)


def test_state_nested_too_deeply_to_store_is_refused():
    deep = b'{"a":' * 1000 + b"1" + b"}" * 1000

    result = read_pieces([sse(delta("stop", extra_content="X")).replace(b'"X"', deep)])

    assert "nested too deeply" in str(result.error)
    assert result.replay == result.raw == {}


def test_an_endless_response_is_given_up(monkeypatch):
    monkeypatch.setattr(reader, "MAX_RESPONSE_BYTES", 1000)

    assert "larger than" in str(read_pieces([sse(delta(content="word"))] * 100).error)


@given(st.lists(st.text("ab😀", max_size=4), max_size=8), st.text("ab😀", min_size=1, max_size=3))
def test_text_ends_at_a_stop_sequence_wherever_it_is_split(pieces, stop):
    events = [sse(delta(content=piece)) for piece in pieces]

    assert read_pieces([*events, DONE], stops=[stop]).text == "".join(pieces).partition(stop)[0]


SAMPLES = {
    "chat": [
        delta(reasoning="a", reasoning_details=[{"type": "reasoning.text", "text": "a"}]),
        delta(content=[{"type": "thinking", "thinking": [{"text": "b"}]}, {"text": "<think>"}]),
        delta(content="c</think>d", extra_content={"google": {}}) | {"model": "m"},
        streams.call("f", '{"a":', id="1", index=0, extra_content={"google": {"s": "x"}}),
        streams.call(None, "1}", index=0),
        delta("tool_calls"),
        streams.usage(5, 5, cost=0.1, is_byok=True, prompt_tokens_details={"cached_tokens": 1}),
        {"error": {"message": "m", "code": 500, "metadata": {"raw": "r"}}},
    ],
    "responses": [
        streams.event("created", response={"model": "m"}),
        streams.event("output_item.done", 0, item=streams.reasoning_item("e")),
        streams.event("output_text.delta", 1, delta="a"),
        streams.event("output_item.done", 1, item=streams.message_item("a")),
        streams.event("output_item.added", 2, item=streams.call_item(arguments="")),
        streams.event("function_call_arguments.delta", 2, delta="{}"),
        streams.ending(output=[streams.call_item()], usage={"input_tokens": 5}),
    ],
}
ODD = [None, True, 0, -1, 1e308, 10**30, float("nan"), "", "x", "\0\ud83d", [], [1], [{}], {}]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(events, chance):
    events = copy.deepcopy([event for event in events if chance.random() < 0.85] or events)
    for _ in range(chance.randint(1, 3)):
        holder, key = chance.choice(list(places(events)))
        holder[key] = copy.deepcopy(chance.choice([*ODD, {key: 1}]))
    body = bytearray(sse(*events))
    if chance.random() < 0.2:
        body[chance.randrange(len(body))] = chance.randrange(256)
    return bytes(body[: chance.randrange(len(body))] if chance.random() < 0.2 else body)


@pytest.mark.parametrize("api", SAMPLES)
def test_a_damaged_stream_gives_a_clear_error_or_a_reply_that_can_be_stored_and_sent_back(api):
    chance, outcomes = random.Random(7), set()
    for _ in range(1500):
        body = damaged(SAMPLES[api], chance)
        cut = chance.randint(0, len(body))

        result = read_pieces([body[:cut], body[cut:]], api)

        outcomes.add(result.error and result.error.kind)
        shown = [result.text, result.reasoning, str(result.error), result.model or ""]
        assert b"\0" not in "".join(shown).encode()
        assert dump_json(without_reasoning([result.raw, result.replay]))
        if result.usage:
            assert result.usage.cached_tokens <= result.usage.input_tokens < 2**31
        if result.error:
            assert str(result.error).endswith(result.error.advice)
            continue
        calls = [{"id": c.id, "function": {"name": c.name}} for c in result.tool_calls]
        reply = Message(role="assistant", content=result.text, tool_calls=calls)
        reply.replay = {"origin": "here", **result.replay}
        dialect = Dialect(PRESETS["openrouter"], api, "m", "here")
        assert dump_json(request_body(Request([reply]), dialect))
    assert {None, "unavailable"} <= outcomes


@given(st.sampled_from(list(streams.READERS)), st.lists(st.binary(max_size=40), max_size=5))
def test_random_bytes_are_an_error(api, pieces):
    assert read_pieces(pieces, api).error
