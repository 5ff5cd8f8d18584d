"""Chainable, lazy queries whose results are detached records."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy import ColumnExpressionArgument, Select, func, select

from webapp.storage.database import database

if TYPE_CHECKING:
    from webapp.storage.base import Record


class Query[R: "Record"]:
    """Oldest first, until told otherwise."""

    def __init__(self, model: type[R], statement: Select[R] | None = None) -> None:
        self.model = model
        self.statement = select(model).order_by(model.id) if statement is None else statement

    def where(self, *conditions: ColumnExpressionArgument[bool], **equal: object) -> Self:
        return type(self)(self.model, self.statement.where(*conditions).filter_by(**equal))

    def order_by(self, *columns: Any) -> Self:
        return type(self)(self.model, self.statement.order_by(None).order_by(*columns))

    def recent(self) -> Self:
        return self.order_by(self.model.id.desc())

    def chronological(self) -> Self:
        """In the order written, whatever the clock said."""
        return self.order_by(self.model.id)

    def limit(self, count: int) -> Self:
        return type(self)(self.model, self.statement.limit(count))

    def all(self) -> list[R]:
        with database().session() as session:
            return list(session.scalars(self.statement))

    def first(self) -> R | None:
        return next(iter(self.limit(1)), None)

    def last(self) -> R | None:
        """The newest match."""
        return self.recent().first()

    def count(self) -> int:
        with database().read() as connection:
            return (
                connection.scalar(select(func.count()).select_from(self.statement.subquery())) or 0
            )

    def __iter__(self) -> Iterator[R]:
        return iter(self.all())
