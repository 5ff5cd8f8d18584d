"""The page on which people make and revoke their own keys for the API."""

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from webapp.storage import ApiKey
from webapp.storage.api_keys import MAX_KEY_NAME, create_key
from webapp.storage.users import AccountError
from webapp.web.access import me
from webapp.web.extensions import go_to

bp = Blueprint("keys", __name__, url_prefix="/keys")


def _page(**news: str) -> str:
    keys = ApiKey.select().where(user_id=me().id).recent().all()
    return render_template("keys/index.html", keys=keys, limit=MAX_KEY_NAME, **news)


@bp.get("")
def index() -> str:
    return _page()


@bp.post("")
def create() -> ResponseReturnValue:
    """No redirect follows, since the key would have to be kept somewhere to outlast one."""
    try:
        return _page(token=create_key(me(), request.form.get("name", "")))
    except AccountError as error:
        return _page(problem=str(error)), 422


@bp.post("/<int:key_id>/delete")
def revoke(key_id: int) -> ResponseReturnValue:
    (ApiKey.select().where(id=key_id, user_id=me().id).first() or abort(404)).delete()
    return go_to(url_for(".index"))
