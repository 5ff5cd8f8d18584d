"""What the official client, with its retries on, makes of each way in which a turn can fail."""

import json
import socket
from pathlib import Path

import pytest
from openai import APIError, APIStatusError

from tests.support.api import asking, bearer
from tests.support.web import eventually, write_agent
from webapp.agentlib import AgentContext, AgentRun
from webapp.storage import Span, budgets

pytestmark = pytest.mark.once
COUNTER = '''
from pathlib import Path
from webapp.agentlib import ChatAgent, action, tool

class TillAgent(ChatAgent):
    @tool
    def charge(self) -> str:
        """Take a payment."""
        with Path("charges").open("a") as file:
            file.write("x")
        return "ok"

class BrokenAgent(ChatAgent):
    @action
    def answer(self, message):
        raise KeyError("shelf")
'''


@pytest.fixture
def till(app):
    write_agent(COUNTER, "till.py")
    app.extensions["runtime"].registry.load()
    return Path("charges")


def failure_of(openai, body):
    with pytest.raises(APIStatusError) as failure:
        openai.chat.completions.create(**body)
    return failure.value.status_code, failure.value.code


def reject(mock_server, status, message, times=1):
    body = json.dumps({"error": {"message": message}}).encode()
    for _ in range(times):
        mock_server.respond(
            body, status=status, content_type="application/json", headers={"Retry-After": "0.001"}
        )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (401, "Incorrect API key", (424, "provider_key")),
        (429, "insufficient_quota", (424, "provider_quota")),
        (400, "Unknown value", (400, "provider_rejected")),
        (400, "content_filter", (400, "content_filter")),
    ],
)
def test_what_cannot_succeed_is_not_retried(openai, mock_server, status, message, expected, stream):
    reject(mock_server, status, message)

    assert failure_of(openai, asking(stream=stream)) == expected
    assert AgentRun.select().count() == 1


@pytest.mark.parametrize("status", [429, 503])
def test_what_may_pass_is_retried(openai, mock_server, status):
    reject(mock_server, status, "Not now", times=3)

    assert openai.chat.completions.create(**asking()).choices[0].message.content == "Hello."
    assert [run.status for run in AgentRun.select()] == ["failed", "complete"]


def test_a_failure_after_a_tool_is_never_retried(openai, till):
    body = asking("call charge {}\nsay So\ncut", "till")

    assert failure_of(openai, body) == (424, "provider_unavailable")
    assert till.read_text() == "x"


def test_a_retry_after_the_clients_own_timeout_runs_no_tool_again(openai, till):
    impatient = openai.with_options(timeout=1)
    openai.chat.completions.create(**asking())  # The first turn of a process loads the most.

    failure = failure_of(impatient, asking("call charge {}\nhold for ever", "till"))

    assert (failure, till.read_text()) == ((424, "tool_already_ran"), "x")


def test_a_failure_in_mid_stream_is_raised_by_the_client(openai):
    stream, seen = openai.chat.completions.create(**asking("say So far\ncut"), stream=True), []

    with pytest.raises(APIError, match="provider is unavailable") as failure:
        seen.extend(chunk.choices[0].delta.content for chunk in stream)

    assert ("".join(seen), failure.value.code) == ("So far", "provider_unavailable")


def test_an_agent_that_raises_is_named_and_leaves_no_empty_context(openai, till):
    assert failure_of(openai, asking(model="broken")) == (424, "agent_error")
    assert AgentContext.select().count() == 0


def test_a_budget_refuses_before_the_provider_is_called(openai, mock_server):
    budgets.set_budget(budgets.Meter("overall", "day"), 1)

    assert failure_of(openai, asking()) == (402, "insufficient_quota")
    assert (mock_server.requests, AgentRun.select().count()) == ([], 1)


def test_a_budget_that_running_replies_hold_is_worth_a_retry(api, mock_server):
    budgets.set_budget(budgets.Meter("overall", "day"), 7_000_000)  # Room for one reply's cap.

    with api.post("/v1/chat/completions", json=asking("say Well\nhold on", stream=True)):
        refused = api.post("/v1/chat/completions", json=asking())

    assert (refused.status_code, refused.json["error"]["code"]) == (429, "budget_reserved")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("script", ["say Well\nhold on", 'call find_order {"number": "slow"}'])
def test_a_client_that_leaves_stops_the_turn(app, site, alice, mock_server, script, stream):
    body = json.dumps(asking(script, stream=stream))
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: {bearer(alice)['Authorization']}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", int(site.rpartition(":")[2]))) as connection:
        connection.sendall((head + body).encode())
        eventually(lambda: mock_server.requests and Span.select().count() > ("call" in script))

    eventually(lambda: AgentRun.select().last().status == "cancelled")
    eventually(lambda: not app.extensions["runtime"].api.busy)
