"""Reads a message's files, or says of each one that cannot be read why not."""

import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

from webapp.files.contents import (
    MAX_FILE_BYTES,
    MAX_FILES,
    MAX_MESSAGE_BYTES,
    MB,
    Contents,
    Unreadable,
)
from webapp.files.formats import TEXT, Format, format_of, read_as
from webapp.providers.text import clean

MAX_SECONDS = 120  # For all of a message's files.
_MAX_NAME = 200
_QUICK_TEXT_BYTES = MB  # Decoded sooner than a process starts.
# Control codes, and the marks that would show `gpj.exe` as `exe.jpg`.
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_children = threading.BoundedSemaphore(max(4, os.cpu_count() or 1))


class FilesRefused(Exception):
    """The message is for the person who chose the files."""

    def __init__(self, message: str, *, too_large: bool = False) -> None:
        super().__init__(message)
        self.too_large = too_large


def read_files(files: Sequence[tuple[str, bytes]]) -> list[Contents]:
    """Takes names and bytes. If any is refused, all are."""
    files = [(_plain_name(name), data) for name, data in files]
    _check_sizes(files)
    deadline = time.monotonic() + MAX_SECONDS
    read, problems = [], []
    for name, data in files:
        try:
            read.append(_read(name, data, deadline))
        except Unreadable as error:
            problems.append(f"{name} {error}.")
            if time.monotonic() >= deadline:
                break
    if problems:
        raise FilesRefused(" ".join(problems))
    return read


def _plain_name(name: str) -> str:
    name = _NOT_IN_A_NAME.sub("", re.split(r"[/\\]", clean(name))[-1]).strip() or "file"
    return name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 21]}…{name[-20:]}"


def _check_sizes(files: Sequence[tuple[str, bytes]]) -> None:
    problems = [
        f"{name} is over the limit of {MAX_FILE_BYTES // MB} MB for a file."
        for name, data in files
        if len(data) > MAX_FILE_BYTES
    ]
    if len(files) > MAX_FILES:
        problems.append(f"A message can have {MAX_FILES} files, and this has {len(files):,}.")
    if not problems and sum(len(data) for _, data in files) > MAX_MESSAGE_BYTES:
        problems.append(f"A message's files can come to {MAX_MESSAGE_BYTES // MB} MB in all.")
    if problems:
        raise FilesRefused(" ".join(problems), too_large=True)


def _read(name: str, data: bytes, deadline: float) -> Contents:
    if not data:
        raise Unreadable("is empty")
    known = format_of(name, data)
    is_quick = known is TEXT and len(data) <= _QUICK_TEXT_BYTES
    contents = read_as(known, data) if is_quick else _in_child(known, data, deadline)
    contents.name, contents.size = name, len(data)
    contents.data = None if contents.text.encode() == data else data
    return contents


def _in_child(known: Format, data: bytes, deadline: float) -> Contents:
    """On a thread a parser could not be stopped, and would hold the lock that every chat needs."""
    if not _children.acquire(timeout=max(0, deadline - time.monotonic())):
        raise Unreadable("was not read, because the server is busy with other files. Retry soon")
    try:
        seconds = max(0, deadline - time.monotonic())
        child = subprocess.run(
            [sys.executable, "-P", "-m", "webapp.files.child"],
            input=pickle.dumps((known, data, seconds)),
            capture_output=True,
            timeout=seconds,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
    except subprocess.TimeoutExpired:
        raise Unreadable(
            f"was not read in the {MAX_SECONDS} seconds that a message's files may take. "
            "Attach a part of it"
        ) from None
    finally:
        _children.release()
    if child.returncode:
        raise Unreadable(f"could not be read as {known.noun}: it is damaged, or too complex")
    result: Contents | Unreadable = pickle.loads(child.stdout)
    if isinstance(result, Unreadable):
        raise result
    return result
