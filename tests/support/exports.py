"""Small exports in other products' formats, and the steps of importing and exporting."""

import io
import json
import zipfile

from webapp.storage import AgentContext, ImportReport

START = 1_700_000_000  # 14 November 2023, 22:13:20 UTC.


def gpt(role, text=None, /, *, name=None, recipient="all", metadata=None, **content):
    return {
        "author": {"role": role, "name": name, "metadata": {}},
        "content": content or {"content_type": "text", "parts": [text]},
        "recipient": recipient,
        "metadata": metadata or {},
    }


def conversation(*messages, id="c1", title="Tides", current=None, parents=None):
    """Each message follows the one before, unless `parents` gives another's index."""
    mapping = {"root": {"id": "root", "message": None, "parent": None}}
    for n, message in enumerate(messages):
        parent = (parents or {}).get(n, n - 1)
        mapping[f"n{n}"] = {
            "id": f"n{n}",
            "parent": f"n{parent}" if parent >= 0 else "root",
            "message": {"create_time": START + n + 0.5, **message},
        }
    return {
        "conversation_id": id,
        "title": title,
        "create_time": START,
        "update_time": START + 100,
        "current_node": f"n{len(messages) - 1 if current is None else current}",
        "mapping": mapping,
    }


def talk(*texts, **options):
    roles = ("user", "assistant")
    return conversation(*(gpt(roles[n % 2], text) for n, text in enumerate(texts)), **options)


def webui(*messages, current=None, **row):
    history = {
        f"m{n}": {"id": f"m{n}", "parentId": f"m{n - 1}" if n else None, "timestamp": START + n} | m
        for n, m in enumerate(messages)
    }
    current = f"m{len(messages) - 1 if current is None else current}"
    chat = {"id": "", "title": "Bread", "history": {"messages": history, "currentId": current}}
    return {"id": "w1", "title": "Bread", "chat": chat, "created_at": START, **row}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return file.getvalue()


def upload(client, content, name="export.json"):
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    return client.submit("/data/import", {"HX-Request": "true"}, file=(io.BytesIO(data), name))


def bring_in(client, content):
    """Import, and return the report."""
    response = upload(client, content)
    assert response.status_code == 200, response.text
    return ImportReport.select().last().report


def exported(client, chat_id=None):
    """By default, the newest chat."""
    return client.get(f"/chats/{chat_id or newest_chat().id}/export.json").json


def outline(document):
    return [(m["parent"], m["role"], m["content"]) for m in document["messages"]]


def newest_chat():
    """The last to be stored, whatever its date."""
    return max(AgentContext.select(), key=lambda chat: chat.id)
