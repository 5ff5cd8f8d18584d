from tests.support.exports import (
    bring_in,
    conversation,
    exported,
    gpt,
    newest_chat,
    outline,
    talk,
    zipped,
)
from webapp.storage import AgentRun, LedgerEntry
from webapp.transfer.incoming import FILES, SYSTEM, TANGLED


def test_branches_dates_and_the_active_branch_are_kept_and_nothing_is_charged(client):
    chat = conversation(
        *(gpt("system", ""), gpt("user", "Why tides?"), gpt("assistant", "The moon.")),
        *(gpt("assistant", "Gravity."), gpt("user", "Why waves?")),
        parents={3: 1, 4: 0},
        current=2,
    )
    chat["mapping"] = dict(reversed(chat["mapping"].items()))

    report = bring_in(client, [chat | {"is_archived": True}])

    document = exported(client)
    assert outline(document) == [
        (None, "user", "Why tides?"),
        (1, "assistant", "The moon."),
        (1, "assistant", "Gravity."),
        (None, "user", "Why waves?"),
    ]
    assert (document["leaf"], document["title"], document["archived"]) == (2, "Tides", True)
    assert document["messages"][0]["created_at"] == "2023-11-14T22:13:21.500000+00:00"
    assert document["updated_at"] == "2023-11-14T22:15:00+00:00"
    assert (report["new_chats"], report["messages"], report["skipped"]) == (1, 4, {})
    assert AgentRun.select().count() == LedgerEntry.select().count() == 0
    assert not newest_chat().unread


def test_a_chat_with_tools_and_reasoning_is_shown_and_can_be_continued(client, mock_server):
    citation = "\ue200cite\ue202turn0search1\ue201"
    links = {"content_references": [{"matched_text": citation, "alt": "([Sea](https://sea.test))"}]}
    chat = conversation(
        gpt("user", "Add them"),
        gpt("assistant", content_type="thoughts", thoughts=[{"summary": "Plan", "content": "Sum"}]),
        gpt("assistant", content_type="reasoning_recap", content="Thought for 2s"),
        gpt("assistant", recipient="python", content_type="code", text="1+1"),
        gpt("tool", name="python", content_type="execution_output", text="2"),
        gpt("tool", name="web.run", content_type="tether_quote", text="Unasked"),
        gpt("assistant", "{}", recipient="never.answered"),
        gpt("assistant", f"Two {citation}\ue200navlist\ue202x\ue201", metadata=links),
    )
    bring_in(client, [chat])
    chat_id = newest_chat().id

    page = client.get(f"/chats/{chat_id}").text
    assert "Plan\nSum" in page and "1+1" in page and "Thought for" not in page
    assert client.send(chat_id, "say Three").status == "complete"

    sent = [m for m in mock_server.requests[-1]["messages"] if m["role"] != "system"]
    assert [m["role"] for m in sent] == ["user", *["assistant", "tool"] * 3, "assistant", "user"]
    assert [m["tool_calls"][0]["id"] for m in sent[1:7:2]] == [
        m["tool_call_id"] for m in sent[2:7:2]
    ]
    assert sent[1]["tool_calls"][0]["function"]["arguments"] == '{"input":"1+1"}'
    assert (sent[2]["content"], sent[7]["content"]) == ("2", "Two ([Sea](https://sea.test))")


def test_what_is_left_out_is_reported_with_its_reason(client):
    picture = {"content_type": "image_asset_pointer", "asset_pointer": "file-service://x"}
    speech = {"content_type": "audio_transcription", "text": "What is it?"}
    chat = conversation(
        gpt("user", content_type="user_editable_context", user_instructions="Be brief"),
        gpt("user", content_type="multimodal_text", parts=[picture, speech]),
        gpt("assistant", content_type="hologram"),
        gpt("assistant", "A cat."),
        *(gpt("user", "round"), gpt("assistant", "and round")),
        parents={4: 5},
        current=3,
    )

    report = bring_in(client, [chat, conversation(id="c2", title="Blank"), {"mapping": 5}])

    assert outline(exported(client)) == [(None, "user", "What is it?"), (1, "assistant", "A cat.")]
    assert {reason: (e["count"], *e["where"]) for reason, e in report["skipped"].items()} == {
        SYSTEM: (1, "Tides"),
        FILES: (1, "Tides"),
        TANGLED: (2, "Tides"),
        "Messages of an unknown kind (assistant, hologram).": (1, "Tides"),
        "A whole chat. It has no messages.": (1, "Blank"),
        "A whole chat. Its “mapping” cannot be read. Input should be a valid dictionary.": (
            *(1, "Item 3"),
        ),
    }
    assert FILES in client.get("/data").text


def test_a_zip_is_read_in_all_its_parts(client):
    members = {
        "export/conversations-000.json": [talk("one", id="a")],
        "export/conversations-001.json": [talk("two", id="b")],
        "export/shared_conversations.json": [{"id": "x"}],
        "__MACOSX/export/._conversations-000.json": b"\0\5",
        "export/chat.html": b"<html>",
    }

    report = bring_in(client, zipped(members))

    assert (report["new_chats"], report["skipped"], report["stopped"]) == (2, {}, None)
