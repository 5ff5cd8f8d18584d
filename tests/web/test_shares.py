import io

from tests.support.chats import make_chat
from tests.support.web import eventually, settled
from webapp.storage import AgentRun, ChatShare

ORDER = 'call find_order {"number": "A1"}\nthink Musing\nsay Shipped ![x](//far.test/p.png)'


def share(client, chat_id, **fields):
    assert client.submit(f"/chats/{chat_id}/shares", **fields).status_code == 303
    return f"/shared/{ChatShare.select().last().token}"


def test_a_visitor_reads_the_chat_and_nothing_about_its_owner_or_costs(client, client_for):
    chat_id = client.start_chat(ORDER)
    link = share(client, chat_id)

    response = client_for(None).get(link)

    assert link in client.get(f"/chats/{chat_id}/shares").text
    assert 'class="prose"' in response.text and "noindex" in response.headers["X-Robots-Tag"]
    private = ("alice", "/traces/", settled(chat_id).trace_id, "$0", "gpt-4o", "/chats/", "<img")
    assert [x for x in (*private, 'class="tool"', 'class="reasoning"') if x in response.text] == []


def test_tools_and_reasoning_are_shown_when_asked_for(client, client_for):
    page = client_for(None).get(share(client, client.start_chat(ORDER), shows_work="1")).text

    assert 'class="tool"' in page and 'class="reasoning"' in page and "/traces/" not in page


def test_nothing_that_happens_later_changes_a_snapshot(client, client_for, mock_server):
    chat_id, visitor = client.start_chat("say First"), client_for(None)
    client.submit(f"/chats/{chat_id}/turns", message="hold it\nsay Second")
    eventually(lambda: AgentRun.select().last().question_id)
    link = share(client, chat_id)
    before = visitor.get(link).text.partition("<body")[2]

    mock_server.release("it")
    settled(chat_id)
    client.submit(f"/chats/{chat_id}/messages/{AgentRun.select().first().leaf_id}/regenerate")
    leaf = settled(chat_id).leaf_id
    client.submit(f"/chats/{chat_id}", title="Renamed")

    assert "First" in before and "Second" not in before
    assert visitor.get(f"{link}?leaf={leaf}").text.partition("<body")[2] == before


def test_a_long_chat_is_shared_in_pages(client, alice):
    link = share(client, make_chat(alice, *(f"<{n}>" for n in range(120))).id)

    first, second = client.get(link).text, client.get(f"{link}?page=2").text

    assert (first.count("<article"), second.count("<article")) == (50, 10)
    assert "&lt;0&gt;" in first and "&lt;100&gt;" in second and "Later messages" not in second
    assert client.get(f"{link}?page=3").status_code == 404


def test_a_link_ends_when_it_is_revoked_or_its_chat_is_deleted(client, alice):
    chat = make_chat(alice, "a", "b")
    kept, revoked = share(client, chat.id), share(client, chat.id)

    client.submit(f"/chats/{chat.id}/shares/{ChatShare.select().last().id}/delete")
    assert (client.get(kept).status_code, client.get(revoked).status_code) == (200, 404)

    client.submit(f"/chats/{chat.id}/delete")
    assert (client.get(kept).status_code, ChatShare.select().count()) == (404, 0)


def test_a_chat_with_no_finished_turn_cannot_be_shared(client, alice):
    assert client.submit(f"/chats/{make_chat(alice).id}/shares").status_code == 409


def test_nobody_else_lists_makes_or_revokes_links(client, alice, client_for, bob, admin):
    chat = make_chat(alice, "a", "b")
    share(client, chat.id)
    [made] = ChatShare.select()

    for user in (bob, admin):
        other, own = client_for(user), make_chat(user, "c")
        assert other.get(f"/chats/{chat.id}/shares").status_code == 404
        assert other.submit(f"/chats/{chat.id}/shares").status_code == 404
        for chat_id in (chat.id, own.id):
            assert other.submit(f"/chats/{chat_id}/shares/{made.id}/delete").status_code == 404
    assert ChatShare.select().count() == 1


def test_attached_files_are_not_shared(client, client_for):
    chat_id = client.start_chat("Read it", files=(io.BytesIO(b"Stock is 7."), "stock.txt"))

    page = client_for(None).get(share(client, chat_id, shows_work="1")).text

    assert "Read it" in page and "stock.txt" not in page and "Stock is 7" not in page
