"""Clears what deleted rows leave in SQLite's files."""

from sqlalchemy import Connection, select

from webapp.storage.admin_settings import change_setting, setting
from webapp.storage.database import database
from webapp.storage.engines import BUSY_SECONDS
from webapp.storage.erasure import ERASURES
from webapp.storage.ledger import IS_PENDING, LedgerEntry
from webapp.storage.search_index import is_purged

# A rewrite keeps writers out, so it must be over in about a second.
MAX_REWRITE_BYTES = 100 * 2**20


def scrub() -> None:
    """Whatever cannot be done without holding up a chat is left for the next time."""
    if not database().is_sqlite:
        return
    erasures = setting(ERASURES)
    with database().read() as connection:
        if erasures.get("made") != erasures.get("scrubbed") and _may_rewrite(connection):
            # Deleting zeroes a row, but not a stale copy that moving it left in a page's gap.
            connection.exec_driver_sql("VACUUM")
            change_setting(ERASURES, lambda seen: seen.update(scrubbed=erasures["made"]))
        _empty_log(connection)


def _may_rewrite(connection: Connection) -> bool:
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return (
        connection.exec_driver_sql(size).scalar_one() <= MAX_REWRITE_BYTES
        and is_purged(connection)
        and connection.scalar(select(LedgerEntry.id).where(IS_PENDING).limit(1)) is None
    )


def _empty_log(connection: Connection) -> None:
    connection.exec_driver_sql("PRAGMA busy_timeout = 0")
    try:
        for mode in ("PASSIVE", "TRUNCATE"):  # The first copies pages without keeping writers out.
            connection.exec_driver_sql(f"PRAGMA wal_checkpoint({mode})").close()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
