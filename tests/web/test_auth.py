import stat
from pathlib import Path

import pytest

from webapp.agentlib import User
from webapp.web.auth import setup_token

PASSWORD = "correct horse"


@pytest.fixture
def carol(database):
    return User.create("Carol", PASSWORD)


@pytest.fixture
def visitor(client_for):
    return client_for(None)


def sign_in(client, name="carol", password=PASSWORD, url="/login"):
    return client.submit(url, username=name, password=password)


def test_the_first_link_creates_an_admin_and_works_once(app, visitor, client_for):
    link = f"/setup/{setup_token(app.secret_key)}"
    assert visitor.get("/setup/guess").status_code == 404
    assert "8 to" in visitor.submit(link, username="dee", password="short").text

    assert visitor.submit(link, username="dee", password=PASSWORD).status_code == 303
    assert visitor.get("/").status_code == 200
    assert User.named("dee").is_admin

    assert client_for(None).submit(link, username="eve", password=PASSWORD).status_code == 404
    assert User.select().count() == 1


def test_a_name_signs_in_whatever_its_case_and_the_password_is_stored_hashed(carol, visitor):
    assert sign_in(visitor, " CAROL ").location == "/"
    assert "Carol" in visitor.get("/").text
    assert carol.password_hash.startswith("scrypt:")


def test_a_wrong_password_and_an_unknown_name_get_the_same_answer(carol, alice, visitor):
    decoy = "so that an unknown name takes as long as a known one"
    for name, password in [("carol", "wrong"), ("nobody", decoy), ("alice", decoy), ("alice", "")]:
        response = sign_in(visitor, name, password)
        assert (response.status_code, "do not match" in response.text) == (401, True)
    assert visitor.get("/").status_code == 302


def test_only_failures_are_throttled_and_they_lock_out_nobody_else(carol, client_for):
    User.create("dave", PASSWORD)
    assert {sign_in(client_for(None)).status_code for _ in range(11)} == {303}
    guesser = client_for(None)
    assert {sign_in(guesser, password="guess").status_code for _ in range(10)} == {401}

    refused = sign_in(guesser)
    assert refused.status_code == 429
    assert 0 < int(refused.headers["Retry-After"]) <= 300
    assert sign_in(client_for(None), "dave").status_code == 303


@pytest.mark.parametrize(
    "wanted", ["//evil.test", "https://evil.test", "/\\evil.test", "/%09/x.test"]
)
@pytest.mark.once
def test_signing_in_never_leads_to_another_site(carol, visitor, wanted):
    assert sign_in(visitor, url=f"/login?next={wanted}").location == "/"


def test_signing_in_returns_to_the_page_that_was_asked_for(carol, visitor):
    assert (
        sign_in(visitor, url=visitor.get("/memory?before=9").location).location
        == "/memory?before=9"
    )


def test_the_cookie_is_hidden_from_scripts_and_secure_over_https(visitor):
    plain = visitor.get("/login").headers["Set-Cookie"]
    assert "HttpOnly" in plain and "SameSite=Lax" in plain and "Secure" not in plain
    assert "Secure" in visitor.get("https://other.test/login").headers["Set-Cookie"]


def test_signing_out_ends_a_copy_of_the_cookie_too(client, client_for):
    thief = client_for(None)
    thief.set_cookie("glassdesk", client.get_cookie("glassdesk").value)
    assert thief.get("/").status_code == 200

    client.submit("/logout")
    assert thief.get("/").status_code == 302


def test_a_post_needs_this_browsers_own_token(client, client_for, bob):
    for fields in ({}, {"csrf_token": client_for(bob).token()}):
        assert client.post("/chats", data={"message": "hi", **fields}).status_code == 400
    assert "/chats/1" not in client.get("/").text


def test_the_secret_key_is_generated_and_private(app):
    key = Path("data/secret-key")
    assert key.read_text() == app.secret_key and len(app.secret_key) >= 48
    assert stat.S_IMODE(key.stat().st_mode) == 0o600


def test_the_page_says_how_to_begin_until_someone_can_sign_in(visitor):
    User.create("sample-one")
    assert "no accounts yet" in visitor.get("/login").text
    User.create("Carol", PASSWORD)
    assert "no accounts yet" not in visitor.get("/login").text


def test_signing_out_leaves_the_storage_of_other_apps_on_the_origin(client):
    assert "Clear-Site-Data" not in client.submit("/logout").headers
