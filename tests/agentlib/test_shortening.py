import json
from decimal import Decimal

import pytest

from tests.agentlib.samples import RATES, DeskAgent, assert_valid
from webapp.agentlib import (
    AgentGeneration,
    AgentMessage,
    ContextLengthError,
    ProviderError,
    request_as_sent,
    tool,
)
from webapp.agentlib.testing import ScriptedProvider
from webapp.storage import LedgerEntry

pytestmark = pytest.mark.once
TWO_MEGABYTES = "start " + "x" * 2_000_000 + " end"


class Narrow(ScriptedProvider):
    """Refuses what does not fit its window, as a real one does, and writes summaries unasked."""

    def __init__(self, window, *, known, states_it=False):
        super().__init__(rates=RATES, context_window=window if known else None)
        self.window, self.states_it, self.accepted = window, states_it, []
        self.can_summarise = True

    def send(self, path, body, line):
        request, own = json.loads(body), ScriptedProvider()
        if len(body) // 4 > self.window:
            stated = f"maximum context length is {self.window} tokens"
            own.fail_with(ContextLengthError(stated if self.states_it else "too long"))
        elif not request["messages"][0]["content"].startswith("Summarise"):
            self.accepted.append(request)
            return super().send(path, body, line)
        elif self.can_summarise:
            own.reply("They spoke of owls.")
        else:
            own.fail_with(ProviderError("no"))
        self.requests.append(request)
        return own.send(path, body, line)


@pytest.fixture(
    params=[{"known": True}, {"known": False}, {"known": False, "states_it": True}],
    ids=["a known window", "an unknown window", "a window named in the refusal"],
)
def narrow(request, database):
    with Narrow(8000, **request.param) as provider:
        yield provider


class DumpAgent(DeskAgent):
    @tool
    def dump(self, size: int = 0) -> str:
        return "y" * size or TWO_MEGABYTES


def long_chat(user, exchanges=60):
    agent = DumpAgent(user=user)
    for number in range(exchanges):
        agent.add_user_message(f"Question {number}: " + "owls " * 60)
        agent.conversation.add_tool_message(f"old_{number}", "dump", "hoot " * 60)
        agent.add_assistant_message(f"Answer {number}: " + "wise " * 60)
    return agent


def assert_sound(provider):
    for request in provider.accepted:
        assert_valid(request)
        assert request["messages"][0] == {"role": "system", "content": "You run the desk."}
    assert [request_as_sent(row) for row in AgentGeneration.select()] == provider.requests


def test_a_huge_result_is_cut_visibly_stored_whole_and_the_next_message_works(alice, narrow):
    narrow.call_tool("dump").reply("That was long.").reply("Yes.")
    agent = DumpAgent(user=alice)

    run = agent.answer("Dump it").generate().run

    _, question, _, result = narrow.accepted[1]["messages"]
    assert question["content"] == "Dump it"
    assert (result["content"][:6], result["content"][-4:]) == ("start ", " end")
    assert "characters left out" in result["content"]
    assert "cut in the middle" in run.notices[0]
    assert AgentMessage.select().tool_messages().first().content == TWO_MEGABYTES
    assert agent.answer("Still there?").generate().output == "Yes."
    assert_sound(narrow)


def test_a_long_history_is_summarised_once_and_that_cost_is_recorded(alice, narrow):
    narrow.reply("First.").reply("Second.")
    agent = long_chat(alice)
    stored = agent.conversation.messages

    run = agent.answer("And now?").generate().run
    DumpAgent(user=alice, chat_id=agent.chat_id).answer("And then?").generate()

    for request, question in zip(narrow.accepted, ["And now?", "And then?"], strict=True):
        assert "They spoke of owls." in request["messages"][1]["content"]
        assert request["messages"][2]["content"].startswith("Question")
        assert request["messages"][-1]["content"] == question
    [summary] = LedgerEntry.select().where(purpose="summary", status="complete")
    assert (summary.run_id, summary.cost, run.cost) == (run.id, Decimal("0.02"), Decimal("0.04"))
    assert "earlier messages were summarised" in run.notices[0]
    assert agent.conversation.messages[: len(stored)] == stored
    assert_sound(narrow)


def test_when_no_summary_can_be_had_the_start_is_left_out_and_the_notice_says_so(alice, narrow):
    narrow.can_summarise = False
    narrow.reply("Fine.")

    run = long_chat(alice).answer("And now?").generate().run

    assert "were left out" in run.notices[0]
    assert_sound(narrow)


def test_a_turn_whose_own_steps_overflow_keeps_its_question_and_latest_result(alice, narrow):
    class TirelessAgent(DumpAgent):
        max_steps = 100

    for _ in range(60):
        narrow.call_tool("dump", size=600)
    narrow.reply("Done.")

    assert TirelessAgent(user=alice).answer("Dig").generate().output == "Done."

    last = narrow.accepted[-1]["messages"]
    assert (last[1]["content"], last[-1]["tool_call_id"]) == ("Dig", "call_60")
    assert len(last) < 122
    assert_sound(narrow)


def test_a_question_that_can_never_fit_fails_clearly_and_the_next_one_works(alice, narrow):
    agent = DumpAgent(user=alice)
    with pytest.raises(ContextLengthError, match="Send a shorter message"):
        agent.answer("why " * 50_000).generate()
    assert len(narrow.requests) == 1

    narrow.reply("Yes.")
    assert agent.answer("Still there?").generate().output == "Yes."
    assert_sound(narrow)


def test_a_chat_that_fits_is_sent_whole(alice, narrow):
    narrow.reply("Fine.")

    run = long_chat(alice, 5).answer("And now?").generate().run

    assert (run.notices, len(narrow.requests[0]["messages"])) == (None, 22)
