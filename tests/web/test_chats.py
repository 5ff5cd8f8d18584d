import html
import re
from pathlib import Path

import pytest

from tests.support.chats import add_messages, make_chat
from tests.support.web import HX, eventually, settled, write_agent
from webapp.agentlib import AgentContext, AgentMemory, AgentMessage, AgentRun, Approval
from webapp.runtime.queueing import MAX_MESSAGE
from webapp.storage import LedgerEntry

REFUND = 'call refund {"order": "A1"}'


def statuses(client, chat):
    return re.findall(r'class="turn"[^>]* data-status="(\w+)"', client.get(f"/chats/{chat}").text)


def sent(mock_server):
    return [m["content"] for m in mock_server.requests[-1]["messages"][1:]]


def test_a_turn_that_cannot_be_drawn_leaves_its_text_and_the_rest_of_the_chat(client):
    chat = client.start_chat('call find_order {"number": "A1"}\nsay It has <shipped>.')
    client.send(chat, "say **Later**.")
    call = AgentMessage.select().where(role="tool").first()
    call.details = {"description": 7}
    call.save()

    page = client.get(f"/chats/{chat}").text
    assert "Only the plain text" in page and ">It has &lt;shipped&gt;.<" in page
    assert "<strong>Later</strong>" in page


def test_a_link_to_one_of_the_latest_turns_opens_the_chat_as_usual(client, alice):
    chat = make_chat(alice, *["words"] * 22)
    first, second, *_, last = [reply.id for reply in chat.messages.where(role="assistant")]
    for leaf, looks_back in {first: True, second: False, last: False}.items():
        page = client.get(f"/chats/{chat.id}?leaf={leaf}").text
        assert ("These are earlier messages" in page) == ("Later messages" in page) == looks_back


def test_a_link_to_another_branch_says_so_and_offers_to_switch(client, alice):
    chat = make_chat(alice, "first", "abandoned", "then", "old ending")
    question, abandoned, _, ending = chat.messages
    add_messages(chat, {"role": "assistant", "content": "retold", "parent_id": question.id})

    page = client.get(f"/chats/{chat.id}?leaf={abandoned.id}").text
    client.submit(re.search('formaction="([^"]+)">Switch to this branch', page)[1])

    assert chat.reload().leaf_id == ending.id
    assert "another branch" not in client.get(f"/chats/{chat.id}?leaf={abandoned.id}").text


def test_later_turns_follow_the_branch_that_is_being_read(client, alice):
    chat = make_chat(alice, "first", "abandoned", "then", "old ending")
    question, abandoned, *_ = chat.messages
    add_messages(chat, {"role": "assistant", "content": "retold", "parent_id": question.id})
    page = client.get(f"/chats/{chat.id}/messages/{abandoned.id}/later").text
    assert re.findall('data-markdown="(.*?)"', page) == ["old ending"]


def test_a_reply_shows_its_tool_its_figures_and_its_trace(client):
    chat = client.start_chat('call find_order {"number": "A1"}\nsay It **shipped**.')
    run, page = settled(chat), client.get(f"/chats/{chat}").text

    assert f'data-turn-id="{run.id}"' in page and f'href="/traces/{run.trace_id}"' in page
    for shown in ("Looking up order A1", "Asking the warehouse", "<strong>shipped</strong>"):
        assert shown in page
    for figure in ("gpt-4o-mini", "2,100 tokens", ">$0.0003<"):
        assert figure in page


def test_a_repeated_client_id_makes_one_turn_and_a_new_one_makes_another(client, mock_server):
    chat = client.start_chat("hello", client_id="a")
    assert client.start_chat("hello", client_id="a") == chat
    for client_id in ("b", "b", "c"):
        client.send(chat, "hello", client_id=client_id)
    assert (AgentRun.select().count(), len(mock_server.requests)) == (3, 3)


def test_a_message_sent_during_a_reply_waits_and_then_sees_that_reply(client, mock_server):
    chat = client.start_chat("hold first\nsay One.", wait=False)
    eventually(lambda: mock_server.requests)
    client.submit(f"/chats/{chat}/turns", message="and this")
    assert statuses(client, chat) == ["running", "pending"]

    mock_server.release("first")
    settled(chat)
    assert sent(mock_server) == ["hold first\nsay One.", "One.", "and this"]


def test_a_queued_message_can_be_taken_back(client, mock_server):
    chat = client.start_chat("hold first", wait=False)
    client.submit(f"/chats/{chat}/turns", message="never mind")
    client.submit(f"/chats/{chat}/stop?turn={AgentRun.select().last().id}")
    mock_server.release("first")
    settled(chat)
    assert (statuses(client, chat), len(mock_server.requests)) == (["complete"], 1)


@pytest.mark.parametrize("script", ["say So far\nhold never", "hold never"])
def test_stop_hangs_up_keeps_the_text_and_lets_the_chat_go_on(client, mock_server, script):
    chat = client.start_chat(script, wait=False)
    eventually(lambda: mock_server.gates)
    if "So far" in script:
        eventually(lambda: "So far</p></div>" in client.get(f"/chats/{chat}").text)
    client.submit(f"/chats/{chat}/stop")

    assert mock_server.hung_up.wait(2)
    run = settled(chat)
    assert (run.status, run.output) == ("cancelled", "So far" if "So far" in script else "")
    assert "(estimated)" in client.get(f"/chats/{chat}").text
    assert client.send(chat, "carry on").status == "complete"
    assert all(sent(mock_server))


def test_a_broken_reply_is_explained_and_retried_without_running_its_tool_again(
    client, mock_server
):
    question = 'call find_order {"number": "A1"}\nsay It has\ncut\nsay  shipped.'
    chat = client.start_chat(question)
    page = client.get(f"/chats/{chat}").text
    assert "It has</p></div>" in page and "The provider is unavailable" in page

    mock_server.recover()
    client.submit(re.search(r'formaction="([^"]+/retry)"', page)[1])
    assert settled(chat).output == "It has shipped."
    assert [m["role"] for m in mock_server.requests[-1]["messages"][1:]] == [
        "user",
        "assistant",
        "tool",
    ]
    assert AgentMessage.select().user_messages().count() == 1
    assert AgentMessage.select().tool_messages().count() == 1
    assert statuses(client, chat) == ["complete"]


def test_a_refused_key_says_what_to_do_and_keeps_the_question(client):
    page = client.get(f"/chats/{client.start_chat('fail 401')}").text
    assert "did not accept the API key" in page and "fail 401</p>" in page and ">Retry<" in page


def test_an_action_that_raises_fails_its_turn_and_keeps_the_question(app, client):
    write_agent(
        """
        from webapp.agentlib import ChatAgent, action

        class BrittleAgent(ChatAgent):
            @action
            def answer(self, message):
                raise KeyError("stock")
        """,
        "brittle.py",
    )
    app.extensions["runtime"].registry.load()
    chat = client.start_chat("my question", agent="brittle")
    page = html.unescape(client.get(f"/chats/{chat}").text)
    assert "KeyError: 'stock'" in page and "my question</p>" in page
    assert client.send(chat, "again").status == "failed"

    Path("agents/brittle.py").unlink()
    app.extensions["runtime"].registry.load()
    refused = client.submit(f"/chats/{chat}/turns", message="my draft")
    assert (
        refused.status_code == 409
        and "is not loaded" in refused.text
        and "my draft" in refused.text
    )


def test_text_is_stored_shown_and_sent_as_typed(client, mock_server):
    typed = "Swap <token> for  *your* key & a\0b\r\n\r\n    __init__"
    page = client.get(f"/chats/{client.start_chat(typed)}").text
    assert sent(mock_server) == ["Swap <token> for  *your* key & ab\n\n    __init__"]
    assert "Swap &lt;token&gt; for  *your* key &amp; ab</p>" in page and "    __init__</p>" in page


def test_a_huge_paste_is_stored_whole_and_a_larger_one_is_refused_with_the_limit(client):
    text = "word " * 300_000
    chat = client.start_chat(text)
    assert AgentMessage.select().first().content == text

    refused = client.submit(f"/chats/{chat}/turns", HX, message="x" * (MAX_MESSAGE + 1))
    assert (refused.status_code, "2,000,000" in refused.text) == (413, True)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"message": " \n"}, "Type a message"),
        ({"message": "hi", "agent": "nobody"}, "no such agent"),
        ({"message": "hi", "model": "openai/gpt-5-pro"}, "not one of the models"),
        ({"message": "hi", "client_id": "x" * 201}, "client_id"),
    ],
)
def test_a_bad_message_is_refused_with_its_cause_and_starts_no_chat(client, fields, cause):
    response = client.submit("/chats", HX, **fields)
    assert (response.status_code, cause in response.text) == (422, True)
    assert AgentContext.select().count() == 0


def test_a_chat_keeps_to_the_model_that_was_picked(app, client, mock_server):
    app.extensions["runtime"].settings.models = "gpt-4o"
    chat = client.start_chat("one", model="openai/gpt-4o")
    client.send(chat, "two")
    client.send(chat, "three", model="")
    assert [r["model"] for r in mock_server.requests] == ["gpt-4o", "gpt-4o", "gpt-4o-mini"]


@pytest.mark.parametrize(("decision", "refunds"), [("allow", ["A1"]), ("deny", [])])
def test_the_first_decision_on_an_approval_stands(client, alice, decision, refunds):
    Path("refunds").touch()
    chat = client.start_chat(REFUND)
    page = client.get(f"/chats/{chat}").text
    assert '"order": "A1"' in html.unescape(page) and 'data-state="waiting"' in page

    url = re.search(r'formaction="([^"]+/approvals/\d+)"', page)[1]
    for each in (decision, "allow", "deny"):
        assert client.submit(url, decision=each).status_code == 303
    eventually(lambda: statuses(client, chat) == ["complete"])
    assert Path("refunds").read_text().split() == refunds
    assert Approval.select().first().decided_by == alice.id


def test_stop_ends_a_wait_for_approval_for_good(client):
    chat = client.start_chat(REFUND)
    url = re.search(r'formaction="([^"]+/approvals/\d+)"', client.get(f"/chats/{chat}").text)[1]
    client.submit(f"/chats/{chat}/stop")
    client.submit(url, decision="allow")
    assert client.send(chat, "next").status == "complete"
    assert statuses(client, chat) == ["cancelled", "complete"] and not Path("refunds").exists()


def test_deleting_a_chat_mid_reply_stops_it_and_still_settles_its_cost(client, mock_server):
    chat = client.start_chat("say So far\nhold never", wait=False)
    eventually(lambda: mock_server.gates)
    assert client.submit(f"/chats/{chat}/delete").location == "/"

    assert mock_server.hung_up.wait(2)
    eventually(lambda: LedgerEntry.select().first().status == "cancelled")
    assert client.get(f"/chats/{chat}").status_code == 404
    assert AgentMessage.select().count() == AgentRun.select().count() == 0


def test_a_chat_can_be_renamed_tagged_pinned_and_archived(client):
    first, second = client.start_chat("first"), client.start_chat("second")

    def listed(query=""):
        return [
            int(n)
            for n in re.findall(r'data-chat="(\d+)"', client.get(f"/chats{query}", headers=HX).text)
        ]

    assert listed() == [second, first]
    client.submit(f"/chats/{first}", title=" <b>Plans</b> ", tags="Work, #100%, work", pinned="1")
    assert listed() == [first, second] and "&lt;b&gt;Plans&lt;/b&gt;" in client.get("/").text
    assert (listed("?tag=work"), listed("?tag=100%25"), listed("?tag=wor")) == (
        [first],
        [first],
        [],
    )
    assert client.submit(f"/chats/{first}", title=" ").status_code == 422

    client.submit(f"/chats/{second}", archived="1")
    assert (listed(), listed("?archived=1")) == ([first], [second])
    client.send(second, "back again")
    assert listed() == [first, second]


def test_the_list_of_chats_is_paged(client, alice, app):
    columns = app.extensions["runtime"].registry.default.chat_columns(alice)
    ids = [AgentContext(**columns).save().id for _ in range(45)]
    first = client.get("/chats", headers=HX).text
    second = client.get(re.search(r'hx-get="([^"]+)"', first)[1], headers=HX).text
    assert re.findall(r'data-chat="(\d+)"', first + second) == [str(n) for n in reversed(ids)]


def test_a_reply_that_nobody_has_seen_is_unread_until_it_is_opened(client):
    chat = client.start_chat("hello")
    assert 'data-state="unread"' in client.get("/").text
    client.get(f"/chats/{chat}")
    assert 'data-state="unread"' not in client.get("/").text


def test_the_meter_shows_the_context_used_and_the_cost_so_far(client):
    chat = client.start_chat("one")
    client.send(chat, "two")
    meter = client.get(f"/chats/{chat}/meter").text
    assert "1,050 of the model's 128,000 tokens" in meter and ">$0.0003<" in meter


def test_a_rating_and_its_comment_are_kept_with_the_trace(client):
    run = settled(chat := client.start_chat("hello"))
    url = f"/chats/{chat}/turns/{run.id}/feedback"
    client.submit(url, rating="down")
    client.submit(url, comment="Too short")
    assert (run.reload().rating, run.comment) == (-1, "Too short")
    assert "Too short" in client.get(f"/traces/{run.trace_id}").text


def test_a_person_reads_edits_and_deletes_only_their_own_notes(client, client_for, alice, bob):
    client.start_chat('call save_memory {"content": "Likes <tea>"}', agent="assistant")
    note = AgentMemory.of(alice).recall()[0]
    stranger = client_for(bob)
    assert "Likes &lt;tea&gt;" in client.get("/memory").text
    assert "Likes" not in stranger.get("/memory").text
    for url in (f"/memory/{note.id}", f"/memory/{note.id}/delete"):
        assert stranger.submit(url, content="Likes coffee").status_code == 404

    client.submit(f"/memory/{note.id}", content="Likes cocoa")
    client.submit("/memory", content="Lives by the sea")
    assert AgentMemory.of(alice).summary_list == ["Likes cocoa", "Lives by the sea"]
    client.submit(f"/memory/{note.id}/delete")
    assert AgentMemory.of(alice).summary_list == ["Lives by the sea"]


def test_only_a_long_first_message_gets_a_title_from_the_model(app, client, mock_server):
    app.extensions["runtime"].settings.titles = True
    short, long = client.start_chat("Plan a trip"), client.start_chat("Plan a trip " * 20)
    eventually(lambda: AgentContext.find(long).title == "Hello")

    assert AgentContext.find(short).title == "Plan a trip" and len(mock_server.requests) == 3
    entries = LedgerEntry.select().where(context_id=long)
    assert [entry.purpose for entry in entries] == ["reply", "title"]
    assert statuses(client, long) == ["complete"]
