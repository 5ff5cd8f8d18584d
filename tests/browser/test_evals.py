import pytest
from playwright.sync_api import expect

from tests.support.web import open_page, serious_violations

pytestmark = pytest.mark.once


def test_from_a_thumbs_down_to_a_published_fix(page_for, admin, provider):
    page = page_for(admin)

    def press(name, role="button"):
        page.get_by_role(role, name=name, exact=True).click()

    page.goto("/admin/agents/new")
    page.get_by_label("Name", exact=True).fill("desk")
    page.get_by_label("Instructions").fill("Be curt.")
    press("Publish")
    page.wait_for_url("**done=publish")
    editor = page.url.partition("?")[0]

    provider.reply("Go away.")
    open_page(page, "/?agent=desk")
    page.fill("#message", "Can you help?")
    page.keyboard.press("Enter")
    expect(page.locator(".turn")).to_have_attribute("data-status", "complete")
    trace = page.get_by_role("link", name="Trace", exact=True).get_attribute("href")
    press("Bad reply")
    page.get_by_label("Comment on this reply").fill("It is rude")
    press("Save as a test", "link")
    expect(page.get_by_label("Check 1", exact=True)).to_contain_text("It is rude")
    assert serious_violations(page) == []
    press("Save the case")

    provider.reply("Go away.").reply('{"reason": "It is rude.", "passed": false}')
    press("Run…", "link")
    press("Run 1 case")
    expect(page.locator("#summary")).to_contain_text("passes 0 of 1 case")

    page.goto(editor)
    page.get_by_label("Instructions").fill("Be kind.")
    press("Save draft")
    page.wait_for_url("**done=save")
    provider.reply("Gladly.")
    page.goto(trace)
    press("Replay", "link")
    page.get_by_label("Version").select_option("draft")
    expect(page.get_by_label("Instructions")).to_have_value("Be kind.")
    press("Replay")
    expect(page.get_by_role("region", name="Replay", exact=True)).to_contain_text("Gladly.")
    expect(page.get_by_role("region", name="Original")).to_contain_text("Go away.")
    assert serious_violations(page) == []

    provider.reply("Gladly.").reply('{"reason": "It is kind.", "passed": true}')
    page.goto(editor)
    press("Run a test set")
    press("Run the draft", "link")
    press("Run 1 case")
    expect(page.locator("#summary")).to_contain_text("0 regressions, 1 fixed")
    assert serious_violations(page) == []
    press("Pass", "link")
    expect(page.locator(".verdicts")).to_contain_text("model-labelled")

    page.goto(editor)
    press("Publish")
    page.wait_for_url("**done=publish")
    provider.reply("Gladly.")
    open_page(page, "/?agent=desk")
    page.fill("#message", "And now?")
    page.keyboard.press("Enter")
    expect(page.locator(".turn")).to_have_attribute("data-status", "complete")
    assert provider.requests[-1]["messages"][0]["content"] == "Be kind."
