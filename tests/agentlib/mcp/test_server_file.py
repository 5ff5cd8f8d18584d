import json
import os

import pytest

from tests.agentlib.mcp.servers import agent_with, eventually, is_running, names, write_servers
from webapp.agentlib import check_servers, mcp_server, mcp_servers

pytestmark = pytest.mark.once
FORMS = {
    "Claude Code": '{"mcpServers": {"shop": {"type": "http", "url": "ADDRESS"}}}',
    "Cursor": '{"mcpServers": {"shop": {"url": "${env:SHOP_URL}"}}}',
    "VS Code": """// Ours.
        {"inputs": [{"id": "shop-url", "type": "promptString"}],
         "servers": {/* The shop. */ "shop": {"type": "http", "url": "${input:shop-url}",},},}""",
    "VS Code's settings": '{"editor.tabSize": 2, "mcp": {"servers": {"shop": {"url": "ADDRESS"}}}}',
    "Cline": '{"mcpServers": {"shop": {"type": "streamableHttp", "url": "ADDRESS"}}}',
    "Windsurf": '{"mcpServers": {"shop": {"serverUrl": "${SHOP_URL}", "disabled": false}}}',
    "Gemini": '{"mcpServers": {"shop": {"httpUrl": "${UNSET:-ADDRESS}"}}}',
    "typed by hand": '{"MCPServers": {"shop": {"Type": "Streamable-HTTP", "Url": " ADDRESS "}}}',
}


def test_files_from_other_clients_give_the_same_server(shop, server_file):
    os.environ["SHOP_URL"] = shop.url
    agent, found = agent_with(servers=mcp_servers(tools=["search"])), {}
    server_file.parent.mkdir()

    for client, text in FORMS.items():
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            server_file.write_text(text.replace("ADDRESS", shop.url), encoding)
            found[client, encoding] = names(agent())

    assert found == {key: ["shop__search"] for key in found}


def test_a_program_gets_the_arguments_and_variables_in_the_file(start_shop, turn, tmp_path):
    settings = start_shop("stdio").settings
    settings["args"] += [8080, "${workspaceFolder}${/}notes", "$HOME"]
    env = {"COLOUR": "${env:OUR_COLOUR}", "SIZE": "${OUR_SIZE:-large}", "DEBUG": True}
    write_servers(
        tmp_path / "project/.vscode/mcp.json", {"shop": settings | {"env": env, "envFile": ".env"}}
    )
    (tmp_path / "project/.env").write_text("COLOUR=red\nSHAPE=round\n")
    os.environ["OUR_COLOUR"] = "blue"
    agent = agent_with(servers=mcp_servers(tmp_path / "project/.vscode/mcp.json"))

    seen = json.loads(turn(agent(), "shop__environment").results[0])

    assert [seen[name] for name in (*env, "SHAPE")] == ["blue", "large", "true", "round"]
    assert seen["argv"][-3:] == ["8080", str(tmp_path / "project/notes"), "$HOME"]
    assert seen["cwd"] == str(tmp_path / "project")


def test_an_edit_counts_in_the_next_turn_and_ends_the_old_program(start_shop, turn, server_file):
    old, new, kept = start_shop("stdio", "old"), start_shop("sse", "new"), start_shop()
    agent = agent_with(servers=mcp_servers())
    write_servers(server_file, {"shop": old.settings, "kept": kept.settings})
    assert turn(agent(), "shop__search").results == ["old ran search"]

    write_servers(server_file, {"shop": {"type": "sse", "url": new.url}, "kept": kept.settings})

    assert turn(agent(), "shop__search").results == ["new ran search"]
    assert kept.notes("list") == ["list"]
    eventually(lambda: not is_running(old.pids[0]))


def test_a_server_taken_by_name_has_its_own_rules_and_credential(shop, turn, server_file):
    listed = {"url": shop.url, "headers": {"X-Team": "blue"}}
    write_servers(server_file, {"bank": listed, "shop": listed, "money": listed})
    agent = agent_with(
        rest=mcp_servers(tools=["search"]),
        money=mcp_server("bank", tools=["whoami"], headers={"Authorization": lambda _: "mine"}),
    )

    done = turn(agent(), "money__whoami")

    assert [name[:18] for name in done.offered] == [
        *("shop__search", "rest_money__search", "money__whoami")
    ]
    assert done.results == ["enim"]
    assert {headers["x-team"] for headers in shop.requests} == {"blue"}


def test_names_from_a_second_file_do_not_change_when_the_first_breaks(shop, server_file):
    for name in ("mcp.json", "team.json"):
        write_servers(server_file.with_name(name), {"shop": shop.settings})
    only = {"tools": ["search"]}
    agent = agent_with(own=mcp_servers(**only), team=mcp_servers("team.json", **only))
    first, second = names(agent())

    server_file.write_text("{")

    assert (first, names(agent())) == ("shop__search", [second])


def test_one_bad_entry_costs_only_that_server(shop, turn, server_file):
    url = {"url": shop.url}
    servers = {
        "good": url | {"includeTools": ["search", "refund"], "excludeTools": ["refund"]},
        "off": {"command": "${UNSET}", "disabled": True},
        "unset": url | {"headers": {"Authorization": "Bearer ${SHOP_KEY}"}},
        "socket": url | {"type": "ws"},
        "empty": {},
        "text": "npx thing",
        "flags": {"command": "npx", "args": "-y thing"},
        "unsure": url | {"disabled": "perhaps"},
        "secrets": {"command": "npx", "envFile": "gone.env"},
    }
    write_servers(server_file, servers)
    agent = agent_with(servers=mcp_servers(), typo=mcp_server("god"))

    assert check_servers(agent) == [
        ("good", True, "1 tool"),
        ("off", True, "disabled in mcp.json"),
        ("unset", False, "the environment variable SHOP_KEY is not set"),
        ("socket", False, "its type is 'ws', and must be stdio, http or sse"),
        ("empty", False, "it needs either a url or a command"),
        ("text", False, "its entry in mcp.json must be an object"),
        ("flags", False, "`args` must be a list"),
        ("unsure", False, "`disabled` must be true or false"),
        ("secrets", False, "its envFile, gone.env, is missing or is not UTF-8 text"),
        ("typo", False, f"mcp.json has no server 'god' (it has {', '.join(servers)})"),
    ]
    done = turn(agent(), "good__search")
    assert (done.results, len(done.notices)) == (["shop ran search"], 8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read (No such file"),
        (b'{\n"mcpServers": {"a": {} "b": {}}}', "is not valid JSON: line 2"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', 'Duplicate key "a"'),
        (b'{"mcpServers": {"a": {}}, "servers": {"a": {}}}', "lists 'a' twice"),
        (b"\n", "is empty"),
        (b'{"mcpServers": []}', 'needs an "mcpServers"'),
        (b'{"a": {"command": "x"}}', 'needs an "mcpServers"'),
        ('{"mcpServers": {"café": {}}}'.encode("cp1252"), "Save it again as UTF-8"),
        (b"[" * 5000, "nested too deeply"),
        (b" " * 200_001, "over the limit of 200,000 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_explained_in_the_turn(content, cause, turn, server_file):
    if content:
        server_file.parent.mkdir()
        server_file.write_bytes(content)

    done = turn(agent_with(servers=mcp_servers())())

    assert done.reply.status == "complete"
    assert cause in done.notices[0]
