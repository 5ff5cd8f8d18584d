"""Whatever happened in earlier turns, the next request is valid and the books balance."""

import json
import operator
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.agentlib.samples import RATES, DeskAgent, assert_valid
from webapp.agentlib import (
    AgentGeneration,
    AgentMessage,
    AgentRun,
    Approval,
    BadKeyError,
    ContextLengthError,
    ProviderError,
    RefusalError,
    StopSignal,
    TurnError,
    TurnFailed,
    TurnFinished,
    TurnPaused,
    UnavailableError,
    request_as_sent,
)
from webapp.agentlib.testing import ScriptedProvider
from webapp.storage import LedgerEntry, Span

MODELS = ["openai/gpt-4o-mini", "gemini/gemini-3-pro", "deepseek/c", "mistral/d", "anthropic/e"]
CALLS = st.sampled_from(
    [
        ("weather", {"city": "Oslo"}),
        ("weather", '{"city": "Par'),
        ("weather", ""),
        ("refund", {"order": "A1"}),
        ("refund", {"order": "B2"}),
        ("broken", {}),
        ("no such.tool", {}),
    ]
)
TEXTS = st.sampled_from(["", " \n", "Well now.", "a\0b\ud83d", "word " * 400])
ERRORS = st.sampled_from([BadKeyError, ContextLengthError, RefusalError, UnavailableError])
REPLIES = st.tuples(st.just("reply"), TEXTS, st.just([]), st.booleans())
CALLING = st.tuples(st.just("reply"), TEXTS, st.lists(CALLS, min_size=1, max_size=3), st.booleans())
FAILING = st.tuples(st.just("fail"), TEXTS, ERRORS)
STEPS = st.builds(
    operator.add, st.lists(CALLING, max_size=2), st.lists(CALLING | REPLIES | FAILING, max_size=3)
)
# How the caller leaves, and after which event.
HOW = st.sampled_from(["stay", "stay", "signal", "close", "cancel"])
LEAVING = st.tuples(HOW, st.sampled_from(range(14)))
DECISIONS = st.lists(
    st.tuples(st.sampled_from([True, False, None]), LEAVING), min_size=2, max_size=2
)
TURNS = st.lists(
    st.tuples(st.sampled_from(MODELS), STEPS, LEAVING, DECISIONS), min_size=3, max_size=6
)


class WatchedAgent(DeskAgent):
    fallback_models = ["groq/spare"]
    max_steps = 4

    def on_event(self, event):
        super().on_event(event)
        self.seen.append(event)


class Improviser(ScriptedProvider):
    """Plays the steps that it is given, and then simply answers."""

    steps = ()

    def send(self, path, body, line):
        self.steps = iter(self.steps)
        match next(self.steps, ("reply", "That is all.", [], False)):
            case "reply", text, calls, thinks:
                author = json.loads(body)["model"]
                self.reply(text, calls=calls, reasoning=f"thought of {author}" * thinks)
            case "fail", text, error:
                self.fail_with(error("no", retry_after=0), after=text)
        super().send(path, body, line)


def play(agent, prompt, leaving):
    """Run a turn, and return its last event."""
    (how, when), stop, before = leaving, StopSignal(), len(agent.seen)
    stream, taken = prompt.stream(stop=stop), []
    with suppress(ProviderError, TurnError):
        for event in stream:
            taken.append(event)
            if len(taken) - 1 == when and how != "stay":
                run = AgentRun.find(event.run_id)
                {"signal": stop.set, "close": stream.close, "cancel": run.cancel}[how]()
    events = agent.seen[before:]
    assert taken == (events[: len(taken)] if how == "close" else events)
    endings = [e for e in events if isinstance(e, TurnFinished | TurnPaused | TurnFailed)]
    assert endings == events[-1:]
    return events[-1]


def converse(agent, provider, turns):
    for number, (model, provider.steps, leaving, decisions) in enumerate(turns):
        history = agent.conversation.messages
        prompt = agent.prompt(f"Q{number}", history=history, tools=agent.tools, model=model)
        last = play(agent, prompt, leaving)
        for allowed, leaving in decisions:
            if allowed is None or AgentRun.find(last.run_id).status != "waiting":
                break
            chosen = {approval.id: allowed for approval in last.reply.pending}
            last = play(agent, agent.resume(last.run_id, chosen), leaving)
        AgentRun.find(last.run_id).cancel()


@settings(max_examples=60)
@given(turns=TURNS, window=st.sampled_from([None, 1200]))
def test_any_turns_leave_valid_requests_gapless_events_and_a_full_ledger(alice, turns, window):
    agent = WatchedAgent(user=alice)
    agent.seen = []
    with Improviser(rates=RATES, context_window=window) as provider:
        converse(agent, provider, turns)
        provider.steps = ()
        assert agent.answer("Last").generate().output == "That is all."

    for request in provider.requests:
        assert_valid(request)
        for message in request["messages"]:
            assert message.get("reasoning_content", "") in ("", f"thought of {request['model']}")
    assert [m["content"] for m in agent.conversation.messages if m["role"] == "user"] == [
        *(f"Q{number}" for number in range(len(turns))),
        "Last",
    ]

    # A call that a stop overtook between its commit and its sending has a row, and no tokens.
    generations = AgentGeneration.select().where(context_id=agent.chat_id).all()
    sent = [row for row in generations if row.status != "cancelled" or row.input_tokens]
    assert [request_as_sent(row) for row in sent] == provider.requests
    entries = LedgerEntry.select().where(context_id=agent.chat_id).all()
    assert [(e.id, e.status, e.usage) for e in entries] == [
        (row.ledger_id, row.status, row.usage) for row in generations
    ]
    assert "pending" not in {entry.status for entry in entries}

    runs = AgentRun.select().where(context_id=agent.chat_id).all()
    for run in runs:
        events = [event for event in agent.seen if event.run_id == run.id]
        numbers = [event.seq for event in events if event.visible]
        assert numbers == list(range(1, len(numbers) + 1))
        # Cancelling a run that waits is one more change, which no turn is there to announce.
        assert run.seq == len(numbers) + isinstance(events[-1], TurnPaused)
        assert run.finished_at and run.partial is None
        assert run.cost == sum(entry.cost for entry in entries if entry.run_id == run.id)

    approvals = Approval.select().where(Approval.run_id.in_([run.id for run in runs])).all()
    assert len([what for what in agent.ran if what != "Oslo"]) <= sum(
        approval.allowed is True for approval in approvals
    )
    assert all(approval.decided_at for approval in approvals)
    assert Span.select().where(status="started").count() == 0
    assert AgentMessage.select().where(AgentMessage.status.in_(["running", "waiting"])).count() == 0
