import pytest
from playwright.sync_api import expect

from tests.support.mock_provider import _Handler
from tests.support.web import open_page, serious_violations

pytestmark = pytest.mark.once
QUESTION = "Where is order A1?"
BETTER = "You help customers. Say whether the order has shipped."


@pytest.fixture
def obedient_model(mock_server, monkeypatch):
    """It looks the order up, and says that it has shipped only if it is told to."""
    say = _Handler._answer

    def answer(handler, steps):
        messages = mock_server.requests[-1]["messages"]
        if messages[-1]["role"] != "tool":
            return handler._call(['find_order {"number": "A1"}'])
        told = messages[0]["content"] == BETTER and "shipped" in messages[-1]["content"]
        return say(handler, [("say", "It has shipped." if told else "I found your order.")])

    monkeypatch.setattr(_Handler, "_answer", answer)


def test_a_thumbs_down_leads_to_a_tested_draft_and_a_published_version(
    page_for, admin, obedient_model
):
    page = page_for(admin)

    def press(name, role="button"):
        page.get_by_role(role, name=name, exact=True).click()

    def ask():
        open_page(page, "/?agent=support")
        page.get_by_role("textbox", name="Message").fill(QUESTION)
        page.keyboard.press("Enter")
        expect(page.locator(".turn")).to_have_attribute("data-status", "complete")

    page.goto("/admin/agents")
    press("New agent", "link")
    page.get_by_label("Name", exact=True).fill("Support")
    page.get_by_label("Instructions").fill("You help customers.")
    page.get_by_label("find_order").check()
    press("Publish")
    expect(page.get_by_text("Version 1 is published.")).to_be_visible()
    editor = page.url.partition("?")[0]

    ask()
    expect(page.locator(".turn")).to_contain_text("I found your order.")
    turn = page.locator(".turn").get_attribute("data-turn-id")
    press("Bad reply")
    press("Save as a test", "link")
    page.get_by_label("Kind of check 1").select_option("contains")
    page.get_by_label("Check 1", exact=True).fill("has shipped")
    press("Save the case")
    press("Run…", "link")
    press("Run 1 case")
    expect(page.locator("#summary")).to_contain_text("passes 0 of 1 case")

    page.goto(editor)
    page.get_by_label("Instructions").fill(BETTER)
    press("Save draft")
    expect(page.locator(".diff ins")).to_contain_text("Say whether the order has shipped")
    assert serious_violations(page) == []

    page.goto(f"/turns/{turn}/replay")
    page.locator("select[name=version]").select_option("draft")
    expect(page.get_by_label("Instructions")).to_have_value(BETTER)
    press("Replay")
    expect(page.get_by_role("region", name="Replay", exact=True)).to_contain_text("It has shipped.")

    page.goto(editor)
    press("Test the draft on Support tests")
    press("Run 1 case")
    expect(page.locator("#summary")).to_contain_text("passes 1 of 1 case")
    expect(page.locator("#summary")).to_contain_text("0 regressions, 1 fixed")
    tested = page.locator(".results thead strong").first.inner_text()

    page.goto(editor)
    press("Publish")
    expect(page.get_by_text("Version 2 is published.")).to_be_visible()
    ask()
    expect(page.locator(".turn")).to_contain_text("It has shipped.")

    page.goto("/agents/support")
    expect(page.locator("#versions tbody th")).to_have_count(2)
    expect(page.locator("#versions tbody th").first).to_have_text(tested)
    press("Compare A with B")
    expect(page.locator(".verdict")).to_contain_text("not enough data")
    assert serious_violations(page) == []
