"""Turns an MCP result into what the model, the tool card and the trace get."""

import json
from collections.abc import Callable
from typing import Any

from webapp.providers.exchange import Json


def readable(result: Json, hide: Callable[[str], str]) -> Any:
    """`result` is as it was on the wire. `hide` takes credentials out of a text."""
    binaries: dict[str, str] = {}
    texts = [_as_text(block, binaries) for block in result.get("content", ())]
    data = result.get("structuredContent")
    if data is not None and not result.get("isError"):
        # Servers send their data twice, once as text for clients that read nothing else.
        if isinstance(data, dict) and len(texts) == 1 and list(data.values()) == texts:
            data = None
        elif _repeat(texts, data):
            texts = []
    text = hide("\n\n".join(filter(None, texts)))
    data = _each_text(data, lambda value: binaries.get(value) or hide(value))
    if result.get("isError"):
        failure = {"error": text.strip() or "The tool reported an error."}
        return failure if data is None else failure | {"details": data}
    if data is None:
        return text or "The tool returned nothing."
    if text:
        return {"text": text, "data": data}
    # At the top, an `error` key would mark the call as failed.
    return {"data": data} if isinstance(data, dict) and "error" in data else data


def _as_text(block: Json, binaries: dict[str, str]) -> str:
    """`binaries` collects each description, since the structured data may hold the bytes again."""
    kind = block["type"]
    if kind == "resource_link":
        about = f": {block['description']}" if block.get("description") else ""
        return f"[Link to {block['name']} at {block['uri']}{about}]"
    body = block.get("resource", block)
    if "text" in body:
        return f"[{body['uri']}]\n{body['text']}" if "uri" in body else str(body["text"])
    encoded = body.get("data") or body.get("blob") or ""
    size = len(encoded.rstrip("=")) * 3 // 4
    what = f"File {body['uri']}" if "uri" in body else kind.capitalize()
    description = f"[{what}, {body.get('mimeType', 'binary')}, {size:,} bytes, not shown]"
    if encoded:
        binaries[encoded] = description
    return description


def _repeat(texts: list[str], data: Any) -> bool:
    """Whether the texts only spell out the data, the one value that it wraps, or that's items."""
    inner = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    spellings = [[data], [inner], inner if isinstance(inner, list) else []]
    return any(
        len(values) == len(texts) and all(map(_says, texts, values, strict=True))
        for values in spellings
    )


def _says(text: str, value: Any) -> bool:
    try:
        return bool(text == value or json.loads(text) == value)
    except ValueError, RecursionError:
        return False


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def progress_line(done: float, total: float | None, message: str | None) -> str:
    count = f"{done:.10g}/{total:.10g}" if total else f"{done:.10g}"
    if not message:
        return count
    return f"{message} ({count})" if total and count not in message else message
