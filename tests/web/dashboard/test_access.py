import pytest

from tests.support.ledger import add_turn, document, table, words
from tests.support.web import HX
from webapp.agentlib import AgentRun
from webapp.storage.columns import now

PAGES = (
    *("/overview", "/overview/running", "/costs", "/traces", "/generations", "/contexts"),
    *("/tools", "/tools/calls", "/agents", "/agents/shop", "/costs.csv", "/traces.csv"),
    *("/generations.csv", "/contexts.csv", "/tools.csv", "/tools/calls.csv", "/agents.csv"),
)
RECORDS = ("/traces/trace-{}", "/contexts/{}", "/generations/{}", "/generations/{}?view=json")


@pytest.fixture
def others(bob):
    """Bob's rows and ownerless ones. All that is theirs has `hush` or `$7` in it."""
    for owner in (bob, None):
        names = {"agent": "hush", "model": "hush/hush", "used": "hush", "tool": "hush"}
        add_turn(owner, now(), 7 * 10**9, said="hush lamp", status="failed", **names)
        AgentRun.create("HushAgent", owner_id=owner and owner.id, input_prompt="hush")


def test_a_visitor_is_sent_to_sign_in(client_for, others):
    for path in (*PAGES, *(record.format(1) for record in RECORDS)):
        assert client_for(None).get(path).location.startswith("/login")


@pytest.mark.parametrize(
    "query", ["", "user=bob", "user=(none)", "user=2", "q=lamp", "context=1", "totals=1", "by=user"]
)
def test_no_page_shows_another_persons_rows(client, alice, others, query):
    add_turn(alice, now(), said="my lamp")

    for path in PAGES:
        response = client.get(f"{path}?{query}")
        shown = response.text if ".csv" in path else words(response, "/*")
        assert response.status_code == 200
        assert "hush" not in shown and "$7" not in shown and "$14" not in shown, path
    assert len(table(client.get(f"/generations.csv?{query}"))) <= 1


def test_asking_for_someone_else_does_not_tell_whether_they_exist(client, alice, others):
    add_turn(alice)

    for name in ("bob", "nobody"):
        assert table(client.get(f"/generations.csv?user={name}")) == []


@pytest.mark.parametrize("record", RECORDS)
def test_another_persons_record_is_answered_like_a_missing_one(client, others, record):
    missing = client.get(record.format(99), headers=HX)

    for theirs in (1, 2):
        response = client.get(record.format(theirs), headers=HX)
        assert response.status_code == missing.status_code == 404
        assert response.text == missing.text
    assert client.get("/agents/hush").status_code == 404


def test_an_admin_sees_everyone_and_the_ownerless(client_for, admin, others):
    client = client_for(admin)

    assert [row["user"] for row in table(client.get("/generations.csv"))] == ["", "bob"]
    assert [row["user"] for row in table(client.get("/generations.csv?user=(none)"))] == [""]
    assert "No owner 1 0 $7.00" in words(client.get("/costs"), "//*[@id='by-user']")
    for record in RECORDS:
        assert [client.get(record.format(n)).status_code for n in (1, 2)] == [200, 200]


def test_a_shared_trace_id_shows_each_person_their_own_runs(
    client, client_for, database, admin, alice, others
):
    add_turn(alice, said="mine", cost=10**9)
    database.write(lambda c: c.execute(AgentRun.__table__.update(), {"trace_id": "job/7 ü"}))

    [link] = document(client.get("/traces")).xpath("//a[@data-trace]/@href")

    mine = words(client.get(link))
    assert "Cost $1.00" in mine and "mine" in mine and "hush" not in mine
    assert "hush" not in client.get(f"{link}?run=1").text
    assert "Cost $15.00" in words(client_for(admin).get(link))
