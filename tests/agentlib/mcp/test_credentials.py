import json
import logging
import os
import sys

import pytest

from tests.agentlib.mcp.servers import agent_with, names
from tests.agentlib.samples import stored_bytes
from webapp.agentlib import check_servers, mcp_server

pytestmark = pytest.mark.once
TOKEN = "tok-3f9a8b7c6d5e"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"authorization": f" {TOKEN}\n"}, f"Bearer {TOKEN}"),
        ({"authorization": f"Basic {TOKEN}"}, f"Basic {TOKEN}"),
        ({"headers": {"Authorization": lambda agent: f"Key {TOKEN}"}}, f"Key {TOKEN}"),
    ],
)
def test_every_request_carries_the_credential(settings, expected, shop, turn):
    turn(agent_with(shop=mcp_server(url=shop.url, **settings))(), "shop__search")

    assert {headers["authorization"] for headers in shop.requests} == {expected}


@pytest.mark.parametrize("kind", ["stdio", "sessions"])
@pytest.mark.parametrize("shared", [False, True])
def test_lists_and_cached_results_are_kept_apart_by_credential(
    kind, shared, start_shop, turn, alice, bob
):
    shop, tokens = start_shop(kind), {"alice": "admin-1", "bob": "guest-2"}

    def token(agent):
        return tokens[agent.user.name]

    access = {"env": {"SHOP_TOKEN": token}} if kind == "stdio" else {"authorization": token}
    agent = agent_with(shop=mcp_server(**shop.settings, **access, cache=60, shared=shared))

    turns = [turn(agent(user=user), "shop__whoami") for user in (alice, bob, alice)]
    tokens["alice"] = tokens["bob"]
    turns.append(turn(agent(user=alice), "shop__whoami"))

    assert [t.results[0][::-1].split()[-1] for t in turns] == ["admin-1", "guest-2"] * 2
    assert ["shop__audit" in t.offered for t in turns] == [True, False] * 2
    assert [t.finished[0].cached for t in turns] == [False, False, True, shared]


def test_each_user_can_have_a_session_of_their_own(start_shop, turn, alice, bob):
    shop = start_shop("sessions")
    agent = agent_with(shop=mcp_server(url=shop.url, per_user=True))

    for user in (alice, bob, alice):
        assert names(agent(user=user))

    assert len({headers.get("mcp-session-id") for headers in shop.requests} - {None}) == 2
    assert "this agent has no user" in turn(agent()).notices[0]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda agent: None, "it has no `authorization` for this user"),
        (lambda agent: int(TOKEN), "the function given as `authorization` raised ValueError"),
        (
            lambda agent: f"{TOKEN}\nX: y",
            "the authorization header has a line break or a non-ASCII character",
        ),
    ],
)
def test_a_user_without_a_credential_is_not_connected(function, cause, shop, turn, caplog):
    done = turn(agent_with(shop=mcp_server(url=shop.url, authorization=function))())

    assert done.notices == [f"The tools of shop are unavailable: {cause}."]
    assert shop.requests == []
    assert TOKEN not in caplog.text


def test_no_credential_is_shown_logged_or_stored(start_shop, turn, alice, caplog):
    caplog.set_level(logging.DEBUG)
    web, local, locked = start_shop("sessions"), start_shop("stdio"), start_shop()
    locked.refusal = 403
    local.settings["args"] += ["--api-key", f"{TOKEN}-arg", f"db://u:{TOKEN}-password@host/db"]
    noisy = "import os, sys; print(dict(os.environ)); sys.exit('Bad ' + os.environ['ACCESS'])"
    agent = agent_with(
        web=mcp_server(url=f"{web.url}?key={TOKEN}-query", authorization=TOKEN, cache=60),
        local=mcp_server(**local.settings, env={"SHOP_TOKEN": f"{TOKEN}-env"}, cache=60),
        locked=mcp_server(url=f"{locked.url}/{TOKEN}-path".replace("//", f"//me:{TOKEN}@")),
        noisy=mcp_server(command=sys.executable, args=["-c", noisy], env={"ACCESS": TOKEN}),
    )

    done = turn(agent(user=alice), "web__search", "web__reject", "local__environment")

    assert "[hidden] has expired" in done.results[1]["error"]
    assert json.loads(done.results[2])["SHOP_TOKEN"] == "[hidden]"
    assert len(done.notices) == 2
    # The test's own servers log in this process too.
    ours = [r for r in caplog.records if r.threadName in ("event-loop", "MainThread")]
    assert any("Bad [hidden]" in record.getMessage() for record in ours)
    shown = [
        done.events,
        check_servers(agent),
        vars(agent),
        agent().tools,
        agent()._toolbox().by_name,
    ]
    assert TOKEN not in repr(shown) + "".join(map(caplog.handler.format, ours))
    stored = stored_bytes()
    assert b"has expired" in stored
    assert TOKEN.encode() not in stored


def test_a_new_credential_is_not_a_new_version_of_the_agent(shop, turn):
    agents = [agent_with(shop=mcp_server(url=shop.url, authorization=token)) for token in "ab"]

    assert len({turn(agent()).reply.run.version_digest for agent in agents}) == 1


def test_a_program_gets_its_own_settings_and_none_of_our_keys(start_shop, turn, tmp_path):
    os.environ["OPENAI_API_KEY"] = "sk-ours"
    env = {"PORT": 80, "FOLDER": "/srv/shop/files", "PGPASSWORD": "postgres"}
    agent = agent_with(shop=mcp_server(**start_shop("stdio").settings, env=env, cwd="data"))

    seen = json.loads(turn(agent(), "shop__environment").results[0])

    assert not [name for name in seen if name.startswith(("OPENAI", "GLASSDESK"))]
    assert [seen[name] for name in env] == ["80", "/srv/shop/files", "postgres"]
    assert seen["cwd"] == str(tmp_path / "data")
