"""The audit log's page."""

from flask import render_template, request
from sqlalchemy import or_

from webapp.storage import AuditEntry
from webapp.storage.users import MAX_NAME
from webapp.web.access import admin_pages
from webapp.web.extensions import id_in

bp = admin_pages("audit_log", "/audit")
PAGE_ENTRIES = 100


@bp.get("")
def index() -> str:
    entries = AuditEntry.select()
    if before := id_in("before"):
        entries = entries.where(AuditEntry.id < before)
    if (kind := request.args.get("kind")) in ("change", "read"):
        entries = entries.where(kind=kind)
    if name := request.args.get("q", "").strip()[:MAX_NAME]:
        names = (AuditEntry.actor, AuditEntry.person)
        entries = entries.where(or_(*(n.icontains(name, autoescape=True) for n in names)))
    found = entries.recent().limit(PAGE_ENTRIES + 1).all()
    more = len(found) > PAGE_ENTRIES
    return render_template("admin/audit.html", entries=found[:PAGE_ENTRIES], more=more)
