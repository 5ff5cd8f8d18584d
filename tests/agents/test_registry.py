from pathlib import Path

import pytest

from tests.agents.tools.loopback_web import LoopbackWeb
from tests.support.web import SHOP, write_agent
from webapp.agents.assistant import AssistantAgent
from webapp.agents.browser import BrowserAgent
from webapp.agents.registry import Registry

pytestmark = pytest.mark.once
IMPORTS = "from webapp.agentlib import *\n"


@pytest.fixture
def load(database, monkeypatch):
    monkeypatch.setattr("sys.path", list(__import__("sys").path))
    return lambda: Registry(Path("agents").resolve())


def test_python_files_and_manifests_join_the_built_in_agents(load):
    built_in = list(load().agents)
    assert built_in == ["assistant", "browser", "analyst"]
    write_agent(SHOP)
    write_agent("---\nname: poet\n---\nAnswer in verse.", "poet.agent.md")
    write_agent(
        f"{IMPORTS}from shop import ShopAgent\n"
        "class _Shared(ChatAgent): pass\n"
        "class BatchAgent(ApplicationAgent): pass\n"
        "class HRHelpDeskAgent(ShopAgent): pass",
        "email.py",
    )
    registry = load()
    assert (list(registry.agents), registry.problems) == (
        [*built_in, "hr-help-desk", "poet", "shop"],
        [],
    )
    assert registry.agents["shop"].description == "Answers questions about orders."
    assert hasattr(__import__("email"), "message_from_string")


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("x = 1\ndef broken(:\n", 2, "SyntaxError"),
        ("\n\nimport no_such_module", 3, "no_such_module"),
        ("import sys\nsys.exit(3)", 2, "SystemExit"),
        (f"{IMPORTS}class AAgent(ChatAgent):\n    max_steps = 0", 2, "max_steps"),
        (f"{IMPORTS}\nclass AssistantAgent(ChatAgent): pass", 3, "taken by a built-in agent"),
        (f"{IMPORTS}class AAgent(ChatAgent):\n    team: str", 2, "needs 'team'"),
        (
            f"{IMPORTS}class AAgent(ChatAgent):\n tools = has_tools('x')\n def x(self): 1",
            2,
            "x.json.jinja",
        ),
    ],
)
def test_a_broken_file_is_named_with_its_line_and_the_rest_keep_working(
    load, caplog, source, line, cause
):
    write_agent(SHOP)
    write_agent(source, "broken.py")
    registry = load()

    [problem] = registry.problems
    assert (problem.file, problem.line, cause in problem.message) == ("broken.py", line, True)
    assert f"broken.py, line {line}" in caplog.text
    assert "shop" in registry.agents and registry.agents["assistant"] is AssistantAgent


def test_only_admins_are_shown_a_broken_file(app, client, client_for, admin):
    write_agent("raise ValueError('<oops>')", "broken.py")
    app.extensions["runtime"].registry.load()
    assert (
        "<code>broken.py</code>, line 1: ValueError: &lt;oops&gt;"
        in client_for(admin).get("/").text
    )
    assert "broken.py" not in client.get("/").text


def test_an_edit_to_an_imported_file_is_picked_up(load):
    write_agent("WORDS = 'one'", "_words.py")
    write_agent(
        f"{IMPORTS}from _words import WORDS\nclass AAgent(ChatAgent):\n instructions = WORDS",
        "a.py",
    )
    registry = load()
    assert not registry.reload_if_changed()
    write_agent("WORDS = 'two'", "_words.py")
    assert registry.reload_if_changed() and registry.agents["a"].instructions == "two"


def test_the_assistant_calculates_tells_the_time_and_remembers(alice, provider):
    provider.call_tools(
        ("calculate", {"expression": "0.1 + 0.2"}), ("current_time", {"zone": "tokyo"})
    )
    provider.reply("Done.")
    agent = AssistantAgent(user=alice)
    agent.answer("Go").generate()
    total, time = (m.tool_result for m in agent.conversation.record.messages.tool_messages())
    assert (total["result"], time["zone"]) == (0.3, "Asia/Tokyo")
    assert {"save_memory", "recall_memory"} < {tool["name"] for tool in agent.tools}


def test_the_browser_fetches_a_page_once_and_has_no_memory(alice, provider, monkeypatch):
    with LoopbackWeb() as web:
        web.serve("/", "<p>Opening hours: nine to five.</p>")
        monkeypatch.setattr("webapp.agents.tools.web.default_http", web.client)
        agent = BrowserAgent(user=alice)
        for _ in range(2):
            provider.call_tool("fetch_url", url="http://site.test/").reply("Nine to five.")
            agent.answer("When?").generate()
    first, second = (m.tool_result for m in agent.conversation.record.messages.tool_messages())
    assert "nine to five" in first["text"] and second == first | {"cached": True}
    assert [tool["name"] for tool in agent.tools] == ["fetch_url"]


def test_a_manifests_problem_gives_its_file_and_line_once(load):
    write_agent("---\nname: poet\nconfig: {top_p: 7}\n---\nRhyme.", "poet.agent.md")
    [problem] = load().problems
    assert str(problem) == "poet.agent.md, line 3: config.top_p is 7. Make it a number from 0 to 1."


def test_a_manifest_file_can_use_a_tool_from_a_file_that_is_read_after_it(load, alice):
    write_agent(SHOP)
    write_agent("---\nname: a\nuses: {tools: [shop.refund, shop.gone]}\n---\nHelp.", "a.agent.md")
    agent = load().agents["a"](user=alice)
    assert [tool["name"] for tool in agent.tools] == ["refund"]
