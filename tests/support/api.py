"""Callers of the API, and a collector for traces."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from webapp.storage.api_keys import create_key


def bearer(user):
    return {"Authorization": f"Bearer {create_key(user, 'Tests')}"}


def asking(text="Hi", model="shop", **more):
    return {"model": model, "messages": [{"role": "user", "content": text}], **more}


def _plain(value):
    found = getattr(value, value.WhichOneof("value"))
    return list(map(_plain, found.values)) if value.HasField("array_value") else found


class Collector(ThreadingHTTPServer):
    """Takes OTLP over HTTP on loopback. While `open` is clear, it answers nothing."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.bodies, self.headers = [], [], []
        self.open, self.asked = threading.Event(), threading.Event()
        self.open.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def named(self, name):
        return [span for span in self.spans if span.name == name]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        self.server.asked.set()
        self.server.open.wait()
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        self.server.spans += [
            SimpleNamespace(
                name=span.name,
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                trace=span.trace_id.hex(),
                failed=span.status.code == 2,
                is_client=span.kind == 3,
                attributes={pair.key: _plain(pair.value) for pair in span.attributes},
                resource={pair.key: _plain(pair.value) for pair in group.resource.attributes},
            )
            for group in trace_service_pb2.ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()
