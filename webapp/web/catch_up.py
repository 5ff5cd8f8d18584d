"""Lets a page that loads in the middle of a reply start from its latest word."""

from collections.abc import Collection

from flask import request
from markupsafe import Markup

from webapp.agentlib.heartbeat import heartbeat
from webapp.rendering.turns import render_turn
from webapp.reports.transcript import read_page


def checkpoint_now(run_ids: Collection[int]) -> None:
    heartbeat.checkpoint([j for run_id, j in heartbeat.running().items() if run_id in run_ids])


def turns_of(chat_id: int, leaf: int | None = None) -> tuple[list[Markup], int | None]:
    """A page of turns as HTML, and where the page before it begins."""
    running = heartbeat.running().items()
    checkpoint_now([run_id for run_id, j in running if j.context and j.context.id == chat_id])
    page = read_page(chat_id, leaf)
    return [render_turn(turn, request.script_root) for turn in page.turns], page.earlier
