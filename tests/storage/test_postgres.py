"""What only a database with many writers, and a server of its own, can get wrong."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import DBAPIError, OperationalError

from tests.agentlib.samples import PATIENCE, DeskAgent, wait_until
from tests.support.chats import make_chat
from tests.support.server import PASSWORD, glassdesk
from tests.support.web import settled
from webapp.agentlib import AgentRun, ChatAgent, User, configure
from webapp.agentlib.heartbeat import heartbeat
from webapp.config import SettingsError
from webapp.runtime.queueing import MAX_QUEUED_PER_CHAT, Refused, Sending
from webapp.storage import AgentContext, LedgerEntry, accounts
from webapp.storage import postgres as limits
from webapp.storage.database import current
from webapp.web.auth import setup_token

pytestmark = pytest.mark.usefixtures("postgres")
WAITING = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"


def at_once(*functions):
    ready = threading.Barrier(len(functions))
    with ThreadPoolExecutor(len(functions)) as pool:
        futures = [pool.submit(lambda f=f: (ready.wait(), f())[1]) for f in functions]
    return [future.exception() or future.result() for future in futures]


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [([1], [2], False), ([1], [2, 1], True), ([1], [], True), ([], [1], True)],
)
def test_a_write_waits_only_for_one_that_it_could_disturb(database, postgres, first, second, waits):
    holding, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(database.write, lambda _: (holding.set(), release.wait(PATIENCE)), first)
        holding.wait(PATIENCE)
        later = pool.submit(database.write, lambda _: None, second)
        wait_until(lambda: later.done() or postgres.server.run(WAITING).fetchone()[0])
        waited = not later.done()
        release.set()

    assert (waited, later.exception()) == (waits, None)


def test_a_process_that_freezes_in_a_write_holds_up_the_others_only_for_a_while(
    database, monkeypatch
):
    monkeypatch.setattr(limits, "STALLED_SECONDS", 0.1)
    holding, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        frozen = pool.submit(database.write, lambda _: (holding.set(), release.wait(PATIENCE)), [1])
        holding.wait(PATIENCE)
        monkeypatch.undo()
        User.create("meanwhile")
        assert not frozen.done()
        release.set()

    assert isinstance(frozen.exception(), DBAPIError)


def test_admins_who_all_step_down_at_once_leave_one(database):
    admins = [User.create(f"admin {n}", admin=True) for n in range(5)]

    at_once(*(lambda a=a: accounts.set_role(a, a, admin=False) for a in admins))

    assert User.select().where(is_admin=True).count() == 1


def test_people_who_open_the_first_link_at_once_make_one_admin(app, client_for):
    link, visitors = f"/setup/{setup_token(app.secret_key)}", [client_for(None) for _ in range(4)]

    at_once(
        *(
            lambda n=n, visitor=visitor: visitor.submit(link, username=f"u{n}", password=PASSWORD)
            for n, visitor in enumerate(visitors)
        )
    )

    assert [user.is_admin for user in User.select()] == [True]


def test_a_message_sent_many_times_at_once_is_accepted_once_and_a_queue_keeps_its_limit(alice):
    repeats = at_once(*[lambda: Sending(alice, ChatAgent, "same").new_chat("Hi")] * 8)
    assert sorted(one.is_new for one in repeats) == [False] * 7 + [True]
    [chat] = AgentContext.select()

    sent = at_once(*[lambda: Sending(alice, ChatAgent).next_turn(chat, "More")] * 25)

    assert sum(isinstance(one, Refused) for one in sent) == 26 - MAX_QUEUED_PER_CHAT
    assert AgentRun.select().count() == MAX_QUEUED_PER_CHAT


def test_turns_heartbeats_and_deletions_never_deadlock(alice, mock_server, postgres):
    done, logged = threading.Event(), len(postgres.server.log)
    shared = make_chat(alice, "Hi", "Hello", is_chat=False)

    def beat(order):
        while not done.wait(0.002):
            heartbeat.checkpoint(list(heartbeat.running().values())[::order], renew=True)

    def talk(person):
        for _ in range(3):
            DeskAgent(user=person).answer("Hi").generate()
            make_chat(alice, "brief").delete()
            current.database.write(
                lambda c: shared.append(c, [{"role": "user", "content": "Me too"}]), [object()]
            )

    with ThreadPoolExecutor(2) as pool:
        beats = [pool.submit(beat, order) for order in (1, -1)]
        people = [User.create(f"person {n}") for n in range(8)]
        outcomes = at_once(*(lambda person=person: talk(person) for person in people))
        done.set()

    assert outcomes + [beat.exception() for beat in beats] == [None] * 10
    assert LedgerEntry.select().where(status="complete").count() == 24
    assert shared.reload().message_count == 26
    assert "deadlock" not in postgres.server.log[logged:]


def test_tools_that_hold_connections_leave_some_for_everyone_else(database, alice):
    sessions = [database.tool_session() for _ in range(limits.SLOW_CONNECTIONS)]
    assert [session.scalar(select(func.count(User.id))) for session in sessions] == [1] * 8

    assert database.engine.pool.checkedout() == 0
    for session in sessions:
        session.close()


@pytest.mark.parametrize("crash", [False, True])
def test_the_app_says_so_while_the_server_is_away_and_then_carries_on(client, postgres, crash):
    chat_id = client.start_chat("Before")
    token = client.token()

    postgres.stop(crash)
    refused = client.post(f"/chats/{chat_id}/turns", data={"csrf_token": token, "message": "Hi"})
    with pytest.raises(OperationalError):
        User.create("nobody")
    postgres.start()

    assert refused.status_code == 503 and postgres.password not in refused.text
    assert client.send(chat_id, "After").status == "complete"
    postgres.restart(crash)
    assert settled(chat_id).input_prompt == "After"


def test_sums_are_integers_and_text_sorts_as_on_sqlite(database):
    for name in ("b", "B2", "_a", "é"):
        User.create(name)

    with database.read() as connection:
        assert type(connection.scalar(select(func.sum(User.id)))) is int
    assert [user.name for user in User.select().order_by(User.name)] == ["B2", "_a", "b", "é"]


@pytest.mark.parametrize(
    "pasted",
    [
        "postgres://{user}:p@ss:w/rd#1@{place}",
        " POSTGRESQL://{user}:p%40ss%3Aw%2Frd%231@{place}?sslmode=prefer\n",
        "postgresql+psycopg2://{user}@{place}?password=p%40ss:w/rd%231",
    ],
)
def test_a_url_works_as_it_is_pasted_and_its_password_is_never_shown(postgres, pasted):
    place = postgres.url.rpartition("@")[2]
    user = place.rpartition("/")[2]
    postgres.server.run(f"CREATE ROLE {user} LOGIN PASSWORD 'p@ss:w/rd#1' IN ROLE glassdesk")
    url = pasted.format(user=user, place=place)

    configure(database_url=url)
    with current.database.read() as connection:
        assert connection.scalar(text("SELECT current_user")) == user
    current.database.engine.dispose()

    with pytest.raises(SettingsError, match="password authentication failed") as refused:
        configure(database_url=url.replace("ss:w", "secret").replace("ss%3A", "secret"))
    assert "secret" not in str(refused.value)


def test_commands_name_the_database_without_its_password(postgres):
    os.environ["GLASSDESK_DATABASE_URL"] += f"?password={postgres.password}"

    done = glassdesk("init")

    assert "postgresql://glassdesk:***@127.0.0.1" in done.stdout
    assert postgres.password not in done.stdout + done.stderr


def test_a_missing_driver_and_a_wrong_encoding_are_named(postgres, monkeypatch):
    postgres.server.run(
        "CREATE DATABASE latin OWNER glassdesk ENCODING LATIN1 LOCALE_PROVIDER libc "
        "TEMPLATE template0"
    )
    with pytest.raises(SettingsError, match="encoding is LATIN1"):
        configure(database_url=postgres.server.url("latin"))

    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SettingsError, match=r"pip install 'glassdesk\[postgresql\]'"):
        configure()
