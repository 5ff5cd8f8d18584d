import collections

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import bearer
from tests.support.server import glassdesk
from tests.support.web import eventually, settled
from webapp.agentlib import AgentContext, AgentRun
from webapp.reports.metrics import MAX_LABEL_VALUES, OTHER, read_counts

TOKEN = {"Authorization": "Bearer scrape-me-0123"}


@pytest.fixture
def scrape(app):
    """`scrape(name, **labels)` adds up the samples that match."""
    app.extensions["runtime"].settings.metrics_token = "scrape-me-0123"

    def total(name, **labels):
        text = app.test_client().get("/metrics", headers=TOKEN).text
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        named = (s for s in samples if s.name == f"glassdesk_{name}")
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    return total


def test_without_a_token_there_are_no_metrics(client_for, admin):
    assert client_for(admin).get("/metrics", headers=TOKEN).status_code == 404


def test_only_the_token_opens_them(scrape, client_for, admin):
    for headers in ({}, bearer(admin), {"Authorization": "Bearer é"}):
        assert client_for(admin).get("/metrics", headers=headers).status_code == 401
    assert client_for(None).get("/metrics", headers=TOKEN).status_code == 200


def test_a_turn_is_counted_once_when_it_ends_and_for_good(scrape, client, mock_server):
    chat = client.start_chat(
        'call find_order {"number": "1"}\ncall made_up {}\nhold on', wait=False
    )
    eventually(lambda: len(mock_server.requests) == 2)
    assert (scrape("unfinished_turns", status="running"), scrape("turns_total")) == (1, 0)
    assert scrape("generations_total") == 1

    mock_server.release("on")
    settled(chat)
    assert scrape("turns_total", agent="shop", status="complete") == 1
    AgentContext.find(chat).delete()

    assert scrape("turns_total") == scrape("turn_duration_seconds_bucket", le="+Inf") == 1
    assert scrape("tokens_total", model="openai/gpt-4o-mini", kind="input") == 2000
    assert scrape("cost_usd_total", agent="shop") == 0.0003
    assert scrape("first_token_seconds_count") == 1
    assert scrape("tool_calls_total", tool="find_order", status="done") == 1
    assert scrape("tool_calls_total", tool=OTHER, status="error") == 1


def test_a_turn_of_another_process_is_counted(scrape):
    assert scrape("turns_total") == 0

    assert glassdesk("ask", "assistant", "Hi").returncode == 0

    assert scrape("turns_total", agent="assistant") == 1


def test_label_values_are_bounded(scrape):
    for number in range(MAX_LABEL_VALUES + 5):
        AgentRun.create("Job", agent=f'job "{number}"\n').complete()

    assert (scrape("turns_total"), scrape("turns_total", agent=OTHER)) == (MAX_LABEL_VALUES + 5, 5)


def test_a_row_that_is_committed_after_a_later_one_is_still_counted(scrape):
    AgentRun.create("Job", id=2).complete()
    assert scrape("turns_total") == 1

    AgentRun.create("Job", id=1).complete()
    assert scrape("turns_total") == 2


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["start", "complete", "cancel", "scrape"]), max_size=15))
def test_counts_match_the_table_whenever_they_are_read(database, steps):
    for step in steps:
        if step == "start":
            AgentRun.create("Job")
        elif step == "scrape":
            read_counts()
        elif run := AgentRun.select().where(finished_at=None).first():
            getattr(run, step)()

    counted = {status: count for (_, status), count in read_counts().series("turns")}
    assert counted == collections.Counter(run.status for run in AgentRun.select() if run.finished)
