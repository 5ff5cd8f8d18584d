"""Whole files, as an author writes them: they run, and `mypy --strict` checks every name."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from tests.agentlib.samples import ROOT, results, run_python
from webapp.agentlib import AgentRun

SHOP = '''\
from typing import Annotated
from webapp.agentlib import ChatAgent, cached, tool, tool_description

class ShopAgent(ChatAgent):
    """Answers questions about orders."""
    instructions = "You help customers."

    @tool
    @tool_description(lambda args: f"Looking up order {args['number']}...")
    @cached(ttl=60)
    def find_order(self, number: Annotated[str, "As printed on the receipt"]) -> dict[str, str]:
        """Find one of this customer's orders."""
        self.progress("Asking the warehouse")
        return {"status": "shipped"}
'''

SUPPORT = '''\
import os
from decimal import Decimal
from typing import Any

from webapp.agentlib import *

DB, URL, TOKEN = os.environ["TEST_DATABASE"], os.environ["TEST_MCP_URL"], "Bearer test"
alice = User.create("alice")
fetched: list[str] = []

def get(url: str) -> dict[str, str]:
    fetched.append(url)
    return {"body": "A page"}

def send(stream_id: str, payload: dict[str, Any]) -> None: ...

class TranslatorAgent(ApplicationAgent):
    @action
    def translate(self, text: str) -> Prompt:
        return self.prompt(text, instructions="Translate into French.")

class SupportAgent(ApplicationAgent, HasContext, HasTools):
    user: User
    model = "openai/gpt-5"
    fallback_models = ["openai/gpt-4o-mini"]
    max_steps = 10
    max_cost_per_turn = Decimal("0.50")
    conversation = has_context(contextual="user")
    tools = has_tools("fetch_url")
    translate = agent_tool(TranslatorAgent.translate)
    docs = mcp_server(url=URL, authorization=TOKEN)

    @action
    def answer(self, message: str) -> Prompt:
        return self.prompt(message, history=self.conversation.messages, tools=self.tools)

    @tool(approval=True, timeout=30, parameters={"order": parameter("string", required=True)})
    def refund(self, order: str) -> ToolResult:
        """Refund an order."""
        return {"refunded": order}

    def fetch_url(self, url: str) -> ToolResult:
        return tool_cache.fetch(
            lambda: get(url), tool="fetch_url", args={"url": url}, ttl=300, scope=self.user
        )

configure(database_url=DB, broadcast=send)  # Once per process.
reply = SupportAgent(user=alice).answer("Refund A1").generate()  # .output, .run, .pending
SupportAgent(user=alice).resume(reply.run.id, {reply.pending[0].id: True}).generate()
AgentContext.select().for_agent("SupportAgent").recent().limit(10).all()
'''

USAGE = """\
from typing import assert_type
from pydantic import BaseModel
from shop import ShopAgent
from webapp.agentlib import *

class Ticket(BaseModel):
    topic: str

class Interview(ContextBase): ...

class TriageAgent(ApplicationAgent, HasContext, HasMemory, HasReasons):
    user: User
    limit: int = 3
    conversation = has_context(contextual="user")
    interview = has_context(model=Interview)
    memory = has_memory()

    @action
    def triage(self, message: str) -> Prompt[Ticket]:
        return self.prompt(message, output=Ticket)

    @action
    def untyped(self, message: str) -> Prompt[Ticket]:
        return self.prompt(message)  # wrong: return-value

class WarmAgent(ChatAgent):
    temperature = "warm"  # wrong: assignment

def use(alice: User) -> None:
    agent = TriageAgent(user=alice)
    assert_type(agent.triage("Hi").generate().output, Ticket)
    assert_type(agent.resume(1, {1: True}, output=Ticket).generate().output, Ticket)
    assert_type(ShopAgent(user=alice, chat_id=1).answer("Hi").generate().output, str)
    assert_type(ShopAgent().find_order("A1"), dict[str, str])
    assert_type(agent.conversation.record, AgentContext)
    assert_type(agent.interview.record, Interview)
    assert_type(agent.context_result, str | None)
    assert_type(agent.memory, AgentMemory | None)
    assert_type(agent.reasons.chain, str)
    assert_type(AgentContext.select().for_agent("shop").recent().all(), list[AgentContext])
    assert_type(AgentRun.select().with_status("failed").first(), AgentRun | None)

    agent.conversaton_messages  # wrong: attr-defined
    agent.context_mesages  # wrong: attr-defined
    agent.triage("Hi").generate().output.topik  # wrong: attr-defined
    agent.triage(7)  # wrong: arg-type
    TriageAgent(user="alice")  # wrong: arg-type
    TriageAgent(user=alice, limit="3")  # wrong: arg-type
    TriageAgent()  # wrong: call-arg
    TriageAgent(user=alice, max_steps=3)  # wrong: call-arg
    ShopAgent().find_order(1)  # wrong: arg-type
"""


def test_the_shop_file_registers_as_shop_and_runs_from_a_plain_script(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "shop.py").write_text(SHOP)

    printed = run_python(
        """
import sys
from agents.shop import ShopAgent
from webapp.agentlib.testing import ScriptedProvider

with ScriptedProvider() as provider:
    provider.call_tool("find_order", number="A1").reply("It has shipped.")
    for event in ShopAgent().answer("Where is A1?").stream():
        if words := getattr(event, "description", None) or getattr(event, "text", None):
            print(words)
print(provider.requests[1]["messages"][-1]["content"], "flask" in sys.modules)

import pathlib
from webapp.agents.registry import Registry
print(Registry(pathlib.Path("agents").resolve()).agents["shop"].description)
"""
    )

    assert printed.splitlines() == [
        "Looking up order A1...",
        "Asking the warehouse",
        "It has shipped.",
        '{"status":"shipped"} False',
        "Answers questions about orders.",
    ]


def test_the_support_file_uses_each_kind_of_tool_and_resumes_after_its_approval(provider, database):
    folder = Path(os.environ["GLASSDESK_AGENTS"], "templates/agents/support_agent/tools")
    folder.mkdir(parents=True)
    (folder / "fetch_url.json.jinja").write_text('{"parameters": {"properties": {"url": {}}}}')
    provider.call_tool("fetch_url", url="/a").call_tool("fetch_url", url="/a")
    provider.call_tool("translate", text="Sorry").reply("Pardon")
    provider.call_tool("refund", order="A1").reply("Refunded.")

    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        os.environ["TEST_MCP_URL"] = f"http://127.0.0.1:{down.getsockname()[1]}/mcp"
        os.environ["TEST_DATABASE"] = database.engine.url.render_as_string(hide_password=False)
        exec(SUPPORT, names := {"__name__": __name__})

    assert results(provider.requests[-1]) == [
        {"body": "A page"},
        {"body": "A page", "cached": True},
        "Pardon",
        {"refunded": "A1"},
    ]
    run = AgentRun.find(names["reply"].run.id)
    assert (run.status, run.output, names["fetched"]) == ("complete", "Refunded.", ["/a"])


def test_strict_mypy_passes_right_usage_and_names_each_wrong_line(tmp_path):
    files = {"shop.py": SHOP, "support.py": SUPPORT, "usage.py": USAGE}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *(tmp_path / name for name in files)],
        cwd=ROOT,  # So that mypy finds the library and reuses its cache.
        capture_output=True,
        text=True,
    )

    found = re.findall(r"^.*?([^/]+):(\d+): error: .*\[(\S+)\]$", checked.stdout, re.MULTILINE)
    wanted = [
        ("usage.py", str(number), line.partition("# wrong: ")[2])
        for number, line in enumerate(USAGE.splitlines(), 1)
        if "# wrong" in line
    ]
    assert found == wanted, checked.stdout + checked.stderr
