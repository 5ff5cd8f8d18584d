"""Who someone is at a single sign-on provider. No name or address ever stands in for this."""

import itertools
from typing import Any

from sqlalchemy import Connection, ForeignKey, Index, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Mapped, mapped_column

from webapp.storage.accounts import insert_user
from webapp.storage.audit import record
from webapp.storage.base import Record
from webapp.storage.database import database
from webapp.storage.statements import insert_row
from webapp.storage.users import MAX_NAME, AccountError, User, name_key

SINGLE_SIGN_ON = "Single sign-on"


class Identity(Record):
    __tablename__ = "identities"

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    issuer: Mapped[str]
    subject: Mapped[str]

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return (Index(None, "issuer", "subject", unique=True),)


def _owner(issuer: str, subject: str) -> User | None:
    known = select(Identity.user_id).filter_by(issuer=issuer, subject=subject)
    return User.select().where(User.id.in_(known)).first()


def _free_name(connection: Connection, wanted: str) -> str:
    base = "".join(filter(str.isprintable, wanted)).strip()[: MAX_NAME - 10] or "user"
    names = (base if number == 1 else f"{base} ({number})" for number in itertools.count(1))
    return next(
        n for n in names if not connection.scalar(select(User.id).filter_by(name_key=name_key(n)))
    )


def find_or_create(issuer: str, subject: str, name: str) -> User:
    """A newcomer gets `name`, with a number after it if it is taken."""

    def create(connection: Connection) -> User:
        user = User.build(_free_name(connection, name))
        insert_user(connection, user)
        insert_row(connection, Identity, {"user_id": user.id, "issuer": issuer, "subject": subject})
        record(connection, SINGLE_SIGN_ON, "Added an account", user)
        return user

    try:
        return _owner(issuer, subject) or database().write(create)
    except IntegrityError:  # Their other tab was first.
        if user := _owner(issuer, subject):
            return user
        raise


def connect(user: User, issuer: str, subject: str) -> None:
    try:
        Identity(user_id=user.id, issuer=issuer, subject=subject).save()
    except IntegrityError:
        if (owner := _owner(issuer, subject)) and owner.id != user.id:
            raise AccountError(
                f"That identity already signs in to the account {owner.name}. "
                "An admin can delete that account to free it."
            ) from None
