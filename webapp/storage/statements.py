"""Inserts and updates by id, built once: a turn runs dozens, and building one costs the most."""

import functools

from sqlalchemy import Connection, Insert, Table, Update, bindparam

from webapp.storage.base import Json, Record


@functools.cache
def _insert(table: Table) -> Insert:
    return table.insert()


@functools.cache
def _update(table: Table) -> Update:
    return table.update().where(table.c.id == bindparam("row_id"))


def insert_row(connection: Connection, model: type[Record], values: Json) -> int:
    key = connection.execute(_insert(model.__table__), values).inserted_primary_key
    assert key is not None
    return int(key[0])


def update_row(connection: Connection, model: type[Record], row_id: int, values: Json) -> None:
    connection.execute(_update(model.__table__), {**values, "row_id": row_id})
