import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.evals import case
from webapp.evals.errors import EvalError
from webapp.evals.recordings import ToolResult
from webapp.evals.set_files import read_set, write_set
from webapp.providers.text import dump_json

FILE = """\
name: Café orders
agent: shop
cases:
  - name: Status
    history:
      - user: Hi
      - assistant: no
    question: |
      Where is
      A1?
    tool_results:
      - tool: find_order
        arguments: {number: A1}
        result: {status: shipped, on: 2026-01-02}
    checks:
      - contains: shipped
"""
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=30)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, line_end):
    read = read_set(FILE.replace("\n", line_end).encode(encoding), "set.yaml")
    (only,) = read.cases
    assert read.name == "Café orders"
    assert [m["content"] for m in only.messages()] == ["Hi", "no", "Where is\nA1?\n"]
    assert only.tool_results[0].text == '{"status":"shipped","on":"2026-01-02"}'


@settings(max_examples=60)
@given(
    texts,
    st.dictionaries(texts, values, max_size=2),
    texts | values.map(lambda v: dump_json(v).decode()),
)
def test_what_is_exported_is_imported_unchanged(text, arguments, result):
    call = ToolResult.of("find", arguments, result)
    history = [{"user": text}, {"assistant": text, "calls": [call]}]
    saved = case(
        {"contains": f"x{text}"}, question=f"{text}?", history=history, tool_results=[call]
    )
    (read,) = read_set(write_set("Orders", "shop", [saved]).encode(), "set.yaml").cases
    assert read.columns() == saved.columns()
    assert read.messages() == saved.messages() and read.tool_results[0].text == result


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("contains:", "Contians:", "Line 16: 'Contians' is not a key. Write `contains`."),
        ("contains: shipped", "contains: 1.50", "Line 16: cases[0].checks[0].contains is 1.5."),
        ("contains: shipped", "matches: '('", "Line 16: This pattern cannot be used"),
        ("      - contains: shipped\n", "", "Line 4: A case needs 1 to 50 checks."),
        ("agent: shop\n", "", "agent is missing"),
        ("      - assistant", "        assistant", "Line 6: A message has one of"),
        ("    checks", "\tchecks", "Line 15: This is not valid YAML"),
        ("user: Hi", "{user: Hi, images: ['https://x.test/a.png']}", "data:image/"),
        ("Status", "[" * 100, "A test set may nest 40 levels"),
        (FILE, "", "A test set is a mapping"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    with pytest.raises(EvalError) as refusal:
        read_set(FILE.replace(old, new).encode(), "set.yaml")
    assert message in str(refusal.value)


def test_json_with_escaped_emoji_is_read():
    written = case(question="Why 🙂, and not \\ud83d\\ude42?")
    data = json.dumps({"agent": "shop", "cases": [written.stored()]}, indent="\t").encode()
    assert read_set(data, "set.json").cases == [written]


def test_aliases_cannot_make_a_small_file_vast():
    levels = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
    with pytest.raises(EvalError, match="each use of an alias"):
        read_set(f"a0: &a0 {'x' * 1000}\n{levels}{FILE}".encode(), "set.yaml")
