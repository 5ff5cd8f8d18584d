"""One trace, one context or one generation."""

from flask import abort, request
from markupsafe import Markup

from webapp.agentlib import request_as_sent
from webapp.rendering.turns import render_turn
from webapp.reports.dashboard.contexts import read_context
from webapp.reports.dashboard.generations import read_generation
from webapp.reports.dashboard.traces import MAX_STEPS, read_trace
from webapp.reports.transcript import AnyRow, TurnView, read_turn
from webapp.web.access import me
from webapp.web.audit import audit_trial
from webapp.web.dashboard.charts import round_steps
from webapp.web.dashboard.page import Here, bp, opening
from webapp.web.extensions import id_in, is_htmx


def _as_in_the_chat(turn: TurnView) -> Markup:
    return render_turn(turn, request.script_root, read_only=True)


def _exchange(run: AnyRow) -> Markup | None:
    """`None` for a run that keeps no messages in a built-in context."""
    turn = read_turn(run.id) if run.in_chat or (run.context_id and run.leaf_id) else None
    return _as_in_the_chat(turn) if turn else None


@bp.get("/traces/<path:trace_id>")
def trace(trace_id: str) -> str:
    found = read_trace(me(), trace_id, id_in("run")) or abort(404)
    for turn in found.turns:
        opening(turn.run.owner_id, "run", turn.run.id)
        audit_trial(me(), turn.run.purpose, turn.run.id)
    return Here().render(
        "_trace" if is_htmx() else "trace",
        trace=found,
        exchange=_exchange,
        round_steps=round_steps,
        max_steps=MAX_STEPS,
    )


@bp.get("/contexts/<int:context_id>")
def context(context_id: int) -> str:
    found = read_context(me(), context_id, branch=id_in("branch"), until=id_in("until"))
    if found is None:
        abort(404)
    opening(found.context.owner_id, "context", context_id)
    return Here().render("context", found=found, draw=_as_in_the_chat)


@bp.get("/generations/<int:ledger_id>")
def generation(ledger_id: int) -> str:
    found = read_generation(me(), ledger_id) or abort(404)
    opening(found.entry.owner_id, "generation", ledger_id)
    audit_trial(me(), found.entry.purpose, found.entry.run_id)
    raw = None
    if found.record and request.args.get("view") == "json":
        raw = request_as_sent(found.record, file_names_only=found.entry.owner_id != me().id)
    return Here().render("generation", found=found, raw_request=raw)
