"""An agent that answers from the dashboard's reports, as far as the asker may see them."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from webapp.agentlib import ChatAgent, ToolResult, tool, tool_description
from webapp.agents.tools import figures
from webapp.agents.tools.figures import Grouping, Question
from webapp.reports.dashboard.periods import FilterError
from webapp.storage.columns import now

When = Annotated[str, "In the user's words, such as last week, yesterday or March"]
Who = Annotated[str, "me, everyone or a person's name"]
Agent = Annotated[str | None, "Only if the user names one"]
Zone = Annotated[str | None, "Only if the user names one"]


class AnalystAgent(ChatAgent):
    """Answers questions about cost, speed and errors, with links to the dashboard."""

    instructions = (
        "You answer questions about the cost and use of agents here. Get every figure from a "
        "tool, and never work out dates yourself. Answer briefly. Say which period and time zone "
        "the figures cover, and end with the tool's link as [See the figures](link)."
    )
    starters = (
        "What did I spend on each model last week?",
        "Which tools failed this month?",
        "Is the assistant's latest version better?",
    )

    def _report(
        self,
        report: Callable[[Question], ToolResult],
        period: str,
        who: str,
        agent: str | None,
        time_zone: str | None,
    ) -> ToolResult:
        try:
            return report(Question.of(self.user, now(), period, who, agent, time_zone))
        except FilterError as error:
            return {"error": str(error)}

    @tool
    @tool_description(lambda args: f"Adding up costs for {args['period']}...")
    def spending(
        self,
        period: When,
        by: Grouping = "model",
        who: Who = "me",
        agent: Agent = None,
        time_zone: Zone = None,
    ) -> ToolResult:
        """Get the money spent and the tokens used."""
        return self._report(partial(figures.costs, by=by), period, who, agent, time_zone)

    @tool
    @tool_description("Finding the costliest chats...")
    def costliest_chats(self, period: When, who: Who = "me", time_zone: Zone = None) -> ToolResult:
        """List the chats that cost the most."""
        return self._report(figures.costliest_chats, period, who, None, time_zone)

    @tool
    @tool_description(lambda args: f"Counting turns for {args['period']}...")
    def turns(
        self, period: When, who: Who = "me", agent: Agent = None, time_zone: Zone = None
    ) -> ToolResult:
        """Get how many replies agents gave, how long they took, and how many failed."""
        return self._report(figures.turns, period, who, agent, time_zone)

    @tool
    @tool_description(lambda args: f"Counting tool calls for {args['period']}...")
    def tool_calls(
        self, period: When, who: Who = "me", agent: Agent = None, time_zone: Zone = None
    ) -> ToolResult:
        """Get how often each tool was called, how long it took, and how often it failed."""
        return self._report(figures.tools, period, who, agent, time_zone)

    @tool
    @tool_description(lambda args: f"Comparing versions of {args['agent']}...")
    def compare_versions(
        self,
        agent: str,
        old: Annotated[str | None, "Leave both out for the latest two"] = None,
        new: str | None = None,
    ) -> ToolResult:
        """Say whether one version of an agent does better than another."""
        who = "everyone" if self.user and self.user.is_admin else "me"
        return self._report(partial(figures.versions, a=old, b=new), "all time", who, agent, None)
