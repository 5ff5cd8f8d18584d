import base64
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai import BadRequestError, NotFoundError
from PIL import Image
from pydantic import BaseModel

from tests.support.api import asking
from tests.support.web import write_agent
from webapp.agentlib import AgentContext, AgentRun

URL = "/v1/chat/completions"
LOOK_UP = 'call find_order {"number": "A1"}\nsay It has shipped.'
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def streamed_text(chunks):
    return "".join(c.choices[0].delta.content or "" for c in chunks if c.choices)


def schema(body):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": body}}


def test_agents_are_listed_as_models(openai):
    assert {"assistant", "shop"} <= {model.id for model in openai.models.list()}
    assert openai.models.retrieve("shop").description == "Answers questions about orders."
    with pytest.raises(NotFoundError, match="give one of: assistant") as failure:
        openai.chat.completions.create(**asking(model="gpt-4o"))
    assert (failure.value.code, failure.value.param) == ("model_not_found", "model")


def test_an_answer_has_the_usage_and_cost_of_every_step(openai):
    reply = openai.chat.completions.create(**asking(LOOK_UP))

    assert (reply.model, reply.choices[0].finish_reason) == ("shop", "stop")
    assert reply.choices[0].message.content == "It has shipped."
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2000, 100)
    assert reply.usage.prompt_tokens_details.cached_tokens == 800
    assert reply.glassdesk["cost_usd"] == "0.0003"
    assert reply.glassdesk["trace_id"] == reply._request_id == AgentRun.select().last().trace_id


def test_a_stream_arrives_while_it_is_written_and_ends_with_usage(openai, mock_server):
    body = asking("say One\nhold rest\nsay  two", stream_options={"include_usage": True})
    stream = openai.chat.completions.create(**body, stream=True)
    chunks = [next(stream), next(stream)]
    assert (chunks[0].choices[0].delta.role, streamed_text(chunks)) == ("assistant", "One")

    mock_server.release("rest")
    chunks += stream

    assert streamed_text(chunks) == "One two"
    assert chunks[-2].choices[0].finish_reason == "stop"
    assert (chunks[-1].choices, chunks[-1].usage.total_tokens) == ([], 1050)


def test_a_stream_has_no_chunk_without_choices_unless_usage_is_asked_for(api):
    with api.post(URL, json=asking(LOOK_UP, stream=True)) as response:
        *events, end = response.text.strip().split("\n\n")

    assert end == "data: [DONE]"
    assert all(json.loads(event[6:])["choices"] for event in events)


def test_a_silent_stream_sends_comments(api, mock_server, monkeypatch):
    monkeypatch.setattr("webapp.web.api.replies.KEEP_ALIVE_SECONDS", 0)
    with api.post(URL, json=asking("hold all\nsay Hi", stream=True)) as response:
        events = response.iter_encoded()
        assert [next(events), next(events)][1] == b": working\n\n"
        mock_server.release("all")
        assert b"[DONE]" in b"".join(events)


@pytest.mark.parametrize("stream", [False, True])
def test_text_before_a_tool_is_kept_apart_from_the_answer(openai, provider, stream):
    provider.reply("Let me look.", calls=[("find_order", {"number": "A1"})])
    provider.reply("Shipped.")

    reply = openai.chat.completions.create(**asking(), stream=stream)

    text = streamed_text(reply) if stream else reply.choices[0].message.content
    assert text == "Let me look.\n\nShipped."


def test_history_and_system_messages_follow_the_agents_instructions(openai, mock_server):
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": "Any lamps?", "name": "Kim"},
        {"role": "assistant", "content": None, "tool_calls": [call], "annotations": []},
        {"role": "tool", "tool_call_id": "c1", "content": "7"},
        {"role": "assistant", "content": "Seven.", "refusal": None, "audio": None},
        {"role": "user", "content": [{"type": "text", "text": t} for t in ("And", "desks?")]},
        {"role": "system", "content": "Use digits."},
    ]
    openai.chat.completions.create(model="shop", messages=messages)

    sent = mock_server.requests[0]["messages"]
    assert [(m["role"], m["content"]) for m in sent] == [
        ("system", "You help customers."),
        ("system", "Be brief."),
        ("user", "Kim: Any lamps?"),
        ("assistant", None),
        ("tool", "7"),
        ("assistant", "Seven."),
        ("system", "Use digits."),
        ("user", "And\n\ndesks?"),
    ]
    assert sent[3]["tool_calls"] == [call]


def test_images_and_files_reach_the_model(openai, mock_server):
    Image.new("RGB", (8, 8), "red").save(picture := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    file = {"filename": "notes.txt", "file_data": base64.b64encode(b"The code is 4711.").decode()}
    earlier = [{"type": "file", "file": file}]
    messages = [
        {"role": "user", "content": earlier},
        {"role": "assistant", "content": "Noted."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]},
    ]
    openai.chat.completions.create(model="shop", messages=messages)

    _, first, _, last = mock_server.requests[0]["messages"]
    assert "The code is 4711." in first["content"]
    assert last["content"][-1]["image_url"]["url"].startswith("data:image/png;base64,")


def test_sampling_caps_and_stops_are_honoured(openai, mock_server):
    settings = {"temperature": 0, "top_p": 0.5, "max_tokens": 30, "stop": "END"}
    body = asking("say one END two", **settings, tool_choice="none")

    reply = openai.chat.completions.create(**body)

    sent = mock_server.requests[0]
    assert (sent["temperature"], sent["top_p"], sent["max_completion_tokens"]) == (0, 0.5, 30)
    assert (sent["stop"], sent["tool_choice"]) == (["END"], "none")
    assert reply.choices[0].message.content.strip() == "one"


def test_a_request_cannot_lift_the_agents_own_cap(app, api, mock_server):
    source = "from webapp.agentlib import ChatAgent\nclass TerseAgent(ChatAgent): max_tokens = 20"
    write_agent(source, "terse.py")
    app.extensions["runtime"].registry.load()

    api.post(URL, json=asking(model="terse", max_completion_tokens=5000))

    assert mock_server.requests[0]["max_completion_tokens"] == 20


def test_a_reply_that_hit_the_cap_ends_for_length(openai, mock_server):
    choice = {"index": 0, "delta": {"content": "Once upon"}, "finish_reason": "length"}
    mock_server.respond(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())

    assert openai.chat.completions.create(**asking()).choices[0].finish_reason == "length"


def test_the_official_client_parses_structured_output(openai, mock_server):
    class Ticket(BaseModel):
        topic: str
        urgent: bool

    body = asking('say {"topic": "billing", "urgent": true}', response_format=Ticket)
    reply = openai.chat.completions.parse(**body)

    assert reply.choices[0].message.parsed == Ticket(topic="billing", urgent=True)
    assert (
        "urgent" in mock_server.requests[0]["response_format"]["json_schema"]["schema"]["required"]
    )


def test_only_a_reply_that_fits_the_schema_is_streamed(openai, provider):
    provider.reply('{"code": "abc"}')
    provider.reply('```json\n{"code": "123"}\n```')
    wanted = schema({"type": "object", "properties": {"code": {"pattern": r"^\d+$"}}})

    stream = openai.chat.completions.create(**asking(response_format=wanted), stream=True)

    assert streamed_text(stream) == '{"code":"123"}'


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        ({"type": "json_object"}, "[1]"),
        (schema({"type": "string", "pattern": "^(a+)+$"}), json.dumps("a" * 80 + "!")),
        (
            schema({"type": "array", "anyOf": [{"items": {"$ref": "#"}}] * 2}),
            "[" * 40 + "1" + "]" * 40,
        ),
    ],
    ids=["no object", "a pattern that backtracks", "references that multiply"],
)
def test_a_reply_that_never_fits_is_an_error(api, provider, monkeypatch, wanted, text):
    monkeypatch.setattr("webapp.agentlib.patterns.MAX_SCHEMA_STEPS", 200)
    provider.reply(text)
    provider.reply(text)

    response = api.post(URL, json=asking(response_format=wanted))

    assert (response.status_code, response.json["error"]["code"]) == (424, "invalid_output")


def test_defaults_that_clients_always_send_are_accepted(api):
    usual = {"n": 1, "frequency_penalty": 0.0, "presence_penalty": 0, "logit_bias": {}, "stop": []}
    usual |= {"tools": [], "tool_choice": "auto", "logprobs": False, "seed": None, "store": False}
    usual |= {"user": "u1", "metadata": {"job": "7"}, "response_format": {"type": "text"}}

    assert api.post(URL, json=asking(**usual)).status_code == 200
    assert AgentRun.select().last().input_params["metadata"] == {"job": "7"}


def one_part(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"seed": 1}, "seed"),
        ({"temprature": 1}, "temprature"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"tools": [{"type": "function", "function": {"name": "x"}}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"temperature": 3}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"stop": [1]}, "stop[0]"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "assistant", "content": "Well,"}]}, "messages"),
        ({"messages": [{"role": "user", "content": " "}]}, "messages[0].content"),
        ({"messages": [{"role": "tool", "content": "7"}]}, "messages[0].tool_call_id"),
        (one_part({"type": "input_audio"}), "messages[0].content[0].type"),
        (
            one_part({"type": "image_url", "image_url": {"url": "https://pictures.test/a.png"}}),
            "messages[0].content[0].image_url.url",
        ),
        (one_part({"type": "file", "file": {"file_data": "é"}}), "messages[0].content[0].file"),
        ({"response_format": schema({"pattern": "(?=a)"})}, "response_format.json_schema.schema"),
        ({"response_format": schema({"type": "strnig"})}, "response_format.json_schema.schema"),
        (
            {"response_format": schema({"$ref": "https://schemas.test/a"})},
            "response_format.json_schema.schema",
        ),
        (
            {"response_format": schema({"patternProperties": {"a": {}}})},
            "response_format.json_schema.schema",
        ),
    ],
)
@pytest.mark.once
def test_what_cannot_be_honoured_is_refused_by_name(api, mock_server, fields, param):
    response = api.post(URL, json=asking() | fields)

    error = response.json["error"]
    assert (response.status_code, error["param"]) == (400, param)
    assert param.split(".")[0] in error["message"]
    assert (mock_server.requests, AgentContext.select().count()) == ([], 0)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000], ids=lambda b: b[:2])
@pytest.mark.once
def test_a_body_that_is_no_json_object_is_refused(api, body):
    response = api.post(URL, data=body)

    assert (response.status_code, response.json["error"]["code"]) == (400, "invalid_json")


TEXTS = st.text(st.characters(), max_size=5) | st.sampled_from(["Hi", "\0", "\ud800", "c1"])
CALLS = st.lists(
    st.fixed_dictionaries(
        {
            "id": st.just("c1"),
            "function": st.fixed_dictionaries({"name": TEXTS, "arguments": TEXTS}),
        }
    ),
    max_size=2,
)
PARTS = st.lists(st.fixed_dictionaries({"type": st.just("text"), "text": TEXTS}), max_size=2)
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["system", "user", "assistant", "tool"])},
    optional={"content": TEXTS | PARTS, "name": TEXTS, "tool_calls": CALLS, "tool_call_id": TEXTS},
)


@settings(max_examples=40)
@given(st.lists(MESSAGES, max_size=4), TEXTS, TEXTS)
def test_any_history_is_answered_and_readable_or_else_refused(api, client, history, stop, user):
    messages = [*history, {"role": "user", "content": "Well?"}]
    body = {"model": "shop", "messages": messages, "stop": stop.strip("Helo."), "user": user}

    response = api.post(URL, data=json.dumps(body))

    assert response.status_code in (200, 400), response.text
    if ids := response.json.get("glassdesk"):
        assert client.get(f"/contexts/{ids['context_id']}").status_code == 200
        assert api.get(f"/v1/traces/{ids['trace_id']}").status_code == 200


def test_the_official_client_sees_which_parameter_was_refused(openai):
    with pytest.raises(BadRequestError) as failure:
        openai.chat.completions.create(**asking(n=3))

    assert (failure.value.param, failure.value.code) == ("n", "unsupported_parameter")


def test_each_request_is_a_context_in_the_dashboard_and_no_chat(api, client, mock_server):
    first = api.post(URL, json=asking("Where is my walrus?")).json["glassdesk"]
    second = api.post(URL, json=asking("Anything else?")).json["glassdesk"]

    assert first["context_id"] != second["context_id"]
    assert "walrus" not in json.dumps(mock_server.requests[1])
    for page in ("/", "/chats", "/search?q=where"):
        assert "walrus" not in client.get(page).text
    for page in ("/contexts", f"/contexts/{first['context_id']}", f"/traces/{first['trace_id']}"):
        assert "Where is my walrus?" in client.get(page).text


def test_a_tool_that_needs_approval_is_denied_with_the_reason(openai, mock_server, tmp_path):
    reply = openai.chat.completions.create(**asking('call refund {"order": "A1"}\nsay I cannot.'))

    assert "needs a person's approval" in mock_server.requests[1]["messages"][-1]["content"]
    assert reply.glassdesk["notices"][0].startswith("refund: This tool needs a person's approval")
    assert not (tmp_path / "refunds").exists()
    assert AgentRun.select().last().status == "complete"


@pytest.mark.parametrize(
    ("header", "is_used"),
    [
        (f"00-{TRACE}-00f067aa0ba902b7-01", True),
        (f"01-{TRACE}-00f067aa0ba902b7-00-more", True),
        (f"00-{TRACE}-{'0' * 16}-01", False),
        (f"ff-{TRACE}-00f067aa0ba902b7-01", False),
        (f"00-{TRACE}", False),
    ],
)
def test_a_valid_traceparent_gives_the_trace_its_id(api, header, is_used):
    reply = api.post(URL, json=asking(), headers={"traceparent": header}).json

    assert (reply["glassdesk"]["trace_id"] == TRACE) is is_used


def test_reusing_someones_trace_id_reveals_nothing_of_theirs(api, api_for, client_for, bob):
    headers, theirs = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}, api_for(bob)
    api.post(URL, json=asking("My walrus is ill"), headers=headers)

    reply = theirs.post(URL, json=asking("Hi"), headers=headers).json

    trace = theirs.get(f"/v1/traces/{TRACE}")
    assert reply["usage"]["prompt_tokens"] == trace.json["total"]["input_tokens"] == 1000
    assert trace.json["run_count"] == 1
    assert "walrus" not in trace.text + client_for(bob).get(f"/traces/{TRACE}").text
