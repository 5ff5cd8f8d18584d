import pytest

from webapp.evals.checks import Check, typed_check
from webapp.evals.outcomes import Outcome, Step

TOOLS = [{"name": "find", "parameters": {"properties": {"id": {}, "page": {"default": 1}}}}]
CALLED = [Step(tool="find", arguments={"id": "A1", "exact": True})]
TOTAL = {"type": "object", "required": ["total"], "properties": {"id": {"pattern": "^A"}}}


def verdict(check, text="", **outcome):
    return Check.model_validate(check).verdict(Outcome("complete", text, **outcome), TOOLS, None)


@pytest.mark.parametrize(
    ("check", "text", "passed"),
    [
        ({"contains": "has SHIPPED"}, "It has\nshipped.", True),
        ({"contains": "café"}, "cafe\u0301", True),
        ({"contains": 42}, "It is 41.", False),
        ({"not_contains": "sorry"}, "Sorry!", False),
        ({"not_contains": "sorry"}, "Here.", True),
        ({"matches": r"^A\d+$"}, "A12\n", True),
        ({"matches": r"^A\d+$"}, "a12", False),
        ({"matches": "(a+)+$"}, "a" * 100_000 + "!", False),
        ({"schema": TOTAL}, '```json\n{"total": 1, "id": "A1"}\n```', True),
        ({"schema": TOTAL}, '{"total": 1, "id": "B1"}', False),
        ({"schema": TOTAL}, '{"total": NaN}', False),
        ({"schema": TOTAL}, "The total is 1.", False),
        ({"schema": {"pattern": "(a+)+$"}}, f'"{"a" * 1000}!"', False),
        ({"schema": {"pattern": r"^[\u00e0-\u00ff]\\u0041$"}}, r'"é\\u0041"', True),
        ({"schema": {"$ref": "#"}}, "1", None),
        ({"schema": {"$ref": "#/$defs/none"}}, "1", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_checks_on_the_reply(check, text, passed):
    assert verdict(check, text).passed is passed


def test_references_that_multiply_are_given_up_on(monkeypatch):
    monkeypatch.setattr("webapp.agentlib.patterns.MAX_SCHEMA_STEPS", 1000)
    levels = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(40)}
    found = verdict({"schema": {"$ref": "#/$defs/n0", "$defs": {**levels, "n40": {}}}}, "1")
    assert found.passed is None and "too many steps" in found.reason


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        ({"calls": "find"}, ""),
        ({"calls": "find", "arguments": {"id": "A1", "page": 1.0}}, ""),
        ({"calls": "find", "arguments": {"exact": 1}}, 'called with {"id": "A1"'),
        ({"calls": "refund"}, "no such tool"),
    ],
)
def test_a_call_needs_only_the_arguments_that_are_named(check, reason):
    found = verdict(check, steps=CALLED)
    assert found.passed is (not reason) and reason in found.reason
    assert not verdict(check).passed


def test_a_cost_must_be_known_and_under_the_limit():
    check = {"cost_under": "$0.01"}
    assert verdict(check, cost_nano=9_999_999).passed is True
    assert verdict(check, cost_nano=10_000_000).passed is False
    assert verdict(check, unpriced_count=1).passed is None


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ({"contains": " "}, "check nothing"),
        ({"schema": {}}, "check nothing"),
        ({"contains": "a", "rubric": "b"}, "is one of"),
        ({"contains": "a", "arguments": {"b": 1}}, "Only `calls`"),
        ({"matches": "a(?=b)"}, "look-around"),
        ({"matches": "(a{1000}){1000}"}, "cannot be used"),
        ({"cost_under": "0,05"}, "with a point"),
        ({"cost_under": 0}, "above zero"),
        ({"schema": {"type": "thing"}}, "not a JSON Schema"),
        ({"schema": {"$ref": "other.json"}}, r"\$defs/NAME"),
        ({"schema": {"items": {"patternProperties": {"a": {}}}}}, "patternProperties"),
    ],
)
def test_a_check_that_cannot_work_is_refused(check, words):
    with pytest.raises(ValueError, match=words):
        Check.model_validate(check)


@pytest.mark.parametrize(
    "written",
    [{"calls": "find", "arguments": {"id": "é"}}, {"schema": TOTAL}, {"cost_under": 0.00001}],
)
def test_a_check_survives_its_form(written):
    check = Check.model_validate(written)
    assert Check.model_validate(typed_check(check.kind, check.typed)).stored() == written
