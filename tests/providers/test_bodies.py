import pytest

from tests.providers.streams import call_item, message_item, reasoning_item
from webapp.providers.bodies import request_body
from webapp.providers.exchange import Message, Options, Request
from webapp.providers.presets import PRESETS, Dialect

QUESTION = {"role": "user", "content": "Hi"}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}
TOOLS = [
    {"type": "function", "name": name, "parameters": {"type": "object"}}
    for name in ("weather", "clock")
]
SCHEMA = {"title": "A forecast", "type": "object"}


def body(model, api="chat", messages=(QUESTION,), tools=(), **options):
    provider, _, name = model.partition("/")
    request = Request(messages, "Be brief.", tools, Options(**options))
    return request_body(request, Dialect(PRESETS[provider], api, name, provider))


def extras(*args, **kwargs):
    usual = ("model", "messages", "input", "instructions", "stream", "stream_options", "store")
    return {k: v for k, v in body(*args, **kwargs).items() if k not in (*usual, "tools")}


def reply(origin, content="", calls=1, **replay):
    function = {"name": "weather", "arguments": "{}"}
    asked = [{"id": f"call_{n + 1}", "function": function} for n in range(calls)]
    message = Message(role="assistant", content=content, tool_calls=asked)
    message.replay = {"origin": origin, **replay}
    return message


@pytest.mark.parametrize("provider", PRESETS)
def test_a_plain_chat_request_asks_for_usage_and_sets_nothing_else(provider):
    assert body(f"{provider}/m") == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, QUESTION],
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_a_responses_request_is_not_stored_and_its_tools_are_not_strict():
    assert body("openai/gpt-5", "responses", tools=TOOLS[:1], max_tokens=5) == {
        "model": "gpt-5",
        "instructions": "Be brief.",
        "input": [QUESTION],
        "tools": [TOOLS[0] | {"strict": False}],
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 16,
        "store": False,
        "stream": True,
    }


@pytest.mark.parametrize("provider", PRESETS)
def test_the_output_cap_has_the_name_that_the_provider_reads(provider):
    cap = "max_completion_tokens" if provider in ("openai", "azure") else "max_tokens"

    assert extras(f"{provider}/m", max_tokens=50, temperature=0) == {cap: 50, "temperature": 0}


@pytest.mark.parametrize(
    ("model", "asked"),
    [
        ("openai/o3", True),
        ("azure/gpt-5-mini", True),
        ("openai/gpt-4o", False),
        ("openai/ft:gpt-4o-mini:acme", False),
        ("azure/support-bot", False),
        ("groq/openai/gpt-oss-20b", False),
    ],
)
def test_only_a_model_known_to_encrypt_its_reasoning_is_asked_for_it(model, asked):
    assert ("include" in body(model, "responses")) == asked


BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 2000}, "max_tokens": 2100}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("openai/gpt-5", {"reasoning_effort": "low"}),
        ("openai/gpt-4o", {}),
        ("anthropic/claude-sonnet-4-6", BUDGET),
        ("anthropic/claude-sonnet-4-20250514", BUDGET),
        ("anthropic/claude-opus-4-7", {}),
        ("anthropic/claude-sonnet-5", {}),
        ("gemini/gemini-3.5-flash", {"reasoning_effort": "low"}),
        ("gemini/gemini-2.0-flash", {}),
        ("openrouter/a/b", {"reasoning": {"max_tokens": 2000}}),
        ("groq/openai/gpt-oss-120b", {"reasoning_effort": "low"}),
        ("groq/llama-3.3-70b-versatile", {}),
        ("deepseek/deepseek-v4-flash", {"thinking": {"type": "enabled"}}),
        ("mistral/mistral-small-latest", {"reasoning_effort": "high"}),
        ("mistral/mistral-small-2506", {}),
        ("ollama/llama3.1", {}),
        ("vllm/qwen3", {"chat_template_kwargs": {"enable_thinking": True}}),
    ],
)
def test_a_model_is_asked_to_think_only_in_a_way_that_it_accepts(model, expected):
    plain = extras(model, max_tokens=100)

    assert extras(model, think=True, thinking_budget=2000, max_tokens=100) == plain | expected


@pytest.mark.parametrize(
    ("model", "api"),
    [("openai/gpt-5", "chat"), ("azure/bot", "responses"), ("anthropic/claude-haiku-4-5", "chat")],
)
def test_sampling_settings_give_way_to_thinking(model, api):
    sent = extras(model, api, think=True, temperature=0.2, top_p=0.9)

    assert sent.keys() & {"reasoning", "reasoning_effort", "thinking"}
    assert not sent.keys() & {"temperature", "top_p"}


@pytest.mark.parametrize(
    ("model", "effort"), [("gpt-5.2", "medium"), ("gpt-5.4-mini", None), ("gpt-5.6-sol", "none")]
)
def test_openai_chat_is_not_asked_for_tools_and_reasoning_together(model, effort):
    assert body(f"openai/{model}", tools=TOOLS, think=True).get("reasoning_effort") == effort


@pytest.mark.parametrize("choice", ["required", "weather"])
def test_a_forced_call_is_made_without_thinking_where_both_are_refused(choice):
    options = {"tools": TOOLS, "tool_choice": choice, "think": True}

    assert body("deepseek/deepseek-v4-flash", **options)["thinking"] == {"type": "disabled"}
    assert "thinking" not in body("anthropic/claude-sonnet-4-6", **options)


def test_claude_is_not_asked_to_think_after_a_call():
    messages = [QUESTION, reply("anthropic"), RESULT]

    assert "thinking" not in body("anthropic/claude-sonnet-4-6", messages=messages, think=True)


@pytest.mark.parametrize(
    ("provider", "choice", "offered", "sent"),
    [
        ("groq", "clock", 2, {"type": "function", "function": {"name": "clock"}}),
        ("groq", "none", 2, "none"),
        ("llamacpp", "clock", 1, "required"),
        ("llamacpp", "none", 0, None),
        ("ollama", "clock", 1, None),
        ("ollama", "required", 2, None),
        ("ollama", "none", 0, None),
    ],
)
def test_a_choice_that_would_be_ignored_narrows_the_tools(provider, choice, offered, sent):
    request = body(f"{provider}/m", tools=TOOLS, tool_choice=choice)

    names = [tool["function"]["name"] for tool in request.get("tools", ())]
    assert (names, request.get("tool_choice")) == (["weather", "clock"][2 - offered :], sent)


@pytest.mark.parametrize(
    ("provider", "tools", "enforced"),
    [
        ("openai", TOOLS, True),
        ("gemini", (), True),
        ("gemini", TOOLS, False),
        ("anthropic", (), False),
        ("deepseek", (), False),
        ("groq", (), False),
    ],
)
def test_a_schema_is_enforced_or_else_asked_for(provider, tools, enforced):
    sent = body(f"{provider}/m", tools=tools, output_schema=SCHEMA)

    assert ("response_format" in sent) == enforced
    assert ("A forecast" in sent["messages"][0]["content"]) != enforced


def test_responses_takes_a_schema_a_named_tool_and_an_image_in_its_own_shapes():
    parts = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:"}}]
    messages = [{"role": "user", "content": parts}]

    sent = body("openai/m", "responses", messages, TOOLS, output_schema=SCHEMA, tool_choice="clock")

    assert sent["text"]["format"]["name"] == "A_forecast"
    assert sent["tool_choice"] == {"type": "function", "name": "clock"}
    assert sent["input"][0]["content"] == [
        {"type": "input_text", "text": "See"},
        {"type": "input_image", "image_url": "data:"},
    ]


def test_stop_sequences_are_sent_only_where_they_are_accepted():
    assert body("openai/gpt-4o", stop=list("abcde"))["stop"] == list("abcd")
    assert "stop" not in body("openai/gpt-5", stop=["a"])
    assert "stop" not in body("openai/gpt-4o", "responses", stop=["a"])


@pytest.mark.parametrize(
    ("provider", "origin", "expected"),
    [
        ("deepseek", "deepseek", "Hmm"),
        ("deepseek", "vllm", ""),
        ("llamacpp", "llamacpp", "Hmm"),
        ("openai", "deepseek", None),
        ("groq", "groq", None),
    ],
)
def test_reasoning_text_returns_where_it_is_wanted(provider, origin, expected):
    messages = [QUESTION, reply(origin, fields={"reasoning_content": "Hmm"}), RESULT]

    sent = body(f"{provider}/m", messages=messages)["messages"][2]

    assert sent.get("reasoning_content") == expected


@pytest.mark.parametrize(
    ("origin", "signature"), [("gemini", "abc"), ("other", "skip_thought_signature_validator")]
)
def test_gemini_gets_a_signature_on_the_first_call_only(origin, signature):
    signed = reply(origin, calls=2)
    signed.replay["calls"] = [{"google": {"thought_signature": "abc"}}, None]

    first, second = body("gemini/m", messages=[QUESTION, signed])["messages"][2]["tool_calls"]

    assert first["extra_content"] == {"google": {"thought_signature": signature}}
    assert "extra_content" not in second


def replayed(message):
    return body("openai/gpt-5", "responses", [QUESTION, message, RESULT])["input"][1:-1]


def test_responses_items_return_with_their_phase_and_without_the_reasonings_status():
    said = message_item("Looking.", phase="commentary")
    items = [reasoning_item("abc", status="completed", content=None), said, call_item()]

    assert replayed(reply("openai", "Looking.", items=items)) == [
        reasoning_item("abc"),
        said,
        call_item(status="completed"),
    ]


def test_reasoning_with_no_next_item_is_left_out():
    sent = replayed(reply("openai", items=[call_item(), reasoning_item("abc")]))

    assert [item["type"] for item in sent] == ["function_call"]


def test_an_item_loses_its_id_along_with_reasoning_that_cannot_return():
    (sent,) = replayed(reply("openai", items=[reasoning_item(None), call_item()]))

    assert "id" not in sent


def test_an_edited_reply_is_sent_as_edited():
    sent = replayed(reply("openai", "New", items=[message_item("Old"), call_item()]))

    assert sent[0] == {"role": "assistant", "content": "New"}
