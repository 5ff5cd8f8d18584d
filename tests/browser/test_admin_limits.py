import pytest
from playwright.sync_api import expect

from tests.support.web import open_page, serious_violations

pytestmark = pytest.mark.once


def test_an_admin_sets_a_budget_and_the_chat_warns_and_then_stops(page_for, admin, alice):
    boss, page = page_for(admin), page_for(alice)
    open_page(boss, "/admin/budgets")
    boss.locator("select[name=who]").select_option("everyone")
    # At gpt-4o-mini's rates, room for one reply's cap but not for two replies.
    boss.get_by_label("Limit in dollars", exact=True).fill("0.005")
    boss.get_by_role("button", name="Add", exact=True).click()
    expect(boss.get_by_role("rowheader", name="Each person")).to_be_visible()

    open_page(page, "/?agent=shop")
    page.fill("#message", "Hello")
    page.keyboard.press("Enter")
    expect(page.locator(".turn")).to_have_attribute("data-status", "complete")
    expect(page.locator(".turn")).to_contain_text("Your monthly budget of $0.005 is running low")
    page.wait_for_selector("body[data-live]", state="attached")
    page.fill("#message", "Once more")
    page.keyboard.press("Enter")
    expect(page.locator(".turn").last).to_contain_text("has too little left")

    boss.set_viewport_size({"width": 390, "height": 800})
    boss.reload()
    expect(boss.get_by_role("button", name="Remove")).to_be_in_viewport(ratio=1)
    expect(boss.get_by_role("row", name="alice")).to_contain_text("$0.00015")
    assert serious_violations(boss) == []
