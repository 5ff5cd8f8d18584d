"""An OpenAI-compatible server on loopback, steered by lines in the last user message.

call NAME {"json": "arguments"}   ask for this tool first; several lines run in parallel
think TEXT                        reason before answering
say TEXT                          answer with this (\\n is a line break); the default is "Hello."
hold NAME                         pause here until the test calls `release(NAME)`
rate N                            words a second
fail STATUS                       answer with this HTTP error, until `recover()`
cut                               drop the connection here, until `recover()`

A test can also queue exact responses with `respond`. Usage is 1,000 input tokens, 400 of them
cached, and 50 output tokens, which at gpt-4o-mini's rates is $0.00015.
"""

import collections
import itertools
import json
import re
import select
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "total_tokens": 1050,
    "prompt_tokens_details": {"cached_tokens": 400},
}


class MockProvider(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.ids = itertools.count(1)
        self.reset()

    def reset(self):
        self.requests, self.headers, self.paths = [], [], []
        self.queued = collections.deque()
        self.gates = collections.defaultdict(threading.Event)
        self.hung_up = threading.Event()
        self.healthy = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        self.hung_up.set()

    def release(self, name):
        self.gates[name].set()

    def recover(self):
        self.healthy = True

    def respond(self, *pieces, status=200, content_type="text/event-stream", headers=None):
        """Answer the next request with these bytes, each piece in a write of its own."""
        self.queued.append((status, {"Content-Type": content_type, **(headers or {})}, pieces))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._json(200, {"object": "list", "data": [{"id": "gpt-4o-mini"}, {"id": "gpt-4o"}]})

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request)
        server.headers.append(self.headers)
        server.paths.append(self.path)
        if server.queued:
            status, headers, pieces = server.queued.popleft()
            self._begin(status, headers)
            for piece in filter(None, pieces):
                self._chunk(piece)
            return self._chunk(b"")
        text = next(m["content"] for m in reversed(request["messages"]) if m["role"] == "user")
        if not isinstance(text, str):
            text = "\n".join(part.get("text", "") for part in text)
        steps = re.findall(r"^(call|think|say|hold|rate|fail|cut)\b ?(.*)$", text, re.MULTILINE)
        for word, rest in steps:
            if word == "fail" and not server.healthy:
                return self._json(int(rest), {"error": {"message": f"asked to fail {rest}"}})
        self._model = request["model"]
        self._begin(200, {"Content-Type": "text/event-stream"})
        calls = [rest for word, rest in steps if word == "call"]
        if calls and request.get("tools") and request["messages"][-1]["role"] != "tool":
            return self._call(calls)
        return self._answer(steps)

    def _call(self, calls):
        for index, line in enumerate(calls):
            name, _, arguments = line.partition(" ")
            function = {"name": name, "arguments": arguments}
            call_id = f"call_{next(self.server.ids)}"
            self._delta({"tool_calls": [{"index": index, "id": call_id, "function": function}]})
        self._end("tool_calls")

    def _answer(self, steps):
        pause = 0
        if not any(word == "say" for word, _ in steps):
            steps.append(("say", "Hello."))
        for word, rest in steps:
            if word == "rate":
                pause = 1 / float(rest)
            elif word in ("say", "think"):
                for piece in re.findall(r"\s*\S+|\s+", rest.replace("\\n", "\n")):
                    self._delta({"content" if word == "say" else "reasoning_content": piece})
                    time.sleep(pause)
            elif word == "hold":
                self._hold(self.server.gates[rest])
            elif word == "cut" and not self.server.healthy:
                self.close_connection = True
                return self.connection.shutdown(socket.SHUT_WR)
        return self._end("stop")

    def _hold(self, gate):
        """For as long as it takes. It looks ever less often, since hundreds may wait at once."""
        began = time.monotonic()
        while not gate.wait(min(2, 0.01 + (time.monotonic() - began) / 4)):
            if select.select([self.connection], [], [], 0)[0] or self.server.socket.fileno() < 0:
                raise ConnectionError("the client hung up")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _json(self, status, body):
        self._begin(status, {"Content-Type": "application/json", "Retry-After": "0"})
        self._chunk(json.dumps(body).encode())
        self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _event(self, **event):
        self._chunk(f"data: {json.dumps({'model': self._model, **event})}\n\n".encode())

    def _delta(self, delta, finish_reason=None):
        self._event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _end(self, finish_reason):
        self._delta({}, finish_reason)
        self._event(choices=[], usage=USAGE)
        self._chunk(b"data: [DONE]\n\n")
        self._chunk(b"")
