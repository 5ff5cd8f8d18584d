"""Reads a database URL as people paste it, and says what is wrong without its password."""

import re

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from webapp.config import SettingsError

_FORMS = "sqlite:////path/to/glassdesk.db or postgresql://user:password@host/name"
_POSTGRESQL = re.compile(r"^postgres(ql)?(\+\w+)?://", re.IGNORECASE)
# Up to the last @ before the options, so that no piece of a password is taken for the host.
_PASSWORD = re.compile(r"(?<=://)([^:/]*:)((?:(?!\?\w+=).)*)(?=@)")


def checked_url(text: str, setting: str = "GLASSDESK_DATABASE_URL") -> URL:
    if _POSTGRESQL.match(text.strip()):
        text = _POSTGRESQL.sub("postgresql+psycopg://", text.strip())
        text = _PASSWORD.sub(lambda found: found[1] + found[2].replace("@", "%40"), text, 1)
    try:
        url = make_url(text)
        if url.get_backend_name() not in ("sqlite", "postgresql"):
            raise ValueError(url.drivername)
        if url.get_backend_name() == "sqlite" and url.host:
            raise ValueError(url.host)
        url.get_dialect().import_dbapi()
    except ArgumentError, ValueError:
        raise SettingsError(f"{setting} must look like {_FORMS}.") from None
    except ImportError as error:
        needs = "psycopg: pip install 'glassdesk[postgresql]'"
        cause = needs if url.get_backend_name() == "postgresql" else str(error)
        raise SettingsError(f"{setting} needs a driver that is not installed, {cause}.") from None
    return url


def shown(url: URL) -> str:
    """For messages. The options are left out too, since a password may be among them."""
    if url.get_backend_name() == "sqlite":
        return str(url.database)
    return url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
