"""What a run is likely to cost, if each case goes as it did when it was recorded."""

from collections.abc import Sequence
from dataclasses import dataclass

from webapp.agentlib import ProviderError
from webapp.agentlib.environment import environment
from webapp.agentlib.token_estimates import request_tokens
from webapp.evals.candidates import Candidate
from webapp.evals.errors import EvalError
from webapp.evals.judging import JudgeAgent
from webapp.evals.sets import Case
from webapp.providers.exchange import Request, Usage
from webapp.providers.prices import FREE, Rates
from webapp.providers.text import estimate_tokens
from webapp.storage.columns import now, to_nano
from webapp.storage.own_prices import own_prices

_UNKNOWN_REPLY = 300  # Tokens.
_CALL = 30
_VERDICT = 80


@dataclass(frozen=True, slots=True)
class Share:
    model: str
    calls: int
    tokens: int
    cost_nano: int | None  # None if the model has no price.


@dataclass(frozen=True, slots=True)
class Estimate:
    turns: Share
    judging: Share | None

    @property
    def cost_nano(self) -> int | None:
        costs = [share.cost_nano for share in (self.turns, self.judging) if share]
        return None if None in costs else sum(filter(None, costs))


def estimate(cases: Sequence[Case], candidate: Candidate, judge_model: str) -> Estimate:
    """Raises `EvalError` if a model that it needs is not set up."""
    turns, verdicts = [], []
    for case in cases:
        asked = request_tokens(Request(case.messages(), candidate.instructions, candidate.tools))
        results = sum(estimate_tokens(call.text) + _CALL for call in case.tool_results)
        reply = estimate_tokens(case.reply) or _UNKNOWN_REPLY
        reply = min(reply, candidate.options.max_tokens or reply)
        if case.tool_results:
            turns.append(Usage(asked, _CALL * len(case.tool_results)))
        turns.append(Usage(asked + results, reply))
        read = estimate_tokens(JudgeAgent.instructions + case.question) + results + reply
        rubrics = (check.rubric for check in case.checks if check.rubric)
        verdicts += [Usage(read + estimate_tokens(rubric), _VERDICT) for rubric in rubrics]
    judging = _share(judge_model, verdicts) if verdicts else None
    return Estimate(_share(candidate.models[0], turns), judging)


def _share(name: str, calls: Sequence[Usage]) -> Share:
    catalog, at = environment.catalog, now()
    try:
        model = None if catalog.embedded(name) else catalog.find(name)  # Finding would start it.
    except ProviderError as error:
        raise EvalError(str(error)) from None
    fixed: Rates | None = own_prices().get(model.name) if model else FREE
    priced = [(fixed or (model and model.rates(usage, at)), usage) for usage in calls]
    costs = [to_nano(rates.cost(usage)) for rates, usage in priced if rates]
    cost = sum(costs) if len(costs) == len(calls) else None
    return Share(name, len(calls), sum(usage.total_tokens for usage in calls), cost)
