"""Writes a backup: a zip of the database at one moment, the secret key and the agents."""

import json
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL

from webapp.config import Settings, SettingsError
from webapp.storage.columns import now
from webapp.storage.migrate import require_known
from webapp.storage.moving import into_file
from webapp.storage.sqlite_files import connect, copy_database, put_in_place
from webapp.storage.urls import checked_url, shown

MANIFEST, DATABASE, KEY, AGENTS = "glassdesk-backup.json", "glassdesk.db", "secret-key", "agents"
FORMAT = 1
_REBUILT = ("__pycache__", "node_modules")


class BackupError(SettingsError):
    """The message says what is wrong, and what to do."""


@contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise BackupError(f"Cannot {doing}: {error.strerror or error}{where}.") from None
    except sqlite3.Error as error:
        raise BackupError(f"Cannot {doing}: {error}.") from None


def database_place(settings: Settings) -> Path | URL:
    """SQLite's file, or PostgreSQL's address."""
    if not settings.database_url:
        return settings.data / DATABASE
    url = checked_url(settings.database())
    return Path(url.database or "").resolve() if url.get_backend_name() == "sqlite" else url


def check_database(path: Path, name: str) -> None:
    with connect(path) as database:
        if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise BackupError(f"{name} is damaged: {verdict}")
        named = "SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'"
        revision = database.execute(named).fetchone() and (
            database.execute("SELECT version_num FROM alembic_version").fetchone()
        )
    if not revision:
        raise BackupError(f"{name} is not a Glassdesk database.")
    require_known(str(revision[0]), name)


def back_up(settings: Settings, file: Path) -> None:
    """It migrates nothing, so a backup taken just before an upgrade suits the old version too."""
    source = database_place(settings)
    name = source if isinstance(source, Path) else shown(source)
    with explained(f"back up {name} to {file}"):
        if isinstance(source, Path) and not (source.is_file() and source.stat().st_size):
            raise BackupError(f"There is no database at {source}. Check GLASSDESK_DATA.")
        if not file.parent.is_dir():
            raise BackupError(f"There is no directory {file.parent}.")
        if file.exists() and not (file.is_file() and (not file.stat().st_size or _is_backup(file))):
            raise BackupError(f"{file} exists and is not a backup. Choose another name.")
        with TemporaryDirectory(prefix=".glassdesk-backup-", dir=file.parent) as scratch:
            copy, unfinished = Path(scratch, DATABASE), Path(scratch, "archive")
            left_out = {settings.data, file.resolve()}
            if isinstance(source, Path):
                copy_database(source, copy)
                left_out.add(source)
            else:
                into_file(source, copy)
            check_database(copy, f"The database {name}")  # Or it would replace a good backup.
            unfinished.touch(mode=0o600)
            manifest = {"format": FORMAT, "version": version("glassdesk"), "at": now().isoformat()}
            with zipfile.ZipFile(
                unfinished, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as archive:
                archive.write(copy, DATABASE)
                archive.writestr(KEY, settings.secret_key())
                for path in _agent_files(settings.agents, left_out):
                    archive.write(path, AGENTS / path.relative_to(settings.agents))
                listing = {"files": archive.namelist()}
                archive.writestr(MANIFEST, json.dumps(manifest | listing, indent=2))
            put_in_place(unfinished, file)


def _is_backup(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            return MANIFEST in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _agent_files(directory: Path, left_out: set[Path]) -> Iterator[Path]:
    """Links are followed. Hidden folders, such as `.git`, and installed packages are left out."""
    if not directory.is_dir():
        return
    within = left_out | {directory.resolve()}  # A link back to a parent would never end.
    for path in sorted(directory.iterdir()):
        if path.resolve() in within:
            continue
        if path.is_file():
            if not (path.suffix == ".zip" and _is_backup(path)):
                yield path
        elif not (path.name[0] == "." or path.name in _REBUILT or (path / "pyvenv.cfg").exists()):
            yield from _agent_files(path, within)
