import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.agentlib.samples import DeskAgent, Document, SupportAgent, said
from webapp.agentlib import (
    AgentContext,
    AgentGeneration,
    AgentMessage,
    AgentRun,
    ApplicationAgent,
    HasContext,
    ProviderError,
    Usage,
    User,
    action,
    has_context,
)


class ReviewAgent(ApplicationAgent, HasContext):
    user: User
    document: Document

    conversation = has_context(contextual="user")
    analysis = has_context(contextual="document")

    @action
    def analyze(self, message: str):
        return self.prompt(message)


def test_a_new_agent_instance_replays_the_stored_turns(alice, provider):
    provider.reply("Hello, Alice.").reply("Alice.")
    SupportAgent(user=alice).answer("I am Alice.").generate()

    SupportAgent(user=alice).answer("Who am I?").generate()

    assert said(provider.requests[1]["messages"]) == [
        ("user", "I am Alice."),
        ("assistant", "Hello, Alice."),
        ("user", "Who am I?"),
    ]


def test_each_contextable_agent_and_action_keeps_its_own_thread(alice, bob, provider):
    class SalesAgent(SupportAgent):
        pass

    for ask in (
        SupportAgent(user=alice).answer,
        SupportAgent(user=bob).answer,
        SalesAgent(user=alice).answer,
        SupportAgent(user=alice).complain,
    ):
        provider.reply("Yes.")
        ask("Hello?").generate()

    assert [len(request["messages"]) for request in provider.requests] == [1, 1, 1, 1]
    assert AgentContext.select().count() == 4


def test_two_contexts_can_hang_off_one_record(alice):
    class NotingAgent(SupportAgent):
        scratch = has_context(contextual="user")

    NotingAgent(user=alice).scratch.add_user_message("A note")

    assert NotingAgent(user=alice).conversation.messages == []
    assert said(NotingAgent(user=alice).scratch.messages) == [("user", "A note")]


@pytest.mark.parametrize("person", [User.create, str], ids=["our users", "the author's own"])
def test_two_people_who_ask_about_one_document_do_not_share_a_thread(database, person):
    one, other = person("one"), person("other")
    ReviewAgent(user=one, document=Document(7)).analysis.add_user_message("Private")

    assert ReviewAgent(user=other, document=Document(7)).analysis.messages == []
    assert len(ReviewAgent(user=one, document=Document(7)).analysis.messages) == 1


def test_a_context_of_any_name_uses_the_built_in_tables(alice, provider):
    provider.reply("Hello.")
    agent = SupportAgent(user=alice)
    agent.answer("Hi").generate()

    record = agent.conversation.record
    assert type(record) is AgentContext
    assert {type(message) for message in record.messages} == {AgentMessage}
    assert type(record.generations.last()) is AgentGeneration


def test_a_contextual_field_finds_or_creates_the_thread(alice):
    first, second = (SupportAgent(user=alice).conversation.record for _ in range(2))

    assert first.id == second.id
    assert (first.contextable_type, first.contextable_id) == ("User", str(alice.id))
    assert first.owner_id == alice.id


def test_first_uses_at_the_same_moment_make_one_thread(alice):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: SupportAgent(user=alice).conversation.record.id, range(16)))

    assert len(ids) == AgentContext.select().count() == 1


def test_with_no_contextual_each_instance_starts_an_ownerless_thread(provider):
    class LoneAgent(ApplicationAgent, HasContext):
        context = has_context()

    for _ in range(2):
        provider.reply("Yes.")
        LoneAgent().prompt("Hello?").generate()

    rows = [(c.owner_id, c.contextable_id, c.message_count) for c in AgentContext.select()]
    assert rows == [(None, None, 2)] * 2


def test_contextual_false_makes_no_thread_until_one_is_loaded(alice, provider):
    class ManualAgent(ApplicationAgent, HasContext):
        context = has_context(contextual=False)

    provider.reply("One.").reply("Two.")
    agent = ManualAgent()
    agent.prompt("Unsaved").generate()
    assert (AgentContext.select().count(), agent.context_messages) == (0, [])
    with pytest.raises(LookupError, match=r"context\.load"):
        agent.add_user_message("Nowhere to go")

    agent.load_context(contextable=alice)
    agent.prompt("Saved").generate()
    assert said(agent.context_messages) == [("user", "Saved"), ("assistant", "Two.")]


def test_load_finds_or_creates_and_create_always_creates(alice):
    def thread():
        return SupportAgent(user=alice).conversation

    loaded = thread().load(contextable=Document(1)).record.id
    assert thread().load(contextable=Document(1)).record.id == loaded

    created = thread().create(contextable=Document(1)).record.id
    assert created != loaded
    assert thread().load(contextable=Document(1)).record.id == created


def test_another_action_joins_a_thread_by_its_id(alice, provider):
    provider.reply("Hello.").reply("Sorry.")
    first = SupportAgent(user=alice)
    first.answer("Hi").generate()

    second = SupportAgent(user=alice)
    second.conversation.load(context_id=first.conversation.record.id)
    second.complain("Too slow").generate()

    assert len(provider.requests[1]["messages"]) == 3
    assert first.conversation.result == "Sorry."


def test_someone_elses_thread_is_as_missing_as_one_that_never_was(alice, bob):
    theirs = SupportAgent(user=alice).conversation.record.id

    for context_id in (theirs, theirs + 1, 2**70):
        with pytest.raises(LookupError, match=f"no context {context_id} for this user"):
            SupportAgent(user=bob).conversation.load(context_id=context_id)


def test_outside_an_action_the_thread_is_the_last_actions_or_else_the_first(alice, provider):
    provider.reply("Sorry.")
    agent = SupportAgent(user=alice)
    assert agent.conversation.record.action_name == "answer"

    agent.complain("Too slow").generate()

    assert agent.conversation.record.action_name == "complain"


def test_messages_are_plain_dicts_with_tool_exchanges_intact(alice, provider):
    provider.call_tool("weather", city="Oslo").reply("Clear.")
    agent = DeskAgent(user=alice)
    agent.answer("Weather?").generate()

    function = {"name": "weather", "arguments": '{"city":"Oslo"}'}
    assert json.loads(json.dumps(agent.conversation.messages)) == [
        {"role": "user", "content": "Weather?"},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": "call_1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "call_1", "content": '{"city":"Oslo","sky":"clear"}'},
        {"role": "assistant", "content": "Clear."},
    ]


def test_messages_follow_only_the_active_branch(alice, database):
    thread = SupportAgent(user=alice).conversation
    thread.add_user_message("Question")
    thread.add_assistant_message("First try")
    question = thread.record.messages.first()

    again = {"role": "assistant", "content": "Second try", "parent_id": question.id}
    database.write(lambda connection: thread.record.append(connection, [again]))

    assert said(thread.messages) == [("user", "Question"), ("assistant", "Second try")]
    assert thread.record.messages.count() == 3


def test_turns_added_by_hand_reach_the_model(alice, provider):
    provider.reply("Blue.")
    agent = SupportAgent(user=alice)
    agent.conversation.add_user_message("I like blue.")
    agent.conversation.add_assistant_message("Noted.")

    agent.answer("What do I like?").generate()

    assert [m["content"] for m in provider.requests[0]["messages"]] == [
        "I like blue.",
        "Noted.",
        "What do I like?",
    ]


def test_result_is_the_last_reply_and_last_generation_the_last_call(alice, provider):
    agent = SupportAgent(user=alice)
    assert (agent.conversation.result, agent.conversation.last_generation) == (None, None)
    provider.reply("One.").reply("Two.")

    agent.answer("First").generate()
    agent.answer("Second").generate()
    agent.conversation.add_user_message("Unanswered")

    assert agent.conversation.result == agent.conversation.last_generation.content == "Two."


def test_the_summary_describes_the_thread(alice, provider):
    provider.reply("Hello.", usage=Usage(30, 12))
    agent = SupportAgent(user=alice)
    agent.answer("Hi").generate()

    record = agent.conversation.record
    assert agent.conversation.summary == {
        "id": record.id,
        "result": "Hello.",
        "message_count": 2,
        "total_tokens": 42,
        "created_at": record.created_at,
        "agent_name": "SupportAgent",
        "action_name": "answer",
    }


def test_flat_names_forward_to_the_context_that_they_name(alice):
    class ResearchAgent(SupportAgent):
        research_session = has_context(contextual=False)

    agent = ResearchAgent(user=alice)
    created = agent.create_research_session(contextable=alice).record.id
    agent.add_research_session_user_message("Why?")
    agent.add_research_session_assistant_message("Because.")

    assert agent.load_research_session(contextable=alice).record.id == created
    assert len(agent.research_session_messages) == 2
    assert agent.research_session_result == "Because."
    assert agent.research_session_last_generation is None
    assert agent.research_session_summary["id"] == created
    assert agent.conversation_messages == []
    with pytest.raises(AttributeError, match="reserch_session_messages"):
        _ = agent.reserch_session_messages


def test_unnamed_forms_reach_the_first_context(alice):
    agent = ReviewAgent(user=alice, document=Document(1))
    created = agent.create_context().record.id
    agent.add_user_message("Why?")
    agent.add_assistant_message("Because.")

    assert agent.context is agent.conversation
    assert agent.load_context().record.id == agent.context_summary["id"] == created
    assert (len(agent.context_messages), agent.context_result) == (2, "Because.")
    assert agent.context_last_generation is None


def test_every_context_is_created_and_only_the_first_is_saved_to(alice, provider):
    provider.reply("Fine.")
    ReviewAgent(user=alice, document=Document(1)).analyze("Read it").generate()

    counts = {context.name: context.message_count for context in AgentContext.select()}
    assert counts == {"conversation": 2, "analysis": 0}


def test_declaring_the_first_context_again_keeps_it_first(alice):
    class AnonymousAgent(ReviewAgent):
        conversation = has_context()

    agent = AnonymousAgent(user=alice, document=Document(1))

    assert agent.context is agent.conversation


def test_without_auto_save_only_turns_added_by_hand_are_stored(alice, provider):
    class PickyAgent(SupportAgent):
        conversation = has_context(contextual="user", auto_save=False)

    provider.reply("Forgotten.").reply("Kept.")
    agent = PickyAgent(user=alice)
    agent.answer("Skip this").generate()
    agent.add_conversation_user_message("Keep this")
    reply = agent.prompt(history=agent.conversation.messages).generate()
    agent.add_conversation_assistant_message(reply.output)

    assert said(agent.conversation.messages) == [("user", "Keep this"), ("assistant", "Kept.")]


def test_a_question_at_the_end_of_the_history_is_stored_as_the_user_turn(alice, provider):
    class ListingAgent(SupportAgent):
        @action
        def answer(self, message: str):
            self.load_conversation(contextable=self.user)
            question = {"role": "user", "content": message}
            return self.prompt(history=[*self.conversation_messages, question])

    provider.reply("Hello.")
    agent = ListingAgent(user=alice)
    agent.answer("Hi").generate()

    assert said(agent.conversation.messages) == [("user", "Hi"), ("assistant", "Hello.")]


def test_a_question_that_is_stored_already_is_not_stored_again(alice, provider):
    provider.reply("Hello.")
    agent = SupportAgent(user=alice)
    agent.add_user_message("Hi")

    agent.prompt(history=agent.context_messages).generate()

    assert said(agent.context_messages) == [("user", "Hi"), ("assistant", "Hello.")]


def test_the_question_survives_a_provider_failure(alice, provider):
    provider.fail_with(ProviderError("overloaded"))
    agent = SupportAgent(user=alice)

    with pytest.raises(ProviderError):
        agent.answer("Where is my order?").generate()

    assert agent.conversation.messages == [{"role": "user", "content": "Where is my order?"}]


def test_the_question_is_stored_once_through_a_fallback_and_a_resume(alice, provider):
    class BackedAgent(DeskAgent):
        fallback_models = ["groq/spare"]

    provider.fail_with(ProviderError("down")).call_tool("refund", order="A1").reply("Done.")
    paused = BackedAgent(user=alice).answer("Refund A1").generate()
    BackedAgent(user=alice).resume(paused.run.id, {paused.pending[0].id: True}).generate()

    assert [m.content for m in AgentMessage.select().user_messages()] == ["Refund A1"]


def test_each_call_stores_its_tokens_model_ending_duration_and_payload(alice, provider):
    provider.call_tool("weather", city="Oslo")
    provider.reply("Clear.", usage=Usage(100, 50, cached_tokens=80, reasoning_tokens=30))
    DeskAgent(user=alice).answer("Weather?").generate()

    first, second = AgentGeneration.select()
    assert (first.finish_reason, second.finish_reason) == ("tool_calls", "stop")
    assert (second.provider, second.model, second.status) == ("openai", "gpt-4o-mini", "complete")
    assert second.usage == Usage(100, 50, cached_tokens=80, reasoning_tokens=30)
    assert second.duration_ms >= 0
    assert second.raw_response["choices"][0]["message"]["content"] == "Clear."


def test_a_tool_row_keeps_its_call_arguments_result_and_duration(alice, provider):
    provider.call_tool("weather", city="Oslo").reply("Clear.")
    DeskAgent(user=alice).answer("Weather?").generate()

    [row] = AgentMessage.select().tool_messages()
    assert (row.tool_call_id, row.tool_name, row.status) == ("call_1", "weather", "done")
    assert row.tool_arguments == {"city": "Oslo"}
    assert row.tool_result == {"city": "Oslo", "sky": "clear"}
    assert row.duration_ms >= 0
    assert AgentMessage.select().assistant_messages().last().content == "Clear."


def test_saving_a_call_id_twice_makes_one_row(alice):
    thread = SupportAgent(user=alice).conversation

    for result in ("first", "second"):
        thread.add_tool_message("call_9", "search", result, arguments={"q": "x"}, duration_ms=7)

    [row] = AgentMessage.select().tool_messages()
    assert (row.content, row.tool_arguments, row.duration_ms) == ("first", {"q": "x"}, 7)
    assert [message["role"] for message in thread.messages] == ["assistant", "tool"]


def test_an_executors_own_records_match_calls_by_id_or_else_by_position(alice, provider):
    class ExecutingAgent(DeskAgent):
        def tool_invocations(self):
            return [
                {"name": "weather", "arguments": {"city": "Oslo, NO"}, "duration_ms": 1100.4},
                {"tool_call_id": "call_3", "arguments": {"city": "Lima, PE"}, "duration_ms": 3300},
            ]

    provider.call_tools(*(("weather", {"city": city}) for city in ("Oslo", "Rome", "Lima")))
    provider.reply("Clear.")
    ExecutingAgent(user=alice).answer("Weather?").generate()

    rows = AgentMessage.select().tool_messages().all()
    assert [row.tool_arguments["city"] for row in rows] == ["Oslo, NO", "Rome", "Lima, PE"]
    assert (rows[0].duration_ms, rows[2].duration_ms) == (1100, 3300)


def test_scopes_chain(alice, bob, provider):
    provider.call_tool("weather", city="Oslo").reply("Clear.").reply("A.").reply("B.").reply("C.")
    DeskAgent(user=alice).answer("Weather?").generate()
    SupportAgent(user=alice).answer("One").generate()
    SupportAgent(user=alice).complain("Two").generate()
    SupportAgent(user=bob).answer("Three").generate()

    answers = AgentContext.select().for_agent("SupportAgent").for_action("answer").recent()
    assert [context.owner_id for context in answers.limit(10)] == [bob.id, alice.id]
    assert len(answers.limit(1).all()) == 1
    chat = AgentContext.select().for_contextable(alice).for_agent("desk").first()
    assert [m.seq for m in chat.messages.chronological()] == [1, 2, 3, 4]
    assert chat.total_tokens == 30
    generations = AgentGeneration.select()
    assert generations.by_model("gpt-4o-mini").with_tool_calls().count() == 1
    assert generations.by_model("openai/gpt-4o-mini").count() == 5
    assert generations.by_model("gpt-4o").count() == 0
    assert generations.recent().first().content == "C."
    assert AgentMessage.select().tool_messages().where(tool_name="weather").count() == 1


def test_the_order_of_messages_does_not_depend_on_the_clock(alice, provider, database):
    provider.call_tool("weather", city="Oslo").reply("Clear.").reply("Yes.")
    agent = DeskAgent(user=alice)
    agent.answer("Weather?").generate()
    database.write(
        lambda c: c.exec_driver_sql("UPDATE agent_messages SET created_at = 9 - seq / 2")
    )

    agent.answer("Sure?").generate()

    written = ["user", "assistant", "tool", "assistant", "user"]
    assert [m["role"] for m in provider.requests[-1]["messages"][1:]] == written
    assert [m.role for m in agent.conversation.record.messages.chronological()][:5] == written


def test_a_record_with_no_id_cannot_be_a_contextable(database):
    with pytest.raises(ValueError, match=r"This User has no id\. Save it first"):
        SupportAgent(user=User.build("unsaved")).answer("Hi")

    assert AgentRun.select().count() == 0
