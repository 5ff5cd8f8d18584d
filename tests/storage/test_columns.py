from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.storage import AgentRun, LedgerEntry

ANY_TEXT = st.text(st.characters() | st.sampled_from("\0\ud83d\ude00"))


@settings(max_examples=40)
@given(text=ANY_TEXT)
def test_any_text_is_stored_with_only_its_unstorable_characters_changed(database, text):
    run = AgentRun.create("Any", input_prompt=text, input_params={"text": text})

    def ordinary(text):
        return [c for c in text if c not in "\0\ufffd" and not "\ud800" <= c <= "\udfff"]

    for stored in (run.input_prompt, run.input_params["text"]):
        stored.encode()
        remaining = iter(stored)
        assert all(character in remaining for character in ordinary(text))
        assert len(stored) <= len(text)
        assert "\0" not in stored
    assert AgentRun.select().where(id=run.id, input_prompt=text).count() == 1


def test_a_time_comes_back_in_utc_to_the_microsecond(database):
    kathmandu = timezone(timedelta(hours=5, minutes=45))

    run = AgentRun.create("Any", started_at=datetime(2030, 3, 2, 0, 5, 0, 999_999, kathmandu))

    assert run.started_at.isoformat() == "2030-03-01T18:20:00.999999+00:00"
    assert run.created_at.tzinfo is UTC


def test_money_and_rates_keep_every_digit(database):
    words = dict.fromkeys(("trace_id", "agent", "provider", "model", "purpose", "status"), "")
    rate = Decimal("0.0123456789012345678901")
    entry = LedgerEntry(turn_id=1, run_id=1, cost_source="computed", input_rate=rate, **words)
    entry.cost_nano = 9_007_199_254_740_993

    stored = LedgerEntry.find(entry.save().id)

    assert (stored.input_rate, stored.cost) == (rate, Decimal("9007199.254740993"))
