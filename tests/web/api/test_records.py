import pytest

from tests.support.api import asking
from webapp.storage import AgentContext, AuditEntry

LISTS = ("contexts", "generations", "traces")


@pytest.fixture
def asked(api):
    """The paths of one request of alice's, by kind."""
    body = asking('Where is my walrus?\ncall find_order {"number": "A1"}\nsay At sea.')
    ids = api.post("/v1/chat/completions", json=body).json["glassdesk"]
    return {
        "context": f"/v1/contexts/{ids['context_id']}",
        "trace": f"/v1/traces/{ids['trace_id']}",
        "generation": f"/v1/generations/{api.get('/v1/generations').json['data'][0]['id']}",
    }


def test_every_view_agrees_on_what_a_request_cost(api, asked):
    costs = api.get("/v1/costs").json
    rows = {name: api.get(f"/v1/{name}").json["data"] for name in LISTS}

    assert [row["cost_usd"] for row in rows["generations"]] == ["0.00015"] * 2
    totals = [costs["total"], costs["by"]["agent"]["shop"], *rows["contexts"], *rows["traces"]]
    totals += [api.get(asked[kind]).json["total"] for kind in ("context", "trace")]
    assert {(total["cost_usd"], total["input_tokens"]) for total in totals} == {("0.0003", 2000)}
    assert sum(bar["spend"]["generation_count"] for bar in costs["over_time"]) == 2


@pytest.mark.parametrize(("name", "replies"), [("generations", 2), ("traces", 1)])
def test_lists_are_narrowed_by_purpose(api, asked, name, replies):
    found = [api.get(f"/v1/{name}?purpose={word}").json["data"] for word in ("reply", "title")]

    assert [len(rows) for rows in found] == [replies, 0]


def test_records_hold_what_was_said(api, asked):
    context, trace, generation = (api.get(path).json for path in asked.values())

    assert [m["role"] for m in context["messages"]] == ["user", "assistant", "tool", "assistant"]
    (turn,) = trace["turns"]
    assert [step["kind"] for step in turn["steps"]] == ["model", "tool", "model"]
    assert "shipped" in turn["steps"][1]["text"]["output"]
    assert turn["run"]["output"] == generation["reply"]["content"] == "At sea."
    assert generation["instructions"] == "You help customers."


def test_a_generation_outlives_its_context_without_its_text(api, asked):
    AgentContext.select().last().delete()

    found = api.get(asked["generation"]).json

    assert (found["reply"], found["messages"], found["generation"]["cost_usd"]) == (
        None,
        [],
        "0.00015",
    )


@pytest.mark.parametrize("name", LISTS)
def test_lists_page_by_key_and_take_the_dashboards_filters(api, name):
    for text in ("one", "two walrus", "three", "four", "five"):
        api.post("/v1/chat/completions", json=asking(text))

    first = api.get(f"/v1/{name}?limit=3").json
    api.post("/v1/chat/completions", json=asking("six"))
    second = api.get(f"/v1/{name}?limit=3&after={first['next']}").json

    assert [row["id"] for row in first["data"] + second["data"]] == [5, 4, 3, 2, 1]
    assert second["next"] is None
    assert [row["id"] for row in api.get(f"/v1/{name}?q=walrus").json["data"]] == [2]
    assert api.get(f"/v1/{name}?agent=assistant").json["data"] == []


@pytest.mark.parametrize(
    "query", ["form=2026-01-01", "from=soon", "limit=0", "after=x", "sort=x", "q=a&q=b"]
)
def test_a_bad_query_is_refused(api, query):
    response = api.get(f"/v1/traces?{query}")

    assert (response.status_code, response.json["error"]["type"]) == (400, "invalid_request_error")


def test_someone_else_finds_nothing(api_for, bob, asked):
    theirs = api_for(bob)

    for kind, path in asked.items():
        response = theirs.get(path)
        assert (response.status_code, response.json) == (404, theirs.get(f"/v1/{kind}s/999").json)
    for query in ("", "?user=alice", "?q=walrus"):
        assert [theirs.get(f"/v1/{name}{query}").json["data"] for name in LISTS] == [[]] * 3
        assert theirs.get(f"/v1/costs{query}").json["total"]["generation_count"] == 0


def test_an_admins_reading_is_audited_and_the_owners_is_not(api, api_for, admin, asked):
    reads = AuditEntry.select().where(kind="read")
    for reader, entries in ((api, 0), (api_for(admin), 5)):
        for path in (*asked.values(), "/v1/contexts", "/v1/traces"):
            assert "walrus" in reader.get(path).text
        assert reads.count() == entries

    assert {(entry.actor, entry.person) for entry in reads} == {("root", "alice")}
