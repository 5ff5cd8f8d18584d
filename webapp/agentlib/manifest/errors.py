"""What is wrong with a manifest, and on which line."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from webapp.agentlib.errors import DeclarationError

Key = tuple[str | int, ...]  # The way to a value, such as ("tools", 0, "name").
BODY = "instructions"


class Problem(str):
    """One mistake as a sentence that begins with its line. `message` is the sentence alone."""

    message: str
    line: int | None

    def __new__(cls, message: str, line: int | None = None) -> Self:
        problem = super().__new__(cls, f"Line {line}: {message}" if line else message)
        problem.message, problem.line = message, line
        return problem


class ManifestError(DeclarationError):
    """`line` and `message` are those of the first of its `problems`."""

    def __init__(self, problems: Sequence[Problem], path: Path | None = None) -> None:
        super().__init__(problems, path)
        self.problems, self.path = list(problems), path
        self.line: int | None = problems[0].line
        self.message: str = problems[0].message

    def __str__(self) -> str:
        return (f"{self.path.name}: " if self.path else "") + "\n".join(self.problems)


class Fault(Exception):
    """A mistake in the value at `key`, `down` lines below where that value begins."""

    def __init__(self, key: Key, message: str, down: int = 0) -> None:
        super().__init__(message)
        self.key, self.message, self.down = key, message, down


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a manifest was read from. A dict has no lines, and text has no path."""

    path: Path | None = None
    lines: Mapping[Key, int] = field(default_factory=dict)

    def error(self, *faults: Fault) -> ManifestError:
        problems = (Problem(fault.message, self._line(fault)) for fault in faults)
        return ManifestError(sorted(problems, key=lambda p: p.line or 0), self.path)

    def _line(self, fault: Fault) -> int | None:
        """A key that is missing is reported at the nearest one that holds it."""
        holders = (fault.key[:length] for length in range(len(fault.key), -1, -1))
        return next((self.lines[key] + fault.down for key in holders if key in self.lines), None)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self.error(fault) from None


def dotted(key: Key) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part[:60]}" for part in key)
    return "".join(parts).removeprefix(".") or "The manifest"


def shown(value: object) -> str:
    text = "empty" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:59]}…"


def wrong(key: Key, value: object, wanted: str) -> Fault:
    return Fault(key, f"{dotted(key)} is {shown(value)}. Make it {wanted}.")
