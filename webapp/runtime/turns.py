"""Runs a chat's turns one after another. It needs only the chat's id, and no browser."""

import logging
from typing import Any

from webapp.agentlib import ChatAgent, Prompt, RunUnavailableError, StopSignal, TurnError
from webapp.agentlib.chat import Chat
from webapp.agentlib.errors import explain
from webapp.agentlib.journal import when_stalled
from webapp.agentlib.recovery import end_run
from webapp.agents.registry import Registry
from webapp.agents.stored import DRAFT
from webapp.runtime.announcer import Announcer, TurnAnnouncer
from webapp.scheduling import on_any_core
from webapp.storage import AgentContext, AgentRun, Approval, User
from webapp.storage.database import database
from webapp.storage.outages import is_outage
from webapp.storage.runs import unfinished_turns
from webapp.storage.statements import read_record

log = logging.getLogger(__name__)
_ONLY_FILES = "See what is attached."  # For an action, which needs a message that is not blank.
_STALLED = "The database is full or out of reach. This reply will go on when it is back."


class MissingAgentError(TurnError):
    kind = "setup"


def agent_for(registry: Registry, chat: AgentContext, user: User) -> type[ChatAgent]:
    if (agent := registry.find(chat.agent, user)) is None:
        if chat.agent.removesuffix(DRAFT) in registry.stored.current().rows:
            raise MissingAgentError(
                f"This chat's agent, {chat.agent}, is not available to you now. Ask an admin."
            )
        raise MissingAgentError(
            f"This chat's agent, {chat.agent}, is not loaded. The start page tells admins why."
        )
    return agent


def next_turn(chat_id: int) -> tuple[AgentRun, AgentContext, User] | None:
    """The run to work on, unless one is running or is still waiting for a decision."""
    with database().read() as connection:
        if not (turns := unfinished_turns(connection, chat_id)):
            return None
        holder = next((turn for turn, status in turns.items() if status != "pending"), None)
        run = read_record(connection, AgentRun, holder or min(turns))
        chat = read_record(connection, AgentContext, chat_id)
        user = run and read_record(connection, User, run.owner_id or 0)
    if not (run and chat and user) or run.status == "running":
        return None
    if run.status == "waiting" and Approval.select().where(run_id=run.id, decided_at=None).first():
        return None
    return run, chat, user


def run_turn(
    run: AgentRun,
    chat: AgentContext,
    user: User,
    registry: Registry,
    announcer: Announcer,
    stop: StopSignal,
) -> bool:
    """Return whether the turn ran here."""
    announce, started = TurnAnnouncer(announcer, run), False
    stalled = {"chat_id": chat.id, "turn_id": run.id, "message": _STALLED}
    patience = when_stalled.set(lambda: announcer.send(user.id, "turn_stalled", stalled))
    try:
        for event in _prompt(run, chat, user, registry).stream(run=run, stop=stop):
            started = True
            announce(event)
    except RunUnavailableError:
        pass  # Someone else has taken it up, or ended it.
    except (Exception, SystemExit) as error:
        if started:
            return True  # The turn has stored and announced its own failure.
        if is_outage(error):
            raise  # It is still pending, and a sweep will find it.
        kind, message = explain(error)
        log.error("Turn %s could not start", run.id, exc_info=error if kind == "agent" else None)
        end_run(run.id, run.status, "failed", error=message, error_kind=kind)
        announcer.turn(run.id)
    finally:
        when_stalled.reset(patience)
    return started


@on_any_core()
def _prompt(run: AgentRun, chat: AgentContext, user: User, registry: Registry) -> Prompt[Any]:
    agent = agent_for(registry, chat, user)(user=user, chat_id=chat.id, stream_id=run.stream_id)
    assert isinstance(agent.conversation, Chat)
    agent.conversation.keep_to(chat)
    if run.status == "waiting":
        return agent.resume(run.id, {})
    prompt = agent.answer(run.input_prompt or _ONLY_FILES)
    if not run.input_prompt and prompt.plan.message == _ONLY_FILES:
        prompt.plan.message = ""
    if run.model:
        prompt.plan.choose_model(run.model)
    return prompt
