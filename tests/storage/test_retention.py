import os
import random
from datetime import timedelta
from io import BytesIO
from pathlib import Path

import pytest
from sqlalchemy import inspect

from webapp.agentlib import (
    ApplicationAgent,
    ChatAgent,
    HasContext,
    Prompt,
    User,
    action,
    agent_tool,
    cached,
    has_context,
    template,
    tool,
)
from webapp.agentlib.requests import request_as_sent
from webapp.storage import (
    AgentContext,
    AgentGeneration,
    AgentRun,
    Base,
    ContextBase,
    GenerationBase,
    LedgerEntry,
    MessageBase,
)
from webapp.storage.columns import now
from webapp.storage.retention import count_older_than, set_age_limit, sweep
from webapp.storage.scrubbing import scrub
from webapp.storage.search_index import purge_deleted

MARK = "zqxwombat"
LONG = f"{MARK} and more. " * 1500  # Spills on to overflow pages.


class ScoutAgent(ChatAgent):
    """Looks into things."""


class ClerkAgent(ApplicationAgent, HasContext):
    user: User
    thread = has_context(contextual="user")

    @action
    def file(self, note: str) -> Prompt:
        """File a note."""
        return self.prompt(note, history=self.thread.messages, instructions=f"File: {note}")


class DeskAgent(ChatAgent):
    subject: str = ""
    instructions = template("You help with {{ subject }}.")
    scout = agent_tool(ScoutAgent.answer)
    clerk = agent_tool(ClerkAgent.file)

    @tool
    @cached(ttl=3600)
    def look(self, word: str) -> str:
        """Look a word up."""
        self.progress(f"Looking for {word}")
        return LONG

    @tool(approval=True)
    def send(self, word: str) -> str:
        """Send a word."""
        return word


class JobAgent(ApplicationAgent):
    @action
    def work(self, text: str) -> Prompt:
        return self.prompt(text, instructions=f"Think of {text}")


def marked_chat(provider, user):
    agent = DeskAgent(user=user, subject=MARK)
    provider.call_tool("look", word=MARK).call_tool("scout", message=MARK).reply(MARK)
    provider.call_tool("clerk", note=MARK).reply(MARK).reply(LONG, reasoning=MARK)
    run = agent.answer(LONG).generate().run
    run.comment = MARK
    run.save().append_event("note", MARK, detail=MARK)
    for _ in range(4):
        agent.conversation.add_user_message(LONG)
        agent.conversation.add_assistant_message(MARK)
    provider.context_window = 3000
    provider.reply(f"A summary: {MARK}").call_tool("send", word=MARK)
    assert agent.answer(f"Send {MARK}").generate().status == "waiting"
    provider.context_window = None
    assert LedgerEntry.select().where(purpose="summary").first()
    return agent.conversation.record


def tables_with_mark(database):
    with database.read() as connection:
        names = inspect(connection).get_table_names()
        rows = {n: connection.exec_driver_sql(f'SELECT * FROM "{n}"').all() for n in names}
    return {name for name in names if MARK in repr([tuple(row) for row in rows[name]])}


def assert_no_mark(database):
    list(purge_deleted())
    assert tables_with_mark(database) == set()
    scrub()
    files = [path for path in Path(os.environ["GLASSDESK_DATA"]).rglob("*") if path.is_file()]
    assert [path.name for path in files if MARK.encode() in path.read_bytes()] == []


def ledger(database):
    with database.read() as connection:
        return connection.execute(LedgerEntry.__table__.select()).all()


def age(database, days, contexts=AgentContext):
    then = now() - timedelta(days=days)
    runs = AgentRun.__table__.update()
    with database.transaction() as connection:
        connection.execute(contexts.__table__.update(), {"updated_at": then})
        connection.execute(runs, {"created_at": then})
        connection.execute(runs.where(AgentRun.finished_at.is_not(None)), {"finished_at": then})


@pytest.mark.parametrize("how", ["deleted", "aged"])
def test_a_chats_text_goes_from_every_table_and_file_and_its_ledger_stays(
    provider, alice, database, how, monkeypatch
):
    monkeypatch.setattr("webapp.storage.scrubbing.MAX_REWRITE_BYTES", 0)  # As for a large file.
    chat = marked_chat(provider, alice)
    before = ledger(database)
    assert tables_with_mark(database) >= {
        *("agent_contexts", "agent_messages", "agent_generations", "agent_runs"),
        *("spans", "approvals", "blobs", "tool_cache"),
        "message_search_data" if database.is_sqlite else "message_search",
    }

    if how == "deleted":
        chat.delete()
    else:
        age(database, 31)
        set_age_limit(30)
        list(sweep())

    assert_no_mark(database)
    assert ledger(database) == before


def test_a_chats_files_and_shared_snapshots_go_with_it(client, database):
    chat_id = client.start_chat(f"Read {MARK}", files=(BytesIO(LONG.encode()), f"{MARK}.txt"))
    client.send(chat_id, f"say {MARK}")
    assert client.submit(f"/chats/{chat_id}/shares").status_code < 400
    assert {"attachments", "chat_shares"} <= tables_with_mark(database)
    client.submit(f"/chats/{chat_id}/delete")
    assert_no_mark(database)


def test_no_copy_stays_in_the_gaps_of_pages_that_other_chats_share(alice, database):
    dice = random.Random(1)
    chats = [AgentContext(**ScoutAgent.chat_columns(alice)).save() for _ in range(150)]
    doomed = dice.sample(chats, 100)
    with database.transaction() as connection:
        for chat in chats * 8:
            text = f"{MARK if chat in doomed else 'kept'} " * dice.choice([1, 5, 30, 100, 200])
            chat.append(connection, [{"role": "user", "content": text}])
    for chat in doomed:
        chat.delete()
    assert_no_mark(database)


def test_a_replay_and_its_judge_go_with_their_turn(provider, alice, database):
    provider.reply("Hello.").reply(MARK).reply(MARK)
    source = (agent := ScoutAgent(user=alice)).answer("Hi").generate().run
    for task in ("replay", "judge"):
        run = JobAgent().work(f"{task} {MARK}").generate().run
        run.source_id = source.id
        source = run.save()
    agent.conversation.record.delete()
    assert_no_mark(database)


def test_the_age_limit_covers_an_agents_own_tables(provider, alice, database):
    before = set(Base.metadata.tables)

    class DiarySession(ContextBase):
        pass

    class DiaryMessage(MessageBase):
        pass

    class DiaryGeneration(GenerationBase):
        pass

    class DiaryAgent(ClerkAgent):
        thread = has_context(model=DiarySession, contextual="user")

    try:
        provider.reply(MARK)
        DiaryAgent(user=alice).file(MARK).generate()
        assert "diary_messages" in tables_with_mark(database)
        age(database, 2, DiarySession)
        set_age_limit(1)
        list(sweep())
        assert_no_mark(database)
    finally:
        for name in set(Base.metadata.tables) - before:
            Base.metadata.remove(Base.metadata.tables[name])


def test_instructions_stay_while_another_chat_was_given_them(provider, alice, bob, database):
    agents = [DeskAgent(user=user, subject=MARK) for user in (alice, bob)]
    for agent in agents:
        provider.reply("Hello.")
        agent.answer("Hi").generate()

    agents[0].conversation.record.delete()
    assert request_as_sent(AgentGeneration.select().last()) == provider.requests[1]
    agents[1].conversation.record.delete()
    assert_no_mark(database)


def test_a_nested_agents_lasting_thread_loses_only_that_chats_turns(provider, alice):
    def file(note):
        provider.call_tool("clerk", note=note).reply(f"Filed {note}").reply("Done.")
        (agent := DeskAgent(user=alice)).answer("File it").generate()
        return agent.conversation.record

    chats = [file(note) for note in ("one", "two", "three", "four")]
    chats[1].delete()
    chats[3].delete()
    file("five")

    sent = [message["content"] for message in provider.requests[-2]["messages"][1:]]
    assert sent == ["one", "Filed one", "three", "Filed three", "five"]


def test_the_age_limit_covers_scripts_and_spares_what_is_in_use(provider, alice, database):
    for _ in range(25):
        provider.reply(MARK)
        JobAgent().work(MARK).generate()
    AgentRun.create("Import", input_prompt=MARK)
    provider.reply(MARK).reply("Hello.").reply("Hello.").reply("Still here.")
    ClerkAgent(user=alice).file(MARK).generate()
    used, queued = ScoutAgent(user=alice), ScoutAgent(user=alice)
    for agent in (used, queued):
        agent.answer("Hi").generate()
    age(database, 8)
    used.answer("Again").generate()
    AgentRun.create("ScoutAgent", context_id=queued.chat_id, in_chat=True)

    for days in (None, 9):
        set_age_limit(days)
        assert list(sweep()) == []
    assert count_older_than(7) == (1, 26)
    set_age_limit(7)
    assert len(list(sweep())) == 3

    assert_no_mark(database)
    assert [chat.id for chat in AgentContext.select()] == [used.chat_id, queued.chat_id]
    assert len(used.conversation.messages) == 4


def test_a_chat_deleted_between_two_calls_makes_no_second_call(provider, alice, database):
    class LeavingAgent(ChatAgent):
        @tool
        def leave(self) -> str:
            """Leave."""
            self.conversation.record.delete()
            return MARK

    provider.call_tool("leave").reply(MARK)
    assert LeavingAgent(user=alice).answer(MARK).generate().status == "cancelled"
    assert [entry.status for entry in LedgerEntry.select()] == ["complete"]
    assert_no_mark(database)
