"""Seeded inputs of any size. Words are drawn by Zipf's law, as in real text."""

import io
import itertools
import json
import random
import uuid

import docx

from tests.support import files

chance = random.Random(1)
WORDS = [
    "".join(chance.choices("etaoinshrdlucmfwyp", k=chance.randint(3, 9))) for _ in range(30_000)
]
WORDS[0] = "the"
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
AGENTS = '''
from webapp.agentlib import ChatAgent, tool


class BulkAgent(ChatAgent):
    @tool
    def read_rows(self, count: int) -> list[dict[str, object]]:
        """Read rows of about 100 bytes each."""
        return [{"id": n, "note": f"Row {n:07} of a long report. " * 3} for n in range(count)]


def numbered(number):
    def look_up(self, name: str, limit: int = 10) -> str:
        """Look something up by its name."""
        return name

    look_up.__name__ = f"look_up_{number}"
    return tool(look_up)


for count in (50, 500):
    tools = {f"look_up_{n}": numbered(n) for n in range(count)} | {"__module__": __name__}
    globals()[f"Tools{count}"] = type(f"Tools{count}Agent", (ChatAgent,), tools)
'''


def words(count):
    return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=count))


def chatgpt_export(chats, messages=20):
    """Questions have 20 words, and replies 150."""

    def conversation():
        mapping, parent = {}, None
        for n in range(messages):
            message = {
                "author": {"role": "assistant" if n % 2 else "user"},
                "create_time": 1_700_000_000 + n,
                "content": {
                    "content_type": "text",
                    "parts": [words(150) + " — 北京" if n % 2 else words(20)],
                },
            }
            key = str(uuid.UUID(int=chance.getrandbits(128)))
            mapping[key], parent = {"id": key, "parent": parent, "message": message}, key
        return {"id": parent, "title": words(4), "mapping": mapping, "current_node": parent}

    return json.dumps([conversation() for _ in range(chats)]).encode()


def pdf(pages):
    return files.pdf(*(words(400) for _ in range(pages)))


def word(pages):
    document = docx.Document()
    for _ in range(pages * 5):
        document.add_paragraph(words(80))
    document.save(saved := io.BytesIO())
    return saved.getvalue()


def csv(rows):
    return "".join(f"{n},{words(8)},{n * 3.5}\n" for n in range(rows)).encode()


def test_set(cases):
    checks = [{"contains": "fine"}, {"matches": "F.ne"}]
    listed = [
        {"name": f"Case {n}", "question": f"On {words(20)}\npace 1 0\nsay Fine.", "checks": checks}
        for n in range(cases)
    ]
    return json.dumps({"name": "Sample", "agent": "assistant", "cases": listed}).encode()
