"""Runs a candidate on every case of a set. A worker needs only the run's id: the rest is rows."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import Connection, func, or_, select

from webapp.agentlib import StopSignal
from webapp.agentlib.recovery import end_run
from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.evals.grading import grade
from webapp.evals.playback import pending_replay, play
from webapp.evals.sets import Case
from webapp.storage import AgentRun, EvalCase, EvalResult, EvalRun, EvalSet
from webapp.storage.columns import now
from webapp.storage.database import database
from webapp.storage.statements import insert_row, update_row

log = logging.getLogger(__name__)
LEASE = timedelta(seconds=20)
MAX_RUNS_AT_ONCE = 3  # For one person.
CASES_AT_ONCE = 4
OPEN = ("pending", "running")
SPENT = ("cost_nano", "generation_count", "unpriced_count", "estimated_count")
_LOOK_SECONDS = 0.25
# Every later case would end in the same way.
_HOPELESS = ("budget", "unpriced", "key", "quota", "setup")
_runs, _results = EvalRun.__table__, EvalResult.__table__


def queue_run(test_set: EvalSet, candidate: Candidate, owner_id: int | None, judge: str) -> int:
    """Return the id of the pending run, for `work_on_run`. `judge` is the model for rubrics."""
    asked = select(EvalCase.id, EvalCase.recording["question"].as_string())
    with database().read() as connection:
        questions = connection.execute(asked.filter_by(set_id=test_set.id)).all()
    filled = {case_id: candidate.asked(question).instructions for case_id, question in questions}
    own = {n: text for n, text in filled.items() if text != candidate.instructions}
    row = {"set_id": test_set.id, "owner_id": owner_id, "judge_model": judge}
    row |= {"version": candidate.version, "label": candidate.label, "model": candidate.models[0]}

    def write(connection: Connection) -> int:
        cases = select(EvalCase.id, EvalCase.digest).filter_by(set_id=test_set.id)
        found = [c for c in connection.execute(cases.order_by(EvalCase.id)) if c.id in filled]
        if not found:
            raise EvalError("This set has no cases yet. Add one first.")
        mine = select(func.count()).where(EvalRun.owner_id == owner_id, EvalRun.status.in_(OPEN))
        if owner_id and (connection.scalar(mine) or 0) >= MAX_RUNS_AT_ONCE:
            raise EvalError(f"You have {MAX_RUNS_AT_ONCE} sets running. Wait for one, or stop it.")
        state = {"candidate": candidate.stored(), "lease_expires_at": now() + LEASE}
        run_id = insert_row(connection, EvalRun, row | state)
        connection.execute(
            _results.insert().values(eval_run_id=run_id),
            [
                {"case_id": n, "case_digest": digest, "instructions": own.get(n)}
                for n, digest in found
            ],
        )
        return run_id

    return database().write(write)


def request_stop(run_id: int) -> None:
    request = _runs.update().where(_runs.c.id == run_id, _runs.c.status.in_(OPEN))
    database().write(lambda connection: connection.execute(request, {"stop_requested": True}))
    _end(run_id, "pending", "cancelled")


def work_on_run(run_id: int, watch: Callable[[], object] | None = None) -> None:
    """It is harmless to call this twice. `watch` is called a few times a second."""
    if not _hold(run_id, "pending") or (run := EvalRun.find(run_id)) is None:
        return
    trial = _Trial(run)
    ending, error = "interrupted", None
    try:
        trial.take_cases(watch)
        error = trial.hopeless
        ending = "failed" if error else "cancelled" if trial.stop.is_set() else "complete"
    except Exception:
        log.exception("Test run %s failed", run_id)
        ending, error = "failed", "Something went wrong on the server. Its log has the details."
    finally:
        _end(run_id, "running", ending, error=error)


def recover_runs() -> list[int]:
    """End the runs whose worker has gone, and return those that none has taken up."""
    lapsed = select(EvalRun.id, EvalRun.status).where(EvalRun.lease_expires_at <= now())
    with database().read() as connection:
        found = connection.execute(lapsed).all()
    for run_id, status in found:
        if status == "running":
            _end(run_id, status, "interrupted", lapsed=True)
    return [run_id for run_id, status in found if status == "pending"]


def _hold(run_id: int, status: str) -> bool:
    ours = _runs.update().filter_by(id=run_id, status=status)
    lease = {"status": "running", "lease_expires_at": now() + LEASE}
    return bool(database().write(lambda connection: connection.execute(ours, lease).rowcount))


def _end(
    run_id: int, was: str, status: str, *, lapsed: bool = False, error: str | None = None
) -> None:
    def write(connection: Connection) -> list[int]:
        unended = _runs.update().filter_by(id=run_id, status=was)
        unended = unended.where(_runs.c.lease_expires_at <= now()) if lapsed else unended
        ending = {"status": status, "error": error, "finished_at": now(), "lease_expires_at": None}
        if not connection.execute(unended, ending).rowcount:
            return []
        left = (_results.c.eval_run_id == run_id) & _results.c.status.in_(OPEN)
        turns = select(_results.c.run_id).where(left)
        unstarted = select(AgentRun.id).filter_by(status="pending")
        theirs = unstarted.where(or_(AgentRun.id.in_(turns), AgentRun.source_id.in_(turns)))
        orphans = list(connection.scalars(theirs))
        connection.execute(_results.update().where(left), {"status": "skipped"})
        return orphans

    for orphan in database().write(write):  # One that had started has a lease of its own.
        end_run(orphan, "pending", "cancelled")


class _Trial:
    def __init__(self, run: EvalRun) -> None:
        self.run, self.candidate = run, Candidate.load(run.candidate)
        self.stop = StopSignal()
        self.hopeless: str | None = None

    def take_cases(self, watch: Callable[[], object] | None) -> None:
        waiting = select(EvalResult.id).filter_by(eval_run_id=self.run.id, status="pending")
        with database().read() as connection:
            ids = connection.scalars(waiting.order_by(EvalResult.id)).all()
        # The embedded model answers one request at a time, and chats wait in the same line.
        at_once = 1 if self.run.model.startswith("local/") else CASES_AT_ONCE
        with ThreadPoolExecutor(at_once, "test-case") as pool:
            futures = [pool.submit(self._take, result_id) for result_id in ids]
            try:
                renewed = time.monotonic()
                while wait(futures, _LOOK_SECONDS).not_done:
                    if time.monotonic() - renewed > LEASE.total_seconds() / 4:
                        renewed = time.monotonic()
                        _hold(self.run.id, "running")
                    if not self._is_wanted():
                        self.stop.set()
                    if watch:
                        watch()
            except BaseException:  # Or the pool would go on spending until its last case.
                self.stop.set()
                raise
        for future in futures:
            future.result()

    def _is_wanted(self) -> bool:
        wanted = select(EvalRun.id).filter_by(
            id=self.run.id, status="running", stop_requested=False
        )
        with database().read() as connection:
            return connection.scalar(wanted) is not None

    def _take(self, result_id: int) -> None:
        if not self._is_wanted():
            self.stop.set()
        if self.stop.is_set() or self.hopeless:
            return
        result = EvalResult.find(result_id)
        if result is None or (row := EvalCase.find(result.case_id)) is None:
            return
        case, candidate = Case.of(row), self.candidate
        if result.instructions is not None:
            candidate = replace(candidate, instructions=result.instructions)

        def begin(connection: Connection) -> int:
            unbegun = _results.update().filter_by(id=result_id, status="pending")
            begun = {"status": "running", "case_digest": row.digest}
            if not connection.execute(unbegun, begun).rowcount:
                return 0
            columns = pending_replay(candidate, case.question, self.run.owner_id)
            turn_id = insert_row(connection, AgentRun, columns)
            update_row(connection, EvalResult, result_id, {"run_id": turn_id})
            return turn_id

        if (turn := AgentRun.find(database().write(begin))) is None:
            return
        # A signal of its own, since the library sets it when just this case is deleted.
        with self.stop.calling((stop := StopSignal()).set):
            play(turn, candidate, case, stop)
            if (turn := AgentRun.find(turn.id)) is None:
                return
            columns = grade(case, candidate, turn, self.run.judge_model, stop)
        family = or_(AgentRun.id == turn.id, AgentRun.source_id == turn.id)
        paid = AgentRun.select().where(family).all()
        columns |= {name: sum(getattr(run, name) for run in paid) for name in SPENT}
        if fatal := next((run for run in paid if run.error_kind in _HOPELESS), None):
            self.hopeless = fatal.error
        database().write(lambda c: update_row(c, EvalResult, result_id, columns))
