"""Rows at chosen times and prices, for tests of the dashboard, and ways to read its pages."""

import csv
import io
from datetime import UTC, datetime, timedelta

import lxml.html

from webapp.storage import AgentContext, AgentMessage, AgentRun, LedgerEntry, Span
from webapp.storage.database import database
from webapp.storage.statements import insert_row

MARCH = datetime(2026, 3, 1, 12, tzinfo=UTC)


def write_turn(connection, owner, at=MARCH, cost=1000, *, said="hello", took=1000, **entry):
    """A chat of one turn with one generation. Returns the ids of the run and of the ledger row."""
    agent, status = entry.pop("agent", "shop"), entry.pop("status", "complete")
    provider, _, model = entry.pop("model", "openai/gpt-4o-mini").partition("/")
    used = entry.pop("used", None)
    whose = {"created_at": at, "owner_id": owner and owner.id, "agent": agent}
    named = whose | {"agent_name": "ShopAgent", "action_name": "answer"}
    chat = named | {"name": "conversation", "title": said, "updated_at": at, "message_count": 1}
    chat_id = insert_row(connection, AgentContext, chat)
    filed = {"context_id": chat_id, "trace_id": f"trace-{chat_id}", "status": status}
    run = {"model": f"{provider}/{model}", "input_prompt": said, "cost_nano": cost or 0}
    run |= {"started_at": at, "finished_at": at + timedelta(milliseconds=took)}
    run |= {"first_token_ms": took // 2, "error_kind": entry.pop("cause", None)}
    run |= {"generation_count": 1, "unpriced_count": int(cost is None)}
    run_id = insert_row(connection, AgentRun, named | filed | run)
    message = {"context_id": chat_id, "seq": 1, "run_id": run_id, "role": "user", "content": said}
    insert_row(connection, AgentMessage, message)
    if used:
        span = {"created_at": at, "run_id": run_id, "trace_id": filed["trace_id"], "kind": "tool"}
        insert_row(connection, Span, span | {"label": used, "status": "done", "duration_ms": took})
    paid = {"turn_id": run_id, "run_id": run_id, "provider": provider, "model": model}
    paid |= {"purpose": "reply", "cost_nano": cost}
    paid |= {"cost_source": "unknown" if cost is None else "computed"}
    return run_id, insert_row(connection, LedgerEntry, whose | filed | paid | entry)


def add_turn(*args, **options):
    return database().write(lambda connection: write_turn(connection, *args, **options))


def document(response):
    assert response.status_code == 200, response.text
    return lxml.html.fromstring(response.text)


def words(response_or_element, path="//*[@id='report']"):
    """The text of the first element at `path`, on one line."""
    is_page = hasattr(response_or_element, "status_code")
    root = document(response_or_element) if is_page else response_or_element
    return " ".join(" ".join(root.xpath(path)[0].itertext()).split())


def table(response):
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.data.decode("utf-8-sig"), newline="")))
