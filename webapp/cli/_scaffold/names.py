"""Names as people type them, in the forms that code and files need."""

import keyword
import re
from dataclasses import dataclass

import click

from webapp.storage.base import snake_case

MAX_LENGTH = 40
_WORDS = re.compile(r"[A-Za-z][A-Za-z0-9]*(?:[-_ ][A-Za-z0-9]+)*")


def _checked(typed: str, what: str, limit: int) -> str:
    if not _WORDS.fullmatch(typed) or len(typed) > limit:
        raise click.UsageError(
            f"{typed[:80]!r} cannot be {what}. Begin with a letter, and use up to {limit} letters "
            "from A to Z and digits, with - or _ between words."
        )
    return typed


def identifier(typed: str, what: str) -> str:
    """A name for a method, field or parameter, with its letter case kept."""
    name = re.sub("[- ]", "_", _checked(typed, what, MAX_LENGTH))
    if keyword.iskeyword(name) or name == "self":
        raise click.UsageError(f"{name!r} is a word of Python's, and cannot be {what}. Rename it.")
    return name


@dataclass(frozen=True, slots=True)
class Name:
    """`customer-support`, `CustomerSupport` and `CustomerSupportAgent` are one name."""

    stem: str
    kind: str  # `Agent` or `Context`.

    @classmethod
    def typed(cls, typed: str, kind: str) -> Name:
        words = re.split("[-_ ]", _checked(typed, f"the {kind.lower()}'s name", MAX_LENGTH))
        joined = "".join(word[0].upper() + word[1:] for word in words)
        return cls(joined.removesuffix(kind) or joined, kind)

    @property
    def class_name(self) -> str:
        return self.stem + self.kind

    @property
    def snake(self) -> str:
        return snake_case(self.stem)

    @property
    def module(self) -> str:
        """With its kind in it, so that it hides no library, and never named like a test."""
        module = snake_case(self.class_name)
        return f"{self.kind.lower()}_{self.snake}" if module.startswith("test_") else module
