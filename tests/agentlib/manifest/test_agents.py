import json
from decimal import Decimal

import pytest

from webapp.agentlib import (
    AgentGeneration,
    AgentMemory,
    ApplicationAgent,
    ChatAgent,
    OutputError,
    ToolStarted,
    manifest,
    tool,
)

pytestmark = pytest.mark.once
FIND = """
tools:
  - name: find-order
    description: Find an order.
    inputSchema: {number: string}
"""
VERDICT = "output:\n  schema:\n    score: integer\n    notes?: [string]"


def system(provider):
    return provider.requests[-1]["messages"][0]["content"]


def result(provider):
    return json.loads(provider.requests[-1]["messages"][-1]["content"])


def test_a_manifest_becomes_a_named_class_with_its_settings(written, provider):
    keys = """
        model: gpt-4o
        config: {temperature: 0, top_p: 1, max_tokens: 50, stop: [END], max_cost_per_turn: 0.1}
    """
    shop = manifest.load_agent(written(keys))
    provider.reply("Hello.")

    assert shop().answer("Hi").generate().output == "Hello."
    assert (shop.__name__, shop.slug, shop.model) == ("ShopAgent", "shop", "openai/gpt-4o")
    assert shop.max_cost_per_turn == Decimal("0.1")
    assert issubclass(shop, ApplicationAgent) and not issubclass(shop, ChatAgent)
    sent = provider.requests[0]
    assert (sent["temperature"], sent["max_completion_tokens"], sent["stop"]) == (0, 50, ["END"])
    assert manifest.load_agent(written("activeagent: {class_name: Till}")).__name__ == "Till"


def test_a_registered_manifest_is_a_chat_agent(written, provider, alice, bob):
    keys = "title: The shop\ndescription: Orders.\nstarters: ['Where?']"
    shop = manifest.load_agent(written(keys), base=ChatAgent)
    provider.reply("One.").reply("Two.")

    (first := shop(user=alice, chat_id=None, stream_id="s")).answer("A").generate()
    shop(user=alice, chat_id=first.chat_id).answer("B").generate()

    assert (shop.title, shop.description, shop.starters) == ("The shop", "Orders.", ("Where?",))
    assert [m["content"] for m in provider.requests[1]["messages"][1:]] == ["A", "One.", "B"]
    with pytest.raises(LookupError):
        shop(user=bob, chat_id=first.chat_id).answer("C")


def test_the_fingerprint_enters_provenance_and_versions_go_by_the_template(written, provider):
    text = written("input: {schema: {city: string}}", "Ship to {{city}}.")
    shop = manifest.load_agent(text)
    provider.reply("A.").reply("B.")

    oslo, lima = (shop(city=city).answer("Hi").generate().run for city in ("Oslo", "Lima"))

    assert system(provider) == "Ship to Lima."
    assert oslo.version_digest == lima.version_digest
    assert oslo.instructions_digest != lima.instructions_digest
    provenance = AgentGeneration.select().last().provenance
    assert provenance["manifest_fingerprint"] == manifest.load(text).fingerprint


def test_inputs_are_fields_that_are_checked(written):
    keys = (
        "input:\n  schema: {size: integer, tags: [string], 'note?': string}\n  default: {tags: [a]}"
    )
    shop = manifest.load_agent(written(keys))

    shop(size=1).tags.append("b")

    assert (shop(size=1).tags, shop(size=1).note) == (["a"], None)
    with pytest.raises(TypeError, match="size"):
        shop()
    with pytest.raises(ValueError, match="size: 'big' is not of type 'integer'"):
        shop(size="big")


def test_an_input_whose_name_is_in_use_gets_an_underscore(written):
    keys = "input: {schema: {model: string, from: string, first-name: string}}"
    shop = manifest.load_agent(written(keys, "{{model}} {{from}} {{first-name}}"))

    agent = shop(model_="T", from_="Oslo", first_name="Zoë")

    assert (agent.answer("Hi").plan.instructions, agent.model) == ("T Oslo Zoë", None)


def test_in_a_chat_the_input_called_message_is_the_message(written, alice):
    keys = "input: {schema: {message: string, 'title?': string}, default: {title: Dr}}"
    shop = manifest.load_agent(written(keys, "{{title}} asked: {{message}}"), base=ChatAgent)

    assert shop(user=alice).answer("Why?").plan.instructions == "Dr asked: Why?"
    assert shop.title == "Shop"


@pytest.mark.parametrize(
    ("keys", "line", "words"),
    [
        ("input:\n  schema:\n    a?: string\n    city: string", 6, "city is required"),
        ("input:\n  schema: {a: integer}\n  default: {a: x}", 5, "default does not fit"),
        ("input:\n  schema:\n    'a=print': string", 5, "add no signs"),
        ("activeagent:\n  concerns:\n    - has_context: {auto_save: false}", 5, "always saved"),
        ("activeagent:\n  concerns:\n    - has_context: {name: b, contextual: c}", 5, "required"),
        ("activeagent:\n  concerns:\n    - has_context: {name: tools}", 5, "already has"),
        ("activeagent:\n  concerns:\n    - has_memory\n    - has_memory", 6, "already has"),
    ],
)
def test_what_a_chat_cannot_run_is_refused_when_it_registers(written, refusal, keys, line, words):
    error = refusal(written(keys), base=ChatAgent)

    assert (error.line, words in error.message) == (line, True)
    assert manifest.validate(written(keys), base=ChatAgent) == error.problems


@pytest.mark.parametrize(
    "name", ["resume", "answer", "load_context", "save_memory", "user", "model", "__init__", "mro"]
)
def test_a_tool_cannot_reach_one_of_the_librarys_methods(written, refusal, name):
    error = refusal(written(f"tools:\n  - name: {name}"), base=ChatAgent)

    assert (error.line, "Rename the tool" in error.message) == (4, True)


def test_an_unwritten_tool_raises_and_the_model_is_told(written, provider):
    shop = manifest.load_agent(written(FIND))
    provider.call_tool("find-order", number="A1").reply("Sorry.")

    shop().answer("Where?").generate()

    assert "NotImplementedError" in result(provider)["error"]
    with pytest.raises(NotImplementedError, match="def find_order"):
        shop().find_order(number="A1")


def test_a_subclass_writes_the_tools(written, provider, alice):
    class StoreAgent(manifest.load_agent(written(f"description: Orders.{FIND}"), base=ChatAgent)):
        def find_order(self, number):
            return {"shipped": number}

    provider.call_tool("find-order", number="A1").reply("Shipped.")
    StoreAgent(user=alice).answer("Where?").generate()

    assert result(provider) == {"shipped": "A1"}
    assert (StoreAgent.slug, StoreAgent.description) == ("store", "Orders.")
    assert StoreAgent.manifest_fingerprint.startswith("shop@")


def test_a_base_supplies_tools_and_fields(written, provider):
    class Warehouse(ApplicationAgent):
        city: str

        def find_order(self, number):
            return {"in": self.city}

    provider.call_tool("find-order", number="A1").reply("Here.")
    shop = manifest.load_agent(written(FIND, "In {{city}}."), base=Warehouse)
    shop(city="Oslo").answer("Where?").generate()

    assert (system(provider), result(provider)) == ("In Oslo.", {"in": "Oslo"})


def test_a_marked_tool_keeps_the_manifests_schema_and_resumes_to_its_output(
    written, provider, alice
):
    class StoreAgent(manifest.load_agent(written(FIND + VERDICT), base=ChatAgent)):
        @tool(approval=True)
        def find_order(self, number: str):
            return "Found"

    provider.call_tool("find-order", number="A1").reply('{"score": 3}')
    paused = (agent := StoreAgent(user=alice)).answer("Where?").generate()
    again = StoreAgent(user=alice, chat_id=agent.chat_id)
    reply = again.resume(paused.run.id, {paused.pending[0].id: True}).generate()

    [offered] = provider.requests[0]["tools"]
    assert offered["function"]["description"] == "Find an order."
    assert reply.output.score == 3


def test_a_reply_is_held_to_the_output_schema(written, provider):
    shop = manifest.load_agent(written(VERDICT))
    provider.reply('{"score": "high"}').reply('{"score": 4}').reply("[]").reply("No.")

    output = shop().answer("Rate it").generate().output

    assert output.model_dump() == {"score": 4, "notes": None}
    asked = provider.requests[0]["response_format"]["json_schema"]["schema"]
    assert asked == shop.manifest.output_schema
    with pytest.raises(OutputError):
        shop().answer("Again").generate()


@pytest.mark.parametrize(
    ("output", "reply", "expected"),
    [
        ("schema: [integer]", '{"value": [1]}', {"value": [1]}),
        ("schema: {type: array, items: {$ref: '#'}}", '{"value": [[]]}', {"value": [[]]}),
        ("format: json", '{"any": 1}', {"any": 1}),
        ("schema: string", "Plain.", "Plain."),
    ],
)
def test_an_output_need_not_have_fields(written, provider, output, reply, expected):
    provider.reply(reply)

    found = manifest.load_agent(written(f"output:\n  {output}"))().answer("Hi").generate().output

    assert (found if isinstance(found, str) else found.model_dump()) == expected


@pytest.mark.parametrize("base", [ApplicationAgent, ChatAgent])
def test_concerns_add_context_memory_reasoning_and_updates(written, provider, alice, base):
    concerns = """activeagent:
  concerns:
    - has_context: {contextual: user}
    - has_memory: {scope: shop}
    - has_reasons: {persist: true}
    - StreamsToolUpdates
    - has_tools"""
    agent = manifest.load_agent(written(FIND + concerns), base=base)(user=alice)
    provider.call_tools(("save_memory", {"content": "Likes tea"}), ("find-order", {"number": "1"}))
    provider.reply("Noted.", reasoning="Hmm").reply("Tea.")

    events = list(agent.answer("I like tea").stream())
    agent.answer("What do I like?").generate()

    assert [e.description for e in events if isinstance(e, ToolStarted)][1].startswith("Running")
    assert [note.content for note in AgentMemory.of(alice, scope="shop").recall()] == ["Likes tea"]
    assert agent.reasons.chain == "Hmm"
    assert provider.requests[-1]["messages"][1]["content"] == "I like tea"
