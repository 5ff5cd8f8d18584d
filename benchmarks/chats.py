"""Many chats at once, beside the peers.

python benchmarks/chats.py --chats 50 200 --peers chainlit
"""

import argparse
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from typing import Any

import rig


def load(server: rig.Running, chats: int, tokens: int = 300, rate: int = 50) -> dict[str, Any]:
    options = {"adapter": server.adapter, "url": server.url, "pid": server.pid, "chats": chats}
    options |= {"tokens": tokens, "rate": rate, "timeout": 120}
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, "-B", str(rig.HARNESS / "chat_load.py"), *flags]
    result: dict[str, Any] = json.loads(subprocess.check_output(command))
    return result


def stored_replies(server: rig.Running) -> int:
    with closing(sqlite3.connect(server.data / "glassdesk.db")) as database:
        whole = (
            "SELECT count(*) FROM agent_messages WHERE role = 'assistant' AND content LIKE '%END'"
        )
        return int(database.execute(whole).fetchone()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chats", type=int, nargs="+", default=[50])
    parser.add_argument(
        "--peers", nargs="*", default=["chainlit"], choices=["chainlit", "open-webui"]
    )
    parser.add_argument("--tokens", type=int, default=300)
    parser.add_argument("--rate", type=int, default=50)
    options = parser.parse_args()
    print(
        "| Server | Chats | Failed, corrupt | CPU ms / 1,000 tokens | First token p95 | Lag p95 |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    with rig.provider() as url:
        for name in ["glassdesk", *options.peers]:
            ours = name == "glassdesk"
            with rig.glassdesk(url, max(options.chats)) if ours else rig.peer(name, url) as server:
                load(server, min(10, *options.chats), 100)  # The first run after a start is cold.
                for chats in options.chats:
                    before = ours and stored_replies(server)
                    found = load(server, chats, options.tokens, options.rate)
                    if ours and stored_replies(server) - before != found["completed"]:
                        sys.exit("Glassdesk showed replies that it did not store.")
                    row = [name, chats, f"{found['failed']}, {found['corrupt']}"]
                    row += [found["server_cpu_ms_per_1k_tokens"]]
                    row += [found[key].get("p95") for key in ("first_token_ms", "lag_ms")]
                    print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
