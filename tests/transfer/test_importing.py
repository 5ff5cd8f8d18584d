import io
import itertools
import json
import re
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chats import add_messages, make_chat
from tests.support.exports import (
    bring_in,
    exported,
    newest_chat,
    outline,
    talk,
    upload,
    webui,
    zipped,
)
from webapp.storage import AgentContext, AgentMemory, AgentMessage
from webapp.storage.message_batches import batches
from webapp.transfer import json_stream

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


def test_importing_again_adds_only_what_is_new(client, client_for, bob):
    bring_in(client, [talk("a", "b")])
    assert bring_in(client, [talk("a", "b")])["known_chats"] == 1
    assert bring_in(client, exported(client))["known_chats"] == 1

    report = bring_in(client, [talk("a", "b", "c", "d")])

    assert (report["new_chats"], report["extended_chats"], report["messages"]) == (0, 1, 2)
    assert (exported(client)["leaf"], AgentMessage.select().count()) == (4, 4)
    assert bring_in(client_for(bob), [talk("a", "b")])["new_chats"] == 1


def test_an_imported_note_is_recalled_by_its_category_however_that_was_written(client, alice):
    notes = [{"content": " Likes tea ", "category": " Food"}, {"content": " "}]

    report = bring_in(client, zipped({"glassdesk.json": {}, "memory.json": notes}))

    assert (report["notes"], len(report["skipped"])) == (1, 1)
    assert [note.content for note in AgentMemory.of(alice).recall("food")] == ["Likes tea"]


def test_a_chat_that_went_on_here_stays_on_its_branch_and_a_deleted_one_comes_back(client):
    bring_in(client, [talk("a", "b")])
    chat = newest_chat()
    client.send(chat.id, "say here")

    bring_in(client, [talk("a", "b", "c", "d")])

    assert (exported(client)["leaf"], outline(exported(client))[4]) == (4, (2, "user", "c"))
    chat.delete()
    assert bring_in(client, [talk("a", "b")])["new_chats"] == 1


def test_a_long_chat_that_was_cut_off_between_writes_is_finished_by_a_second_import(
    client, monkeypatch
):
    chat = talk(*map(str, range(450)))
    with monkeypatch.context() as patch:
        patch.setattr("webapp.transfer.saving.batches", lambda r: itertools.islice(batches(r), 1))
        bring_in(client, [chat])
    assert AgentMessage.select().count() == 200

    bring_in(client, [chat])

    document = exported(client)
    assert [(m["parent"] or 0, m["content"]) for m in document["messages"]] == [
        (n, str(n)) for n in range(450)
    ]
    assert document["leaf"] == 450


def test_any_tree_of_messages_survives_the_round_trip(client, alice, client_for, bob):
    other = client_for(bob)
    roles = st.sampled_from(["user", "assistant", "tool"])

    @settings(max_examples=20)
    @given(st.lists(st.tuples(st.integers(0, 9), roles, TEXT), min_size=1, max_size=9), st.data())
    def check(messages, data):
        chat, ids = make_chat(alice, title="Trees", tags=["a b"], pinned=True), [None]
        for place, role, text in messages:
            parent = ids[place % len(ids)]
            chat = add_messages(chat, {"role": role, "content": text, "parent_id": parent})
            ids.append(chat.leaf_id)
        chat.leaf_id = data.draw(st.sampled_from(ids[1:]))
        original = exported(client, chat.save().id)

        bring_in(other, original)

        assert exported(other) == original
        assert bring_in(other, original)["messages"] == bring_in(client, original)["messages"] == 0

    check()


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_a_file_with_any_value_changed_is_refused_or_gives_a_chat_that_opens(client):
    ours = exported(client, client.start_chat('call find_order {"number": "A1"}\nthink Hm'))
    reply = {"role": "assistant", "content": "b", "output": [{"type": "message", "content": []}]}
    samples = [ours | {"calls": []}, talk("a", "b"), webui({"role": "user", "content": "a"}, reply)]
    numbers = itertools.count()

    @settings(max_examples=90)
    @given(st.sampled_from(samples), st.integers(0, 999), JSON)
    def check(sample, place, value):
        name = f"chat {next(numbers)}"
        changed = json.loads(json.dumps([sample | {"id": name, "conversation_id": name}]))
        holder, key = (found := list(places(changed)))[place % len(found)]
        holder[key] = value

        response = upload(client, changed)

        assert response.status_code in (200, 422)
        for ending in ("", "/export.md", "/export.csv") if response.status_code == 200 else ():
            url = f"/chats/{newest_chat().id}{ending}"
            assert client.get(url, buffered=True).status_code == 200

    check()


@given(st.lists(JSON), st.integers(1, 40), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_list_reads_the_same_through_a_window_of_any_size(values, window, encoding):
    text = json.dumps(values, indent=1).replace("\\u00e9", "é")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_WINDOW", window)
        read = list(json_stream.items(io.BytesIO(text.encode(encoding)), "x"))

    assert read == json.loads(text, parse_constant=lambda _: None)


def test_only_the_characters_that_no_database_takes_are_changed(client):
    bring_in(client, [talk("a\0b\ud83d", "\ude00 😀", title="c\0\ud83d"), {"title": "\ud83d"}])

    document = exported(client)
    assert [m["content"] for m in document["messages"]] == ["ab\ufffd", "\ufffd 😀"]
    assert document["title"] == "c\ufffd"


def test_the_chats_before_a_cut_are_kept_and_the_report_names_the_cut(client):
    whole = json.dumps([talk("a", id="1"), talk("b", id="2")]).encode()

    report = bring_in(client, whole[:-30])

    assert report["new_chats"] == 1
    assert "ends too soon" in client.get("/data").text


OURS = {"format": "glassdesk.chat", "version": 1}
DEEP = json.loads('{"a":' * 101 + "1" + "}" * 101)
REFUSED = {
    "is empty": b" ",
    "holds no chats": b"[]",
    "not valid JSON at line 2": b'[\n{"mapping": oops, "title": "Long enough to be sure"}]',
    "neither a zip nor JSON": b"\x89PNG\xff\xfe",
    "nested hundreds of levels": b"[" * 100_000,
    "nested more than 100": OURS | {"messages": [{"id": 1, "role": "x", "tool_arguments": DEEP}]},
    "too many digits": b"[" + b"1" * 5000 + b"]",
    "not a chat as Glassdesk": [{"uuid": "x", "chat_messages": []}],
    "1,000 items in a row": [0] * 5000,
    "not in version 1": OURS | {"version": 2},
    "a parent that comes before": OURS | {"messages": [{"id": 1, "parent": 1, "role": "user"}]},
    "damaged zip": zipped({"conversations.json": [talk("a")]})[:-30],
    "no conversations.json": zipped({"photo.png": b"x"}),
    "unusual compression": zipped({"conversations.json": []}, zipfile.ZIP_BZIP2),
    "more than 100 times its size": zipped({"conversations.json": b" " * 2**21}),
    "over 1,000,000 characters": b'["' + b"a" * 2**21 + b'"]',
}


def test_a_file_that_cannot_be_used_is_refused_with_the_cause(client, monkeypatch):
    monkeypatch.setattr("webapp.transfer.sources.ALWAYS_UNZIPPED_BYTES", 2**20)
    monkeypatch.setattr(json_stream, "MAX_CHAT_CHARACTERS", 1_000_000)
    for cause, content in REFUSED.items():
        response = upload(client, content)

        assert response.status_code == 422 and cause in response.text
    assert AgentContext.select().count() == 0


def test_an_upload_may_pass_the_usual_limit_but_not_its_own(app, client, monkeypatch):
    app.config["MAX_CONTENT_LENGTH"] = 1000
    assert bring_in(client, [talk("long " * 1000)])["new_chats"] == 1

    monkeypatch.setattr("webapp.web.data.MAX_UPLOAD_BYTES", 2000)
    response = upload(client, [talk("long " * 1000)])
    assert response.status_code == 413 and "An import can be up to" in response.text


def test_search_lists_imported_chats_newest_first_whatever_the_files_order(client):
    years = {"2025": 1_750_000_000, "2023": 1_690_000_000, "2024": 1_720_000_000}
    bring_in(client, [talk(f"tide{y}", id=y) | {"update_time": t} for y, t in years.items()])

    page = client.get("/search?q=tide").text

    assert re.findall(r"<mark>tide(\d+)", page) == ["2025", "2024", "2023"]
