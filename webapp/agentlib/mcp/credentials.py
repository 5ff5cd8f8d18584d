"""Finds the credentials in a server's settings, and takes them out of what it says back."""

import base64
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

HIDDEN = "[hidden]"
_TOKEN_NAME = re.compile(r"(?i)(api.?key|token|secret|authorization|bearer|cookie|[_-]pat)$")
# The value may be an ordinary word, such as a column to sort by or the password "postgres".
_WEAKER_NAME = re.compile(r"(?i)(key|pass(word|wd)?|auth)$")
_ASSIGNMENT = re.compile(r"([\w-]+)(?:=|: *)(?!//)([^&;]+)")
_USER_AND_PASSWORD = re.compile(r"://([^/@:\s]*):?([^/@\s]*)@")
_ADDRESS = re.compile(r"\w+://[^/?#]*(.*)")


class Credentials:
    def __init__(self, url: str, args: Sequence[str], named: Sequence[tuple[str, str]]) -> None:
        values = [url, *args, *(value for _, value in named)]
        flags = [pair for pair in itertools.pairwise(args) if pair[0].startswith("-")]
        assigned = [pair for value in values for pair in _ASSIGNMENT.findall(value)]
        pairs = [*named, *flags, *assigned]
        for user, password in _USER_AND_PASSWORD.findall(" ".join(values)):
            basic = base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
            pairs += [("password", password or user), ("token", basic)]
        tokens, weaker = (
            [form for name, value in pairs if pattern.search(name) for form in _forms(value)]
            for pattern in (_TOKEN_NAME, _WEAKER_NAME)
        )
        # Some services put the key in the address's path, and a header may have any name.
        paths = [match[1] for value in values if (match := _ADDRESS.match(value))]
        possible = [part for path in paths for part in re.split(r"[/?&=#]", path)]
        possible += [form for _, value in named for form in _forms(value)]
        # Replacing a word or a short number would falsify results.
        unlike_words = [v for v in weaker if len(v) >= 16 or any(map(str.isdigit, v))]
        self._in_data = _longest_first(v for v in (*tokens, *unlike_words) if len(v) >= 8)
        self._in_messages = _longest_first(
            [*(v for v in (*tokens, *weaker) if len(v) >= 4), *(v for v in possible if len(v) >= 8)]
        )

    def hide(self, message: str) -> str:
        """For notices and logs: without anything that might be a credential."""
        return _without(self._in_messages, message)

    def hide_in_data(self, text: str) -> str:
        """For results: without what is certainly one."""
        return _without(self._in_data, text)


def _forms(value: str) -> Iterator[str]:
    yield from (value, unquote(value), *value.splitlines())
    if len(words := value.split()) == 2:  # A scheme, such as Bearer, and its token.
        yield words[1]


def _longest_first(values: Iterable[str]) -> list[str]:
    return sorted(set(values), key=len, reverse=True)


def _without(values: list[str], text: str) -> str:
    for value in values:
        text = text.replace(value, HIDDEN)
    return text
