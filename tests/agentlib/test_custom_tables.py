import warnings

import pytest
from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from tests.agentlib.samples import said
from webapp.agentlib import (
    AgentContext,
    AgentGeneration,
    AgentRun,
    ApplicationAgent,
    ContextBase,
    DeclarationError,
    GenerationBase,
    HasContext,
    HasTools,
    MessageBase,
    Reasonable,
    Record,
    User,
    has_context,
    request_as_sent,
    tool,
)
from webapp.storage import Base, LedgerEntry


@pytest.fixture(autouse=True)
def tables_end_with_the_test(database):
    before = set(Base.metadata.tables)
    yield
    for name in set(Base.metadata.tables) - before:
        Base.metadata.remove(Base.metadata.tables[name])


def declare_clerk():
    class ChatSession(ContextBase):
        mood: Mapped[str | None]

    class ChatMessage(MessageBase):
        pass

    class ChatGeneration(GenerationBase):
        pass

    class ClerkAgent(ApplicationAgent, HasContext, HasTools):
        chat_user: User
        session = has_context(model=ChatSession, contextual="chat_user")

        @tool(approval=True)
        def stamp(self) -> str:
            return "stamped"

        def ask(self, message):
            return self.prompt(message, history=self.session.messages, tools=self.tools)

    return ClerkAgent


def test_a_custom_context_finds_its_message_and_generation_tables_by_name(alice, provider):
    clerk = declare_clerk()
    provider.reply("One.").reply("Two.")

    clerk(chat_user=alice).ask("First").generate()
    clerk(chat_user=alice).ask("Second").generate()

    thread = clerk(chat_user=alice).session
    assert [type(row).__name__ for row in thread.record.messages] == ["ChatMessage"] * 4
    assert type(thread.last_generation).__name__ == "ChatGeneration"
    assert request_as_sent(thread.last_generation) == provider.requests[1]
    assert AgentContext.select().count() == AgentGeneration.select().count() == 0
    assert LedgerEntry.select().count() == 2


def test_message_and_generation_tables_can_be_passed(alice, provider):
    class Interview(ContextBase):
        pass

    class Remark(MessageBase):
        pass

    class Take(GenerationBase):
        pass

    with pytest.raises(DeclarationError, match=r"class InterviewMessage\(MessageBase\)"):
        has_context(model=Interview)

    class HostAgent(ApplicationAgent, HasContext):
        context = has_context(model=Interview, message_model=Remark, generation_model=Take)

    provider.reply("Welcome.")
    HostAgent().prompt("Hi").generate()

    assert [remark.content for remark in Remark.select()] == ["Hi", "Welcome."]
    assert Take.select().count() == 1


def test_an_approval_in_a_custom_table_can_be_resumed_or_cancelled(alice, provider):
    clerk = declare_clerk()
    provider.call_tool("stamp").reply("Done.").call_tool("stamp")
    first = clerk(chat_user=alice).ask("Stamp it").generate()
    clerk(chat_user=alice).resume(first.run.id, {first.pending[0].id: True}).generate()

    clerk(chat_user=alice).ask("Again").generate().run.cancel()

    rows = clerk(chat_user=alice).session.record.messages.tool_messages()
    assert [row.status for row in rows] == ["done", "cancelled"]


def test_deleting_a_custom_context_takes_its_text_and_leaves_its_cost(alice, provider):
    agent = declare_clerk()(chat_user=alice)
    provider.reply("One.")
    agent.ask("First").generate()
    record = agent.session.record

    record.delete()

    assert record.messages.count() == record.generations.count() == AgentRun.select().count() == 0
    assert LedgerEntry.select().count() == 1


def test_tables_that_are_declared_again_keep_their_rows_without_a_warning(alice):
    declare_clerk()(chat_user=alice).add_user_message("Before the reload")

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        again = declare_clerk()

    assert said(again(chat_user=alice).context_messages) == [("user", "Before the reload")]


def test_an_authors_own_tables_exist_as_soon_as_they_are_declared():
    class Parcel(Record):
        depot_id: Mapped[int] = mapped_column(ForeignKey("depots.id"))

    class Depot(Record):
        pass

    parcel = Parcel(depot_id=Depot().save().id).save()

    assert Parcel.find(parcel.id).depot_id == 1


def test_a_table_cannot_take_the_name_of_a_built_in_one():
    with pytest.raises(TypeError, match="Give Span another name"):

        class Span(Record):
            pass


def test_reasoning_can_be_kept_in_any_models_own_columns():
    class Verdict(Reasonable, Record):
        reasoning_column = "why"
        reasoning_tokens_column = "effort"
        reasoning_metadata_column = "notes"

        why: Mapped[str | None]
        effort: Mapped[int | None]
        notes: Mapped[dict | None] = mapped_column(JSON)

    plain, hidden = Verdict(), Verdict()
    assert not plain.has_reasoning
    plain.store_reasoning("It follows from the first clause.", tokens=9, model="m")
    hidden.store_reasoning("A secret.", tokens=4, redact=True)

    plain, hidden = (Verdict.find(verdict.save().id) for verdict in (plain, hidden))
    assert (plain.effort, plain.notes["model"], plain.has_reasoning) == (9, "m", True)
    assert plain.reasoning_summary(11) == "It follows…"
    assert (hidden.why, hidden.effort, hidden.reasoning_redacted) == ("[Redacted]", 4, True)
