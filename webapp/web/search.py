"""The page on which a person searches their own chats."""

from flask import Blueprint, render_template, request

from webapp.providers.text import clean
from webapp.reports.chat_search import search_chats
from webapp.storage.words import MAX_QUERY
from webapp.web.access import me
from webapp.web.extensions import id_in, is_htmx

bp = Blueprint("search", __name__)


@bp.get("/search")
def index() -> str:
    query = clean(request.args.get("q", "")[:MAX_QUERY])
    skip, before = min(id_in("skip") or 0, 10**9), id_in("before")
    return render_template(
        "search/_results.html" if is_htmx() else "search/index.html",
        query=query,
        results=search_chats(me().id, query, skip=skip, before=before),
        continues=is_htmx() and bool(skip or before),
        max_query=MAX_QUERY,
    )
