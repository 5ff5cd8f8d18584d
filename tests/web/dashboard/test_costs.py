from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.support.ledger import MARCH, add_turn, document, table, words
from webapp.agentlib import AgentContext, AgentRun, ChatAgent, Rates
from webapp.providers.exchange import Usage
from webapp.storage import LedgerEntry
from webapp.storage.budgets import Meter, set_budget
from webapp.storage.columns import now

CENT = 10_000_000


class PlainAgent(ChatAgent):
    pass


def test_one_calls_tokens_and_cost_are_the_same_on_every_page_and_export(client, alice, provider):
    provider.rates = Rates(Decimal(2), Decimal(8), Decimal("0.5"))
    provider.reply("Yes.", usage=Usage(1000, 500, cached_tokens=800, reasoning_tokens=300))
    PlainAgent(user=alice).answer("Well?").generate()
    run, entry = AgentRun.select().last(), LedgerEntry.select().last()

    for path in (
        *("/costs", "/traces", "/contexts", "/agents", f"/traces/{run.trace_id}"),
        *(f"/contexts/{run.context_id}", f"/generations/{entry.id}"),
    ):
        shown = words(client.get(path)).split()
        assert "$0.0048" in shown and "1,500" in shown, path
    assert "$0.0048" in words(client.get("/overview"))
    assert "$0.0048" in words(client.get("/generations"))
    assert "Saved by prompt caching $0.0012" in words(client.get("/costs"))
    assert "Input 200 × $2 $0.0004 Cached 800 × $0.5 $0.0004 Output 500 × $8 $0.004" in words(
        client.get(f"/generations/{entry.id}")
    )
    [row] = table(client.get("/generations.csv"))
    kinds = [row[f"{kind}_tokens"] for kind in ("input", "cached", "output", "reasoning")]
    assert kinds == ["1000", "800", "500", "300"]
    assert (row["cost_usd"], row["cost_source"]) == ("0.0048", "computed")
    assert (row["trace_id"], row["status"]) == (run.trace_id, "complete")


def test_a_stream_that_breaks_is_counted_as_a_labelled_estimate(client):
    client.start_chat("say some words and then\ncut")

    [row] = table(client.get("/generations.csv"))
    assert (row["status"], row["cost_source"]) == ("failed", "estimated")
    assert Decimal(row["cost_usd"]) > 0
    for path in ("/costs", "/overview", "/generations", f"/traces/{row['trace_id']}"):
        assert "estimated" in words(client.get(path)), path


def test_no_price_reads_as_unknown_and_a_zero_price_as_zero(client, client_for, admin, alice):
    add_turn(alice, now(), None, model="acme/private")

    for path in ("/costs", "/overview", "/generations", "/traces", "/contexts", "/traces/trace-1"):
        shown = words(client.get(path))
        assert "unknown" in shown and "$0" not in shown, path
    assert [row["cost_usd"] for row in table(client.get("/generations.csv"))] == [""]
    assert [row["cost_usd"] for row in table(client.get("/costs.csv?by=model"))] == [""]

    add_turn(alice, now(), 0, model="local/free")
    add_turn(alice, now(), CENT)

    assert "Spend $0.01 3 generations 1 generation with no price" in words(client.get("/costs"))
    assert "Spend $0 1 generation Tokens" in words(client.get("/costs?model=free"))
    assert "/admin/prices" not in client.get("/costs").text
    assert "/admin/prices" in client_for(admin).get("/costs").text


def test_a_new_price_leaves_earlier_generations_as_they_were(client, alice, provider):
    for rate in (1000, 2000):
        provider.rates = Rates(Decimal(rate), Decimal(0))
        provider.reply("Yes.", usage=Usage(10, 5))
        PlainAgent(user=alice).answer("Well?").generate()

    assert [row["cost_usd"] for row in table(client.get("/generations.csv"))] == ["0.02", "0.01"]


@pytest.mark.parametrize(("zone", "days"), [("Asia/Kathmandu", [1, 1]), ("Asia/Kolkata", [2, 0])])
def test_a_day_is_that_of_the_viewers_zone(client, alice, zone, days):
    for minute in (10, 20):
        add_turn(alice, datetime(2026, 3, 1, 18, minute, tzinfo=UTC), CENT)
    client.set_cookie("tz", zone)

    bars = table(client.get("/costs.csv?from=2026-03-01&to=2026-03-04"))

    assert [int(bar["generation_count"]) for bar in bars[:2]] == days
    for day, count in zip(("2026-03-01", "2026-03-02"), days, strict=True):
        assert len(table(client.get(f"/generations.csv?from={day}&to={day}"))) == count
    assert len(table(client.get("/generations.csv?to=2026-03-01&tz=UTC"))) == 2


def test_a_deleted_chat_leaves_its_cost_and_none_of_its_text(client):
    chat_id = client.start_chat("say a secret")
    trace_id = AgentRun.select().last().trace_id
    AgentContext.find(chat_id).delete()

    assert "Spend $0.00015" in words(client.get("/costs"))
    assert "A deleted chat $0.00015" in words(client.get("/overview"))
    assert not document(client.get("/generations")).xpath("//a[@data-trace]")
    shown = words(client.get("/generations/1"))
    assert "has been deleted" in shown and "$0.00015" in shown and "secret" not in shown
    assert client.get(f"/traces/{trace_id}").status_code == 404
    assert [r["id"] for r in table(client.get(f"/generations.csv?q={trace_id}"))] == ["1"]


def test_the_overview_compares_with_the_period_before(client, alice):
    add_turn(alice, MARCH - timedelta(days=1), 2 * CENT, took=1000)
    for n in range(1, 21):
        add_turn(alice, MARCH, CENT, took=n * 200, said=f"chat {n}")
    for cause in ("rate", "rate", "key", "rate", "key"):
        add_turn(alice, MARCH, 0, status="failed", cause=cause, took=60_000)
    add_turn(alice, MARCH + timedelta(days=1), 99 * CENT)

    page = document(client.get("/overview?from=2026-03-01&to=2026-03-01"))

    shown = words(page)
    assert "Spend $0.20 ▲ 900% from $0.02" in shown
    assert "Error rate 20.0%" in shown
    assert "Whole turn, median 2.0 s ▲ 100% from 1.0 s p95 3.8 s" in shown
    assert "First token, median 1.0 s" in shown
    [link] = page.xpath("//a[.='Rate limited']/@href")
    assert "Rate limited 3" in shown
    assert len(table(client.get(link.replace("?", ".csv?")))) == 3


def test_many_models_fold_into_a_row_that_opens(client, alice):
    for n in range(12):
        add_turn(alice, cost=(n + 1) * CENT, model=f"lab/m{n}")

    page = document(client.get("/costs"))

    assert "Show 4 others 4 0 $0.10" in words(page, "//*[@id='by-model']")
    assert "7 others" in words(page, "//ul[contains(@class, 'legend')]")
    [link] = page.xpath("//th/a[starts-with(., 'Show')]/@href")
    assert len(document(client.get(link)).xpath("//*[@id='by-model']//tbody/tr")) == 12


def test_a_person_sees_their_own_budget_and_an_admin_what_it_went_on(client_for, alice, bob, admin):
    for person in (alice, bob, bob):
        client_for(person).start_chat("hello")
    set_budget(Meter("overall", "month"), 900 * CENT)
    set_budget(Meter("everyone", "month"), 100 * CENT)
    set_budget(Meter("person", "month", str(bob.id)), 200 * CENT)

    hers, his = (words(client_for(person).get("/costs?agent=other")) for person in (alice, bob))
    budgets = document((root := client_for(admin)).get("/admin/budgets"))

    assert "spent $0.00015 of your $1.00 budget for the month" in hers and "$9" not in hers
    assert "spent $0.0003 of your $2.00 budget for the month" in his and "$1" not in his
    [link] = budgets.xpath("//tr[th='bob']//a/@href")
    assert "Spend $0.0003 2 generations" in words(root.get(link))
