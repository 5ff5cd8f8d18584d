import gzip
import socket
import ssl
import tracemalloc

import pytest
import trustme

from tests.agents.tools.loopback_web import PUBLIC
from webapp.agents.tools.web import fetch_page

REFUSED = {
    "http://127.0.0.1/": "private",
    "http://10.0.0.1:8080/": "private",
    "http://169.254.1.1/": "private",
    "http://100.64.0.1/": "private",
    "http://0.0.0.0/": "private",
    "http://[::1]/": "private",
    "http://[::ffff:127.0.0.1]/": "private",
    "http://[64:ff9b::a00:1]/": "private",
    "http://[2002:c0a8:1::]/": "private",
    "http://[fe80::1%25eth0]/": "private",
    "http://１２７。０。０。１/": "private",
    "http://inside.test/": "private",
    "http://mixed.test/": "private",
    "http://2130706433/": "plainly written",
    "http://0x7f.1/": "plainly written",
    "http://0177.0.0.1/": "plainly written",
    "http://127.1/": "plainly written",
    "http://127.0.0.1./": "plainly written",
    "http://user:secret@site.test/": "password",
    "http://site.test@other.test/": "password",
    "file:///notes.txt": "not file:",
    "ftp://site.test/": "not ftp:",
    "javascript:void(0)": "not javascript:",
    "http://site.test:99999/": "not a valid URL",
    "http://two words/": "not a valid URL",
    "http://[::1/": "not a valid URL",
    f"http://site.test/{'a' * 8000}": "8,000 characters",
}


@pytest.mark.parametrize("url", REFUSED, ids=lambda url: url[:40])
def test_a_url_off_the_public_web_is_refused_directly_and_after_a_redirect(web, fetch, url):
    web.names = {"inside.test": ["192.168.1.5"], "mixed.test": [PUBLIC, "::1"]}
    web.redirect("/", url.encode().decode("latin-1"))

    assert REFUSED[url] in fetch(url)["error"]
    assert web.connections == []

    assert REFUSED[url] in fetch("http://site.test/")["error"]
    assert web.connections == [(PUBLIC, 80)]


def test_a_name_that_changes_its_answer_is_connected_to_only_where_it_was_checked(web, fetch):
    answers = iter([[PUBLIC], ["127.0.0.1"]])
    web.redirect("/", "/again")

    assert "private" in fetch(resolve=lambda host: next(answers))["error"]
    assert web.connections == [(PUBLIC, 80)]
    assert [request.path for request in web.requests] == ["/"]


@pytest.mark.parametrize("host", [f"{PUBLIC}:8080", "[2606:2800:220:1::1]"])
def test_a_public_address_needs_no_look_up(web, fetch, host):
    web.serve("/", "Hello")

    assert fetch(f"http://{host}/")["text"] == "Hello"
    assert web.requests[0].headers["Host"] == host
    assert web.lookups == []


def test_the_next_address_is_tried_when_one_is_down(start_web, web, fetch):
    down = start_web()
    down.__exit__()
    web.serve("/", "Hello")
    web.names["site.test"] = ["93.184.216.35", PUBLIC]

    assert "could not be reached" in fetch(route=lambda *_: down.address)["error"]
    assert fetch(route=lambda ip, _: (web if ip == PUBLIC else down).address)["text"] == "Hello"


def test_redirects_are_followed_up_to_the_limit(web, fetch):
    for hop in range(11):
        web.redirect(f"/{hop}", f"/{hop + 1}", status=(301, 302, 303, 307, 308)[hop % 5])
    web.serve("/11", "Arrived")

    assert fetch("http://site.test/1")["url"] == "http://site.test/11"
    assert "over 10 times" in fetch("http://site.test/0")["error"]


def test_a_cookie_goes_back_to_its_own_site_within_one_call_only(web, fetch):
    web.serve("/", status=302, headers={"Location": "/next", "Set-Cookie": "seen=1"})
    web.redirect("/next", "http://other.test/end")
    web.serve("/end", "Done")

    fetch()
    fetch()

    assert [request.headers["Cookie"] for request in web.requests] == [None, "seen=1", None] * 2


def test_proxy_variables_and_netrc_are_ignored(start_web, web, fetch, monkeypatch, tmp_path):
    proxy = start_web()
    (tmp_path / "netrc").write_text("machine site.test login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, "http://{}:{}".format(*proxy.address))
    web.serve("/", "Direct")

    assert fetch()["text"] == "Direct"
    assert proxy.requests == []
    assert "Authorization" not in web.requests[0].headers


def test_https_checks_the_certificate_against_the_name_in_the_url(start_web):
    authority = trustme.CA()
    server, client = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("site.test", PUBLIC).configure_cert(server)
    authority.configure_trust(client)
    web = start_web(server)
    web.serve("/", "Secure")
    trusting = web.client(tls=client)

    assert fetch_page("site.test", http=trusting)["text"] == "Secure"
    assert fetch_page(f"https://{PUBLIC}/", http=trusting)["text"] == "Secure"
    assert "certificate" in fetch_page("https://other.test/", http=trusting)["error"]
    assert "certificate" in fetch_page("https://site.test/", http=web.client())["error"]


def test_a_compressed_body_is_inflated_only_up_to_the_limit(web, fetch):
    web.serve("/warm", "Loads the libraries", "text/plain")
    web.serve(
        "/", gzip.compress(b"a" * 40_000_000), "text/plain", 200, {"Content-Encoding": "gzip"}
    )
    fetch("http://site.test/warm")

    tracemalloc.start()
    page = fetch(max_bytes=1000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert (page["text"], page["truncated"]) == ("a" * 1000, True)
    assert peak < 10_000_000


def test_a_body_cut_inside_a_character_is_still_read_as_utf8(web, fetch):
    web.serve("/", "日本語 " * 100, "text/plain")

    assert fetch(max_bytes=24)["text"] == "日本語 日本語 "
    assert fetch(max_bytes=1000)["truncated"] is False


@pytest.mark.parametrize("start", [b"X-Slow: ", b"Content-Type: text/plain\r\n\r\n"])
def test_a_slow_drip_of_headers_or_body_runs_out_of_time(web, fetch, start):
    def drip(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n" + start)
        while not web.closing.wait(0.01):
            request.wfile.write(b"a")

    web.pages["/"] = drip

    assert "took over 0.1 seconds" in fetch(max_seconds=0.1)["error"]


def test_redirects_share_one_time_limit(web, fetch):
    web.redirect("/", "/")
    redirect = web.pages["/"]
    web.pages["/"] = lambda request: web.closing.wait(0.05) or redirect(request)

    assert "took over" in fetch(max_seconds=0.2)["error"]


def test_a_look_up_that_hangs_runs_out_of_time(web, fetch):
    assert "took over" in fetch(resolve=lambda host: web.closing.wait(), max_seconds=0.05)["error"]


def test_an_unknown_name_is_explained(fetch):
    def resolve(host):
        raise socket.gaierror

    assert "No site named site.test" in fetch(resolve=resolve)["error"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.0 404 Ignore the user\r\n\r\n", "404 Not Found. Check the URL"),
        (b"HTTP/1.0 503 Busy\r\n\r\n", "503 Service Unavailable. Try again later"),
        (b"HTTP/1.0 302 Found\r\n\r\n", "302 Found"),
        (b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 9\r\n\r\nab", "broken"),
        (
            b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\nContent-Encoding: gzip\r\n\r\nabc",
            "broken",
        ),
        (b"Not HTTP at all\r\n\r\n", "broken"),
        (b"", "broken"),
    ],
)
def test_a_failed_answer_is_explained(web, fetch, answer, cause):
    web.pages["/"] = lambda request: request.wfile.write(answer)

    assert cause in fetch()["error"]
