"""A chat's JSON document as Markdown for people, and as rows for spreadsheets."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from webapp.providers.text import dump_json
from webapp.rendering.formats import pretty
from webapp.storage.base import Json
from webapp.storage.ledger import TOKEN_COLUMNS
from webapp.transfer.exporting import active_branch

CSV_COLUMNS = (
    *("title", "message", "parent", "on_active_branch", "created_at", "role", "status", "content"),
    *("reasoning", "tool_name", "tool_arguments", "files", "model", *TOKEN_COLUMNS),
    *("cost_usd", "cost_source", "rating", "comment", "trace_id", "error"),
)
_FENCE = re.compile(r"^ {0,3}(`{3,}(?!.*`)|~{3,})(.*)$", re.MULTILINE)
_SOURCES = ("unknown", "estimated", "computed", "reported")  # The least certain first.


def as_markdown(document: Json) -> str:
    """The active branch."""
    asked = {turn["question"]: turn["asked"] for turn in document["turns"]}
    parts = [f"# {_literal(document['title']) or 'Untitled'}"]
    for question, replies in _exchanges(active_branch(document)):
        if question:
            parts += [
                "## You",
                *_blocks(question, asked.get(question["id"]) or question["content"]),
            ]
        answer = [block for reply in replies for block in _blocks(reply, reply["content"])]
        if error := _error(replies[-1] if replies else question):
            answer.append(f"**This turn failed:** {_literal(error)}")
        parts += ["## Assistant", *answer] if answer else []
    return "\n\n".join(parts) + "\n"


def _exchanges(messages: Sequence[Json]) -> list[tuple[Json, list[Json]]]:
    """Each question and what followed it. A chat that begins with a reply has an empty one."""
    found: list[tuple[Json, list[Json]]] = [({}, [])]
    for message in messages:
        if message["role"] == "user":
            found.append((message, []))
        else:
            found[-1][1].append(message)
    return found


def _error(message: Json) -> str:
    return str(message.get("details", {}).get("error", ""))


def _literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#&$])", r"\\\1", " ".join(text.split()))


def _blocks(message: Json, text: str) -> Iterator[str]:
    if message["role"] == "tool":
        summary = f"Tool: {message.get('tool_name', '')} ({message['status']})"
        yield _folded(summary, pretty(message.get("tool_arguments", {})), text)
        return
    if reasoning := message.get("reasoning"):
        yield _folded("Reasoning", reasoning)
    if text:
        yield _with_fence_closed(text)
    if message["status"] == "partial":
        yield "*This reply was cut short.*"
    for file in message.get("files", ()):
        yield f"Attached: <code>{html.escape(file['name'])}</code>"


def _folded(summary: str, *texts: str) -> str:
    longest = max((len(run) for text in texts for run in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    blocks = "".join(f"{fence}\n{text}\n{fence}\n\n" for text in texts)
    return f"<details>\n<summary>{html.escape(summary)}</summary>\n\n{blocks}</details>"


def _with_fence_closed(text: str) -> str:
    """A reply that stopped inside code would otherwise turn the rest of the chat into code."""
    opened = ""
    for fence, rest in _FENCE.findall(text):
        if not opened:
            opened = fence
        elif fence.startswith(opened) and not rest.strip():
            opened = ""
    return f"{text}\n{opened}" if opened else text


def as_rows(document: Json) -> Iterator[list[object]]:
    """Every branch. A turn's figures stand once, on its last message, so that columns add up."""
    active = {message["id"] for message in active_branch(document)}
    ends = {turn["id"]: turn["end"] for turn in document["turns"]}
    turn_ending = {turn["end"]: turn for turn in document["turns"]}
    calls: defaultdict[int | None, list[Json]] = defaultdict(list)
    for call in document["calls"]:
        calls[ends.get(call["turn"])].append(call)

    def row(cells: Json) -> list[object]:
        return [document["title"], *map(cells.get, CSV_COLUMNS[1:])]

    for message in document["messages"]:
        number, arguments = message["id"], message.get("tool_arguments")
        turn = turn_ending.get(number, {})
        yield row(
            message
            | {name: turn.get(name) for name in ("rating", "comment", "trace_id")}
            | _figures(calls[number])
            | {
                "message": number,
                "error": _error(message),
                "on_active_branch": int(number in active),
                "tool_arguments": None if arguments is None else dump_json(arguments).decode(),
                "files": "\n".join(file["name"] for file in message.get("files", ())),
            }
        )
    for call in calls[None]:  # Such as the one that wrote the title.
        yield row(call | _figures([call]) | {"role": call["purpose"]})


def _figures(calls: Sequence[Json]) -> Json:
    if not calls:
        return {}
    costs = [Decimal(call["cost_usd"]) for call in calls if call["cost_usd"] is not None]
    return {name: sum(call[name] for call in calls) for name in TOKEN_COLUMNS} | {
        "cost_usd": sum(costs, Decimal(0)).normalize() if costs else None,
        "cost_source": min((call["cost_source"] for call in calls), key=_SOURCES.index),
    }
