import base64
import hashlib
import json
import re
import socket
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
from joserfc import jws, jwt
from joserfc.jwk import RSAKey

from tests.support import sign_on as support
from tests.support.sign_on import enrol
from webapp.app import create_app
from webapp.config import SettingsError
from webapp.storage import Identity, User, accounts
from webapp.web.sign_on_rules import Rules

issuer, sign_on_settings = support.issuer, support.sign_on_settings
PASSWORD = "correct horse"
KEY = RSAKey.generate_key(2048, auto_kid=True)


def approved(url, subject):
    """Where the provider sends the browser back to."""
    return requests.post(url, {"sub": subject}, allow_redirects=False).headers["Location"]


@pytest.fixture
def settings(app):
    return app.extensions["runtime"].settings


@pytest.fixture
def sign_on(client_for, issuer):
    def go(subject, **claims):
        enrol(issuer, subject, **claims)
        browser = client_for(None)
        return browser.get(approved(browser.get("/login/sso?next=/memory").location, subject))

    return go


def test_the_subject_is_the_identity_whatever_becomes_of_the_address(sign_on):
    assert sign_on("dee").location == "/memory"
    assert sign_on("dee", email="married@OTHER.test").location == "/memory"
    assert [(user.name, user.is_admin) for user in User.select()] == [("dee@corp.test", False)]


def test_no_address_claims_an_account_and_an_unverified_one_is_no_name(sign_on, settings):
    settings.oidc_domains = "*"
    boss = User.create("boss@corp.test", admin=True)
    sign_on("one", email="boss@corp.test")
    sign_on("two", email="boss@corp.test", email_verified=False)
    assert [user.name for user in User.select()] == ["boss@corp.test", "boss@corp.test (2)", "boss"]
    assert Identity.select().where(user_id=boss.id).count() == 0


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"email_verified": False}, "not verified"),
        ({"email_verified": "false"}, "not verified"),
        ({"email_verified": None}, "not verified"),
        ({"email": "dee@evilcorp.test"}, "not in a domain"),
        ({"email": "dee@corp.test@evil.test"}, "not in a domain"),
    ],
)
@pytest.mark.once
def test_the_domain_rule_needs_a_verified_address_in_that_very_domain(sign_on, claims, cause):
    assert cause in sign_on("dee", **claims).text
    assert User.select().count() == 0


def test_groups_decide_entry_and_role_at_each_sign_in_but_the_last_admin_stays(sign_on, settings):
    settings.oidc_member_groups = "staff"
    assert "none of the groups" in sign_on("dee", groups=["guests"]).text
    sign_on("dee", groups=["AI admins"])
    sign_on("dee", groups=["staff"])
    assert User.named("dee@corp.test").is_admin

    sign_on("eve", groups="AI admins")
    sign_on("dee", groups=["staff"])
    assert [user.is_admin for user in User.select()] == [False, True]


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["a", 1]}}),
        ("https://corp.test/groups", {"https://corp.test/groups": ["a"]}),
    ],
)
def test_the_groups_claim_may_be_nested_or_hold_dots(name, claims):
    assert Rules(frozenset(), frozenset(), frozenset(), name).groups(claims) == {"a"}


def test_a_disabled_person_is_told_so(sign_on):
    sign_on("dee")
    accounts.disable("Command line", User.named("dee@corp.test"))
    assert "is disabled" in sign_on("dee").text


def test_an_answer_works_once_in_the_browser_that_asked_with_its_verifier(
    client_for, issuer, monkeypatch
):
    sent, send = [], requests.Session.send
    monkeypatch.setattr(
        requests.Session, "send", lambda s, r, **k: sent.append(r) or send(s, r, **k)
    )
    enrol(issuer, "dee")
    browser = client_for(None)
    url = browser.get("/login/sso").location
    back = approved(url, "dee")
    assert "another browser" in client_for(None).get(back).text
    assert browser.get(back).location == "/"
    assert browser.get(back).status_code == 403

    verifier = dict(parse_qsl(next(r.body for r in sent if "/token" in r.url)))["code_verifier"]
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    assert dict(parse_qsl(urlsplit(url).query))["code_challenge"] == challenge.decode()


@pytest.mark.parametrize(
    ("asked", "changed", "cause"),
    [
        (r"nonce=\w+", "nonce=another", "invalid_claim"),
        (r"scope=openid\+", "scope=", "no ID token"),
        (r"client_id=\w+", "client_id=another", "invalid_grant"),
    ],
)
@pytest.mark.once
def test_an_answer_to_another_question_is_refused(client_for, issuer, asked, changed, cause):
    enrol(issuer, "dee")
    browser = client_for(None)
    url = re.sub(asked, changed, browser.get("/login/sso").location)
    assert cause in browser.get(approved(url, "dee")).text
    assert User.select().count() == 0


@pytest.mark.parametrize(
    ("id_token", "userinfo", "cause"),
    [
        ({"aud": "another", "azp": "glassdesk"}, {}, "invalid_claim"),
        ({"iss": "https://another.test"}, {}, "invalid_claim"),
        ({"exp": 1}, {}, "expired_token"),
        ({}, {"sub": "eve"}, "invalid_userinfo"),
        (
            {"email_verified": None},
            {"email": "x@corp.test", "email_verified": True},
            "not verified",
        ),
        ({"email_verified": None}, {"email": "dee@corp.test", "email_verified": True}, "Redirect"),
    ],
)
@pytest.mark.once
def test_a_providers_claims_must_agree(sign_on, monkeypatch, id_token, userinfo, cause):
    send = requests.Session.send

    def as_another_provider_would(session, request, **options):
        response = send(session, request, **options)
        if request.url.endswith("/jwks"):
            body = {"keys": [KEY.as_dict(private=False)]}
        elif request.url.endswith("/userinfo"):
            body = response.json() | userinfo
        elif request.url.endswith("/token"):
            body = response.json()
            claims = json.loads(jws.extract_compact(body["id_token"].encode()).payload) | id_token
            claims = {name: value for name, value in claims.items() if value is not None}
            body["id_token"] = jwt.encode({"alg": "RS256", "kid": KEY.kid}, claims, KEY)
        else:
            return response
        response._content = json.dumps(body).encode()
        return response

    monkeypatch.setattr(requests.Session, "send", as_another_provider_would)
    assert cause in sign_on("dee").text


def test_abandoned_attempts_do_not_fill_the_cookie(client_for, issuer):
    enrol(issuer, "dee")
    browser = client_for(None)
    urls = [browser.get("/login/sso").location for _ in range(40)]
    assert len(browser.get_cookie("glassdesk").value) < 2000
    assert browser.get(approved(urls[-2], "dee")).location == "/"


def test_a_providers_error_is_plain_and_its_words_are_not_repeated(client_for):
    browser = client_for(None)
    state = re.search(r"state=\w+", browser.get("/login/sso").location)[0]
    page = browser.get(f"/login/sso/callback?{state}&error=Call+555&error_description=Call+555")
    assert "Single sign-on failed" in page.text and "Call 555" not in page.text


def test_a_provider_that_is_down_or_is_none_is_a_plain_message(client_for, settings, app, issuer):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings.oidc_issuer = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "could not be reached" in client_for(None).get("/login/sso").text
    del app.extensions["sign_on"]
    settings.oidc_issuer = f"{issuer}/nothing"
    assert "check the issuer" in client_for(None).get("/login/sso").text
    settings.oidc_issuer = None
    assert client_for(None).get("/login/sso").status_code == 404


def test_a_password_account_connects_a_free_identity_and_lets_it_go(client_for, issuer, sign_on):
    carol = User.create("carol", PASSWORD)
    hers = client_for(carol)
    assert hers.submit("/account/sign-on", current="guess").status_code == 422

    def connect(subject):
        url = hers.submit("/account/sign-on", current=PASSWORD).headers["Refresh"].partition("=")[2]
        return hers.get(approved(url, subject))

    sign_on("dee")
    assert "already signs in" in connect("dee").text
    enrol(issuer, "carol")
    assert connect("carol").location == "/account"
    sign_on("carol")
    assert User.select().count() == 2

    hers.submit("/account/sign-on/delete", current=PASSWORD)
    assert [identity.subject for identity in Identity.select()] == ["dee"]


@pytest.mark.parametrize(
    ("name", "value"), [("DOMAINS", ""), ("CLIENT_ID", ""), ("ISSUER", "http://sso.corp.test")]
)
def test_unsafe_or_partial_settings_stop_the_app_by_name(database, monkeypatch, name, value):
    monkeypatch.setenv(f"GLASSDESK_OIDC_{name}", value)
    with pytest.raises(SettingsError, match=f"GLASSDESK_OIDC_{name}"):
        create_app()
