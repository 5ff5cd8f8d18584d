"""`StreamsToolUpdates`: says what a tool is doing while it does it."""

import logging

from webapp.agentlib.base import AgentBase
from webapp.agentlib.environment import environment
from webapp.agentlib.events import Event, ToolProgress, ToolStarted
from webapp.agentlib.running import running_call
from webapp.agentlib.tool_schemas import Tool
from webapp.providers.exchange import Json
from webapp.storage.columns import now

log = logging.getLogger(__name__)


class StreamsToolUpdates(AgentBase):
    """With a `stream_id`, each description and line of progress is also broadcast."""

    stream_id: str | None = None

    def progress(self, text: str) -> None:
        """Report on the running tool. Outside a tool it does nothing."""
        if call := running_call.get():
            call.report(str(text), False)

    @property
    def stopping(self) -> bool:
        """Whether the running tool has been given up on. A long one should look, and return."""
        call = running_call.get()
        return call is not None and call.stop.is_set()

    def describe_call(self, tool: Tool, arguments: Json) -> str | None:
        return tool.marks.describe(tool.name, arguments)

    def on_event(self, event: Event) -> None:
        super().on_event(event)
        if isinstance(event, ToolProgress):
            self._broadcast(event, event.text, progress=True, nested=event.nested)
        elif isinstance(event, ToolStarted) and event.description is not None:
            self._broadcast(event, event.description)

    def _broadcast(self, event: ToolStarted | ToolProgress, text: str, **extra: bool) -> None:
        if not (self.stream_id and environment.broadcast):
            return
        status = {
            "name": event.name,
            "description": text,
            "timestamp": f"{now():%Y-%m-%dT%H:%M:%SZ}",
        }
        payload = {"stream_id": self.stream_id, "turn_id": event.run_id, "seq": event.seq}
        payload |= {"call_id": event.call_id, "tool_status": status, **extra}
        try:
            environment.broadcast(self.stream_id, payload)
        except Exception:
            log.exception("A tool's status could not be broadcast")
