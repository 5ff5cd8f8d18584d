"""What is typed into a form outlasts a refusal, and is not left behind unasked."""

import pytest
from playwright.sync_api import expect

from tests.support.chats import make_chat
from tests.support.web import open_page

pytestmark = pytest.mark.once


def test_a_refusal_is_shown_in_its_form_and_the_corrected_form_goes_through(page_for, admin):
    page, chat = page_for(admin), make_chat(admin, "Hi", "Hello")
    open_page(page, "/admin/prices")
    page.get_by_label("Model", exact=True).fill("vllm/acme")
    page.get_by_label("Input", exact=True).fill("0.25")
    page.get_by_label("Output", exact=True).fill("one")
    page.keyboard.press("Enter")
    expect(page.locator("#rates").get_by_role("alert")).to_contain_text("The output rate must be")
    page.get_by_label("Output", exact=True).fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="vllm/acme")).to_contain_text("$0.25")

    open_page(page, f"/chats/{chat.id}")
    page.get_by_label("Chat menu").press("Enter")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.get_by_label("Title").fill("Greetings")
    page.get_by_label("Tags").fill("x" * 41)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("up to 40 characters")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Chat menu")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Rename or tag").click()
    page.get_by_label("Tags").fill("x")
    page.keyboard.press("Enter")
    expect(page.locator("#heading")).to_have_text("Greetings")


def test_the_menu_follows_changes_from_elsewhere_unless_it_is_in_use(page, client, alice):
    url = f"/chats/{make_chat(alice, 'Hi', 'Hello', title='Old', archived=True).id}"
    open_page(page, url)
    client.submit(url, title="New", tags="work", archived="0", pinned="1")
    expect(page.locator("#badges")).to_have_text("#work")
    page.get_by_label("Chat menu").click()
    expect(page.get_by_role("button", name="Unpin")).to_be_visible()
    page.get_by_role("button", name="Rename or tag").click()
    expect(page.get_by_label("Title")).to_have_value("New")

    page.get_by_label("Title").fill("Mine")
    client.submit(url, tags="home")
    expect(page.locator("#badges")).to_have_text("#home")
    expect(page.get_by_label("Title")).to_have_value("Mine")


def test_the_browser_asks_before_unsaved_text_is_left_and_not_once_it_is_saved(page_for, admin):
    page, asked = page_for(admin), []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
    open_page(page, "/admin/agents/new")
    page.get_by_label("Name", exact=True).fill("desk")
    page.get_by_label("Instructions").fill("Be brief.")
    with page.expect_event("dialog"):
        page.get_by_role("link", name="Search").click(no_wait_after=True)
    page.get_by_role("button", name="Save draft").click()
    expect(page.get_by_text("The draft is saved.")).to_be_visible()

    open_page(page, f"/chats/{make_chat(admin, 'Hi', 'Hello').id}")
    page.keyboard.press("ArrowUp")
    page.get_by_label("Edit your message").fill("say Changed.")
    with page.expect_event("dialog"):
        page.get_by_role("link", name="Search").click(no_wait_after=True)
    page.get_by_label("Edit your message").press("Enter")
    expect(page.locator(".prose")).to_have_text("Changed.")
    page.get_by_role("link", name="Search").click()
    page.wait_for_url("**/search")
    assert asked == ["beforeunload"] * 2


def test_a_phone_shows_the_current_tab_and_a_menu_closes_behind_the_keyboard(page_for, admin):
    page = page_for(admin, viewport={"width": 375, "height": 700})
    open_page(page, "/admin/audit")
    expect(page.get_by_role("link", name="Audit log")).to_be_in_viewport(ratio=0.9)

    open_page(page, f"/chats/{make_chat(admin, 'Hi', 'Hello').id}")
    page.get_by_label("Chat menu").press("Enter")
    page.keyboard.press("ArrowUp")
    delete = page.get_by_role("button", name="Delete", exact=True)
    expect(delete).to_be_focused()
    page.keyboard.press("Tab")
    expect(delete).to_be_hidden()
