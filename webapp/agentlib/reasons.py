"""`HasReasons`: asks a model to think, and collects what it thought."""

from dataclasses import dataclass
from typing import Self, overload

from webapp.agentlib.base import AgentBase, Declaration, ReasoningPolicy
from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.events import Event, GenerationFinished
from webapp.providers.exchange import Json


@dataclass(frozen=True, slots=True)
class Reason:
    content: str
    tokens: int = 0
    model: str | None = None
    duration_ms: int = 0
    redacted: bool = False  # The provider counted the tokens, and kept the text to itself.


class Reasons(list[Reason]):
    """One agent instance's reasoning, a `Reason` for each call that had any."""

    def add(
        self,
        content: str,
        *,
        tokens: int = 0,
        model: str | None = None,
        duration_ms: int = 0,
        redacted: bool = False,
    ) -> Reason:
        self.append(reason := Reason(content, tokens, model, duration_ms, redacted))
        return reason

    @property
    def last(self) -> Reason | None:
        return self[-1] if self else None

    @property
    def total_tokens(self) -> int:
        return sum(reason.tokens for reason in self)

    @property
    def chain(self) -> str:
        return "\n\n".join(reason.content for reason in self if not reason.redacted)

    @property
    def stats(self) -> Json:
        return {
            "count": len(self),
            "total_tokens": self.total_tokens,
            "total_duration_ms": sum(reason.duration_ms for reason in self),
            "redacted_count": sum(reason.redacted for reason in self),
            "models": list(dict.fromkeys(reason.model for reason in self if reason.model)),
        }


class ReasonsDeclaration(Declaration):
    mixin = "HasReasons"

    def __init__(self, policy: ReasoningPolicy) -> None:
        self.policy = policy

    @overload
    def __get__(self, agent: None, owner: type) -> Self: ...
    @overload
    def __get__(self, agent: HasReasons, owner: type) -> Reasons: ...
    def __get__(self, agent: HasReasons | None, owner: type) -> Self | Reasons:
        if agent is None:
            return self
        reasons: Reasons = vars(agent).setdefault("_reasons", Reasons())
        return reasons


def has_reasons(
    *,
    auto_capture: bool = True,
    persist: bool = False,
    budget_tokens: int | None = None,
    redact_on_persist: bool = False,
) -> ReasonsDeclaration:
    """`auto_capture` asks the model to think. Whatever it sends is collected either way."""
    if budget_tokens is not None and not (isinstance(budget_tokens, int) and budget_tokens > 0):
        raise DeclarationError(
            f"budget_tokens is a whole number above zero, not {budget_tokens!r}."
        )
    return ReasonsDeclaration(
        ReasoningPolicy(auto_capture, budget_tokens, persist, redact_on_persist)
    )


class HasReasons(AgentBase):
    reasons = has_reasons(auto_capture=False)

    def reasoning_policy(self) -> ReasoningPolicy:
        nearest = min(
            self.declarations(ReasonsDeclaration), key=lambda d: type(self).__mro__.index(d.owner)
        )
        return nearest.policy

    def on_event(self, event: Event) -> None:
        super().on_event(event)
        if isinstance(event, GenerationFinished):
            text, tokens = event.completion.reasoning, event.usage.reasoning_tokens
            if text or tokens:
                self.reasons.add(
                    text,
                    tokens=tokens,
                    model=event.model,
                    duration_ms=event.duration_ms,
                    redacted=not text,
                )
