import re

import httpx2
import pytest

from tests.support.api import asking, bearer
from tests.support.server import Served
from webapp.storage import User, accounts

pytestmark = pytest.mark.once
URL = "/v1/chat/completions"


def routes(app):
    for rule in app.url_map.iter_rules():
        if rule.rule.startswith("/v1") and rule.rule != "/v1/openapi.json":
            yield "POST" if "POST" in rule.methods else "GET", re.sub("<.*?>", "1", rule.rule)


def test_no_route_opens_to_a_cookie_or_a_wrong_key(app, client_for, admin):
    signed_in, asked = client_for(admin), list(routes(app))
    assert len(asked) > 10
    for method, path in asked:
        for headers in ({}, {"Authorization": "Bearer gd_nope"}, {"Authorization": "Bearer é"}):
            response = signed_in.open(path, method=method, headers=headers, json=asking())
            assert (response.status_code, response.json["error"]["code"]) == (
                401,
                "invalid_api_key",
            )


def test_a_key_opens_no_page(api):
    assert api.get("/keys").location.startswith("/login")


def test_a_key_acts_for_its_owner_whatever_cookie_comes_with_it(api, client, bob):
    api.post(URL, json=asking())

    assert client.get("/v1/traces", headers=bearer(bob)).json["data"] == []


def test_a_key_is_dead_while_its_owner_is_disabled(api, alice, admin):
    accounts.disable(admin, alice)
    assert api.get("/v1/models").status_code == 401

    accounts.enable(admin, alice)
    assert api.get("/v1/models").status_code == 200


def test_an_agent_that_is_not_for_someone_is_not_a_model_of_theirs(
    app, api, api_for, bob, monkeypatch
):
    registry = app.extensions["runtime"].registry
    every = registry.available_to(None)
    monkeypatch.setattr(registry, "available_to", lambda u: {} if u.id == bob.id else every)

    assert api.get("/v1/models/shop").status_code == 200
    assert api_for(bob).get("/v1/models").json["data"] == []
    assert api_for(bob).get("/v1/models/shop").status_code == 404
    assert api_for(bob).post(URL, json=asking()).status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/responses", 404),
        ("GET", "/v1", 404),
        ("GET", URL, 405),
        ("PUT", "/v1/costs", 405),
    ],
)
def test_a_wrong_route_is_told_so_in_json(api, method, path, status):
    response = api.open(path, method=method)

    assert (response.status_code, response.json["error"]["type"]) == (
        status,
        "invalid_request_error",
    )


def test_a_body_over_the_limit_is_refused(app, api):
    app.config["MAX_CONTENT_LENGTH"] = 2**20

    response = api.post(URL, json=asking("x" * 2**20))

    assert (response.status_code, response.json["error"]["message"]) == (
        413,
        "A request can hold 1 MB.",
    )


def test_the_rate_limit_is_each_persons_over_all_their_keys(app, api, api_for, alice, bob):
    app.extensions["runtime"].settings.api_requests_per_minute = 2
    assert [api.get("/v1/models").status_code for _ in range(2)] == [200, 200]

    refused = api_for(alice).get("/v1/models")

    assert (refused.status_code, refused.json["error"]["code"]) == (429, "rate_limit_exceeded")
    assert 1 <= int(refused.headers["Retry-After"]) <= 60
    assert api_for(bob).get("/v1/models").status_code == 200


def test_only_requests_without_a_valid_key_count_against_their_address(app, api):
    app.extensions["runtime"].settings.max_requests_per_address = 1
    visitor = app.test_client()

    assert [visitor.get("/v1/models").status_code for _ in range(2)] == [401, 429]
    assert api.get("/v1/models").status_code == 200


def test_a_server_that_is_draining_asks_for_a_retry(app, api):
    app.extensions["runtime"].drain(0)

    response = api.post(URL, json=asking())

    assert (response.status_code, response.headers["X-Should-Retry"]) == (503, "true")


def test_open_streams_are_capped_and_leave_threads_for_pages(alice, bob, mock_server, monkeypatch):
    monkeypatch.setenv("GLASSDESK_MAX_SOCKETS", "1")
    monkeypatch.setenv("GLASSDESK_MAX_API_REQUESTS", "70")  # More than the threads kept for pages.
    monkeypatch.setenv("GLASSDESK_MAX_API_REQUESTS_PER_USER", "69")
    body = asking("say Well\nhold on", "assistant", stream=True)
    hers, his, another = (bearer(user) for user in (alice, bob, User.create("carol")))
    with (
        Served() as server,
        httpx2.Client(base_url=server.url, trust_env=False, timeout=30) as http,
    ):

        def start(key):
            return http.send(http.build_request("POST", URL, json=body, headers=key), stream=True)

        streams = [start(hers) for _ in range(69)]
        assert start(hers).status_code == 429
        streams.append(start(his))
        assert {stream.status_code for stream in streams} == {200}
        assert start(another).status_code == 503
        assert http.get("/healthz").status_code == 200

        streams.pop().close()
        assert mock_server.hung_up.wait(10)
        server.process.terminate()
        mock_server.release("on")
        assert all(stream.read().endswith(b"[DONE]\n\n") for stream in streams)
