"""A real PostgreSQL on loopback: one server for each test process, one database for each test."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from webapp.agentlib.environment import open_database

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": 0,
    "autovacuum": "off",
    "password_encryption": "md5",  # SCRAM is slow on purpose, and tests connect often.
}


def programs():
    """Debian keeps the server's programs off the path, in a directory for each version."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    return found[-1] and Path(found[-1]).resolve().parent


def _memory():
    """Making and dropping a database takes half as long there."""
    shared = Path("/dev/shm")
    return shared if shared.is_dir() and shutil.disk_usage(shared).free > 2**31 else None


class Server:
    def __init__(self, programs):
        self.programs = programs
        # pytest's own directories are closed to the user that runs the server for root.
        self.directory = Path(tempfile.mkdtemp(prefix="glassdesk-postgres-", dir=_memory()))
        self.password = secrets.token_hex(12)
        self.process = self._admin = None
        self._numbers = itertools.count(1)
        self._as_user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def create(self):
        (self.directory / "password").write_text(self.password)
        if self._as_user:
            shutil.chown(self.directory, "nobody")
            shutil.chown(self.directory / "password", "nobody")
        # As on most servers, text is not sorted by its bytes.
        language = ["--locale=C", "--locale-provider=icu", "--icu-locale=en-US", "-E", "UTF8"]
        access = ["-U", "postgres", "--pwfile=password", "--auth=md5"]
        made = subprocess.run(
            [self.programs / "initdb", "--no-sync", *language, *access, "data"],
            cwd=self.directory,
            capture_output=True,
            text=True,
            check=False,
            **self._as_user,
        )
        assert made.returncode == 0, made.stderr
        self.start()
        self.run(f"CREATE ROLE glassdesk LOGIN PASSWORD '{self.password}'")  # No superuser.
        self.run("CREATE DATABASE migrated OWNER glassdesk")
        open_database(self.url("migrated")).engine.dispose()

    def url(self, name):
        return f"postgresql://glassdesk:{self.password}@127.0.0.1:{self.port}/{name}"

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def run(self, statement):
        """Run SQL as the superuser."""
        return self._admin.execute(statement)

    def start(self):
        if self.process:
            return
        options = [f"--{name}={value}" for name, value in SETTINGS.items()]
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                [self.programs / "postgres", "-D", "data", "-p", str(self.port), *options],
                cwd=self.directory,
                stdout=log,
                stderr=log,
                stdin=subprocess.DEVNULL,
                **self._as_user,
            )
        deadline = time.monotonic() + 60
        while not self._admin:
            try:
                self._admin = psycopg.connect(
                    self.url("postgres"), user="postgres", autocommit=True
                )
            except psycopg.OperationalError:
                assert self.process.poll() is None and time.monotonic() < deadline, self.log
                time.sleep(0.02)

    def stop(self, crash=False):
        """Cut every connection. After a `crash`, the next start recovers from the log."""
        if self._admin:
            self._admin.close()
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()
        self.process = self._admin = None

    def new_database(self, template):
        name = f"test_{next(self._numbers)}"
        self.run(f"CREATE DATABASE {name} OWNER glassdesk TEMPLATE {template} STRATEGY FILE_COPY")
        return name


class Postgres:
    """One test's part of the server. `url` is an empty database with Glassdesk's schema."""

    def __init__(self, server):
        self.server, self.password = server, server.password
        self.start, self.stop = server.start, server.stop
        self._names = []
        self.url = self.another()

    def another(self, migrated=True):
        """The URL of one more database. Unless it is `migrated`, it has no tables."""
        self._names.append(self.server.new_database("migrated" if migrated else "template0"))
        return self.server.url(self._names[-1])

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def close(self):
        self.start()
        for name in self._names:
            self.server.run(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_server():
    if not (found := programs()):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("PostgreSQL is not installed. On Debian: apt-get install postgresql")
    server = Server(found)
    try:
        server.create()
        yield server
    finally:
        server.stop(crash=True)
        shutil.rmtree(server.directory)


@pytest.fixture
def postgres(postgres_server, isolated):
    """A fresh database, which `GLASSDESK_DATABASE_URL` names for this test and its processes."""
    mine = Postgres(postgres_server)
    os.environ["GLASSDESK_DATABASE_URL"] = mine.url
    yield mine
    mine.close()
