import enum
import os
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.agentlib.samples import DeskAgent, results
from webapp.agentlib import (
    ApplicationAgent,
    ChatAgent,
    DeclarationError,
    HasTools,
    ToolStarted,
    cached,
    has_tools,
    parameter,
    tool,
    tool_description,
    tool_templates,
)

pytestmark = pytest.mark.once
FETCH_URL = """{
  "type": "function",
  "name": "fetch_url",
  "description": "Fetch a page from {{ site }}",
  "parameters": {
    "type": "object",
    "properties": {"url": {"type": "string"}},
    "required": ["url"]
  }
}"""


class WebReaderAgent(ApplicationAgent, HasTools):
    site: str = "the web"

    @tool(
        description="Summarize text that was already fetched",
        parameters={
            "text": parameter("string", required=True, description="Page text"),
            "sentences": parameter("integer", default=3),
        },
    )
    def summarize_page(self, text, sentences):
        return {"summary": ". ".join(text.split(". ")[:sentences])}

    tools = has_tools("fetch_url")

    def fetch_url(self, *, url, trusted=False):
        return {"fetched": url, "trusted": trusted}


def write_template(name, text, agent="web_reader_agent", root=None, encoding="utf-8"):
    folder = Path(root or os.environ["GLASSDESK_AGENTS"], "templates", "agents", agent, "tools")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json.jinja").write_text(text, encoding=encoding)


def names(agent):
    return [schema["name"] for schema in agent.tools]


def call(agent, provider, name, **arguments):
    provider.call_tool(name, **arguments).reply("Done.")
    agent.prompt("Go", tools=agent.tools).generate()
    return results(provider.requests[-1])[-1]


def test_a_named_template_is_rendered_with_the_agents_fields(provider):
    write_template("fetch_url", FETCH_URL)
    agent = WebReaderAgent(site='the "intranet"\\')

    assert agent.tools[0]["description"] == 'Fetch a page from the "intranet"\\'
    assert call(agent, provider, "fetch_url", url="/a") == {"fetched": "/a", "trusted": False}


def test_a_template_can_take_its_choices_from_the_database(alice, bob):
    class PagingAgent(ApplicationAgent, HasTools):
        tools = has_tools("page")

        def people(self):
            return [user.name for user in type(alice).select()]

        def page(self, who):
            return who

    schema = '{"parameters": {"properties": {"who": {"enum": {{ agent.people()|tojson }} }}}}'
    write_template("page", schema, agent="paging_agent")

    assert PagingAgent().tools[0]["parameters"]["properties"]["who"]["enum"] == ["alice", "bob"]


def test_a_template_in_the_agents_directory_wins_over_the_packages(database, tmp_path, monkeypatch):
    monkeypatch.setattr(tool_templates, "ASSETS", tmp_path / "package")
    write_template("fetch_url", '{"description": "packaged"}', root=tmp_path / "package")
    assert WebReaderAgent().tools[0]["description"] == "packaged"

    write_template("fetch_url", '{"description": "mine"}')

    assert WebReaderAgent().tools[0]["description"] == "mine"


def test_with_no_names_every_template_is_found(database):
    class FindingAgent(ApplicationAgent, HasTools):
        tools = has_tools()

        def first(self): ...

        def second(self): ...

    write_template("second", "{}", agent="finding_agent")
    write_template("first", "{}", agent="finding_agent")
    write_template("fetch_url", FETCH_URL)

    assert names(FindingAgent()) == ["first", "second"]


def test_templates_come_first_and_are_kept_until_reloaded(database):
    write_template("fetch_url", '{"description": "old"}')
    agent = WebReaderAgent()
    assert names(agent) == ["fetch_url", "summarize_page"]

    write_template("fetch_url", '{"description": "newer"}')
    assert agent.tools[0]["description"] == "old"
    agent.reload_tools()
    assert agent.tools[0]["description"] == "newer"


def test_a_template_saved_on_windows_reads_the_same(database):
    write_template("fetch_url", FETCH_URL)
    clean = WebReaderAgent().tools

    write_template("fetch_url", FETCH_URL.replace("\n", "\r\n"), encoding="utf-8-sig")

    assert WebReaderAgent().tools == clean


@pytest.mark.parametrize(
    ("text", "encoding", "problem"),
    [
        ('{\n"name": "fetch_url",,\n}', "utf-8", "line 2: not valid JSON"),
        ("{\n{% if %}}", "utf-8", "line 2"),
        ('{"description": "{{ sight }}"}', "utf-8", "'sight' is undefined"),
        ('{"parameters": {"properties": {"url": {"type": "str"}}}}', "utf-8", "url.type: 'str'"),
        ('{"type": "object", "properties": {}}', "utf-8", 'Put them under "parameters"'),
        ("[]", "utf-8", "must hold one JSON object"),
        ("{}", "utf-16", "Save it again as UTF-8"),
    ],
)
def test_a_broken_template_is_named_with_its_fault(database, text, encoding, problem):
    write_template("fetch_url", text, encoding=encoding)

    with pytest.raises(DeclarationError, match=f"fetch_url.json.jinja.*{problem}"):
        _ = WebReaderAgent().tools


def test_a_missing_template_is_reported_with_the_file_to_create(database):
    with pytest.raises(DeclarationError, match=r"Create .*web_reader_agent/tools/fetch_url\.json"):
        WebReaderAgent.check_templates()


def test_explicit_parameters_become_an_openai_shaped_schema():
    class SearchAgent(ApplicationAgent, HasTools):
        @tool(
            description="Search for documents",
            parameters={
                "query": parameter("string", required=True, description="Words"),
                "format": parameter("string", enum=["json", "xml", "csv"]),
                "tags": parameter("array", items={"type": "string"}),
                "range": parameter("object", properties={"to": parameter("number", required=True)}),
                "limit": parameter("integer", default=10),
            },
        )
        def search(self, **arguments): ...

    span = {"type": "object", "properties": {"to": {"type": "number"}}, "required": ["to"]}
    assert SearchAgent().tools == [
        {
            "type": "function",
            "name": "search",
            "description": "Search for documents",
            "parameters": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "Words"},
                    "format": {"type": "string", "enum": ["json", "xml", "csv"]},
                    "tags": {"type": "array", "items": {"type": "string"}},
                    "range": span,
                    "limit": {"type": "integer", "default": 10},
                },
                "required": ["query"],
            },
        }
    ]


def test_a_schemas_default_fills_an_argument_that_is_left_out_or_null(provider):
    write_template("fetch_url", FETCH_URL)

    for given in ({}, {"sentences": None}):
        result = call(WebReaderAgent(), provider, "summarize_page", text="A. B. C. D", **given)
        assert result == {"summary": "A. B. C"}


def test_the_model_cannot_set_a_parameter_that_the_schema_leaves_out(provider):
    write_template("fetch_url", FETCH_URL)

    result = call(WebReaderAgent(), provider, "fetch_url", url="/a", trusted=True)

    assert result == {"error": "The arguments do not fit: there is no argument 'trusted'"}


class Cabin(enum.Enum):
    ECONOMY = "economy"


class Traveller(BaseModel):
    name: str


class TravelAgent(ApplicationAgent, HasTools):
    @tool
    def find(
        self,
        city: Annotated[str, "Where to"],
        nights: Annotated[int, Field(ge=1)] = 2,
        board: Literal["half", "full"] = "half",
        near: Annotated[str, "A landmark"] | None = None,
    ) -> dict:
        """Find a room."""
        return {"city": city, "nights": nights}

    @tool
    def book(self, on: date, cabin: Cabin, who: Traveller, json: str) -> list:
        return [on.isoformat(), cabin.name, who.name, json]


def test_a_signature_and_its_docstring_are_the_schema():
    schema = TravelAgent().tools[0]

    assert (schema["name"], schema["description"]) == ("find", "Find a room.")
    assert schema["parameters"]["required"] == ["city"]
    properties = schema["parameters"]["properties"]
    assert properties["city"] == {"type": "string", "description": "Where to"}
    assert properties["nights"] == {"type": "integer", "minimum": 1, "default": 2}
    assert properties["board"]["enum"] == ["half", "full"]
    assert properties["near"]["description"] == "A landmark"


def test_arguments_arrive_by_keyword_as_their_declared_types(provider):
    arguments = {"json": 7, "who": {"name": "A"}, "cabin": "economy", "on": "2030-01-02"}

    assert call(TravelAgent(), provider, "book", **arguments) == ["2030-01-02", "ECONOMY", "A", "7"]


def test_null_for_an_optional_argument_means_its_default(provider):
    assert call(TravelAgent(), provider, "find", city="Oslo", nights=None)["nights"] == 2
    assert "city" in call(TravelAgent(), provider, "find", city=None)["error"]


@pytest.mark.parametrize("order", ["tdc", "tcd", "dtc", "dct", "ctd", "cdt"])
def test_decorators_stack_in_any_order(alice, provider, order):
    runs = []

    def count(self) -> int:
        runs.append(1)
        return len(runs)

    marks = {"t": tool, "d": tool_description("Counting..."), "c": cached(ttl=60)}
    for letter in order:
        count = marks[letter](count)
    agent = type("CountAgent", (ChatAgent,), {"count": count})(user=alice)
    provider.call_tool("count").call_tool("count").reply("One.")

    events = list(agent.answer("Count").stream())

    assert [e.description for e in events if isinstance(e, ToolStarted)] == ["Counting..."] * 2
    assert results(provider.requests[-1]) == ["1", "1"]


def test_an_override_stays_a_tool_and_still_needs_approval(alice, provider):
    class KindAgent(DeskAgent):
        broken = None

        def refund(self, order: str) -> dict:
            return {"refunded twice": order}

    provider.call_tool("refund", order="A1")
    agent = KindAgent(user=alice)

    assert agent.answer("Refund").generate().status == "waiting"
    assert names(agent) == ["weather", "slow", "refund"]


def test_other_shapes_of_schema_are_accepted_and_hosted_tools_pass_through(provider):
    class PlainAgent(ApplicationAgent):
        def add(self, a, b):
            return a + b

        def now(self):
            return "noon"

    numbers = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}
    hosted = {"type": "web_search", "search_context_size": "low"}
    wrapped = {"type": "function", "function": {"name": "now"}}
    provider.call_tool("add", b=2, a=1).reply("3")

    tools = [{"name": "add", "input_schema": numbers}, wrapped, hosted]
    PlainAgent().prompt("Add", tools=tools).generate()

    nothing = {"type": "object", "properties": {}}
    assert provider.requests[0]["tools"] == [
        {"type": "function", "function": {"name": "add", "parameters": numbers}},
        {"type": "function", "function": {"name": "now", "parameters": nothing}},
        hosted,
    ]
    assert results(provider.requests[1]) == ["3"]


def test_a_schema_with_no_method_fails_before_the_model_is_asked(provider):
    with pytest.raises(DeclarationError, match=r"Add `def vanish\(self, \.\.\.\)`"):
        TravelAgent().prompt("Go", tools=[{"name": "vanish"}])

    assert provider.requests == []


@pytest.mark.parametrize(
    ("choice", "first", "second"),
    [
        ("auto", "auto", None),
        ("required", "required", None),
        ("none", "none", "none"),
        ("find", {"type": "function", "function": {"name": "find"}}, None),
    ],
)
def test_a_forced_tool_choice_binds_only_the_first_step(provider, choice, first, second):
    provider.call_tool("find", city="Oslo").reply("Found.")
    agent = TravelAgent()

    agent.prompt("Go", tools=agent.tools, tool_choice=choice).generate()

    assert [request.get("tool_choice") for request in provider.requests] == [first, second]


def test_an_unknown_tool_choice_lists_the_right_ones(database):
    with pytest.raises(ValueError, match="find, book"):
        TravelAgent().prompt("Go", tools=TravelAgent().tools, tool_choice="fly")
