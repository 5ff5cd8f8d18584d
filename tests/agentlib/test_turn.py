from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.agentlib.samples import RATES, DeskAgent, SupportAgent, assert_valid, results, said
from webapp.agentlib import (
    AgentGeneration,
    AgentMessage,
    AgentRun,
    ApplicationAgent,
    BadKeyError,
    CostLimitError,
    EmptyReplyError,
    OutputError,
    ProviderError,
    RefusalError,
    RunUnavailableError,
    StepLimitError,
    UnavailableError,
    Usage,
    action,
)
from webapp.storage import LedgerEntry


class BackedAgent(DeskAgent):
    model = "openai/first"
    fallback_models = ["groq/second", "mistral/third"]


class Ticket(BaseModel):
    topic: str
    urgency: int


class TriageAgent(DeskAgent):
    @action
    def triage(self, message: str):
        return self.prompt(message, output=Ticket, tools=self.tools)


def test_the_agents_settings_reach_the_provider_and_a_prompt_can_override_them(provider):
    class ExactAgent(ApplicationAgent):
        model = "groq/usual"
        instructions = "Be exact."
        temperature = 0
        top_p = 0.5
        max_tokens = 99
        stop_sequences = ["END"]

    provider.reply("One.").reply("Two.")
    ExactAgent().prompt("Hi").generate()
    ExactAgent().prompt("Hi", model="groq/other", instructions="Be loose.").generate()

    first, second = provider.requests
    assert [first[key] for key in ("temperature", "top_p", "max_tokens")] == [0, 0.5, 99]
    assert (first["model"], first["stop"]) == ("usual", ["END"])
    assert (second["model"], second["messages"][0]["content"]) == ("other", "Be loose.")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "needs a message"),
        ({"message": " \n"}, "not blank"),
        ({"message": [{"role": "user", "content": "Hi"}]}, "A list goes in history="),
        ({"message": "Hi", "history": "Earlier"}, "A history is a list of dicts"),
        ({"message": "Hi", "output": dict}, "pydantic model"),
        ({"message": "Hi", "trace_id": "a\nb"}, "printable"),
    ],
)
def test_a_prompt_that_cannot_be_sent_says_why(database, arguments, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        DeskAgent().prompt(**arguments)


def test_a_run_records_its_input_output_and_totals(alice, provider):
    class ToneAgent(SupportAgent):
        @action
        def answer(self, message: str, tone: str = "plain"):
            return self.prompt(message)

    provider.rates = RATES
    provider.reply("Hello.")

    run = ToneAgent(user=alice).answer("Hi", tone="warm").generate().run

    assert (run.agent_name, run.action_name, run.owner_id) == ("ToneAgent", "answer", alice.id)
    assert (run.input_prompt, run.input_params, run.output) == ("Hi", {"tone": "warm"}, "Hello.")
    assert (run.status, run.total_tokens, run.cost) == ("complete", 15, Decimal("0.02"))


def test_the_step_limit_ends_the_turn_by_name_and_the_next_message_works(alice, provider):
    class LoopingAgent(DeskAgent):
        max_steps = 3

    provider.rates = RATES
    for city in "ABC":
        provider.call_tool("weather", city=city)
    agent = LoopingAgent(user=alice)

    with pytest.raises(StepLimitError, match=r"limit of 3 steps \(max_steps\)"):
        agent.answer("Go").generate()

    run = AgentRun.select().first()
    assert (run.status, run.error_kind, run.cost) == ("failed", "max_steps", Decimal("0.06"))
    provider.reply("All clear.")
    assert agent.answer("So?").generate().output == "All clear."
    assert [result["city"] for result in results(provider.requests[3])] == ["A", "B", "C"]


def test_steps_before_an_approval_count_towards_the_limit(alice, provider):
    class ShortAgent(DeskAgent):
        max_steps = 1

    provider.call_tool("refund", order="A1")
    agent = ShortAgent(user=alice)
    paused = agent.answer("Go").generate()

    with pytest.raises(StepLimitError):
        agent.resume(paused.run.id, {paused.pending[0].id: True}).generate()

    assert agent.ran == ["A1"]


class ThriftyAgent(DeskAgent):
    max_cost_per_turn = Decimal("0.03")


def test_a_cost_over_the_limit_ends_the_turn_with_every_call_answered(alice, provider):
    provider.rates = RATES
    provider.call_tool("weather", city="Oslo")
    provider.call_tools(("weather", {"city": "Rome"}), ("refund", {"order": "A1"}))
    agent = ThriftyAgent(user=alice)

    with pytest.raises(CostLimitError, match=r"\$0\.04.*\$0\.03 \(max_cost_per_turn\)"):
        agent.answer("Go").generate()

    assert agent.ran == ["Oslo"]
    statuses = [row.status for row in AgentMessage.select().tool_messages()]
    assert statuses == ["done", "cancelled", "cancelled"]
    provider.reply("Yes.")
    agent.answer("Still there?").generate()
    assert_valid(provider.requests[-1])


def test_a_model_with_no_price_is_not_stopped_by_the_cost_limit(alice, mock_server):
    class PrivateAgent(ThriftyAgent):
        model = "openai/acme-private-7b"
        max_cost_per_turn = Decimal(0)

    reply = PrivateAgent(user=alice).answer('call weather {"city": "Oslo"}').generate()

    assert (reply.status, reply.run.cost, reply.run.unpriced_count) == ("complete", None, 2)
    assert AgentGeneration.select().first().estimated_cost() is None


def test_fallback_models_are_tried_in_order_and_a_failed_one_is_not_asked_again(alice, provider):
    provider.fail_with(BadKeyError()).fail_with(ProviderError("no such model"))
    provider.call_tool("weather", city="Oslo").reply("Clear.")

    run = BackedAgent(user=alice).answer("Go").generate().run

    assert [r["model"] for r in provider.requests] == ["first", "second", "third", "third"]
    assert [e.status for e in LedgerEntry.select()] == ["failed", "failed", "complete", "complete"]
    assert (run.model, len(run.notices)) == ("mistral/third", 2)


def test_the_last_models_error_is_raised_when_all_have_failed(alice, provider):
    for detail in ("one", "two", "three"):
        provider.fail_with(ProviderError(detail))

    with pytest.raises(ProviderError, match="three"):
        BackedAgent(user=alice).answer("Go").generate()


@pytest.mark.parametrize(
    ("error", "after"), [(RefusalError(), ""), (UnavailableError(), "Half a")], ids=str
)
def test_no_fallback_follows_a_refusal_or_text_that_was_shown(alice, provider, error, after):
    provider.fail_with(error, after=after).reply("Never sent.")
    agent = BackedAgent(user=alice)

    with pytest.raises(type(error)):
        agent.answer("Go").generate()

    assert (provider.remaining, agent.conversation.result) == (1, after or None)


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        (lambda p: p.reply(""), EmptyReplyError, "empty reply"),
        (lambda p: p.reply(" \n", reasoning="Hm."), EmptyReplyError, "empty reply"),
        (lambda p: p.reply("", finish_reason="length"), EmptyReplyError, "Raise max_tokens"),
        (lambda p: p.fail_with(BadKeyError()), BadKeyError, "API key"),
    ],
)
def test_a_turn_with_no_words_says_so_and_leaves_no_empty_message(
    alice, provider, script, error, words
):
    script(provider).reply("Hello.")
    agent = SupportAgent(user=alice)
    with pytest.raises(error):
        agent.answer("First").generate()

    agent.answer("Second").generate()

    assert words in AgentRun.select().with_status("failed").first().error
    assert said(provider.requests[1]["messages"]) == [("user", "First"), ("user", "Second")]


def test_a_reply_that_is_cut_off_is_kept_with_a_notice(alice, provider):
    provider.reply("It began", finish_reason="length")

    reply = SupportAgent(user=alice).answer("Go").generate()

    assert reply.output == "It began"
    assert "cut off" in reply.run.notices[0]


@pytest.mark.parametrize("wrapping", ["{}", "Here it is:\n```json\n{}\n```"])
def test_an_output_model_gives_a_validated_object(alice, provider, wrapping):
    provider.reply(wrapping.format('{"topic": "billing", "urgency": "2"}'))

    reply = TriageAgent(user=alice).triage("Charged twice").generate()

    assert reply.output == Ticket(topic="billing", urgency=2)
    schema = provider.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema == Ticket.model_json_schema()


def test_output_that_does_not_fit_is_sent_back_once(alice, provider):
    provider.reply('{"topic": "billing"}').reply('{"topic": "billing", "urgency": 1}')
    assert TriageAgent(user=alice).triage("Go").generate().output.urgency == 1
    assert "urgency: Field required" in provider.requests[1]["messages"][-1]["content"]

    provider.reply("No.").reply("Never.").reply("Not asked for.")
    with pytest.raises(OutputError, match="does not fit Ticket"):
        TriageAgent(user=alice).triage("Go").generate()
    assert provider.remaining == 1


def test_an_output_model_outlasts_an_approval(alice, provider):
    provider.call_tool("refund", order="A1").reply('{"topic": "refund", "urgency": 1}')
    paused = TriageAgent(user=alice).triage("Go").generate()
    with pytest.raises(LookupError, match="waiting"):
        _ = paused.output

    reply = TriageAgent(user=alice).resume(paused.run.id, {paused.pending[0].id: True}).generate()

    assert reply.output == Ticket(topic="refund", urgency=1)


def test_a_scripted_model_costs_nothing_until_it_is_given_rates(alice, provider):
    provider.reply("Hi.", usage=Usage(1000, 500, cached_tokens=800, reasoning_tokens=300))
    SupportAgent(user=alice).answer("Hi").generate()

    generation = AgentGeneration.select().recent().first()
    assert generation.estimated_cost() == 0
    assert generation.estimated_cost(input_rate=2, output_rate=8) == Decimal("0.006")
    cost = generation.estimated_cost(input_rate=2, output_rate=8, cached_rate=0.5)
    assert cost == Decimal("0.0048")
    with pytest.raises(ValueError, match="both"):
        generation.estimated_cost(input_rate=2)


def queue(agent, message, **columns):
    chat = agent.conversation.record
    columns |= {"context_id": chat.id, "owner_id": chat.owner_id, "in_chat": True}
    return AgentRun.create("DeskAgent", "answer", input_prompt=message, **columns)


def test_a_queued_run_is_taken_up_once(alice, provider):
    provider.reply("Hello.")
    agent = DeskAgent(user=alice)
    run = queue(agent, "Hi")

    events = list(agent.answer("Hi").stream(run=run))
    with pytest.raises(RunUnavailableError, match="no longer pending"):
        list(agent.answer("Hi").stream(run=run))

    assert {event.run_id for event in events} == {run.id}
    assert said(agent.conversation.messages) == [("user", "Hi"), ("assistant", "Hello.")]
    assert run.reload().status == "complete"


def test_a_queued_run_can_answer_an_earlier_question_on_a_new_branch(alice, provider):
    provider.reply("One.").reply("Two.").reply("One, again.")
    agent = DeskAgent(user=alice)
    question = agent.answer("First").generate().run.question_id
    agent.answer("Second").generate()

    run = queue(agent, "First", question_id=question, leaf_id=question)
    list(agent.answer("First").stream(run=run))

    assert said(provider.requests[2]["messages"][1:]) == [("user", "First")]
    assert said(agent.conversation.messages) == [("user", "First"), ("assistant", "One, again.")]
    assert AgentMessage.select().count() == 5
