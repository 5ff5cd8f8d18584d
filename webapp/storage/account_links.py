"""One-time links that invite someone, or let them choose a new password."""

import secrets
from datetime import datetime, timedelta

from sqlalchemy import Connection, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.base import Record
from webapp.storage.columns import now
from webapp.storage.query import Query
from webapp.storage.statements import insert_row
from webapp.storage.users import AccountError, User, hash_token

INVITATION_LASTS = timedelta(days=7)
RESET_LASTS = timedelta(hours=24)
DEAD_LINK = (
    "This link has expired, has been used, or was not copied whole. Ask an admin for another."
)


class AccountLink(Record):
    token_hash: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime]
    made_by: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"))
    # Whose password it resets. An invitation has none.
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"))
    is_admin: Mapped[bool] = mapped_column(default=False)
    note: Mapped[str] = mapped_column(default="")

    @classmethod
    def live(cls) -> Query[AccountLink]:
        return cls.select().where(cls.expires_at > now())

    @classmethod
    def with_token(cls, token: str) -> AccountLink | None:
        return cls.live().where(token_hash=hash_token(token)).first()

    @classmethod
    def issue(cls, connection: Connection, by: User, lasts: timedelta, **columns: object) -> str:
        """The token, which cannot be had again."""
        connection.execute(cls.__table__.delete().where(cls.expires_at <= now()))
        token = secrets.token_urlsafe(32)
        row = {"token_hash": hash_token(token), "expires_at": now() + lasts, "made_by": by.id}
        insert_row(connection, cls, row | columns)
        return token

    def use_up(self, connection: Connection) -> None:
        """Of two who try at once, one gets an `AccountError`."""
        mine = self.__table__.delete().filter_by(id=self.id).where(AccountLink.expires_at > now())
        if not connection.execute(mine).rowcount:
            raise AccountError(DEAD_LINK)
