"""The two routes of the Hugging Face Hub that a download uses, on loopback."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.refusals = {}  # A repository's status and error code.
        self.claimed_sizes = {}
        self.requests = []
        self.tokens = set()
        # While this is clear, weights stop halfway.
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_folder(self, repo, folder):
        self.repos[repo] = {path.name: path.read_bytes() for path in folder.iterdir()}

    def downloads(self):
        return [path.split("/")[-1] for method, path in self.requests if method == "GET"]

    def close(self):
        self.flowing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.split("?")[0]
        hub.requests.append((self.command, path))
        hub.tokens.add(self.headers["Authorization"])
        repo, _, name = path.removeprefix("/api/models").strip("/").partition("/resolve/main/")
        if repo in hub.refusals or repo not in hub.repos:
            status, code = hub.refusals.get(repo, (401, "RepoNotFound"))
            return self._reply(status, b"", {"X-Error-Code": code})
        files = hub.repos[repo]
        if not name:
            listing = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            return self._reply(200, json.dumps(listing).encode(), {})
        if name not in files:
            return self._reply(404, b"", {"X-Error-Code": "EntryNotFound"})
        headers = {
            "ETag": hashlib.sha256(files[name]).hexdigest(),
            "X-Linked-Size": hub.claimed_sizes.get(name, len(files[name])),
        }
        return self._reply(200, files[name], headers)

    do_HEAD = do_GET

    def _reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "X-Repo-Commit": COMMIT,
            **headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body[: len(body) // 2])
                if self.path.endswith((".gguf", ".safetensors")):
                    self.server.flowing.wait()
                self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass
