import importlib.util
import json
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.api import Collector, asking, bearer
from tests.support.web import REPOSITORY, eventually
from webapp.agentlib import (
    AgentRun,
    ChatAgent,
    ProviderError,
    agent_tool,
    telemetry,
    tool,
)
from webapp.agentlib.recovery import end_run
from webapp.providers.exchange import Usage

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SCRIPT = """
from webapp.agentlib import ChatAgent
class ScriptAgent(ChatAgent): pass
print(ScriptAgent().answer("Hi").generate().text)
"""


class ExpertAgent(ChatAgent):
    """Knows walruses."""

    instructions = "Mention the walrus."


class DeskAgent(ChatAgent):
    temperature = 0.2
    expert = agent_tool(ExpertAgent.answer)

    @tool
    def weigh(self, animal: str) -> str:
        """Weigh an animal."""
        raise ValueError(f"The {animal} is too heavy")

    @tool(approval=True)
    def feed(self) -> str:
        """Feed it."""
        return "Fed"


@pytest.fixture
def collector(database, monkeypatch):
    with Collector() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        yield server
        server.open.set()
        telemetry.close()


@pytest.fixture
def busy_turn(provider, alice):
    def run():
        provider.call_tools(("expert", {"message": "A walrus?"}), ("weigh", {"animal": "walrus"}))
        provider.reply("A walrus.", usage=Usage(30, 7, 10, 5, 2))
        provider.reply("It is a walrus.")
        reply = DeskAgent(user=alice).answer("What is this walrus?").generate()
        telemetry.close()
        return reply.run

    return run


def test_a_turn_is_one_tree_with_a_nested_agent_under_its_tool(collector, busy_turn):
    run = busy_turn()

    names = {span.id: span.name for span in collector.spans}
    assert sorted((names.get(span.parent, ""), span.name) for span in collector.spans) == [
        ("", "invoke_agent desk"),
        ("execute_tool expert", "invoke_agent expert"),
        ("invoke_agent desk", "chat gpt-4o-mini"),
        ("invoke_agent desk", "chat gpt-4o-mini"),
        ("invoke_agent desk", "execute_tool expert"),
        ("invoke_agent desk", "execute_tool weigh"),
        ("invoke_agent expert", "chat gpt-4o-mini"),
    ]
    assert {span.trace for span in collector.spans} == {run.trace_id}
    assert [span.name for span in collector.spans if span.failed] == ["execute_tool weigh"]
    assert collector.spans[0].resource["service.name"] == "glassdesk"


def test_each_token_is_on_exactly_one_span(collector, busy_turn):
    run = busy_turn()

    counts = [span.attributes.get("gen_ai.usage.input_tokens", 0) for span in collector.spans]
    assert sum(counts) == run.input_tokens
    nested = collector.spans[counts.index(30)]
    assert nested.is_client
    assert (
        nested.attributes.items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.conversation.id": str(run.context_id),
            "gen_ai.usage.output_tokens": 7,
            "gen_ai.usage.cache_read.input_tokens": 10,
            "gen_ai.usage.cache_write.input_tokens": 5,
            "gen_ai.usage.reasoning.output_tokens": 2,
        }.items()
    )


def test_nothing_that_was_said_is_sent_unasked(collector, busy_turn, provider, alice):
    provider.fail_with(ProviderError("Cannot say walrus"))
    with pytest.raises(ProviderError):
        DeskAgent(user=alice).answer("walrus").generate()
    busy_turn()

    sent = b"".join(collector.bodies)
    assert b"provider_error" in sent
    assert b"walrus" not in sent
    assert b"alice" not in sent


@pytest.mark.parametrize("value", ["true", "SPAN_ONLY"])
def test_what_was_said_is_sent_when_asked_for(collector, busy_turn, monkeypatch, value):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", value)
    busy_turn()

    last = collector.named("chat gpt-4o-mini")[-1].attributes
    sent, (reply,) = (json.loads(last[f"gen_ai.{way}.messages"]) for way in ("input", "output"))
    kinds = [part["type"] for message in sent for part in message["parts"]]
    assert kinds == ["text", *["tool_call"] * 2, *["tool_call_response"] * 2]
    assert reply["parts"] == [{"type": "text", "content": "It is a walrus."}]
    (call,) = collector.named("execute_tool weigh")
    assert "too heavy" in call.attributes["gen_ai.tool.call.result"]


def test_a_turn_that_waited_is_sent_once_when_it_ends(collector, provider, alice):
    provider.call_tool("feed")
    provider.reply("Done.")
    paused = DeskAgent(user=alice).answer("Feed it").generate()
    telemetry.close()
    assert collector.spans == []

    DeskAgent(user=alice).resume(paused.run_id, {paused.pending[0].id: True}).generate()
    telemetry.close()

    assert [len(collector.named(n)) for n in ("approval feed", "invoke_agent desk")] == [1, 1]


def test_an_interrupted_turn_is_sent_as_a_failure_under_any_trace_id(collector):
    run = AgentRun.create("Nightly", trace_id="import of Monday")
    end_run(run.id, "pending", "interrupted")
    telemetry.close()

    (span,) = collector.spans
    assert (span.failed, span.attributes["glassdesk.trace_id"]) == (True, "import of Monday")


def test_an_api_request_joins_its_callers_trace_and_sampling(collector, app, alice):
    for flags in ("00", "01"):
        headers = bearer(alice) | {"traceparent": f"00-{TRACE}-{PARENT}-{flags}"}
        app.test_client().post("/v1/chat/completions", json=asking(), headers=headers)

    (root,) = eventually(lambda: collector.named("invoke_agent shop"))
    assert (root.trace, root.parent, len(collector.spans)) == (TRACE, PARENT, 2)


def test_turns_go_on_while_the_collector_hangs(collector, provider, alice):
    collector.open.clear()
    for _ in range(3):
        provider.reply("Hello.")
        assert DeskAgent(user=alice).answer("Hi").generate().status == "complete"
        assert collector.asked.wait(10)
    assert collector.spans == []

    collector.open.set()
    eventually(lambda: len(collector.named("invoke_agent desk")) == 3)


def test_a_dead_collector_is_reported_once(collector, busy_turn, monkeypatch, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", address)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.2")

        assert busy_turn().status == "complete"

    assert caplog.text.count("Traces are not reaching the collector") == 1


@pytest.mark.parametrize("setting", ["OTEL_SDK_DISABLED=TRUE", "OTEL_TRACES_EXPORTER=none"])
def test_the_standard_switches_turn_it_off(collector, busy_turn, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    busy_turn()

    assert collector.bodies == []


def test_a_missing_extra_is_named(collector, busy_turn, monkeypatch, caplog, request):
    telemetry._exporter_module.cache_clear()
    request.addfinalizer(telemetry._exporter_module.cache_clear)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)

    assert busy_turn().status == "complete"
    assert caplog.text.count("pip install 'glassdesk[telemetry]'") == 1


def run_script(source):
    Path("script.py").write_text(textwrap.dedent(source))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.once
def test_a_script_sends_its_trace_before_it_exits(collector, mock_server, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "nightly")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")

    assert run_script(SCRIPT) == "Hello.\n"

    (root,) = collector.named("invoke_agent script")
    assert (root.resource["service.name"], collector.headers[0]["x-team"]) == ("nightly", "blue")


@pytest.mark.once
def test_by_default_nothing_connects_to_anything_but_the_provider(alice, mock_server):
    """The hook sees every address that Python looks up or dials, and refuses all but one."""
    printed = run_script(
        f"""
        import json, os, sys, time
        provider, seen = ("127.0.0.1", {mock_server.server_port}), set()

        def watch(event, arguments):
            if event in ("socket.connect", "socket.sendto"):
                where = arguments[1]
            elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
                where = arguments[:2]
            else:
                return
            seen.add("provider" if where == provider else f"{{event}} {{where}}")
            if where != provider:
                raise OSError("not allowed in this test")

        sys.path.append({str(REPOSITORY)!r})
        sys.addaudithook(watch)
        from tests.support.web import Client, session_cookie
        from webapp.agentlib import User
        from webapp.app import create_app

        app = create_app()
        app.test_client_class = Client
        client = app.test_client()
        client.set_cookie("glassdesk", session_cookie(app, User.named("alice")))
        chat = client.start_chat('call calculate {{"expression": "2+2"}}', "assistant")
        for path in ("/", f"/chats/{{chat}}", "/overview", "/costs", "/traces", "/keys"):
            assert client.get(path).status_code == 200, path
        body, key = {asking(model="assistant")!r}, {bearer(alice)!r}
        assert client.post("/v1/chat/completions", json=body, headers=key).status_code == 200
        app.extensions["runtime"].close()
        # Not all of `opentelemetry`: the Redis client imports its metrics wherever it finds them.
        ours = ("opentelemetry.exporter", "opentelemetry.sdk.trace", "prometheus_client")
        loaded = [name for name in sys.modules if name.startswith(ours)]
        print(json.dumps([sorted(seen), loaded]))
    """
    )

    assert json.loads(printed) == [["provider"], []]
