"""Small pieces of SQL, most of which steer the planner."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, and_, bindparam, case, literal_column, type_coerce
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

Column = ColumnElement[Any]


def as_number(column: Column) -> Column:
    """A time as the microseconds that are stored."""
    return type_coerce(column, BigInteger)


def unindexed(column: Column) -> Column:
    """The same value, which keeps the planner from an index that is not the one we mean."""
    return type_coerce(as_number(column) + literal_column("0"), column.type)


def unplanned(*wanted: Any) -> Column:
    """The same conditions, in a form for which the planner looks for no index."""
    return case((and_(*wanted), 1)) == 1


def one_of(column: Column, numbers: Sequence[int]) -> Column:
    """They are written out, since a statement may have only so many parameters."""
    return column.in_(bindparam(None, numbers, expanding=True, literal_execute=True))


class Joined(FunctionElement[str]):
    """A column's numbers as one text with commas, which comes back far sooner than many rows."""

    inherit_cache = True


@compiles(Joined)
def _joined(element: Joined, compiler: Any, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    if compiler.dialect.name == "sqlite":
        return f"group_concat({column})"  # A cast would add a quarter to its time.
    return f"string_agg(CAST({column} AS text), ',')"
