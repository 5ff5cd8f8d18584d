import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.exports import talk
from tests.support.web import open_page, serious_violations

pytestmark = pytest.mark.once


def test_a_person_imports_a_chat_finds_it_by_keyboard_and_shares_it(page, page_for):
    def upload(content):
        file = {"name": "conversations.json", "mimeType": "application/json", "buffer": content}
        page.get_by_label("File to import").set_input_files(file)
        page.get_by_role("button", name="Import", exact=True).click()

    open_page(page, "/data")
    upload(b"[oops")
    expect(page.locator("#import-status")).to_contain_text("not valid JSON")
    upload(json.dumps([talk("Why do tides turn?", "The moon.", *["more"] * 40), 7]).encode())
    expect(page.locator("#report")).to_contain_text("Added 1 chat and 42 messages")
    assert serious_violations(page) == []

    open_page(page, "/search")
    page.keyboard.type("moo")
    expect(page.locator("mark")).to_have_text("moon")
    expect(page).to_have_url(re.compile(r"/search\?q=moo$"))
    assert serious_violations(page) == []
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".turn:target")).to_contain_text("Why do tides turn?")

    open_page(page, "/chats/1/shares")
    page.get_by_role("button", name="Make a link").click()
    link = page.get_by_label("Link", exact=True).input_value()
    assert serious_violations(page) == []
    visitor = page_for(None, color_scheme="dark")
    visitor.goto(link)
    expect(visitor.locator(".turn")).to_have_count(21)
    assert serious_violations(visitor) == []
    page.get_by_role("button", name="Revoke").click()
    page.get_by_text("This chat has no links").wait_for()
    assert visitor.reload().status == 404
