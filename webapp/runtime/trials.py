"""Hands replays and test runs, by their ids, to workers or else to threads."""

import logging
import threading
from collections.abc import Callable

from webapp.agentlib.environment import environment
from webapp.evals.candidates import Candidate
from webapp.evals.replays import queue_replay, waiting_replays, work_on_replay
from webapp.evals.set_runs import queue_run, recover_runs, work_on_run
from webapp.storage import AgentRun, EvalSet, User

log = logging.getLogger(__name__)
WORK: dict[str, Callable[[int], None]] = {"replay": work_on_replay, "test-run": work_on_run}
# Set by the runtime. Given a kind of work and its id, it says whether another process will do it.
delegate: Callable[[str, int], bool] | None = None


def start_replay(turn: AgentRun, candidate: Candidate, user: User) -> int:
    """Return the replay's id. Its page is `/replays/<id>`."""
    _hand_over("replay", run_id := queue_replay(turn, candidate, user))
    return run_id


def start_run(test_set: EvalSet, candidate: Candidate, user: User, judge: str | None = None) -> int:
    """Return the run's id. It shows as a column on `/sets/<the set's id>`.

    For any agent class, pass `Candidate.of_agent(cls, user, "Draft")`. Both raise `EvalError`.
    """
    judge = judge or environment.catalog.default_name()
    _hand_over("test-run", run_id := queue_run(test_set, candidate, user.id, judge))
    return run_id


def sweep() -> None:
    """Take up what an earlier process accepted, and end what it left half done."""
    for run_id in waiting_replays():
        _hand_over("replay", run_id)
    for run_id in recover_runs():
        _hand_over("test-run", run_id)


def _hand_over(kind: str, run_id: int) -> None:
    if delegate and delegate(kind, run_id):
        return
    work = WORK[kind]

    def run() -> None:
        try:
            work(run_id)
        except Exception:
            log.exception("%s failed for %s", work.__name__, run_id)

    try:
        threading.Thread(target=run, name="trial", daemon=True).start()
    except RuntimeError:  # Out of threads. It stays pending, for a later sweep.
        log.exception("%s must wait for a thread", work.__name__)
