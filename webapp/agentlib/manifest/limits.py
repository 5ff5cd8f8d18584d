"""How large a manifest may be, and the two doors by which its content comes in."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from webapp.agentlib.manifest.errors import Fault, Key, dotted, wrong
from webapp.providers.text import clean, decode_text

MAX_SIZE = 1_000_000  # Bytes of a file, and characters once aliases and `$ref`s are written out.
MAX_VALUES = 20_000
MAX_DEPTH = 40
TOO_LARGE = f"A manifest may hold {MAX_SIZE:,} characters at most. Shorten it."
TOO_MANY = f"A manifest may hold {MAX_VALUES:,} values at most, counting each use of an alias."
TOO_DEEP = f"A manifest may nest {MAX_DEPTH} levels deep at most. Flatten it."


def read_text(path: Path, key: Key = ()) -> str:
    try:
        if not path.is_file():
            raise Fault(key, f"There is no file {path.name}. Check its name and its directory.")
        with path.open("rb") as file:
            data = file.read(MAX_SIZE + 1)
    except OSError as error:
        raise Fault(key, f"{path.name} cannot be read: {error.strerror}.") from None
    return decoded(data, path.name, key)


def decoded(data: bytes, name: str, key: Key = (), most: int = MAX_SIZE) -> str:
    if len(data) > most:
        raise Fault(key, f"{name} is over the limit of {most:,} bytes. Shorten it.")
    if (text := decode_text(data)) is None:
        raise Fault(key, f"{name} is not text. Save it again as UTF-8.")
    return text


class Allowance:
    """Copies values as plain JSON data, until they add up to more than a manifest may hold."""

    def __init__(self) -> None:
        self.values = self.characters = 0

    def copy(self, value: object, key: Key = ()) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise Fault(key, TOO_MANY)
        if len(key) > MAX_DEPTH:
            raise Fault(key, TOO_DEEP)
        if isinstance(value, Mapping):
            return {self._text(k, key): self.copy(v, (*key, k)) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.copy(item, (*key, number)) for number, item in enumerate(value)]
        if isinstance(value, str):
            return self._text(value, key)
        if isinstance(value, int) and abs(value) >= 2**63:
            raise Fault(key, f"{dotted(key)} is too large a number. Put it in quotes.")
        if value is None or type(value) in (bool, int):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        raise wrong(key, value, "text, a finite number, true, false, a list or a mapping")

    def _text(self, text: object, key: Key) -> str:
        if not isinstance(text, str):
            raise Fault(key, f"{dotted(key)} has a key that is not text. Put it in quotes.")
        self.characters += len(text)
        if self.characters > MAX_SIZE:
            raise Fault(key, TOO_LARGE)
        if clean(text) != text:
            raise Fault(key, f"{dotted(key)} holds a NUL or half of a character. Remove it.")
        return str.__str__(text)
