"""Speaks OpenID Connect to the provider. Authlib checks the state, the nonce and the token."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import abort, current_app, request, session, url_for

from webapp.storage.users import AccountError
from webapp.web.extensions import runtime
from webapp.web.sign_on_rules import Claims, Rules

log = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 10
_DISCOVERY = "/.well-known/openid-configuration"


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


def provider_url(**remembered: object) -> str:
    """Where the browser goes to sign in. `attempt_returning` gives back what is remembered."""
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


def attempt_returning() -> Any:
    """What was remembered with the attempt that this request answers, or `None`."""
    return _client().framework.get_state_data(session, request.args.get("state"))


@_plain_failures()
def verified_claims(rules: Rules) -> Claims:
    client = _client()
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
        more = dict(client.userinfo(token=token))  # Authlib refuses another subject's.
        if claims.get("email", more.get("email")) != more.get("email"):
            more.pop("email_verified", None)  # It speaks of another address.
        claims = more | claims
    return claims
