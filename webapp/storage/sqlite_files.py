"""Whole SQLite files: copying one that is in use, and putting one in place for good."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from webapp.storage.engines import BUSY_SECONDS


def connect(path: Path, timeout: float = BUSY_SECONDS) -> closing[sqlite3.Connection]:
    """Unlike `sqlite3.connect`, this never creates the file."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    return closing(sqlite3.connect(address, timeout=timeout, uri=True))


def copy_database(source: Path, target: Path) -> None:
    """A private copy of one moment. Writers carry on meanwhile, since the source keeps a log."""
    target.unlink(missing_ok=True)
    target.touch(mode=0o600)
    with connect(source) as original, connect(target) as copy:
        copy.execute("PRAGMA journal_mode=OFF")
        original.backup(copy)  # In one step: a stepped copy starts again after every write.


def put_in_place(finished: Path, target: Path) -> None:
    """After a crash or a power cut, `target` is either what it was or all of the new file."""
    _sync(finished)
    finished.replace(target)
    _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
