"""An OpenID Connect provider on loopback, and the settings that point the app at it."""

import logging
import os
import threading

import pytest
import requests
from werkzeug.serving import make_server


@pytest.fixture(scope="module")
def issuer():
    import oidc_provider_mock
    from authlib.oauth2 import OAuth2Request

    # The mock reads these where they were before Authlib 1.10. Our own side never uses the class.
    OAuth2Request.redirect_uri = property(lambda request: request.payload.redirect_uri)
    OAuth2Request.data = property(lambda request: request.payload.data)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    provider = oidc_provider_mock.app(require_nonce=True)
    server = make_server("127.0.0.1", 0, provider, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture(autouse=True)
def sign_on_settings(isolated, issuer):
    os.environ.update(
        AUTHLIB_INSECURE_TRANSPORT="1",  # The mock's own Authlib would ask for HTTPS.
        GLASSDESK_OIDC_ISSUER=f"{issuer}/",
        GLASSDESK_OIDC_CLIENT_ID="glassdesk",
        GLASSDESK_OIDC_CLIENT_SECRET="client-secret",
        GLASSDESK_OIDC_DOMAINS="@Corp.test, other.test",
        GLASSDESK_OIDC_ADMIN_GROUPS="AI admins",
    )


def enrol(issuer, subject, **claims):
    claims = {"email": f"{subject}@corp.test", "email_verified": True} | claims
    requests.put(f"{issuer}/users/{subject}", json=claims).raise_for_status()
