"""Which of a server's tools an agent offers, and on what terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from webapp.agentlib.errors import DeclarationError
from webapp.agentlib.tool_marks import CacheRule, check_seconds
from webapp.providers.exchange import Json

Names = Sequence[str]


@dataclass(frozen=True)
class Choice:
    only: Names | None = None
    without: Names = ()

    def allows(self, names: Names) -> bool:
        """`names` are the ways to write one tool: alone, and with its server's name before it."""
        chosen = self.only is None or _matches(self.only, names)
        return chosen and not _matches(self.without, names)


@dataclass(frozen=True, eq=False)
class Rules:
    tools: Names | None = None
    exclude: Names = ()
    approval: bool | Names = False
    cache: bool | float | Mapping[str, float] = False
    shared: bool = False
    per_user: bool = False
    timeout: float | None = None
    idle_timeout: float = 120
    connect_timeout: float = 10

    def __post_init__(self) -> None:
        lists = {"tools": self.tools or (), "exclude": self.exclude}
        if not isinstance(self.approval, bool):
            lists["approval"] = self.approval
        for option, names in lists.items():
            if not (isinstance(names, list | tuple) and all(isinstance(n, str) for n in names)):
                raise DeclarationError(f'{option} is a list of names, as in {option}=["search"].')
        check_seconds("timeout", self.timeout)
        check_seconds("idle_timeout", self.idle_timeout or 0)
        check_seconds("connect_timeout", self.connect_timeout or 0)
        for ttl in self.cache.values() if isinstance(self.cache, Mapping) else [self.cache or None]:
            check_seconds("cache", ttl)
        if self.shared and not self.cache:
            raise DeclarationError("shared=True shares cached results. Add cache=SECONDS.")

    @property
    def choice(self) -> Choice:
        return Choice(self.tools, self.exclude)

    def asks(self, names: Names) -> bool:
        return self.approval if isinstance(self.approval, bool) else _matches(self.approval, names)

    def cache_rule(self, names: Names, annotations: Json) -> CacheRule | None:
        if isinstance(self.cache, Mapping):
            ttl = next((ttl for name, ttl in self.cache.items() if _matches([name], names)), None)
            return CacheRule(ttl, self.shared) if ttl else None
        # Replaying a tool that changes something would report a change that was never made.
        writes = annotations.get("readOnlyHint") is False or (
            annotations.get("destructiveHint") and not annotations.get("readOnlyHint")
        )
        if writes or not self.cache:
            return None
        return CacheRule(None if self.cache is True else self.cache, self.shared)

    def unmatched(self, names: set[str]) -> dict[str, str]:
        """For each option, a name in it that fits none of these."""
        options = {
            "tools": self.tools or (),
            "exclude": self.exclude,
            "approval": () if isinstance(self.approval, bool) else self.approval,
            "cache": self.cache if isinstance(self.cache, Mapping) else (),
        }
        return {
            option: pattern
            for option, patterns in options.items()
            for pattern in patterns
            if "*" not in pattern and pattern not in names
        }


def _matches(patterns: Iterable[str], names: Names) -> bool:
    return any(name == p or fnmatchcase(name, p) for p in patterns for name in names)
