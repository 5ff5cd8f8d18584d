import re

import pytest
from click.testing import CliRunner

from webapp.cli import main
from webapp.storage import ApiKey, AuditEntry, accounts
from webapp.storage.api_keys import create_key


def status_with(client, key):
    return client.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code


def test_a_key_is_shown_once_and_stored_only_as_a_hash(client, tmp_path):
    key = re.search(r"gd_\w{48}", client.submit("/keys", name="<b>Laptop").text)[0]

    assert "Never used" in client.get("/keys").text
    assert status_with(client, key) == 200
    page = client.get("/keys").text
    assert key not in page
    assert all(text in page for text in ("&lt;b&gt;Laptop", key[-4:], "Last used"))
    assert not any(key.encode() in file.read_bytes() for file in (tmp_path / "data").glob("*.db*"))


def test_only_its_owner_sees_or_revokes_a_key(client, client_for, alice, bob, admin):
    key = create_key(alice, "Walrus feeder")
    revoke = f"/keys/{ApiKey.select().last().id}/delete"

    for other in (client_for(bob), client_for(admin)):
        assert "Walrus" not in other.get("/keys").text
        assert other.submit(revoke).status_code == 404
    assert client_for(None).submit("/keys", name="Mine").location == "/login"
    assert status_with(client, key) == 200

    assert client.submit(revoke).status_code == 303
    assert status_with(client, key) == 401


@pytest.mark.parametrize("name", [" ", "x" * 101, "a\tb"])
def test_a_bad_name_is_refused(client, name):
    assert client.submit("/keys", name=name).status_code == 422
    assert ApiKey.select().count() == 0


def test_a_person_has_only_so_many_keys(client, monkeypatch):
    monkeypatch.setattr("webapp.storage.api_keys.MAX_KEYS", 1)
    client.submit("/keys", name="First")

    assert "Revoke one first" in client.submit("/keys", name="Second").text


def test_the_command_prints_only_the_key_and_can_revoke_it(client, bob):
    def keys(*arguments):
        return CliRunner().invoke(main, ["keys", *arguments])

    printed = keys("create", "alice").output
    assert re.fullmatch(r"gd_\w{48}\n", printed)
    assert status_with(client, printed.strip()) == 200
    number = keys("list", "alice").output.split("\t")[0]

    assert "no key number" in keys("revoke", "bob", number).output
    assert "no user named nobody" in keys("create", "nobody").output
    assert keys("revoke", "alice", number).exit_code == 0
    assert status_with(client, printed.strip()) == 401
    assert [e.action for e in AuditEntry.select()] == ["Created an API key", "Revoked an API key"]


@pytest.mark.parametrize("by_link", [True, False])
def test_a_password_reset_revokes_that_persons_keys(client_for, alice, bob, admin, by_link):
    visitor, hers, his = client_for(None), create_key(alice, "Hers"), create_key(bob, "His")
    if by_link:
        visitor.submit(f"/reset/{accounts.make_reset_link(admin, alice)}", password="long enough")
    else:
        command = ["users", "reset-password", "alice", "--password-stdin"]
        CliRunner().invoke(main, command, input="long enough")

    assert (status_with(visitor, hers), status_with(visitor, his)) == (401, 200)
