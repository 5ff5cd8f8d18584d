"""Finding and keeping one's place in a chat that is longer than a page."""

import pytest
from playwright.sync_api import expect

from tests.support.chats import make_chat
from tests.support.web import eventually, open_page

pytestmark = pytest.mark.once


@pytest.fixture
def chat(alice):
    return make_chat(alice, *(text for n in range(35) for text in (f"ask{n}x", f"reply {n}"))).id


def test_back_and_reload_return_to_the_turn_that_was_being_read(page, chat):
    open_page(page, f"/chats/{chat}")
    wanted = page.locator(".turn", has_text="ask12x")

    def page_up():
        page.keyboard.press("PageUp")
        return wanted.count() and wanted.bounding_box()["y"] > 0

    eventually(page_up)
    wanted.evaluate("turn => turn.scrollIntoView()")
    top = pytest.approx(wanted.bounding_box()["y"], abs=1)
    page.get_by_role("link", name="Search").click()
    page.wait_for_url("**/search")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(wanted).to_be_in_viewport()
        assert wanted.bounding_box()["y"] == top

    page.get_by_role("link", name="New chat").click()
    page.locator(".chat-link").click()
    expect(page.get_by_text("reply 34")).to_be_in_viewport()


def test_a_reader_goes_on_from_a_search_hit_to_the_live_end(page, chat, client):
    page.goto("/search?q=ask3x")
    page.locator("[data-result]").click()
    expect(page.get_by_text("reply 4", exact=True)).to_be_attached()
    expect(page.get_by_text("ask3x")).to_be_in_viewport()
    notice = page.get_by_text("These are earlier messages")
    expect(notice).to_be_visible()

    def read_on():
        page.locator("#scroller").evaluate("s => s.scrollTop = s.scrollHeight")
        return notice.is_hidden()

    eventually(read_on)
    client.send(chat, "say New.")
    expect(page.locator(".prose")).to_have_text([*(f"reply {n}" for n in range(35)), "New."])
