"""A loopback server that puts exactly the bytes of a script on the wire."""

import re
import socketserver
import threading


def head(*headers):
    lines = ["HTTP/1.1 200 OK", "Content-Type: text/event-stream", *headers]
    return "\r\n".join([*lines, "Transfer-Encoding: chunked", "", ""]).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def whole(body):
    return head() + chunk(body) + chunk(b"")


class Wire(socketserver.ThreadingTCPServer):
    """`script(socket)` answers each request, and returns True to cut the connection."""

    daemon_threads = True

    def __init__(self, script, tls=None, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.script, self.tls = script, tls
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_address[1]}/v1"
        self.heads, self.connections = [], 0
        self.asked, self.hung_up = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        server, connection = self.server, self.request
        server.connections += 1
        try:
            if server.tls:
                connection = server.tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rb") as incoming:
                while lines := b"".join(iter(lambda: incoming.readline().lstrip(b"\r\n"), b"")):
                    server.heads.append(lines.decode())
                    length = re.search(rb"(?i)content-length: (\d+)", lines)
                    incoming.read(int(length[1]) if length else 0)
                    server.asked.set()
                    if server.script(connection):
                        return
        except OSError:
            pass
        server.hung_up.set()
