"""The chat page, as a person uses it."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.chats import make_chat
from tests.support.mock_provider import MockProvider
from tests.support.server import PASSWORD, Served
from tests.support.web import SHOP, eventually, open_page, serious_violations, write_agent
from webapp.agentlib import AgentRun, User
from webapp.providers.embedded import EmbeddedModel

pytestmark = pytest.mark.once
RICH = (
    r"say # Title\n\nIt **costs** $12, or $e^x$.\n\n- [x] one\n- two\n\n"
    r"```python\ndef f():\n    return 'a'  # b\n```\n\n| a | b |\n|-|-|\n| 1 | 2 |"
)


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def last_turn(page, status):
    turn = page.locator(".turn").last
    expect(turn).to_have_attribute("data-status", status)
    return turn


@pytest.fixture
def chat(page, client):
    """An open chat with one finished turn."""
    chat_id = client.start_chat("say First.")
    open_page(page, f"/chats/{chat_id}")
    return chat_id


def test_from_signing_in_to_a_replys_trace_and_cost(database, mock_server, browser_at):
    write_agent(SHOP)
    User.create("ann", PASSWORD)
    with Served() as server:
        page = browser_at(server.url)
        page.goto("/")
        page.get_by_label("Name").fill("ann")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.get_by_label("Shop").check()
        send(page, 'call find_order {"number": "slow"}\nsay It has\nhold mid\nsay  shipped.')

        tool = page.locator(".tool")
        expect(tool).to_contain_text(
            re.compile(r"Looking up order slow\.\.\.\s*Asking the warehouse")
        )
        expect(tool.locator(".tool-time")).to_have_text(re.compile(r"\d\.\d s"))
        expect(tool).not_to_contain_text("shipped")
        Path("slow").touch()
        expect(tool).to_have_attribute("data-tool-status", "done")
        tool.locator("summary").click()
        expect(tool.get_by_text('"status": "shipped"')).to_be_visible()

        expect(page.locator(".prose")).to_have_text("It has")
        page.reload()
        expect(page.locator(".prose")).to_have_text("It has")
        mock_server.release("mid")
        turn = last_turn(page, "complete")
        expect(turn.locator(".prose")).to_have_text("It has shipped.")
        expect(turn.locator(".turn-facts")).to_contain_text("2,100 tokens")

        turn.get_by_role("link", name="Trace").click()
        expect(page.locator("main")).to_contain_text("find_order")
        expect(page.locator("main")).to_contain_text("$0.0003")
        page.goto("/costs")
        expect(page.locator("main")).to_contain_text("$0.0003")


def test_a_reply_is_the_same_live_after_a_reload_and_at_its_end(page, chat, mock_server):
    send(page, f"rate 300\n{RICH}\\n\\nEnd\nhold end")
    live = page.locator(".turn").last.locator(".prose")
    expect(live).to_contain_text("End")
    watched = live.inner_text(), live.bounding_box()["height"]
    page.reload()
    assert (live.inner_text(), live.bounding_box()["height"]) == watched
    mock_server.release("end")
    last_turn(page, "complete")
    assert (live.inner_text(), live.bounding_box()["height"]) == watched
    expect(live.locator("math, .t-keyword, td")).to_have_count(5)


def test_events_lost_or_repeated_on_the_wire_never_garble_the_text(page, client, mock_server):
    """Every seventh event is dropped and every fifth doubled."""

    def meddle(socket):
        server, seen = socket.connect_to_server(), []

        def forward(packet):
            seen.append(packet)
            copies = 1 if "turn_text" not in packet else (len(seen) % 7 > 0) + (len(seen) % 5 == 0)
            for _ in range(copies):
                socket.send(packet)

        server.on_message(forward)

    page.route_web_socket(re.compile("socket.io"), meddle)
    open_page(page, f"/chats/{client.start_chat('say First.')}")
    words = " ".join(f"w{n}" for n in range(120))
    send(page, f"rate 100\nsay {words}\nhold end")
    expect(page.locator(".turn")).to_have_count(2)
    glimpses = []

    def nearly_all():
        glimpses.append(page.locator(".prose").last.text_content())
        return "w110" in glimpses[-1]

    eventually(nearly_all)
    assert len(set(glimpses)) > 5 and all(map(words.startswith, glimpses))
    mock_server.release("end")
    expect(last_turn(page, "complete").locator(".prose")).to_have_text(words)


def test_escape_stops_the_reply_and_retry_mends_a_failed_one(page, chat, mock_server):
    send(page, "say So far\nhold never")
    expect(page.locator(".prose").last).to_have_text("So far")
    page.keyboard.press("Escape")
    expect(last_turn(page, "cancelled").locator(".answer")).to_contain_text(
        re.compile(r"So far\s*Stopped")
    )
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()

    send(page, "say Half\ncut\nsay  and half.")
    expect(last_turn(page, "failed")).to_contain_text("the connection broke")
    mock_server.recover()
    page.get_by_role("button", name="Retry").click()
    expect(last_turn(page, "complete").locator(".prose")).to_have_text("Half and half.")
    expect(page.locator(".turn")).to_have_count(3)


def test_two_tabs_agree_through_an_approval_a_queue_and_a_lost_connection(
    page, chat, page_for, alice
):
    other, online = page_for(alice), [True]
    wires = []

    def wire(socket):
        wires.append(socket)
        socket.connect_to_server() if online[0] else socket.close()

    other.route_web_socket(re.compile("socket.io"), wire)
    open_page(other, f"/chats/{chat}")
    send(page, 'call refund {"order": "A1"}\nsay Refunded.')
    expect(other.locator(".approval")).to_contain_text('"order": "A1"')
    expect(other.locator(".chat-link")).to_have_attribute("data-state", "waiting")
    expect(other.get_by_title("What this chat has cost so far")).to_have_text("$0.0003")
    send(other, "say And this.")
    expect(page.get_by_text("Queued").last).to_be_visible()

    online[0] = False
    wires[-1].close()
    expect(other.locator("#connection")).to_be_visible()
    page.get_by_role("button", name="Allow").click()
    for tab in (page, other):
        expect(tab.locator(".prose")).to_have_text(["First.", "Refunded.", "And this."])
    online[0] = True
    expect(other.locator("#connection")).to_be_hidden()
    assert Path("refunds").read_text() == "A1\n"


def test_a_selection_stays_while_its_reply_grows_and_ends(page, chat, mock_server):
    send(page, "say - pick me\nhold one\nsay  now\\n- more\\n\\nNext\\n\\nLast\nhold two")
    item = page.locator(".prose li").first
    expect(item).to_have_text("pick me")
    item.evaluate("li => getSelection().setBaseAndExtent(li.firstChild, 0, li.firstChild, 4)")
    mock_server.release("one")
    expect(page.locator(".prose").last).to_contain_text("Last")
    mock_server.release("two")
    last_turn(page, "complete")
    assert page.evaluate("String(getSelection())") == "pick"


def test_a_queued_message_is_taken_back_exactly_as_typed(page, chat):
    typed = '  Look:\n\n\n```py\nx = "<a>"\n```\nthanks'
    send(page, "hold never")
    last_turn(page, "running")
    expect(page.locator("#message")).to_have_value("")
    send(page, typed)
    page.get_by_role("button", name="Take back").click()
    expect(page.locator(".turn")).to_have_count(2)
    expect(page.locator("#message")).to_have_value(typed)


def test_a_reply_in_another_chat_is_marked_running_and_then_unread(page, chat, client, mock_server):
    elsewhere = client.start_chat("hold it", wait=False)
    mark = page.locator(f'.chat-link[data-chat="{elsewhere}"]')
    expect(mark).to_have_attribute("data-state", "running")
    mock_server.release("it")
    expect(mark).to_have_attribute("data-state", "unread")
    page.keyboard.press("Alt+Shift+ArrowUp")
    expect(page.locator("#heading")).to_have_text("hold it")
    expect(mark).to_have_attribute("data-state", "")


def test_the_list_keeps_its_older_chats_when_it_changes(page, alice, client):
    chats = [make_chat(alice, title=f"Chat {n}") for n in range(45)]
    open_page(page, "/")
    links = page.locator("#chat-list [data-chat]")
    links.last.scroll_into_view_if_needed()
    expect(links).to_have_count(45)
    client.submit(f"/chats/{chats[0].id}", title="The oldest, renamed")
    expect(links.last).to_contain_text("The oldest, renamed")
    expect(links).to_have_count(45)


def test_editing_regenerating_stepping_rating_and_forking(app, page, client, mock_server):
    app.extensions["runtime"].settings.models = "openai/gpt-4o"
    open_page(page, f"/chats/{client.start_chat('say First.')}")
    page.keyboard.press("ArrowUp")
    page.get_by_label("Edit your message").fill("say Second.")
    page.keyboard.press("Enter")
    expect(page.locator(".versions")).to_have_text("2 / 2")

    page.get_by_label("Regenerate").click()
    expect(page.get_by_text("Answer again with")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="gpt-4o", exact=True).click()
    expect(page.locator(".versions")).to_have_text("3 / 3")
    assert mock_server.requests[-1]["model"] == "gpt-4o"
    expect(page.get_by_label("Model")).to_have_value("openai/gpt-4o")
    page.get_by_label("Previous version").click()
    expect(page.get_by_label("Previous version")).to_be_focused()
    expect(page.locator(".versions")).to_have_text("2 / 3")
    page.keyboard.press("Enter")
    expect(page.locator(".prose")).to_have_text("First.")

    page.get_by_label("Bad reply").click()
    page.get_by_label("Comment on this reply").fill("Too short")
    page.keyboard.press("Enter")
    eventually(lambda: AgentRun.select().where(rating=-1, comment="Too short").first())
    page.get_by_label("Fork a new chat").click()
    expect(page.locator("#heading")).to_have_text("say First. (fork)")


def test_an_edit_is_answered_by_the_model_that_the_composer_shows(app, page, client, mock_server):
    app.extensions["runtime"].settings.models = "openai/gpt-4o"
    open_page(page, f"/chats/{client.start_chat('say First.')}")
    page.get_by_label("Model").select_option("gpt-4o")
    page.get_by_label("Edit this message").click()
    page.get_by_label("Edit your message").press("Enter")
    expect(page.locator(".versions")).to_have_text("2 / 2")
    assert mock_server.requests[-1]["model"] == "gpt-4o"


def test_the_note_on_the_small_model_goes_while_another_is_picked(app, page, monkeypatch):
    monkeypatch.setattr(EmbeddedModel, "start", lambda self: None)
    settings = app.extensions["runtime"].settings
    settings.model, settings.models = "local/default", "openai/gpt-4o"
    open_page(page, "/")
    expect(page.locator("#model-status")).to_be_visible()
    page.get_by_label("Model", exact=True).select_option("gpt-4o")
    expect(page.locator("#model-status")).to_be_hidden()


def test_a_draft_survives_a_reload_another_chat_and_every_failed_send(page, chat):
    box = page.get_by_label("Message", exact=True)
    box.fill("half a thought")
    page.get_by_role("link", name="New chat").click()
    expect(box).to_have_value("")
    page.goto(f"/chats/{chat}")
    expect(box).to_have_value("half a thought")

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/turns", lose_the_answer, times=1)
    box.press("Enter")
    expect(page.locator("#send-error")).to_contain_text("could not be reached")
    page.reload()
    expect(box).to_have_value("half a thought")
    box.press("Enter")
    expect(box).to_have_value("")
    assert AgentRun.select().count() == 2

    page.context.clear_cookies()
    send(page, "another thought")
    expect(page.locator("#send-error")).to_contain_text("signed out")
    expect(box).to_have_value("another thought")


def test_signing_out_clears_drafts_and_leaves_other_apps_storage(page, chat):
    page.evaluate("localStorage.setItem('draft:1:new', 'of another app')")
    page.get_by_label("Message", exact=True).fill("half a thought")
    page.reload()
    assert page.evaluate("localStorage.length") == 2

    page.get_by_label("Message", exact=True).fill("typed a moment ago")
    page.locator("[formaction$='/logout']").dispatch_event("click")
    page.wait_for_url("**/login*")
    assert page.evaluate("Object.keys(localStorage)") == ["draft:1:new"]


def test_enter_that_confirms_a_word_in_an_input_method_sends_nothing(page, chat):
    box = page.get_by_label("Message", exact=True)
    box.fill("東京")
    for details in ({"isComposing": True}, {"keyCode": 229}):
        box.dispatch_event("keydown", {"key": "Enter", **details})
    box.press("Shift+Enter")
    expect(box).to_have_value("東京\n")
    box.press("Enter")
    expect(page.locator(".bubble")).to_have_text(["say First.", "東京"])


def test_each_paragraph_takes_its_own_direction_and_long_lines_stay_inside(page_for, alice, client):
    text = r"مرحبا بالعالم!\n\nIn English\n\n```\nس = 1\n```\n\n" + "x" * 500
    page = page_for(alice, viewport={"width": 375, "height": 700})
    chat = client.start_chat(text.replace(r"\n", "\n") + f"\nsay {text}")
    open_page(page, f"/chats/{chat}")
    for part in (".bubble", ".prose"):
        blocks = page.locator(f"{part} :is(p, pre)")
        directions = blocks.evaluate_all("all => all.map(b => getComputedStyle(b).direction)")
        assert directions[:3] == ["rtl", "ltr", "ltr"]
    client.send(chat, r"say > שלום\n\n- שלום\n\n- עולם")
    for container in ("blockquote", "ul"):
        expect(page.locator(f".prose {container}")).to_have_css("direction", "rtl")
    assert page.locator("#scroller").evaluate("s => s.scrollWidth <= s.clientWidth")
    page.fill("#message", "שלום")
    expect(page.locator("#message")).to_have_css("direction", "rtl")


def test_a_tap_that_closes_the_drawer_presses_nothing_beneath_it(page_for, alice, client):
    page = page_for(alice, viewport={"width": 390, "height": 700}, has_touch=True)
    chat = client.start_chat('call refund {"order": "A1"}')
    open_page(page, f"/chats/{chat}")
    allow = page.get_by_role("button", name="Allow").bounding_box()
    page.get_by_label("Open the menu").tap()
    page.touchscreen.tap(allow["x"] + allow["width"] - 5, allow["y"] + 5)
    expect(page.locator("#sidebar")).to_be_hidden()
    page.get_by_role("button", name="Deny").tap()
    last_turn(page, "complete")
    assert not Path("refunds").exists()


def test_a_reader_who_scrolls_up_is_left_there_until_they_return(page, chat, mock_server):
    lines = r"line\n\n" * 40
    send(page, f"say {lines}a\nhold one\nsay {lines}b\nhold two\nsay {lines}c")
    reply, scroller = page.locator(".prose").last, page.locator("#scroller")
    distance = "s => s.scrollHeight - s.scrollTop - s.clientHeight"
    expect(reply).to_contain_text("a")
    eventually(lambda: scroller.evaluate(distance) < 2 < scroller.evaluate("s => s.scrollTop"))

    top = scroller.evaluate("s => s.scrollTop -= 200")
    mock_server.release("one")
    expect(reply).to_contain_text("b")
    assert scroller.evaluate("s => s.scrollTop") == top

    page.get_by_label("Go to the latest message").click()
    mock_server.release("two")
    last_turn(page, "complete")
    eventually(lambda: scroller.evaluate(distance) < 2)


def test_older_turns_load_on_scroll_and_are_never_redrawn(page, client):
    chat = client.start_chat("say 0")
    for number in range(1, 25):
        client.send(chat, f"say {number}")
    open_page(page, f"/chats/{chat}")
    expect(page.locator(".turn")).to_have_count(10)
    page.locator("#scroller").evaluate("s => s.scrollTop = 0")
    expect(page.locator(".turn")).to_have_count(20)
    expect(page.locator(".prose", has_text="15")).to_be_in_viewport()

    page.locator(".turn").evaluate_all(
        "all => all.forEach(t => new MutationObserver(() => window.redrawn = true)"
        ".observe(t, {subtree: true, childList: true, attributes: true}))"
    )
    send(page, "say 25")
    expect(last_turn(page, "complete").locator(".prose")).to_have_text("25")
    expect(page.locator(".turn")).to_have_count(21)
    assert page.evaluate("window.redrawn") is None


def test_a_remote_image_is_fetched_only_on_a_click(page, client):
    with MockProvider() as elsewhere:
        asked = []
        elsewhere.verify_request = lambda *_: not asked.append(1)
        image = f"![chart](//127.0.0.1:{elsewhere.server_port}/p.png?q=secret)"
        open_page(page, f"/chats/{client.start_chat(f'say {image} <img src={elsewhere.url}>')}")
        page.get_by_role("link", name="Trace").click()
        page.wait_for_load_state("networkidle")
        assert asked == []
        page.go_back()
        page.get_by_role("link", name="Image: chart").click()
        eventually(lambda: asked)


def test_sending_and_copying_work_over_plain_http(page_for, alice, site):
    page = page_for(alice, url=site.replace("127.0.0.1", "desk.test"))
    open_page(page, "/")
    assert page.evaluate("[navigator.clipboard, crypto.randomUUID]") == [None, None]
    send(page, r"say ```sh\necho 'hi'\n```")
    last_turn(page, "complete").get_by_label("Copy code").click()
    page.get_by_label("Message", exact=True).press("Control+V")
    expect(page.locator("#message")).to_have_value("echo 'hi'")
    typed = ' Look:\n\n\n```py\nx = "<a>"\n```'
    send(page, typed)
    expect(page.locator("#message")).to_have_value("")
    last_turn(page, "complete").get_by_label("Copy question").click()
    page.get_by_label("Message", exact=True).press("Control+V")
    expect(page.locator("#message")).to_have_value(typed)

    page.evaluate("document.execCommand = () => false")
    copy = page.get_by_label("Copy reply").last
    copy.click()
    expect(page.locator("#toast")).to_contain_text("would not copy")
    expect(copy.locator("use")).to_have_attribute("href", "#i-copy")


def test_a_screen_reader_hears_of_tools_and_the_finished_reply_but_not_each_word(page, chat):
    page.evaluate(
        "window.said = []; new MutationObserver(all => all.forEach(m => m.addedNodes.forEach("
        "n => said.push(n.textContent)))).observe(announcer, {childList: true})"
    )
    send(page, 'call find_order {"number": "slow"}\nrate 100\nsay It has shipped at last.')
    expect(page.locator(".tool-progress")).to_have_text("Asking the warehouse")
    Path("slow").touch()
    last_turn(page, "complete")
    first, *_, done, reply = said = page.evaluate("said")
    assert first.startswith("Looking up order slow...") and len(said) <= 4
    assert (done, reply) == ("find_order: done", "Reply complete. It has shipped at last.")


def test_the_chat_works_without_scripts(page_for, alice):
    page = page_for(alice, java_script_enabled=False)
    page.goto("/?agent=shop")
    page.fill("#message", 'call refund {"order": "A1"}\nsay Refunded.')
    page.get_by_role("button", name="Send").click()
    page.wait_for_url("**/chats/*")
    eventually(lambda: page.reload() and page.locator(".approval").count())
    with page.expect_navigation():
        page.get_by_role("button", name="Allow").click()
    eventually(lambda: page.reload() and page.locator(".prose", has_text="Refunded.").count())


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_no_chat_page_has_a_serious_accessibility_fault(page_for, alice, client, scheme, width):
    chat = client.start_chat(
        f'call find_order {{"number": "A1"}}\ncall nope {{}}\nthink Hm.\n{RICH}'
    )
    client.send(chat, "fail 401")
    client.send(chat, 'call refund {"order": "A1"}')
    client.submit("/memory", content="Likes tea")
    page = page_for(alice, color_scheme=scheme, viewport={"width": width, "height": 2000})
    for path in ("/", f"/chats/{chat}", "/chats", "/memory", "/missing"):
        page.goto(path)
        page.locator(".tool, .reasoning").evaluate_all("all => all.forEach(d => d.open = true)")
        assert serious_violations(page) == []
    page.context.clear_cookies()
    page.goto("/login")
    assert serious_violations(page) == []
