import importlib
import itertools
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from sqlalchemy import inspect

from webapp.agentlib import AgentContext, AgentMessage, ChatAgent, ToolProgress, manifest
from webapp.agents.registry import Registry
from webapp.cli import main
from webapp.storage import Base

ROOT = Path(__file__).parents[2]
CONTEXTS = [
    "",
    "--context",
    "--context --context_name conversation --contextual user",
    "--context-name research_session --contextual document",
    "--contextual false",
]
FLAGS = [" ".join(f) for f in itertools.product(CONTEXTS, ["", "--tools"], ["", "--streaming"])]
PARAMETERS = "--parameters query:string:required limit:integer"
EVERY_TYPE = "--parameters a b:number c:bool:required d:array e:object:required f:required"
AWKWARD = 'Says "{{ 1 }}" or {% if %} in C:\\new, and goes on' + " and on" * 9 + ' to a quote: "'


def generate(words, *more, fails=False):
    outcome = CliRunner().invoke(
        main, ["generate", *shlex.split(words), *more], catch_exceptions=False
    )
    assert bool(outcome.exit_code) is fails, outcome.output
    return outcome


@pytest.fixture(autouse=True)
def agents(tmp_path, monkeypatch):
    """The agents directory. What a test imports from it is forgotten afterwards."""
    directory, tables = tmp_path / "agents", set(Base.metadata.tables)
    monkeypatch.setattr(sys, "path", [*sys.path, str(directory)])
    yield directory
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(directory)):
            del sys.modules[name]
    for name in Base.metadata.tables.keys() - tables:
        Base.metadata.remove(Base.metadata.tables[name])


def imported(module):
    importlib.invalidate_caches()
    return importlib.import_module(module)


def with_tool(agents, agent, flags, *more):
    """Generate an agent and a tool, and paste the method in as the command says to."""
    generate(f"agent {agent} --tools")
    method = generate(f"tool search {agent}Agent {flags}", *more).stdout
    path = agents / f"{agent.lower()}_agent.py"
    source = path.read_text()
    if "parameter(" in method:
        source = source.replace("has_tools, tool", "has_tools, parameter, tool")
    path.write_text(f"{source}\n{method}")


def with_models(agents):
    *_, importing, _, declaring = generate("context conversation").stdout.splitlines()
    generate("agent Notes --context-name conversation --contextual user")
    path = agents / "notes_agent.py"
    source = path.read_text().replace(
        '    conversation = has_context(contextual="user")', declaring
    )
    path.write_text(f"{importing}\n\n{source}")


def test_a_plain_agent_appears_in_the_chat_picker(agents, database):
    assert f"Created {agents / 'support_agent.py'}" in generate("agent Support").output

    registry = Registry(agents)

    assert (registry.agents["support"].__name__, registry.problems) == ("SupportAgent", [])


@pytest.mark.parametrize(
    ("words", "slug"),
    [
        ("customer-support", "customer-support"),
        ("CustomerSupportAgent", "customer-support"),
        ("'customer support' --manifest", "customer-support"),
        ("Test", "test"),
        ("Null --manifest chat", "null"),
        ("Browser --tools --streaming", "my-browser"),
        ("Assistant --manifest=assistant", "my-assistant"),
    ],
)
@pytest.mark.once
def test_a_name_as_it_is_typed_gives_a_working_agent(agents, provider, alice, words, slug):
    generate(f"agent {words}")
    registry = Registry(agents)
    provider.reply("Hello.")

    assert registry.problems == []
    assert registry.agents[slug](user=alice).answer("Hi").generate().output == "Hello."


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.once
def test_an_agent_runs_a_turn_with_any_of_the_seeds_flags(provider, alice, flags):
    generate(f"agent Support {flags}")
    cls = imported("support_agent").SupportAgent
    agent = cls(**{n: v for n, v in [("user", alice), ("document", 7)] if n in cls.field_names()})
    if "--tools" in flags:
        provider.call_tool("count_words", text="one two")
    provider.reply("Two.")

    events = list(agent.answer("Count").stream())

    assert events[-1].reply.output == "Two."
    assert issubclass(cls, ChatAgent) is ("--context" not in flags)
    assert agent.context_result == (None if "false" in flags else "Two.")
    assert hasattr(agent, "research_session") is ("research_session" in flags)
    if "--tools" in flags:
        assert provider.requests[1]["messages"][-1]["content"] == '{"words":2}'
        assert any(isinstance(e, ToolProgress) for e in events) is ("--streaming" in flags)


@pytest.mark.parametrize("preset", ["research", "assistant", "reviewer", "chat"])
@pytest.mark.parametrize("flags", ["", "--context --contextual user --tools --streaming"])
@pytest.mark.once
def test_each_manifest_preset_registers_and_runs(agents, provider, alice, preset, flags):
    generate(f"agent Helper --manifest {preset} {flags}")
    provider.reply("Hello.")

    reply = Registry(agents).agents["helper"](user=alice).answer("Hi").generate()

    marks = {
        "research": "thorough",
        "assistant": "alice",
        "reviewer": "- security",
        "chat": "friendly",
    }
    assert reply.output == "Hello."
    assert marks[preset] in provider.requests[0]["messages"][0]["content"]
    [only] = manifest.validate(agents / "helper.agent.md", strict=True)
    assert "model is missing" in only


@pytest.mark.parametrize("inline", ["", "--inline"])
def test_a_generated_tool_is_offered_with_its_parameters(agents, provider, alice, inline):
    with_tool(agents, "Research", f"{PARAMETERS} {inline}", "--description", AWKWARD)
    provider.call_tool("search", query="owls").reply("Done.")

    imported("research_agent").ResearchAgent(user=alice).answer("Look").generate()

    offered = {tool["function"]["name"]: tool["function"] for tool in provider.requests[0]["tools"]}
    assert " ".join(offered["search"]["description"].split()) == AWKWARD
    assert offered["search"]["parameters"] == {
        "type": "object",
        "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}},
        "required": ["query"],
    }
    assert "no code yet" in provider.requests[1]["messages"][-1]["content"]


def test_a_tools_template_goes_in_its_agents_folder_however_its_parameters_are_listed(agents):
    path = agents / "templates/agents/research_agent/tools/search.json.jinja"

    for flags in (
        "--parameters=a:required b",
        "--parameters a:required --parameters b",
        "--parameters a:required,b",
    ):
        generate(f"tool search Research {flags} --force")

        schema = json.loads(path.read_text())["parameters"]
        assert (list(schema["properties"]), schema["required"]) == (["a", "b"], ["a"])


def test_inline_only_prints(agents):
    assert "def search(self)" in generate("tool search ResearchAgent --inline").stdout
    assert not agents.exists()


def test_generated_context_models_keep_a_turn_in_their_own_tables(
    agents, database, provider, alice
):
    with_models(agents)
    provider.reply("Hello.")

    imported("notes_agent").NotesAgent(user=alice).answer("Hi").generate()

    models = imported("conversation_context")
    assert [row.content for row in models.ConversationMessage.select()] == ["Hi", "Hello."]
    assert len(models.ConversationGeneration.select().all()) == 1
    assert AgentContext.select().all() == AgentMessage.select().all() == []
    alice.delete()
    assert models.ConversationMessage.select().all() == []


def test_init_creates_the_tables_of_generated_models(database):
    generate("context ChatSession")

    assert CliRunner().invoke(main, ["init"]).exit_code == 0

    wanted = {"chat_session_contexts", "chat_session_messages", "chat_session_generations"}
    assert wanted <= set(inspect(database.engine).get_table_names())


@pytest.mark.parametrize("words", ["agent A", "agent A --manifest", "tool t A", "context a"])
def test_a_file_is_replaced_only_when_asked(agents, words):
    generate(words)
    [path] = [path for path in agents.rglob("*") if path.is_file()]
    path.write_text("Mine")

    assert "--force" in generate(words, fails=True).output
    assert path.read_text() == "Mine"
    assert "Replaced" in generate(words, "--force").output
    assert path.read_text() != "Mine"


def test_one_agent_is_not_written_as_both_python_and_a_manifest():
    generate("agent Support")

    assert "already defines this agent" in generate("agent Support --manifest", fails=True).output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("agent ../Support", "Begin with a letter"),
        ("agent Chat", "ChatAgent is the library's"),
        ("agent A --context-name tools", "already has a 'tools'"),
        ("agent A --contextual class", "word of Python's"),
        ("agent A --context-name a --contextual a", "different names"),
        ("agent A --manifest poet", "'research', 'reviewer'"),
        ("agent A --manifest --contextual document", "Use --contextual user"),
        ("tool answer A", "Rename the tool"),
        ("tool t ../A", "Begin with a letter"),
        ("tool t A --parameters a:date", "one of string, integer"),
        ("tool t A --parameters a a:integer", "given twice"),
        ("tool t A --parameters from", "word of Python's"),
        ("context agent", "agent_contexts is Glassdesk's"),
    ],
)
def test_a_request_that_cannot_work_is_explained_and_writes_nothing(agents, words, message):
    assert message in generate(words, fails=True).output
    assert not agents.exists()


def test_a_directory_that_cannot_be_made_is_explained(agents):
    agents.write_text("A file")

    assert "Set GLASSDESK_AGENTS" in generate("agent Support", fails=True).output


def test_all_output_passes_ruff_and_strict_mypy(agents):
    for number, flags in enumerate(FLAGS):
        generate(f"agent Support{number} {flags}")
    long = "x" * 40
    generate(
        f"agent Y{long[1:]} --context-name {long} --contextual z{long[1:]} --tools --streaming"
    )
    generate("agent Browser --tools --streaming")
    generate(f"context {long}")
    for number, (inline, listed) in enumerate(
        itertools.product(["", "--inline"], ["", PARAMETERS, EVERY_TYPE])
    ):
        with_tool(
            agents, f"Tool{number}", f"{inline} {listed}", "--description", AWKWARD[: number * 40]
        )
    with_models(agents)
    ours = ["--config", str(ROOT / "pyproject.toml"), "--config", "src=['" + str(ROOT) + "']"]

    for check in (
        ["ruff", "check", *ours],
        ["ruff", "format", "--diff", *ours],
        ["ruff", "check", "--isolated"],
        ["ruff", "format", "--diff", "--isolated"],
        ["mypy", "--strict"],
    ):
        command = [sys.executable, "-m", *check, str(agents)]
        # From the checkout, so that mypy finds the library and reuses its cache.
        done = subprocess.run(
            command,
            cwd=ROOT,
            env=os.environ | {"RUFF_NO_CACHE": "true"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
