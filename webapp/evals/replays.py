"""Reruns one past turn. The replay is a run of its own, whose `source_id` is that turn."""

from sqlalchemy import Connection, func, select

from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.evals.originals import may_read, read_original
from webapp.evals.playback import fail_unstarted, pending_replay, play
from webapp.storage import AgentRun, Replay, User
from webapp.storage.database import database
from webapp.storage.statements import insert_row

MAX_REPLAYS_AT_ONCE = 10
_UNFINISHED = AgentRun.finished_at.is_(None) & (AgentRun.purpose == "replay")


def queue_replay(turn: AgentRun, candidate: Candidate, user: User) -> int:
    """Return the id of the pending run, for `work_on_replay`."""
    if not may_read(user, turn.owner_id):
        raise LookupError(f"There is no turn {turn.id} for this user.")
    question = read_original(turn, user.id).recording.question
    candidate = candidate.asked(question)
    columns = pending_replay(candidate, question, user.id) | {"source_id": turn.id}

    def write(connection: Connection) -> int:
        if connection.scalar(select(AgentRun.id).filter_by(id=turn.id)) is None:
            raise EvalError("This turn has been deleted.")
        mine = select(func.count()).where(_UNFINISHED, AgentRun.owner_id == user.id)
        of_turns = mine.where(AgentRun.source_id.is_not(None))
        if (connection.scalar(of_turns) or 0) >= MAX_REPLAYS_AT_ONCE:
            raise EvalError(f"You have {MAX_REPLAYS_AT_ONCE} replays running. Wait for one to end.")
        run_id = insert_row(connection, AgentRun, columns)
        insert_row(connection, Replay, {"run_id": run_id, "candidate": candidate.stored()})
        return run_id

    return database().write(write)


def work_on_replay(run_id: int) -> None:
    """It is harmless to call this twice: one caller takes the run up, and the other returns."""
    run, replay = AgentRun.find(run_id), Replay.select().where(run_id=run_id).first()
    turn = run and run.source_id and AgentRun.find(run.source_id)
    if not (run and replay and turn) or run.status != "pending":
        return
    try:
        recording = read_original(turn, run.owner_id).recording
    except Exception as error:
        fail_unstarted(run, error)
    else:
        play(run, Candidate.load(replay.candidate), recording)


def waiting_replays() -> list[int]:
    unfinished = select(AgentRun.id).where(_UNFINISHED, AgentRun.status == "pending")
    with database().read() as connection:
        return list(connection.scalars(unfinished.join(Replay, Replay.run_id == AgentRun.id)))


def replays_of(turn: AgentRun, viewer: User) -> list[AgentRun]:
    found = AgentRun.select().where(source_id=turn.id).recent().limit(50)
    return (found if viewer.is_admin else found.where(owner_id=viewer.id)).all()
