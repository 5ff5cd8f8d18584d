import html
import re
from datetime import UTC, datetime

from tests.support.chats import add_messages, make_chat
from tests.support.web import HX


def search(client, query):
    response = client.get("/search", query_string={"q": query}, headers=HX)
    assert response.status_code == 200
    return response.text


def links(page, kind="result"):
    return [html.unescape(url) for url in re.findall(rf'class="{kind}[^"]*" href="([^"]+)"', page)]


def test_matches_are_marked_as_they_were_written_and_stay_text(client, alice):
    make_chat(alice, "filler " * 900 + "<b>Straße</b> 我去北京了 Cafe\u0301s", title="Trip")

    page = search(client, "strasse 北京 CAFE")

    assert (
        "&lt;b&gt;<mark>Straße</mark>&lt;/b&gt; 我去<mark>北京</mark>了 <mark>Cafés</mark>" in page
    )
    assert page.count("filler") < 10
    assert "<mark>Trip</mark>" in search(client, "tri\0")


def test_titles_and_tags_find_chats_and_a_tag_narrows_the_text(client, alice):
    work = make_chat(alice, "budget", title="Plans", tags=["work", "big ideas"], archived=True)
    code = make_chat(alice, "budget #include", title="Été", tags=["workshop"])
    first, second = f"/chats/{work.id}", f"/chats/{code.id}"

    assert links(search(client, "")) == links(search(client, "#wor")) == [second, first]
    assert links(search(client, "#Work")) == links(search(client, '#"big ideas"')) == [first]
    assert links(search(client, "ete")) == [second]
    assert links(search(client, "#work budget")) == [f"{first}#turn-m{work.leaf_id}"]
    assert links(search(client, "#include")) == [f"{second}#turn-m{code.leaf_id}"]
    assert "#big ideas · 1" in search(client, "")
    assert "Nothing found" in search(client, '*"(')


def test_a_hit_opens_at_its_turn_however_far_back_or_on_another_branch(client, alice):
    chat = make_chat(alice, "oldest", "abandoned", *["more"] * 60)
    again = {"role": "assistant", "content": "retold", "parent_id": chat.messages.first().id}
    add_messages(chat, again, {"role": "user", "content": "on"}, *["more"] * 60)
    ran = client.start_chat("say walrus")
    client.send(ran, "say later")

    for word, beside in {"oldest": "retold", "abandoned": "oldest", "walrus": "Trace"}.items():
        url, _, anchor = links(search(client, word))[-1].partition("#")
        turn = client.get(url).text.partition(f'id="{anchor}"')[2].partition("</article>")[0]
        assert word in turn and beside in turn
    assert "another branch" in search(client, "abandoned")


def test_pages_hold_each_hit_once_newest_first(client, alice):
    chats = [make_chat(alice, "needle", title="haystack") for _ in range(45)]

    for query in ("needle", "haystack"):
        page = search(client, query)
        found = links(page)
        while more := links(page, "button more"):
            found += links(page := client.get(more[0]).text)
        assert [url.partition("#")[0] for url in found] == [f"/chats/{c.id}" for c in chats[::-1]]


def test_dates_are_in_the_browsers_time_zone(client, alice):
    make_chat(alice, title="Late", updated_at=datetime(2026, 3, 5, 2, tzinfo=UTC))
    client.set_cookie("tz", "America/Los_Angeles")
    assert ">4 Mar 2026<" in search(client, "late")


def test_nobody_else_finds_a_chat(alice, client_for, bob, admin):
    make_chat(alice, "secret", title="secret", tags=["secret"])

    for other in (client_for(bob), client_for(admin)):
        for query in ("", "secret", "#secret", f"secret §{alice.id}"):
            assert "secret" not in search(other, query)
    assert client_for(None).get("/search?q=secret").location.startswith("/login")
