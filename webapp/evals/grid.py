"""A set's results as cases by versions, and the list of sets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import func, select

from webapp.evals.set_runs import OPEN, SPENT
from webapp.reports.transcript import AnyRow
from webapp.storage import EvalCase, EvalResult, EvalRun, EvalSet, User
from webapp.storage.cohorts import codename
from webapp.storage.database import database

MAX_COLUMNS = 6
_RUNS_READ = 60
_ORDER = ("regression", "failing", "undecided", "fixed", "untried", "passing")
_runs, _results, _cases = EvalRun.__table__.c, EvalResult.__table__.c, EvalCase.__table__.c
_RUN = [column for column in _runs if column.name != "candidate"]
_CELL = (
    *_results["id", "case_id", "case_digest", "status", "divergences", *SPENT],
    func.substr(_results.problem, 1, 200).label("problem"),
)


@dataclass(slots=True)
class Column:
    """A version. Each cell is its latest result, so a run that was stopped hides nothing."""

    run: AnyRow  # Its latest.
    cells: dict[int, AnyRow] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)  # By status, of cells that still count.
    # Of the latest run.
    total: int = 0
    done: int = 0
    cost_nano: int = 0
    generation_count: int = 0
    unpriced_count: int = 0
    estimated_count: int = 0

    @property
    def name(self) -> str | None:
        return codename(self.run.version)

    @property
    def active(self) -> bool:
        return self.run.status in OPEN

    def status_of(self, case: AnyRow) -> str | None:
        """A result from before the case was last edited is `outdated`."""
        if (cell := self.cells.get(case.id)) is None:
            return None
        is_current = cell.case_digest == case.digest or cell.status == "pending"
        return str(cell.status) if is_current else "outdated"


@dataclass(frozen=True, slots=True)
class Grid:
    columns: list[Column]  # The one that ran last comes first.
    baseline: Column | None  # What the first is compared with.
    rows: list[tuple[AnyRow, str]]  # Each case, with its word from `_ORDER`.

    @property
    def active(self) -> bool:
        return any(column.active for column in self.columns)

    @property
    def changes(self) -> Counter[str]:
        return Counter(change for _, change in self.rows)


def change(now: str | None, before: str | None) -> str:
    """An error says nothing about the version, so it is never a regression."""
    if now == "failed":
        return "regression" if before == "passed" else "failing"
    if now == "passed":
        return "fixed" if before == "failed" else "passing"
    return "undecided" if now == "error" else "untried"


def read_grid(set_id: int, viewer: User, against: str | None = None) -> Grid:
    """A run is shown to whoever started it, and to admins: it may be of a draft."""
    runs = select(*_RUN).filter_by(set_id=set_id).order_by(_runs.id.desc()).limit(_RUNS_READ)
    runs = runs if viewer.is_admin else runs.filter_by(owner_id=viewer.id)
    listed = select(*_cases["id", "name", "digest", "known_failure"]).filter_by(set_id=set_id)
    columns: dict[str, Column] = {}
    with database().snapshot() as connection:
        cases = connection.execute(listed.order_by(_cases.id)).all()
        for run in connection.execute(runs).all():
            if run.version not in columns and len(columns) == MAX_COLUMNS:
                continue
            column = columns.setdefault(run.version, Column(run))
            if column.run is run or len(column.cells) < len(cases):
                results = select(*_CELL).filter_by(eval_run_id=run.id)
                _add(column, connection.execute(results).all(), is_latest=column.run is run)
    for column in columns.values():
        column.counts.update(filter(None, map(column.status_of, cases)))
    first, earlier = next(iter(columns.values()), None), list(columns.values())[1:]
    baseline = next((column for column in earlier if column.run.version == against), None)
    baseline = baseline or next(iter(earlier), None)

    def word(case: AnyRow) -> str:
        return change(*(c.status_of(case) if c else None for c in (first, baseline)))

    rows = sorted(((case, word(case)) for case in cases), key=lambda row: _ORDER.index(row[1]))
    return Grid(list(columns.values()), baseline, rows)


def _add(column: Column, results: Sequence[AnyRow], *, is_latest: bool) -> None:
    for result in results:
        if result.status != "skipped":
            column.cells.setdefault(result.case_id, result)
    if is_latest:
        column.total = len(results)
        column.done = sum(result.status not in (*OPEN, "skipped") for result in results)
        for name in SPENT:
            setattr(column, name, sum(getattr(result, name) for result in results))


def list_sets(viewer: User, agent: str | None = None) -> Sequence[AnyRow]:
    """Each with its `owner`, its number of `cases`, and how its last run went."""
    sets = EvalSet.__table__.c
    seen = [] if viewer.is_admin else [_runs.owner_id == viewer.id]
    inner = select(func.max(_runs.id)).where(_runs.set_id == sets.id, *seen)
    last = EvalRun.__table__.alias()

    def counted(*conditions: Any) -> Any:
        return select(func.count()).where(*conditions).scalar_subquery()

    of_last = _results.eval_run_id == last.c.id
    query = (
        select(
            EvalSet.__table__,
            User.name.label("owner"),
            counted(_cases.set_id == sets.id).label("cases"),
            last.c.status,
            last.c.version,
            last.c.created_at.label("ran_at"),
            counted(of_last).label("tried"),
            counted(of_last, _results.status == "passed").label("passed"),
        )
        .outerjoin_from(EvalSet.__table__, User, User.id == sets.owner_id)
        .outerjoin(last, last.c.id == inner.correlate(EvalSet.__table__).scalar_subquery())
        .order_by(sets.id.desc())
    )
    query = query if viewer.is_admin else query.where(sets.owner_id == viewer.id)
    with database().read() as connection:
        return connection.execute(query.where(sets.agent == agent) if agent else query).all()
