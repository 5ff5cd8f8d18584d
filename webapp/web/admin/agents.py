"""Agents without code: writing, trying, publishing, restoring, importing and exporting them."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from flask import Response, abort, g, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from sqlalchemy.orm import defer

from webapp.agentlib import manifest
from webapp.agentlib.manifest.documents import SUFFIXES, split_name
from webapp.agentlib.manifest.errors import Origin
from webapp.agentlib.manifest.limits import MAX_SIZE, decoded
from webapp.agentlib.mcp.endpoint import ServerError
from webapp.agents.confinement import is_set_up
from webapp.agents.lending import configured_servers, registered_tools
from webapp.agents.publishing import ChangeError, Editor, StaleError
from webapp.agents.stored import DRAFT
from webapp.evals.grid import list_sets
from webapp.rendering.diffs import marked_changes
from webapp.runtime.queueing import Refused
from webapp.storage import Publication, StoredAgent, User
from webapp.storage.database import database
from webapp.storage.query import Query
from webapp.web.access import admin_pages, me
from webapp.web.admin.agent_form import NUMBERS, AgentForm
from webapp.web.downloads import download
from webapp.web.extensions import go_to, id_in, runtime
from webapp.web.models import pickable_models

bp = admin_pages("admin_agents", "/agents")
_ENDINGS = {"agent.md": ".agent.md", "dotprompt": ".prompt", "crewai": ".yaml"}
_REFUSALS = (ChangeError, manifest.ManifestError)


@bp.before_request
def _leave_auditing_to_the_editor() -> None:
    g.audited = True  # By `Editor`, in each change's own transaction.


def _editor() -> Editor:
    return Editor(runtime().registry, me())


def _agent_or_404(agent_id: int) -> StoredAgent:
    """For a form, as of the edition that its page showed."""
    agent = StoredAgent.find(agent_id) or abort(404)
    agent.edition = id_in("edition") or agent.edition
    return agent


def _version(agent: StoredAgent, number: int | None) -> Publication | None:
    return Publication.select().where(agent_id=agent.id, number=number).first()


@bp.get("")
def index(problems: list[str] | None = None) -> str:
    live = (Publication.agent_id == StoredAgent.id) & (Publication.number == StoredAgent.live)
    edited = select(StoredAgent.slug).join(Publication, live)
    with database().read() as connection:
        changed = set(connection.scalars(edited.where(Publication.text != StoredAgent.draft)))
    registry = runtime().registry
    return render_template(
        "admin/agents/index.html",
        shelf=registry.stored.current(),
        changed=changed,
        in_code=registry.in_code,
        problems=problems,
    )


def _form_page(
    agent: StoredAgent | None, form: AgentForm, problems: list[str] | None = None
) -> str:
    registry, servers, servers_problem = runtime().registry, [], None
    try:
        servers = configured_servers()
    except ServerError as error:
        servers_problem = str(error)
    live = agent and _version(agent, agent.live)
    versions = Query(Publication, select(Publication).options(defer(Publication.text)))
    return render_template(
        "admin/agents/edit.html",
        agent=agent,
        source=agent and manifest.parse(agent.draft),
        form=form,
        problems=problems,
        fault=agent and registry.stored.current().problems.get(agent.slug),
        numbers=NUMBERS,
        models=pickable_models(),
        tools=registered_tools(registry.in_code, me()),
        servers=servers,
        servers_problem=servers_problem,
        people=User.select().where(is_admin=False).order_by(User.name_key).all(),
        sets=agent and list_sets(me(), agent.slug),
        versions=agent and versions.where(agent_id=agent.id).recent().all(),
        changes=agent
        and live
        and live.text != agent.draft
        and marked_changes(live.text, agent.draft),
    )


def _sentences(error: Exception, *, lines: bool = False) -> list[str]:
    if isinstance(error, manifest.ManifestError):
        return [str(problem) if lines else problem.message for problem in error.problems]
    return [str(error)]


@bp.get("/new")
def new() -> str:
    return _form_page(None, AgentForm())


@bp.get("/<int:agent_id>")
def edit(agent_id: int) -> str:
    agent = StoredAgent.find(agent_id) or abort(404)
    return _form_page(agent, AgentForm.of(manifest.parse(agent.draft), agent.people))


@bp.post("")
@bp.post("/<int:agent_id>")
def save(agent_id: int | None = None) -> ResponseReturnValue:
    """Trying, testing and publishing save first, so that they act on what the form shows."""
    form, editor, then = AgentForm.read(request.form), _editor(), request.form.get("then")
    agent = None if agent_id is None else _agent_or_404(agent_id)
    try:
        if agent:
            editor.save(agent, form.manifest(manifest.parse(agent.draft)), form.people)
        else:
            agent = _agent_or_404(editor.create(form.manifest(None), form.people))
        if then == "publish":
            editor.publish(agent)
    except StaleError as error:
        advice = "Your text is still below. Save again to replace theirs."
        return _form_page(StoredAgent.find(agent_id or 0), form, [f"{error} {advice}"]), 409
    except _REFUSALS as error:
        return _form_page(agent, form, _sentences(error)), 422
    if then == "test":
        return go_to(url_for("dashboard_sets.index", agent=agent.slug, version="draft"))
    if then == "try":
        return go_to(url_for("chats.new", agent=agent.slug + DRAFT))
    if set_id := id_in("set"):
        return go_to(url_for("dashboard_sets.run", set_id=set_id, version="draft"))
    return go_to(url_for(".edit", agent_id=agent.id, done=then or "save"))


def _change(agent_id: int, act: Callable[[Editor, StoredAgent], object]) -> None:
    try:
        act(_editor(), _agent_or_404(agent_id))
    except StaleError as error:
        raise Refused(f"{error} Reload it and try again.", 409) from None
    except _REFUSALS as error:
        raise Refused(" ".join(_sentences(error))) from None


@bp.get("/<int:agent_id>/versions/<int:number>")
def version(agent_id: int, number: int) -> str:
    agent = _agent_or_404(agent_id)
    shown, before = _version(agent, number) or abort(404), _version(agent, number - 1)
    changes = before and marked_changes(before.text, shown.text)
    return render_template("admin/agents/version.html", agent=agent, shown=shown, changes=changes)


@bp.post("/<int:agent_id>/versions/<int:number>/restore")
def restore(agent_id: int, number: int) -> ResponseReturnValue:
    _change(agent_id, lambda by, agent: by.restore(agent, _version(agent, number) or abort(404)))
    return go_to(url_for(".edit", agent_id=agent_id, done="publish"))


@bp.post("/<int:agent_id>/unpublish")
def unpublish(agent_id: int) -> ResponseReturnValue:
    _change(agent_id, Editor.withdraw)
    return go_to(url_for(".edit", agent_id=agent_id))


@bp.post("/<int:agent_id>/delete")
def delete(agent_id: int) -> ResponseReturnValue:
    _change(agent_id, Editor.delete)
    return go_to(url_for(".index"))


@bp.get("/<int:agent_id>/export")
def export(agent_id: int) -> Response:
    agent, format = _agent_or_404(agent_id), request.args.get("format", "agent.md")
    if format not in _ENDINGS:
        raise Refused(f"The format is one of {', '.join(_ENDINGS)}.")
    text = agent.draft
    if "version" in request.args:
        text = (_version(agent, id_in("version")) or abort(404)).text
    try:
        written = manifest.export(manifest.parse(text), cast("manifest.Format", format))
    except manifest.ManifestError as error:
        raise Refused(error.message) from None
    return download(written.encode(), agent.slug + _ENDINGS[format], "text/plain")


def _uploaded(name: str) -> manifest.Manifest:
    if not (file := request.files.get("file")) or not file.filename:
        raise ChangeError("Choose a file first.")
    stem, format = split_name(file.filename)
    if format is None and not file.filename.lower().endswith((".md", ".txt")):
        raise ChangeError(f"The file's name must end in one of {', '.join(SUFFIXES)}.")
    with Origin().reporting():
        text = decoded(file.read(MAX_SIZE + 1), file.filename[:100])
    found = manifest.parse_all(text, format=format or "agent.md", default_name=name or stem)
    chosen = [source for source in found if source.name == name or len(found) == 1]
    if not chosen:
        names = ", ".join(source.name for source in found)
        raise ChangeError(f"The file has several agents: {names}. Type the name of one.")
    source = _editor().adopted(replace(chosen[0], name=name or chosen[0].name))
    if source.model and not is_set_up(source.model):
        source = replace(source, model=None, extra=source.extra | {"foreign_model": source.model})
    return source


@bp.post("/import")
def import_new() -> ResponseReturnValue:
    """It arrives as a draft for admins only."""
    try:
        name = "-".join(request.form.get("name", "").lower().split())
        agent_id = _editor().create(_uploaded(name), [])
    except _REFUSALS as error:
        return index(_sentences(error, lines=True)), 422
    return go_to(url_for(".edit", agent_id=agent_id, done="import"))


@bp.post("/<int:agent_id>/import")
def import_draft(agent_id: int) -> ResponseReturnValue:
    _change(agent_id, lambda by, agent: by.save(agent, _uploaded(agent.slug), agent.people))
    return go_to(url_for(".edit", agent_id=agent_id, done="import"))
