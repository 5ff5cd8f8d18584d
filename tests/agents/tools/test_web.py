import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from webapp.agents.tools import web as web_tool
from webapp.agents.tools.web import fetch_page

STORY = "The harbour reopened on Monday after the storm, and the ferries are running again. " * 4
FRENCH = "Le café coûte 3 € à Besançon, où l’été est très agréable."


def test_an_article_comes_back_without_the_furniture_around_it(web, fetch):
    web.serve(
        "/",
        f"""<title> Harbour &amp;\n town </title><script>track()</script>
        <nav><a href="/a">Sections</a></nav><article><h1>Reopened</h1><p>{STORY}</p></article>
        <footer>Imprint</footer>""",
    )

    assert fetch() == {
        "url": "http://site.test/",
        "title": "Harbour & town",
        "text": f"# Reopened\n\n{STORY.strip()}",
        "truncated": False,
    }


@pytest.mark.parametrize(
    ("page", "parts"),
    [
        ("Hi", ["Hi"]),
        ("<p>Hi</p>", ["Hi"]),
        ("<?xml version='1.0' encoding='utf-8'?><html><body>Hi</body></html>", ["Hi"]),
        ("<font>" * 200 + "Never closed", ["Never closed"]),
        ("<p @click=x a:b=c>From <o:p>Word</o:p></p></html><p>Late</p>", ["From Word", "Late"]),
        ("<svg><title>Icon</title><path/></svg><p>After</p>", ["After"]),
        ("<p " + " ".join(f"a{n}=1" for n in range(100_000)) + ">Busy", ["Busy"]),
        ("<ul><li>Eggs<li>Milk</ul>", ["Eggs", "Milk"]),
        ("<table><tr><th>Tea<th>Price<tr><td>Green<td>4</table>", ["| Green | 4 |"]),
        ("<nav><a href='/a'>Only a menu</a></nav>", ["Only a menu"]),
        ("<form><label>Your name</label></form>", ["Your name"]),
        ("<p>a&#1;b\x00c &#xFFFF; end</p>", ["end"]),
        (f"<p>{STORY}<table><tr><td>Google<td>5<tr><td>Apple<td>6</table>", ["| Google | 5 |"]),
        (f"<p>{STORY}</p><p>Was <del>10</del> 8</p>", ["~~10~~ 8"]),
        (
            f"<p>{STORY}</p><ul>{''.join(f'<li><a href=/{n}>Story {n}</a>' for n in range(60))}",
            ["Story 0", "Story 59"],
        ),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_short_pages_lists_and_tables_keep_their_text(web, fetch, page, parts):
    web.serve("/", page)

    text = fetch()["text"]

    assert [part for part in parts if part not in text] == []


@pytest.mark.parametrize("page", ["", " ", "<!-- -->", "<div id=app></div><script>go()</script>"])
def test_a_page_without_text_says_so(web, fetch, page):
    web.serve("/", page)

    assert "no text" in fetch()["error"]


@pytest.mark.parametrize("kind", ["text/plain", "Application/JSON", "application/ld+json; v=1"])
def test_text_and_json_pass_through(web, fetch, kind):
    body = '{"tag": "<b>é</b>",\n  "n": 1}'
    web.serve("/", body, kind)

    assert fetch() == {"url": "http://site.test/", "title": "", "text": body, "truncated": False}


@pytest.mark.parametrize("kind", ["application/pdf", "image/png", None])
def test_other_types_are_refused_by_name(web, fetch, kind):
    web.serve("/", b"\x00\x01", kind)

    assert (kind or "no stated type") in fetch()["error"]


@pytest.mark.parametrize(
    ("text", "encoding", "header", "start"),
    [
        (FRENCH, "utf-8", "", ""),
        (FRENCH, "utf-8-sig", "; charset=latin-1", ""),
        (FRENCH, "utf-16", "", ""),
        (FRENCH, "cp1252", "", ""),
        (FRENCH, "cp1252", "; charset=ISO-8859-1", ""),
        (FRENCH, "utf-8", "; charset=nonsense", ""),
        ("Привет", "koi8-r", "; charset=koi8-r", "<meta charset=utf-8>"),
        ("東京の天気", "shift_jis", "", "<meta charset=Shift_JIS>"),
    ],
)
def test_a_page_is_decoded_as_a_browser_would(web, fetch, text, encoding, header, start):
    web.serve("/", f"{start}<p>{text}</p>".encode(encoding), f"text/html{header}")

    assert fetch()["text"] == text


@pytest.mark.parametrize(
    "rest",
    [
        "".join(f"<p>{n}. {STORY}</p>" for n in range(100)),
        "<p>" + "word " * 100_000,
        "<br>" * 20_000 + "unread",
        "<table>" + "<tr><td colspan=1000 rowspan=1000>x" * 300,
        "<table>" + "<tr><td>x" * 500 + "<tr><td colspan=100>wide",
        "<div>" * 300 + "unread",
    ],
    ids=["long", "one paragraph", "many elements", "huge spans", "padded rows", "deep"],
)
def test_a_page_past_a_limit_gives_its_start_and_says_so(web, fetch, rest):
    web.serve("/", f"<p>The start.</p>{rest}")

    page = fetch()

    assert page["text"].startswith("The start.")
    assert len(page["text"]) <= 20_000
    assert page["truncated"]


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        (" <http://site.test/a#part> ", "http://site.test/a"),
        ("HTTP://Site.Test/a", "http://site.test/a"),
        ("http://bücher.test/a b", "http://xn--bcher-kva.test/a%20b"),
    ],
)
def test_a_url_is_read_as_it_was_meant(web, fetch, typed, read):
    web.serve("/a", "Found")
    web.serve("/a%20b", "Found")

    assert fetch(typed)["url"] == read


def test_progress_is_told_on_the_callers_thread(web):
    web.redirect("/", "http://other.test/end")
    web.serve("/end", "Done")
    told = []

    fetch_page(
        "http://site.test/",
        lambda line: told.append((line, threading.get_ident())),
        http=web.client(),
    )

    lines = ["Connecting to site.test", "Redirected to other.test", "Reading 1 KB"]
    assert told == [(line, threading.get_ident()) for line in lines]


def test_an_exception_from_progress_ends_the_fetch(web):
    def stop(line):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        fetch_page("http://site.test/", stop, http=web.client())
    assert web.requests == []


def test_the_default_client_can_be_replaced(web, monkeypatch):
    monkeypatch.setattr(web_tool, "default_http", web.client)
    web.serve("/", "Hello there")

    assert fetch_page("http://site.test/", max_characters=5)["text"] == "Hello"


def test_threads_get_their_own_pages_even_with_a_loop_running(web, fetch):
    for n in range(8):
        web.serve(f"/{n}", f"<p>Page {n}</p>")

    async def read(n):
        return fetch(f"http://site.test/{n}")["text"]

    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda n: asyncio.run(read(n)), range(8)))

    assert texts == [f"Page {n}" for n in range(8)]
