"""What the library raises. Provider failures are in `webapp.providers.errors`."""

from webapp.storage.outages import is_outage


class DeclarationError(Exception):
    """A mistake in how an agent is written. The message names the fix."""


class TurnError(Exception):
    """A turn that could not go on. `kind` is stored on its run."""

    kind = "turn"


class StepLimitError(TurnError):
    kind = "max_steps"


class CostLimitError(TurnError):
    kind = "max_cost"


class BudgetError(TurnError):
    """A budget has no room for the call, which was not made."""

    kind = "budget"
    held_by_others = False  # There may be room again as soon as other calls have ended.


class UnpricedModelError(BudgetError):
    kind = "unpriced"


class EmptyReplyError(TurnError):
    kind = "empty"


class OutputError(TurnError):
    """The reply does not fit the model given as `output`."""

    kind = "output"


class RunUnavailableError(TurnError):
    """The run cannot be taken up: it has moved on, or another turn holds its chat."""

    kind = "busy"


def explain(error: BaseException) -> tuple[str, str]:
    """A failure's kind and its message."""
    if isinstance(kind := getattr(error, "kind", None), str):
        return kind, str(error)
    if is_outage(error):
        return "database", "The database was full or out of reach. What was done so far is kept."
    return "agent", f"The agent's code failed: {type(error).__name__}: {error}"
