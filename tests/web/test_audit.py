import re

import pytest

from webapp.storage import AgentRun, AuditEntry, User, accounts
from webapp.web.access import admin_pages
from webapp.web.extensions import go_to

QUESTION = 'zanzibar\ncall find_order {"number": "A1"}'


@pytest.fixture
def boss(client_for, admin):
    return client_for(admin)


def entries():
    return [(e.actor, e.action, e.person, e.detail) for e in AuditEntry.select()]


@pytest.mark.parametrize(
    ("path", "action", "detail"),
    [
        ("/contexts/1", "Read a conversation", "context 1"),
        ("/traces/TRACE", "Read a trace", "run 1"),
        ("/generations/1", "Read a generation", "generation 1"),
        ("/overview", "Saw excerpts in a list", "overview"),
        ("/traces?q=zanzibar", "Saw excerpts in a list", "traces"),
        ("/generations?q=zanzibar", "Saw excerpts in a list", "generations"),
        ("/contexts", "Saw excerpts in a list", "contexts"),
        ("/tools/calls", "Saw excerpts in a list", "calls"),
        ("/traces.csv", "Exported excerpts", "traces.csv"),
        ("/contexts.csv", "Exported excerpts", "contexts.csv"),
        ("/tools/calls.csv", "Exported excerpts", "calls.csv"),
    ],
)
def test_reading_someone_elses_text_is_recorded_once(client, boss, path, action, detail):
    client.start_chat(QUESTION)
    path = path.replace("TRACE", AgentRun.find(1).trace_id)
    assert client.get(path).text and entries() == []

    assert boss.get(path).text and boss.get(path).text
    assert entries() == [("root", action, "alice", detail)]


def test_figures_and_an_admins_own_chats_are_not_recorded(client, boss):
    client.start_chat(QUESTION)
    own = boss.start_chat("mine")
    for path in (
        "/costs",
        "/generations",
        "/generations.csv",
        "/traces?user=root",
        f"/contexts/{own}",
    ):
        response = boss.get(path)
        assert response.status_code == 200 and "zanzibar" not in response.text
    assert entries() == []


def test_budgets_prices_and_retention_are_recorded_unless_refused(boss, alice):
    whom = {"who": f"person:{alice.id}", "period": "day"}
    boss.submit("/admin/budgets", limit="lots", **whom)
    boss.submit("/admin/budgets", limit="2.50", **whom)
    boss.submit("/admin/budgets/delete", **whom)
    boss.submit("/admin/prices", model="vllm/m", input="1", output="2")
    boss.submit("/admin/prices/delete", model="vllm/m")
    boss.submit("/admin/retention", days="30")
    assert [entry[1:] for entry in entries()] == [
        ("Set a budget", "alice", f"person {alice.id}: $2.50 a day"),
        ("Removed a budget", "alice", f"person {alice.id}: daily"),
        ("Set a price", None, "vllm/m: input $1, output $2"),
        ("Removed a price", None, "vllm/m"),
        ("Set retention", None, "30 days"),
    ]


def test_an_admins_form_that_records_nothing_itself_is_recorded_without_its_fields(app, boss):
    pages = admin_pages("new", "/new")
    pages.post("", endpoint="save")(lambda: go_to("/"))
    app.register_blueprint(pages)
    boss.submit("/admin/new", secret="hunter2")
    assert entries() == [("root", "Made a change", None, "/admin/new")]


def test_entries_outlive_both_people_and_are_paged(boss, admin, alice, client_for, monkeypatch):
    monkeypatch.setattr("webapp.web.admin.audit_log.PAGE_ENTRIES", 2)
    for action in ("disable", "enable", "delete"):
        boss.submit(f"/admin/people/{alice.id}/{action}")
    accounts.delete(heir := User.create("heir", admin=True), admin)

    reader = client_for(heir)
    first = reader.get("/admin/audit?q=ALICE").text
    older = re.search(r'href="([^"]+)">Older', first)[1].replace("&amp;", "&")
    pages = first + reader.get(older).text
    assert re.findall(r"<td>(\w+) an account", pages) == ["Deleted", "Enabled", "Disabled"]
    assert pages.count("<bdi>root</bdi>") == pages.count("<bdi>alice</bdi>") == 3
    assert "Nothing is recorded" in reader.get("/admin/audit?kind=read").text
