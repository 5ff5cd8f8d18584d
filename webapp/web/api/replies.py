"""An answer as OpenAI would send it: one JSON object, or a stream of chunks."""

import itertools
import time
from collections.abc import Iterator

from flask import Response
from sqlalchemy import bindparam, func, select

from webapp.providers.exchange import Json
from webapp.providers.text import dump_json
from webapp.storage import LedgerEntry
from webapp.storage.columns import to_dollars
from webapp.storage.database import database
from webapp.web.api.answering import Answer
from webapp.web.api.errors import json_response

# A stream is silent for no longer than this, or a proxy would give up on a slow tool.
KEEP_ALIVE_SECONDS = 10.0
_ledger = LedgerEntry.__table__.c
_SUMMED = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens", "cost_nano")
_TOTALS = select(
    *(func.coalesce(func.sum(_ledger[name]), 0) for name in _SUMMED),
    func.count() - func.count(_ledger.cost_nano),
).where(_ledger.turn_id == bindparam("turn"))


class Reply:
    def __init__(self, answer: Answer, agent: str, context_id: int, trace_id: str) -> None:
        self._answer, self._ids = answer, {"context_id": context_id, "trace_id": trace_id}
        self._head = {"id": f"chatcmpl-{context_id}", "created": int(time.time()), "model": agent}

    def _totals(self) -> tuple[Json, Json]:
        """Usage over every call of the turn, nested agents too, and our own fields."""
        with database().read() as connection:
            row = connection.execute(_TOTALS, {"turn": self._answer.run_id}).one()
        sent, written, cached, thought, cost, unpriced = map(int, row)
        usage = {
            "prompt_tokens": sent,
            "completion_tokens": written,
            "total_tokens": sent + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": thought},
        }
        dollars = None if unpriced else f"{to_dollars(cost):f}"
        return usage, self._ids | {"cost_usd": dollars, "notices": self._answer.notices}

    def whole(self) -> Response:
        answer = self._answer
        text = "".join(answer.pieces())
        if answer.failure:
            return answer.failure.response()
        usage, ours = self._totals()
        message = {"role": "assistant", "content": text, "refusal": None}
        body = {
            "object": "chat.completion",
            "choices": _choices(answer.finish_reason, message=message),
        }
        return json_response(self._head | body | {"usage": usage, "glassdesk": ours})

    def streamed(self, *, with_usage: bool) -> Response:
        """The status is held back until something happens, so that an early failure has its own."""
        answer, began = self._answer, time.monotonic()
        pieces, text = answer.pieces(), ""
        for text in pieces:
            if text or answer.tool_ran or time.monotonic() - began > KEEP_ALIVE_SECONDS:
                break
        else:
            if answer.failure:
                return answer.failure.response()
        events = self._events(itertools.chain([text], pieces), with_usage)
        response = Response(events, mimetype="text/event-stream")
        response.headers["X-Accel-Buffering"] = "no"  # Or nginx would hold the chunks back.
        response.call_on_close(pieces.close)
        return response

    def _events(self, pieces: Iterator[str], with_usage: bool) -> Iterator[bytes]:
        answer, head = self._answer, self._head | {"object": "chat.completion.chunk"}
        head |= {"usage": None} if with_usage else {}
        yield _event(head | {"choices": _choices(None, delta={"role": "assistant", "content": ""})})
        sent = time.monotonic()
        for text in pieces:
            if text:
                yield _event(head | {"choices": _choices(None, delta={"content": text})})
            elif time.monotonic() - sent > KEEP_ALIVE_SECONDS:
                yield b": working\n\n"
            else:
                continue
            sent = time.monotonic()
        if answer.failure:
            yield _event(answer.failure.body())
            return
        usage, ours = self._totals()
        last = _event(
            head | {"choices": _choices(answer.finish_reason, delta={}), "glassdesk": ours}
        )
        counts = _event(head | {"choices": [], "usage": usage}) if with_usage else b""
        yield last + counts + b"data: [DONE]\n\n"


def _choices(finish_reason: str | None, **content: object) -> list[Json]:
    return [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]


def _event(fields: Json) -> bytes:
    return b"data: %b\n\n" % dump_json(fields)
