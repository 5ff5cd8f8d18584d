"""Checksums that say whether anything about an agent changed between two calls."""

from dataclasses import asdict, replace
from typing import Any

from webapp.agentlib.base import AgentBase
from webapp.agentlib.plan import Plan
from webapp.providers.exchange import Json
from webapp.providers.text import checksum
from webapp.storage.columns import now

_SETTINGS = (
    *("model", "fallback_models", "instructions", "temperature", "top_p", "max_tokens"),
    *("stop_sequences", "max_steps", "max_cost_per_turn"),
)


class Provenance:
    """Only named settings are read, so a credential on the class never enters a checksum."""

    def __init__(self, agent: AgentBase, plan: Plan) -> None:
        self._agent, self._plan = agent, plan
        self._settings = checksum({name: getattr(type(agent), name) for name in _SETTINGS})
        self.tools_checksum = checksum(plan.tools)
        version = {
            "instructions": plan.template,
            "models": plan.models,
            "settings": asdict(replace(plan.options, tool_choice=None)),
            "max_steps": agent.max_steps,
            "tools": self.tools_checksum,
        }
        self.version = checksum(version)[:16]
        self.blobs: dict[str, Any] = {self.version: version, self.tools_checksum: plan.tools}

    def of_call(self, model: str, trace_id: str, context_state: object) -> Json:
        agent, plan = self._agent, self._plan
        names = [tool.get("name", tool["type"]) for tool in plan.tools]
        record = {
            "agent_class": type(agent).__name__,
            "agent_checksum": self._settings,
            "prompt_checksum": checksum(
                [plan.instructions, model, plan.options.temperature, names]
            ),
            "context_checksum": checksum(context_state) if context_state else None,
            "action_name": plan.action,
            "trace_id": trace_id,
            "timestamp": f"{now():%Y-%m-%dT%H:%M:%SZ}",
        }
        if agent.manifest_fingerprint:
            record["manifest_fingerprint"] = agent.manifest_fingerprint
        return record
