import json
import time
import urllib.request

import psutil
import pytest

from webapp.providers.embedded import EmbeddedModelError

PATIENCE = 60
CALCULATE = {
    "type": "function",
    "function": {
        "name": "calculate",
        "description": "Evaluate an arithmetic expression exactly.",
        "parameters": {
            "type": "object",
            "properties": {"expression": {"type": "string"}},
            "required": ["expression"],
        },
    },
}


def ready(model):
    model.start()
    server = model.wait(PATIENCE)
    assert server, model.status()
    return server


def failure(model):
    model.start()
    with pytest.raises(EmbeddedModelError) as raised:
        model.wait(PATIENCE)
    assert (model.status().stage, model.status().note) == ("failed", str(raised.value))
    return str(raised.value)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def children(data):
    """Our own descendants that serve this data directory."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            if str(data / "embedded") in process.cmdline():
                found.append(process)
        except psutil.NoSuchProcess:
            continue
    return found


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def fetch(server, path, body=None, key=None):
    request = urllib.request.Request(
        server.base_url.removesuffix("/v1") + path,
        data=body and json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {key or server.api_key}"},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=PATIENCE) as response:
        return response.read().decode()


def post(server, path, **body):
    return json.loads(fetch(server, path, body))


def stream(server, messages, **options):
    """A streamed chat completion, as the assistant's message, its finish reason and its usage."""
    body = {"model": server.model, "messages": messages, "stream": True, **options}
    body["stream_options"] = {"include_usage": True}
    *events, done = fetch(server, "/v1/chat/completions", body).strip().split("\n\n")
    assert done == "data: [DONE]"
    chunks = [json.loads(e.removeprefix("data: ")) for e in events if e.startswith("data: ")]
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    calls = {}
    for choice in choices:
        for delta in choice["delta"].get("tool_calls", ()):
            blank = {"name": "", "arguments": ""}
            call = calls.setdefault(
                delta["index"], {"id": delta.get("id"), "type": "function", "function": blank}
            )
            for key, piece in delta["function"].items():
                call["function"][key] += piece
    text = "".join(choice["delta"].get("content") or "" for choice in choices)
    message = {"role": "assistant", "content": text or None, "tool_calls": list(calls.values())}
    return message, choices[-1]["finish_reason"], chunks[-1]["usage"]
