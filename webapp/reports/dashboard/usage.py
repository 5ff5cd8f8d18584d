"""Each tool and each agent: how often it ran, how that went, and what it cost."""

from collections.abc import Iterable
from dataclasses import dataclass

from webapp.reports.dashboard.activity import Latency, ToolUse, Turns, tool_use, turns_by_agent
from webapp.reports.dashboard.filters import NONE
from webapp.reports.dashboard.scope import Scope
from webapp.reports.dashboard.spending import Totals, totals_by


@dataclass(frozen=True, slots=True)
class Usage:
    """Deleting a chat takes its turns and calls out of these counts, but not out of `spend`."""

    name: str
    count: int  # An agent's turns, or a tool's calls.
    failed: int
    median_ms: float | None
    p95_ms: float | None
    spend: Totals  # For a tool, that of the model calls that it made.
    cached: int = 0

    @property
    def failure_rate(self) -> float | None:
        return self.failed / self.count if self.count else None

    @property
    def hit_rate(self) -> float | None:
        return self.cached / self.count if self.count else None

    @property
    def cost(self) -> int:
        return self.spend.cost_nano


def tool_usage(scope: Scope) -> list[Usage]:
    used, spent = tool_use(scope), totals_by(scope, "tool")
    found = []
    for name in sorted({*used, *spent} - {NONE}):
        use = used.get(name) or ToolUse(0, 0, 0, Latency())
        times = use.latency.median, use.latency.p95
        found.append(
            Usage(name, use.calls, use.failed, *times, spent.get(name, Totals()), use.cached)
        )
    return found


def agent_usage(scope: Scope, known: Iterable[str] = ()) -> list[Usage]:
    """Those in `known` are listed even if they have not run."""
    ran, spent = turns_by_agent(scope), totals_by(scope, "agent")
    found = []
    for name in sorted({*ran, *spent, *known}):
        turns = ran.get(name) or Turns()
        times = turns.whole.median, turns.whole.p95
        found.append(Usage(name, turns.count, turns.failed, *times, spent.get(name, Totals())))
    return found
