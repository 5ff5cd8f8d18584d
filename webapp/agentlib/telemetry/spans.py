"""A stored turn as OpenTelemetry spans, in the GenAI conventions."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from importlib.metadata import version
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from sqlalchemy import Connection, bindparam, or_, select

from webapp.agentlib.telemetry import content, variable
from webapp.providers.exchange import Json
from webapp.storage import AgentGeneration, AgentRun, LedgerEntry, Span
from webapp.storage.columns import NANO
from webapp.storage.contexts import context_at

# Where the conventions know a provider by another name than ours.
_PROVIDERS = {"azure": "azure.ai.openai", "gemini": "gcp.gemini", "mistral": "mistral_ai"}
_FAILURES = ("failed", "interrupted", "error")
_runs, _spans, _ledger = (model.__table__ for model in (AgentRun, Span, LedgerEntry))
_IN_TURN = or_(_runs.c.id == bindparam("turn"), _runs.c.turn_id == bindparam("turn"))
_RUNS = select(*(c for c in _runs.c if c.name not in ("paused", "partial"))).where(_IN_TURN)
_STEPS = select(_spans).where(_spans.c.run_id.in_(select(_runs.c.id).where(_IN_TURN)))
_ENTRIES = select(_ledger).where(_ledger.c.turn_id == bindparam("turn"))


def otel_trace_id(trace_id: str) -> int:
    """A script may name its trace anything, and OpenTelemetry takes only 16 bytes."""
    if re.fullmatch(r"(?!0{32})[0-9a-fA-F]{32}", digits := trace_id.replace("-", "")):
        return int(digits, 16)
    return int(hashlib.sha256(trace_id.encode()).hexdigest()[:32], 16)


class SpanMaker(SpanProcessor, RandomIdGenerator):
    """It has a provider of its own, so a program's other tracing is left as it is."""

    def __init__(self) -> None:
        ours = Resource({"service.name": "glassdesk", "service.version": version("glassdesk")})
        # `Resource.create` needs a thread pool, which a script that is exiting no longer has.
        resource = ours.merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, id_generator=self, shutdown_on_exit=False)
        provider.add_span_processor(self)
        self.tracer = provider.get_tracer("glassdesk")
        self._made: list[ReadableSpan] = []
        self._trace_id = 0

    def generate_trace_id(self) -> int:
        return self._trace_id

    def on_end(self, span: ReadableSpan) -> None:
        self._made.append(span)

    def of_turn(self, connection: Connection, run_id: int) -> list[ReadableSpan]:
        """Nothing for a nested run, which goes with its turn, or for one that has been deleted."""
        self._made = []
        runs = connection.execute(_RUNS.order_by(_runs.c.id), {"turn": run_id}).all()
        if root := next((run for run in runs if run.id == run_id and not run.turn_id), None):
            self._trace_id = otel_trace_id(root.trace_id)
            header = {"traceparent": str((root.input_params or {}).get("traceparent", ""))}
            outside = TraceContextTextMapPropagator().extract(header, Context())
            _Turn(self, connection, root, runs).agent(root, outside)
        return self._made


class _Turn:
    def __init__(self, maker: SpanMaker, connection: Connection, root: Any, runs: Any) -> None:
        self._tracer, self._connection, self._root = maker.tracer, connection, root
        asked = variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
        self._with_text = asked in ("true", "span_only", "span_and_event")
        self._entries = {e.id: e for e in connection.execute(_ENTRIES, {"turn": root.id})}
        self._steps, self._called = defaultdict(list), defaultdict(list)
        for step in connection.execute(_STEPS.order_by(_spans.c.id), {"turn": root.id}):
            self._steps[step.run_id].append(step)
        for run in runs:
            self._called[run.parent_span_id].append(run)

    @contextmanager
    def _span(
        self,
        name: str,
        parent: Context,
        times: tuple[datetime, datetime],
        status: str,
        error: tuple[str | None, str | None],
        attributes: Json,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Iterator[Context]:
        attributes = attributes | {"glassdesk.status": status}
        if self._root.context_id:
            attributes["gen_ai.conversation.id"] = str(self._root.context_id)
        given = {name: value for name, value in attributes.items() if value is not None}
        start, end = (round(moment.timestamp() * 1e6) * 1000 for moment in times)
        span = self._tracer.start_span(name, parent, kind, given, start_time=start)
        if status in _FAILURES:
            span.set_attribute("error.type", error[0] or status)
            # An error often quotes what was said.
            span.set_status(StatusCode.ERROR, error[1] if self._with_text else None)
        yield set_span_in_context(span, parent)
        span.end(max(start, end))

    def agent(self, run: Any, parent: Context) -> None:
        """It has no usage of its own: backends add up a trace's spans, and would count it twice."""
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": run.agent,
            "gen_ai.agent.version": run.version_digest,
            "user.id": run.owner_id and str(run.owner_id),
            "glassdesk.trace_id": run.trace_id,
            "glassdesk.purpose": run.purpose,
        }
        attributes |= content.of_run(run) if self._with_text else {}
        times = run.started_at or run.created_at, run.finished_at or self._root.finished_at
        name, error = f"invoke_agent {run.agent}", (run.error_kind, run.error)
        context = context_at(self._connection, run.custom_context) if run.custom_context else None
        model = context.generation_model if context else AgentGeneration
        names = ["ledger_id", "request", "finish_reason", "error"]
        names += ["content", "tool_calls"] if self._with_text else []
        wanted = select(*(model.__table__.c[n] for n in names)).filter_by(run_id=run.id)
        generations = {row.ledger_id: row for row in self._connection.execute(wanted)}
        with self._span(name, parent, times, run.status, error, attributes) as inside:
            for step in self._steps[run.id]:
                if step.ledger_id in self._entries:
                    self._chat(step, generations.get(step.ledger_id), model, inside)
                elif not step.by_hand:
                    self._tool(step, inside)

    def _times(self, step: Any) -> tuple[datetime, datetime]:
        if step.duration_ms is None:
            return step.created_at, self._root.finished_at
        return step.created_at, step.created_at + timedelta(milliseconds=step.duration_ms)

    def _chat(self, step: Any, generation: Any, model: Any, parent: Context) -> None:
        entry = self._entries[step.ledger_id]
        options = generation.request["options"] if generation else {}
        reason = generation and generation.finish_reason
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(entry.provider, entry.provider),
            "gen_ai.request.model": entry.model,
            **{
                f"gen_ai.request.{n}": options.get(n)
                for n in ("temperature", "top_p", "max_tokens")
            },
            "gen_ai.response.finish_reasons": [reason] if reason else None,
            "gen_ai.response.time_to_first_chunk": (ms := entry.first_token_ms) and ms / 1000,
            "gen_ai.usage.input_tokens": entry.input_tokens,
            "gen_ai.usage.output_tokens": entry.output_tokens,
            "gen_ai.usage.reasoning.output_tokens": entry.reasoning_tokens,
            "gen_ai.usage.cache_read.input_tokens": entry.cached_tokens,
            "gen_ai.usage.cache_write.input_tokens": entry.cache_write_tokens,
            "glassdesk.cost_usd": None if entry.cost_nano is None else entry.cost_nano / NANO,
            "glassdesk.cost_source": entry.cost_source,
            "glassdesk.purpose": entry.purpose,
        }
        if self._with_text and generation:
            attributes |= content.of_generation(self._connection, generation, model)
        name, error = f"chat {entry.model}", ("provider_error", generation and generation.error)
        times, kind = self._times(step), SpanKind.CLIENT
        with self._span(name, parent, times, entry.status, error, attributes, kind):
            pass

    def _tool(self, step: Any, parent: Context) -> None:
        """A call, or the wait for its approval."""
        attributes: Json = {"gen_ai.tool.name": step.label[:200]}
        operation = "execute_tool" if step.kind == "tool" else step.kind
        if step.kind == "tool":
            attributes |= {
                "gen_ai.operation.name": operation,
                "gen_ai.tool.call.id": step.eid,
                "gen_ai.tool.type": "function",
                "glassdesk.cached": step.cached,
            }
            attributes |= content.of_call(step) if self._with_text else {}
        name, error = f"{operation} {step.label[:200]}", ("tool_error", step.outcome)
        with self._span(name, parent, self._times(step), step.status, error, attributes) as inside:
            for run in self._called[step.id]:
                self.agent(run, inside)
