"""Real responses, from other projects' test recordings."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests.providers.chatting import ledger, use
from tests.providers.streams import answer, read_pieces, splits
from tests.providers.validity import assert_valid
from webapp.agentlib import (
    AgentGeneration,
    ChatAgent,
    EmptyReplyError,
    ProviderError,
    Usage,
    asking,
    request_as_sent,
)
from webapp.providers.errors import read_error

RECORDINGS = Path(__file__).resolve().parents[3] / "shared" / "recordings"
CASES = sorted(path.parent.name for path in RECORDINGS.glob("*/case.json"))
ABSENT = pytest.mark.skip(reason="../shared/recordings is absent")
pytestmark = pytest.mark.parametrize("name", CASES or [pytest.param("", marks=ABSENT)])
KINDS = {
    "context-length": "context_length",
    "quota": "quota",
    "429": "rate",
    "refusal": "refusal",
}


def load(name):
    case = json.loads((RECORDINGS / name / "case.json").read_text(encoding="utf-8"))
    return case, case["expected"], (RECORDINGS / name / "response.body").read_bytes()


def expected_kind(name, expected):
    if expected["error"] or expected["refusal"]:
        return next((kind for word, kind in KINDS.items() if word in name), "request")
    return None


def expected_usage(case):
    if not (sent := case["expected"]["usage"]):
        return None
    output, reasoning = sent["output_tokens"], sent["reasoning_tokens"] or 0
    if case["provider"] == "gemini":
        reasoning = sent["total_tokens"] - sent["input_tokens"] - output
        output += reasoning
    cached, written = sent["cached_tokens"] or 0, sent["cache_write_tokens"] or 0
    return Usage(sent["input_tokens"], output, cached, written, reasoning)


def expected_cost(case, body):
    if (cost := case["expected"]["reported_cost"]) is None:
        return None
    if "byok" not in case["quirks"]:
        return Decimal(cost)
    details = json.loads(body, parse_float=Decimal)["usage"]["cost_details"]
    return Decimal(cost) + details["upstream_inference_cost"]


def assert_error(error, name, expected):
    assert (error and error.kind) == expected_kind(name, expected)
    if said := expected["error"]:
        assert error.detail.startswith(said["message"])
        assert (error.code, error.type) == (said["code"], said["type"])


def test_a_recording_reads_the_same_however_it_is_split(name):
    case, expected, body = load(name)
    if case["status"] != 200:
        return assert_error(read_error(json.loads(body), case["status"]), name, expected)
    for pieces in splits(body):
        result = read_pieces(pieces, case["api"])

        assert (result.text, result.reasoning) == (expected["text"], expected["reasoning"])
        assert result.refusal == expected["refusal"]
        assert result.finish_reason == expected["finish_reason"]
        for call, labelled in zip(result.tool_calls, expected["tool_calls"], strict=True):
            assert (call.id or None, call.name) == (labelled["id"], labelled["name"])
            assert call.arguments == labelled["arguments"]
            assert call.raw_arguments == labelled.get("raw_arguments", call.raw_arguments)
        assert result.usage == expected_usage(case)
        assert result.reported_cost == expected_cost(case, body)
        assert_error(result.error, name, expected)
    return None


def agent_with_tools(names, ran):
    def method(name):
        return lambda self, **arguments: ran.append((name, arguments)) or "ok"

    schemas = [{"name": name, "parameters": {"type": "object"}} for name in names]
    members = {name: method(name) for name in names}
    return type("Recorded", (ChatAgent,), {**members, "tools": property(lambda _: schemas)})


@pytest.mark.once
def test_a_recording_goes_through_a_turn_and_returns_only_to_its_provider(
    name, alice, mock_server, monkeypatch
):
    monkeypatch.setattr(asking, "RETRIES", 0)
    case, expected, body = load(name)
    provider, api = case["provider"].replace("other", "openai"), case["api"]
    model = f"{provider}/{case['model'] or 'gpt-5'}"
    use(model, mock_server.url, api)
    mock_server.respond(body, status=case["status"], content_type=case["content_type"])
    mock_server.respond(answer(api=api))
    ran, error = [], None
    agent_class = agent_with_tools(case["tools"], ran)
    agent = agent_class(user=alice)

    try:
        agent.answer("Go").generate()
    except ProviderError as raised:
        error = raised
    except EmptyReplyError:
        assert not (expected["text"] or expected["tool_calls"])

    assert_error(error, name, expected)
    whole = [(c["name"], c["arguments"]) for c in expected["tool_calls"]]
    assert sorted(ran, key=str) == sorted((c for c in whole if c[1] is not None), key=str)
    entry = ledger()[0]
    generation = AgentGeneration.select().where(ledger_id=entry.id).first()
    assert generation.content == expected["text"]
    assert (generation.reasoning_content or "") == expected["reasoning"]
    if usage := expected_usage(case):
        assert entry.usage == usage
    elif case["status"] != 200:
        assert entry.cost == 0
    if (cost := expected_cost(case, body)) is not None:
        assert (entry.cost, entry.cost_source) == (cost, "reported")
    if expected["tool_calls"]:
        assert_valid(mock_server.requests[1], provider)
        assert all(state in json.dumps(mock_server.requests[1]) for state in expected["must_echo"])

    stranger = "openai/gpt-5" if provider == "azure" else "azure/gpt-5"
    for asked, is_its_maker in ((model, True), (stranger, False), (model, True)):
        use(asked, mock_server.url, api)
        mock_server.queued.clear()
        mock_server.respond(answer(api=api))
        agent_class(user=alice, chat_id=agent.chat_id).answer("Go on").generate()

        sent = mock_server.requests[-1]
        assert_valid(sent, asked.partition("/")[0])
        assert request_as_sent(AgentGeneration.select().last()) == sent
        for state in expected["must_echo"]:
            assert json.dumps(sent).count(json.dumps(state)) == is_its_maker
