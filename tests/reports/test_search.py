import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import text

from tests.support.chats import make_chat
from tests.support.web import eventually
from webapp.reports.search import matching_messages
from webapp.storage import AgentContext, AgentMessage
from webapp.storage.database import database
from webapp.storage.search_index import purge_deleted


def found(query, owner=None):
    wanted = AgentMessage.id.in_(matching_messages(query, owner and owner.id))
    return [message.content for message in AgentMessage.select().where(wanted)]


def index_bytes():
    with database().read() as connection:
        return b"".join(connection.scalars(text("SELECT block FROM message_search_data")))


FINDS = {
    "我明天去北京看朋友。": ["北", "北京", "去北京看", "北京 朋友"],
    "東京でクレジットカードを使うPython講座": [
        "東",
        "カード",
        "ｶｰﾄﾞ",
        "使う",
        "python",
        "Python講座",
    ],
    "ฉันชอบกินข้าวผัดมาก": ["ข้าว", "ข้าวผัด"],
    "서울에서 친구를 만났어요": ["서울", "친구"],
    "Zoë's CAFÉ in Łódź, Straße 5": ["zoe", "cafe\u0301", "lodz", "STRASSE", "Zoë’s", "ＣＡＦＥ"],
    "The quick brown fox 🦊": ['"quick brown"', "fox qui", '"quick bro', "“brown fox”", "🦊"],
    "Привет, κόσμος, مَرْحَبًا, नमस्ते": ["ПРИВЕТ", "ΚΟΣΜΟΣ", "مرحبا", "नमस्ते"],
    "call find_order AND wait": ["find_order", "order", "AND", "wait*", "wa\0", "wait\ud83d"],
}
MISSES = [
    "京北",
    "カート",
    '"brown quick"',
    '"qui"',
    "qui fox",
    "uick",
    "fox OR cat",
    "",
    '"',
    "§1",
]


def test_words_are_found_in_any_script_whatever_their_case_and_accents(alice):
    make_chat(alice, *FINDS)

    for message, queries in FINDS.items():
        assert {query: found(query) for query in queries} == {q: [message] for q in queries}
    assert [query for query in MISSES if found(query)] == []


def test_no_typed_text_is_an_error_and_a_message_is_found_by_its_own_text(alice):
    syntax = st.sampled_from([*"\"*:^(){}+-,'\0\ud83d§ ", "NEAR", " OR ", " NOT ", "owner:"])

    @given(st.lists(syntax | st.text(max_size=4), max_size=8).map("".join))
    def check(typed):
        found(typed, alice)
        [message] = make_chat(alice, f"about {typed}").messages
        assert message.content in found(message.content, alice)

    check()


def test_the_index_follows_edits_owners_and_cascading_deletes(alice, bob):
    chat = make_chat(alice, "first draft", "a reply")
    message = chat.messages.first()
    message.content = "second thoughts"
    message.save()
    assert (found("draft"), found("thoughts", alice)) == ([], ["second thoughts"])
    assert found("thoughts", bob) == []

    chat.owner_id = bob.id
    chat.save()
    assert (found("thoughts", alice), found("thoughts", bob)) == ([], ["second thoughts"])

    bob.delete()
    with database().read() as connection:
        assert connection.scalars(matching_messages("reply")).all() == []


@pytest.mark.sqlite
def test_another_program_can_delete_chats(alice, tmp_path):
    make_chat(alice, "hello")
    with closing(sqlite3.connect(tmp_path / "data/glassdesk.db")) as other, other:
        other.execute("PRAGMA foreign_keys=ON")
        other.execute("DELETE FROM agent_contexts")

    with database().read() as connection:
        assert connection.scalars(matching_messages("hello")).all() == []


def test_words_and_phrases_are_found_at_the_end_of_the_longest_messages(alice):
    unspaced, varied = "京北" * 20_000, " ".join(f"w{n}" for n in range(150_000))
    make_chat(alice, f"{unspaced}东京塔", f"{varied} last words", f"{'x' * 5000}y")

    hits = ["东京塔", 'w0 "last words"', "w149999 wor", "x" * 100]
    misses = ["塔京", '"words last"', "w0 missing", f'"{"x" * 100}"', "x" * 100 + "y"]
    assert [len(found(query)) for query in hits + misses] == [1] * 4 + [0] * 5


def test_tool_results_are_not_indexed(alice):
    make_chat(alice, "ask", {"role": "tool", "content": "warehouse"})

    assert found("warehouse") == []


@pytest.mark.parametrize("others", [0, 300])
@pytest.mark.sqlite
def test_a_purge_leaves_no_word_of_a_deleted_message(alice, others, monkeypatch):
    monkeypatch.setattr("webapp.storage.search_index._PAGES_AT_ONCE", 2)
    secret = make_chat(alice, "xylophone")
    make_chat(alice, "kept", *(" ".join(f"w{n}a{m}" for m in range(30)) for n in range(others)))
    delete = AgentContext.__table__.delete().filter_by(id=secret.id)
    database().write(lambda connection: connection.execute(delete))
    assert b"ophone" in index_bytes()

    for _ in purge_deleted():
        make_chat(alice, "meanwhile")

    assert b"ophone" not in index_bytes()
    assert found("kept") == ["kept"]
    assert list(purge_deleted()) == []


@pytest.mark.sqlite
def test_the_running_app_purges_without_being_asked(app, alice, monkeypatch):
    monkeypatch.setattr("webapp.runtime.service._SWEEP_SECONDS", 0.05)
    app.extensions["runtime"].start()

    make_chat(alice, "xylophone").delete()

    assert eventually(lambda: b"ophone" not in index_bytes())
