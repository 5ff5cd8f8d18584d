"""The default agent."""

from typing import Annotated

from webapp.agentlib import ChatAgent, ToolResult, has_memory, tool, tool_description
from webapp.agents.tools import calculator, clock


class AssistantAgent(ChatAgent):
    """Answers questions, with a calculator, a clock and notes about you."""

    instructions = (
        "You are a helpful assistant. Use the calculator for arithmetic, and the clock for the "
        "date or the time. Answer briefly, in Markdown."
    )
    starters = (
        "What is 1234 * 5678?",
        "What time is it in Tokyo?",
        "Remember that I prefer metric units.",
    )
    memory = has_memory()

    @tool
    @tool_description(lambda args: f"Calculating {args['expression']}...")
    def calculate(self, expression: Annotated[str, "Such as (2 + 3) * sqrt(16)"]) -> ToolResult:
        """Work out an arithmetic expression exactly. Angles are radians unless written as 30°."""
        return calculator.calculate(expression)

    @tool
    @tool_description(lambda args: f"Checking the time in {args['zone']}...")
    def current_time(
        self, zone: Annotated[str, "A time zone or a city, such as Asia/Tokyo"] = "UTC"
    ) -> ToolResult:
        """Get the current date and time in a place."""
        return clock.current_time(zone)
