import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event
from sqlalchemy.exc import IntegrityError, OperationalError

from tests.agentlib.samples import PATIENCE, wait_until
from webapp.storage import User
from webapp.storage.statements import insert_row
from webapp.storage.users import AccountError


def add(name):
    return lambda connection: insert_row(connection, User, {"name": name, "name_key": name})


def names():
    return {user.name for user in User.select()}


@pytest.fixture
def together(database):
    """Run functions whose writes all queue behind one commit, and so share the next."""

    def run(*functions):
        holding, release = threading.Event(), threading.Event()
        with ThreadPoolExecutor(len(functions) + 1) as pool:
            pool.submit(database.write, lambda _: (holding.set(), release.wait(PATIENCE)))
            holding.wait(PATIENCE)
            futures = []
            for function in functions:
                futures.append(pool.submit(function))
                wait_until(lambda: len(database._line._waiting) == len(futures))
            release.set()
        return [future.exception() or future.result() for future in futures]

    return run


@pytest.mark.sqlite
def test_writes_that_wait_share_one_commit_and_each_gets_its_own_result(database, together):
    commits = []
    event.listen(database.engine, "commit", commits.append)

    ids = together(*(lambda n=n: database.write(add(f"user {n}")) for n in range(10)))

    assert [User.find(user_id).name for user_id in ids] == [f"user {n}" for n in range(10)]
    assert len(commits) == 2


@pytest.mark.sqlite
def test_a_job_that_fails_loses_all_of_its_own_writes_and_nobody_elses(database, together):
    def half_way(connection):
        add("half")(connection)
        raise KeyError("mine")

    outcomes = together(
        lambda: database.write(add("first")),
        lambda: database.write(half_way),
        lambda: database.write(add("first")),
        lambda: User.create("first"),
        lambda: User.create("last"),
    )

    kinds = [int, KeyError, IntegrityError, AccountError, User]
    assert [type(outcome) for outcome in outcomes] == kinds
    assert names() == {"first", "last"}


@pytest.mark.sqlite
def test_a_job_that_fails_after_a_savepoint_of_its_own_still_loses_everything(database, together):
    def job(connection):
        add("before")(connection)
        with pytest.raises(IntegrityError), connection.begin_nested():
            add("before")(connection)
        raise KeyError("mine")

    together(lambda: database.write(job), lambda: database.write(add("other")))

    assert names() == {"other"}


@pytest.mark.sqlite
def test_when_the_disk_is_full_nobody_is_told_of_a_write_that_was_lost(database, together):
    def too_big(connection):
        pages = connection.exec_driver_sql("PRAGMA page_count").scalar()
        connection.exec_driver_sql(f"PRAGMA max_page_count={pages}")
        add("x" * 100_000)(connection)

    jobs = {"before": add("before"), "big": too_big, "after": add("after")}
    outcomes = together(*(lambda job=job: database.write(job) for job in jobs.values()))

    assert isinstance(outcomes[1], OperationalError) and "full" in str(outcomes[1])
    assert names() == {name for name, got in zip(jobs, outcomes, strict=True) if type(got) is int}
    assert database.write(add("later"))


@pytest.mark.sqlite
def test_a_commit_that_fails_fails_everyone_who_shared_it(database, together):
    def dangling(connection):
        connection.exec_driver_sql("PRAGMA defer_foreign_keys=ON")
        connection.exec_driver_sql(
            "INSERT INTO agent_memory_entries (created_at, memory_id, content) VALUES (0, 404, '')"
        )

    outcomes = together(lambda: database.write(add("one")), lambda: database.write(dangling))

    assert [type(outcome) for outcome in outcomes] == [IntegrityError] * 2
    database.write(add("later"))
    assert names() == {"later"}


def test_under_many_threads_exactly_the_writes_that_returned_are_stored(database):
    def work(number):
        chance, stored = random.Random(number), set()
        for step in range(40):
            name, fails = f"{number}.{step}", chance.random() < 0.3

            def job(connection, name=name, fails=fails):
                add(name)(connection)
                if fails:
                    raise KeyError(name)
                return name

            if fails:
                with pytest.raises(KeyError, match=name):
                    database.write(job)
            else:
                stored.add(database.write(job))
                assert User.named(name)
        return stored

    with ThreadPoolExecutor(12) as pool:
        assert set().union(*pool.map(work, range(12))) == names()


def test_a_write_inside_a_write_is_refused_instead_of_waiting_for_ever(database):
    with pytest.raises(RuntimeError, match="Use the connection that it is given"):
        database.write(lambda _: User.create("inner"))

    assert User.create("later")


def test_an_error_does_not_quote_what_was_being_stored(database):
    database.write(add("a private name"))

    with pytest.raises(IntegrityError) as raised:
        database.write(add("a private name"))

    assert "a private name" not in str(raised.value)


def test_an_id_is_never_used_again(alice, bob):
    bob.delete()

    assert User.create("carol").id == bob.id + 1
    with pytest.raises(LookupError, match="has been deleted"):
        bob.reload()
