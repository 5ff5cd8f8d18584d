"""Personal keys for the API. Only a hash is kept, so a key can be shown once and never again."""

import secrets
from datetime import datetime, timedelta

from sqlalchemy import Connection, ForeignKey, bindparam, func, select
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.audit import Actor, record
from webapp.storage.base import Record
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import insert_row, update_row
from webapp.storage.users import AccountError, User, hash_token

MAX_KEYS = 50
MAX_KEY_NAME = 100
_USE_IS_NOTED_EVERY = timedelta(minutes=1)  # Noting each would cost every request a commit.


class ApiKey(Record):
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    ending: Mapped[str]  # Its last four characters, by which its owner can tell it from others.
    token_hash: Mapped[str] = mapped_column(unique=True)
    used_at: Mapped[datetime | None]


_HOLDER = (
    select(User, ApiKey)
    .join(ApiKey, ApiKey.user_id == User.id)
    .where(ApiKey.token_hash == bindparam("hash"), ~User.disabled)
)


def create_key(user: User, name: str, *, made_by: str | None = None) -> str:
    """Return the key. One that someone else makes for the user goes in the audit log."""
    name, token = name.strip(), f"gd_{secrets.token_hex(24)}"
    if not 0 < len(name) <= MAX_KEY_NAME or not name.isprintable():
        raise AccountError(f"A key's name needs 1 to {MAX_KEY_NAME} printable characters.")
    if user.disabled:
        raise AccountError(f"{user.name} is disabled, so a key would not work.")
    row = {"user_id": user.id, "name": name, "ending": token[-4:], "token_hash": hash_token(token)}

    def write(connection: Connection) -> None:
        held = select(func.count()).where(ApiKey.user_id == user.id)
        if connection.execute(held).scalar_one() >= MAX_KEYS:
            raise AccountError(f"One person can have {MAX_KEYS} keys. Revoke one first.")
        insert_row(connection, ApiKey, row)
        if made_by:
            record(connection, made_by, "Created an API key", user, name)

    database().write(write)
    return token


def revoke_key(actor: Actor, user: User, key: ApiKey) -> None:
    """Someone else's key, which goes in the audit log."""

    def write(connection: Connection) -> None:
        if connection.execute(ApiKey.__table__.delete().filter_by(id=key.id)).rowcount:
            record(connection, actor, "Revoked an API key", user, key.name)

    database().write(write)


def key_holder(token: str) -> tuple[User, ApiKey] | None:
    """`None` for a key that is unknown or revoked, or whose owner is disabled."""
    with database().session() as session:
        found = session.execute(_HOLDER, {"hash": hash_token(token)}).first()
    if found is None:
        return None
    user, key = found
    if key.used_at is None or now() - key.used_at > _USE_IS_NOTED_EVERY:
        database().write(lambda c: update_row(c, ApiKey, key.id, {"used_at": now()}))
    return user, key
