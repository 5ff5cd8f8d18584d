"""Tells a database that is full or away, which time can mend, from a statement that is wrong."""

from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

_SQLITE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_CANTOPEN")
# PostgreSQL's classes for connections, deadlocks, resources, locks, shutdowns and failed I/O.
_POSTGRESQL = ("08", "40", "53", "55P03", "57P", "58")


def is_outage(error: BaseException) -> bool:
    if not isinstance(error, DBAPIError):
        # SQLite's BEGIN goes straight to the driver, which raises its own errors.
        return isinstance(error, PoolTimeoutError) or _says_so(error)
    return error.connection_invalidated or (
        isinstance(error, OperationalError) and _says_so(error.orig)
    )


def _says_so(error: BaseException | None) -> bool:
    if hasattr(error, "sqlstate") and type(error).__module__.startswith("psycopg"):
        if (state := getattr(error, "sqlstate", None)) is None:  # The server never answered.
            return any(kind.__name__ == "OperationalError" for kind in type(error).__mro__)
        return bool(state.startswith(_POSTGRESQL))
    return str(getattr(error, "sqlite_errorname", "")).startswith(_SQLITE)
