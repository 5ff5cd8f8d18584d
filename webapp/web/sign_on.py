"""The routes of single sign-on: leaving for the provider, and coming back to an account."""

from contextlib import suppress
from datetime import timedelta

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.blueprints import BlueprintSetupState
from flask.typing import ResponseReturnValue
from flask_login import current_user

from webapp.storage import accounts, identities
from webapp.storage.users import AccountError
from webapp.web.access import DISABLED, public, sign_in, signed_in_user
from webapp.web.auth import destination, login_page
from webapp.web.extensions import runtime
from webapp.web.sign_on_provider import attempt_returning, provider_url, verified_claims
from webapp.web.sign_on_rules import Rules, check_settings, name_for

bp = Blueprint("sign_on", __name__, url_prefix="/login/sso")
_MAX_NEXT = 300  # It travels in the cookie.
_STALE = "This sign-in was begun in another browser, or too long ago. Try again."


@bp.record_once
def _refuse_bad_settings(state: BlueprintSetupState) -> None:
    check_settings(state.app.extensions["runtime"].settings)


@bp.errorhandler(AccountError)
def _failed(error: AccountError) -> ResponseReturnValue:
    if signed_in_user():
        return render_template("error.html", message=str(error)), 403
    return login_page(str(error)), 403


@bp.get("")
@public
def start() -> ResponseReturnValue:
    """A link leads here, and no form: `form-action` would block the redirect to the provider."""
    if signed_in_user():
        return redirect(destination())
    wanted = destination()
    return redirect(provider_url(next=wanted if len(wanted) <= _MAX_NEXT else None))


def leave_to_connect() -> ResponseReturnValue:
    """The answer to a form, so a page sends the browser on where a redirect may not."""
    url = provider_url(connecting=current_user.sign_in_id)
    return render_template("auth/leaving.html", url=url), {"Refresh": f"0; url={url}"}


@bp.get("/callback")
@public
def callback() -> ResponseReturnValue:
    attempt, settings = attempt_returning(), runtime().settings
    if attempt is None and "error" not in request.args:  # Some refusals come without a state.
        raise AccountError(_STALE)
    rules = Rules.of(settings)
    rules.check(claims := verified_claims(rules))
    issuer, subject = claims["iss"], claims["sub"]

    if sign_in_id := attempt.get("connecting"):
        if not (user := signed_in_user()) or current_user.sign_in_id != sign_in_id:
            raise AccountError(_STALE)
        identities.connect(user, issuer, subject)
        flash(f"You can now sign in with {settings.oidc_name}.")
        return redirect(url_for("account.index"))

    user = identities.find_or_create(issuer, subject, name_for(claims))
    if user.disabled:
        raise AccountError(DISABLED)
    if (admin := rules.is_admin(claims)) is not None and admin != user.is_admin:
        with suppress(accounts.LastAdminError):
            accounts.set_role(identities.SINGLE_SIGN_ON, user, admin=admin)
    sign_in(user, timedelta(hours=settings.oidc_hours))
    return redirect(attempt.get("next") or url_for("chats.new"))
