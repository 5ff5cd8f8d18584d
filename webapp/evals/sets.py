"""Test sets and their cases: what makes one valid, and storing it."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, ValidationError, model_validator
from sqlalchemy import Connection, func, select

from webapp.agentlib.settings_check import SLUG
from webapp.evals.checks import Check
from webapp.evals.errors import EvalError
from webapp.evals.recordings import Recording, Text
from webapp.providers.exchange import Json
from webapp.providers.text import checksum, dump_json
from webapp.storage import AgentRun, EvalCase, EvalSet
from webapp.storage.database import database
from webapp.storage.statements import insert_row, update_row

MAX_NAME = 200
MAX_CHECKS = 50
MAX_CASES = 1000
MAX_SET_BYTES = 10 * 2**20  # As JSON. Its file may be three times that, for the indentation.
MAX_SETS = 500  # For one person.


def checked_name(name: str) -> str:
    if not 0 < len(name := " ".join(name.split())) <= MAX_NAME:
        raise EvalError(f"A name needs 1 to {MAX_NAME} characters.")
    return name


def checked_slug(slug: str) -> str:
    if not SLUG.fullmatch(slug := slug.strip().lower()):
        raise EvalError("An agent is named by its slug, such as assistant.")
    return slug


Name = Annotated[Text, AfterValidator(checked_name)]


class Case(Recording):
    name: Name
    known_failure: bool = False  # Its failing is no news, and does not fail `glassdesk eval`.
    checks: list[Check] = []

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not 0 < len(self.checks) <= MAX_CHECKS:
            raise ValueError(f"A case needs 1 to {MAX_CHECKS} checks.")
        return self

    @classmethod
    def of(cls, row: EvalCase) -> Self:
        own = {"name": row.name, "known_failure": row.known_failure, "checks": row.checks}
        return cls.model_validate(row.recording | own)

    def columns(self) -> Json:
        recording = self.stored()
        size, checks = len(dump_json(recording)), recording.pop("checks")
        columns = {"name": recording.pop("name"), "checks": checks, "recording": recording}
        columns["known_failure"] = recording.pop("known_failure", False)
        return columns | {"digest": checksum([recording, checks])[:16], "size": size}


def first_problem(error: ValidationError) -> str:
    return str(error.errors()[0]["msg"]).removeprefix("Value error, ")


def _insert_cases(connection: Connection, set_id: int, rows: list[Json], turn: int | None) -> None:
    source_id = connection.scalar(select(AgentRun.id).filter_by(id=turn or 0))  # If it remains.
    if rows:
        insert = EvalCase.__table__.insert().values(set_id=set_id, source_id=source_id)
        connection.execute(insert, rows)
    _check_size(connection, set_id)


def create_set(
    owner_id: int | None,
    agent: str,
    name: str,
    cases: Sequence[Case] = (),
    source_id: int | None = None,
) -> EvalSet:
    row = {"owner_id": owner_id, "agent": checked_slug(agent), "name": checked_name(name)}
    columns = [case.columns() for case in cases]

    def write(connection: Connection) -> int:
        held = select(func.count()).where(EvalSet.owner_id == owner_id)
        if (connection.scalar(held) or 0) >= MAX_SETS:
            raise EvalError(f"A person can have {MAX_SETS} test sets. Delete one first.")
        set_id = insert_row(connection, EvalSet, row)
        _insert_cases(connection, set_id, columns, source_id)
        return set_id

    return EvalSet(id=database().write(write)).reload()


def add_case(set_id: int, case: Case, source_id: int | None = None) -> None:
    columns = case.columns()

    def write(connection: Connection) -> None:
        if connection.scalar(select(EvalSet.id).filter_by(id=set_id).with_for_update()) is None:
            raise EvalError("That test set has been deleted.")
        _insert_cases(connection, set_id, [columns], source_id)

    database().write(write)


def change_case(row: EvalCase, case: Case) -> None:
    columns = case.columns()

    def write(connection: Connection) -> None:
        update_row(connection, EvalCase, row.id, columns)
        _check_size(connection, row.set_id)

    database().write(write)


def _check_size(connection: Connection, set_id: int) -> None:
    totals = select(func.count(), func.sum(EvalCase.size)).where(EvalCase.set_id == set_id)
    count, size = connection.execute(totals).one()
    if count > MAX_CASES or (size or 0) > MAX_SET_BYTES:
        raise EvalError(
            f"A set holds at most {MAX_CASES:,} cases and {MAX_SET_BYTES // 2**20} MB. "
            "Put these in another, or use a shorter conversation."
        )


def cases_in(set_id: int) -> list[tuple[EvalCase, Case]]:
    return [(row, Case.of(row)) for row in EvalCase.select().where(set_id=set_id)]


def cases_saved_from(chat_id: int) -> Sequence[Any]:
    """Each set that has cases from this chat: its `id`, `name`, `owner_id` and their `cases`."""
    found = select(EvalSet.id, EvalSet.name, EvalSet.owner_id, func.count().label("cases"))
    found = found.join(EvalCase).join(AgentRun, AgentRun.id == EvalCase.source_id)
    turns = select(AgentRun.id).filter_by(context_id=chat_id).correlate(None)
    ours = AgentRun.id.in_(turns) | AgentRun.turn_id.in_(turns)
    with database().read() as connection:
        return connection.execute(found.where(ours).group_by(EvalSet.id).order_by(EvalSet.id)).all()
