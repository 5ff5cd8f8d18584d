"""What is tried: instructions, models, settings and tool schemas, with no code behind them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

from webapp.agentlib import ApplicationAgent
from webapp.agentlib.errors import explain
from webapp.agentlib.instructions import Template
from webapp.agentlib.plan import Plan
from webapp.agentlib.provenance import Provenance
from webapp.evals.errors import EvalError
from webapp.providers.catalog import qualified
from webapp.providers.exchange import Json, Options
from webapp.storage import AgentRun, User
from webapp.storage.blobs import read_blob
from webapp.storage.cohorts import codename, instructions_digest
from webapp.storage.database import ReadOnlyError, database

MAX_INSTRUCTIONS = 500_000
_ANY_QUESTION = "Hello."


@dataclass(frozen=True, slots=True)
class Candidate:
    agent: str  # The slug whose budget pays.
    label: str  # Such as `Current` or `Draft`.
    instructions: str
    template: str  # Before it was filled in. This is what tells versions apart.
    models: Sequence[str]  # The first choice, then the fallbacks.
    options: Options = field(default_factory=Options)
    tools: Sequence[Json] = ()
    max_steps: int = 20
    max_cost: Decimal | None = None
    # Gives the instructions for a question. It is called before a run is queued, and not stored.
    fill: Callable[[str], str] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of_agent(
        cls, agent: type[ApplicationAgent], user: User | None, label: str = "Current"
    ) -> Self:
        """What the class's `answer` would send for this person. It need not be registered."""
        rehearse = _Rehearsal(agent, user)
        plan, limit = rehearse(_ANY_QUESTION), agent.max_cost_per_turn
        return cls(
            agent=agent.slug,
            label=label,
            instructions=plan.instructions,
            template=plan.template,
            models=plan.models,
            options=plan.options,
            tools=plan.tools,
            max_steps=agent.max_steps,
            max_cost=None if limit is None else Decimal(str(limit)),
            fill=lambda question: rehearse(question).instructions,
        )

    @classmethod
    def of_version(
        cls, digest: str, slug: str, agent: type[ApplicationAgent] | None, user: User | None
    ) -> Self:
        """A version that has run. If it has a template, the agent's present fields fill it in."""
        stored = cls.as_stored(digest, slug)
        ran = AgentRun.select().where(version_digest=digest).last()
        if ran is None or ran.instructions_digest == instructions_digest(stored.template):
            return stored

        def fill(question: str) -> str:
            if agent is None:
                raise EvalError(f"{slug} is not loaded, so its instructions cannot be filled in.")
            return _Rehearsal(agent, user).filled(stored.template, question)

        return replace(stored, instructions=fill(_ANY_QUESTION), fill=fill)

    @classmethod
    def as_stored(cls, digest: str, slug: str) -> Self:
        """With its template not filled in."""
        with database().read() as connection:
            version = read_blob(connection, digest)
            if not (isinstance(version, dict) and "models" in version):
                raise EvalError("That version is no longer stored.")
            tools = read_blob(connection, version["tools"])
        return cls(
            agent=slug,
            label="Earlier",
            instructions=version["instructions"],
            template=version["instructions"],
            models=version["models"],
            options=Options(**version["settings"]),
            tools=tools or [],
            max_steps=version["max_steps"],
        )

    def with_instructions(self, text: str) -> Self:
        """They are sent as they are. Nothing that a person types is run as a template."""
        if len(text) > MAX_INSTRUCTIONS:
            raise EvalError(f"Instructions have at most {MAX_INSTRUCTIONS:,} characters.")
        return replace(self, label="Edited", instructions=text, template=text, fill=None)

    def with_model(self, name: str | None) -> Self:
        """With no fallbacks, which would answer in the name of the model that is being tried."""
        if not name or qualified(name) == self.models[0]:
            return self
        label = "Edited" if self.label == "Edited" else "Other model"
        return replace(self, label=label, models=[qualified(name)])

    def asked(self, question: str) -> Self:
        """With its instructions filled in for this question."""
        return replace(self, instructions=self.fill(question), fill=None) if self.fill else self

    def plan(self) -> Plan:
        fixed = (self.instructions, self.template, self.tools, self.models, self.options)
        return Plan(None, (), *fixed)

    @property
    def version(self) -> str:
        """The digest that its real turns have, or would have."""
        agent = ApplicationAgent()
        vars(agent)["max_steps"] = self.max_steps
        return Provenance(agent, self.plan()).version

    @property
    def codename(self) -> str | None:
        return codename(self.version)

    def stored(self) -> Json:
        columns = asdict(replace(self, fill=None))
        return columns | {"max_cost": None if self.max_cost is None else str(self.max_cost)}

    @classmethod
    def load(cls, stored: Json) -> Self:
        limit = stored["max_cost"] and Decimal(stored["max_cost"])
        fields: Json = stored | {"options": Options(**stored["options"]), "max_cost": limit}
        return cls(**fields)


class _Rehearsal:
    """Has an agent build its prompt, which is never sent, while it can store nothing."""

    def __init__(self, agent: type[ApplicationAgent], user: User | None) -> None:
        self._name, self._user = agent.__name__, user
        fields = {"user": user} if "user" in agent.field_names() else {}
        self._agent: Any = self._guarded(lambda: agent(**fields))

    def __call__(self, question: str) -> Plan:
        plan: Plan = self._guarded(lambda: self._agent.answer(question.strip() or "?").plan)
        return plan

    def filled(self, source: str, question: str) -> str:
        current = self._agent.instructions
        template = type(current)(source) if isinstance(current, Template) else Template(source)
        if isinstance(current, Template):
            vars(template).update(vars(current))
        fields = {name: getattr(self._agent, name) for name in self._agent.field_names()}
        return str(self._guarded(lambda: template.render(fields | {"message": question})))

    def _guarded(self, work: Callable[[], Any]) -> Any:
        try:
            with database().without_writes():
                return work()
        except ReadOnlyError:
            raise EvalError(
                f"{self._name} stores something, or calls a model, while it builds its prompt. "
                "That cannot be done without effect, so try a version that has already run."
            ) from None
        except Exception as error:
            alone = "" if self._user else " It was given no user."
            cause = explain(error)[1].rstrip(".")
            raise EvalError(f"{self._name} could not build its prompt. {cause}.{alone}") from None
