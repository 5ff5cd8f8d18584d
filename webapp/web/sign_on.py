"""Single sign-on by OpenID Connect. Authlib checks the state, the nonce and the token."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from flask import (
    Blueprint,
    abort,
    current_app,
    flash,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.blueprints import BlueprintSetupState
from flask.typing import ResponseReturnValue
from flask_login import current_user

from webapp.storage import accounts, identities
from webapp.storage.users import AccountError
from webapp.web.access import DISABLED, public, sign_in, signed_in_user
from webapp.web.auth import destination, login_page
from webapp.web.extensions import runtime
from webapp.web.sign_on_rules import Claims, Rules, check_settings, name_for

log = logging.getLogger(__name__)
bp = Blueprint("sign_on", __name__, url_prefix="/login/sso")
_TIMEOUT_SECONDS = 10
_MAX_NEXT = 300  # It travels in the cookie.
_DISCOVERY = "/.well-known/openid-configuration"
_STALE = "This sign-in was begun in another browser, or too long ago. Try again."


@bp.record_once
def _refuse_bad_settings(state: BlueprintSetupState) -> None:
    check_settings(state.app.extensions["runtime"].settings)


@bp.errorhandler(AccountError)
def _failed(error: AccountError) -> ResponseReturnValue:
    if signed_in_user():
        return render_template("error.html", message=str(error)), 403
    return login_page(str(error)), 403


def _issuer() -> str:
    return (runtime().settings.oidc_issuer or "").removesuffix(_DISCOVERY).rstrip("/")


def _client() -> Any:
    """Made on first use, so the app starts without the provider, and without Authlib's imports."""
    if not (settings := runtime().settings).oidc_issuer:
        abort(404, "Single sign-on is not set up here.")
    if "sign_on" not in current_app.extensions:
        from authlib.integrations.flask_client import OAuth

        scopes = dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()])
        current_app.extensions["sign_on"] = OAuth(current_app).register(
            "sso",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=_issuer() + _DISCOVERY,
            client_kwargs={
                "scope": " ".join(scopes),
                "code_challenge_method": "S256",
                "default_timeout": _TIMEOUT_SECONDS,
            },
        )
    return current_app.extensions["sign_on"]


@contextmanager
def _plain_failures() -> Iterator[None]:
    """Only an error's code is shown or logged. Its words may quote a token, or be a stranger's."""
    import requests

    try:
        yield
    except AccountError:
        raise
    except Exception as error:
        code = str(getattr(error, "error", ""))
        code = code if re.fullmatch(r"[a-z_]{1,40}", code) else type(error).__name__
        log.warning("Single sign-on failed: %s", code)
        if code == "access_denied":
            message = "The sign-in was cancelled, or your provider refused it."
        elif isinstance(error, requests.ConnectionError | requests.Timeout):
            message = f"The sign-on provider could not be reached ({code}). Try again in a moment."
        else:
            message = (
                f"Single sign-on failed ({code}). Try again, and if it lasts, ask an admin to "
                "check the issuer, the client's id and secret, and the server's clock."
            )
        raise AccountError(message) from None


def _provider_url(**remembered: object) -> str:
    client, back = _client(), url_for("sign_on.callback", _external=True)
    with _plain_failures():
        if client.load_server_metadata()["issuer"].rstrip("/") != _issuer():
            raise AccountError(
                "The provider calls itself by another URL. Ask an admin to set "
                "GLASSDESK_OIDC_ISSUER to the issuer in its discovery document."
            )
        attempt = client.create_authorization_url(back)
    # Abandoned attempts would fill the cookie, which a browser then drops.
    earlier = sorted((session[key]["exp"], key) for key in session if key.startswith("_state_sso_"))
    for _, key in earlier[:-2]:
        del session[key]
    client.save_authorize_data(redirect_uri=back, **attempt, **remembered)
    return str(attempt["url"])


@bp.get("")
@public
def start() -> ResponseReturnValue:
    """A link leads here, and no form: `form-action` would block the redirect to the provider."""
    if signed_in_user():
        return redirect(destination())
    wanted = destination()
    return redirect(_provider_url(next=wanted if len(wanted) <= _MAX_NEXT else None))


def leave_to_connect() -> ResponseReturnValue:
    """The answer to a form, so a page sends the browser on where a redirect may not."""
    url = _provider_url(connecting=current_user.sign_in_id)
    return render_template("auth/leaving.html", url=url), {"Refresh": f"0; url={url}"}


def _claims(client: Any, rules: Rules) -> Claims:
    expected = {"iss": client.load_server_metadata()["issuer"], "aud": client.client_id}
    token = client.authorize_access_token(
        claims_options={name: {"values": [value]} for name, value in expected.items()}
    )
    if "id_token" not in token:  # Without one, nothing in the answer has been checked.
        raise AccountError("The provider sent no ID token. Ask an admin to check its settings.")
    claims = dict(token["userinfo"])
    if not (isinstance(claims["sub"], str) and claims["sub"] and claims["sub"].isprintable()):
        raise AccountError("The provider did not say who you are.")
    if rules.lacks_something(claims) and client.server_metadata.get("userinfo_endpoint"):
        more = dict(client.userinfo(token=token))
        if more.get("sub") != claims["sub"]:
            raise AccountError("The provider's answers were about two different people.")
        if claims.get("email", more.get("email")) != more.get("email"):
            more.pop("email_verified", None)  # It speaks of another address.
        claims = more | claims
    return claims


@bp.get("/callback")
@public
def callback() -> ResponseReturnValue:
    client, settings = _client(), runtime().settings
    attempt = client.framework.get_state_data(session, request.args.get("state"))
    if attempt is None and "error" not in request.args:  # Some refusals come without a state.
        raise AccountError(_STALE)
    rules = Rules.of(settings)
    with _plain_failures():
        claims = _claims(client, rules)
    rules.check(claims)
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
