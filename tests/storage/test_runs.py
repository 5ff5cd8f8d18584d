import hashlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.agentlib.samples import DeskAgent, Document
from webapp.agentlib import AgentRun, codename, instructions_digest
from webapp.storage.cohorts import ADJECTIVES, NOUNS


@pytest.fixture
def run(database):
    return AgentRun.create("ReportAgent", "write", runnable=Document(4), input_prompt="Q3")


def test_a_run_stamps_its_times_as_it_moves(run):
    assert (run.status, run.started_at, run.duration_ms) == ("pending", None, None)
    assert (run.start(), run.start(), run.status, run.finished_at) == (True, False, "running", None)

    assert run.complete("Done.", input_tokens=7, output_tokens=3) is True

    stored = AgentRun.find(run.id)
    assert (stored.status, stored.output, stored.total_tokens) == ("complete", "Done.", 10)
    assert stored.created_at <= stored.started_at <= stored.finished_at


@pytest.mark.parametrize(
    ("end", "status"),
    [
        (AgentRun.complete, "complete"),
        (lambda run: run.fail(ValueError("no")), "failed"),
        (AgentRun.cancel, "cancelled"),
    ],
)
def test_a_finished_run_cannot_be_cancelled_or_ended_again(run, end, status):
    stale = AgentRun.find(run.id)
    assert end(run) is True

    assert (stale.cancel(), stale.complete(), stale.fail("late")) == (False, False, False)
    assert (stale.status, stale.finished_at) == (status, run.finished_at)
    assert stale.error == ("no" if status == "failed" else None)


def test_of_many_threads_that_cancel_one_run_one_succeeds(run):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: run.cancel(), range(24))) == 1


def test_the_duration_runs_on_until_the_run_ends(run):
    run.start()
    run.started_at -= timedelta(minutes=1)
    assert 60_000 <= run.save().duration_ms < 120_000

    run.complete()

    assert run.duration_ms == round((run.finished_at - run.started_at).total_seconds() * 1000)


def test_runs_filter_by_agent_action_status_and_subject(run):
    AgentRun.create("ReportAgent", "review").start()
    AgentRun.create("OtherAgent", "write")

    reports = AgentRun.select().for_agent("ReportAgent")
    assert reports.count() == AgentRun.select().for_agent("report").count() == 2
    assert [found.id for found in reports.for_action("write").with_status("pending")] == [run.id]
    assert reports.with_status("running").first().action_name == "review"
    assert AgentRun.select().for_runnable(Document(4)).count() == 1


def test_events_appended_at_the_same_time_are_all_kept(run):
    def append(number):
        AgentRun.find(run.id).append_event("tool", "fetch", eid=str(number), status="started")
        run.append_event("tool", "fetch", eid=str(number), duration_ms=number)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append, range(40)))

    for number in range(40):
        pair = [(e["status"], e["duration_ms"]) for e in run.events if e["eid"] == str(number)]
        assert pair == [("started", None), ("done", number)]


def test_an_events_detail_is_cut_to_1200_bytes_between_characters(run):
    run.append_event("note", "long", detail="x" + "語" * 2000)

    assert run.events[0]["detail"] == "x" + "語" * 399
    with pytest.raises(ValueError, match="started, done or error"):
        run.append_event("note", "odd", status="finished")


def test_a_turns_steps_read_as_paired_events(alice, provider):
    provider.call_tool("broken").reply("Sorry.")

    events = DeskAgent(user=alice).answer("Go").generate().run.events

    assert [(event["kind"], event["status"]) for event in events] == [
        *[("model", "started"), ("model", "done")],
        *[("tool", "started"), ("tool", "error")],
        *[("model", "started"), ("model", "done")],
    ]
    assert [event["eid"] for event in events[::2]] == [event["eid"] for event in events[1::2]]


def test_a_digest_is_the_start_of_the_sha_256_and_blank_instructions_have_none():
    assert instructions_digest("Be brief.") == hashlib.sha256(b"Be brief.").hexdigest()[:8]
    assert instructions_digest(" \n") is instructions_digest(None) is codename(None) is None


def test_codenames_never_change():
    words = " ".join([*ADJECTIVES, *NOUNS])

    assert (len(set(ADJECTIVES)), len(set(NOUNS))) == (32, 32)
    assert hashlib.sha256(words.encode()).hexdigest()[:8] == "b2dd9603"
    assert [codename(f"{n:08x}") for n in (0, 1, 32, 1024, 2**32 - 1)] == [
        *("amber-alder", "bold-alder", "amber-anchor", "amber-alder", "vivid-willow")
    ]
