"""What goes to a model and what comes back, whichever API carries it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from webapp.providers.errors import ProviderError

Json = dict[str, Any]


class Message(dict[str, Any]):
    """A Chat Completions message, with what its provider needs back kept out of the keys.

    `replay` holds signatures and reasoning. Its `origin` says who may receive it.
    """

    replay: Json | None = None


@dataclass(frozen=True, slots=True)
class Options:
    """Settings for a call. `None` leaves the choice to the provider."""

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    tool_choice: str | None = None
    output_schema: Json | None = None
    think: bool = False
    thinking_budget: int | None = None


@dataclass(frozen=True, slots=True)
class Request:
    messages: Sequence[Json]
    instructions: str = ""
    tools: Sequence[Json] = ()
    options: Options = Options()


@dataclass(frozen=True, slots=True)
class Usage:
    """Input includes the cached and cache-write tokens, and output the reasoning tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def by_name(self) -> Json:
        return {name: getattr(self, name) for name in self.__match_args__}


@dataclass(slots=True)
class ToolCall:
    """`arguments` is `None` when `raw_arguments` is cut off or is not a JSON object."""

    id: str
    name: str
    arguments: Json | None
    raw_arguments: str
    extra: Json | None = None


@dataclass(slots=True)
class Completion:
    """All that one call returned, which may be a part of a reply and an error."""

    text: str = ""
    reasoning: str = ""
    refusal: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None
    cut_short: bool = False
    usage: Usage | None = None
    reported_cost: Decimal | None = None
    model: str | None = None
    service_tier: str | None = None
    replay: Json = field(default_factory=dict)
    raw: Json = field(default_factory=dict)
    error: ProviderError | None = None

    @property
    def has_output(self) -> bool:
        return bool(self.text or self.reasoning or self.refusal or self.tool_calls)
