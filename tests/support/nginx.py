"""A real nginx on loopback, running deploy/nginx.conf with only its ports and paths changed."""

import os
import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

from tests.support.web import REPOSITORY, eventually

TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def find_nginx():
    found = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    return found or stop("nginx is not installed. On Debian: apt-get install nginx")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(port, app_port):
    """Yields an SSL context that trusts it, as `127.0.0.1` or `chat.test`."""
    program, here = find_nginx(), Path("nginx").resolve()
    here.mkdir()
    authority = trustme.CA()
    certificate = authority.issue_cert("chat.test", "127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(here / "fullchain.pem")
    certificate.private_key_pem.write_to_path(here / "privkey.pem")
    example = (REPOSITORY / "deploy/nginx.conf").read_text()
    for theirs, ours in {
        "listen 8443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:8000": f"127.0.0.1:{app_port}",
        "/etc/ssl/glassdesk": str(here),
    }.items():
        assert theirs in example
        example = example.replace(theirs, ours)
    folders = "".join(f"{kind}_temp_path {here}/{kind};" for kind in TEMPORARY)
    (here / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {here}/pid; error_log stderr; events {{}}\n"
        f"http {{ access_log off; {folders}\n{example} }}"
    )
    with subprocess.Popen([program, "-p", here, "-c", here / "nginx.conf"]) as process:
        try:
            eventually(lambda: listening(port) or process.poll() is not None)
            assert process.poll() is None
            authority.configure_trust(context := ssl.create_default_context())
            yield context
        finally:
            process.kill()
