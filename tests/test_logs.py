import io
import logging

import pytest

from webapp.agentlib import AgentRun, ChatAgent, tool
from webapp.logs import Lines, keep_out_of_logs

log = logging.getLogger("shop")


@pytest.fixture
def written():
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(Lines())
    logging.getLogger().addHandler(handler)
    yield handler.stream.getvalue
    logging.getLogger().removeHandler(handler)


class NoisyAgent(ChatAgent):
    @tool
    def work(self) -> str:
        """Do some work."""
        log.warning("in a tool")
        return "ok"

    def on_event(self, event):
        super().on_event(event)
        log.warning("in a hook")


def test_lines_of_a_turn_and_its_tools_name_the_trace_and_the_callers_do_not(provider, written):
    provider.call_tool("work")
    provider.reply("Done.")

    for _ in NoisyAgent().answer("Go").stream():
        log.warning("in the caller")

    trace = f"trace={AgentRun.select().last().trace_id}"
    assert {line.split(" ", 2)[2] for line in written().splitlines()} == {
        f"{trace} in a tool",
        f"{trace} in a hook",
        "in the caller",
    }


@pytest.mark.parametrize(
    "text",
    [
        "key hunter2-from-the-environment was refused",
        "sent hunter2 in a header",
        "stored hunter2-in-the-database",
        "gd_hunter2hunter2hunter2",
        "Authorization: Bearer hunter2.hunter2.hunter2",
        "postgresql://desk:hunter2@db/desk",
        "postgresql://desk@corp:p@hunter2@db/desk",
        "postgresql://db/desk?user=desk&password=hunter2",
        "Exception on /reset/hunter2hunter2hunter2hunter2 [GET]",
        "GET /search?api_key=hunter2&q=lamp",
    ],
)
def test_secrets_are_hidden_even_in_tracebacks(written, monkeypatch, text):
    monkeypatch.setenv("GROQ_API_KEY", "hunter2-from-the-environment")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "a=b,x-auth=hunter2%20in%20a%20header")
    keep_out_of_logs("hunter2-in-the-database")

    log.error("Failed: %s", text, exc_info=ValueError(text))

    assert "hunter2" not in written()
    assert written().count("[hidden]") == 2
