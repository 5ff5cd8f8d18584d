import io
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from click.testing import CliRunner

from tests.support.evals import case, set_of
from tests.support.server import Listener
from tests.support.web import eventually, session_cookie, settled
from webapp.cli import main
from webapp.storage import (
    AccountLink,
    AgentContext,
    AgentMemory,
    AgentRun,
    Attachment,
    AuditEntry,
    ChatShare,
    LedgerEntry,
    MemoryEntry,
    SignIn,
    User,
    accounts,
)
from webapp.storage.columns import now
from webapp.storage.users import AccountError
from webapp.web.access import sign_in

PASSWORD, NEW = "correct horse", "battery staple"


@pytest.fixture
def boss(client_for, admin):
    return client_for(admin)


@pytest.fixture
def carol(database):
    return User.create("carol", PASSWORD)


def link_in(response):
    return re.search(r'id="link"[^>]*value="([^"]+)"', response.text)[1]


def invitation(boss, role="member"):
    return link_in(boss.submit("/admin/people/invitations", role=role, note="Dee"))


def is_signed_in(client):
    return client.get("/account").status_code == 200


def shared(client, chat):
    client.submit(f"/chats/{chat}/shares")
    return f"/shared/{ChatShare.select().last().token}"


def test_no_admin_page_opens_for_a_member_or_a_visitor(app, client, client_for, admin, boss):
    invitation(boss)
    ours = [r for r in app.url_map.iter_rules() if re.match("people|providers|audit", r.endpoint)]
    assert len(ours) >= 18
    for asker, status in ((client, 403), (client_for(None), 302)):
        for rule in ours:
            url = rule.build({"user_id": admin.id, "link_id": 1, "name": "groq"})[1]
            send = asker.submit if "POST" in rule.methods else asker.get
            assert send(url).status_code == status, url
    assert AuditEntry.select().count() == 1


def test_an_invitation_survives_a_preview_and_a_mistake_and_works_once(boss, client_for):
    link, dee = invitation(boss, "admin"), client_for(None)
    assert link.rpartition("/")[2] not in boss.get("/admin/people").text
    assert "Admins can read your chats" in dee.get(link).text
    assert "already a user" in dee.submit(link, username="ROOT", password=PASSWORD).text
    assert dee.get(link.replace("/join/", "/reset/")).status_code == 404

    assert dee.submit(link, username="dee", password=PASSWORD).status_code == 303
    assert dee.get("/admin/people").status_code == 200
    assert client_for(None).submit(link, username="eve", password=PASSWORD).status_code == 404


def test_of_two_who_hold_one_invitation_only_one_gets_in(admin):
    link = AccountLink.with_token(accounts.invite(admin, admin=False))
    assert not accounts.accept_invitation(link, "dee", PASSWORD).is_admin
    with pytest.raises(AccountError, match="has been used"):
        accounts.accept_invitation(link, "eve", PASSWORD)


@pytest.mark.parametrize("fate", ["expired", "revoked", "maker demoted", "maker disabled"])
def test_an_invitation_ends(fate, boss, admin, client_for):
    url, link = invitation(boss), AccountLink.select().last()
    other = User.create("other", admin=True)
    if fate == "expired":
        link.expires_at = now() - timedelta(seconds=1)
        link.save()
    elif fate == "revoked":
        boss.submit(f"/admin/people/invitations/{link.id}/delete")
    elif fate == "maker demoted":
        accounts.set_role(other, admin, admin=False)
    else:
        accounts.disable(other, admin)
    assert client_for(None).get(url).status_code == 404


def test_only_the_latest_reset_link_works_once_and_signs_out_the_rest(boss, carol, client_for):
    old_browser, browser = client_for(carol), client_for(None)
    first, second = (link_in(boss.submit(f"/admin/people/{carol.id}/reset")) for _ in range(2))
    assert browser.get(first).status_code == 404
    assert browser.get(second.replace("/reset/", "/join/")).status_code == 404
    assert browser.submit(second, password="short").status_code == 422

    assert browser.submit(second, password=NEW).status_code == 303
    assert is_signed_in(browser) and not is_signed_in(old_browser)
    assert browser.get(second).status_code == 404
    assert client_for(None).submit("/login", username="carol", password=NEW).status_code == 303


def test_disabling_shuts_every_door_until_the_person_is_enabled(boss, carol, client_for, app, site):
    hers, visitor = client_for(carol), client_for(None)
    share = shared(hers, hers.start_chat("hi"))
    reset = link_in(boss.submit(f"/admin/people/{carol.id}/reset"))
    running = hers.start_chat("say a\nhold never", wait=False)
    hers.submit(f"/chats/{running}/turns", message="queued")

    with Listener(site, session_cookie(app, carol)) as socket:
        boss.submit(f"/admin/people/{carol.id}/disable")
        socket.until("signed_out")
    assert not is_signed_in(hers)
    assert visitor.get(share).status_code == visitor.get(reset).status_code == 404
    assert "is disabled" in visitor.submit("/login", username="carol", password=PASSWORD).text
    assert "is disabled" not in visitor.submit("/login", username="carol", password="guess").text
    settled(running)
    assert {run.status for run in AgentRun.select().where(context_id=running)} == {"cancelled"}

    boss.submit(f"/admin/people/{carol.id}/enable")
    assert visitor.get(share).status_code == 200 and not is_signed_in(hers)
    assert visitor.submit("/login", username="carol", password=PASSWORD).status_code == 303


def test_deleting_leaves_the_ledger_and_other_people(
    boss, client, alice, bob, client_for, mock_server
):
    client.submit(f"/chats/{client.start_chat('hi', files=(io.BytesIO(b'mine'), 'a.txt'))}/shares")
    assert Attachment.select().count() == ChatShare.select().count() == 1
    kept = client_for(bob).start_chat("hi")
    for person in (alice, bob):
        AgentMemory.of(person).remember(f"about {person.name}")
    client.start_chat("say a\nhold never", wait=False)
    eventually(lambda: len(mock_server.requests) == 3)
    assert "2 chats" in boss.get(f"/admin/people/{alice.id}/delete").text

    assert boss.submit(f"/admin/people/{alice.id}/delete").status_code == 303

    assert mock_server.hung_up.wait(10)
    assert User.named("alice") is None and not is_signed_in(client)
    assert [chat.id for chat in AgentContext.select()] == [kept]
    assert [note.content for note in MemoryEntry.select()] == ["about bob"]
    assert Attachment.select().count() == ChatShare.select().count() == 0
    assert [row.owner_id for row in LedgerEntry.select()] == [None, bob.id, None]
    eventually(lambda: LedgerEntry.select().last().status != "pending")


@pytest.mark.parametrize("action", ["role", "disable", "delete"])
def test_the_last_active_admin_stays(action, boss, admin):
    accounts.disable(admin, User.create("dormant", admin=True))
    refused = boss.submit(f"/admin/people/{admin.id}/{action}", role="member")
    assert (refused.status_code, "only active admin" in refused.text) == (409, True)
    assert boss.get("/admin/people").status_code == 200


@pytest.mark.parametrize("each_other", [True, False])
def test_two_admins_at_once_cannot_both_go(admin, each_other):
    other, together = User.create("other", admin=True), threading.Barrier(2)

    def oust(change, actor, user):
        together.wait()
        change(actor, user if each_other else actor)

    with ThreadPoolExecutor(2) as pool:
        tries = [
            pool.submit(oust, accounts.disable, admin, other),
            pool.submit(oust, accounts.delete, other, admin),
        ]
    assert sum(isinstance(each.exception(), AccountError) for each in tries) == 1
    assert User.select().where(is_admin=True, disabled=False).count() == 1


def test_people_are_found_by_name_and_paged(boss, monkeypatch):
    monkeypatch.setattr("webapp.web.admin.people.PAGE_PEOPLE", 2)
    for name in ("Ann <b>", "anna", "Hannah", "100%"):
        User.create(name)

    def names(url):
        page = boss.get(url).text
        more = re.search(r'href="([^"]+)">More people', page)
        found = re.findall(r'aria-label="Manage ([^"]+)"', page)
        return found + (names(more[1].replace("&amp;", "&")) if more else [])

    assert names("/admin/people?q=ANN") == ["Ann &lt;b&gt;", "anna", "Hannah"]
    assert names("/admin/people?q=%25") == ["100%"]


def test_changing_a_password_needs_the_old_one_and_keeps_only_this_browser(carol, client_for):
    here, there = client_for(carol), client_for(carol)
    assert here.submit("/account/password", current="guess", password=NEW).status_code == 422
    assert here.submit("/account/password", current=PASSWORD, password="x").status_code == 422
    assert is_signed_in(there)

    assert here.submit("/account/password", current=PASSWORD, password=NEW).status_code == 303
    assert is_signed_in(here) and not is_signed_in(there)
    assert there.submit("/login", username="carol", password=PASSWORD).status_code == 401
    assert there.submit("/login", username="carol", password=NEW).status_code == 303


def test_a_password_checked_just_before_it_was_reset_signs_nobody_in(app, carol):
    accounts.reset_password("Command line", carol, NEW)
    with app.test_request_context(), pytest.raises(Exception, match="401"):
        sign_in(carol)


def test_a_person_sees_and_ends_only_their_own_sign_ins(client, client_for, alice, boss):
    second, second_id, third = client_for(alice), SignIn.select().last().id, client_for(alice)
    url = f"/account/sign-ins/{second_id}/delete"
    assert url in client.get("/account").text and url not in boss.get("/account").text
    assert boss.submit(url).status_code == 404
    for path in ("password", "sign-ins/delete", "sign-on", "sign-on/delete"):
        assert client_for(None).submit(f"/account/{path}").location == "/login"

    client.submit(url)
    assert not is_signed_in(second) and is_signed_in(third)
    client.submit("/account/sign-ins/delete")
    assert not is_signed_in(third) and is_signed_in(client) and is_signed_in(boss)


def test_a_reset_in_another_process_closes_that_persons_sockets(app, site, carol, alice, client):
    command = "from webapp.cli import main; main()"
    arguments = ["users", "reset-password", "Carol", "--password-stdin"]
    with (
        Listener(site, session_cookie(app, carol)) as hers,
        Listener(site, session_cookie(app, alice)) as other,
    ):
        subprocess.run([sys.executable, "-c", command, *arguments], input=NEW.encode(), check=True)
        hers.until("signed_out")
        client.start_chat("hi")
        other.until("turn_state", status="complete")


def test_the_command_line_lists_people_and_changes_them(admin, alice):
    def users(*arguments):
        return CliRunner().invoke(main, ["users", *arguments]).output

    assert "only active admin" in users("role", "root", "member")
    assert "no user named zed" in users("disable", "zed")
    users("role", "ALICE", "Admin")
    users("disable", "root")
    assert users("list") == "alice\tadmin\tactive\nroot\tadmin\tdisabled\n"
    users("enable", "root")
    assert [(e.actor, e.action, e.person) for e in AuditEntry.select()] == [
        ("Command line", "Made an admin", "alice"),
        ("Command line", "Disabled an account", "root"),
        ("Command line", "Enabled an account", "root"),
    ]


@pytest.mark.parametrize("command", [["ask", "assistant", "Hi"], ["eval", "Orders"]])
def test_no_command_spends_in_a_disabled_persons_name(client, alice, admin, mock_server, command):
    set_of(alice, case())
    accounts.disable(admin, alice)
    result = CliRunner().invoke(main, [*command, "--user", "alice"])

    assert "alice is disabled" in result.output and mock_server.requests == []
