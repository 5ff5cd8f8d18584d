import json
import time
from email.utils import formatdate

import pytest

from tests.providers.chatting import Forecaster, ledger
from tests.providers.streams import delta, sse
from webapp.agentlib import ProviderError, StopSignal, TurnNotice

pytestmark = pytest.mark.once
QUOTA = {"error": {"code": "insufficient_quota", "message": "No credit."}}
OVERLOADED = {"error": {"type": "server_error", "message": "Overloaded."}}


class Impatient(StopSignal):
    """Notes each wait, and skips it."""

    def __init__(self):
        super().__init__()
        self.waits = []

    def wait(self, seconds):
        self.waits.append(seconds)
        return self.is_set()


@pytest.fixture
def clock():
    return Impatient()


@pytest.fixture
def ask(alice, mock_server, clock):
    return lambda: Forecaster(user=alice).answer("Hi").generate(stop=clock).text


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"Retry-After": "7"}, 7, 7),
        ({"Retry-After": "7", "retry-after-ms": "6500"}, 6.5, 6.5),
        ({"Retry-After": "a minute from now"}, 30, 60),
        ({"Retry-After": "soon"}, 0.3, 0.5),
        ({"Retry-After": "nan"}, 0.3, 0.5),
        ({}, 0.3, 0.5),
    ],
)
def test_a_retry_waits_as_long_as_it_is_told(ask, mock_server, clock, headers, least, most):
    if "a minute from now" in headers.values():
        headers = {"Retry-After": formatdate(time.time() + 60, usegmt=True)}
    mock_server.respond(status=429, headers=headers)

    assert ask() == "Hello."
    assert len(clock.waits) == 1 and least <= clock.waits[0] <= most
    assert [(e.status, e.cost > 0) for e in ledger()] == [("failed", False), ("complete", True)]


@pytest.mark.parametrize("status", [408, 409, 429, 500, 503])
def test_a_passing_failure_is_tried_three_times_in_all(ask, mock_server, status):
    for _ in range(4):
        mock_server.respond(status=status)

    with pytest.raises(ProviderError):
        ask()

    assert len(mock_server.requests) == 3


@pytest.mark.parametrize("body", [b"", sse(delta(role="assistant"), OVERLOADED)])
def test_a_stream_that_fails_before_any_text_is_tried_again(ask, mock_server, body):
    mock_server.respond(body)

    assert ask() == "Hello."


@pytest.mark.parametrize(
    ("status", "body", "wait", "kind"),
    [
        (429, json.dumps(QUOTA).encode(), "0", "quota"),
        (200, sse(QUOTA), "0", "quota"),
        (401, b"", "0", "key"),
        (400, b"", "0", "request"),
        (429, b"", "3600", "rate"),
        (200, sse(delta(content="Shown"), OVERLOADED), "0", "unavailable"),
        (200, sse(delta(content="Shown")), "0", "unavailable"),
    ],
)
def test_what_cannot_succeed_or_would_repeat_text_is_not_retried(
    ask, mock_server, status, body, wait, kind
):
    mock_server.respond(body, status=status, headers={"Retry-After": wait})

    with pytest.raises(ProviderError) as raised:
        ask()

    assert (raised.value.kind, len(mock_server.requests)) == (kind, 1)


def test_a_long_wait_is_announced_and_can_be_stopped(alice, mock_server):
    mock_server.respond(status=429, headers={"Retry-After": "100"})
    stop = StopSignal()
    events = Forecaster(user=alice).answer("Hi").stream(stop=stop)

    assert "100 seconds" in next(e for e in events if isinstance(e, TurnNotice)).text
    stop.set()

    assert list(events)[-1].reply.status == "cancelled"
    assert len(mock_server.requests) == 1
