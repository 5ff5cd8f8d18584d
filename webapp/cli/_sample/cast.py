"""The sample's models, tools and agents."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from webapp.agentlib import ApplicationAgent
from webapp.agentlib.plan import Plan
from webapp.agentlib.provenance import Provenance
from webapp.agentlib.requests import describe_request
from webapp.cli._sample import words
from webapp.providers.catalog import preset_named
from webapp.providers.exchange import Json, Options, Usage
from webapp.providers.presets import Dialect
from webapp.providers.prices import listed_rates
from webapp.providers.text import checksum
from webapp.storage.base import slug_of
from webapp.storage.cohorts import instructions_digest
from webapp.storage.columns import now
from webapp.storage.ledger import Charge

PEOPLE = ("support", "sales", "finance", "engineering", "legal", "marketing", "design", "ops")


class SampleModel:
    def __init__(self, name: str, wait_ms: int, token_ms: float, *, thinks: bool = False) -> None:
        self.name, self.wait_ms, self.token_ms, self.thinks = name, wait_ms, token_ms, thinks
        self.provider, _, self.model = name.partition("/")
        preset = preset_named(self.provider)
        origin = f"{self.provider} chat {urlsplit(preset.base_url or '').hostname}"
        self.dialect = Dialect(preset, "chat", self.model, origin)
        self.rates = listed_rates(preset.price_list, self.model, Usage(), now())
        self.rate_columns = {
            column: None if rate is None else f"{rate:f}"
            for column, rate in Charge.of(Usage(), self.rates).columns().items()
            if column.endswith("_rate")
        }


@dataclass(frozen=True, slots=True)
class SampleTool:
    name: str
    argument: str
    value: str
    status: str
    result: str
    error: str
    ms: int
    fails: float = 0.02
    cached: float = 0
    approval: bool = False
    agent: SampleAgent | None = None

    @property
    def schema(self) -> Json:
        parameters = {
            "type": "object",
            "properties": {self.argument: {"type": "string"}},
            "required": [self.argument],
        }
        about = f"A sample tool: {self.name.replace('_', ' ')}."
        return {
            "type": "function",
            "name": self.name,
            "description": about,
            "parameters": parameters,
        }


class Version:
    """An agent's instructions and model for a stretch of the 90 days."""

    def __init__(self, agent: SampleAgent, instructions: str, model: SampleModel) -> None:
        self.agent, self.model = agent, model
        instructions = f"(Sample) {instructions}"
        tools = [tool.schema for tool in agent.tools]
        plan = Plan(None, (), instructions, instructions, tools, [model.name], Options())
        plan.action = agent.action
        settings = {"instructions": instructions, "model": model.name}
        provenance = Provenance(type(agent.name, (ApplicationAgent,), settings)(), plan)
        self.digest = provenance.version
        self.instructions_digest = instructions_digest(instructions)
        self.blobs: dict[str, Any] = provenance.blobs | {checksum(instructions): instructions}
        self.provenance = provenance.of_call(model.name, "", None)
        self.request = describe_request(
            model.dialect,
            plan.options,
            instructions=checksum(instructions),
            tools=provenance.tools_checksum,
            clip=None,
        )


class SampleAgent:
    def __init__(
        self,
        name: str,
        exchanges: tuple[tuple[str, str], ...],
        versions: list[tuple[str, SampleModel]],
        tools: tuple[SampleTool, ...] = (),
        *,
        uses_tools: float = 0,
        action: str = "answer",
    ) -> None:
        self.name, self.slug, self.action = name, slug_of(name), action
        self.exchanges, self.tools, self.uses_tools = exchanges, tools, uses_tools
        self.versions = [Version(self, *version) for version in versions]

    def version_at(self, progress: float) -> Version:
        return self.versions[min(int(progress * len(self.versions)), len(self.versions) - 1)]


CALCULATE = SampleTool(
    "calculate", "expression", "{n} * 1.2", "Calculating...", "{n}.5", "Division by zero.", 2
)
FIND_ORDER = SampleTool(
    *("find_order", "number", "{order}", "Looking up order {order}..."),
    *("{product}, shipped to {city} on {day}", "No order {order}."),
    ms=240,
    fails=0.05,
    cached=0.25,
)
TRACK_PARCEL = SampleTool(
    *("track_parcel", "number", "{order}", "Tracking {order}..."),
    *("Sorted in {city}", "The carrier answered with HTTP 503."),
    ms=1400,
    fails=0.22,
    cached=0.1,
)
REFUND = SampleTool(
    *("refund", "order", "{order}", "Refunding order {order}..."),
    *("Refunded ${n}", "The payment has not cleared."),
    ms=800,
    approval=True,
)
RUN_QUERY = SampleTool(
    *("run_query", "sql", "SELECT city, sum({metric}) FROM sales GROUP BY city", "Querying..."),
    *("{city}: {n}", "No such column: {metric}."),
    ms=650,
    fails=0.09,
    cached=0.15,
)
READ_PAGE = SampleTool(
    *("read_page", "url", "https://example.com/sample/{order}", "Reading example.com..."),
    *("A report on {topic} in {city}.", "The page answered with HTTP 404."),
    ms=900,
    fails=0.08,
    cached=0.3,
)


class Cast:
    def __init__(self) -> None:
        small = SampleModel("openai/gpt-4o-mini", 380, 9)
        thinker = SampleModel("openai/gpt-5-mini", 1900, 8, thinks=True)
        large = SampleModel("anthropic/claude-sonnet-4-5", 1100, 16)
        quick = SampleModel("gemini/gemini-2.5-flash", 450, 5, thinks=True)
        unpriced = SampleModel("vllm/sample-private-7b", 150, 22)

        brief = "Answer plainly and briefly."
        assistant = SampleAgent(
            "AssistantAgent",
            words.GENERAL,
            [(brief, small), (f"{brief} Use the calculator for arithmetic.", thinker)],
            (CALCULATE,),
            uses_tools=0.15,
        )
        helpful = "You help customers with their orders."
        careful = f"{helpful} Look the order up before you answer."
        support = SampleAgent(
            "SampleSupportAgent",
            words.SUPPORT,
            [(helpful, small), (careful, small), (careful, quick)],
            (FIND_ORDER, TRACK_PARCEL, REFUND),
            uses_tools=0.7,
        )
        researcher = SampleAgent(
            "SampleResearchAgent",
            words.RESEARCH,
            [("Read the sources, and cite them.", quick)],
            (READ_PAGE,),
            uses_tools=0.8,
        )
        research = SampleTool(
            *("research", "question", "{topic}", "Asking sample-research...", "", ""),
            ms=0,
            agent=researcher,
        )
        exact = "Answer from the sales database."
        analyst = SampleAgent(
            "SampleAnalystAgent",
            words.ANALYSIS,
            [(exact, large), (f"{exact} Show the figures in a table.", large)],
            (RUN_QUERY, CALCULATE, research),
            uses_tools=0.75,
        )
        private = SampleAgent("SamplePrivateAgent", words.GENERAL, [(brief, unpriced)])
        self.titler = SampleAgent("TitleAgent", (), [("Name this chat.", small)], action="title")
        self.job = SampleAgent(
            "SampleDigestAgent",
            words.ANALYSIS,
            [("Write the daily digest.", thinker)],
            (RUN_QUERY,),
            uses_tools=0.6,
            action="digest",
        )
        self.agents = [assistant, support, analyst, researcher, private, self.job]
        self.shares = [38, 30, 14, 10, 4, 4]

    def blobs(self) -> dict[str, Any]:
        versions = (version for agent in (*self.agents, self.titler) for version in agent.versions)
        return {key: blob for version in versions for key, blob in version.blobs.items()}
