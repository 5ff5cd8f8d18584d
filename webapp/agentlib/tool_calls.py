"""One tool call's rows, from the model's request to its result."""

import itertools
import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from sqlalchemy import Connection

from webapp.agentlib.base import AgentBase
from webapp.agentlib.events import ToolFinished, ToolStarted
from webapp.agentlib.journal import Journal
from webapp.agentlib.json_values import jsonable
from webapp.agentlib.requests import clip_text
from webapp.agentlib.tool_execution import Outcome, failure
from webapp.agentlib.tool_marks import default_description
from webapp.agentlib.tool_schemas import ArgumentError, Tool
from webapp.providers.exchange import Json, ToolCall
from webapp.providers.history import CANCELLED
from webapp.providers.text import clean, dump_json
from webapp.storage import Approval, Span
from webapp.storage.columns import now
from webapp.storage.messages import StoredMessage
from webapp.storage.statements import insert_row, update_row

log = logging.getLogger(__name__)
MAX_STATUS_LINE = 500
_OUTCOME_IN_SPAN = 16_000
_DENIED = failure("The user denied this call. Do not try it again.", "denied")


def status_line(text: str) -> str:
    return clean(text if len(text) <= MAX_STATUS_LINE else text[: MAX_STATUS_LINE - 1] + "…")


@dataclass(eq=False)
class Invocation:
    agent: AgentBase
    journal: Journal
    call: ToolCall
    position: int  # Among all the calls of the turn.
    # Stored before the tool runs, as cancelled, so that a history is whole whenever it is read.
    message: StoredMessage
    tool: Tool | None = None
    arguments: Json = field(default_factory=dict)
    refusal: Outcome | None = None  # The answer, if the tool is not to run.
    needs_approval: bool = False
    description: str | None = None
    progress: list[Json] = field(default_factory=list)
    span_id: int = 0
    started: float = 0

    def prepare(self, offered: dict[str, Json]) -> None:
        """Find the tool and check the arguments."""
        call = self.call
        if not self.message:
            self.message.update(role="tool", tool_call_id=call.id, content=CANCELLED)
        if call.name not in offered:
            known = ", ".join(offered) or "none"
            self.refusal = failure(f"There is no tool {call.name[:100]!r}. The tools are: {known}.")
        elif call.arguments is None:
            self.refusal = failure(
                "The arguments were cut off or were not a JSON object, so the tool did not run."
            )
        else:
            try:
                self.tool = self.agent.find_tool(offered[call.name])
                self.arguments = self.tool.check(call.arguments)
            except ArgumentError as error:
                self.refusal = failure(f"The arguments do not fit: {error}")
            except Exception as error:
                log.exception("Tool %s could not be prepared", call.name)
                self.refusal = failure(f"The tool is not available: {error}")
        if self.tool and not self.refusal:
            self.description = self._describe(self.tool)
            self.needs_approval = self.tool.marks.approval
        if self.needs_approval and self.journal.caller:
            self.refuse(failure("This tool needs approval, which a nested agent cannot ask for."))
        if self.needs_approval and (reason := self.journal.no_approval):
            self.refuse(failure(reason, "denied"))

    def refuse(self, outcome: Outcome) -> None:
        self.refusal, self.needs_approval = self.refusal or outcome, False

    def _describe(self, tool: Tool) -> str | None:
        try:
            text = self.agent.describe_call(tool, self.arguments)
        except Exception:
            log.warning("The description of tool %s raised", tool.name, exc_info=True)
            text = default_description(tool.name, self.arguments)
        return None if text is None else status_line(text)

    def as_history(self) -> Json:
        """Broken arguments replay as none. The generation and the span keep what was written."""
        arguments = dump_json(self.call.arguments or {}).decode()
        function = {"name": self.call.name, "arguments": arguments}
        return {"id": self.call.id, "type": "function", "function": function}

    def columns(self) -> Json:
        details: Json = {
            "description": self.description,
            "started_at": time.time() - self._elapsed(),
        }
        if self.call.arguments is None:
            details["raw_arguments"] = self.call.raw_arguments
        if self.progress:
            details["progress"] = self.progress
        return {
            "status": "waiting" if self.needs_approval else "running",
            "tool_name": self.call.name,
            "tool_arguments": self.call.arguments,
            "details": details,
        }

    def _elapsed(self) -> float:
        return time.monotonic() - self.started if self.started else 0

    def _new_span(self, connection: Connection, kind: str) -> int:
        span = {
            "run_id": self.journal.run_id,
            "trace_id": self.journal.trace_id,
            "kind": kind,
            "label": self.call.name,
            "eid": self.call.id if kind == "tool" else f"{kind}-{self.call.id}",
            "status": "started",
            "message_id": self.message.id or None,
            "attributes": {"description": self.description},
            "detail": self.call.raw_arguments,
        }
        return insert_row(connection, Span, span)

    def ask_for_approval(self, connection: Connection) -> None:
        row = {"run_id": self.journal.run_id, "span_id": self._new_span(connection, "approval")}
        call = {"call_id": self.call.id, "name": self.call.name, "arguments": self.call.arguments}
        insert_row(connection, Approval, row | call)

    def start(self) -> None:
        self.started, was_stored = time.monotonic(), bool(self.message.id)

        def write(connection: Connection) -> None:
            self.span_id = self._new_span(connection, "tool")
            if was_stored:
                self._update_message(connection, self.columns())

        self.journal.later(write)
        call = self.call
        self.journal.announce(ToolStarted(call.id, call.name, call.arguments, self.description))

    def finish(self, outcome: Outcome, seconds: float | None = None) -> None:
        duration = (self._elapsed() if seconds is None else seconds) * 1000
        self.message["content"] = outcome.text
        columns = self.columns()
        columns["details"]["cached"] = outcome.cached
        columns |= {"status": outcome.status, "content": outcome.text}
        columns |= {"duration_ms": round(duration), **self._recorded_by_agent()}
        span = {
            "status": outcome.status,
            "duration_ms": duration,
            "cached": outcome.cached,
            "attributes": {"description": self.description, "progress": self.progress},
            "outcome": clip_text(outcome.text, _OUTCOME_IN_SPAN),
        }

        def write(connection: Connection) -> None:
            self._update_message(connection, columns)
            update_row(connection, Span, self.span_id or self._new_span(connection, "tool"), span)

        self.journal.later(write)
        call = self.call
        self.journal.announce(
            ToolFinished(
                call.id, call.name, outcome.status, outcome.result, round(duration), outcome.cached
            )
        )

    def _update_message(self, connection: Connection, columns: Json) -> None:
        if (context := self.journal.context) and (message := self.message).id:
            update_row(connection, context.message_model, message.id, columns)
            message.remember(message.table, message.id, message.parent_id)

    def _recorded_by_agent(self) -> Json:
        records = self.agent.tool_invocations()
        record = next((r for r in records if r.get("tool_call_id") == self.call.id), None)
        if record is None and self.position < len(records):
            placed = records[self.position]
            record = None if placed.get("tool_call_id") else placed
        columns: Json = {}
        if record and record.get("arguments") is not None:
            columns["tool_arguments"] = jsonable(record["arguments"])
        if record and record.get("duration_ms") is not None:
            columns["duration_ms"] = round(record["duration_ms"])
        return columns


class Calls:
    """Makes the invocations of one turn."""

    def __init__(self, agent: AgentBase, journal: Journal, tools: Sequence[Json]) -> None:
        self._agent, self._journal = agent, journal
        self.offered = {tool["name"]: tool for tool in tools if tool["type"] == "function"}
        self._positions = itertools.count()

    def requested(self, calls: list[ToolCall], history: Sequence[Json]) -> list[Invocation]:
        seen = {message.get("tool_call_id") for message in history} if calls else set()
        invocations = []
        for call in calls:
            # A provider may send no id, or use one again, and results are matched by id.
            if not call.id or call.id in seen:
                call.id = f"call_{secrets.token_hex(8)}"
            seen.add(call.id)
            invocations.append(invocation := self._prepared(call, StoredMessage()))
            if error := self._journal.over_cost():
                invocation.refuse(failure(f"Not run. {error}", "cancelled"))
        return invocations

    def decided(self, approval: Approval, history: Sequence[Json]) -> Invocation:
        arguments = approval.arguments
        call = ToolCall(approval.call_id, approval.name, arguments, dump_json(arguments).decode())
        row = next(m for m in reversed(history) if m.get("tool_call_id") == call.id)
        invocation = self._prepared(call, cast("StoredMessage", row))
        invocation.needs_approval = False
        if not approval.allowed:
            invocation.refusal, invocation.description = _DENIED, None
        return invocation

    def _prepared(self, call: ToolCall, message: StoredMessage) -> Invocation:
        invocation = Invocation(self._agent, self._journal, call, next(self._positions), message)
        invocation.prepare(self.offered)
        return invocation


def close_approval_span(connection: Connection, approval: Approval, status: str, by: str) -> None:
    waited = max(0, (now() - approval.created_at).total_seconds() * 1000)
    columns = {"status": status, "duration_ms": waited, "outcome": by}
    update_row(connection, Span, approval.span_id, columns)
