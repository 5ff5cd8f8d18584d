"""Reads a past turn: what it was given, what its tools said, and what produced it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select

from webapp.agentlib.attached import Allowance, Expander, files_of
from webapp.agentlib.requests import resolve
from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.evals.outcomes import generations_of
from webapp.evals.recordings import Recording, ToolResult, history_from, parsed_arguments
from webapp.providers.exchange import Json
from webapp.providers.history import CANCELLED, OUTCOME_UNKNOWN
from webapp.storage import AgentRun, Span, User
from webapp.storage.blobs import read_blob
from webapp.storage.database import database
from webapp.storage.messages import read_branch
from webapp.storage.runs import TRIALS

_ANSWERED = ("done", "error", "denied")


@dataclass(frozen=True, slots=True)
class Original:
    recording: Recording
    candidate: Candidate | None  # None if the turn never reached a model.
    files_left_out: bool = False


def may_read(user: User, owner_id: int | None) -> bool:
    return user.is_admin or owner_id == user.id


def read_original(run: AgentRun, reader_id: int | None) -> Original:
    """What attached files hold is copied in only for their owner."""
    if run.purpose in TRIALS:
        raise EvalError("This is itself a trial. Go to the turn that it was made from.")
    if run.finished_at is None:
        raise EvalError("This turn has not finished yet. Wait for it, or stop it.")
    with database().snapshot() as connection:
        made = generations_of(connection, run)
        asked = select(made.request).where(made.run_id == run.id, made.purpose != "summary")
        first = connection.scalar(asked.order_by(made.id).limit(1))
        last = connection.scalar(asked.order_by(made.id.desc()).limit(1))
        messages: Sequence[Json] = (
            resolve(connection, first["messages"], made) if first else _unsent(connection, run)
        )
        later = resolve(connection, last["messages"], made) if last else []
        results = _tool_results(connection, run, later)
        instructions = read_blob(connection, first["instructions"]) if first else ""
        offered = (first and read_blob(connection, first["tools"])) or []
    candidate = None
    if first and run.version_digest:
        candidate = Candidate.as_stored(run.version_digest, run.agent)
        options = replace(candidate.options, tool_choice=first["options"].get("tool_choice"))
        candidate = replace(
            candidate, label="As it was", instructions=instructions, options=options
        )
    has_files, is_theirs = any(map(files_of, messages)), reader_id != run.owner_id
    if first and (allowance := first.get("files")):
        messages = Expander(names_only=is_theirs).expand(messages, Allowance(**allowance))
    history = history_from(messages)
    questions = [n for n, earlier in enumerate(history) if earlier.role == "user"]
    question = history[questions[-1]] if questions else None
    if question is None or not (question.text.strip() or question.images):
        raise EvalError("This run recorded no question, so there is nothing to ask again.")
    # A turn that went on from an interrupted one begins with that one's calls.
    begun = [call for earlier in history[questions[-1] :] for call in earlier.calls]
    recording = Recording(
        history=history[: questions[-1]],
        question=question.text,
        images=question.images,
        long_files=bool(has_files and candidate and len(offered) > len(candidate.tools)),
        tool_results=[
            *(call for call in begun if call.text not in (CANCELLED, OUTCOME_UNKNOWN)),
            *results,
        ],
        reply=run.output or "",
    )
    return Original(recording, candidate, has_files and (is_theirs or not first))


def _unsent(connection: Connection, run: AgentRun) -> Sequence[Json]:
    """The messages of a turn that failed before it called a model."""
    if run.question_id and (context := run.transcript(connection)):
        return read_branch(connection, context.message_model.__table__, run.question_id)
    return [{"role": "user", "content": run.input_prompt or ""}]


def _tool_results(connection: Connection, run: AgentRun, sent: Sequence[Json]) -> list[ToolResult]:
    """In full. A span has only the start of a long result, so it is the last resort."""
    texts = {m.get("tool_call_id"): m["content"] for m in sent if m["role"] == "tool"}
    if context := run.transcript(connection):
        row = context.message_model
        rows = select(row.tool_call_id, row.content).filter_by(context_id=context.id, run_id=run.id)
        texts |= {
            r.tool_call_id: r.content for r in connection.execute(rows.filter_by(role="tool"))
        }
    calls = select(Span.__table__).filter_by(run_id=run.id, kind="tool", by_hand=False)
    return [
        ToolResult.of(span.label, arguments, texts.get(span.eid, span.outcome or ""))
        for span in connection.execute(calls.where(Span.status.in_(_ANSWERED)).order_by(Span.id))
        if (arguments := parsed_arguments(span.detail)) is not None
    ]
