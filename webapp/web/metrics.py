"""`/metrics` for Prometheus. It exists only when a token is set, and opens to nothing else."""

import hmac
import itertools
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from flask import Blueprint, Response, abort

from webapp.reports.metrics import BUCKETS, Counts, read_counts, unfinished_turns
from webapp.storage.columns import NANO
from webapp.web.access import public
from webapp.web.api.gate import bearer_token
from webapp.web.extensions import runtime

bp = Blueprint("metrics", __name__)
# By the name of the stored sum: the metric's name, its labels, and what it counts.
_COUNTERS = {
    "turns": ("turns", "agent status", "Turns that have ended."),
    "generations": ("generations", "agent model status", "Calls to a model that have ended."),
    "tokens": ("tokens", "agent model kind", "Input includes cached, and output reasoning."),
    "cost_nano": ("cost_usd", "agent model", "Dollars spent on calls that have a price."),
    "unpriced": ("unpriced_generations", "model", "Calls that had no price."),
    "tool_calls": ("tool_calls", "tool status", "Tool calls that have ended."),
}
_HISTOGRAMS = {
    "turn_ms": ("turn_duration_seconds", "agent", "From a turn's start to its end."),
    "first_token_ms": ("first_token_seconds", "model", "From a call's start to its first token."),
}


def _families(counts: Counts) -> Iterator[Any]:
    from prometheus_client import metrics_core as core

    for stored, (name, labels, meaning) in _COUNTERS.items():
        counter = core.CounterMetricFamily(f"glassdesk_{name}", meaning, labels=labels.split())
        for values, total in counts.series(stored):
            counter.add_metric(values, total / NANO if stored == "cost_nano" else total)
        yield counter
    edges = [*(str(float(limit)) for limit in BUCKETS), "+Inf"]
    for stored, (name, label, meaning) in _HISTOGRAMS.items():
        histogram = core.HistogramMetricFamily(f"glassdesk_{name}", meaning, labels=[label])
        buckets: dict[str, list[int]] = defaultdict(lambda: [0] * len(edges))
        for (value, place), count in counts.series(f"{stored}_buckets"):
            buckets[value][int(place)] = count
        for (value,), ms in counts.series(stored):
            rising = zip(edges, itertools.accumulate(buckets[value]), strict=True)
            histogram.add_metric([value], list(rising), ms / 1000)
        yield histogram
    meaning = "Turns that have not ended."
    gauge = core.GaugeMetricFamily("glassdesk_unfinished_turns", meaning, labels=["status"])
    for status, count in unfinished_turns():
        gauge.add_metric([status], count)
    yield gauge


@bp.get("/metrics")
@public
def metrics() -> Response:
    token = runtime().settings.metrics_token or abort(404)
    if not hmac.compare_digest(bearer_token().encode(), token.strip().encode()) or token.isspace():
        problem = "Send GLASSDESK_METRICS_TOKEN as `Authorization: Bearer TOKEN`.\n"
        return Response(problem, 401, {"WWW-Authenticate": "Bearer"}, mimetype="text/plain")
    from prometheus_client import generate_latest

    collector: Any = SimpleNamespace(collect=lambda: _families(read_counts()))
    return Response(
        generate_latest(collector), content_type="text/plain; version=0.0.4; charset=utf-8"
    )
