"""Puts a candidate through the library's own loop, with a recording in place of every tool."""

import logging
from collections import Counter
from typing import Any

from webapp.agentlib import ApplicationAgent, Prompt, RunUnavailableError, StopSignal
from webapp.agentlib.base import ReasoningPolicy
from webapp.agentlib.errors import explain
from webapp.agentlib.file_tools import file_tool_schemas
from webapp.agentlib.manifest.schemas import output_model
from webapp.agentlib.recovery import end_run
from webapp.agentlib.tool_schemas import Tool
from webapp.evals.candidates import Candidate
from webapp.evals.outcomes import NOT_RECORDED
from webapp.evals.recordings import Recording, same, with_defaults
from webapp.providers.exchange import Json
from webapp.storage import AgentRun

log = logging.getLogger(__name__)
_HOSTED = "Tools that the provider runs were not offered, since they cannot be played back."


class PlaybackAgent(ApplicationAgent):
    """It has no context, no memory and no methods to call, so there is nothing for it to touch."""

    candidate: Candidate
    recording: Recording

    def __post_init__(self) -> None:
        candidate = self.candidate
        vars(self).update(
            slug=candidate.agent,
            max_steps=candidate.max_steps,
            max_cost_per_turn=candidate.max_cost,
        )
        self._repeats: Counter[int] = Counter()

    def reasoning_policy(self) -> ReasoningPolicy:
        return ReasoningPolicy(redact=True)  # The real agent may be one that keeps none.

    def find_tool(self, schema: Json) -> Tool:
        # Looked up as the call is checked, which happens in the model's order, on one thread.
        return Tool(
            schema,
            run=lambda _, found: found["result"],
            check=lambda arguments: {"result": self._recorded(schema, arguments)},
        )

    def _recorded(self, schema: Json, arguments: Json) -> Any:
        """A call that was made several times gets its results in order, and then the last."""
        results, wanted = self.recording.tool_results, with_defaults(arguments, schema)
        places = [
            place
            for place, call in enumerate(results)
            if call.tool == schema["name"] and same(with_defaults(call.arguments, schema), wanted)
        ]
        if not places:
            return NOT_RECORDED.result
        repeat = min(self._repeats[places[0]], len(places) - 1)
        self._repeats[places[0]] += 1
        return results[places[repeat]].result

    def again(self) -> Prompt[Any]:
        plan = self.candidate.plan()
        plan.history, plan.purpose, plan.action = self.recording.messages(), "replay", "replay"
        tools = [tool for tool in plan.tools if tool["type"] == "function"]
        if len(tools) < len(plan.tools):
            self.notify(_HOSTED)
        if self.recording.long_files:
            own = {tool["name"] for tool in tools}
            tools += [tool for tool in file_tool_schemas() if tool["name"] not in own]
        plan.tools = tools
        if (schema := plan.options.output_schema) and schema.get("type") == "object":
            plan.output = output_model("the agent's output", schema)
        return Prompt(self, plan)


def pending_replay(candidate: Candidate, question: str, owner_id: int | None) -> Json:
    """The columns of a run for `play` to take up."""
    return {
        "owner_id": owner_id,
        "purpose": "replay",
        "agent": candidate.agent,
        "agent_name": PlaybackAgent.__name__,
        "action_name": "replay",
        "model": candidate.models[0],
        "input_prompt": question,
    }


def play(
    run: AgentRun, candidate: Candidate, recording: Recording, stop: StopSignal | None = None
) -> None:
    """However it goes, the run's rows say so."""
    try:
        prompt = PlaybackAgent(candidate=candidate, recording=recording).again()
        for _ in prompt.stream(run=run, stop=stop):
            pass
    except RunUnavailableError:
        return  # Another worker has it, or it has been stopped or deleted.
    except Exception as error:
        fail_unstarted(run, error)


def fail_unstarted(run: AgentRun, error: Exception) -> None:
    """A run that had started has stored its own failure, and is left alone."""
    kind, message = explain(error)
    if end_run(run.id, "pending", "failed", error=message, error_kind=kind):
        log.error("Run %s could not start", run.id, exc_info=error)
