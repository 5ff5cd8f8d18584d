"""The turns that the text filter finds: by words in a message, a trace id, or a tool's name."""

import re
from typing import TYPE_CHECKING

from sqlalchemy import select

from webapp.reports.dashboard.conditions import ledger, runs, runs_using, spans
from webapp.reports.packed.sources import MESSAGES, RUNS
from webapp.reports.search import matching_messages
from webapp.storage.columns import MAX_ID

if TYPE_CHECKING:
    from webapp.reports.packed.columns import Numbers, Reader

_TRACE_ID = re.compile("[0-9a-f]{32}")


def matching_turns(reader: Reader, text: str, first: int) -> Numbers:
    """The answer is complete only for the turn with the id `first`, and those after it."""
    import numpy as np

    later, messages = reader.columns(RUNS, "id", first), reader.columns(MESSAGES, "run", first)
    asked = later["question"]
    since = np.concatenate([messages["id"][:1], asked[asked > 0]]).astype(int).min(initial=MAX_ID)
    hits = matching_messages(text).subquery().c[0]
    (said,) = reader.numbers(select(hits).where(hits >= int(since)))
    (used,) = reader.numbers(runs_using(text).where(spans.run_id >= first))
    (traced,) = reader.numbers(select(runs.id).filter_by(trace_id=text))
    # The ledger still knows a deleted chat's traces, but has no index of them.
    if _TRACE_ID.fullmatch(text) and not len(traced):
        (traced,) = reader.numbers(select(ledger.turn_id).filter_by(trace_id=text))
    found = np.concatenate([messages["run"].compress(np.isin(messages["id"], said)), used, traced])
    # A turn that answers a question again did not write that question.
    hit = np.isin(later["id"], found) | np.isin(asked, said)
    return np.concatenate([later["turn"].compress(hit), traced])
