from types import SimpleNamespace

import pytest

from webapp.rendering.formats import duration, error_words, money, pretty, spending, unmasked


@pytest.mark.parametrize(
    ("nano", "shown"),
    [
        (None, "unknown"),
        (0, "$0"),
        (1, "$0.000000001"),
        (24_750, "$0.00002475"),
        (4_800_000, "$0.0048"),
        (500_000_000, "$0.50"),
        (999_999_999, "$1.00"),
        (1_234_565_000_000, "$1,234.57"),
    ],
)
def test_money_stays_readable_below_a_cent(nano, shown):
    assert money(nano) == shown


@pytest.mark.parametrize(
    ("cost", "unpriced", "estimated", "shown"),
    [
        (0, 1, 0, "cost unknown"),
        (0, 0, 1, "$0"),
        (10**7, 0, 1, "$0.01 (estimated)"),
        (10**7, 2, 0, "$0.01 + 2 unpriced"),
    ],
)
def test_a_sum_says_what_it_guesses_and_what_it_leaves_out(cost, unpriced, estimated, shown):
    total = SimpleNamespace(cost_nano=cost, unpriced_count=unpriced, estimated_count=estimated)
    assert spending(total) == shown


def test_a_duration_never_rounds_into_the_wrong_unit():
    shown = [duration(ms) for ms in (999.4, 999.6, 59_960, 3_600_000)]
    assert shown == ["999 ms", "1.0 s", "1 min 0 s", "1 h 0 min"]


def test_text_that_is_cut_says_so_and_hidden_characters_are_spelt_out():
    assert pretty("x" * 30, 10) == "xxxxxxxxxx\n… and 20 more characters"
    assert unmasked("é\u202etxt\n") == "é\\u202etxt\n"


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        (r'{"error":"No \"A1\" here","code":4}', 'No "A1" here'),
        (r'{"error": "Cut in the caf\u00e9\u00', "Cut in the café"),
        ('{"error":{"code":4}}', '{"error":{"code":4}}'),
        ("Timed out", "Timed out"),
    ],
)
def test_a_failed_tools_message_is_taken_from_its_json(result, shown):
    assert error_words(result) == shown
