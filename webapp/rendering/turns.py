"""One partial draws a turn for the page, for HTMX and for the socket."""

import logging
import re
import time

from markupsafe import Markup, escape

from webapp.rendering.live_markdown import LiveMarkdown
from webapp.rendering.templates import partials
from webapp.reports.transcript import TurnView

log = logging.getLogger(__name__)
# A link to an attached file, as the Markdown renderer writes it.
_CITATION = re.compile(
    r'<a href="(?:/[^"/?#]+)*?(/chats/\d+/files/\d+(?:/pages/\d+)?)"'
    r'( target="_blank" rel="noopener noreferrer">)(.*?)</a>',
    re.DOTALL,
)


def render_turn(turn: TurnView, root: str, *, read_only: bool = False) -> Markup:
    """`root` is the path under which the app is served."""
    try:
        return _render(turn, root, read_only)
    except Exception:  # One odd turn must not shut its owner out of the whole chat.
        log.exception("A turn of chat %s could not be drawn", turn.chat_id)
        return Markup(partials.get_template("chats/_plain_turn.html").render(turn=turn))


def _render(turn: TurnView, root: str, read_only: bool) -> Markup:
    run = turn.run
    partial = (run.partial if run else None) or {}
    live = LiveMarkdown()
    finished_blocks = live.add(partial["text"]) if partial.get("text") else ""
    took = run and run.finished_at and run.started_at and run.finished_at - run.started_at
    html = partials.get_template("chats/_turn.html").render(
        turn=turn,
        run=run,
        root=root,
        chat_url=f"{root}/chats/{turn.chat_id}",
        read_only=read_only,
        partial=partial,
        finished_blocks=finished_blocks,
        open_block=live.open_html,
        took_ms=max(0, took.total_seconds() * 1000) if took else None,
        clock=time.time(),
    )
    return Markup(_with_citations(html, root, read_only))


def _with_citations(html: str, root: str, read_only: bool) -> str:
    """A reply's text has the path that the app had then. Only a file's owner can open it."""

    def cite(link: re.Match[str]) -> str:
        return link[3] if read_only else f'<a href="{escape(root)}{link[1]}"{link[2]}{link[3]}</a>'

    return _CITATION.sub(cite, html) if "/files/" in html else html
