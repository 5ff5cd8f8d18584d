import dataclasses
import json
import sys
import threading
import time
from decimal import Decimal
from types import MappingProxyType

import pytest

from tests.agentlib.samples import (
    PATIENCE,
    DeskAgent,
    Document,
    assert_valid,
    of_kind,
    results,
    wait_until,
)
from webapp.agentlib import (
    AgentGeneration,
    AgentMemory,
    AgentMessage,
    ChatAgent,
    ToolFinished,
    ToolProgress,
    User,
    cached,
    tool,
    tool_execution,
)
from webapp.storage import Span


def result_of(work, provider, **marks):
    """What the model is told when a tool does this work."""

    class WorkAgent(ChatAgent):
        @tool(**marks)
        def run(self):
            return work(self)

    provider.call_tool("run").reply("Done.")
    assert WorkAgent().answer("Go").generate().output == "Done."
    return results(provider.requests[-1])[-1]


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("teleport", {}, "There is no tool 'teleport'. The tools are: weather, slow"),
        ("answer", {"message": "Hi"}, "There is no tool 'answer'"),
        ("weather", {}, "city: Field required"),
        ("weather", {"city": ["Oslo"]}, "city: Input should be a valid string"),
        ("weather", {"city": "Oslo", "day": 1}, "day: Extra inputs are not permitted"),
        ("weather", "[1]", "not a JSON object"),
        ("refund", {}, "order: Field required"),
        ("broken", {}, "RuntimeError: the disk is on fire"),
    ],
)
def test_a_call_that_goes_wrong_gives_the_model_an_error(alice, provider, name, arguments, error):
    provider.call_tools((name, arguments)).reply("Sorry.")
    agent = DeskAgent(user=alice)

    assert agent.answer("Go").generate().output == "Sorry."

    [result] = results(provider.requests[1])
    assert error in result["error"]
    assert agent.ran == []
    assert AgentMessage.select().tool_messages().first().status == "error"


def test_cut_off_arguments_replay_as_valid_json_and_stay_in_the_trace(alice, provider):
    provider.call_tools(("weather", '{"city": "Par')).reply("Sorry.").reply("Yes.")
    agent = DeskAgent(user=alice)

    agent.answer("Weather?").generate()
    agent.answer("Still there?").generate()

    assert agent.ran == []
    assert "cut off" in results(provider.requests[2])[0]["error"]
    assert_valid(provider.requests[2])
    assert Span.select().where(kind="tool").first().detail == '{"city": "Par'
    assert AgentGeneration.select().first().tool_calls[0]["arguments"] == '{"city": "Par'


def test_a_tool_that_exits_does_not_end_the_turn(provider):
    assert result_of(lambda _: sys.exit(3), provider) == {"error": "SystemExit: 3"}


def test_a_timed_out_tool_is_abandoned_with_all_that_it_does_later(alice, provider):
    threads = []

    class LateAgent(ChatAgent):
        @tool(timeout=0.02)
        @cached
        def dawdle(self) -> str:
            threads.append(threading.current_thread())
            self.session.add(User.build("late"))
            while not self.stopping:
                self.progress("Nearly there")
            return "late"

    provider.call_tool("dawdle").reply("Sorry.")
    LateAgent(user=alice).answer("Go").generate()
    wait_until(lambda: threads)[0].join(PATIENCE)

    assert results(provider.requests[1]) == [{"error": "Timed out after 0.02 seconds."}]
    assert "Timed out" in AgentMessage.select().tool_messages().first().content
    assert User.named("late") is None
    provider.call_tool("dawdle").reply("Sorry.")
    LateAgent(user=alice).answer("Go").generate()
    assert "error" in results(provider.requests[3])[0]


def test_a_slow_reader_of_the_stream_does_not_make_a_tool_late(alice, provider):
    class HastyAgent(DeskAgent):
        tool_timeout = 0.3

    provider.call_tool("slow").reply("Done.")
    agent = HastyAgent(user=alice)

    for event in agent.answer("Go").stream():
        if isinstance(event, ToolProgress):
            agent.release.set()
            time.sleep(0.35)

    assert results(provider.requests[1]) == ["finished"]


def test_parallel_calls_overlap_with_their_own_sessions_and_keep_their_order(alice, provider):
    together, sessions = threading.Barrier(3, timeout=PATIENCE), []
    finished = []

    class CrowdAgent(ChatAgent):
        @tool
        def enrol(self, place: int) -> str:
            sessions.append(self.session)
            self.session.add(User.build(f"user {place}"))
            self.session.get(User, alice.id)
            together.wait()
            wait_until(lambda: len(finished) == 2 - place)
            return f"result {place}"

    provider.call_tools(*(("enrol", {"place": place}) for place in range(3))).reply("Done.")

    for event in CrowdAgent(user=alice).answer("Go").stream():
        if isinstance(event, ToolFinished):
            finished.append(event.result)

    assert finished == ["result 2", "result 1", "result 0"]
    assert results(provider.requests[1]) == ["result 0", "result 1", "result 2"]
    assert len(set(sessions)) == 3
    assert User.select().count() == 4


def test_more_calls_than_can_run_at_once_are_all_answered(alice, provider):
    provider.call_tools(*(("weather", {"city": f"c{n}"}) for n in range(40))).reply("Done.")

    events = list(DeskAgent(user=alice).answer("Go").stream())

    assert [r["city"] for r in results(provider.requests[1])] == [f"c{n}" for n in range(40)]
    assert len(of_kind(ToolProgress, events)) == 40


def test_what_a_tool_added_to_its_session_is_dropped_if_it_raises(provider):
    def work(agent):
        agent.session.add(User.build("half"))
        agent.session.flush()
        raise ValueError("no")

    assert result_of(work, provider) == {"error": "ValueError: no"}
    assert User.named("half") is None


@pytest.mark.sqlite
def test_a_tool_that_holds_the_write_lock_is_told_so_instead_of_hanging(provider):
    def work(agent):
        agent.session.add(User.build("first"))
        agent.session.flush()
        with pytest.raises(RuntimeError, match=r"Call its commit\(\) first"):
            AgentMemory.of("someone")
        agent.session.commit()
        return AgentMemory.of("someone").scope

    assert result_of(work, provider) == "default"


def test_a_call_id_that_is_missing_or_used_again_is_replaced(alice, mock_server):
    calls = [{"index": n, "function": {"name": "weather", "arguments": "{}"}} for n in range(3)]
    calls[1]["id"] = calls[2]["id"] = "same"
    event = {"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}]}
    mock_server.respond(f"data: {json.dumps(event)}\n\n".encode())

    DeskAgent(user=alice).answer("Go").generate()

    assert len({row.tool_call_id for row in AgentMessage.select().tool_messages()}) == 3
    assert_valid(mock_server.requests[1])


@dataclasses.dataclass
class Note:
    text: str


async def later():
    return {"awaited": True}


@pytest.mark.parametrize(
    ("value", "told"),
    [
        (lambda: None, "null"),
        (lambda: "", "(empty)"),
        (lambda: {"price": Decimal("1.10"), 2: 10**30}, {"price": "1.10", "2": 10**30}),
        (lambda: Document(4), {"id": 4}),
        (lambda: MappingProxyType({"a": range(2)}), {"a": [0, 1]}),
        (lambda: (n for n in range(3)), [0, 1, 2]),
        (lambda: [float("nan")], [None]),
        (later, {"awaited": True}),
        (lambda: "a\0b\ud83d", "ab\ufffd"),
        (lambda: {"k\0\ud83d": [Note("a\0b\ud83d")]}, {"k\ufffd": [{"text": "ab\ufffd"}]}),
    ],
)
def test_whatever_a_tool_returns_reaches_the_model_as_json(provider, value, told):
    assert result_of(lambda _: value(), provider) == told


def test_a_result_over_the_limit_is_refused_with_its_size(provider, monkeypatch):
    monkeypatch.setattr(tool_execution, "MAX_RESULT_CHARACTERS", 1000)

    assert result_of(lambda _: "x" * 1001, provider) == {
        "error": "The result has 1,001 characters, and the limit is 1,000."
    }


def test_characters_that_a_database_refuses_are_the_only_ones_lost(alice, provider):
    bad, kept = "a\0b\ud83d 😀", "ab\ufffd 😀"

    class EchoAgent(ChatAgent):
        @tool
        @cached
        def echo(self, text: str) -> dict:
            self.progress(bad)
            AgentMemory.of(self.user).remember(bad)
            return {"given": text, "own": bad}

    provider.call_tool("echo", text=bad).reply(bad, reasoning=bad).reply("Yes.")
    agent = EchoAgent(user=alice)
    assert agent.answer(bad).generate().output == kept
    agent.add_user_message(bad)
    agent.answer("Still there?").generate()

    question, _, _, reply, by_hand, _ = provider.requests[-1]["messages"]
    assert question["content"] == reply["content"] == by_hand["content"] == kept
    assert results(provider.requests[-1]) == [{"given": kept, "own": kept}]
    assert AgentMemory.of(alice).summary_list == [kept]
    assert AgentMessage.select().where(content=bad).count() == 3
