from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.agents.tools.page_text import read_html

TAGS = ["p", "div", "table", "tr", "td", "ul", "li", "b", "a", "pre", "h1", "body", "html", "o:p"]
PIECES = [
    *(form.format(tag) for tag in TAGS for form in ("<{}>", "</{}>")),
    *("<td colspan=x rowspan=3>", "<ol start=²>", "<a href=&#1;>", "&#1;", "&#xD800;", "<!-- -->"),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(*[st.lists(st.sampled_from(PIECES), max_size=12).map("".join)] * 2)
def test_a_pages_only_words_survive_any_tag_soup(before, after):
    page = read_html(f"{before}Harbour news{after}")

    assert "Harbour news" in page.text
    assert not page.truncated
