"""People, and the browsers in which they are signed in."""

import hashlib
import unicodedata
from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Record

MAX_NAME = 100
MIN_PASSWORD = 8
MAX_PASSWORD = 1024


class AccountError(ValueError):
    """A change to an account that cannot be made. The message says why."""


def name_key(name: str) -> str:
    """Names that look the same are the same."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def hash_password(password: str) -> str:
    from werkzeug.security import generate_password_hash  # It loads all of Werkzeug.

    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise AccountError(f"A password needs {MIN_PASSWORD} to {MAX_PASSWORD:,} characters.")
    return generate_password_hash(password)


def hash_token(token: str) -> str:
    """For random secrets, which need no salt and no slow hash."""
    return hashlib.sha256(token.encode()).hexdigest()


class User(Record):
    name: Mapped[str]
    name_key: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str | None]  # None for someone who has no password.
    is_admin: Mapped[bool] = mapped_column(default=False)
    disabled: Mapped[bool] = mapped_column(default=False)  # Keeps their data, but nothing opens it.
    time_zone: Mapped[str | None]  # Of the browser that last sent a message.

    @classmethod
    def build(cls, name: str, password: str | None = None, *, admin: bool = False) -> User:
        """A checked user that is not saved yet."""
        name = name.strip()
        if not 0 < len(name) <= MAX_NAME or not name.isprintable():
            raise AccountError(f"A name needs 1 to {MAX_NAME} printable characters.")
        hashed = None if password is None else hash_password(password)
        return cls(name=name, name_key=name_key(name), password_hash=hashed, is_admin=admin)

    @classmethod
    def create(cls, name: str, password: str | None = None, *, admin: bool = False) -> User:
        try:
            return cls.build(name, password, admin=admin).save()
        except IntegrityError:
            raise AccountError(f"There is already a user named {name.strip()}.") from None

    @classmethod
    def named(cls, name: str) -> User | None:
        return cls.select().where(name_key=name_key(name)).first()


class SignIn(Record):
    """One browser's sign-in. Deleting the row ends it, whoever holds a copy of the cookie."""

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    token_hash: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime]
    browser: Mapped[str | None]  # The User-Agent header.
    address: Mapped[str | None]
