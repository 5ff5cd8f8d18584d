"""A pretend internet: any name resolves, and every connection ends at one loopback server."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from webapp.agents.tools.public_http import PublicHttp

PUBLIC = "93.184.216.34"


class LoopbackWeb:
    def __init__(self, tls=None):
        self.names = {}  # A name's addresses, where they are not just PUBLIC.
        self.pages = {}  # For each path, a function of the request handler.
        self.lookups, self.connections, self.requests = [], [], []
        self.closing = threading.Event()
        web = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                web.requests.append(self)
                with suppress(OSError):
                    web.pages.get(self.path, lambda request: request.send_error(404))(self)

            def log_message(self, *args):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.address = self.server.server_address

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.002,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def serve(self, path, body="", content_type="text/html", status=200, headers=None):
        def answer(request):
            request.send_response(status)
            for name, value in {"Content-Type": content_type, **(headers or {})}.items():
                if value is not None:
                    request.send_header(name, value)
            request.end_headers()
            request.wfile.write(body.encode() if isinstance(body, str) else body)

        self.pages[path] = answer

    def redirect(self, path, location, status=302):
        self.serve(path, status=status, headers={"Location": location})

    def client(self, **options):
        return PublicHttp(**{"resolve": self._resolve, "route": self._route, **options})

    def _resolve(self, host):
        self.lookups.append(host)
        return self.names.get(host, [PUBLIC])

    def _route(self, address, port):
        self.connections.append((address, port))
        return self.address
