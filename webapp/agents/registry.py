"""The agents that people can chat with: ours, the agents directory's and the database's."""

import importlib
import importlib.util
import logging
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from webapp.agentlib import ChatAgent, DeclarationError, manifest
from webapp.agentlib.base import missing_field
from webapp.agents.analyst import AnalystAgent
from webapp.agents.assistant import AssistantAgent
from webapp.agents.browser import BrowserAgent
from webapp.agents.lending import Agents, chat_agent
from webapp.agents.stored import DRAFT, StoredAgents
from webapp.storage import User

log = logging.getLogger(__name__)
BUILT_IN: list[type[ChatAgent]] = [AssistantAgent, BrowserAgent, AnalystAgent]
_WATCHED = (".py", ".md", ".jinja", ".json")


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f', line {self.line}' if self.line else ''}: {self.message}"


class Registry:
    """A file that fails to load becomes a `Problem`, and the other agents go on working."""

    def __init__(self, directory: Path, *, quiet: bool = False) -> None:
        self.directory, self._quiet = directory, quiet
        self.in_code: Agents = {}  # Built in, or from a file.
        self._problems: list[Problem] = []
        self.load()

    @property
    def default(self) -> type[ChatAgent]:
        return AssistantAgent

    @property
    def agents(self) -> dict[str, type[ChatAgent]]:
        """All but drafts, whoever may use them. For a person, ask `available_to`."""
        return {**self.in_code, **self.stored.current().published}

    @property
    def problems(self) -> list[Problem]:
        stored = self.stored.current().problems.items()
        return [*self._problems, *(Problem(slug, None, message) for slug, message in stored)]

    def available_to(self, user: User | None) -> dict[str, type[ChatAgent]]:
        """The agents that this person may use, by slug. `None` gets those open to everyone."""
        shelf = self.stored.current()
        allowed = {s: agent for s, agent in shelf.published.items() if shelf.rows[s].admits(user)}
        return {**self.in_code, **allowed}

    def find(self, slug: str, user: User | None) -> type[ChatAgent] | None:
        """One of `available_to(user)` or, for an admin, the draft that `NAME:draft` means."""
        if slug.endswith(DRAFT) and user and user.is_admin:
            return self.stored.draft(slug.removesuffix(DRAFT))
        return self.in_code.get(slug) or self.available_to(user).get(slug)

    def load(self) -> None:
        self._stamp = self._fingerprint()
        self._forget_modules()
        agents = {agent.slug: agent for agent in BUILT_IN}
        sources = dict.fromkeys(agents, "a built-in agent")
        problems = []
        for path in self._files():
            try:
                for agent in self._agents_in(path, agents):
                    try:
                        _check(agent, sources.get(agent.slug))
                    except DeclarationError as error:
                        problems.append(Problem(path.name, _line_of(agent, path), str(error)))
                    else:
                        agents[agent.slug], sources[agent.slug] = agent, path.name
            except (Exception, SystemExit) as error:
                problems.append(self._problem(path, error))
        for problem in () if self._quiet else problems:
            log.error("An agent did not load. %s", problem)
        self.in_code, self.stored, self._problems = agents, StoredAgents(agents), problems

    def reload_if_changed(self) -> bool:
        if changed := self._fingerprint() != self._stamp:
            self.load()
            log.info("Reloaded the agents: %s", ", ".join(self.in_code))
        return changed

    def _fingerprint(self) -> dict[Path, tuple[int, int]]:
        stamps = {}
        for path in self.directory.rglob("*"):
            if path.suffix in _WATCHED and path.is_file():
                stamps[path] = (stat := path.stat()).st_mtime_ns, stat.st_size
        return stamps

    def _files(self) -> list[Path]:
        return [
            path
            for path in sorted(self.directory.glob("*"))
            if path.name.lower().endswith((".py", ".agent.md"))
            and not path.name.startswith((".", "_", "test_", "conftest."))
        ]

    def _forget_modules(self) -> None:
        for name, module in sys.modules.copy().items():  # Another thread may be importing.
            source = getattr(module, "__dict__", {}).get("__file__") or ""
            top = source.removeprefix(f"{self.directory}/").partition("/")[0]
            # By name too: the directory may hold a virtual environment, or Glassdesk itself.
            ours = top.removesuffix(".py") == name.removeprefix("_agent_").split(".")[0]
            if ours and name.split(".")[0] != "webapp":
                del sys.modules[name]
        importlib.invalidate_caches()

    def _agents_in(self, path: Path, lenders: Agents) -> Iterator[type[ChatAgent]]:
        if path.suffix.lower() != ".py":
            yield chat_agent(manifest.load(path), lenders)
            return
        module = self._import(path)
        for value in dict.fromkeys(v for v in vars(module).values() if isinstance(v, type)):
            written_here = value.__module__ == module.__name__
            if written_here and issubclass(value, ChatAgent) and value.__name__[0] != "_":
                yield value

    def _import(self, path: Path) -> ModuleType:
        """Under its plain name, so that files can import each other, unless a library has it."""
        if str(self.directory) not in sys.path:
            sys.path.append(str(self.directory))
        name = path.stem
        if (known := sys.modules.get(name)) and getattr(known, "__file__", None) == str(path):
            return known
        found = importlib.util.find_spec(name) if name.isidentifier() and not known else None
        if found is None or found.origin != str(path):
            name = f"_agent_{name}"
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        # Cached bytecode is dated to the second, and would hide a quick edit.
        caching, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.dont_write_bytecode = caching
        return module

    def _problem(self, path: Path, error: BaseException) -> Problem:
        message = str(error)
        if isinstance(error, manifest.ManifestError):
            return Problem(path.name, error.line, " ".join([error.message, *error.problems[1:]]))
        frames = traceback.extract_tb(error.__traceback__)
        places = [(frame.filename, frame.lineno) for frame in frames]
        if isinstance(error, SyntaxError):
            places.append((str(error.filename), error.lineno))
            message = error.msg
        inside = [place for place in places if Path(place[0]).parent == self.directory]
        file, line = inside[-1] if inside else (path.name, None)
        if Path(file).name != path.name:
            message += f" (imported by {path.name})"
        kind = "" if isinstance(error, DeclarationError) else f"{type(error).__name__}: "
        return Problem(Path(file).name, line, kind + message)


def _check(agent: type[ChatAgent], rival: str | None) -> None:
    if rival:
        raise DeclarationError(f"The slug {agent.slug!r} is taken by {rival}. Rename one.")
    agent.check_templates()
    if field := missing_field(agent, ChatAgent):
        raise DeclarationError(
            f"{agent.__name__} needs {field!r}, which a chat cannot supply. "
            "Give the field a default."
        )


def _line_of(agent: type[ChatAgent], path: Path) -> int | None:
    lines = path.read_bytes().splitlines()
    start = f"class {agent.__name__}(".encode()
    return next((n for n, line in enumerate(lines, 1) if line.startswith(start)), None)
