"""Test agents offline.

with temporary_database(), ScriptedProvider() as provider:
    provider.call_tool("find_order", number="A1").reply("It has shipped.")
    assert ShopAgent().answer("Where is A1?").generate().output == "It has shipped."
"""

import itertools
import json
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self

from webapp.agentlib.environment import environment, open_database
from webapp.providers.catalog import Model, preset_named
from webapp.providers.errors import ProviderError, SetupError
from webapp.providers.exchange import Json, Usage
from webapp.providers.presets import Dialect
from webapp.providers.prices import FREE, Rates
from webapp.providers.transport import Ended, Line
from webapp.storage.database import current

_USAGE = Usage(input_tokens=10, output_tokens=5)


@dataclass(slots=True)
class _Step:
    events: list[Json]
    ended: Ended | None  # None leaves the call hanging until it is stopped.


def _delta(finish_reason: str | None = None, **delta: Any) -> Json:
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def _words(text: str) -> list[Json]:
    return [_delta(content=word) for word in re.findall(r"\s*\S+|\s+", text)]


class ScriptedProvider:
    """Inside a `with` block it answers for every model, with its steps in order.

    `requests` holds the Chat Completions bodies that it was sent. It costs nothing unless it is
    given `rates`.
    """

    def __init__(self, *, rates: Rates = FREE, context_window: int | None = None) -> None:
        self.rates, self.context_window = rates, context_window
        self.requests: list[Json] = []
        self._steps: deque[_Step] = deque()
        self._ids = itertools.count(1)

    def __enter__(self) -> Self:
        self._before, environment.catalog.stand_in = environment.catalog.stand_in, self._model
        return self

    def __exit__(self, *_: object) -> None:
        environment.catalog.stand_in = self._before

    def reply(
        self,
        text: str,
        *,
        calls: list[tuple[str, Json | str]] | None = None,
        reasoning: str = "",
        usage: Usage = _USAGE,
        cost: Decimal | None = None,
        finish_reason: str | None = None,
    ) -> Self:
        """A call's arguments may be a string, to script broken JSON."""
        events = [_delta(reasoning_content=reasoning)] if reasoning else []
        events += _words(text)
        for index, (name, arguments) in enumerate(calls or ()):
            written = arguments if isinstance(arguments, str) else json.dumps(arguments)
            function = {"name": name, "arguments": written}
            call = {"index": index, "id": f"call_{next(self._ids)}", "function": function}
            events.append(_delta(tool_calls=[call]))
        counts = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cached_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "cost": None if cost is None else float(cost),
        }
        events.append(
            _delta(finish_reason or ("tool_calls" if calls else "stop")) | {"usage": counts}
        )
        self._steps.append(_Step(events, Ended()))
        return self

    def call_tool(self, name: str, /, **arguments: Any) -> Self:
        return self.reply("", calls=[(name, arguments)])

    def call_tools(self, *calls: tuple[str, Json | str]) -> Self:
        """Ask for several at once."""
        return self.reply("", calls=list(calls))

    def fail_with(self, error: ProviderError, *, after: str = "") -> Self:
        """Fail at once, or after sending some text."""
        self._steps.append(_Step(_words(after), Ended(error, billable=bool(after))))
        return self

    def hang(self, after: str = "") -> Self:
        """Go silent until the turn is stopped."""
        self._steps.append(_Step(_words(after), None))
        return self

    @property
    def remaining(self) -> int:
        return len(self._steps)

    def _model(self, name: str) -> Model:
        provider, _, model = name.partition("/")
        dialect = Dialect(preset_named(provider), "chat", model, provider)
        return Model(dialect, self, self.rates, self.context_window)

    def send(self, path: str, body: bytes, line: Line) -> None:
        self.requests.append(json.loads(body))
        if not self._steps:
            number = len(self.requests)
            self.fail_with(SetupError(f"The script has no step for request {number}."))
        step = self._steps.popleft()
        for event in step.events:
            line.deliver(f"data: {json.dumps(event)}\n\n".encode())
        if step.ended:
            line.deliver(step.ended)

    def conceal(self, error: ProviderError) -> None:
        """It has no key to hide."""


@contextmanager
def temporary_database() -> Iterator[None]:
    """Use a new, empty database within the block."""
    with tempfile.TemporaryDirectory(prefix="glassdesk-") as directory:
        opened = open_database(f"sqlite:///{directory}/test.db")
        before, current.database = current.database, opened
        try:
            yield
        finally:
            current.database = before
            opened.engine.dispose()
