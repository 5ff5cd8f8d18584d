import html
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from sqlalchemy import text

from tests.support.files import image, pdf, upload, word
from tests.support.web import HX, eventually, settled, write_agent
from webapp.agentlib import AgentContext, AgentGeneration, AgentRun, request_as_sent
from webapp.agentlib.environment import environment
from webapp.files.reading import read_files
from webapp.providers.presets import LOCAL
from webapp.storage import AgentMessage, Attachment

NOTES = b"The code word is heron."
FILLER = "Nothing of note happened on this line of the report.\n" * 20
LONG = pdf(*[FILLER] * 11, FILLER + "The launch date is 9 March.", *[FILLER] * 8)
NO_IMAGES = b'{"error": {"message": "unknown variant `image_url`, expected `text`"}}'


@pytest.fixture
def small_window(isolated):
    os.environ["GLASSDESK_OPENAI_CONTEXT_WINDOW"] = "8000"


def sent(server):
    return json.dumps(server.requests[-1], ensure_ascii=False)


def images_sent(server):
    return [json.dumps(request).count("data:image/") for request in server.requests]


def tools_offered(server):
    return {tool["function"]["name"] for tool in server.requests[-1].get("tools", ())}


def tool_result(server):
    return json.loads(server.requests[-1]["messages"][-1]["content"])


def at_end(chat):
    return f"/chats/{chat}/messages/{AgentContext.find(chat).leaf_id}"


def refuse(server, body=NO_IMAGES, status=400):
    server.respond(body, status=status, content_type="application/json")


def assert_requests_can_be_rebuilt(server):
    assert [request_as_sent(made) for made in AgentGeneration.select()] == server.requests


def test_the_model_gets_the_text_and_the_page_shows_only_chips(client, mock_server):
    files = upload(a_csv="café;€5".encode("cp1252"), b_pdf=pdf("Alpha", "Beta"), c_docx=word())
    chat = client.start_chat("Compare these", files=files)

    question = mock_server.requests[0]["messages"][-1]["content"]
    assert '<file number="1" name="a.csv">\ncafé;€5\n</file>' in question
    assert "[Page 1]\nAlpha\n[Page 2]\nBeta" in question
    assert "| tea | €3 |" in question
    assert question.endswith("Compare these")
    assert "read_file" not in tools_offered(mock_server)
    page = client.get(f"/chats/{chat}").text
    assert all(shown in page for shown in ("Compare these", "a.csv", "b.pdf", "2 pages"))
    assert "Alpha" not in page
    assert client.get(f"/chats/{chat}/files/1").data == "café;€5".encode("cp1252")


def test_a_message_may_be_only_files(client, mock_server):
    chat = client.start_chat(" ", files=upload(notes_txt=NOTES))

    assert (settled(chat).status, AgentContext.find(chat).title) == ("complete", "notes.txt")
    assert mock_server.requests[0]["messages"][-1]["content"].endswith("heron.\n</file>")
    assert 'class="bubble' not in client.get(f"/chats/{chat}").text
    client.submit(f"{at_end(chat)}/regenerate")
    assert settled(chat).status == "complete"
    assert mock_server.requests[1] == mock_server.requests[0]


def test_each_bad_file_is_refused_by_name_and_nothing_is_sent(client, mock_server):
    files = upload(good_txt=NOTES, empty_txt=b"", junk_bin=bytes(range(256)))
    response = client.submit("/chats", message="My draft", files=files)

    assert response.status_code == 422
    assert "empty.txt is empty. junk.bin is not text" in response.text
    assert "My draft" in response.text
    assert not (mock_server.requests or Attachment.select().all() or AgentContext.select().all())


def test_a_file_too_large_for_any_other_request_is_refused_by_name(client):
    response = client.submit("/chats", HX, message="Hi", files=upload(big_txt=bytes(51 * 2**20)))
    assert response.status_code == 413
    assert response.text == "big.txt is over the limit of 50 MB for a file."


def test_one_persons_slow_files_leave_room_for_everyone_else(client_for, alice, bob, monkeypatch):
    reading, finish = [], threading.Event()

    def slow_for_some(files):
        if files[0][0] == "slow.txt":
            reading.append(files)
            finish.wait(15)
        return read_files(files)

    def send(user, **files):
        return client_for(user).submit("/chats", files=upload(**files)).status_code

    monkeypatch.setattr("webapp.web.attachments.read_files", slow_for_some)
    with ThreadPoolExecutor() as pool:
        slow = [pool.submit(send, alice, slow_txt=NOTES) for _ in range(2)]
        eventually(lambda: len(reading) == 2)
        meanwhile = send(alice, a_txt=NOTES), send(bob, a_txt=NOTES)
        finish.set()
    assert meanwhile == (429, 303)
    assert [each.result() for each in slow] + [send(alice, a_txt=NOTES)] == [303] * 3


def test_a_repeated_send_stores_its_files_once(client):
    for _ in range(2):
        chat = client.start_chat("Hi", client_id="x", files=upload(a_txt=NOTES))
    for _ in range(2):
        client.send(chat, "Hi", client_id="y", files=upload(b_txt=NOTES))
    assert [file.name for file in Attachment.select()] == ["a.txt", "b.txt"]


def test_a_queued_message_keeps_its_files_unless_it_is_taken_back(client, mock_server):
    chat = client.start_chat("hold first", wait=False)
    eventually(lambda: mock_server.requests)
    for files in upload(kept_txt=NOTES), upload(gone_txt=b"Withdrawn words"):
        client.submit(f"/chats/{chat}/turns", message="Next", files=files)
    assert "gone.txt" in client.get(f"/chats/{chat}").text
    client.submit(f"/chats/{chat}/stop?turn={AgentRun.select().last().id}")
    mock_server.release("first")
    settled(chat)

    assert "heron" in sent(mock_server)
    assert [file.name for file in Attachment.select()] == ["kept.txt"]


def test_retrying_and_editing_keep_the_files_and_an_edit_can_leave_one_out(client, mock_server):
    chat = client.start_chat("fail 400", files=upload(a_txt=NOTES, b_txt=b"Second file"))
    mock_server.recover()
    for action in "retry", "regenerate", "edit":
        mock_server.requests.clear()
        client.submit(f"{at_end(chat)}/{action}", message="Reworded")
        assert settled(chat).status == "complete"
        assert "heron" in sent(mock_server)
        assert "b.txt" in client.get(f"/chats/{chat}").text
    client.submit(f"{at_end(chat)}/edit", message="Again", without="1")
    settled(chat)

    assert "heron" not in sent(mock_server)
    assert "Second file" in sent(mock_server)
    assert Attachment.select().count() == 2


def test_files_are_still_sent_after_a_wait_for_approval(client, mock_server):
    chat = client.start_chat('call refund {"order": "A1"}', files=upload(a_txt=NOTES))
    url = re.search(r'"(/chats/[^"]*/approvals/\d+)', client.get(f"/chats/{chat}").text)[1]
    client.submit(url, decision="allow")
    eventually(lambda: settled(chat).status == "complete")
    assert len(mock_server.requests) == 2
    assert "heron" in sent(mock_server)


def test_a_forks_files_and_citations_outlive_the_original(client, mock_server):
    chat = client.start_chat("say [p. 1](/chats/1/files/1/pages/1)", files=upload(a_txt=NOTES))
    fork = int(client.submit(f"{at_end(chat)}/fork").location.rpartition("/")[2])
    client.submit(f"/chats/{chat}/delete")
    client.send(fork, "And now?")

    assert "heron" in sent(mock_server)
    citation = f"/chats/{fork}/files/1/pages/1"
    assert f'href="{citation}"' in client.get(f"/chats/{fork}").text
    assert "heron" in client.get(citation).text
    assert client.get(f"/chats/{fork}/files/1").data == NOTES
    client.submit(f"/chats/{fork}/delete")
    assert Attachment.select().all() == []


def test_a_file_is_stored_once_and_every_request_can_be_rebuilt(client, mock_server, database):
    chat = client.start_chat("Look", files=upload(a_txt=NOTES, b_png=image()))
    for _ in range(3):
        client.send(chat, 'call find_order {"number": "1"}')

    assert set(images_sent(mock_server)) == {1}
    assert_requests_can_be_rebuilt(mock_server)
    with database.read() as connection:
        tables = [*Attachment.metadata.tables]
        everything = str([connection.execute(text(f"SELECT * FROM {t}")).all() for t in tables])
    assert (everything.count("heron"), everything.count("data:image")) == (1, 0)
    for_others = str(request_as_sent(AgentGeneration.select().last(), file_names_only=True))
    assert "a.txt" in for_others
    assert "heron" not in for_others
    assert "data:image" not in for_others


@pytest.fixture
def responses_api(isolated):
    os.environ["GLASSDESK_OPENAI_API"] = "responses"


def test_images_reach_the_responses_api(responses_api, client, mock_server):
    refuse(mock_server, b'{"error": {"message": "No key"}}', 401)
    client.start_chat("Look", files=upload(a_png=image()))
    _, picture, words = mock_server.requests[0]["input"][-1]["content"]
    assert picture["type"] == "input_image"
    assert picture["image_url"].startswith("data:image/png;base64,")
    assert words == {"type": "input_text", "text": "Look"}


@pytest.mark.parametrize("status", [400, 404, 500])
def test_a_provider_that_refuses_images_is_asked_without_them(client, mock_server, status):
    refuse(mock_server, status=status)
    chat = client.start_chat("Look", files=upload(cat_png=image()))
    assert settled(chat).status == "complete"
    assert "refused images, so it has not seen cat.png" in client.get(f"/chats/{chat}").text
    assert "An image that you cannot see" in sent(mock_server)

    assert client.send(chat, "Never mind").status == "complete"
    assert images_sent(mock_server) == [1, 0, 0]
    assert_requests_can_be_rebuilt(mock_server)


def test_a_rejection_for_another_cause_is_not_blamed_on_images(client, mock_server):
    chat = client.start_chat("fail 400", files=upload(cat_png=image()))
    assert (settled(chat).status, settled(chat).notices) == ("failed", None)
    mock_server.recover()
    client.send(chat, "Again")
    assert images_sent(mock_server) == [1, 0, 1]


def test_a_provider_that_takes_few_images_gets_the_newest(client, mock_server):
    chat = client.start_chat("Look", files=upload(old_png=image()))
    refuse(mock_server, b'{"error": {"message": "At most 1 image may be provided"}}')
    run = client.send(chat, "And this", files=upload(new_png=image()))
    assert images_sent(mock_server) == [1, 2, 1]
    assert "old.png went unseen" in run.notices[-1]


def test_the_embedded_model_is_sent_no_images(client, mock_server, monkeypatch):

    model = environment.catalog.find("openai/gpt-4o-mini")
    local = replace(model, dialect=replace(model.dialect, preset=LOCAL))
    monkeypatch.setattr(environment.catalog, "stand_in", lambda _: local)
    run = settled(client.start_chat("Look", files=upload(cat_png=image())))
    assert images_sent(mock_server) == [0]
    assert run.notices[0].startswith("The embedded model takes no images, so it has not seen cat")


def test_a_long_file_is_searched_read_and_cited(small_window, client, mock_server):
    chat = client.start_chat(
        'call search_files {"query": "What is the launch date?"}', files=upload(plan_pdf=LONG)
    )
    assert "9 March" not in json.dumps(mock_server.requests[0])
    best = tool_result(mock_server)["results"][0]
    assert (best["page"], best["link"]) == (12, f"/chats/{chat}/files/1/pages/12")
    assert "9 March" in best["text"]
    assert "9 March" in client.get(best["link"]).text
    assert client.get(f"/chats/{chat}/files/1/pages/21").status_code == 404

    client.send(chat, 'call read_file {"file": 1, "page": 19, "count": 5}')
    assert [page["page"] for page in tool_result(mock_server)["pages"]] == [19, 20]
    client.send(chat, 'call read_file {"file": 1, "page": 21}')
    assert tool_result(mock_server) == {"error": "plan.pdf ends at page 20."}
    assert_requests_can_be_rebuilt(mock_server)


@pytest.mark.parametrize("query", ["東京の会議", "CAFE"])
def test_search_minds_no_spaces_case_or_accents(small_window, client, mock_server, query):
    data = f"{FILLER * 30}来週の会議は東京で行われます。Café.\n{FILLER}".encode()
    client.start_chat(f'call search_files {{"query": "{query}"}}', files=upload(a_txt=data))
    (found,) = tool_result(mock_server)["results"]
    assert "東京で" in found["text"]


def test_the_tools_reach_only_their_own_chat(small_window, client, mock_server):
    client.start_chat("Mine", files=upload(a_txt=NOTES, b_txt=NOTES))
    assert "search_files" not in tools_offered(mock_server)
    files = upload(long_txt=FILLER.encode() * 30)
    chat = client.start_chat('call search_files {"query": "heron"}', files=files)
    assert tool_result(mock_server)["results"] == []
    client.send(chat, 'call read_file {"file": 2}')
    assert "no such file" in tool_result(mock_server)["error"]


@pytest.fixture
def bare_agent(isolated):
    source = """
        from webapp.agentlib import ChatAgent, Prompt, action

        class BareAgent(ChatAgent):
            @action
            def answer(self, message: str) -> Prompt:
                return self.prompt(message)
    """
    write_agent(source, "bare.py")


def test_a_file_that_the_provider_finds_too_long_goes_to_the_tools(bare_agent, client, mock_server):
    refuse(mock_server, b'{"error": {"message": "maximum context length is 4096 tokens"}}')
    files = upload(a_txt=FILLER.encode() * 30)
    chat = client.start_chat('call read_file {"file": 1}', agent="bare", files=files)
    assert settled(chat).status == "complete"
    assert tools_offered(mock_server) == {"search_files", "read_file"}
    assert tool_result(mock_server)["pages"][0]["text"].startswith("Nothing of note")
    assert_requests_can_be_rebuilt(mock_server)


def test_an_earlier_file_gives_way_to_a_long_conversation(small_window, client, mock_server):
    chat = client.start_chat("Keep this", files=upload(a_txt=FILLER.encode() * 12 + NOTES))
    assert "heron" in sent(mock_server)
    for _ in range(4):
        client.send(chat, "Some words. " * 800)
    assert "heron" not in sent(mock_server)
    assert "search_files" in tools_offered(mock_server)
    assert_requests_can_be_rebuilt(mock_server)


def test_a_citation_keeps_the_path_that_the_app_is_served_under(client, mock_server):
    form = {"csrf_token": client.token(), "message": "Hi", "files": upload(a_pdf=pdf("One"))}
    client.post("/chats", data=form, environ_overrides={"SCRIPT_NAME": "/ai"})
    settled(1)
    assert "/ai/chats/1/files/1/pages/PAGE" in sent(mock_server)


@pytest.mark.parametrize(("then", "now"), [("/ai", ""), ("", "/ai"), ("/a/b", "/c")])
def test_a_citation_follows_the_app_to_another_path(client, then, now):
    page, elsewhere = "/chats/1/files/1/pages/1", "https://other.test/chats/1/files/1"
    client.start_chat(f"say [p. 1]({then}{page}) [b]({elsewhere})", files=upload(a_txt=NOTES))

    shown = client.get("/chats/1", environ_overrides={"SCRIPT_NAME": now}).text
    assert f'<a href="{now}{page}"' in shown and f'<a href="{elsewhere}"' in shown


def test_a_shared_chat_does_not_link_to_files_that_it_withholds(client, client_for):
    client.start_chat("say See [p. 1](/chats/1/files/1/pages/1).", files=upload(a_txt=NOTES))
    client.submit("/chats/1/shares")
    link = re.search(r"/shared/[\w-]+", client.get("/chats/1/shares").text)[0]

    shown = client_for(None).get(link).text
    assert "See p. 1." in shown and 'href="/chats/1/files' not in shown


def test_nobody_but_the_owner_can_fetch_a_file(client, client_for, bob, admin):
    chat = client.start_chat("Hi", files=upload(a_txt=NOTES, b_png=image()))
    for path in "1", "1/pages/1", "2", "2/thumbnail":
        url = f"/chats/{chat}/files/{path}"
        assert client.get(url).status_code == 200
        assert client_for(None).get(url).status_code == 302
        missing = client.get(f"/chats/99/files/{path}", headers=HX)
        for other in bob, admin:
            response = client_for(other).get(url, headers=HX)
            assert (response.status_code, response.text) == (404, missing.text)
    response = client_for(bob).submit(f"/chats/{chat}/turns", files=upload(c_txt=NOTES))
    assert (response.status_code, Attachment.select().count()) == (404, 2)


def test_the_dashboard_shows_an_admin_only_the_names(client, client_for, admin):
    chat = client.start_chat("Hi", files=upload(notes_txt=NOTES, b_png=image()))
    call = f"/generations/{AgentGeneration.select().first().ledger_id}"
    for url in f"/contexts/{chat}", f"/traces/{settled(chat).trace_id}", call, f"{call}?view=json":
        page = client_for(admin).get(url).text
        assert "notes.txt" in page, url
        assert not re.search(r"heron|data:image|/files/\d", page), url
    assert "heron" in client.get(f"{call}?view=json").text


@pytest.mark.parametrize("name", ["page_html", "drawing_svg", "<img src=x>_txt"])
def test_a_file_never_runs_as_a_page(client, name):
    markup = "<svg><script>alert(1)</script></svg>"
    chat = client.start_chat("Hi", files=upload(**{name: markup.encode()}))
    response = client.get(f"/chats/{chat}/files/1")
    assert response.mimetype == "application/octet-stream"
    assert response.headers["Content-Disposition"].startswith("attachment;")
    assert "sandbox" in response.headers["Content-Security-Policy"]
    assert html.escape(markup) in client.get(f"/chats/{chat}/files/1/pages/1").text
    assert "<img src=x>" not in client.get(f"/chats/{chat}").text


def test_bad_characters_in_a_file_are_stored_cleanly(client, mock_server):
    client.start_chat("", files=upload(a_txt=b"A line of plain text with a\0b in it."))
    assert "with ab in it" in sent(mock_server)
    assert AgentMessage.select().first().files[0]["name"] == "a.txt"
