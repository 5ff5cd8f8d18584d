import functools
import re
import textwrap

import pytest

from tests.agentlib import samples
from webapp import agentlib
from webapp.agentlib import ApplicationAgent, ChatAgent, DeclarationError, HasContext, action

TAKES_SELF = "\ndef look(self) -> str: ..."
# The bases, the body of the class, and the fix that the message must name.
MISTAKES = [
    ("ChatAgent", "model = 'gpt5'", "such as 'openai/gpt-5'"),
    ("ChatAgent", "model = 'opneai/gpt-5'", "with one of openai"),
    ("ChatAgent", "fallback_models = 'openai/gpt-5'", "Make it a list"),
    ("ChatAgent", "fallback_models: list = []", "remove its annotation"),
    ("ChatAgent", "instructions = ('Be', 'brief')", "Make it a string"),
    ("ChatAgent", "instruction = 'Be brief'", "Write `instructions`"),
    ("ChatAgent", "max_step = 3", "Write `max_steps`"),
    ("ChatAgent", "instructions = template('{{ shop }}')", "Add `shop: str`"),
    ("ChatAgent", "instructions = template('{% if %}')", "Line 1 of the instructions"),
    ("ChatAgent", "temperature = 7", "from 0 to 2"),
    ("ChatAgent", "temperature = True", "from 0 to 2"),
    ("ChatAgent", "max_steps = 0", "above zero"),
    ("ChatAgent", "max_tokens = True", "above zero"),
    ("ChatAgent", "max_cost_per_turn = '$1'", "Decimal('0.50')"),
    ("ChatAgent", "stop_sequences = 'END'", "a list of strings"),
    ("ChatAgent", "slug = 'a/b'", "letters, digits and hyphens"),
    ("ChatAgent", "starters = 'What can you do?'", "a list of strings"),
    ("ChatAgent", "owner: User", "Rename the field"),
    ("ChatAgent", "context: str", "Rename the field"),
    ("ChatAgent", "prompt: str", "Rename the field"),
    ("ChatAgent", "notes: object = has_context()", "Remove its annotation"),
    ("ChatAgent", "conversation = has_context()", "another name"),
    ("ChatAgent", "notes = has_context(contextual='order')", "Add `order: YourModel`"),
    ("ChatAgent", "notes = has_context(model=User)", "subclass of ContextBase"),
    ("ChatAgent", "notes = has_context(message_model=AgentMessage)", "need a custom model="),
    ("ChatAgent", "memory = has_memory", "Write `has_memory()`"),
    ("ChatAgent", "a = has_memory()\nb = has_memory('b')", "Keep one"),
    ("ChatAgent", "reasons = has_reasons(budget_tokens=-1)", "above zero"),
    ("ChatAgent", "def answer(self, message): ...", "Mark it `@action`"),
    ("ChatAgent", "tools = has_tools('fetch_url')", "Add `def fetch_url(self, ...)`"),
    ("ChatAgent", "tools = has_tools(['a', 'b'])", 'has_tools("a", "b")'),
    ("ChatAgent", "tools = [len]", "Mark methods with `@tool`"),
    ("ApplicationAgent", "notes = has_context()", "needs HasContext"),
    ("ApplicationAgent", "memory = has_memory()", "needs HasMemory"),
    ("ApplicationAgent", "reasons = has_reasons()", "needs HasReasons"),
    ("ApplicationAgent", "@tool" + TAKES_SELF, "needs HasTools"),
    ("ChatAgent", "@tool('look')" + TAKES_SELF, "Write `@tool`, with no name"),
    ("ChatAgent", "@tool(timeout=0)" + TAKES_SELF, "seconds above zero"),
    ("ChatAgent", "@tool\n@cached(60)" + TAKES_SELF, "`@cached(ttl=60)`"),
    ("ChatAgent", "@tool\n@tool_description" + TAKES_SELF, "with the brackets"),
    ("ChatAgent", "@tool\n@functools.cache" + TAKES_SELF, "use `@cached`"),
    ("ChatAgent", "@staticmethod\n@tool" + TAKES_SELF, "plain method"),
    ("ChatAgent", "@tool\n@property" + TAKES_SELF, "plain method"),
    ("ChatAgent", "@tool(parameters={'a': 'string'})" + TAKES_SELF, 'parameter("string"'),
    ("ChatAgent", "@tool(parameters={'a': parameter('str')})" + TAKES_SELF, "one of string,"),
    ("ChatAgent", "@tool(parameters={'a': parameter()})" + TAKES_SELF, "Make them match"),
    ("ChatAgent", "@tool\ndef look(city: str): ...", "Make `self` its first"),
    ("ChatAgent", "@tool\ndef look(self, city): ...", "`city: str`"),
    ("ChatAgent", "@tool\ndef look(self, *cities: str): ...", "with names"),
    ("ChatAgent", "@tool\ndef look(self, who: User): ...", "or pydantic models"),
    ("ChatAgent", "@tool\ndef look(self, who: Nobody): ...", "imported in its module"),
    ("ChatAgent", "@tool\ndef look(self, who: 'Nobody'): ...", "imported in its module"),
    ("ChatAgent", "@tool\ndef prompt(self): ...", "Rename it"),
    ("ChatAgent", "@tool\ndef größe(self): ...", "letters, digits, _ or -"),
    ("ChatAgent", "ask = agent_tool(samples.DeskAgent)", "agent_tool(OtherAgent.answer)"),
    ("ChatAgent", "ask = agent_tool(samples.DeskAgent.answer)", "Move refund to WrongAgent"),
    ("HasTools", "ask = agent_tool(samples.SupportAgent.answer)", "Add that field to WrongAgent"),
]


@pytest.mark.parametrize(("bases", "body", "fix"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_mistake_fails_as_the_class_is_defined_and_names_the_fix(bases, body, fix):
    source = f"class WrongAgent({bases}):\n{textwrap.indent(body, '    ')}"
    names = {name: getattr(agentlib, name) for name in agentlib.__all__}

    with pytest.raises(DeclarationError, match=re.escape(fix)):
        exec(source, names | {"samples": samples, "functools": functools, "__name__": __name__})


def test_a_class_with_no_name_is_refused():
    with pytest.raises(DeclarationError, match="Give it one"):
        type("", (ApplicationAgent, HasContext), {})


def test_an_action_that_returns_no_prompt_says_what_to_return(database):
    class MuteAgent(ApplicationAgent):
        @action
        def answer(self):
            self.prompt("Hi")

    with pytest.raises(DeclarationError, match=r"return self\.prompt"):
        MuteAgent().answer()


def test_an_action_and_a_field_may_name_a_type_that_is_defined_later(provider):
    class CartAgent(ApplicationAgent):
        cart: Cart | None = None

        @action
        def review(self, other: Cart):
            return self.prompt("Check it")

    class Cart: ...

    provider.reply("Fine.")
    assert CartAgent(cart=Cart()).review(Cart()).generate().output == "Fine."


def test_fields_are_passed_by_keyword_and_a_wrong_one_is_refused():
    with pytest.raises(TypeError, match="user"):
        samples.SupportAgent()
    with pytest.raises(TypeError, match="usr"):
        ChatAgent(usr=None)


def test_attributes_of_the_authors_own_are_left_alone():
    class BusyAgent(ChatAgent):
        models = ["saloon", "estate"]
        max_stops = 3
        temperatures: tuple = ()

    assert BusyAgent(temperatures=(1,)).temperatures == (1,)
