import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agentlib.samples import (
    PATIENCE,
    DeskAgent,
    Document,
    assert_valid,
    results,
    run_python,
)
from webapp.agentlib import (
    AgentGeneration,
    AgentMessage,
    AgentRun,
    ApplicationAgent,
    Approval,
    GenerationStarted,
    HasContext,
    HasTools,
    RunUnavailableError,
    TurnFinished,
    User,
    action,
    cached,
    has_context,
    request_as_sent,
    tool,
)
from webapp.agentlib.pausing import decide
from webapp.storage import Span


class TellerAgent(ApplicationAgent, HasContext, HasTools):
    customer: Document  # Not one of our users.
    conversation = has_context(contextual="customer")

    @action
    def answer(self, message: str):
        return self.prompt(message, history=self.conversation.messages, tools=self.tools)

    @action
    def complain(self, message: str):
        return self.prompt(message, history=self.conversation.messages)

    @tool(approval=True)
    def pay(self) -> str:
        return "paid"


@pytest.fixture
def agent(alice):
    return DeskAgent(user=alice)


@pytest.fixture
def paused(agent, provider):
    provider.call_tool("refund", order="A1")
    return agent.answer("Refund A1").generate()


def allow(agent, paused, allowed=True):
    return agent.resume(paused.run.id, {approval.id: allowed for approval in paused.pending})


def assert_nothing_is_open():
    assert Approval.select().where(decided_at=None).count() == 0
    assert Span.select().where(status="started").count() == 0
    assert not {row.status for row in AgentMessage.select()} & {"running", "waiting"}


def test_a_tool_that_needs_approval_waits_while_the_others_run(agent, provider):
    provider.call_tools(("refund", {"order": "A1"}), ("weather", {"city": "Oslo"}))

    reply = agent.answer("Both").generate()

    assert (reply.status, reply.run.status, agent.ran) == ("waiting", "waiting", ["Oslo"])
    assert [(call.name, call.arguments) for call in reply.pending] == [("refund", {"order": "A1"})]


def test_allow_runs_it_once_and_the_same_run_goes_on(agent, paused, provider, alice):
    provider.reply("Refunded.")

    reply = allow(agent, paused).generate()

    assert (reply.output, reply.run.id, agent.ran) == ("Refunded.", paused.run.id, ["A1"])
    assert results(provider.requests[1]) == [{"refunded": "A1"}]
    assert Approval.select().first().decided_by == alice.id
    assert_nothing_is_open()
    with pytest.raises(RunUnavailableError, match="is complete"):
        allow(agent, paused)


def test_deny_never_runs_it_and_tells_the_model(agent, paused, provider):
    provider.reply("As you wish.")

    allow(agent, paused, False).generate()

    assert agent.ran == []
    assert "denied" in results(provider.requests[1])[0]["error"]
    assert AgentMessage.select().tool_messages().first().status == "denied"


def test_a_turn_waits_until_every_call_is_decided_and_first_decisions_stand(agent, provider):
    provider.call_tools(("refund", {"order": "A1"}), ("refund", {"order": "B2"})).reply("Done.")
    paused = agent.answer("Both").generate()
    first, second = paused.pending

    still = agent.resume(paused.run.id, {first.id: False}).generate()
    assert (still.status, [call.id for call in still.pending]) == ("waiting", [second.id])

    agent.resume(paused.run.id, {first.id: True, second.id: True}).generate()
    assert agent.ran == ["B2"]


def test_an_approval_waits_for_another_process(agent, paused):
    printed = run_python(
        """
import sys
from tests.agentlib.samples import DeskAgent, User
from webapp.agentlib.testing import ScriptedProvider

with ScriptedProvider() as provider:
    provider.reply("Refunded.")
    agent = DeskAgent(user=User.named("alice"))
    agent.resume(int(sys.argv[1]), {int(sys.argv[2]): True}).generate()
print(agent.ran, [message["role"] for message in provider.requests[0]["messages"]])
""",
        paused.run.id,
        paused.pending[0].id,
    )

    assert printed == "['A1'] ['system', 'user', 'assistant', 'tool']"
    assert (paused.run.reload().status, agent.conversation.result) == ("complete", "Refunded.")


def test_resumes_at_the_same_moment_run_the_tool_once(alice, paused, provider):
    provider.reply("Refunded.")
    ran, together = [], threading.Barrier(8, timeout=PATIENCE)

    def resume(_):
        prompt = allow(DeskAgent(user=alice, ran=ran), paused)
        together.wait()
        try:
            return prompt.generate().status
        except RunUnavailableError:
            return "too late"

    with ThreadPoolExecutor(8) as pool:
        endings = sorted(pool.map(resume, range(8)))

    assert endings == ["complete", *["too late"] * 7]
    assert (ran, len(provider.requests)) == (["A1"], 2)


def test_a_resume_that_was_overtaken_cannot_take_up_a_later_pause(agent, paused, provider):
    provider.call_tool("refund", order="B2").reply("Done.")
    stale = allow(agent, paused)
    again = allow(agent, paused).generate()
    decide(again.run.id, {again.pending[0].id: True}, agent.user)

    with pytest.raises(RunUnavailableError):
        stale.generate()

    agent.resume(again.run.id, {}).generate()
    assert agent.ran == ["A1", "B2"]


def test_someone_else_cannot_resume(paused, alice, bob):
    class OtherAgent(DeskAgent):
        pass

    for stranger in (DeskAgent(user=bob), DeskAgent(), OtherAgent(user=alice)):
        with pytest.raises(LookupError, match=f"no run {paused.run.id} for this user"):
            allow(stranger, paused).generate()

    assert Approval.select().first().decided_at is None


def test_one_of_the_authors_own_customers_cannot_resume_for_another(provider):
    provider.call_tool("pay").reply("Paid.")
    paused = TellerAgent(customer=Document(1)).answer("Pay").generate()

    with pytest.raises(LookupError, match="no run"):
        allow(TellerAgent(customer=Document(2)), paused)

    assert allow(TellerAgent(customer=Document(1)), paused).generate().output == "Paid."


def test_an_approval_of_another_run_cannot_be_decided_through_ones_own(paused, bob, provider):
    provider.call_tool("refund", order="B2")
    own = DeskAgent(user=bob).answer("Refund B2").generate()

    with pytest.raises(LookupError, match="has no approval"):
        DeskAgent(user=bob).resume(own.run.id, {paused.pending[0].id: True}).generate()

    assert Approval.select().where(decided_at=None).count() == 2


def test_a_decision_must_be_true_or_false(agent, paused):
    with pytest.raises(TypeError, match="True to allow or False to deny"):
        allow(agent, paused, "no")


def test_a_chat_takes_no_other_turn_while_one_waits(agent, paused):
    with pytest.raises(RunUnavailableError, match="waiting for approval"):
        agent.answer("Never mind").generate()

    assert AgentMessage.select().user_messages().count() == AgentRun.select().count() == 1


def test_cancelling_a_waiting_run_leaves_a_valid_history_and_nothing_open(agent, paused, provider):
    prepared = allow(agent, paused)

    assert paused.run.cancel() is True

    assert (paused.run.status, bool(paused.run.finished_at)) == ("cancelled", True)
    assert_nothing_is_open()
    with pytest.raises(RunUnavailableError):
        prepared.generate()
    provider.reply("Fine.")
    agent.answer("Never mind").generate()
    assert_valid(provider.requests[1])
    assert "Cancelled" in results(provider.requests[1])[0]["error"]
    assert (agent.ran, Approval.select().first().allowed) == ([], None)


def test_a_run_that_is_cancelled_just_before_it_pauses_asks_for_nothing(agent, provider):
    provider.call_tool("refund", order="A1")

    for event in agent.answer("Refund A1").stream():
        if isinstance(event, GenerationStarted):
            AgentRun.find(event.run_id).cancel()

    assert isinstance(event, TurnFinished)
    assert event.reply.status == event.reply.run.status == "cancelled"
    assert Approval.select().count() == 0
    assert_nothing_is_open()


def test_a_request_sent_while_a_call_waited_is_still_rebuilt_as_it_was(provider):
    provider.call_tool("pay").reply("Meanwhile.").reply("Paid.")
    agent = TellerAgent(customer=Document(1))
    paused = agent.answer("Pay").generate()
    agent.answer("And meanwhile?").generate()

    allow(agent, paused).generate()

    assert [request_as_sent(row) for row in AgentGeneration.select()] == provider.requests


def test_resuming_leaves_the_agents_other_actions_in_their_own_threads(provider):
    provider.call_tool("pay").reply("Paid.").reply("Sorry.")
    agent = TellerAgent(customer=Document(1))
    allow(agent, agent.answer("Pay").generate()).generate()

    agent.complain("Too slow").generate()

    assert len(provider.requests[2]["messages"]) == 1


def test_an_agent_with_no_context_can_wait_too(provider):
    class BareAgent(ApplicationAgent, HasTools):
        @tool(approval=True)
        def pay(self) -> str:
            return "paid"

    provider.call_tool("pay").reply("Paid.")
    paused = BareAgent().prompt("Pay", tools=BareAgent().tools).generate()

    allow(BareAgent(), paused).generate()

    assert results(provider.requests[1]) == ["paid"]
    assert [request_as_sent(row) for row in AgentGeneration.select()] == provider.requests


def test_a_cached_result_is_not_given_without_approval(alice, provider):
    class VaultAgent(DeskAgent):
        @tool(approval=True)
        @cached
        def open_vault(self) -> str:
            return "gold"

    provider.call_tool("open_vault").reply("Open.").call_tool("open_vault").reply("Shut.")
    allow(VaultAgent(user=alice), VaultAgent(user=alice).answer("Open").generate()).generate()

    again = VaultAgent(user=alice).answer("Open").generate()
    allow(VaultAgent(user=alice), again, False).generate()

    assert "denied" in results(provider.requests[3])[0]["error"]


def test_deleting_a_person_takes_their_waiting_run_with_them(paused):
    User.named("alice").delete()

    assert AgentRun.select().count() == Approval.select().count() == 0
