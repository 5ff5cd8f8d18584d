import html
import io
import re
from pathlib import Path

import pytest

from tests.support.evals import case, replay_ended, run_ended, run_set, set_of
from tests.support.files import image, upload
from tests.support.ledger import words
from tests.support.web import HX, SHOP, eventually, settled, write_agent
from webapp.agentlib import AgentRun
from webapp.agentlib.manifest import load
from webapp.agents.publishing import Editor
from webapp.evals.candidates import Candidate
from webapp.evals.replays import queue_replay
from webapp.evals.sets import Case
from webapp.runtime import trials
from webapp.storage import AuditEntry, EvalCase, EvalResult, EvalRun, EvalSet, accounts
from webapp.storage.stored_agents import StoredAgent

QUESTION = 'call find_order {"number": "A1"}\nsay It has <b>shipped</b>.'
CHECK = {"kind": "contains", "value": "shipped"}


@pytest.fixture
def turn(client):
    return settled(client.start_chat(QUESTION))


def text_of(response, status=200):
    assert response.status_code == status, response.text
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


def save(client, turn, **fields):
    return client.submit(f"/turns/{turn.id}/case", **{"set_name": "Orders", **CHECK, **fields})


def test_a_trace_leads_to_a_replay_shown_beside_the_original(client, turn, mock_server):
    assert f"/turns/{turn.id}/replay" in client.get(f"/traces/{turn.trace_id}").text
    assert "You help customers." in text_of(client.get(f"/turns/{turn.id}/replay"))
    started = client.submit(f"/turns/{turn.id}/replay", instructions="You help {{ user }}.")
    run = replay_ended()

    page = client.get(started.location)
    assert page.text.count('"tool-name">find_order') == 2 and text_of(page).count("$0.0003") == 2
    assert "<ins>{{ user }}</ins>" in page.text and "<b>" not in page.text
    assert mock_server.requests[-1]["messages"][0]["content"] == "You help {{ user }}."
    assert f"/replays/{run.id}" in client.get(f"/traces/{run.trace_id}").text
    assert "You help {{ user }}." in client.get(f"/turns/{turn.id}/replay?like={run.id}").text
    assert client.submit(f"/turns/{run.id}/replay").status_code == 422


def test_replays_are_paid_for_and_are_not_traffic(client, turn):
    reports = ("/traces.csv", "/tools.csv")
    before = [client.get(path) for path in reports]
    assert all(page.status_code == 200 for page in before)
    before = [page.text for page in before]
    client.submit(f"/turns/{turn.id}/replay")
    replay_ended()
    assert [client.get(path).text for path in reports] == before
    assert client.get("/generations.csv").text.count(",replay,") == 2


def test_the_current_code_and_a_stored_version_can_each_be_tried(app, client, turn, mock_server):
    write_agent(SHOP.replace("You help customers.", "You help, briefly."))
    app.extensions["runtime"].registry.load()
    later = settled(client.start_chat("Hi"))
    for of, version, sent in (
        (turn, "current", "You help, briefly."),
        (later, turn.version_digest, "You help customers."),
    ):
        assert client.submit(f"/turns/{of.id}/replay", version=version).status_code == 303
        replay_ended()
        assert mock_server.requests[-1]["messages"][0]["content"] == sent


def test_people_pick_from_what_is_on_offer_and_what_they_ran(client, client_for, turn, admin, bob):
    url = f"/turns/{turn.id}/replay"
    refused = client.submit(url, model="openai/gpt-4o", instructions="Kept as typed")
    assert "not one of the models on offer" in text_of(refused, 422) and "Kept as" in refused.text
    assert client.submit(url, version="draft").status_code == 422
    theirs = set_of(bob, case())
    for fields in ({"version": turn.version_digest}, {"model": "gpt-4o"}, {"judge": "gpt-4o"}):
        assert client_for(bob).submit(f"/sets/{theirs.id}/run", **fields).status_code == 422
    assert client_for(admin).submit(url, model="local/some/path").status_code == 422
    assert AgentRun.select().count() == 1

    assert client_for(admin).submit(url, model="openai/gpt-4o").status_code == 303
    run = replay_ended()
    assert (run.model, run.owner_id) == ("openai/gpt-4o", admin.id)
    assert client.get(f"/replays/{run.id}").status_code == 404


def test_a_replay_can_be_stopped_and_one_left_waiting_is_taken_up(client, alice, mock_server):
    mock_server.release("here")
    turn = settled(client.start_chat("hold here"))
    mock_server.gates["here"].clear()
    run_id = queue_replay(turn, Candidate.as_stored(turn.version_digest, "shop"), alice)
    trials.sweep()
    eventually(lambda: len(mock_server.requests) == 2)
    assert "every" in client.get(f"/replays/{run_id}", headers=HX).text
    client.submit(f"/replays/{run_id}/stop")
    assert replay_ended().status == "cancelled"
    client.submit(f"/replays/{run_id}/delete")
    assert [run.id for run in AgentRun.select()] == [turn.id]


def test_files_are_copied_only_for_their_owner(client, client_for, admin, mock_server):
    files = upload(notes_txt=b"The code word is heron.", a_png=image())
    turn = settled(client.start_chat("Read it", files=files))
    for who, is_copied in ((client, True), (client_for(admin), False)):
        who.submit(f"/turns/{turn.id}/replay")
        assert replay_ended().status == "complete"
        save(who, turn)
        for copy in (mock_server.requests[-1], EvalCase.select().last().recording):
            assert ("heron" in str(copy), "data:image/" in str(copy)) == (is_copied, is_copied)


def test_a_case_outlives_its_chat_and_the_dialog_says_so(client, turn, mock_server):
    chat = f"/chats/{turn.context_id}"
    assert "Test cases that were saved" not in client.get(chat).text
    grid = save(client, turn).location
    assert "1 case in Orders" in text_of(client.get(chat))
    client.submit(f"{chat}/delete")

    assert "This will cost about $0.0" in text_of(client.get(f"{grid}/run"))
    client.submit(f"{grid}/run")
    assert run_ended().status == "complete"
    assert "passes 1 of 1 case" in text_of(client.get(grid))
    assert '"customer":"alice"' in mock_server.requests[-1]["messages"][-1]["content"]
    assert "Contains shipped" in text_of(
        client.get(f"{grid}/results/{EvalResult.select().last().id}")
    )
    assert "1 of 1 passed" in text_of(client.get("/sets"))


def test_a_mistake_in_a_check_loses_nothing(client, turn):
    refused = save(client, turn, name="Mine", kind=["rubric", "calls"], value=["Kind", "a {b"])
    assert "Check 2: Write this as JSON" in text_of(refused, 422)
    assert all(typed in refused.text for typed in ('value="Mine"', ">Kind<", ">a {b<"))
    assert "needs 1 to 50 checks" in text_of(save(client, turn, value=""), 422)
    assert EvalSet.select().count() == 0


def test_a_case_can_be_written_edited_and_deleted(client):
    grid = client.submit("/sets", name="By hand", agent="shop").location
    assert "no cases yet" in text_of(client.submit(f"{grid}/run"), 422)
    client.submit(f"{grid}/cases/new", question="One\r\nTwo", **CHECK)
    row = EvalCase.select().last()
    client.submit(
        f"{grid}/cases/{row.id}", name="New", question="One\r\nTwo", known_failure=1, **CHECK
    )
    edited = EvalCase.find(row.id)
    assert (edited.name, edited.known_failure, edited.digest) == ("New", True, row.digest)
    client.submit(f"{grid}/cases/{row.id}/delete")
    client.submit(grid, name="Empty")
    assert re.search("Empty.*No cases yet", text_of(client.get(grid)))


def test_the_grid_says_why_a_case_did_not_pass(client, alice):
    orders = set_of(alice, case({"contains": "<b>"}), case(question="fail 400"))
    for text in ("Be brief.", "Be kind."):
        run_set(orders, Candidate("shop", "Edited", text, text, ["openai/gpt-4o-mini"]))

    page = client.get(f"/sets/{orders.id}")

    assert "0 regressions, 0 fixed. 1 had no result." in words(page, "//*[@id='summary']")
    assert words(page, "//tbody/tr[1]") == "A case Fail Contains <b>: The reply lacks it. Fail"
    assert "asked to fail 400" in words(page, "//tbody/tr[2]")


def test_a_set_moves_to_someone_else_as_a_file(client, client_for, turn, bob):
    exported = client.get(f"{save(client, turn).location}/export.yaml").data
    other = client_for(bob)
    assert other.submit("/sets/import", file=(io.BytesIO(exported), "a.yaml")).status_code == 303
    first, second = EvalCase.select()
    assert Case.of(first) == Case.of(second) and EvalSet.find(second.set_id).owner_id == bob.id
    refused = other.submit("/sets/import", file=(io.BytesIO(b"agent: [shop"), "a.yaml"))
    assert "a.yaml cannot be read. Line 1" in text_of(refused, 422)


def test_every_route_is_closed_to_someone_else(app, client, client_for, turn, bob, admin):
    client.submit(f"/turns/{turn.id}/replay")
    replay, grid = replay_ended(), save(client, turn).location
    client.submit(f"{grid}/run")
    ids = {"turn_id": turn.id, "set_id": EvalSet.select().last().id, "run_id": run_ended().id}
    ids |= {"case_id": EvalCase.select().last().id, "result_id": EvalResult.select().last().id}
    other, own = client_for(bob), set_of(bob, case())
    ours = ("dashboard_sets.", "dashboard_cases.", "dashboard_replays.")
    rules = [r for r in app.url_map.iter_rules() if r.endpoint.startswith(ours) and r.arguments]
    assert len(rules) == 16
    for rule in rules:
        values = ids | ({"run_id": replay.id} if rule.rule.startswith("/replays") else {})
        url = rule.build({name: values[name] for name in rule.arguments})[1]
        # Nor does the id of a set of one's own open what is in another.
        for path in {url, url.replace(grid, f"/sets/{own.id}") if len(rule.arguments) > 1 else url}:
            if "POST" in rule.methods:
                assert other.submit(path, name="x", question="x", **CHECK).status_code == 404, path
            if "GET" in rule.methods:
                assert other.get(path).status_code == 404, path
        if "GET" in rule.methods:
            assert client_for(admin).get(url).status_code == 200, url
            assert client_for(None).get(url).status_code == 302, url

    own_turn = settled(other.start_chat("Hi"))
    assert other.get(f"/turns/{own_turn.id}/replay?like={replay.id}").status_code == 404
    assert save(other, own_turn, set=ids["set_id"]).status_code == 404
    assert save(client_for(admin), turn, set=own.id).status_code == 422
    assert (
        f'{grid}"' not in other.get("/sets").text
        and f'{grid}"' in client_for(admin).get("/sets").text
    )
    assert (EvalCase.select().count(), EvalRun.select().count()) == (2, 1)


def test_an_admins_run_of_a_set_is_not_shown_to_its_owner(client, client_for, alice, admin):
    grid = f"/sets/{set_of(alice, case(question='call refund {}')).id}"
    client_for(admin).submit(f"{grid}/run", version="current")
    assert run_ended().owner_id == admin.id and not Path("refunds").exists()
    assert "/results/" in client_for(admin).get(grid).text
    assert "/results/" not in client.get(grid).text
    assert client.get(f"{grid}/results/{EvalResult.select().last().id}").status_code == 404


def test_a_judged_runs_trace_lists_both_its_runs(client, alice):
    client.submit(f"/sets/{set_of(alice, case({'rubric': 'Kind'})).id}/run", version="current")
    run_ended()
    trace_id = AgentRun.select().last().trace_id
    (link,) = re.findall(r'href="(/traces\?trace=[^"]+)"', client.get(f"/traces/{trace_id}").text)

    assert client.get(html.unescape(link)).text.count("data-trace=") == 2


def test_reading_a_trial_is_a_read_of_the_person_whom_it_quotes(client_for, turn, admin, bob):
    reader = client_for(admin)
    reader.submit(f"/turns/{turn.id}/replay")
    of_turn = replay_ended()
    reader.submit(f"/sets/{set_of(bob, case()).id}/run", version="current")
    run_ended()
    for run in (of_turn, replay_ended()):
        assert reader.get(f"/traces/{run.trace_id}").status_code == 200

    assert [(entry.action, entry.person) for entry in AuditEntry.select().where(kind="read")] == [
        ("Read a trace", "alice"),
        ("Read a test set", "bob"),
        ("Read a replay", "alice"),
        ("Read a replay", "bob"),
    ]


def test_a_grid_fetched_alone_is_audited_too(client_for, alice, admin):
    client_for(admin).get(f"/sets/{set_of(alice, case()).id}", headers=HX)
    assert AuditEntry.select().last().action == "Read a test set"


def test_disabling_someone_stops_their_test_run(client, alice, admin, mock_server):
    test_set = set_of(alice, *[case(question="hold here")] * 12)
    client.submit(f"/sets/{test_set.id}/run", version="current")
    eventually(lambda: len(mock_server.requests) == 4)
    accounts.disable(admin, alice)

    assert (run_ended().status, len(mock_server.requests)) == ("cancelled", 4)


def test_an_unpublished_agent_is_closed_to_replays(app, client, client_for, admin, tmp_path):
    (file := tmp_path / "legal.agent.md").write_text("---\nname: legal\n---\nYou advise.")
    editor = Editor(app.extensions["runtime"].registry, admin)
    editor.publish(agent := StoredAgent.find(editor.create(load(file), None)))
    url = f"/turns/{settled(client.start_chat('Hi', agent='legal')).id}/replay"
    assert client.get(url).status_code == 200
    editor.withdraw(agent.reload())

    assert "not open to you" in text_of(client.submit(url), 422)
    assert client_for(admin).get(url).status_code == 200


def test_a_former_admin_keeps_no_replay_of_someone_elses_words(client_for, turn, admin, alice, bob):
    accounts.set_role(admin, bob, admin=True)
    his = client_for(bob)
    for replayed in (turn, settled(his.start_chat("Mine"))):
        his.submit(f"/turns/{replayed.id}/replay")
        replay_ended()
    for owner, question in ((alice, "Hers"), (bob, "Mine")):
        his.submit(f"/sets/{set_of(owner, case(question=question)).id}/run", version="current")
        run_ended()
    accounts.set_role(admin, bob, admin=False)

    assert [run.input_prompt for run in AgentRun.select().where(owner_id=bob.id)] == ["Mine"] * 3
    assert turn.reload().status == "complete"
