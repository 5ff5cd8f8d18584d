"""The two tools through which a model looks into files that are too long for its prompt."""

import functools
import heapq
import math
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from webapp.agentlib.attached import NO_TEXT
from webapp.agentlib.tool_marks import tool_description
from webapp.agentlib.tool_schemas import Tool, declared_tool
from webapp.providers.exchange import Json
from webapp.storage import Attachment

_NAMES = ("search_files", "read_file")
_RESULTS = 6
_EXCERPT = 600
_MOST_PAGES = 5
_MOST_TERMS = 24
_CITE = "Cite a page as a Markdown link to its `link`, such as [report.pdf, page 3](link)."
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Scripts that put no spaces between words are searched by overlapping pairs of signs.
_TERM = re.compile(
    rf"(?=([{_UNSPACED}]{{2}}|(?<![{_UNSPACED}])[{_UNSPACED}]))"
    rf"|([^\s{_UNSPACED}!-/:-@\[-^`{{-~\u2010-\u2027\u3000-\u303f]+)"
)
_ACCENTS = re.compile("[\u0300-\u036f]")


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return unicodedata.normalize(
        "NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
    )


@dataclass(frozen=True, slots=True)
class FileTools:
    """No argument names a chat, so a model reaches only the files of this one."""

    chat_id: int

    @tool_description(lambda args: f"Searching the files for {args['query'][:80]}...")
    def search_files(
        self,
        query: Annotated[str, Field(max_length=1000), "Words that the passage would hold"],
        file: Annotated[int | None, "A file's number. Leave it out to search them all"] = None,
    ) -> Json:
        """Find the pages of the attached files that best match some words."""
        if not (files := self._files(file)):
            return self._missing()
        phrase = _folded(query).strip()
        words = [pair or word for pair, word in _TERM.findall(phrase)]
        terms = list(dict.fromkeys([phrase, *words] if phrase else []))[:_MOST_TERMS]
        hits = [
            (each, number, text, counts)
            for each in files
            for number, text in enumerate(each.page_texts(), 1)
            if any(counts := list(map(_folded(text).count, terms)))
        ]
        # A rare word counts for more than a common one, and its repeats for less and less.
        pages = sum(each.pages for each in files)
        spread = [sum(1 for *_, counts in hits if counts[n]) for n in range(len(terms))]
        weights = [math.log(1 + (pages - n + 0.5) / (n + 0.5)) for n in spread]
        best = heapq.nlargest(
            _RESULTS,
            hits,
            lambda hit: sum(w * n / (n + 1) for w, n in zip(weights, hit[3], strict=True)),
        )
        rarest = [term for _, term in sorted(zip(weights, terms, strict=True), reverse=True)]
        results = [_page(each, n, _excerpt(text, rarest)) for each, n, text, _ in best]
        advice = _CITE if results else "Try other words, or read the pages."
        return {"matching_pages": len(hits), "results": results, "note": advice}

    @tool_description(lambda args: f"Reading page {args['page']} of file {args['file']}...")
    def read_file(
        self,
        file: Annotated[int, "The file's number"],
        page: Annotated[int, Field(ge=1), "The first page to read"] = 1,
        count: Annotated[int, Field(ge=1), f"How many pages, up to {_MOST_PAGES}"] = 1,
    ) -> Json:
        """Read whole pages of an attached file."""
        if not (files := self._files(file)):
            return self._missing()
        found = files[0]
        if page > found.pages:
            return {"error": f"{found.name} ends at page {found.pages}."}
        texts = found.page_texts(page, page + min(count, _MOST_PAGES) - 1)
        pages = [_page(found, n, text or NO_TEXT) for n, text in enumerate(texts, page)]
        return {"pages": pages, "last_page": found.pages, "note": _CITE}

    def _files(self, number: int | None) -> list[Attachment]:
        files = Attachment.of_chat(self.chat_id)
        return [file for file in files if file.pages and number in (None, file.number)]

    def _missing(self) -> Json:
        known = ", ".join(f"{file.number} ({file.name})" for file in self._files(None))
        return {"error": f"This chat has no such file with text. It has: {known or 'none'}."}


def _page(file: Attachment, number: int, text: str) -> Json:
    where = {"file": file.number, "name": file.name, "page": number, "link": file.link(number)}
    return where | {"text": text}


def _excerpt(text: str, terms: list[str]) -> str:
    folded = _folded(text)
    place = next(folded.index(term) for term in terms if term in folded)
    start = max(0, place * len(text) // len(folded) - _EXCERPT // 3)
    end = start + _EXCERPT
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"


@functools.cache
def _declared() -> list[Tool]:
    return [declared_tool(FileTools, name) for name in _NAMES]


def file_tool_schemas() -> list[Json]:
    return [tool.schema for tool in _declared()]


def file_tool(schema: Json, chat_id: int | None) -> Tool | None:
    """The tool, if this schema is one of ours and not an agent's own of the same name."""
    if chat_id is None or schema["name"] not in _NAMES:
        return None
    found = next((tool for tool in _declared() if tool.schema is schema), None)
    if found is None:
        return None
    return replace(found, run=lambda _, arguments: found.run(FileTools(chat_id), arguments))
