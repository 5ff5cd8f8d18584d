"""The three ways into a turn: a new run, a queued one, and one that waited for approvals."""

from dataclasses import dataclass, field
from decimal import Decimal

from sqlalchemy import Connection, Update, bindparam
from sqlalchemy.exc import IntegrityError

from webapp.agentlib.base import AgentBase
from webapp.agentlib.errors import RunUnavailableError, TurnError
from webapp.agentlib.journal import Journal, Streaming
from webapp.agentlib.plan import Plan
from webapp.agentlib.recovery import interrupt_lapsed_runs
from webapp.agentlib.running import running_call
from webapp.agentlib.stopping import StopSignal
from webapp.providers.exchange import Json
from webapp.storage import AgentRun, Approval, statements
from webapp.storage.base import record_key
from webapp.storage.columns import now, to_dollars
from webapp.storage.contexts import title_from
from webapp.storage.database import database
from webapp.storage.messages import StoredMessage, read_branch
from webapp.storage.runs import new_trace_id, unfinished_turns
from webapp.storage.statements import insert_row, update_row

MAX_NESTING = 8
_runs = AgentRun.__table__
_CLAIM = (
    _runs.update()
    .where(_runs.c.id == bindparam("run"), _runs.c.status == bindparam("was"))
    .returning(_runs.c.stop_requested)
)
# Someone else may have taken the run on to a later pause since its plan was read.
_CLAIM_PAUSED = _CLAIM.where(_runs.c.paused["steps"].as_integer() == bindparam("steps"))
_CHAT_IS_BUSY = "Another turn is running or waiting for approval in this chat."


@dataclass(slots=True)
class Opening:
    messages: list[Json]
    approvals: list[Approval] = field(default_factory=list)  # Decided, and now to be acted on.


def journal_for(
    agent: AgentBase, plan: Plan, run: AgentRun | None, stop: StopSignal | None, *, redact: bool
) -> Journal:
    """A turn that runs inside a tool takes its owner and its trace from the turn outside."""
    caller, context = running_call.get(), plan.transcript
    outer = caller and caller.journal
    if outer and len(outer.lineage) >= MAX_NESTING:
        raise TurnError(f"Agents may call agents at most {MAX_NESTING} deep.")
    owner_id = agent.owner.id if agent.owner else context.owner_id if context else None
    trace_id = (outer and outer.trace_id) or plan.trace_id or (run and run.trace_id)
    journal = Journal(
        trace_id=trace_id or new_trace_id(),
        owner_id=run.owner_id if run else outer.owner_id if outer else owner_id,
        agent=agent.slug,
        context=context,
        stop=stop or StopSignal(),
        caller=caller,
        redact=redact,
    )
    journal.no_approval = plan.no_approval
    journal.filed_under = plan.chat_id or journal.filed_under
    if agent.max_cost_per_turn is not None:
        journal.cost_limit = Decimal(str(agent.max_cost_per_turn))
    return journal


def open_new(agent: AgentBase, plan: Plan, journal: Journal, columns: Json) -> Opening:
    context, caller = journal.context, journal.caller
    columns = columns | {
        "owner_id": journal.owner_id,
        "agent_name": type(agent).__name__,
        "agent": journal.agent,
        "action_name": plan.action,
        "context_id": journal.filed_under,
        "custom_context": context.address if context and not context.is_built_in else None,
        "in_chat": bool(context and context.is_chat and not caller),
        "turn_id": caller and caller.journal.turn_id,
        "parent_span_id": caller and caller.span_id,
        "stream_id": getattr(agent, "stream_id", None),
        "input_prompt": plan.message,
        "files": plan.files,
    }
    if (runnable := getattr(agent, "runnable", None)) is not None:
        columns["runnable_type"], columns["runnable_id"] = record_key(runnable)

    if context and columns["in_chat"] and context.message_count:
        with database().read() as connection:
            is_held = unfinished_turns(connection, context.id)
        if is_held:
            interrupt_lapsed_runs(context_id=context.id)  # A script has no server to do it.

    def create(connection: Connection) -> None:
        try:
            journal.run_id = insert_row(connection, AgentRun, columns)
        except IntegrityError as error:
            if not columns["in_chat"]:
                raise
            raise RunUnavailableError(_CHAT_IS_BUSY) from error

    journal.opening = create
    return Opening([*plan.history, *_question(plan.message, journal, plan.files)])


def open_queued(plan: Plan, journal: Journal, run: AgentRun, columns: Json) -> Opening:
    """A run with a `question_id` answers that question again, from its `leaf_id` on."""
    _take_up(journal, run, "pending", columns)
    context, question_id = journal.context, run.question_id
    if context is None or question_id is None:
        return Opening([*plan.history, *_question(plan.message, journal, run.files)])
    with database().read() as connection:
        thread = read_branch(connection, context.message_model.__table__, run.leaf_id)
    # The action read whichever branch was active, which need not be this question's.
    given = [message for message in plan.history if not isinstance(message, StoredMessage)]
    if len(given) == len(plan.history):
        thread = [message for message in thread if message.id >= question_id]
    _go_on(journal, leaf_id=run.leaf_id)
    return Opening([*given, *thread])


def _go_on(journal: Journal, **changes: object) -> None:
    """Begin in the transcript as it stands, with no new question."""
    if (context := journal.context) is None:
        return

    def write(connection: Connection) -> None:
        columns = {"trace_id": journal.trace_id, "updated_at": now(), **changes}
        update_row(connection, type(context), context.id, columns)
        leaf, count = context.tip(connection)
        journal.context_state = context.id, count, leaf or 0

    journal.later(write)


def _question(text: str | None, journal: Journal, files: list[Json] | None = None) -> list[Json]:
    if text is None:
        _go_on(journal)
        return []
    message, changes = StoredMessage(role="user", content=text), {"trace_id": journal.trace_id}
    if journal.context and not journal.context.title:
        journal.context.title = changes["title"] = title_from(text)
    message.files = files
    journal.save([(message, {"files": files})], **changes)
    return [message]


def _take_up(
    journal: Journal, run: AgentRun, status: str, columns: Json, claim: Update = _CLAIM
) -> None:
    journal.run_id, journal.spent = run.id, to_dollars(run.cost_nano)
    journal.streaming = Streaming(run.seq)

    def take(connection: Connection) -> None:
        try:
            taken = statements.run(connection, claim, columns | {"run": run.id, "was": status})
        except IntegrityError as error:
            raise RunUnavailableError(_CHAT_IS_BUSY) from error
        if not taken:
            raise RunUnavailableError(f"Run {run.id} is no longer {status}.")
        [[stop_requested]] = taken
        if stop_requested:
            journal.stop.set()

    journal.opening = take


def open_resumed(plan: Plan, journal: Journal, run: AgentRun) -> Opening:
    columns = {"status": "running", "paused": None, "steps": plan.steps_taken}
    _take_up(journal, run, "waiting", columns, _CLAIM_PAUSED)
    _go_on(journal)
    step = max(n for n, message in enumerate(plan.history) if message["role"] == "assistant")
    waiting = {message["tool_call_id"] for message in plan.history[step + 1 :]}
    approvals = Approval.select().where(Approval.call_id.in_(waiting), run_id=run.id).all()
    return Opening(list(plan.history), approvals)
