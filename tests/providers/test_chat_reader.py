import json
from decimal import Decimal

import pytest

from tests.providers.streams import DONE, call, calls_of, delta, read, usage
from webapp.providers.exchange import Usage

PARIS, ROME = '{"city": "Paris"}', '{"city": "Rome"}'
ONE = [("weather", {"city": "Paris"})]
TWO = [*ONE, ("weather", {"city": "Rome"})]
CALLS = {
    "interleaved by index": (
        [
            call("weather", PARIS[:5], index=0, id="a"),
            call("weather", ROME[:5], index=1, id="b"),
            call(None, PARIS[5:], index=0),
            call(None, ROME[5:], index=1),
        ],
        TWO,
    ),
    "counted from one": ([call("weather", "", index=1, id="a"), call("", PARIS, index=1)], ONE),
    "with no index": ([call("weather", PARIS, id="a"), call("weather", ROME, id="b")], TWO),
    "with no index or id": ([call("weather", PARIS, id=""), call("weather", ROME, id="")], TWO),
    "all at index zero": (
        [call("weather", PARIS, index=0, id="a"), call("weather", ROME, index=0, id="b")],
        TWO,
    ),
    "sharing an id": ([call("weather", PARIS, id="a"), call("weather", ROME, id="a")], TWO),
    "repeating the name": (
        [call("weather", PARIS[:5], index=0, id="a"), call("weather", PARIS[5:], index=0, id="a")],
        ONE,
    ),
    "with a new id for each piece": (
        [call("weather", PARIS[:5], index=0, id="a"), call(None, PARIS[5:], index=0, id="b")],
        ONE,
    ),
    "with the name in pieces": ([call("wea", index=0), call("ther", PARIS, index=0)], ONE),
    "sent again at the end": (
        [
            call("weather", PARIS[:5], index=0, id="a"),
            call(None, PARIS[5:], index=0),
            call("weather", PARIS, index=0, id="a"),
        ],
        ONE,
    ),
    "after a placeholder": ([call("weather", "{}", index=0), call(None, PARIS, index=0)], ONE),
    "as an object": ([call("weather", {"city": "Paris"})], ONE),
    "encoded twice": ([call("weather", json.dumps(PARIS))], ONE),
    "with empty arguments": ([call("now", "")], [("now", {})]),
    "with null arguments": ([call("now", "null")], [("now", {})]),
    "with a long number": ([call("add", f'{{"n": {10**30}}}')], [("add", {"n": 10**30})]),
    "with a list for arguments": ([call("add", "[1]")], [("add", None)]),
    "with NaN": ([call("add", '{"n": NaN}')], [("add", None)]),
    "nested without end": ([call("add", '{"n":' * 70 + "1" + "}" * 70)], [("add", None)]),
}


@pytest.mark.parametrize(("events", "expected"), CALLS.values(), ids=CALLS)
def test_calls_are_read_as_the_model_meant_them(events, expected):
    assert calls_of(read(*events, delta("stop"), DONE)) == expected


@pytest.mark.parametrize("arguments", ["", '{"city": "Par'])
@pytest.mark.parametrize(
    "choice",
    [
        {"finish_reason": "length"},
        {"finish_reason": "tool_calls", "native_finish_reason": "length"},
    ],
)
def test_only_the_call_that_was_cut_off_is_unusable(arguments, choice):
    result = read(
        call("now", "", index=0), call("weather", arguments, index=1), {"choices": [choice]}
    )

    assert calls_of(result) == [("now", {}), ("weather", None)]
    assert result.tool_calls[1].raw_arguments == arguments
    assert result.cut_short


@pytest.mark.parametrize(
    "events",
    [
        [delta(reasoning_content="Hmm"), delta(content="Yes")],
        [delta(reasoning="Hmm"), delta(content="Yes")],
        [delta(reasoning="Hmm", reasoning_content="Hmm", content="Yes")],
        [delta(reasoning_details=[{"type": "reasoning.text", "text": "Hmm"}], content="Yes")],
        [delta(content=sign) for sign in "\n<think>Hmm</think>Yes"],
        [
            delta(content=[{"type": "thinking", "thinking": [{"text": "Hmm"}]}, {"text": "Y"}]),
            delta(content="es"),
        ],
    ],
)
def test_reasoning_is_kept_apart_from_text(events):
    result = read(*events, DONE)

    assert (result.reasoning, result.text) == ("Hmm", "Yes")


@pytest.mark.parametrize("text", ["<thi", "<thinker>", "Write <think>so</think>", " \n a"])
def test_text_that_only_resembles_a_think_block_stays_text(text):
    assert read(*(delta(content=sign) for sign in text), DONE).text == text


def test_pieces_of_signed_reasoning_are_joined_in_order():
    block = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "abc", "index": 0}
    pieces = [{"text": "Let "}, {"text": "me"}, {"signature": "one"}, {"text": "see"}]

    result = read(
        *(delta(reasoning_details=[block | piece]) for piece in pieces),
        delta(reasoning_details=[sealed]),
        DONE,
    )

    assert result.replay["fields"]["reasoning_details"] == [
        block | {"text": "Let me", "signature": "one"},
        block | {"text": "see"},
        sealed,
    ]


CACHE = {"cached_tokens": 60, "cache_write_tokens": 30}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([usage(90, 1), usage(100, 20)], Usage(100, 20)),
        ([{"x_groq": usage(100, 20)}], Usage(100, 20)),
        ([{"choices": [{"finish_reason": "stop", **usage(100, 20)}]}], Usage(100, 20)),
        ([usage(100, 20, prompt_tokens_details=CACHE)], Usage(100, 20, 60, 30)),
        ([usage(100, 20, prompt_cache_hit_tokens=60)], Usage(100, 20, 60)),
        ([usage(100, 20, num_cached_tokens=60)], Usage(100, 20, 60)),
        ([usage(100, 20, total_tokens=150)], Usage(100, 50, reasoning_tokens=30)),
        (
            [usage(100, 20, total_tokens=120, completion_tokens_details={"reasoning_tokens": 15})],
            Usage(100, 20, reasoning_tokens=15),
        ),
        (
            [usage(9, 20, total_tokens=79, prompt_tokens_details={"audio_tokens": 50})],
            Usage(59, 20),
        ),
        ([usage(0, 0)], None),
        ([], None),
    ],
)
def test_each_token_is_counted_once(events, expected):
    assert read(*events, DONE).usage == expected


@pytest.mark.parametrize(
    ("is_byok", "cost", "expected"),
    [(False, 0.0001, "0.0001"), (True, 0.0001, "0.0021"), (False, {"total_cost": 0.5}, "0.5")],
)
def test_a_reported_cost_includes_the_upstream_charge_only_for_an_own_key(is_byok, cost, expected):
    details = {"upstream_inference_cost": 0.002}

    result = read(usage(1, 1, cost=cost, is_byok=is_byok, cost_details=details), DONE)

    assert result.reported_cost == Decimal(expected)


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (delta("stop", refusal="No."), "refusal"),
        (delta("content_filter"), "refusal"),
        (delta("content_filter: PROHIBITED_CONTENT"), "refusal"),
        (delta("error"), "unavailable"),
        (delta("insufficient_system_resource"), "unavailable"),
        ({"error": {"code": 502, "message": "Upstream"}}, "unavailable"),
        ({"choices": [{"error": {"code": 429, "message": "Slow down"}}]}, "rate"),
        ({"object": "error", "message": "No such tool", "code": 400}, "request"),
        (b'error: {"message": "Context size has been exceeded."}\n\n', "context_length"),
        (b'[{\n  "error": {\n    "code": 429, "message": "Slow down"\n  }\n}\n]', "rate"),
    ],
)
def test_a_failure_in_mid_stream_has_its_kind_and_keeps_the_text(last, kind):
    result = read(delta(content="So far"), last)

    assert (result.text, result.error.kind) == ("So far", kind)


def test_a_whole_document_is_read_like_a_stream():
    calls = [{"function": {"name": "now", "arguments": ""}}] * 2
    choice = {"message": {"content": "Hi", "tool_calls": calls}, "finish_reason": "stop"}

    result = read(b"\n  \n" + json.dumps(usage(3, 4) | {"choices": [choice]}, indent=1).encode())

    assert (result.text, result.usage, result.error) == ("Hi", Usage(3, 4), None)
    assert calls_of(result) == [("now", {})] * 2
