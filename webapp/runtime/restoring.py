"""Puts a backup in place. It is checked first, and what it replaces is kept."""

import filecmp
import json
import shutil
import sqlite3
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp

from webapp.agents.registry import Registry
from webapp.config import Settings, SettingsError, writable
from webapp.runtime.backups import (
    AGENTS,
    DATABASE,
    FORMAT,
    KEY,
    MANIFEST,
    BackupError,
    check_database,
    database_place,
    explained,
)
from webapp.runtime.lock import take_serving_lock
from webapp.storage import AgentContext, LedgerEntry, User
from webapp.storage.columns import now
from webapp.storage.moving import holds_data, into_file, into_postgres
from webapp.storage.sqlite_files import connect, put_in_place
from webapp.storage.urls import shown

_MAX_MANIFEST_BYTES = 16 * 2**20
# What zipfile and json raise for bytes that are not what they should be.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, RuntimeError)


@dataclass(frozen=True, slots=True)
class Restored:
    taken_at: str
    replaced: Path | None  # Where what was there before is now.


def restore(settings: Settings, file: Path, *, force: bool = False) -> Restored:
    target = database_place(settings)
    beside = target.parent if isinstance(target, Path) else settings.data
    with explained(f"restore {file}"), ExitStack() as stack:
        writable(settings.data_directory() / "serving.lock")
        try:
            stack.callback(take_serving_lock(settings, wait=0).release)
        except SettingsError:
            raise BackupError(f"Glassdesk is serving {settings.data}. Stop it first.") from None
        # Beside the database, so that putting it in place is a rename.
        staged = Path(stack.enter_context(TemporaryDirectory(prefix=".restore-", dir=beside)))
        taken_at = _unpack(file, staged)
        check_database(staged / DATABASE, f"The database in {file}")

        agents = {
            settings.agents / path.relative_to(staged / AGENTS): path
            for path in sorted((staged / AGENTS).rglob("*"))
            if path.is_file()
        }
        agents = {old: new for old, new in agents.items() if not _same(old, new)}
        edited = [path for path in agents if path.exists()]
        if isinstance(target, Path):
            held = [str(target)] * _holds_data(target)
        else:
            held = [shown(target)] * holds_data(target)
        if (lost := [*held, *edited]) and not force:
            more = f" and {len(lost) - 1} more" if lost[1:] else ""
            raise BackupError(
                f"This would replace {lost[0]}{more}. Pass --force to go ahead; "
                "what is replaced is then moved aside."
            )

        aside = Path(mkdtemp(prefix=f"replaced-{now():%Y%m%d-%H%M%S}-", dir=beside))
        for path in edited:
            _copy(path, aside / AGENTS / path.relative_to(settings.agents))
        for path, new in agents.items():  # First, since this directory may be read-only.
            _copy(new, path)
        if isinstance(target, Path):
            _swap(staged, target, settings.data / KEY, aside)
        else:
            if held:
                into_file(target, aside / DATABASE)
            Registry(settings.agents)  # Agents' files declare their own tables.
            into_postgres(staged / DATABASE, target, replace=force)
            _swap_key(staged, settings.data / KEY, aside)
        if not any(aside.iterdir()):
            aside.rmdir()
        return Restored(taken_at, aside if aside.exists() else None)


def _unpack(file: Path, staged: Path) -> str:
    """Reading a member checks it against its checksum. Returns when the backup was taken."""
    try:
        with zipfile.ZipFile(file) as archive:
            with archive.open(MANIFEST) as member:
                manifest = json.loads(member.read(_MAX_MANIFEST_BYTES))
            if manifest["format"] > FORMAT:
                raise BackupError(
                    f"{file} is from a newer Glassdesk, {manifest['version']}. Upgrade Glassdesk."
                )
            members = [archive.getinfo(name) for name in {DATABASE, KEY, *manifest["files"]}]
            needed, free = sum(m.file_size for m in members), shutil.disk_usage(staged).free
            if needed > free:
                raise BackupError(
                    f"{file} unpacks to {needed // 2**20:,} MB, and {free // 2**20:,} MB are free."
                )
            for info in members:
                parts = PurePosixPath(info.filename).parts
                if info.filename not in (DATABASE, KEY) and (parts[0] != AGENTS or ".." in parts):
                    raise ValueError(f"it holds {info.filename}")
                mode = info.external_attr >> 16 & 0o755 if parts[0] == AGENTS else 0
                Path(archive.extract(info, staged)).chmod(mode | 0o600)
            return str(manifest["at"])
    except (*_UNREADABLE, TypeError) as error:
        raise BackupError(f"{file} is damaged, or is not a Glassdesk backup: {error}") from None


def _holds_data(path: Path) -> bool:
    """A database that was only created does not count. It raises if a program has it open."""
    if not (writable(path).exists() and path.stat().st_size):
        return False
    try:
        with connect(path, timeout=1) as database:
            database.execute("PRAGMA locking_mode=EXCLUSIVE")
            database.execute("BEGIN EXCLUSIVE")
            return any(
                database.execute(f"SELECT 1 FROM {model.__table__.name} LIMIT 1").fetchone()
                for model in (User, AgentContext, LedgerEntry)
            )
    except sqlite3.Error as error:
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            raise BackupError(f"Another program has {path} open. Stop it first.") from None
        return True  # Damaged, or another program's.


def _swap(staged: Path, database: Path, key: Path, aside: Path) -> None:
    # A log that stayed behind would be played into the restored database.
    for path in (Path(f"{database}{end}") for end in ("", "-wal", "-shm", "-journal")):
        if path.exists():
            shutil.move(path, aside)
    _swap_key(staged, key, aside)
    put_in_place(staged / DATABASE, database)


def _swap_key(staged: Path, key: Path, aside: Path) -> None:
    if key.exists():
        shutil.move(key, aside)
    shutil.copy(staged / KEY, new_key := key.with_suffix(".new"))
    put_in_place(new_key, key)


def _same(old: Path, new: Path) -> bool:
    return old.is_file() and filecmp.cmp(old, new, shallow=False)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
