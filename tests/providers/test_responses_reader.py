import json
from functools import partial

import pytest

from tests.providers import streams
from tests.providers.streams import (
    call_item,
    calls_of,
    ending,
    event,
    message_item,
    reasoning_item,
)
from webapp.providers.exchange import Usage

read = partial(streams.read, api="responses")


def test_encrypted_reasoning_comes_from_the_finished_item():
    result = read(
        event("output_item.added", 0, item=reasoning_item("begun")),
        event("reasoning_summary_text.delta", 0, delta="Hmm"),
        event("output_item.done", 0, item=reasoning_item("valid", summary=[{"text": "Hmm"}])),
        ending(output=[reasoning_item("other"), call_item()]),
    )

    assert [item.get("encrypted_content") for item in result.replay["items"]] == ["valid", None]
    assert (result.reasoning, calls_of(result)) == ("Hmm", [("weather", {})])


def test_a_last_event_that_leaves_items_out_repeats_nothing():
    result = read(
        event("output_text.delta", 1, delta="Hi"),
        event("output_item.done", 1, item=message_item("Hi")),
        event("output_item.done", 2, item=call_item()),
        ending(output=[message_item("Hi"), call_item()]),
    )

    assert (result.text, len(result.tool_calls)) == ("Hi", 1)


@pytest.mark.parametrize("item_id", ["msg_1", None])
def test_events_with_no_index_lose_and_repeat_nothing(item_id):
    result = read(
        event("output_text.delta", delta="Hi", item_id=item_id),
        event("output_item.done", item=call_item("a")),
        event("output_item.done", item=call_item("b")),
        ending(output=[message_item("Hi"), call_item("a"), call_item("b")]),
    )

    assert (result.text, [call.id for call in result.tool_calls]) == ("Hi", ["a", "b"])


@pytest.mark.parametrize("arguments", ["", '{"city": "Par'])
@pytest.mark.parametrize("status", ["incomplete", "completed"])
def test_a_call_cut_off_by_the_output_limit_is_unusable(arguments, status):
    result = read(
        event("output_item.done", 0, item=call_item(arguments=arguments, status=status)),
        ending("incomplete", incomplete_details={"reason": "max_output_tokens"}),
    )

    assert (calls_of(result), result.cut_short, result.error) == ([("weather", None)], True, None)


def test_a_whole_document_gives_text_reasoning_and_usage():
    usage = {
        "input_tokens": 100,
        "output_tokens": 20,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens_details": {"reasoning_tokens": 15},
    }
    output = [message_item("<think>Hmm</think>Yes")]

    result = read(json.dumps({"status": "completed", "output": output, "usage": usage}).encode())

    assert (result.reasoning, result.text) == ("Hmm", "Yes")
    assert result.usage == Usage(100, 20, 60, 30, 15)


@pytest.mark.parametrize(
    ("events", "kind"),
    [
        ([{"type": "error", "error": {"code": "insufficient_quota"}}, ending("failed")], "quota"),
        ([{"type": "error", "code": "rate_limit_exceeded", "message": "Wait"}], "rate"),
        ([ending("failed", error={"code": "context_length_exceeded"})], "context_length"),
        ([ending("failed")], "unavailable"),
        ([ending("incomplete", incomplete_details={"reason": "content_filter"})], "refusal"),
        (
            [ending(output=[message_item("", content=[{"type": "refusal", "refusal": "No."}])])],
            "refusal",
        ),
        ([event("output_text.delta", 0, delta="Hi")], "unavailable"),
    ],
)
def test_each_way_to_fail_has_its_kind(events, kind):
    assert read(*events).error.kind == kind
