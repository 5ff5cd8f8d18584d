import copy
import json

from hypothesis import given
from hypothesis import strategies as st

from tests.providers.streams import call_item, message_item, reasoning_item
from tests.providers.validity import assert_valid
from webapp.providers.bodies import request_body
from webapp.providers.exchange import Message, Options, Request
from webapp.providers.history import CANCELLED, valid_history
from webapp.providers.presets import PRESETS, Dialect

DIALECTS = [
    Dialect(preset, api, "m", f"{preset.name} {api}")
    for preset in PRESETS.values()
    for api in ("chat", "responses")
]
QUESTION = {"role": "user", "content": "Hi"}
ids = st.sampled_from([None, "", "a", "b", "abcdefghi", "f.weather:0", "x" * 70])
texts = st.sampled_from([None, "", " \n", "Hi", [{"type": "text", "text": "Part"}]])
functions = st.fixed_dictionaries(
    {
        "name": st.sampled_from([None, "", "weather", "files.read", "n" * 90]),
        "arguments": st.sampled_from([None, "", "null", "[1]", '{"city": "Par', '{"a": 1}', {}]),
    }
)


@st.composite
def replies(draw):
    calls = draw(st.lists(st.fixed_dictionaries({"id": ids, "function": functions}), max_size=3))
    message = Message(role="assistant", content=draw(texts), tool_calls=calls)
    if maker := draw(st.none() | st.sampled_from(DIALECTS)):
        secret = f"<{maker.origin}>"
        said = [message_item("Hi")] if message["content"] == "Hi" else []
        items = [*said, *(call_item(call["id"]) for call in calls)]
        items.insert(draw(st.integers(0, 3)), reasoning_item(secret, status="completed"))
        message.replay = {"origin": maker.origin, "items": items}
        message.replay["fields"] = {"reasoning_content": secret}
        if maker.preset.name == "gemini":
            message.replay["calls"] = [{"google": {"thought_signature": secret}}]
    return message


roles = st.sampled_from(["user", "user", "system", "developer", "function"])
histories = st.lists(
    replies()
    | st.fixed_dictionaries({"role": roles, "content": texts})
    | st.fixed_dictionaries({"role": st.just("tool"), "tool_call_id": ids, "content": texts}),
    max_size=10,
)


@given(histories, st.sampled_from(["", "Be brief."]))
def test_any_history_becomes_a_valid_request_for_every_dialect(history, instructions):
    before = copy.deepcopy([(dict(m), getattr(m, "replay", None)) for m in history])
    for dialect in DIALECTS:
        body = request_body(Request(history, instructions, options=Options(think=True)), dialect)

        assert_valid(body, dialect.preset.name)
        assert "<" not in json.dumps(body).replace(f"<{dialect.origin}>", "")
        assert json.dumps(body).count('"Hi"') >= sum(
            m["content"] == "Hi" and m["role"] in ("user", "assistant") for m in history
        )
    assert [(dict(m), getattr(m, "replay", None)) for m in history] == before


def asks(*call_ids):
    function = {"name": "weather", "arguments": "{}"}
    return Message(role="assistant", tool_calls=[{"id": i, "function": function} for i in call_ids])


def test_each_result_stays_with_its_call_and_a_missing_one_is_cancelled():
    results = [{"role": "tool", "tool_call_id": name, "content": name} for name in "ca"]

    sent = valid_history([QUESTION, asks("a", "b", "c"), *results], DIALECTS[0])

    assert [(m["tool_call_id"], m["content"]) for m in sent[2:]] == [
        ("a", "a"),
        ("b", CANCELLED),
        ("c", "c"),
    ]
