from datetime import timedelta
from decimal import Decimal

import pytest

from tests.support.web import eventually, settled
from webapp.agentlib import ChatAgent, TextDelta
from webapp.cli._sample.filling import fill
from webapp.storage import AdminSetting, AgentContext, AgentRun, LedgerEntry
from webapp.storage.budgets import Budgets
from webapp.storage.columns import NANO, now
from webapp.storage.own_prices import own_prices
from webapp.storage.retention import age_limit

BUDGET = {"who": "overall", "period": "day", "limit": "5"}
OPTIONS = {"zone": "UTC", "warn_percent": "80", "output_cap": "8192"}
PRICE = {"model": "openai/gpt-4o-mini", "input": "1", "output": "2"}


@pytest.fixture
def boss(client_for, admin):
    return client_for(admin)


def saved(database):
    with database.read() as connection:
        return connection.execute(AdminSetting.__table__.select()).all()


def test_only_admins_see_or_change_anything(app, client, client_for, database):
    ours = ("admin_budgets.", "admin_prices.", "admin_retention.")
    rules = [rule for rule in app.url_map.iter_rules() if rule.endpoint.startswith(ours)]
    assert len(rules) == 10
    for rule in rules:
        if "GET" in rule.methods:
            assert client.get(rule.rule).status_code == 403
            assert "/login" in client_for(None).get(rule.rule).location
        else:
            assert client.submit(rule.rule, **BUDGET, **OPTIONS, **PRICE, days=1).status_code == 403
    assert saved(database) == []


def test_a_chat_says_what_ran_out_and_goes_on_when_it_is_raised(boss, client, mock_server):
    boss.submit("/admin/budgets", who="everyone", period="month", limit="0")
    chat_id = client.start_chat("My question")
    page = client.get(f"/chats/{chat_id}").text
    assert "My question" in page
    assert "Your monthly budget of $0 has run out. It resets on 1 " in page
    assert mock_server.requests == []

    boss.submit("/admin/budgets", who="everyone:", period="month", limit="1")
    assert client.send(chat_id, "And now?").status == "complete"
    page = boss.get("/admin/budgets").text
    assert "$0.00015" in page and "1 person so far" in page

    boss.submit("/admin/budgets/delete", who="everyone:", period="month")
    assert "Spending has no limit" in boss.get("/admin/budgets").text


def test_the_page_shows_what_is_reserved(boss, client, mock_server):
    boss.submit("/admin/budgets", **BUDGET | {"who": "agent:shop"})
    chat_id = client.start_chat("hold end", wait=False)
    eventually(lambda: mock_server.requests)
    assert "reserved</div>" in boss.get("/admin/budgets").text
    mock_server.release("end")
    settled(chat_id)
    assert "reserved</div>" not in boss.get("/admin/budgets").text


def test_amounts_are_read_as_people_type_them(boss):
    typed = {" $1,200.50": "1200.5", "1,000": "1000", "2,5": "2.5", "1 000 USD": "1000", ".5": ".5"}
    for text, dollars in typed.items():
        boss.submit("/admin/budgets", **BUDGET | {"limit": text})
        assert list(Budgets.load().limits.values()) == [Decimal(dollars) * NANO]
    boss.submit(
        "/admin/budgets/options", zone="america/new york", warn_percent="90%", output_cap="4,096"
    )
    budgets = Budgets.load()
    assert (budgets.zone, budgets.warn_percent, budgets.output_cap) == (
        "America/New_York",
        90,
        4096,
    )


def test_bad_input_is_named_and_changes_nothing(boss, database):
    for path, fields, cause in [
        *(("budgets", BUDGET | {"limit": x}, "amount in dollars") for x in ("-1", "NaN", "", "€5")),
        ("budgets", BUDGET | {"limit": "9" * 11}, "at most"),
        ("budgets", BUDGET | {"period": "week"}, "for a day or for a month"),
        *(("budgets", BUDGET | {"who": x}, "not here") for x in ("person:99", "agent:x", "x")),
        ("budgets/options", OPTIONS | {"zone": "Mars/Base"}, "time zone is not known"),
        ("budgets/options", OPTIONS | {"output_cap": "0"}, "from 16 to"),
        ("prices", PRICE | {"model": "acme-7b"}, "provider/model"),
        ("prices", PRICE | {"output": ""}, "The output rate must"),
        ("prices", PRICE | {"cached": "1,250"}, "1.250 or 1250"),
        ("prices/fill", PRICE, "price first"),
        ("retention", {"days": "0"}, "from 1 to"),
    ]:
        response = boss.submit(f"/admin/{path}", **fields)
        assert (response.status_code, cause in response.text) == (422, True), fields
    assert saved(database) == []


def test_a_price_changes_only_new_generations(boss, client):
    chat_id = client.start_chat("Hi")
    boss.submit("/admin/prices", model="gpt-4o-mini", input=2, cached="0,5", output=8)
    client.send(chat_id, "Hi")
    boss.submit("/admin/prices", **PRICE | {"input": "0", "output": "0"})
    client.send(chat_id, "Hi")
    boss.submit("/admin/prices/fill", model=PRICE["model"])
    boss.submit("/admin/prices/delete", model=PRICE["model"])
    client.send(chat_id, "Hi")

    assert own_prices() == {}
    costs = [entry.cost for entry in LedgerEntry.select()]
    assert costs == [Decimal("0.00015"), Decimal("0.0018"), 0, Decimal("0.00015")]


def test_unpriced_rows_are_listed_and_filled_in_on_request(boss, monkeypatch):
    monkeypatch.setattr("webapp.storage.own_prices._BATCH", 7)
    list(fill(1500, 1))
    model, unknown = "vllm/sample-private-7b", LedgerEntry.select().where(cost_source="unknown")
    ids = {entry.id for entry in unknown}
    priced = {e.id: e.cost for e in LedgerEntry.select() if e.id not in ids}
    assert len(ids) > 7 and model in boss.get("/admin/prices").text

    boss.submit("/admin/prices", model=model, input=1, output=3)
    assert unknown.count() == len(ids)
    response = boss.submit("/admin/prices/fill", model=model)

    assert f"Priced {len(ids)} generations." in boss.get(response.location).text
    ledger = LedgerEntry.select().all()
    filled = {e.id: Decimal(e.input_tokens + 3 * e.output_tokens) / 10**6 for e in ledger}
    assert {entry.id: entry.cost for entry in ledger} == filled | priced
    turns = AgentRun.select().where(turn_id=None).all()
    assert sum(run.cost for run in turns) == sum(entry.cost for entry in ledger)


def test_guessed_usage_is_still_called_estimated_once_it_is_priced(boss, provider):
    class PlainAgent(ChatAgent):
        model = "vllm/acme"

    provider.rates = None
    provider.reply("Whole.").hang("Half of")
    PlainAgent().answer("Hi").generate()
    events = PlainAgent().answer("Hi").stream()
    next(event for event in events if isinstance(event, TextDelta))
    events.close()
    assert [entry.cost_source for entry in LedgerEntry.select()] == ["unknown", "unknown"]
    boss.submit("/admin/prices", **PRICE | {"model": "vllm/acme"})
    boss.submit("/admin/prices/fill", model="vllm/acme")
    assert [entry.cost_source for entry in LedgerEntry.select()] == ["computed", "estimated"]


def test_an_age_limit_is_confirmed_and_then_swept_in_the_background(boss, client, database):
    old, new = client.start_chat("Old"), client.start_chat("New")
    then = now() - timedelta(days=40)
    with database.transaction() as connection:
        connection.execute(AgentContext.__table__.update().filter_by(id=old), {"updated_at": then})
        its_runs = AgentRun.__table__.update().filter_by(context_id=old)
        connection.execute(its_runs, {"created_at": then, "finished_at": then})

    assert "deletes 1 chat or context now" in boss.submit("/admin/retention", days=30).text
    assert age_limit() is None
    boss.submit("/admin/retention", days=30, confirm="yes")
    eventually(lambda: [chat.id for chat in AgentContext.select()] == [new])
    assert "after 30 days" in boss.get("/admin/retention").text
    assert LedgerEntry.select().count() == 2

    boss.submit("/admin/retention", days="")
    assert age_limit() is None
