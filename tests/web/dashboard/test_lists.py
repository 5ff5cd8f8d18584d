import random
from datetime import timedelta

import pytest

from tests.support.chats import make_chat
from tests.support.ledger import MARCH, add_turn, document, table, words, write_turn
from webapp.reports.dashboard import context_listing, paging
from webapp.reports.packed.packing import pack
from webapp.storage import AgentRun
from webapp.storage.statements import update_row

PAGES = ("overview", "costs", "traces", "generations", "contexts", "tools", "tools/calls", "agents")


@pytest.fixture
def many(database, alice):
    """With many ties in every column that sorts."""
    chance = random.Random(1)
    database.write(
        lambda connection: [
            write_turn(
                connection,
                alice,
                MARCH + timedelta(hours=chance.randrange(9)),
                chance.choice([None, 0, 5, 900]),
                took=chance.choice([10, 20, 30]),
                said=chance.choice(["a lamp", "a lamp", "a lamp", "a chair"]),
                used=chance.choice(["weigh", "weigh", "weigh", "measure"]),
            )
            for _ in range(120)
        ]
    )
    list(pack(16))


def walk(client, url, rel="next"):
    """The ids on each page from this one on, and the last page's address."""
    pages = []
    while True:
        page = document(client.get(url))
        pages.append([row[4:] for row in page.xpath("//tbody/tr/@id")])
        if not (links := page.xpath(f"//a[@rel='{rel}']/@href")):
            return pages, url
        url = links[0]


@pytest.mark.parametrize("path", ["traces", "generations", "contexts", "tools/calls"])
def test_pages_hold_each_row_once_in_every_order_and_both_ways(client, many, path):
    headings = document(client.get(f"/{path}")).xpath("//thead//a/@href")
    assert len(headings) >= 2

    for url in (*headings, f"/{path}?sort=-time"):
        pages, last = walk(client, url)

        exported = [row["id"] for row in table(client.get(url.replace("?", ".csv?")))]
        assert [len(page) for page in pages] == [50, 50, 20]
        assert [row for page in pages for row in page] == exported
        assert walk(client, last, "prev")[0] == pages[::-1]


@pytest.mark.parametrize(("agent", "count"), [("shop", 120), ("desk", 0)])
def test_an_agents_tool_calls_are_paged_as_they_are_exported(client, many, agent, count):
    pages, _ = walk(client, f"/tools/calls?agent={agent}")

    exported = [row["id"] for row in table(client.get(f"/tools/calls.csv?agent={agent}"))]
    assert [row for page in pages for row in page] == exported
    assert len(exported) == count


def test_sorting_by_cost_puts_the_costliest_first_and_the_unpriced_last(client, many):
    costs = [row["cost_usd"] for row in table(client.get("/generations.csv?sort=-cost"))]

    assert list(dict.fromkeys(costs)) == ["0.0000009", "0.000000005", "0", ""]


def test_a_new_row_does_not_shift_the_next_page(client, many, alice):
    [link] = document(client.get("/traces")).xpath("//a[@rel='next']/@href")
    before = walk(client, link)[0]

    add_turn(alice, MARCH + timedelta(days=1))

    assert walk(client, link)[0] == before


@pytest.mark.parametrize("path", ["traces", "generations", "contexts", "tools/calls"])
@pytest.mark.parametrize("q", ["lamp", "chair", "weigh"])
def test_a_common_word_finds_what_a_full_search_finds(client, many, monkeypatch, path, q):
    exported = [row["id"] for row in table(client.get(f"/{path}.csv?q={q}"))]
    monkeypatch.setattr(context_listing, "_COMMON", 5)
    monkeypatch.setattr(context_listing, "_TOP_ROWS", (20, 90))
    monkeypatch.setattr(paging, "_NEAR_ROWS", 80)

    pages, _ = walk(client, f"/{path}?q={q}")

    assert 0 < len(exported) < 120
    assert [row for page in pages for row in page] == exported


@pytest.mark.parametrize("spare", [0, 30])
def test_contexts_by_cost_need_not_be_among_the_first(client, database, alice, monkeypatch, spare):
    monkeypatch.setattr(context_listing, "_SPARE", spare)
    costs = [None, *range(39)]
    made = [{"cost": costs[n % 40], "agent": "desk" if n % 4 else "shop"} for n in range(120)]
    database.write(lambda connection: [write_turn(connection, alice, **turn) for turn in made])
    make_chat(alice)  # It has no row in the ledger.

    for query in ("cost", "-cost", "cost&agent=desk", "-cost&agent=desk"):
        pages, last = walk(client, f"/contexts?sort={query}")

        exported = table(client.get(f"/contexts.csv?sort={query}"))
        assert [row for page in pages for row in page] == [row["id"] for row in exported]
        assert len(exported) == (90 if "desk" in query else 121)
        assert walk(client, last, "prev")[0] == pages[::-1]


def test_a_new_answer_to_an_old_question_is_found_by_the_question(client, database, alice):
    add_turn(alice, said="a brass lamp")
    add_turn(alice, said="a chair")
    again, _ = add_turn(alice, MARCH + timedelta(days=9), cost=2000, said="Here it is.")
    database.write(lambda c: update_row(c, AgentRun, again, {"context_id": 1, "question_id": 1}))
    list(pack(1))

    assert "Spend $0.000002 " in words(client.get("/costs?q=lamp&from=2026-03-05"))


@pytest.mark.parametrize("q", ["LAMP", "trace-2", "weigh", '"brass lamp"'])
def test_the_text_filter_takes_words_a_trace_id_or_a_tool(client, alice, q):
    add_turn(alice, said="a chair", used="measure")
    add_turn(alice, said="a brass lamp", used="weigh", cost=2000)

    for path in ("traces", "generations", "contexts", "tools/calls"):
        assert [row["id"] for row in table(client.get(f"/{path}.csv?q={q}"))] == ["2"]
    assert "Spend $0.000002 " in words(client.get(f"/costs?q={q}"))


def test_exports_are_safe_for_spreadsheets(client, alice):
    add_turn(alice, said="=1+1", agent="@shop", cost=1)
    add_turn(alice, said="Zoë, 你好")

    response = client.get("/contexts.csv")

    assert response.is_streamed
    assert response.data.count(b"\xef\xbb\xbf") == 1 and response.data[:3] == b"\xef\xbb\xbf"
    assert [row["title"] for row in table(response)] == ["Zoë, 你好", "'=1+1"]
    last = table(client.get("/generations.csv"))[-1]
    assert (last["agent"], last["cost_usd"]) == ("'@shop", "0.000000001")


def test_chats_go_on_while_an_export_is_open_and_it_stays_as_it_began(client, database, alice):
    database.write(lambda connection: [write_turn(connection, alice) for _ in range(1200)])
    export = client.get("/generations.csv")
    chunks = iter(export.response)
    begun = next(chunks) + next(chunks)

    chats = [client.start_chat("say hi", wait=False) for _ in range(5)]

    assert [client.send(chat, "say again").status for chat in chats] == ["complete"] * 5
    assert (begun + b"".join(chunks)).count(b"\r\n") == 1201
    assert len(table(client.get("/generations.csv"))) == 1210


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("from=03/04/2026", "such as 2026-03-01"),
        ("to=2026-02-30", "such as 2026-03-01"),
        ("from=0001-01-01T00:00", "between the years"),
        ("to=9999-12-31", "between the years"),
        ("from=2026-03-02&to=2026-03-01", "ends before it begins"),
        ("tz=../../etc/passwd", "no time zone"),
        ("range=0d", "must be one of"),
        ("status=fine", "must be one of"),
        ("sort=password", "can be sorted by"),
        ("after=99999999999999999999_1", "first page"),
        ("context=x", "number of a context"),
        ("user=nobody", "no person named"),
        ("q=" + "x" * 501, "at most 500"),
    ],
)
def test_a_filter_that_cannot_be_used_is_refused_with_its_cause(client_for, admin, query, cause):
    response = client_for(admin).get(f"/generations?{query}")

    assert response.status_code == 400
    assert cause in response.text


@pytest.mark.parametrize(
    "query",
    [
        "from=2026/3/1&to=2026.03.01",
        "from=20260301&tz=asia/tokyo",
        "from=2026-03-01T17:00:00+05:30&to=2026-03-01 12:01",
        "status=Complete&user= ALICE &agent=&model=gpt-4o-mini",
    ],
)
def test_filters_are_read_as_people_type_them(client, alice, query):
    add_turn(alice)
    add_turn(alice, MARCH - timedelta(days=2), status="failed")

    assert [row["id"] for row in table(client.get(f"/generations.csv?{query}"))] == ["1"]


@pytest.mark.parametrize("path", PAGES)
def test_odd_text_in_a_filter_or_a_row_stays_text(client, alice, path):
    odd = "\"><script>x</script>%_'\\ NEAR(*"
    add_turn(alice, said=odd, agent=odd, model=f"a/{odd}", used=odd, tool=odd)

    client.set_cookie("tz", "Nowhere/Else")

    for name in ("q", "agent", "model", "tool", "unknown"):
        response = client.get(f"/{path}", query_string={name: odd + "\0", "range": "all"})
        assert response.status_code == 200
        assert "<script>x" not in response.text


@pytest.mark.parametrize("path", PAGES[:-1])
def test_an_empty_page_says_what_to_do_next(client, path):
    assert document(client.get(f"/{path}")).xpath("//*[@class='empty']//a")
    assert "clear the filters" in words(client.get(f"/{path}?q=nothing"))
