import time
from datetime import datetime

import pytest

from tests.agentlib.samples import DeskAgent, of_kind, results, said
from webapp.agentlib import (
    AgentMessage,
    AgentRun,
    ApplicationAgent,
    BadKeyError,
    ChatAgent,
    HasTools,
    ReasoningDelta,
    StreamsToolUpdates,
    TextDelta,
    ToolFinished,
    ToolProgress,
    ToolStarted,
    TurnFailed,
    TurnFinished,
    TurnNotice,
    configure,
    tool,
    tool_description,
)

pytestmark = pytest.mark.once


@pytest.fixture
def broadcasts(database):
    sent = []
    configure(broadcast=lambda stream_id, payload: sent.append((stream_id, payload)))
    return sent


class WatchedAgent(DeskAgent):
    def on_event(self, event):
        super().on_event(event)
        vars(self).setdefault("seen", []).append(event)


def kinds(events):
    return [type(event).__name__ for event in events]


def test_a_stream_opens_and_closes_once_goes_on_after_tools_and_matches_generate(alice, provider):
    for _ in range(2):
        provider.reply("Let me see.", calls=[("weather", {"city": "Oslo"})]).reply("It is clear.")
    streamed, generated = DeskAgent(user=alice), DeskAgent(user=alice)

    events = list(streamed.answer("Weather?").stream())
    reply = generated.answer("Weather?").generate()

    generation = ["GenerationStarted", "TextDelta", "GenerationFinished"]
    call = ["ToolStarted", "ToolProgress", "ToolFinished"]
    assert kinds(events) == ["TurnStarted", *generation, *call, *generation, "TurnFinished"]
    assert events[-1].reply.output == reply.output == "It is clear."
    assert said(streamed.conversation.messages) == said(generated.conversation.messages)


def test_a_failure_is_an_event_and_then_an_exception(alice, provider):
    provider.fail_with(error := BadKeyError())
    events = []

    with pytest.raises(BadKeyError):
        events.extend(DeskAgent(user=alice).answer("Hi").stream())

    assert events[-1] == TurnFailed(error, run_id=1, seq=2)


def test_deltas_carry_the_new_text_and_the_text_so_far(alice, mock_server):
    class PrivateAgent(DeskAgent):
        model = "openai/acme-private-7b"

    script = "think Hm.\nhold 1\nsay One\nhold 2\nsay , two\nhold 3"
    events = []

    for event in PrivateAgent(user=alice).answer(script).stream():
        if isinstance(event, TextDelta | ReasoningDelta):
            events.append(event)
            gate = {"Hm.": "1", "One": "2", "One, two": "3"}.get(event.accumulated)
            mock_server.release(gate)

    assert [(e.text, e.accumulated) for e in of_kind(ReasoningDelta, events)] == [("Hm.", "Hm.")]
    deltas = of_kind(TextDelta, events)
    assert (deltas[0].text, deltas[-1].accumulated) == ("One", "One, two")
    assert "".join(delta.text for delta in deltas) == "One, two"


def test_each_mixins_hook_sees_an_event_in_order_before_the_caller(provider):
    order = []

    class Outer(ApplicationAgent):
        def on_event(self, event):
            super().on_event(event)
            order.append("outer")

    class Inner(ApplicationAgent):
        def on_event(self, event):
            super().on_event(event)
            order.append("inner")

    class BothAgent(Outer, Inner):
        pass

    provider.reply("Hello.")
    for _ in BothAgent().prompt("Hi").stream():
        order.append("caller")

    assert order == ["inner", "outer", "caller"] * 5


@pytest.mark.parametrize("kind", [TextDelta, ToolStarted, ToolFinished])
def test_a_hook_that_raises_fails_the_turn_and_costs_the_caller_no_event(alice, provider, kind):
    class FaultyAgent(WatchedAgent):
        def on_event(self, event):
            super().on_event(event)
            if isinstance(event, kind | TurnFailed):
                raise KeyError(type(event).__name__)

    provider.reply("Let me see.", calls=[("weather", {"city": "Oslo"})]).reply("Clear.")
    agent, events = FaultyAgent(user=alice), []

    with pytest.raises(KeyError, match=kind.__name__):
        events.extend(agent.answer("Go").stream())

    run = AgentRun.select().first()
    assert (run.status, run.error_kind) == ("failed", "agent")
    assert events == agent.seen
    assert [event.seq for event in events if event.visible] == list(range(1, run.seq + 1))


@pytest.mark.parametrize("taken", range(1, 6))
def test_hooks_see_a_turn_end_once_wherever_the_caller_leaves(alice, provider, taken):
    provider.reply("Hello.")
    agent = WatchedAgent(user=alice)
    stream = agent.answer("Hi").stream()
    for _ in range(taken):
        next(stream)

    stream.close()

    assert kinds(agent.seen)[:2] == ["TurnStarted", "GenerationStarted"]
    assert kinds(agent.seen)[-2:] == ["GenerationFinished", "TurnFinished"]
    assert len(of_kind(TurnFinished, agent.seen)) == 1


def test_a_described_tool_is_announced_before_it_runs_and_others_stay_quiet(provider, broadcasts):
    class BrowserAgent(ApplicationAgent, HasTools, StreamsToolUpdates):
        @tool
        @tool_description(lambda args: f"Fetching {args['url']}...")
        def fetch_url(self, url: str) -> list:
            return [payload["tool_status"]["description"] for _, payload in broadcasts]

        @tool
        def quiet(self) -> str:
            return "ran"

    provider.call_tool("fetch_url", url="/a").call_tool("quiet").reply("Done.")
    agent = BrowserAgent(stream_id="tool_status:1:abc")

    agent.prompt("Go", tools=agent.tools).generate()

    assert results(provider.requests[2]) == [["Fetching /a..."], "ran"]
    [(stream_id, payload)] = broadcasts
    status = payload["tool_status"]
    assert (stream_id, payload["call_id"]) == ("tool_status:1:abc", "call_1")
    assert status.keys() == {"name", "description", "timestamp"}
    assert status["name"] == "fetch_url"
    assert datetime.strptime(status["timestamp"], "%Y-%m-%dT%H:%M:%S%z").year >= 2026


def test_without_a_stream_id_nothing_is_broadcast(alice, provider, broadcasts):
    provider.call_tool("weather", city="Oslo").reply("Clear.")

    events = list(DeskAgent(user=alice).answer("Go").stream())

    assert of_kind(ToolStarted, events)[0].description == "Looking up Oslo..."
    assert broadcasts == []


def test_a_broadcast_that_fails_does_not_fail_the_turn(alice, provider):
    configure(broadcast=lambda *_: 1 / 0)
    provider.call_tool("weather", city="Oslo").reply("Clear.")

    assert DeskAgent(user=alice, stream_id="s").answer("Go").generate().output == "Clear."


@pytest.mark.parametrize(
    ("name", "description", "arguments", "shown"),
    [
        ("summarize", "Summarizing {url}...", {}, "Summarizing {url}..."),
        ("navigate", None, {"url": "/a"}, "Opening /a..."),
        ("search", None, {"query": "owls"}, "Searching for owls..."),
        ("search", None, {}, "Searching..."),
        ("extract_text", None, {}, "Extracting text..."),
        ("read_file", None, {"path": "a.txt"}, "Reading a.txt..."),
        ("tidy_up", None, {}, "Running tidy up..."),
        ("tidy_up", lambda args: args["missing"], {}, "Running tidy up..."),
        ("tidy_up", lambda args: args["url"], {"url": "x" * 9999}, "x" * 499 + "…"),
    ],
    ids=lambda value: str(value)[:12] if not callable(value) else "callable",
)
def test_a_description_is_text_a_function_or_a_default(
    provider, name, description, arguments, shown
):
    def method(self, url: str = "", query: str = "", path: str = "") -> str:
        return "ran"

    agent = type("SomeAgent", (ChatAgent,), {name: tool(tool_description(description)(method))})()
    provider.call_tool(name, **arguments).reply("Done.")

    events = list(agent.answer("Go").stream())

    assert of_kind(ToolStarted, events)[0].description == shown
    assert results(provider.requests[1]) == ["ran"]


def test_progress_arrives_while_the_tool_is_still_running(alice, provider, broadcasts):
    provider.call_tool("slow").reply("Done.")
    agent = DeskAgent(user=alice, stream_id="s")

    for event in agent.answer("Go").stream():
        if isinstance(event, ToolProgress):
            assert AgentMessage.select().tool_messages().first().status == "running"
            agent.release.set()

    assert results(provider.requests[1]) == ["finished"]
    assert [payload["tool_status"]["description"] for _, payload in broadcasts] == ["Working"]
    assert AgentMessage.select().tool_messages().first().details["progress"][0]["text"] == "Working"


def test_a_flood_of_progress_keeps_its_latest_lines(provider):
    class NoisyAgent(ChatAgent):
        @tool
        def count(self) -> None:
            for number in range(5000):
                self.progress(str(number))

    provider.call_tool("count").reply("Done.")
    NoisyAgent().answer("Go").generate()

    lines = AgentMessage.select().tool_messages().first().details["progress"]
    assert [line["text"] for line in lines] == [str(number) for number in range(4950, 5000)]


def test_a_notice_from_the_agent_is_shown_and_stored_once(alice, provider):
    provider.reply("Hello.")
    agent = DeskAgent(user=alice)
    agent.notify("The index is a day old.")
    agent.notify("The index is a day old.")

    events = list(agent.answer("Hi").stream())

    texts = [notice.text for notice in of_kind(TurnNotice, events)]
    assert texts == events[-1].reply.run.notices == ["The index is a day old."]


def test_a_first_token_is_timed_from_the_start_of_its_run(alice, provider, monkeypatch):
    monkeypatch.setattr("webapp.agentlib.heartbeat.share_interpreter", lambda _: time.sleep(0.1))
    provider.reply("Hello.")

    run = DeskAgent(user=alice).answer("Hi").generate().run

    assert run.first_token_ms <= run.duration_ms + 1
