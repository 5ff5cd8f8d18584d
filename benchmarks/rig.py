"""Starts the mock provider, Glassdesk and its peers on loopback, each with data of its own.

The load harness and the peers' start scripts are not part of this repository. Set BENCH_HARNESS
to their directory. Peers are installed under BENCH_PEERS, or else in a temporary directory.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from playwright.sync_api import Browser, sync_playwright

from benchmarks.adapter import PASSWORD
from tests.support.chromium import FLAGS, WHOLE, system_chromium
from tests.support.server import free_port

HERE = Path(__file__).resolve().parent
HARNESS = Path(os.environ.get("BENCH_HARNESS", HERE.parent.parent / "shared/bench")).resolve()
PEERS = Path(os.environ.get("BENCH_PEERS", Path(tempfile.gettempdir(), "glassdesk-peers")))
_OLDER_OTEL = "opentelemetry-sdk<1.46"  # Two peers import a name that 1.46 no longer has.
PACKAGES = {
    "glassdesk": ["--editable", str(HERE.parent)],  # As `make run` has it, with no extras.
    "chainlit": ["chainlit==2.12.0", "openai", "sqlalchemy[asyncio]", "aiosqlite", _OLDER_OTEL],
    "open-webui": ["open-webui==0.12.4"],
    "agents": ["openai-agents"],
    "phoenix": ["arize-phoenix==20.26.1", _OLDER_OTEL],
}
PYTHONS = {"chainlit": "python3.11", "open-webui": "python3.11"}  # They refuse ours.
OPEN_WEBUI_TUNED = {
    "CHAT_RESPONSE_STREAM_DELTA_CHUNK_SIZE": "7",
    "ENABLE_CHAT_RESPONSE_STREAM_INPLACE_APPEND": "true",
    "THREAD_POOL_SIZE": "2000",
    "ENABLE_BASE_MODELS_CACHE": "true",
    "UVICORN_WS_PER_MESSAGE_DEFLATE": "false",
    "DATABASE_SQLITE_PRAGMA_BUSY_TIMEOUT": "30000",
    "DEFAULT_MODEL_METADATA": '{"capabilities":{"builtin_tools":false}}',
}


@dataclass
class Running:
    url: str
    pid: int
    data: Path
    start_seconds: float  # From starting the process to its first page.
    name: str = ""
    adapter: Path | None = None

    def memory_mib(self) -> float:
        """Resident memory, summed over its processes."""
        family = [parent := psutil.Process(self.pid), *parent.children(recursive=True)]
        return float(sum(process.memory_info().rss for process in family) / 2**20)


def peer_environment(name: str) -> Path:
    venv = PEERS / name
    if not (venv / "installed").exists():
        subprocess.run([PYTHONS.get(name, sys.executable), "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", *PACKAGES[name]], check=True)
        (venv / "installed").touch()
    return venv


def program() -> Path:
    return peer_environment("glassdesk") / "bin/glassdesk"


@contextmanager
def serving(
    command: list[object], port: int, path: str, data: Path, env: dict[str, str] | None = None
) -> Iterator[Running]:
    url, began = f"http://127.0.0.1:{port}", time.monotonic()
    with (data / "log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=data,
            env=env,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        while True:
            if process.poll() is not None or time.monotonic() - began > 300:
                sys.exit(f"{command[0]} did not start:\n{(data / 'log').read_text()[-2000:]}")
            with suppress(OSError), urllib.request.urlopen(url + path, timeout=60):
                break
            time.sleep(0.02)
        yield Running(url, process.pid, data, time.monotonic() - began)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=system_chromium(WHOLE),
            # The peers' pages ask other hosts for fonts. They are left out, in the peers' favour.
            args=[*FLAGS, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )


@contextmanager
def provider() -> Iterator[str]:
    if not (HARNESS / "paced_provider.py").exists():
        sys.exit("Set BENCH_HARNESS to the directory of the load harness.")
    command: list[object] = [
        sys.executable,
        HARNESS / "paced_provider.py",
        "--port",
        port := free_port(),
    ]
    with (
        tempfile.TemporaryDirectory() as data,
        serving(command, port, "/v1/models", Path(data)) as up,
    ):
        yield f"{up.url}/v1"


def glassdesk_environment(data: Path, provider_url: str) -> dict[str, str]:
    env = {k: v for k, v in os.environ.items() if not re.match(r"GLASSDESK_|\w+_API_KEY", k)}
    env |= {"GLASSDESK_DATA": str(data), "GLASSDESK_MODEL": "openai/gpt-4o-mini"}
    return env | {"OPENAI_BASE_URL": provider_url, "OPENAI_API_KEY": "unused"}


@contextmanager
def glassdesk(provider_url: str, users: int, agents: str = "") -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as directory:
        env = glassdesk_environment(data := Path(directory), provider_url)
        if agents:
            (data / "agents").mkdir()
            (data / "agents/ours.py").write_text(agents)
        add = [program(), "users", "add", "--password-stdin", *(f"user{n}" for n in range(users))]
        subprocess.run(
            add, input=PASSWORD.encode(), env=env, cwd=data, check=True, capture_output=True
        )
        command: list[object] = [program(), "serve", "--port", port := free_port()]
        with serving(command, port, "/login", data, env) as running:
            running.name, running.adapter = "Glassdesk", HERE / "adapter.py"
            yield running


@contextmanager
def peer(name: str, provider_url: str) -> Iterator[Running]:
    """Chainlit or Open WebUI."""
    stem, port = name.lower().replace(" ", "_"), free_port()
    venv = peer_environment(stem.replace("_", "-"))
    with tempfile.TemporaryDirectory() as data:
        script = HARNESS / f"peers/start_{stem}.sh"
        command: list[object] = [script, venv, data, port, provider_url]
        env = {**os.environ, **(OPEN_WEBUI_TUNED if name == "Open WebUI" else {})}
        with serving(command, port, "/", Path(data), env) as running:
            running.name, running.adapter = name, HARNESS / f"peers/{stem}.py"
            yield running
