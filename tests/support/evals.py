"""Cases, sets and their runs, for tests."""

from tests.support.web import eventually
from webapp.evals.set_runs import queue_run, work_on_run
from webapp.evals.sets import Case, create_set
from webapp.storage import AgentRun, EvalResult, EvalRun


def case(*checks, name="A case", question="Where is A1?", **fields):
    checks = list(checks) or [{"contains": "Hello"}]
    return Case.model_validate({"name": name, "question": question, "checks": checks, **fields})


def set_of(owner, *cases, agent="shop"):
    return create_set(owner.id, agent, "Orders", cases)


def run_set(test_set, candidate, judge="openai/gpt-4o-mini"):
    """Run it on this thread, and return the results."""
    work_on_run(run_id := queue_run(test_set, candidate, test_set.owner_id, judge))
    return EvalResult.select().where(eval_run_id=run_id).all()


def run_ended():
    """The latest run of a set, once it is over."""
    return eventually(lambda: (run := EvalRun.select().last()).finished_at and run)


def replay_ended():
    replays = AgentRun.select().where(purpose="replay")
    return eventually(lambda: (run := replays.last()).finished_at and run)
