"""Runs Arize Phoenix on loopback with its telemetry off, and fills it from a Glassdesk database."""

import json
import os
import sqlite3
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks import rig

# Its gRPC collector listens on every interface whatever the settings say, so it is left off.
LAUNCH = """
from phoenix.server import grpc_server, main
async def stay_off(self): pass
grpc_server.GrpcServer.__aenter__ = stay_off
main.main()
"""
SETTINGS = {
    "PHOENIX_HOST": "127.0.0.1",
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
    "PHOENIX_ALLOWED_SANDBOX_PROVIDERS": "NONE",
}
GENERATIONS = """
SELECT l.*, r.input_prompt, r.output,
       (SELECT min(id) FROM ledger WHERE turn_id = l.turn_id) AS first_id
FROM ledger AS l JOIN agent_runs AS r ON r.id = l.turn_id ORDER BY l.id
"""


@contextmanager
def serving(data: Path) -> Iterator[rig.Running]:
    venv = rig.peer_environment("phoenix")
    data.mkdir(exist_ok=True)
    port = rig.free_port()
    env = {"PATH": os.environ["PATH"], "HOME": str(data), **SETTINGS}
    env |= {"PHOENIX_WORKING_DIR": str(data), "PHOENIX_PORT": str(port)}
    command: list[object] = [venv / "bin/python", "-c", LAUNCH, "serve"]
    with rig.serving(command, port, "/healthz", data, env) as running:
        yield running


def _moment(microseconds: int) -> str:
    return datetime.fromtimestamp(microseconds / 1e6, UTC).isoformat()


def _span(row: sqlite3.Row) -> dict[str, Any]:
    """A generation as a span. The first of each turn is the root of its trace."""
    return {
        "name": row["agent"],
        "context": {"trace_id": row["trace_id"], "span_id": f"{row['id']:016x}"},
        "parent_id": None if row["id"] == row["first_id"] else f"{row['first_id']:016x}",
        "span_kind": "LLM",
        "start_time": _moment(row["created_at"]),
        "end_time": _moment(row["created_at"] + (row["duration_ms"] or 0) * 1000),
        "status_code": "OK" if row["status"] == "complete" else "ERROR",
        "attributes": {
            "input.value": row["input_prompt"] or "",
            "output.value": row["output"] or "",
            "llm.provider": {"gemini": "google"}.get(row["provider"], row["provider"]),
            "llm.model_name": row["model"],
            "llm.token_count.prompt": row["input_tokens"],
            "llm.token_count.completion": row["output_tokens"],
            "llm.token_count.total": row["input_tokens"] + row["output_tokens"],
        },
    }


def _count(phoenix: rig.Running, table: str) -> int:
    with closing(sqlite3.connect(f"file:{phoenix.data}/phoenix.db?mode=ro", uri=True)) as stored:
        return int(stored.execute(f"SELECT count(*) FROM {table}").fetchone()[0])


def fill(phoenix: rig.Running, glassdesk_database: Path) -> str:
    """One span for each generation. Returns the path of their project, once all are stored."""
    url, sent = f"{phoenix.url}/v1/projects/default", _count(phoenix, "spans")
    with closing(sqlite3.connect(glassdesk_database)) as source:
        source.row_factory = sqlite3.Row
        spans = map(_span, islice(source.execute(GENERATIONS), sent, None))
        while batch := list(islice(spans, 500)):
            body, headers = json.dumps({"data": batch}), {"Content-Type": "application/json"}
            urllib.request.urlopen(urllib.request.Request(f"{url}/spans", body.encode(), headers))
            sent += len(batch)
            _wait_for(phoenix, sent - 2000)
            print(f"\rSent {sent:,} spans to Phoenix", end="", file=sys.stderr)
    _wait_for(phoenix, sent)
    print(file=sys.stderr)
    with urllib.request.urlopen(url) as project:
        return f"/projects/{json.load(project)['data']['id']}"


def _wait_for(phoenix: rig.Running, spans: int) -> None:
    deadline = time.monotonic() + 300
    while _count(phoenix, "spans") < spans:
        if time.monotonic() > deadline:
            sys.exit(
                f"Phoenix stopped storing spans:\n{(phoenix.data / 'log').read_text()[-2000:]}"
            )
        time.sleep(0.2)
