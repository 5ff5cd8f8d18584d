import re
from datetime import timedelta
from pathlib import Path

from playwright.sync_api import expect

from tests.support.ledger import add_turn
from tests.support.mock_provider import MockProvider
from tests.support.web import open_page, serious_violations
from webapp.agentlib import AgentRun
from webapp.storage.columns import now


def test_filters_live_in_the_url_and_a_bar_leads_to_its_rows(page, alice):
    add_turn(alice, now() - timedelta(days=3), 10**7, model="lab/large")
    add_turn(alice, now(), 10**6, model="lab/small")
    page.goto("/costs")
    spend = page.locator(".tile .value").first

    page.get_by_label("Model", exact=True).select_option("lab/large")
    expect(spend).to_have_text("$0.01")
    expect(page).to_have_url(re.compile("model=lab%2Flarge"))
    expect(page.get_by_role("link", name="Traces")).to_have_attribute("href", re.compile("large"))
    page.go_back()
    expect(spend).to_have_text("$0.011")
    expect(page.get_by_label("Model", exact=True)).to_have_value("")

    page.wait_for_selector("#filters[data-htmx-powered]")
    page.get_by_label("Time zone").fill("Mars/Olympus")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("There is no time zone")
    expect(spend).to_have_text("$0.011")
    expect(page).to_have_url(re.compile("/costs$"))

    page.locator("summary", has_text="Table").press("Enter")
    expect(page.locator("#table-spend tbody tr").first).to_contain_text("$0.01")
    expect(page.locator("summary", has_text="Table")).to_be_focused()

    page.locator(".plot a").last.focus()
    page.keyboard.press("Home")
    expect(page.locator(".tip")).to_contain_text("lab/large$0.01")
    page.keyboard.press("Enter")
    expect(page.locator(".rows tbody tr")).to_have_text([re.compile("large")])
    expect(page.locator("#totals")).to_contain_text("1 generation")


def test_a_trace_opens_over_the_list_under_its_own_url(page, alice):
    for said in ("first", "second", "third"):
        add_turn(alice, said=said)
    page.goto("/traces")
    page.get_by_label("Status").select_option("complete")
    expect(page.get_by_role("link", name="Clear filters")).to_be_visible()
    drawer = page.locator("#drawer")

    asked = []
    page.on("request", lambda sent: "/traces/" in sent.url and asked.append(sent.url))
    page.get_by_role("link", name="second").hover()
    page.get_by_role("link", name="third").click()
    expect(drawer).to_contain_text("third")
    assert len(asked) == 1
    expect(page.get_by_label("Previous trace")).to_be_disabled()
    page.keyboard.press("j")
    expect(drawer).to_contain_text("second")
    expect(page).to_have_url(re.compile("/traces/trace-2"))
    assert serious_violations(page) == []

    page.keyboard.press("Escape")
    expect(drawer).to_be_hidden()
    expect(page).to_have_url(re.compile("status=complete"))
    expect(page.get_by_role("link", name="second")).to_be_focused()
    page.go_forward()
    expect(drawer).to_contain_text("second")
    page.reload()
    expect(page.locator("#report")).to_contain_text("second")


def test_a_running_turn_is_followed_live_and_loads_no_remote_image(page, client):
    with MockProvider() as elsewhere:
        asked = []
        page.on("request", lambda sent: sent.url.startswith(elsewhere.url) and asked.append(sent))
        open_page(page, "/overview")
        image = f"![chart]({elsewhere.url}/p.png)"
        client.start_chat(f'call find_order {{"number": "slow"}}\nsay {image} Sent.', wait=False)

        page.locator("#running a").click()
        tool = page.locator(".step[data-kind=tool]")
        expect(tool).to_have_attribute("data-outcome", "started")
        tool.locator("summary").click()
        Path("slow").touch()

        expect(tool.locator(".step-body")).to_contain_text("shipped", use_inner_text=True)
        expect(page.locator(".tile .value").first).to_have_text("$0.0003")
        expect(page.locator(".exchange .prose").last).to_contain_text("Sent.")
        expect(page.locator("#trace")).not_to_have_attribute("data-refresh", re.compile(""))
        assert asked == []


def test_every_page_fits_a_phone_and_passes_axe(page_for, admin, alice, client):
    chat_id = client.start_chat('call find_order {"number": "A1"}\nsay Shipped.')
    add_turn(alice, now(), None, status="failed", cause="rate", model="acme/private")
    page = page_for(admin, viewport={"width": 390, "height": 800}, color_scheme="dark")
    trace = f"traces/{AgentRun.select().first().trace_id}"

    for path in (
        *("overview", "costs", "traces", "generations", "contexts", "tools", "tools/calls"),
        *("agents", "agents/shop", "generations/1", f"contexts/{chat_id}", trace),
    ):
        page.goto(f"/{path}")
        too_wide = page.locator("main .scroller").first.evaluate(
            "e => e.scrollWidth - e.clientWidth"
        )
        assert (too_wide, serious_violations(page)) == (0, []), path

    page.goto("/traces?sort=-duration")
    expect(page.locator("thead th:visible")).to_contain_text(["Status", "Duration", "Cost"])
    assert page.locator("tbody tr").first.locator("td:visible").count() == 4
