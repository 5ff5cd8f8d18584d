import json

import pytest

from tests.agentlib.samples import RATES, DeskAgent, SupportAgent
from tests.support.ledger import document, table, words
from tests.support.web import eventually, settled, write_agent
from webapp.agentlib import (
    AgentRun,
    ApplicationAgent,
    ChatAgent,
    ContextBase,
    GenerationBase,
    HasContext,
    MessageBase,
    RateLimitError,
    User,
    agent_tool,
    has_context,
)
from webapp.storage import Approval, Base


class ForecastAgent(DeskAgent):
    refund = None


class PlannerAgent(ChatAgent):
    forecast = agent_tool(ForecastAgent.answer)


def last_trace(client):
    run = AgentRun.select().where(turn_id=None).last()
    return document(client.get(f"/traces/{run.trace_id}"))


def steps(page):
    """Each step's kind, depth and name with its marks."""
    return [
        (step.get("data-kind"), int(name.get("data-depth")), words(name, ".").split(" ", 1)[1])
        for step in page.xpath("//details[@class='step']")
        for name in step.xpath(".//*[@data-depth]")
    ]


def test_a_trace_draws_parallel_tools_first_tokens_and_cache_hits(client):
    ask = 'call find_order {"number": "A1"}\ncall find_order {"number": "B2"}\nsay Shipped.'
    chat_id = client.start_chat(ask)
    page = last_trace(client)

    assert [step[0] for step in steps(page)] == ["model", "tool", "tool", "model"]
    assert len(page.xpath("//line[@class='first-token']")) == 1
    assert "Asking the warehouse" in words(page, "//details[@data-kind='tool']")
    assert "Cost $0.0003 2 generations Tokens 2,100" in words(page)
    starts = [float(x[:-1]) for x in page.xpath("//line[@class='sliver']/@x1")]
    assert starts == sorted(starts) and 0 <= starts[0] < starts[-1] <= 100

    client.send(chat_id, 'call find_order {"number": "A1"}')

    assert ("tool", 0, "find_order cached") in steps(last_trace(client))
    [tool] = table(client.get("/tools.csv"))
    assert (tool["name"], tool["count"], tool["cached"]) == ("find_order", "3", "1")
    assert len(table(client.get("/tools/calls.csv?tool=find_order&cached=1"))) == 1


def test_a_nested_agent_is_drawn_under_its_call_and_is_that_tools_cost(client, alice, provider):
    provider.rates = RATES
    provider.call_tool("forecast", message="Oslo?").call_tool("broken")
    provider.reply("Drizzle.").reply("Stay in.")
    PlannerAgent(user=alice).answer("Plans?").generate()

    page = last_trace(client)

    kinds = ["model", "tool", "agent", "model", "tool", "model", "model"]
    assert [step[:2] for step in steps(page)] == list(
        zip(kinds, [0, 0, 1, 2, 2, 2, 0], strict=True)
    )
    assert "Cost $0.08 4 generations" in words(page)
    [paid] = page.xpath("//a[.='4 generations']/@href")
    assert len(table(client.get(paid.replace("?", ".csv?")))) == 4
    tools = {row["name"]: row for row in table(client.get("/tools.csv"))}
    assert (tools["forecast"]["cost_usd"], tools["broken"]["failed"]) == ("0.04", "1")
    for query in ("", "q=drizzle", "q=broken", "tool=broken"):
        assert [row["agent"] for row in table(client.get(f"/traces.csv?{query}"))] == ["planner"]
    [link] = document(client.get("/traces?agent=forecast")).xpath("//@data-trace")
    assert steps(document(client.get(link))) == steps(page)
    assert len(table(client.get("/contexts.csv"))) == 1


def test_a_retry_is_marked_after_the_call_that_failed(client, alice, provider):
    provider.fail_with(RateLimitError("slow down", retry_after=0)).reply("Yes.")
    DeskAgent(user=alice).answer("Well?").generate()

    first, second = steps(last_trace(client))

    assert first[2].endswith("failed") and second[2].endswith("retry")


def test_an_approval_says_who_decided_and_when_and_a_rating_shows(client):
    chat_id = client.start_chat('call refund {"order": "A1"}\nsay Done.')
    run, approval = settled(chat_id), Approval.select().last()
    assert "Approval of refund Waiting for a decision" in steps(last_trace(client))[1][2]
    assert "waiting" in words(client.get("/overview"), "//*[@id='running']")

    turn = f"/chats/{chat_id}/turns/{run.id}"
    client.submit(f"{turn}/approvals/{approval.id}", decision="allow")
    eventually(lambda: run.reload().finished)
    client.submit(f"{turn}/feedback", rating="down")
    client.submit(f"{turn}/feedback", comment="Wrong <order>")

    page = last_trace(client)
    assert "Allowed by alice" in (wait := steps(page)[1][2])
    assert f"{approval.reload().decided_at:%H:%M:%S}" in wait
    assert "Rated bad Wrong <order>" in words(page)
    assert not page.xpath("//*[@data-refresh]")
    assert len(table(client.get("/traces.csv?rating=down"))) == 1


def test_a_scripts_run_shows_the_events_that_it_appended(client, alice):
    run = AgentRun.create("ImportAgent", "load", owner_id=alice.id, input_prompt="rows.csv")
    run.start()
    run.append_event("step", "Parse", eid="p", status="started", detail="9 rows")
    run.append_event("note", "Halfway")
    run.append_event("step", "Parse", eid="p", status="error", detail="Bad row", duration_ms=1500)
    run.append_event("tool", "Never closed", status="started")
    run.complete("Loaded 8")

    page = last_trace(client)

    names = ["Parse step failed", "Halfway note", "Never closed tool"]
    assert [step[2] for step in steps(page)] == names
    for text in ("9 rows", "Bad row", "1.5 s", "rows.csv", "Loaded 8"):
        assert text in words(page)
    assert "rows.csv" in words(client.get("/traces"))
    assert table(client.get("/tools.csv")) == []


def test_a_trace_of_many_runs_is_paged(client, alice):
    for n in range(25):
        AgentRun.create("JobAgent", owner_id=alice.id, trace_id="nightly", input_prompt=f"job {n}")

    page = document(client.get("/traces/nightly"))
    later = document(client.get(page.xpath("//a[starts-with(., 'Later')]/@href")[0]))

    assert [len(p.xpath("//section[starts-with(@id, 'run-')]")) for p in (page, later)] == [20, 5]
    assert "Runs 25" in words(later)


def test_a_scripts_context_is_listed_with_its_transcript(client, alice, provider):
    provider.reply("It **shipped**.")
    SupportAgent(user=alice).answer("Where is it?").generate()

    [link] = document(client.get("/contexts")).xpath("//td[@class='main-cell']//a/@href")

    page = document(client.get(link))
    assert words(page, "//*[@class='prose']//strong") == "shipped"
    assert page.xpath("//article//a[.='Trace']")
    assert "Where is it?" in words(last_trace(client))


def test_each_branch_of_a_context_can_be_read_without_changing_the_chat(client):
    chat_id = client.start_chat("say one")
    first = settled(chat_id)
    client.submit(f"/chats/{chat_id}/messages/{first.leaf_id}/edit", message="say two")
    settled(chat_id)

    page = document(client.get(f"/contexts/{chat_id}"))
    earlier = client.get(page.xpath("//a[.='Branch 1']/@href")[0])

    assert words(page, "//*[@class='prose']") == "two"
    assert "$0.0003" in words(page) and "on 2 branches" in words(page)
    assert words(earlier, "//*[@class='prose']") == "one"
    assert words(client.get(f"/chats/{chat_id}"), "//*[@class='prose']") == "two"


def test_open_chat_leads_to_the_turn_in_view_on_its_own_branch(client):
    first = settled(chat_id := client.start_chat("say one"))
    client.submit(f"/chats/{chat_id}/messages/{first.leaf_id}/edit", message="say two")
    second = settled(chat_id)

    def followed(path):
        [link] = document(client.get(path)).xpath("//a[.='Open chat']/@href")
        address, _, anchor = link.partition("#")
        return words(client.get(address), "//*[@class='prose']"), anchor

    assert followed(f"/traces/{first.trace_id}") == ("one", f"turn-{first.id}")
    assert followed(f"/traces/{second.trace_id}") == ("two", f"turn-{second.id}")
    assert followed(f"/contexts/{chat_id}?branch={first.leaf_id}") == ("one", "")
    assert followed(f"/contexts/{chat_id}") == ("two", "")


def test_a_regenerated_turn_is_found_by_its_question(client):
    chat_id = client.start_chat("about lamps")
    client.submit(f"/chats/{chat_id}/messages/{settled(chat_id).leaf_id}/regenerate")
    settled(chat_id)

    assert len(table(client.get("/traces.csv?q=lamps"))) == 2


def test_a_generation_shows_the_request_as_sent_and_no_key(client, mock_server):
    client.start_chat('call find_order {"number": "A1"}\nsay Shipped.')

    messages, raw = (client.get(f"/generations/2{view}") for view in ("", "?view=json"))

    page = document(raw)
    assert json.loads(page.get_element_by_id("raw-request").text) == mock_server.requests[1]
    assert "Shipped." in page.get_element_by_id("raw-response").text
    roles = document(messages).xpath("//@data-role")
    assert roles == ["instructions", "user", "assistant", "tool", "assistant"]
    assert "sk-test" not in messages.text + raw.text


def test_a_generation_in_an_agents_own_table_is_shown(client, alice, provider, request):
    before = set(Base.metadata.tables)
    request.addfinalizer(
        lambda: [
            Base.metadata.remove(t) for n, t in [*Base.metadata.tables.items()] if n not in before
        ]
    )

    class Hearing(ContextBase):
        pass

    class HearingMessage(MessageBase):
        pass

    class HearingGeneration(GenerationBase):
        pass

    class ClerkAgent(ApplicationAgent, HasContext):
        user: User
        context = has_context(model=Hearing, contextual="user")

    provider.reply("Overruled.")
    ClerkAgent(user=alice).prompt("Objection").generate()

    for shown in (words(client.get("/generations/1")), words(last_trace(client))):
        assert "Objection" in shown and "Overruled." in shown


def test_an_agents_page_has_its_instructions_tools_model_and_usage(client):
    client.start_chat("say hi")

    shown = words(client.get("/agents/shop"))

    for text in ("You help customers.", "As printed on the receipt", "openai/gpt-4o-mini"):
        assert text in shown
    assert "Spend $0.00015" in shown
    assert "no turns" in words(client.get("/agents/assistant"))


@pytest.fixture
def broken_agent():
    write_agent("raise ValueError('no good')", "broken.py")


def test_only_admins_are_told_of_an_agent_that_did_not_load(
    broken_agent, client, client_for, admin
):
    assert "broken.py, line 1" in words(client_for(admin).get("/agents"))
    assert "broken.py" not in client.get("/agents").text
