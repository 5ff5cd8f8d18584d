"""Whether a case's replay passed, failed or gave no result."""

from dataclasses import asdict

from webapp.agentlib import StopSignal
from webapp.agentlib.file_tools import file_tool_schemas
from webapp.evals.candidates import Candidate
from webapp.evals.checks import Check, Verdict
from webapp.evals.judging import judge, material
from webapp.evals.outcomes import outcome_of
from webapp.evals.sets import Case
from webapp.providers.exchange import Json
from webapp.storage import AgentRun

# The candidate's own doing, which fails a case. Any other error leaves the case undecided.
_ITS_FAULT = ("max_steps", "max_cost", "empty", "output", "refusal")


def grade(
    case: Case, candidate: Candidate, replay: AgentRun, judge_model: str, stop: StopSignal
) -> Json:
    """The columns of its `EvalResult`."""
    outcome = outcome_of(replay)
    columns: Json = {"outcome": outcome.stored(), "divergences": outcome.divergences}
    if outcome.status == "failed":
        status = "failed" if outcome.error_kind in _ITS_FAULT else "error"
        return columns | {"status": status, "problem": outcome.error}
    if outcome.status != "complete":
        return columns | {"status": "skipped"}

    def ask(rubric: str) -> Verdict:
        return judge(material(rubric, case, outcome), judge_model, replay, stop)

    tools = [*candidate.tools, *(file_tool_schemas() if case.long_files else ())]
    verdicts = [(check, check.verdict(outcome, tools, ask)) for check in case.checks]
    if stop.is_set() and any(verdict.passed is None for _, verdict in verdicts):
        return columns | {"status": "skipped"}
    columns["verdicts"] = [{"check": check.stored(), **asdict(v)} for check, v in verdicts]
    return columns | _summed_up(verdicts)


def _summed_up(verdicts: list[tuple[Check, Verdict]]) -> Json:
    """One failed check decides the case, even if another could not be told."""
    for passed, status in ((False, "failed"), (None, "error")):
        if problems := [
            f"{str(check)[:200]}{' (model-labelled)' if v.judged_by else ''}: {v.reason}"
            for check, v in verdicts
            if v.passed is passed
        ]:
            return {"status": status, "problem": "\n".join(problems)}
    return {"status": "passed"}
