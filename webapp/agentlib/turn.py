"""The one tool loop."""

import logging
import time
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from webapp.agentlib import opening, telemetry
from webapp.agentlib.asking import Asker
from webapp.agentlib.base import AgentBase
from webapp.agentlib.errors import (
    EmptyReplyError,
    OutputError,
    RunUnavailableError,
    StepLimitError,
    explain,
)
from webapp.agentlib.events import (
    Event,
    Reply,
    ToolProgress,
    ToolStarted,
    TurnFailed,
    TurnFinished,
    TurnNotice,
    TurnPaused,
    TurnStarted,
)
from webapp.agentlib.heartbeat import heartbeat
from webapp.agentlib.metering import MeteredCall
from webapp.agentlib.output import parse_output
from webapp.agentlib.pausing import paused_state
from webapp.agentlib.plan import Plan
from webapp.agentlib.provenance import Provenance
from webapp.agentlib.stopping import Stopped, StopSignal
from webapp.agentlib.tool_batch import ToolBatch
from webapp.agentlib.tool_calls import Calls, Invocation
from webapp.providers.exchange import Json, Request
from webapp.storage import AgentRun, Approval
from webapp.storage.approvals import close_open_steps
from webapp.storage.cohorts import instructions_digest
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.messages import StoredMessage
from webapp.storage.statements import update_row

log = logging.getLogger(__name__)
_CUT_SHORT = "The reply was cut off at the model's output limit."


class Turn:
    def __init__(
        self, agent: AgentBase, plan: Plan, run: AgentRun | None, stop: StopSignal | None
    ) -> None:
        self.agent, self.plan, self.run = agent, plan, run
        policy = agent.reasoning_policy()
        self.journal = journal = opening.journal_for(agent, plan, run, stop, redact=policy.redact)
        self.provenance = Provenance(agent, plan)
        self.asker = Asker(journal, self.provenance, policy, list(plan.models), self._notice)
        self.asker.purpose, self.asker.files.tools = plan.purpose, agent._file_tools
        self.calls = Calls(agent, journal, plan.tools)
        self.messages: list[Json] = []
        self.steps = plan.steps_taken
        self.notices = {text: text for text in (run and run.notices) or ()}
        self.text = ""
        self.ending: Event | None = None
        self.failure: Exception | None = None
        self.kept: MeteredCall | None = None
        self.began = 0.0
        self.timed = bool(run and run.first_token_ms is not None)

    def stream(self) -> Generator[Event]:
        journal, caller = self.journal, self.journal.caller
        with (
            heartbeat.watching(journal),
            caller.stop.calling(journal.stop.set) if caller else nullcontext(),
        ):
            try:
                with closing(self._work()) as events:
                    for event in events:
                        yield self._seen(event)
                        if self.failure:
                            raise self.failure
                last = self._commit()
            except Stopped:
                last = self._cancel()
            except Exception as error:
                if journal.opening and isinstance(error, RunUnavailableError):
                    raise  # The run is someone else's to end.
                last = self._fail(error)
            except BaseException:  # The caller has left, by closing the stream or by Ctrl-C.
                for event in self._cancel():
                    self._seen(event)
                raise
        seen = map(self._seen, last)
        try:
            yield from seen
        finally:
            list(seen)  # The hooks see the end even if the caller does not stay for it.
        if self.failure:
            raise self.failure

    def _seen(self, event: Event) -> Event:
        try:
            self.agent.on_event(event)
        except Exception as error:  # Raised once the caller has the event, so that none is lost.
            self.failure = self.failure or error
        if caller := self.journal.caller:
            if isinstance(event, ToolStarted):
                caller.report(event.description or event.name, True)
            elif isinstance(event, ToolProgress):
                caller.report(event.text, True)
        return event

    def _work(self) -> Generator[Event]:
        opened = self._open()
        self.messages = opened.messages
        self.journal.announce(TurnStarted(self.journal.trace_id, bool(opened.approvals)))
        if opened.approvals:
            decided = [self.calls.decided(approval, self.messages) for approval in opened.approvals]
            yield from ToolBatch(self.journal, decided).run()
        corrected = False
        while True:
            self._check_limits()
            call = yield from self.asker.ask(self._request())
            self.steps += 1
            self.calls.offered |= self.asker.files.offered
            if invocations := self._keep(call):
                ready = [i for i in invocations if not i.needs_approval]
                yield from ToolBatch(self.journal, ready).run()
                if waiting := [i for i in invocations if i.needs_approval]:
                    return self._pause(waiting)
                continue
            try:
                return self._complete(call)
            except OutputError as error:
                if corrected or call.completion.cut_short or self.steps >= self.agent.max_steps:
                    raise
                corrected = True
                self._notice("output", f"{error}. The model was asked to correct it.")
                self.messages.append({"role": "user", "content": f"{error}. Answer again."})

    def _open(self) -> opening.Opening:
        plan, journal = self.plan, self.journal
        self.began = time.monotonic()  # With `started_at`, or a first token could outlast its turn.
        if self.run and plan.resumes:
            return opening.open_resumed(plan, journal, self.run)
        columns = {
            "status": "running",
            "started_at": now(),
            "trace_id": journal.trace_id,
            "purpose": plan.purpose,
            "input_params": plan.params or None,
            "instructions_digest": instructions_digest(plan.instructions),
            "version_digest": self.provenance.version,
        }
        if self.run:
            return opening.open_queued(plan, journal, self.run, columns)
        return opening.open_new(self.agent, plan, journal, columns)

    def _request(self) -> Request:
        self._take_notices()
        options = self.plan.options
        if self.steps and options.tool_choice != "none":  # Forced each time, it would never end.
            options = replace(options, tool_choice=None)
        return Request(list(self.messages), self.plan.instructions, self.plan.tools, options)

    def _take_notices(self) -> None:
        texts, self.agent._notices = self.agent._notices, ()
        for text in texts:
            self._notice(text, text)

    def _notice(self, topic: str, text: str) -> None:
        """A later notice on the same topic takes the earlier one's place."""
        if text not in self.notices.values():
            self.notices[topic] = text
            self.journal.update_run(notices=list(self.notices.values()))
            self.journal.announce(TurnNotice(text))

    def _check_limits(self) -> None:
        if self.journal.stop.is_set():
            raise Stopped
        if error := self.journal.over_cost():
            raise error
        if self.steps >= (limit := self.agent.max_steps):
            raise StepLimitError(
                f"The agent reached its limit of {limit} steps (max_steps) before it had an "
                "answer. Its results so far are kept, so you can ask it to go on."
            )

    def _keep(self, call: MeteredCall, *, partial: bool = False) -> list[Invocation]:
        """Add a reply to the history, with a row for each of its calls. A broken one has none."""
        self.kept, reply = call, call.completion
        if call.first_output_at and not self.timed:
            self.timed = True
            self.journal.update_run(
                first_token_ms=round((call.first_output_at - self.began) * 1000)
            )
        calls = [] if partial else reply.tool_calls
        if not calls and not reply.text.strip():
            return []
        self.text = reply.text
        message = StoredMessage(role="assistant", content=reply.text)
        if reply.replay and not partial:
            message.replay = {"origin": call.model.dialect.origin, **reply.replay}
        invocations = self.calls.requested(calls, self.messages)
        if calls:
            message["tool_calls"] = [invocation.as_history() for invocation in invocations]
        columns = {
            "generation_id": call.ids["generation"],
            "status": "partial" if partial else "done",
        }
        self.journal.save([(message, columns), *((i.message, i.columns()) for i in invocations)])
        self.messages += [message, *(invocation.message for invocation in invocations)]
        if call.finished:
            call.finished.continues = bool(calls)
        return invocations

    def _reply(self, status: str, output: Any = None) -> Reply[Any]:
        if (call := self.asker.latest) and call is not self.kept and call.finished:
            self._keep(call, partial=True)
        return Reply(status, self.text, output if self.plan.output else self.text)

    def _complete(self, call: MeteredCall) -> None:
        reply = call.completion
        if not reply.text.strip():
            raise EmptyReplyError(
                "The model used up its output limit before it wrote anything. Raise max_tokens."
                if reply.cut_short
                else "The model returned an empty reply. Retry, or rephrase the question."
            )
        output = self.plan.output and parse_output(self.plan.output, reply.text)
        if reply.cut_short:
            self._notice("cut", _CUT_SHORT)
        self._end("complete", TurnFinished(self._reply("complete", output)))

    def _pause(self, waiting: list[Invocation]) -> None:
        journal = self.journal

        def wait(connection: Connection) -> None:
            if isinstance(self.ending, TurnPaused):  # A stop may overtake it before the commit.
                for invocation in waiting:
                    invocation.ask_for_approval(connection)
                state = paused_state(self.agent, self.plan, journal, self.messages, self.steps)
                update_row(connection, AgentRun, journal.run_id, {"paused": state})
                # Read here, since once the pause is committed a failure is not ours to record.
                undecided = Approval.select().where(run_id=journal.run_id, decided_at=None)
                with database().session(connection) as session:
                    self.ending.reply.pending = list(session.scalars(undecided.statement))

        journal.later(wait)
        self._take_notices()
        journal.update_run(status="waiting", lease_expires_at=None, seat_until=None)
        self.ending = TurnPaused(self._reply("waiting"))

    def _cancel(self) -> list[Event]:
        self._end("cancelled", TurnFinished(self._reply("cancelled")))
        return self._commit()

    def _fail(self, error: Exception) -> list[Event]:
        self.failure = error
        kind, message = explain(error)
        if kind == "agent":
            log.error("A turn of %s failed", type(self.agent).__name__, exc_info=error)
        self._reply("failed")
        self._end("failed", TurnFailed(error), error=message, error_kind=kind)
        return self._commit()

    def _end(self, status: str, event: Event, /, **columns: Any) -> None:
        journal, self.ending = self.journal, event
        if status != "complete":
            journal.later(lambda c: close_open_steps(c, journal.run_id, journal.context))
        self._take_notices()
        journal.update_run(status=status, finished_at=now(), output=self.text, **columns)
        journal.update_run(lease_expires_at=None)

    def _commit(self) -> list[Event]:
        events, ending = list(self.journal.commit(last=self.ending)), self.ending
        if isinstance(ending, TurnFinished | TurnPaused):
            ending.reply.run_id = ending.run_id
        if not (isinstance(ending, TurnPaused) or self.journal.caller):
            telemetry.turn_ended(self.journal.run_id)
        return events
