"""The configurations that an agent has run with, among the turns that the viewer may see."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import Connection, func, select

from webapp.providers.exchange import Json
from webapp.reports.dashboard import conditions
from webapp.reports.dashboard.conditions import runs
from webapp.reports.dashboard.scope import Scope
from webapp.storage.blobs import read_blob
from webapp.storage.cohorts import codename

# A trial of a draft is stored under a slug of its own.
IS_REAL = runs.purpose == "reply"


@dataclass(frozen=True, slots=True)
class Version:
    digest: str
    name: str
    first: datetime
    last: datetime
    turns: int


def versions_of(scope: Scope) -> list[Version]:
    """Of the agent in the filters, newest first. No other filter narrows the list."""
    query = (
        select(
            runs.version_digest, func.min(runs.created_at), func.max(runs.created_at), func.count()
        )
        .where(runs.agent == scope.filters.agent, IS_REAL, runs.version_digest.is_not(None))
        .where(*conditions.visible(scope.filters.viewer, runs.owner_id))
        .group_by(runs.version_digest)
    )
    rows = scope.connection.execute(query)
    found = [Version(row[0], codename(row[0]) or "", *row[1:]) for row in rows]
    names = Counter(version.name for version in found)
    found = [replace(v, name=f"{v.name}-{v.digest[:4]}") if names[v.name] > 1 else v for v in found]
    return sorted(found, key=lambda version: version.first, reverse=True)


@dataclass(frozen=True, slots=True)
class Configuration:
    models: list[str]
    parts: dict[str, str]  # Each as text that reads well in a diff.

    def changed_from(self, other: Configuration) -> list[str]:
        return [name for name, text in self.parts.items() if text != other.parts[name]]


def configuration(connection: Connection, version: Version) -> Configuration | None:
    if not isinstance(stored := read_blob(connection, version.digest), dict):
        return None
    settings = {"max_steps": stored["max_steps"], **stored["settings"]}
    chosen = {n: v for n, v in settings.items() if v is not None and v is not False}
    parts = {
        "Instructions": stored["instructions"],
        "Model": "\n".join(stored["models"]),
        "Settings": "\n".join(f"{name}: {_json(value)}" for name, value in sorted(chosen.items())),
        "Tools": "\n".join(map(_tool, read_blob(connection, stored["tools"]) or ())),
    }
    return Configuration(stored["models"], parts)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _tool(schema: Json) -> str:
    if schema["type"] != "function":
        return _json(schema)
    rest = {key: value for key, value in schema["parameters"].items() if key != "type"}
    arguments = {**rest.pop("properties", {}), **{f"({key})": v for key, v in rest.items()}}
    lines = (f"\n  {name}: {_json(value)}" for name, value in arguments.items())
    return f"{schema['name']}: {schema.get('description', '')}{''.join(lines)}"
