"""The few facts we need from a GGUF file's header.

`gguf.GGUFReader` builds an array for every token in the vocabulary, which adds seconds to a start.
"""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from webapp.providers.embedded.status import EmbeddedModelError

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_LONGEST_STRING = 1 << 26


@dataclass(frozen=True)
class Header:
    architecture: str
    context_length: int  # 0 when not stated.
    chat_template: str


def read(path: Path) -> Header:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise EmbeddedModelError(
                f"{path} is not a GGUF file. Name a .gguf file, or a folder of safetensors weights."
            )
        try:
            _version, _tensors, count = struct.unpack("<IQQ", file.read(20))
            facts = {_string(file): _value(file, _number(file, "I")) for _ in range(count)}
        except (struct.error, KeyError, ValueError, OSError) as error:
            raise EmbeddedModelError(
                f"{path} is cut short or damaged. Delete it and download it again."
            ) from error
    architecture = str(facts.get("general.architecture", "unnamed"))
    return Header(
        architecture,
        int(facts.get(f"{architecture}.context_length", 0)),
        str(facts.get("tokenizer.chat_template", "")),
    )


def _value(file: BinaryIO, kind: int) -> str | int:
    """A string or a number. An array is skipped."""
    if kind == _STRING:
        return _string(file)
    if kind != _ARRAY:
        return _number(file, _NUMBERS[kind])
    kind, count = struct.unpack("<IQ", file.read(12))
    if kind == _STRING:
        for _ in range(count):
            file.seek(_number(file, "Q"), 1)
    else:
        file.seek(count * struct.calcsize(f"<{_NUMBERS[kind]}"), 1)
    return ""


def _number(file: BinaryIO, code: str) -> int:
    number: int = struct.unpack(f"<{code}", file.read(struct.calcsize(f"<{code}")))[0]
    return number


def _string(file: BinaryIO) -> str:
    if (length := _number(file, "Q")) > _LONGEST_STRING:
        raise ValueError(length)
    return file.read(length).decode(errors="replace")
