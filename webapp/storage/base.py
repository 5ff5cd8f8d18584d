"""The declarative base that the library and Flask-SQLAlchemy share."""

import re
import warnings
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, ClassVar, Self
from uuid import UUID

from sqlalchemy import Connection, Insert, MetaData, Table, inspect
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import NoReferencedTableError
from sqlalchemy.orm import DeclarativeBase, Mapped, declared_attr, mapped_column, registry
from sqlalchemy.orm.attributes import set_committed_value

from webapp.storage.columns import MAX_ID, CleanText, Exact, Id, Instant, now
from webapp.storage.database import Database, current, database
from webapp.storage.query import Query

Json = dict[str, Any]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def slug_of(agent_name: str) -> str:
    """`ShopFloorAgent` is `shop-floor`."""
    return snake_case(agent_name.removesuffix("Agent") or agent_name).strip("_").replace("_", "-")


class Base(DeclarativeBase):
    __table__: ClassVar[Table]
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    registry = registry(
        metadata=metadata,
        type_annotation_map={int: Id, str: CleanText, datetime: Instant, Decimal: Exact},
    )


class Record(Base):
    """A row whose id is never used again. Records are detached: none loads anything unasked."""

    __abstract__ = True

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-2)
    created_at: Mapped[datetime] = mapped_column(default=now, sort_order=-1)

    def __init_subclass__(cls, **options: Any) -> None:
        if vars(cls).get("__abstract__") or _is_ours(cls):
            return super().__init_subclass__(**options)
        name = vars(cls).get("__tablename__") or f"{snake_case(cls.__name__)}s"
        if (known := cls.metadata.tables.get(name)) is not None:
            if known.info.get("built_in"):
                raise TypeError(
                    f"The table {name} is Glassdesk's own. Give {cls.__name__} another name."
                )
            cls.metadata.remove(known)  # An agent's file declares it again at each reload.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This declarative base already contains a class")
            super().__init_subclass__(**options)
        if current.database:
            with suppress(NoReferencedTableError):  # It is created with the table that it needs.
                create_custom_tables(current.database)
        return None

    @declared_attr.directive
    @classmethod
    def __tablename__(cls) -> str:
        return f"{snake_case(cls.__name__)}s"

    @declared_attr.directive
    @classmethod
    def __table_args__(cls) -> tuple[Any, ...]:
        info = {"built_in": _is_ours(cls)}
        return (*cls.indexes(), {"sqlite_autoincrement": True, "info": info})

    @classmethod
    def indexes(cls) -> tuple[Any, ...]:
        return ()

    @classmethod
    def select(cls) -> Query[Self]:
        return Query(cls)

    @classmethod
    def find(cls, record_id: int) -> Self | None:
        if not 0 < record_id <= MAX_ID:
            return None
        with database().session() as session:
            return session.get(cls, record_id)

    def save(self) -> Self:
        """Insert this record, or store what was changed on it."""

        def flush(connection: Connection) -> None:
            with database().session(connection) as session:
                session.add(self)
                session.flush()

        database().write(flush)
        return self

    def reload(self) -> Self:
        """Read the row again. No session takes hold of the record, so threads may share it."""
        if (fresh := self.find(self.id)) is None:
            raise LookupError(f"{type(self).__name__} {self.id} has been deleted.")
        for column in self.__mapper__.column_attrs:
            if column.key in vars(fresh):
                set_committed_value(self, column.key, vars(fresh)[column.key])
        return self

    def delete(self) -> None:
        database().write(lambda c: c.execute(self.__table__.delete().filter_by(id=self.id)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


def _is_ours(model: type) -> bool:
    return model.__module__.startswith("webapp.")


def create_custom_tables(database: Database) -> None:
    """Create the tables that agents' own files declare. Existing ones are left as they are."""
    if tables := [t for t in Base.metadata.tables.values() if not t.info.get("built_in")]:
        database.write(lambda connection: Base.metadata.create_all(connection, tables))


def insert_if_new(connection: Connection, table: Table) -> Insert:
    dialect = sqlite if connection.dialect.name == "sqlite" else postgresql
    statement: Insert = dialect.insert(table).on_conflict_do_nothing()
    return statement


def record_key(subject: object) -> tuple[str, str]:
    """The type and id by which rows refer to anything: a record, a name or a number."""
    kind = subject.__class__.__name__  # Unlike `type`, this sees through a proxy.
    if isinstance(subject, str | int | UUID):
        return kind, str(subject)
    identity = getattr(subject, "id", None)
    if identity is None and (state := inspect(subject, raiseerr=False)) and state.identity:
        identity = ":".join(map(str, state.identity))
    if identity is None:
        raise ValueError(f"This {kind} has no id. Save it first, or give it one.")
    return kind, str(identity)
