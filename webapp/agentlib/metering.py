"""The one way to call a model: its rows are committed before the call, and settled after it."""

import itertools
import queue
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sqlalchemy import Connection

from webapp.agentlib.attached import Allowance
from webapp.agentlib.base import ReasoningPolicy
from webapp.agentlib.events import (
    Event,
    GenerationFinished,
    GenerationStarted,
    ReasoningDelta,
    TextDelta,
)
from webapp.agentlib.journal import Journal
from webapp.agentlib.provenance import Provenance
from webapp.agentlib.requests import clipped, describe_request, references
from webapp.agentlib.reservation import Reservation
from webapp.agentlib.token_estimates import request_tokens, with_output_estimated
from webapp.providers.bodies import request_body
from webapp.providers.catalog import Model
from webapp.providers.exchange import Completion, Json, Request, Usage
from webapp.providers.reader import Reader
from webapp.providers.redaction import REDACTED
from webapp.providers.text import checksum, clean, dump_json
from webapp.providers.transport import Ended, Line
from webapp.storage import LedgerEntry, Span
from webapp.storage.blobs import keep_blobs
from webapp.storage.columns import now
from webapp.storage.ledger import Charge
from webapp.storage.runs import refresh_totals
from webapp.storage.statements import insert_row, update_row

_MAY_BE_CHARGED = ("unavailable", "refusal")
_UNBATCHED_SECONDS = 0.02
_UNBATCHED_READS = 50  # With no text by now, it is writing a call, which nobody watches.


@dataclass(eq=False)
class MeteredCall:
    journal: Journal
    provenance: Provenance
    model: Model
    request: Request
    policy: ReasoningPolicy
    purpose: str = "reply"
    clip: int | None = None
    summarises: int | None = None
    files: Allowance | None = None
    previous: MeteredCall | None = None  # An earlier call, whose messages may begin these.
    notice: Callable[[str, str], None] | None = None

    completion: Completion = field(default_factory=Completion)
    finished: GenerationFinished | None = None
    shown = False
    stopped = False
    first_output_at: float | None = None
    # Filled in with the row's id by the commit that stores it.
    ids: dict[str, int] = field(default_factory=dict)

    def run(self) -> Iterator[Event]:
        """Yield deltas. However it ends, the settlement is queued on the journal."""
        journal, model = self.journal, self.model
        self._at = now()
        self._reservation = reservation = Reservation(journal, model, self._at)
        self.request = reservation.capped(self.request)
        sent = replace(self.request, messages=clipped(self.request.messages, self.clip))
        body = dump_json(fields := request_body(sent, model.dialect))
        self._guess = Usage(request_tokens(sent))
        if (warning := reservation.prepare(self._guess.input_tokens, fields)) and self.notice:
            self.notice("budget", warning)
        opening = Charge.of(self._guess, reservation.rates(self._guess), estimated=True)
        journal.announce(GenerationStarted(model.name, self.purpose))
        events = journal.commit(once=lambda connection: self._open(connection, opening))
        if reservation.refusal:
            yield from (event for event in events if not isinstance(event, GenerationStarted))
            raise reservation.refusal

        inbox: queue.SimpleQueue[bytes | Ended | None] = queue.SimpleQueue()
        reader, line = model.reader(sent.options.stop or ()), Line(inbox.put)
        ended: Ended | None = None
        self._started = time.monotonic()
        was_sent = not journal.stop.is_set()

        def stop() -> None:
            inbox.put(None)
            line.hang_up()  # At once, even if our caller is slow to ask for the next event.

        try:
            if was_sent:
                model.transport.send(model.path, body, line)
            with journal.stop.calling(stop):
                yield from events
                for count in itertools.count():
                    if not isinstance(arrived := inbox.get(), bytes):
                        ended = arrived
                        break
                    reader.feed(arrived)
                    if reader.done:
                        break
                    if count == _UNBATCHED_READS:
                        line.batch_after = 0
                    if inbox.empty():
                        yield from self._deltas(reader, line)
        finally:
            self.stopped = stopped = not (ended or reader.done)
            if stopped or reader.completion.error:
                line.hang_up()
            else:
                line.let_go()
            self.completion = reader.finish(ended.error if ended else None, stopped=stopped)
            taken_on = ended is None or ended.billable or self.completion.has_output
            self._settle(billable=was_sent and taken_on)
        if not self.completion.error or self.completion.text:
            yield from self._deltas(reader, line, final=True)

    def _deltas(self, reader: Reader, line: Line, *, final: bool = False) -> Iterator[Event]:
        thought, text = reader.reasoning.take(final=final), reader.text.take(final=final)
        if self.first_output_at is None and (thought or text):
            self.first_output_at = time.monotonic()
            line.batch_after = self.first_output_at + _UNBATCHED_SECONDS
        if self.purpose != "reply":
            return
        if thought:
            self.shown, so_far = True, reader.reasoning.taken
            yield self.journal.live(ReasoningDelta(thought, so_far), reasoning=so_far)
        if text:
            self.shown, so_far = True, reader.text.taken
            yield self.journal.live(TextDelta(text, so_far), text=so_far)

    def _references(self) -> list[Json]:
        messages, redact = self.request.messages, self.journal.redact
        before: Sequence[Json] = self.previous.request.messages if self.previous else ()
        # Messages with no rows of their own would otherwise be stored again at every step.
        repeats = self.previous and self.previous.ids and not self.journal.context
        if self.previous and repeats and list(before) == list(messages[: len(before)]):
            rest = references(messages[len(before) :], redact=redact)
            return [{"request": self.previous.ids["generation"]}, *rest]
        return references(messages, redact=redact)

    def _open(self, connection: Connection, opening: Charge) -> None:
        journal, request, dialect = self.journal, self.request, self.model.dialect
        if not self._reservation.take(connection):
            keep_blobs(connection, self.provenance.blobs)  # The run names its version.
            return
        tools = self.provenance.tools_checksum if request.tools else checksum([])
        instructions = checksum(request.instructions)
        if self.files:  # They may have brought tools that are not in the plan.
            tools = checksum(request.tools)
        if self.files or not self.previous:
            blobs = {instructions: request.instructions, tools: request.tools}
            keep_blobs(connection, self.provenance.blobs | blobs)
        common: Json = {
            "created_at": self._at,
            "run_id": journal.run_id,
            "trace_id": journal.trace_id,
        }
        call = common | {"provider": dialect.preset.name, "model": dialect.model}
        call |= {"purpose": self.purpose, "status": "pending"}
        entry = {
            "owner_id": journal.owner_id,
            "context_id": journal.lineage[-1].filed_under,
            "turn_id": journal.turn_id,
            "agent": journal.agent,
            "version": self.provenance.version,
            "tool": journal.caller and journal.caller.name,
            "reserved_nano": self._reservation.reserved,
        }
        ledger_id = insert_row(connection, LedgerEntry, call | entry | opening.columns())
        generation = {
            "ledger_id": ledger_id,
            "context_id": journal.context and journal.context.id,
            "summarises": self.summarises,
            "provenance": self.provenance.of_call(
                self.model.name, journal.trace_id, journal.context_state
            ),
            "request": describe_request(
                dialect,
                request.options,
                instructions=instructions,
                tools=tools,
                clip=self.clip,
                **({"files": asdict(self.files)} if self.files else {}),
                messages=self._references(),
            ),
        }
        span = {"kind": "model", "label": self.model.name, "status": "started"}
        span |= {"eid": f"generation-{ledger_id}"}
        self.ids = {
            "ledger": ledger_id,
            "generation": insert_row(connection, journal.generation_model, call | generation),
            "span": insert_row(connection, Span, common | span | {"ledger_id": ledger_id}),
        }

    def _charge(self, *, billable: bool) -> Charge:
        reply = self.completion
        error, usage = reply.error, reply.usage
        # A broken connection or a content filter may be charged for. A rejection is not.
        rejected = error and (error.code or error.type or error.kind not in _MAY_BE_CHARGED)
        estimated = False
        if usage is None and (not billable or (rejected and not reply.has_output)):
            usage = Usage()
        elif usage is None or ((error or self.stopped) and not reply.finish_reason):
            # Some providers count as they go, so what they last said may be behind the text.
            usage, estimated = with_output_estimated(usage or self._guess, reply), True
        rates = self._reservation.rates(usage, reply)
        return Charge.of(usage, rates, estimated=estimated, reported=reply.reported_cost)

    def _settle(self, *, billable: bool) -> None:
        journal, reply = self.journal, self.completion
        if reply.error:
            self.model.transport.conceal(reply.error)
        charge = self._charge(billable=billable)
        for turn in journal.lineage:
            turn.spent += charge.cost or 0
        duration = time.monotonic() - self._started
        if self.first_output_at is None and (reply.text or reply.reasoning):
            self.first_output_at = self._started + duration
        first = self.first_output_at and round((self.first_output_at - self._started) * 1000)
        status = "cancelled" if self.stopped else "failed" if reply.error else "complete"
        ending: Json = {"status": status, "duration_ms": round(duration * 1000)}
        error = reply.error and str(reply.error)
        generation = ending | charge.usage.by_name() | self._reasoning(ending["duration_ms"])
        generation |= {
            "finish_reason": reply.finish_reason,
            "error": error,
            "content": reply.text,
            "tool_calls": [
                {"id": call.id, "name": call.name, "arguments": call.raw_arguments}
                for call in reply.tool_calls
            ]
            or None,
            "raw_response": journal.storable(reply.raw) if billable else None,
        }
        span = {
            "status": {"complete": "done", "failed": "error"}.get(status, status),
            "duration_ms": duration * 1000,
            "outcome": error or (reply.finish_reason and clean(reply.finish_reason)),
        }

        def write(connection: Connection) -> None:
            if not self.ids:  # Its chat was deleted first, so it was neither opened nor sent.
                return
            entry = ending | charge.columns() | {"first_token_ms": first}
            update_row(connection, LedgerEntry, self.ids["ledger"], entry)
            update_row(connection, journal.generation_model, self.ids["generation"], generation)
            update_row(connection, Span, self.ids["span"], span)
            refresh_totals(connection, journal.run_id, journal.turn_id)

        if self.ids:  # It has no rows if its run was deleted or given up before it began.
            journal.later(write, always=True)
        self.finished = GenerationFinished(
            self.model.name, self.purpose, reply, charge.usage, charge.cost, ending["duration_ms"]
        )
        journal.announce(self.finished)

    def _reasoning(self, duration_ms: int) -> dict[str, Any]:
        if not (self.policy.persist and self.completion.reasoning):
            return {}
        redact = self.policy.redact
        return {
            "reasoning_content": REDACTED if redact else self.completion.reasoning,
            "reasoning_metadata": {
                "model": self.model.name,
                "duration_ms": duration_ms,
                "redacted": redact,
            },
        }
