"""What tools return and actions are given, as plain data."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from webapp.providers.text import clean_all


def jsonable(value: object) -> Any:
    """Anything as JSON values whose text every database and provider accepts."""
    return clean_all(to_jsonable_python(clean_all(value), fallback=_plain, bytes_mode="base64"))


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) else str(value)
