import html
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webapp.rendering.live_markdown import LiveMarkdown, difference
from webapp.rendering.markdown import as_typed, markdown


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(str(markup))
        self.close()

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    "text",
    [
        "Lunch is $12 and dinner is $30.",
        "It costs $5-$10, or 5$/10$ abroad.",
        "From $1,200 to US$1,500.",
        "Either $5k/$8k or ($3) and ($4).",
        "Set $HOME/$USER and $PATH:$PWD.",
        "Swap <token> for  your key & go",
        "About ~5 to ~6 minutes",
        "a<b and c>d",
        "Between $5k and $10k; 5$ or 6$",
        "价格是$5，另一个是$十",
        "$_GET['a'].$name and $HOME$USER",
        "3~5일 또는 6~7일",
        "2*3*4 is 24",
        "Use the <br> tag",
        "[^1]: a footnote",
        "[1]: https://x.test/~ann",
    ],
)
def test_prices_brackets_and_spaces_stay_as_written(text):
    assert Parsed(markdown(text)).text == text


def test_maths_becomes_mathml_except_in_code():
    for source in ("$x^2$", r"\(x^2\)", "$$x^2$$", "\\[\nx^2\n\\]", "```math\nx^2\n```"):
        assert "<msup><mi>x</mi><mn>2</mn></msup>" in markdown(source)
    assert Parsed(markdown("`$a$`\n\n```sh\necho $a$ <b>\n```")).text == "$a$shecho $a$ <b>\n"
    assert Parsed(markdown(r"$\frac{1}{$")).text.startswith(r"\frac{1}{")


@pytest.mark.parametrize("start", ["<think>\nHm\n</think>", "<script>", "<!-- a", "<div>", "<?php"])
def test_markdown_goes_on_after_a_line_that_begins_with_html(start):
    rendered = markdown(f"{start}\n**bold**")
    assert Parsed(rendered).text == f"{start}\nbold" and "<strong>" in rendered


def test_a_cell_breaks_its_lines_and_keeps_the_bars_in_its_code():
    rendered = markdown("| a | b |\n|-|-|\n| x<br>y<BR/>`<br>` `int|None` | last |")
    assert "x<br>y<br><code>&lt;br&gt;</code> <code>int|None</code></td><td>last" in rendered


def test_a_formula_may_span_lines_and_line_up_its_columns():
    for opening, closing in (("$$", "$$"), (r"\[", r"\]")):
        assert Parsed(markdown(f"{opening}\na\n=\nb\n+ c\n{closing}")).text == "a=b+c"
    aligned = markdown(r"$$\begin{aligned}a&=b\\c&=d\end{aligned}$$")
    assert Parsed(aligned).text == "a=bc=d" and aligned.count("<mtr>") == 2
    assert markdown("the $n$th, $2x$, $5$个 and $x_i$s").count("<math") == 4


def test_an_address_ends_where_the_chinese_sentence_goes_on():
    parsed = Parsed(markdown("访问https://x.test/~a。然后 <https://y.test>"))
    assert [a["href"] for tag, a in parsed.tags if tag == "a"] == [
        "https://x.test/~a",
        "https://y.test",
    ]
    assert parsed.text == "访问https://x.test/~a。然后 https://y.test"


def test_a_reference_is_a_link_and_its_definition_and_bare_numbers_stay():
    sources = '[1]: https://x.test/~a_b "Guide"\n[Flask]: https://y.test\n[2]: javascript:x'
    parsed = Parsed(markdown(f"[The guide][1], [flask][], a[1], so [1][2] [no][2]\n{sources}"))
    assert parsed.text == f"The guide, flask, a[1], so [1][2] [no][2]\n{sources}"
    links = [a["href"] for tag, a in parsed.tags if tag == "a"]
    assert links == ["https://x.test/~a_b", "https://y.test"] * 2


ODD = ["\n", " ", "~", "2*3", "<b>", "[a]: b", "$$\n", "- x\n", "| `a|b` ", "http://x.test/。"]
ODD += ["\n[1]: http://x.test/", "[1]"]


@given(st.lists(st.sampled_from(ODD), max_size=12).map("".join))
def test_code_keeps_every_character_that_is_shielded_in_prose(code):
    assert Parsed(markdown(f"```\n{code}\n```")).text == f"{code}\n"


def test_bold_works_beside_chinese_punctuation():
    assert "<strong>注意：</strong>请先备份" in markdown("**注意：**请先备份")


def test_code_is_highlighted_and_can_be_copied():
    rendered = markdown("```Python\ndef f(): pass\n```")
    assert '<span class="t-keyword">def</span>' in rendered and 'data-copy="code"' in rendered


PIECES = st.sampled_from(
    [
        *("\n", "\n\n", " ", "word ", "**b** ", "`c` ", "$x$ ", "$$", "> ", "| a | b |\n|-|-|\n"),
        *("<img src=//x.test/a>", "<script>", "![a](//x.test/p.png)", "[![a][r]](//x.test)"),
        *(
            "\n[r]: //x.test/r.png\n",
            "\n[r]: https://x.test/r.png\n",
            "![a][r]",
            "[a](javascript:alert(1))",
            "[a](data:image/png,x)",
        ),
        *(r"$\text{<img src=x>}$", r"$\href{//x.test}{a}$", r"$\style{color:red}{a}$", '"', "'"),
        *('![a" onerror="x](//x.test "t")', "```", '```"><img\n', "- [x] ", "<//x.test>", "&lt;"),
    ]
)
SAFE_TAGS = {"p", "ul", "ol", "li", "strong", "em", "code", "pre", "div", "span", "a", "blockquote"}
SAFE_TAGS |= {
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
    "button",
    "svg",
    "use",
    "input",
    "br",
    "hr",
}


@given(st.lists(PIECES, max_size=12).map("".join))
def test_no_text_becomes_a_script_a_style_or_a_request(text):
    for tag, attributes in Parsed(markdown(text) + as_typed(text)).tags:
        assert tag in SAFE_TAGS or tag[0] in "mh"
        assert not {"src", "style", "onerror"} & attributes.keys()
        assert attributes.get("href", "/").startswith(("/", "http", "#i-copy"))


BLOCKS = st.sampled_from(
    [
        *("A paragraph\nof two lines.", "# Title", "- a\n- b", "- loose", "1. one", "2. two"),
        *("   more of that item", "```\ncode\n\n- not a list\n```", "~~~~\n```\n\nx\n~~~~"),
        *("- ```\n  in\n\n  list\n  ```", "> quote", "| a |\n|---|\n| 1 |", "$$\nx\n$$", "---"),
        *("    indented\n\n    code", "東京 🙂", "Text\n- then a list"),
        *("<script>", "[a][1]", "[1]: //x.test", "1. a\n  ```\nb\n\nc\n  ```", "- a\n  - b"),
        *("1. a\n   - b\n     ```\n     c\n\n     d\n     ```", "-", "10. ten", "```"),
    ]
)


@given(st.lists(BLOCKS, max_size=8).map("\n\n".join), st.data())
def test_a_streamed_reply_looks_like_the_stored_one_however_it_is_split(text, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=10)))
    live, finished = LiveMarkdown(), ""
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        finished += str(live.add(text[start:end]))
        loaded = LiveMarkdown()
        assert (loaded.add(text[:end]), loaded.open_html) == (finished, live.open_html)
    assert finished + str(live.open_html) == markdown(text)


def test_a_growing_code_block_keeps_every_character():
    code = "".join(f"x{n} = '<{n}>'\n" for n in range(100))
    for end in range(1, len(code), 97):
        shown = Parsed(markdown(f"```py\n{code[:end]}", growing=True)).text
        assert shown.rstrip("\n") == f"py{code[:end]}".rstrip("\n")


@given(st.text(), st.text(), st.sampled_from(["", "🙂" * 2000]))
def test_a_difference_rebuilds_the_html_in_a_browsers_units(old, new, start):
    keep, rest = difference(start + old, start + new)
    assert (start + old).encode("utf-16-le")[: keep * 2].decode("utf-16-le") + rest == start + new
    assert len(rest) <= len(new)


def test_a_persons_message_keeps_its_symbols_and_sets_only_code_apart():
    rendered = as_typed("مرحبا\n\n*a* __b__\n```py\nx < 1\n```")
    assert rendered.count('<p dir="auto">') == 2 and "*a* __b__" in rendered
    assert 'dir="ltr"' in rendered and "x < " in html.unescape(rendered)
    assert "```py and words" in as_typed("```py and words\nx\n```")
