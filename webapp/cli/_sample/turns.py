"""Plays out one sample turn: its model calls, its tools, and whatever goes wrong."""

import random
from dataclasses import dataclass

from webapp.agentlib.recovery import INTERRUPTED
from webapp.cli._sample.cast import SampleTool, Version
from webapp.cli._sample.rows import MS, SECOND, Tables, document, moment
from webapp.cli._sample.threads import Thread
from webapp.providers import errors
from webapp.providers.exchange import Json, Usage
from webapp.storage.columns import to_nano

# More than the longest turn makes. With less room than this, a turn is one plain call.
MOST_CALLS = 30
_REJECTIONS = (
    *(errors.RateLimitError,) * 4,
    *(errors.UnavailableError,) * 3,
    *(errors.ContextLengthError, errors.QuotaError, errors.RefusalError),
)
_DENIED = "The user denied this call. Do not try it again."


@dataclass(slots=True)
class Stage:
    """What the turns of one transaction share."""

    tables: Tables
    dice: random.Random
    room: int  # Generations still to be made.
    progress: float = 0
    trace_prefix: str = ""


class Turn:
    def __init__(
        self,
        stage: Stage,
        version: Version,
        thread: Thread,
        at: int,
        fillers: dict[str, str],
        outer: Turn | None = None,
        **columns: object,
    ) -> None:
        self.stage, self.version, self.thread, self.at = stage, version, thread, at
        self.fillers, self.outer = fillers, outer
        self.purpose = "reply"
        self.tool: str | None = None
        agent = version.agent
        trace_id = stage.trace_prefix + stage.dice.randbytes(15).hex()
        self.run: Json = stage.tables.runs.add(
            created_at=at,
            started_at=at,
            agent_name=agent.name,
            agent=agent.slug,
            action_name=agent.action,
            model=version.model.name,
            trace_id=outer.run["trace_id"] if outer else trace_id,
            turn_id=outer.run["id"] if outer else None,
            instructions_digest=version.instructions_digest,
            version_digest=version.digest,
            **columns,
        )

    def ask(self, question: str) -> None:
        asked = self.thread.say(self.run, self.at, {"role": "user", "content": question})
        self.run.update(input_prompt=question, question_id=asked["id"])

    def answer(self, text: str, *, plainly: bool = False) -> None:
        dice, agent = self.stage.dice, self.version.agent
        if plainly or (self.stage.room < MOST_CALLS and not self.outer):
            self._reply(text)
            return
        if (luck := dice.random()) < 0.045 and not self.outer:
            rejection = dice.choice(_REJECTIONS)
            error = f"{rejection.summary}. (Sample)"
            gives_up = not rejection.retryable or luck < 0.008
            for attempt in range(3 if gives_up and rejection.retryable else 1):
                self._call("failed", "", error=error)
                self.at += 450 * MS * 2**attempt if rejection.retryable else 0
            if gives_up:
                self._end("failed", "", error=error, error_kind=rejection.kind)
                return
        for likelihood in (agent.uses_tools, 0 if self.outer else 0.25):
            if dice.random() >= likelihood:
                break
            self._use_tools(dice.choices(agent.tools, k=dice.choice((1, 1, 1, 2, 3))))
        if luck < 0.972 or self.outer:
            self._reply(text)
        elif luck < 0.992:
            self._reply(text[: len(text) // 2], "cancelled", stop_requested=True)
        elif luck < 0.995:
            self._reply(text[:20], "interrupted", error=INTERRUPTED, error_kind="crash")
        else:
            error = f"{errors.UnavailableError.summary}: the connection broke. (Sample)"
            self._reply(text[:30], "failed", error=error, error_kind="unavailable")

    def _reply(self, text: str, status: str = "complete", **columns: object) -> None:
        generation = self._call(status, text, error=columns.get("error"))
        self.thread.say(
            self.run,
            self.at,
            {"role": "assistant", "content": text},
            generation_id=generation["id"],
            status="done" if status == "complete" else "partial",
        )
        self._end(status, text, **columns)

    def _end(self, status: str, text: str, **columns: object) -> None:
        self.at += 3 * MS
        self.run.update(status=status, output=text, finished_at=self.at, **columns)

    def _span(self, kind: str, label: str, at: int, ms: int, **columns: object) -> Json:
        return self.stage.tables.spans.add(
            created_at=at,
            run_id=self.run["id"],
            trace_id=self.run["trace_id"],
            kind=kind,
            label=label,
            duration_ms=ms,
            **columns,
        )

    def _usage(self, text: str) -> Usage:
        chance, thread, model = self.stage.dice.random, self.thread, self.version.model
        known = thread.tokens // 128 * 128 if thread.tokens >= 1024 and model.rates else 0
        sent = (thread.tokens or 700) + 40 + int(chance() ** 4 * 5000)
        cached = known if chance() < 0.8 else 0
        written = sent - cached if model.provider == "anthropic" and sent >= 1024 else 0
        thought = int(chance() ** 2 * 700) if model.thinks else 0
        said = 20 + len(text) // 4 + int(chance() ** 3 * len(text) * 4)
        thread.tokens = sent + said
        return Usage(sent, said + thought, cached, written, thought)

    def _call(
        self, status: str, text: str, calls: list[Json] | None = None, error: object = None
    ) -> Json:
        stage, run, version, model = self.stage, self.run, self.version, self.version.model
        stage.room -= 1
        self.at += 4 * MS
        answered, complete = bool(text or calls), status == "complete"
        usage = self._usage(text) if answered else Usage()
        if answered and not complete:  # No usage arrives, so nothing is known to be cached.
            usage = Usage(usage.input_tokens, len(text) // 4 + 1)
        wait = int(model.wait_ms * min(stage.dice.lognormvariate(0, 0.5), 8))
        ms = wait + int(usage.output_tokens * model.token_ms)
        cost = to_nano(model.rates.cost(usage)) if model.rates else None if answered else 0
        source = "estimated" if answered and not complete else "computed"
        source = "unknown" if cost is None else source
        shared = {
            "created_at": self.at,
            "run_id": run["id"],
            "trace_id": run["trace_id"],
            "provider": model.provider,
            "model": model.model,
            "purpose": self.purpose,
            "status": status,
            "duration_ms": ms,
            "input_tokens": usage.input_tokens,
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
            "reasoning_tokens": usage.reasoning_tokens,
        }
        turn = self.outer.run if self.outer else run
        entry = stage.tables.ledger.add(
            **shared,
            **model.rate_columns,
            owner_id=run["owner_id"],
            context_id=turn["context_id"],
            turn_id=turn["id"],
            agent=run["agent"],
            version=version.digest,
            tool=self.tool,
            first_token_ms=wait if text else None,
            cost_nano=cost,
            cost_source=source,
            usage_estimated=answered and not complete,
        )
        for total in (run, turn) if self.outer else (run,):
            total["input_tokens"] += usage.input_tokens
            total["output_tokens"] += usage.output_tokens
            total["cost_nano"] += cost or 0
            total["generation_count"] += 1
            total["unpriced_count"] += source == "unknown"
            total["estimated_count"] += source == "estimated"
        if text and run["first_token_ms"] is None:
            run["first_token_ms"] = (self.at - run["started_at"]) // MS + wait
        finish = ("tool_calls" if calls else "stop") if complete else None
        stamp = {"trace_id": run["trace_id"], "timestamp": f"{moment(self.at).isoformat()[:19]}Z"}
        generation = stage.tables.generations.add(
            **shared,
            context_id=self.thread.context_id,
            ledger_id=entry["id"],
            finish_reason=finish,
            error=error,
            provenance=document(version.provenance | stamp),
            request=document(version.request | {"messages": self.thread.references()}),
            tool_calls=calls and document([{"id": c["id"], **c["function"]} for c in calls]),
            content=text,
            raw_response=_response(entry, text, calls, finish) if answered else None,
        )
        self._span(
            *("model", model.name, self.at, ms),
            eid=f"generation-{entry['id']}",
            status={"complete": "done", "failed": "error"}.get(status, "cancelled"),
            ledger_id=entry["id"],
            outcome=error or finish,
        )
        self.at += ms * MS
        return generation

    def _use_tools(self, tools: list[SampleTool]) -> None:
        dice = self.stage.dice
        tools = [tool for n, tool in enumerate(tools) if not (tool.approval and n)]
        calls: list[Json] = []
        for tool in tools:
            arguments = document({tool.argument: tool.value.format_map(self.fillers)})
            function = {"name": tool.name, "arguments": arguments}
            call_id = f"call_{dice.randbytes(8).hex()}"
            calls.append({"id": call_id, "type": "function", "function": function})
        generation = self._call("complete", "", calls)
        asking = {"role": "assistant", "content": "", "tool_calls": calls}
        self.thread.say(self.run, self.at, asking, generation_id=generation["id"])
        self.at = max(self._run_tool(tool, call) for tool, call in zip(tools, calls, strict=True))

    def _run_tool(self, tool: SampleTool, call: Json) -> int:
        """Return when it ended."""
        dice, arguments, at = self.stage.dice, call["function"]["arguments"], self.at + MS
        about = {"description": tool.status.format_map(self.fillers)}
        described = {"attributes": document(about), "detail": arguments}
        asked, allowed = None, True
        if tool.approval:
            asked, allowed = self._approval(tool, call, described)
            at += asked["duration_ms"] * MS
        cached = dice.random() < tool.cached
        ms = 1 if cached else 1 + int(tool.ms * min(dice.lognormvariate(0, 0.7), 10))
        span = self._span("tool", tool.name, at, ms, eid=call["id"], cached=cached, **described)
        status, result = "done", document({"result": tool.result.format_map(self.fillers)})
        if tool.agent:
            version = tool.agent.version_at(self.stage.progress)
            place = {"owner_id": self.run["owner_id"], "parent_span_id": span["id"]}
            thread = Thread(self.stage.tables)
            inner = Turn(self.stage, version, thread, at + MS, self.fillers, self, **place)
            inner.tool = tool.name
            question, result = (text.format_map(self.fillers) for text in tool.agent.exchanges[0])
            inner.ask(question)
            inner.answer(result)
            ms = (inner.at - at) // MS + 1
        elif not allowed:
            status, result, ms = "denied", document({"error": _DENIED}), 0
        elif not cached and dice.random() < tool.fails:
            status, result = "error", document({"error": tool.error.format_map(self.fillers)})
        message = self.thread.say(
            self.run,
            self.at,
            {"role": "tool", "tool_call_id": call["id"], "content": result},
            status=status,
            tool_name=tool.name,
            tool_arguments=arguments,
            duration_ms=ms,
            details=document(about | {"started_at": at / SECOND, "cached": cached}),
        )
        span.update(status=status, duration_ms=ms, outcome=result, message_id=message["id"])
        if asked:
            asked["message_id"] = message["id"]
        return at + ms * MS

    def _approval(self, tool: SampleTool, call: Json, described: Json) -> tuple[Json, bool]:
        waited, allowed = self.stage.dice.randrange(2000, 40_000), self.stage.dice.random() < 0.85
        span = self._span(
            *("approval", tool.name, self.at, waited),
            eid=f"approval-{call['id']}",
            status="done" if allowed else "denied",
            outcome="Allowed" if allowed else "Denied",
            **described,
        )
        self.stage.tables.approvals.add(
            created_at=self.at,
            run_id=self.run["id"],
            span_id=span["id"],
            call_id=call["id"],
            name=tool.name,
            arguments=described["detail"],
            allowed=allowed,
            decided_at=self.at + waited * MS,
            decided_by=self.run["owner_id"],
        )
        return span, allowed


def _response(entry: Json, text: str, calls: list[Json] | None, finish: str | None) -> str:
    message: Json = {"role": "assistant", "content": text}
    if calls:
        message["tool_calls"] = calls
    choice = {"index": 0, "message": message, "finish_reason": finish}
    response = {"id": f"sample-{entry['id']}", "model": entry["model"], "choices": [choice]}
    if finish:
        response["usage"] = {
            "prompt_tokens": entry["input_tokens"],
            "completion_tokens": entry["output_tokens"],
            "prompt_tokens_details": {"cached_tokens": entry["cached_tokens"]},
        }
    return document(response)
