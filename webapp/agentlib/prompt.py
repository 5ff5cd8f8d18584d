"""A turn that is ready to run."""

from collections.abc import Generator
from typing import Any

from webapp.agentlib.base import AgentBase
from webapp.agentlib.events import Event, Reply, TurnFinished, TurnPaused
from webapp.agentlib.pausing import decide
from webapp.agentlib.plan import Plan
from webapp.agentlib.stopping import StopSignal
from webapp.agentlib.turn import Turn
from webapp.logs import in_trace
from webapp.storage import AgentRun


class Prompt[T = str]:
    """Nothing is sent until `generate` or `stream` is called."""

    def __init__(self, agent: AgentBase, plan: Plan) -> None:
        self.agent, self.plan = agent, plan

    def generate(self, *, stop: StopSignal | None = None) -> Reply[T]:
        """Run the turn to its end, or until it waits for an approval. A failure is raised."""
        replies: list[Reply[T]] = [
            event.reply
            for event in self.stream(stop=stop)
            if isinstance(event, TurnFinished | TurnPaused)
        ]
        return replies[-1]

    def stream(
        self, *, stop: StopSignal | None = None, run: AgentRun | None = None
    ) -> Generator[Event]:
        """Yield the turn's events. After `TurnFailed` its error is raised.

        Closing the stream stops the turn. `run` is a pending run for the turn to take up.
        """
        agent, plan = self.agent, self.plan
        if plan.resumes:
            undecided = decide(plan.resumes, dict(plan.decisions), agent.owner)
            run = AgentRun.select().where(id=plan.resumes).all()[0]
            if undecided:
                reply: Reply[Any] = Reply("waiting", "", None if plan.output else "")
                reply.run_id, reply.pending = run.id, undecided
                agent.on_event(paused := TurnPaused(reply, run_id=run.id, seq=run.seq))
                yield paused
                return
        agent._action = plan.action
        if not plan.resumes:
            plan.transcript = agent.open_transcript()
        turn = Turn(agent, plan, run, stop)
        yield from in_trace(turn.journal.trace_id, turn.stream())
