"""Removes a model's reasoning text from its raw payload and its replay state."""

from typing import Any

REDACTED = "[Redacted]"


def without_reasoning(value: Any) -> Any:
    """A copy in which reasoning is empty. Encrypted reasoning stays: it cannot be read."""
    if isinstance(value, list):
        return [without_reasoning(item) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {name: without_reasoning(item) for name, item in value.items()}
    for name in ("reasoning_content", "reasoning"):
        if isinstance(copy.get(name), str):
            copy[name] = ""
    if isinstance(details := copy.pop("reasoning_details", None), list):
        # A signature is refused without the text that it signs, so both go.
        encrypted = [detail for detail in details if _is_encrypted(detail)]
        copy |= {"reasoning_details": encrypted} if encrypted else {}
    if copy.get("type") == "reasoning":
        copy["summary"] = []
        if copy.get("content"):
            copy["content"] = [{"type": "reasoning_text", "text": ""}]
    return copy


def _is_encrypted(detail: object) -> bool:
    return isinstance(detail, dict) and detail.get("type") == "reasoning.encrypted"
