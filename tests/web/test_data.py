import csv
import io
import json
import zipfile
from decimal import Decimal

import pytest

from tests.support.chats import add_messages, make_chat
from tests.support.exports import bring_in, exported, newest_chat, outline, talk
from tests.support.ledger import words
from tests.support.web import settled
from webapp.files.reading import read_files
from webapp.storage import AgentContext, AgentMemory, AgentMessage, ChatShare, LedgerEntry
from webapp.storage.attachments import Attachment, attach
from webapp.storage.retention import set_age_limit

ORDER = 'call find_order {"number": "A1"}\nthink Let me see.\nsay It shipped.'


def rows_of(data):
    assert data.startswith(b"\xef\xbb\xbf") and data.count(b"\xef\xbb\xbf") == 1
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def branched_chat(client):
    """A rated turn with a tool, and a second answer to its question."""
    chat_id = client.start_chat(ORDER)
    run = settled(chat_id)
    client.submit(f"/chats/{chat_id}/turns/{run.id}/feedback", rating="up", comment="Quick")
    client.submit(f"/chats/{chat_id}/messages/{run.leaf_id}/regenerate")
    settled(chat_id)
    return chat_id


def test_json_holds_every_branch_with_tools_reasoning_ratings_and_costs(client, client_for, bob):
    document = exported(client, branched_chat(client))

    assert (document["format"], document["version"], document["leaf"]) == ("glassdesk.chat", 1, 7)
    assert [m["parent"] for m in document["messages"]] == [None, 1, 2, 3, 1, 5, 6]
    asking, tool, reply = document["messages"][1:4]
    assert asking["tool_calls"][0]["id"] == tool["tool_call_id"]
    assert (tool["tool_arguments"], reply["reasoning"]) == ({"number": "A1"}, "Let me see.")
    assert [(t["end"], t["rating"], t["comment"]) for t in document["turns"]] == [
        *((4, 1, "Quick"), (7, None, None))
    ]
    assert (document["cost_usd"], len(document["calls"])) == ("0.0006", 4)

    bring_in(other := client_for(bob), document)
    assert exported(other)["messages"] == document["messages"]
    assert LedgerEntry.select().count() == 4


def test_csv_costs_add_up_to_the_chats(client):
    rows = rows_of(client.get(f"/chats/{branched_chat(client)}/export.csv").data)

    assert sum(Decimal(row["cost_usd"] or 0) for row in rows) == Decimal("0.0006")
    assert "".join(row["on_active_branch"] for row in rows) == "1000111"
    assert (rows[3]["input_tokens"], rows[3]["rating"]) == ("2000", "1")


def test_csv_keeps_text_as_text_and_in_the_order_written(client, alice):
    texts = ["Zoë, 你好", "=1+1", "-2\n@x", "last"]
    chat = make_chat(alice, *texts, title="+SUM(A1)")
    for message in chat.messages:
        message.created_at = message.created_at.replace(year=2020 - message.seq)
        message.save()

    rows = rows_of(client.get(f"/chats/{chat.id}/export.csv").data)

    assert [row["content"] for row in rows] == ["Zoë, 你好", "'=1+1", "'-2\n@x", "last"]
    assert rows[0]["title"] == "'+SUM(A1)"


def test_markdown_is_the_active_branch_and_no_message_spills_into_the_next(client, alice):
    tool = {"role": "tool", "tool_name": "<b>", "content": "```"}
    chat = make_chat(alice, "old", title="A *star* / 星")
    question = {"role": "user", "content": "new", "parent_id": None}
    add_messages(chat, question, tool, {"role": "assistant", "content": "```py\nx = 1"})

    response = client.get(f"/chats/{chat.id}/export.md")

    assert response.text == (
        "# A \\*star\\* / 星\n\n## You\n\nnew\n\n## Assistant\n\n<details>\n"
        "<summary>Tool: &lt;b&gt; (done)</summary>\n\n````\n{}\n````\n\n````\n```\n````\n\n"
        "</details>\n\n```py\nx = 1\n```\n"
    )
    assert "A-star-%E6%98%9F.md" in response.headers["Content-Disposition"]


def test_the_archive_holds_only_ones_own_data_and_brings_it_all_back(
    client, alice, client_for, bob, admin, database
):
    chat = AgentContext.find(client.start_chat("say Hi"))
    contents = read_files([("../prices €.csv", "café;€5".encode("cp1252"))])
    files = database.write(lambda connection: attach(connection, chat.id, contents))
    question = {"role": "user", "content": "Cost?", "files": files}
    add_messages(chat, question, f"See [it](/chats/{chat.id}/files/1/pages/1)")
    AgentMemory.of(alice).remember("Likes tea", "food")
    client_for(admin).start_chat("say Private")
    AgentMemory.of(admin).remember("Private")

    response = client.get("/data/archive.zip")

    assert response.is_streamed
    archive = zipfile.ZipFile(io.BytesIO(response.data))
    assert archive.namelist() == [
        *("glassdesk.json", "memory.json", "files/1/1-prices.csv", "chats/1-say-Hi.json"),
        "ledger.csv",
    ]
    assert [row["cost_usd"] for row in rows_of(archive.read("ledger.csv"))] == ["0.00015"]
    assert [note["content"] for note in json.loads(archive.read("memory.json"))] == ["Likes tea"]

    other = client_for(bob)
    first, again = bring_in(other, response.data), bring_in(other, response.data)

    assert [(r["new_chats"], r["files"], r["notes"]) for r in (first, again)] == [
        *((1, 1, 1), (0, 0, 0))
    ]
    [copy] = Attachment.of_chat(copy_id := newest_chat().id)
    assert (copy.name, copy.original()) == ("prices €.csv", "café;€5".encode("cp1252"))
    assert AgentMessage.select().where(context_id=copy_id, seq=3).first().files == [copy.label]
    assert outline(exported(other))[3][2] == f"See [it](/chats/{copy_id}/files/1/pages/1)"
    assert AgentMemory.of(bob).summary_list == ["Likes tea"]


def test_people_are_told_of_an_age_limit_before_they_import(client):
    assert "deletes a chat" not in client.get("/data").text
    set_age_limit(60)
    assert "deletes a chat after 60 days" in client.get("/data").text


def test_nobody_else_gets_an_export_or_a_report(client, client_for, bob, admin):
    bring_in(client, [talk("a", "b")])
    chat_id, visitor = newest_chat().id, client_for(None)

    for other in (client_for(bob), client_for(admin)):
        for ending in ("json", "md", "csv"):
            assert other.get(f"/chats/{chat_id}/export.{ending}").status_code == 404
        assert "export.json" not in other.get("/data").text
        other.submit("/data/report/delete")
    for path in ("/data", "/data/archive.zip", f"/chats/{chat_id}/export.json"):
        assert visitor.get(path).location.startswith("/login")
    assert visitor.post("/data/import").location.startswith("/login")
    assert client.post("/data/import").status_code == 400

    assert "export.json" in client.get("/data").text
    client.submit("/data/report/delete")
    assert "export.json" not in client.get("/data").text


def test_an_imported_file_reaches_the_model_and_a_lone_chat_says_it_lacks_it(
    client, client_for, bob, admin, mock_server
):
    chat_id = client.start_chat("Read it", files=(io.BytesIO(b"Stock is 7."), "stock.txt"))

    bring_in(other := client_for(bob), client.get("/data/archive.zip").data)
    other.send(newest_chat().id, "And now?")

    assert "Stock is 7." in json.dumps(mock_server.requests[-1])
    report = bring_in(client_for(admin), exported(client, chat_id))
    assert "Attached files: only the archive of all your data holds them." in report["skipped"]


@pytest.mark.parametrize("script", ["fail 400", "say Half\ncut"])
def test_a_failed_turn_keeps_its_error_in_exports_and_an_import_but_not_in_a_share(
    client, client_for, bob, mock_server, script
):
    error = settled(chat_id := client.start_chat(script)).error
    bring_in(other := client_for(bob), exported(client, chat_id))
    copy_id = newest_chat().id
    other.submit(f"/chats/{copy_id}/shares", shows_work="1")

    for person, chat in ((client, f"/chats/{chat_id}"), (other, f"/chats/{copy_id}")):
        assert person.get(f"{chat}/export.md").text.endswith(f"**This turn failed:** {error}\n")
        assert rows_of(person.get(f"{chat}/export.csv").data)[-1]["error"] == error
        assert words(person.get(chat), "//*[contains(@class, 'failure')]/span") == error
    shared = client_for(None).get(f"/shared/{ChatShare.select().last().token}")
    assert words(shared, "//*[@class='answer']") in ("Reply No reply", "Reply Half")

    mock_server.recover()
    other.submit(f"/chats/{copy_id}/messages/{newest_chat().leaf_id}/retry")
    assert settled(copy_id).status == "complete"
    assert "failed" not in other.get(f"/chats/{copy_id}/export.md").text
