import time

from webapp.web import request_rate
from webapp.web.assets import asset


def test_a_person_past_the_rate_waits_for_the_next_minute_and_nobody_else_does(
    app, client, client_for, bob, monkeypatch
):
    app.extensions["runtime"].settings.max_requests_per_user = 3
    assert [client.get("/").status_code for _ in range(3)] == [200] * 3

    refusal = client.get("/")

    assert refusal.status_code == 429 and "more than 3 requests in a minute" in refusal.text
    wait = int(refusal.headers["Retry-After"])
    assert 0 < wait <= 60
    assert client.get("/socket.io/?EIO=4&transport=websocket").status_code == 429
    assert client_for(bob).get("/").status_code == 200
    with app.test_request_context():
        style = asset("css/tokens.css")
    assert [client.get(path).status_code for path in ("/healthz", style)] == [200, 200]
    later = type("Clock", (), {"monotonic": lambda: time.monotonic() + wait})
    monkeypatch.setattr(request_rate, "time", later)
    assert client.get("/").status_code == 200


def test_visitors_are_counted_by_address_and_an_ipv6_network_counts_as_one(app, client_for, client):
    app.extensions["runtime"].settings.max_requests_per_address = 1

    def status(address, who=None, path="/login"):
        who = who or client_for(None)
        return who.get(path, environ_base={"REMOTE_ADDR": address}).status_code

    assert [status(a) for a in ("192.0.2.1", "192.0.2.2", "192.0.2.1")] == [200, 200, 429]
    assert [status(a) for a in ("2001:db8::1", "2001:db8:1::1", "2001:db8::2")] == [200, 200, 429]
    assert status("192.0.2.1", path="/no/such/page") == 429
    assert status("192.0.2.1", client, "/") == 200
