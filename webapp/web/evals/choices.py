"""The versions and models that the person who is asking may try."""

from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Select, func, select

from webapp.agentlib import ChatAgent
from webapp.agentlib.settings_check import is_model_name
from webapp.agents.stored import DRAFT
from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.providers.catalog import qualified
from webapp.storage import AgentRun
from webapp.storage.cohorts import codename
from webapp.storage.database import database
from webapp.web.access import me
from webapp.web.extensions import runtime
from webapp.web.models import own_model, pickable_models
from webapp.web.time_zone import local_date

_RECENT_TURNS = 5000
_MOST_VERSIONS = 30


@dataclass(frozen=True, slots=True)
class Choices:
    """`original` is the version of the turn that is being replayed."""

    slug: str
    original: Candidate | None = None

    @classmethod
    def of(cls, slug: str, original: Candidate | None = None) -> Choices:
        choices = cls(slug.removesuffix(DRAFT), original)
        # One that is unpublished, or does not load, is no more open than it is in a chat.
        closed = (
            choices.current is None and choices.slug in runtime().registry.stored.current().rows
        )
        if (closed or slug.endswith(DRAFT)) and not me().is_admin:
            raise EvalError(f"The {choices.slug} agent is not open to you. An admin can add you.")
        return choices

    @property
    def current(self) -> type[ChatAgent] | None:
        return runtime().registry.find(self.slug, me())

    @property
    def draft(self) -> type[ChatAgent] | None:
        return runtime().registry.find(self.slug + DRAFT, me())

    def versions(self) -> dict[str, str]:
        """Each choice's key and its words. The first is the default."""
        found = {"original": f"As it was ({self.original.codename})"} if self.original else {}
        if self.current:
            found["current"] = "The agent as it is now"
        if self.draft:
            found["draft"] = "Its draft"
        turns = self._own_turns().order_by(AgentRun.id.desc()).limit(_RECENT_TURNS).subquery()
        last = func.max(turns.c.created_at)
        recent = select(turns.c.version_digest, func.min(turns.c.model), last)
        recent = recent.group_by(turns.c.version_digest).order_by(last.desc())
        with database().read() as connection:
            for digest, model, ran in connection.execute(recent.limit(_MOST_VERSIONS)):
                name = (model or "").partition("/")[2]
                found[digest] = f"{codename(digest)}, on {name}, last ran {local_date(ran)}"
        return found

    def _own_turns(self) -> Select[*tuple[Any, ...]]:
        """An action can put a person's text into a version, so each gets those that they ran."""
        runs = AgentRun.__table__.c
        turns = select(*runs["version_digest", "model", "created_at"]).where(
            runs.agent == self.slug, runs.purpose == "reply", runs.version_digest.is_not(None)
        )
        return turns if me().is_admin else turns.filter_by(owner_id=me().id)

    def candidate(self, key: str) -> Candidate:
        original = self.original
        if original and key in ("original", original.version):
            return original
        if key in ("current", "draft"):
            if (agent := self.draft if key == "draft" else self.current) is None:
                raise EvalError(f"{self.slug} has no {key} version that loads. Pick another.")
            return Candidate.of_agent(agent, me(), key.capitalize())
        with database().read() as connection:
            ran = connection.execute(self._own_turns().filter_by(version_digest=key).limit(1))
            if ran.first() is None:
                raise EvalError(f"That is not a version of {self.slug} that you can try.")
        return Candidate.of_version(key, self.slug, self.current, me())

    def models(self) -> list[str]:
        """What is on offer, and the agent's own."""
        own = (
            [own_model(agent), *map(qualified, agent.fallback_models)]
            if (agent := self.current)
            else []
        )
        return list(dict.fromkeys([*pickable_models(), *own]))

    def checked_model(self, name: str) -> str:
        """An admin may name any hosted model. A local one could be a file, or a download."""
        name = qualified(name.strip())
        if name in self.models():
            return name
        if not me().is_admin or name.lower().startswith("local/"):
            raise EvalError(f"{name[:100]} is not one of the models on offer here. Pick another.")
        if len(name) > 200 or not (is_model_name(name) and name.isprintable()):
            raise EvalError("Write the model as provider/model, such as openai/gpt-5.")
        return name

    def on_model(self, candidate: Candidate, name: str) -> Candidate:
        """With no name it keeps its own, which may have been withdrawn since that version ran."""
        if name.strip():
            candidate = candidate.with_model(self.checked_model(name))
        if me().is_admin:
            return candidate
        self.checked_model(candidate.models[0])
        offered = self.models()
        return replace(candidate, models=[name for name in candidate.models if name in offered])
