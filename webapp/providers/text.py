"""Text and JSON that every database and every provider accepts."""

import hashlib
import json
from typing import Any

import orjson

MAX_DEPTH = 64


def clean(text: str) -> str:
    """Drop NUL, which PostgreSQL refuses, and replace halves of surrogate pairs, as UTF-8 must."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "")


def clean_all(value: Any) -> Any:
    """`clean` every string in a JSON value."""
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, dict):
        return {clean_all(key): clean_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [clean_all(item) for item in value]
    return value


def decode_text(data: bytes) -> str | None:
    """A file's text, in whichever encoding it was saved, or `None` if it is not text."""
    import chardet

    era, size = chardet.EncodingEra.MODERN_WEB, len(data) + 1
    found = chardet.detect(data, encoding_era=era, max_bytes=size, prefer_superset=True)
    try:
        return data.decode(found["encoding"]) if found["encoding"] else None
    except UnicodeDecodeError:
        return None


def parse_json(data: bytes) -> Any:
    """Parse a provider's JSON. orjson refuses the half pairs that a split emoji arrives as."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return json.loads(data.decode(errors="replace"))


def dump_json(value: Any, *, sort: bool = False) -> bytes:
    """Compact JSON. orjson refuses half pairs and integers over 64 bits, which tools do return."""
    try:
        return orjson.dumps(value, str, orjson.OPT_SORT_KEYS if sort else 0)
    except orjson.JSONEncodeError:
        text = json.dumps(
            value, ensure_ascii=False, separators=(",", ":"), default=str, sort_keys=sort
        )
        return clean(text).encode()


def is_shallow(value: Any) -> bool:
    """Whether a JSON value can be stored and sent again, both of which recurse."""
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH):
        holders = (v.values() if isinstance(v, dict) else v for v in level)
        if not (level := [c for held in holders for c in held if isinstance(c, dict | list)]):
            return True
    return False


def checksum(value: Any) -> str:
    """The SHA-256 of a value's canonical JSON, in which the order of keys does not count."""
    return hashlib.sha256(dump_json(value, sort=True)).hexdigest()


def estimate_tokens(text: str) -> int:
    """About four bytes a token: close for English and code, and for Chinese at three a sign."""
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return (size + 3) // 4
