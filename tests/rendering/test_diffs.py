import html
import re

from hypothesis import given
from hypothesis import strategies as st

from webapp.rendering.diffs import marked_changes

TEXTS = st.lists(st.text("ab <&é", max_size=12), max_size=6).map("\n".join)


@given(TEXTS, TEXTS)
def test_both_texts_can_be_read_back_from_their_diff(old, new):
    marked = str(marked_changes(old, new))
    for text, drop, keep in ((old, "ins", "del"), (new, "del", "ins")):
        rest = re.sub(f"<{drop}>.*?</{drop}>|</?{keep}>", "", marked, flags=re.S)
        assert "<" not in rest and html.unescape(rest) == f"{text}\n"


def test_a_rewritten_phrase_is_marked_whole_and_long_unchanged_stretches_are_left_out():
    same = "".join(f"Rule {n}\n" for n in range(50))
    marked = marked_changes(f"{same}Be very brief.", f"{same}Be quite thorough.")
    assert "44 lines are the same" in marked
    assert marked.endswith("Be <del>very brief</del><ins>quite thorough</ins>.\n")


def test_two_long_and_unrelated_texts_are_marked_as_wholes():
    old, new = ("\n".join(f"{word} {n % 7}" for n in range(50_000)) for word in "ab")
    assert marked_changes(old, new).count("<del>") == 1
