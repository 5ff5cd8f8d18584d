"""What a later request says of an earlier reply, through real turns."""

import json

import pytest

from tests.providers.chatting import Forecaster, use
from tests.providers.streams import (
    DONE,
    answer,
    call,
    call_item,
    delta,
    message_item,
    reasoning_item,
    responses,
    sse,
)
from tests.providers.validity import assert_valid
from webapp.agentlib import AgentGeneration, ProviderError, request_as_sent

pytestmark = pytest.mark.once
SIGNATURE = {"google": {"thought_signature": "c2lnLTE="}}
STALE = b'{"error": {"code": "invalid_encrypted_content", "message": "It could not be read."}}'


@pytest.fixture
def ask(alice, mock_server):
    """Restart with a model, take a turn in one chat, and return the last request."""
    chat = Forecaster(user=alice).conversation.record

    def ask(model, *first, api="chat"):
        use(model, mock_server.url, api)
        for body in (*first, answer(api=api)):
            mock_server.respond(body, status=400 if body == STALE else 200)
        Forecaster(user=alice, chat_id=chat.id).answer("Go on").generate()
        assert_valid(sent := mock_server.requests[-1], model.partition("/")[0])
        assert request_as_sent(AgentGeneration.select().last()) == sent
        return sent

    return ask


def first_call(request):
    return next(m["tool_calls"][0] for m in request["messages"] if "tool_calls" in m)


def test_a_signature_returns_on_its_call_after_a_restart_and_to_nobody_else(ask):
    ask("gemini/gemini-3.5-flash", sse(call("weather", "{}", extra_content=SIGNATURE), DONE))

    for other in ("openai/gpt-4o", "openrouter/google/gemini-3.5-flash", "groq/m", "mistral/m"):
        assert "c2lnLTE=" not in json.dumps(ask(other))
    assert first_call(ask("gemini/gemini-3.5-flash"))["extra_content"] == SIGNATURE


def test_a_router_gets_reasoning_back_only_for_the_same_vendor(ask):
    details = [{"type": "reasoning.text", "text": "Hmm", "signature": "signed"}]
    ask("openrouter/anthropic/a", sse(delta(reasoning_details=details), call("weather"), DONE))

    assert ask("openrouter/anthropic/b")["messages"][1]["reasoning_details"] == details
    assert "signed" not in json.dumps(ask("openrouter/google/c"))


def test_an_unusual_call_id_returns_to_its_maker_and_is_replaced_for_others(ask):
    unusual = "functions.weather:0"

    assert first_call(ask("vllm/kimi", sse(call("weather", id=unusual), DONE)))["id"] == unusual
    assert first_call(ask("anthropic/claude"))["id"].isalnum()


def test_encrypted_reasoning_goes_only_to_openai_models_that_reason(ask):
    ask("openai/gpt-5", responses(reasoning_item("sealed"), call_item()), api="responses")

    assert "sealed" in json.dumps(ask("openai/gpt-5-mini", api="responses"))
    assert "sealed" not in json.dumps(ask("openai/gpt-4o", api="responses"))
    assert "sealed" not in json.dumps(ask("openai/gpt-5", api="chat"))


def test_a_chat_goes_on_when_its_reasoning_is_no_longer_accepted(ask):
    ask("openai/gpt-5", responses(reasoning_item("sealed"), call_item()), api="responses")

    sent = json.dumps(ask("openai/gpt-5", STALE, api="responses"))

    assert "sealed" not in sent and "Sunny" in sent
    with pytest.raises(ProviderError, match="could not be read"):
        ask("openai/gpt-5", STALE, STALE, api="responses")


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_broken_arguments_do_not_run_and_replay_as_valid_json(ask, api):
    broken = '{"city": "Par'
    first = {
        "chat": sse(call("weather", broken, id="a"), delta("tool_calls"), DONE),
        "responses": responses(call_item(arguments=broken)),
    }

    sent = ask("openai/gpt-5", first[api], api=api)

    result = (sent.get("messages") or sent["input"])[-1]
    assert "error" in json.loads(result.get("content") or result["output"])
    assert Forecaster.ran == []
    assert AgentGeneration.select().first().tool_calls[0]["arguments"] == broken


def test_a_stop_sequence_ends_a_reply_on_responses_too(alice, mock_server):
    class Terse(Forecaster):
        stop_sequences = ["END"]

    use("openai/gpt-5", mock_server.url, "responses")
    agent = Terse(user=alice)
    for _ in range(2):
        mock_server.respond(responses(message_item("Yes. END And more")))
        assert agent.answer("Well?").generate().text == "Yes. "

    assert "And more" not in json.dumps(mock_server.requests[1])
