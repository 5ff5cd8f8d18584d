import html
import io
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.agentlib.mcp.servers import HttpShop
from tests.support.web import eventually, settled, write_agent
from webapp.agentlib import AgentRun, Approval, manifest
from webapp.agentlib.mcp.pool import pool
from webapp.agents.registry import Registry
from webapp.cli import main
from webapp.storage import AuditEntry, LedgerEntry, Publication, Span, StoredAgent

FORM = {"name": "guide", "instructions": "You plan walks.", "who": "everyone", "then": "publish"}
URL = "/admin/agents/1"


@pytest.fixture
def root(client_for, admin):
    return client_for(admin)


def save(client, url="/admin/agents", status=303, **fields):
    response = client.submit(url, **FORM | fields)
    assert response.status_code == status, response.text
    return response


def upload(client, text, file_name="x.agent.md", url="/admin/agents/import", **fields):
    data = text.encode() if isinstance(text, str) else text
    return client.submit(url, file=(io.BytesIO(data), file_name), **fields)


def alert(response):
    assert response.status_code in (409, 422)
    return html.unescape(re.search(r'callout danger" role="alert">(.*?)</div>', response.text)[1])


def instructions_for(client, mock_server, agent="guide"):
    client.start_chat("Hi", agent)
    return mock_server.requests[-1]["messages"][0]["content"]


def test_a_published_agent_is_offered_and_answers_as_its_form_says(root, client, mock_server):
    save(
        root,
        name="City Guide",
        title="Walks <b>",
        instructions="You guide {{user.name}}.\r\n---\r\nBe brief.",
        starters="Plan a walk\r\n\r\nno",
        temperature="0,5",
        max_tokens="1,000",
        model="gpt-4o",
    )
    page = client.get("/").text
    assert "Walks &lt;b&gt;" in page and ">Plan a walk<" in page and ">no<" in page
    assert instructions_for(client, mock_server, "city-guide") == "You guide alice.\n---\nBe brief."
    sent = mock_server.requests[-1]
    assert (sent["model"], sent["temperature"]) == ("gpt-4o", 0.5)
    assert 1000 in (sent.get("max_tokens"), sent.get("max_completion_tokens"))


def test_another_process_sees_each_change_and_rebuilds_nothing_between_them(root, alice):
    elsewhere = Registry(Path("agents").resolve())
    assert "guide" not in elsewhere.available_to(alice)
    save(root)
    first = elsewhere.available_to(alice)["guide"]
    save(root, name="other")
    assert elsewhere.available_to(alice)["guide"] is first
    save(root, URL, instructions="Two.")
    assert elsewhere.available_to(alice)["guide"].instructions == "Two."
    root.submit(f"{URL}/unpublish")
    assert "guide" not in elsewhere.available_to(alice)


def test_an_agent_stays_loaded_while_its_provider_is_not_set_up(root, monkeypatch):
    save(root, model="openai/gpt-4o")
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert "guide" in Registry(Path("agents").resolve()).agents


def test_only_admins_can_try_a_draft_and_its_turns_are_not_the_agents(root, client, mock_server):
    save(root)
    trial = save(root, URL, instructions="Draft.", then="try")
    assert re.search(r'value="guide:draft"[^>]* checked', root.get(trial.location).text)
    assert instructions_for(root, mock_server, "guide:draft") == "Draft."
    assert {entry.agent for entry in LedgerEntry.select()} == {"guide:draft"}
    assert instructions_for(client, mock_server) == "You plan walks."
    assert "guide:draft" not in client.get(trial.location).text + root.get("/").text
    assert client.submit("/chats", agent="guide:draft", message="Hi").status_code == 422


def test_every_version_is_kept_and_restoring_one_spares_the_draft(root, client, mock_server):
    for text in ("One.", "Two.", "Two."):
        save(root, URL if Publication.select().count() else "/admin/agents", instructions=text)
    save(root, URL, instructions="Unfinished.", then="save")
    assert "<del>One</del><ins>Two</ins>" in root.get(f"{URL}/versions/2").text
    root.submit(f"{URL}/versions/1/restore")
    assert instructions_for(client, mock_server) == "One."
    assert Publication.select().count() == 2 and "Unfinished." in StoredAgent.find(1).draft
    assert root.submit(f"{URL}/delete").status_code == 422
    root.submit(f"{URL}/unpublish")
    root.submit(f"{URL}/delete")
    assert (StoredAgent.find(1), Publication.select().count()) == (None, 0)
    assert [(entry.actor, entry.action, entry.detail) for entry in AuditEntry.select()] == [
        ("root", "Created an agent", "guide, for everyone"),
        ("root", "Published an agent", "guide, version 1"),
        ("root", "Edited an agent's draft", "guide"),
        ("root", "Published an agent", "guide, version 2"),
        ("root", "Published an agent", "guide, version 2"),
        ("root", "Edited an agent's draft", "guide"),
        ("root", "Restored an agent", "guide, version 1"),
        ("root", "Unpublished an agent", "guide"),
        ("root", "Deleted an agent", "guide"),
    ]


def test_a_person_who_is_not_chosen_cannot_see_or_use_it(root, client_for, alice, bob):
    save(root, who="chosen", people=[alice.id], description="Secret plans")
    other = client_for(bob)
    assert "Secret plans" in client_for(alice).get("/").text
    for path in ("/", "/?agent=guide", "/agents"):
        assert "Secret plans" not in other.get(path).text
    assert other.get("/agents/guide").status_code == 404
    refusal = other.submit("/chats", agent="guide", message="Hi")
    assert refusal.status_code == 422 and "guide" not in refusal.text
    for user, code in ((["--user", "bob"], 1), ([], 1), (["--user", "alice"], 0)):
        assert CliRunner().invoke(main, ["ask", "guide", "Hi", *user]).exit_code == code


def test_losing_access_ends_later_turns_and_one_that_waits(root, client, mock_server):
    save(root, tools=["shop.refund"])
    chat = client.start_chat('call refund {"order": "A1"}', "guide")
    save(root, URL, who="admins", then="save", tools=["shop.refund"])
    assert client.submit(f"/chats/{chat}/turns", message="More").status_code == 409
    approval = Approval.select().first()
    client.submit(
        f"/chats/{chat}/turns/{approval.run_id}/approvals/{approval.id}", decision="allow"
    )
    eventually(lambda: AgentRun.find(approval.run_id).status == "failed")
    assert not Path("refunds").exists()


def test_a_chosen_tool_keeps_its_description_cache_and_approval(root, client, mock_server):
    save(root, tools=["shop.find_order", "shop.refund", "browser.fetch_url"], memory="on")
    chat = client.start_chat('call find_order {"number": "A1"}', "guide")
    offered = {tool["function"]["name"] for tool in mock_server.requests[-1]["tools"]}
    assert offered == {"find_order", "refund", "fetch_url", "save_memory", "recall_memory"}
    assert json.loads(mock_server.requests[-1]["messages"][-1]["content"])["customer"] == "alice"
    assert "Looking up order A1" in client.get(f"/chats/{chat}").text
    client.send(chat, 'call find_order {"number": "A1"}')
    assert [span.cached for span in Span.select().where(kind="tool")] == [False, True]
    run = client.send(chat, 'call refund {"order": "A1"}')
    assert run.status == "waiting" and not Path("refunds").exists()
    client.submit(f"/chats/{chat}/turns/{run.id}/approvals/1", decision="allow")
    eventually(lambda: settled(chat).status == "complete")
    assert Path("refunds").read_text() == "A1\n"


def test_a_server_is_chosen_by_name_and_can_ask_first(root, client, mock_server, request):
    server = HttpShop(Path("diary.txt").absolute())
    request.addfinalizer(server.stop)
    request.addfinalizer(lambda: pool.shut_down(wait=0.1))
    listed = {"memory": {"url": server.url}, "other": {"url": server.url}}
    write_agent(json.dumps({"mcpServers": listed}), "mcp.json")
    assert server.url not in root.get("/admin/agents/new").text
    save(root, servers=["free:memory", ""], memory="on")
    chat = client.start_chat("call memory__search {}", "guide")
    assert mock_server.requests[-1]["messages"][-1]["content"] == "shop ran search"
    assert "other__" not in json.dumps(mock_server.requests[-1]["tools"])
    save(root, URL, servers=["ask:memory"])
    assert client.send(chat, "call memory__search {}").status == "waiting"


def test_a_refused_form_names_the_cause_keeps_the_text_and_stores_nothing(root):
    save(root, name="taken")
    for fields, cause in (
        ({"name": "shop"}, "already an agent named shop"),
        ({"name": "Assistant"}, "already an agent named assistant"),
        ({"name": "taken"}, "already an agent named taken"),
        ({"name": "title"}, "uses the name title"),
        ({"name": "guide:draft"}, "lower-case letter"),
        ({"model": "local/someone/model"}, "not set up"),
        ({"model": "local/models/a.gguf"}, "not set up"),
        ({"model": "ollama/llama3"}, "not set up"),
        ({"tools": ["shop.answer"]}, "no registered tool shop.answer"),
        ({"tools": ["shop.refund", "assistant.refund"]}, "the same name"),
        ({"servers": ["free:unlisted"]}, "no server unlisted"),
        ({"temperature": "warm"}, "must be a number"),
        ({"temperature": "3"}, "from 0 to 2"),
        ({"max_cost_per_turn": "1,000"}, "must be a number"),
        ({"instructions": "Keep me {{city}}"}, "not an input"),
        ({"instructions": "Keep me {{> file}}"}, "artial"),
    ):
        response = save(root, status=422, **{"instructions": "Keep me"} | fields)
        assert cause in alert(response) and "Keep me" in response.text
    assert [agent.slug for agent in StoredAgent.select()] == ["taken"]


def test_instructions_can_read_nothing_of_a_person_but_their_name(root, client, mock_server):
    save(root, instructions="[{{user.password_hash}}{{user.__class__}}]{{json user}}")
    sent = instructions_for(client, mock_server)
    assert sent.startswith("[]") and json.loads(sent[2:]).keys() == {"id", "name"}


def test_a_page_that_missed_a_change_neither_undoes_nor_publishes_it(root):
    save(root, then="save")
    save(root, URL, edition=1, instructions="Theirs.", then="save")
    stale = save(root, URL, 409, edition=1, instructions="Mine.")
    assert "Mine." in stale.text and 'name="edition" value="2"' in stale.text
    assert "Theirs." in StoredAgent.find(1).draft and StoredAgent.find(1).live is None


def test_a_file_that_takes_the_name_later_wins_and_admins_are_told(root, app):
    save(root)
    write_agent("---\nname: guide\n---\nFrom disk.", "guide.agent.md")
    (registry := app.extensions["runtime"].registry).load()
    assert registry.agents["guide"].instructions == "From disk."
    assert "now has its name" in root.get("/admin/agents").text


def test_an_export_imports_as_the_same_agent_and_the_form_keeps_its_other_keys(root):
    text = (
        "---\nname: guide\nowner: walks\nconfig: {top_p: 0.5}\nuses: {tools: [shop.refund]}\n"
        "input: {schema: {city?: string}, default: {city: Oslo}}\n---\nWalk in {{city}}, café."
    )
    assert upload(root, text.replace("\n", "\r\n").encode("utf-16")).status_code == 303
    assert (StoredAgent.find(1).people, StoredAgent.find(1).live) == ([], None)
    save(root, URL, instructions="Walk in {{city}}, café.", tools=["shop.refund"])
    assert manifest.parse(root.get(f"{URL}/export?version=1").text) == manifest.parse(text)
    for format, ending in (("agent.md", "agent.md"), ("dotprompt", "prompt")):
        exported = root.get(f"{URL}/export?format={format}").text
        assert "already an agent" in alert(upload(root, exported, f"guide.{ending}"))
        assert upload(root, exported, f"guide.{ending}", name=format[:3]).status_code == 303
        copy = manifest.parse(StoredAgent.select().last().draft)
        assert (copy.name, copy.extra["uses"]) == (format[:3], {"tools": ["shop.refund"]})
    upload(root, "---\nname: else\n---\nNew.", url=f"{URL}/import")
    assert manifest.parse(StoredAgent.find(1).draft) == manifest.Manifest("guide", "New.")


def test_an_import_sets_aside_what_this_server_lacks_and_says_so(root):
    crew = "one: {role: A, goal: B, backstory: C, llm: groq/x, tools: [scrape]}\n"
    crew += "two: {role: A, goal: B, backstory: C}"
    assert "one, two" in alert(upload(root, crew, "agents.yaml"))
    page = root.get(upload(root, crew, "agents.yaml", name="one").location).text
    assert "does not have: scrape" in page and "not set up: groq/x" in page
    upload(root, "---\ndescription: Explains\n---\nExplain.", "Explain Code.prompt.md")
    assert StoredAgent.select().last().slug == "explain-code"


def test_an_import_can_read_no_file_and_holds_nothing_that_is_slow_to_check(root):
    write_agent('{"name": "secret"}', "tool.json")
    slow = "{type: object, properties: {a: {anyOf: [{type: string, pattern: '(a+)+$'}]}}}"
    loop = "{type: object, properties: {a: {$ref: '#'}}}"
    for keys, cause in (
        ("tools: [{$ref: agents/tool.json}]", "Only a manifest that is a file"),
        (f"input: {{schema: {slow}, default: {{a: {'a' * 50}b}}}}", "pattern is not allowed"),
        (f"output: {{schema: {slow}}}", "pattern is not allowed"),
        (f"output: {{schema: {loop}}}", "$ref is not allowed"),
        (f"input: {{default: {{a: {[1] * 600}}}}}", "500 values"),
        ("uses: {servers: {x: {command: sh}}}", "a list of names"),
        ("x: !!python/name:os.getcwd ''", "tag"),
    ):
        assert cause in alert(upload(root, f"---\nname: x\n{keys}\n---\nHelp."))
    assert "begins with a line of ---" in alert(upload(root, "agents/tool.agent.md"))
    assert "must end in" in alert(upload(root, "x", "agent.py"))
    assert StoredAgent.select().count() == 0


def test_only_admins_reach_any_of_these_pages(app, root, client, client_for):
    save(root)
    before = StoredAgent.find(1).edition
    rules = [r for r in app.url_map.iter_rules() if r.endpoint.startswith("admin_agents.")]
    assert len(rules) > 10
    for rule in rules:
        url = re.sub("<.*?>", "1", rule.rule)
        for other, status in ((client, 403), (client_for(None), 302)):
            response = other.submit(url, **FORM) if "POST" in rule.methods else other.get(url)
            assert response.status_code == status, url
    assert StoredAgent.find(1).edition == before
