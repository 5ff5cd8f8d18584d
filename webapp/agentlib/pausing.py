"""A turn that waits for approvals: what it keeps, the decisions, and its plan for going on."""

import pkgutil
from dataclasses import asdict

from pydantic import BaseModel
from sqlalchemy import Connection, select

from webapp.agentlib.base import AgentBase
from webapp.agentlib.errors import RunUnavailableError
from webapp.agentlib.journal import Journal
from webapp.agentlib.plan import Plan
from webapp.agentlib.requests import references, resolve
from webapp.agentlib.tool_calls import close_approval_span
from webapp.providers.exchange import Json, Options
from webapp.storage import AgentGeneration, AgentRun, Approval, User
from webapp.storage.columns import now
from webapp.storage.database import database

_runs = AgentRun.__table__


def paused_state(
    agent: AgentBase, plan: Plan, journal: Journal, messages: list[Json], steps: int
) -> Json:
    """What another process needs to go on with the turn. Call it once the messages have rows."""
    output = plan.output
    return {
        "messages": references(messages, redact=journal.redact),
        "instructions": plan.instructions,
        "template": plan.template,
        "tools": plan.tools,
        "models": plan.models,
        "options": asdict(plan.options),
        "output": output and f"{output.__module__}:{output.__qualname__}",
        "context_id": journal.context and journal.context.id,
        "steps": steps,
        "parties": agent.parties(),
    }


def resumed_plan(agent: AgentBase, run_id: int, output: type[BaseModel] | None) -> Plan:
    run, owner = AgentRun.find(run_id), agent.owner
    mine = run and run.agent == agent.slug and (run.owner_id == (owner and owner.id) or not owner)
    missing = LookupError(f"{type(agent).__name__} has no run {run_id} for this user.")
    if run is None or not mine:
        raise missing
    with database().snapshot() as connection:
        state = connection.scalar(select(_runs.c.paused).filter_by(id=run_id, status="waiting"))
        if state is None:
            raise RunUnavailableError(f"Run {run_id} is {run.status}, and waits for no approval.")
        if state["parties"] != agent.parties():  # They need not be users of ours.
            raise missing
        messages = resolve(connection, state["messages"], AgentGeneration)
    if state["output"] and output is None:
        try:
            output = pkgutil.resolve_name(state["output"])
        except ImportError, AttributeError, ValueError:
            raise LookupError(
                f"Pass this run's output model, {state['output']}, as output=."
            ) from None
    agent._action = run.action_name
    return Plan(
        message=None,
        history=messages,
        instructions=state["instructions"],
        template=state["template"],
        tools=state["tools"],
        models=state["models"],
        options=Options(**state["options"]),
        output=output,
        trace_id=run.trace_id,
        action=run.action_name,
        resumes=run_id,
        steps_taken=state["steps"],
        transcript=agent.open_transcript(state["context_id"]) if state["context_id"] else None,
    )


def decide(run_id: int, decisions: dict[int, bool], by: User | None) -> list[Approval]:
    """Record decisions, of which the first for each call stands. Return those still undecided."""
    approvals = {approval.id: approval for approval in Approval.select().where(run_id=run_id)}
    if unknown := decisions.keys() - approvals.keys():
        raise LookupError(f"Run {run_id} has no approval {min(unknown)}.")

    def write(connection: Connection) -> None:
        for approval_id, allowed in decisions.items():
            undecided = Approval.__table__.update().filter_by(id=approval_id, decided_at=None)
            decision = {"allowed": allowed, "decided_at": now(), "decided_by": by and by.id}
            if connection.execute(undecided, decision).rowcount:
                status, verb = ("done", "Allowed") if allowed else ("denied", "Denied")
                words = f"{verb} by {by.name}" if by else verb
                close_approval_span(connection, approvals[approval_id], status, words)

    if decisions:
        database().write(write)
    return Approval.select().where(run_id=run_id, decided_at=None).all()
