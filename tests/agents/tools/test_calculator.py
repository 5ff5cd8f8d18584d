import json
import math
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webapp.agents.tools.arithmetic import FUNCTIONS
from webapp.agents.tools.calculator import calculate

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

ANSWERS = {
    "0.1 + 0.2": 0.3,
    "19.99 * 3": 59.97,
    "1/3": 0.333333333333333,
    "1/3 * 3": 1,
    "2^53 - 1": 9007199254740991,
    "2^53 + 1": "9007199254740993",
    "-2^64": "-18446744073709551616",
    "12345678901234567.89 + 0.01": "12345678901234567.9",
    "10^15 / 3": "333333333333333.3333",
    "10^40 / 3": "3.33333333333333e+39",
    "1e-400 * 2": "2e-400",
    "2 * 3^2": 18,
    "2^3^2": 512,
    "2^-2": 0.25,
    "6 × 7 − 8 ÷ 2": 38,
    "3 x 4": 12,
    "10x5": 50,
    "5² + √16 + 10⁻¹": 29.1,
    "2π": 6.28318530717959,
    "2(3 + 4)": 14,
    " 2 +\n2 = ": 4,
    "0xFF + 007": 262,
    "$1,234.50 * 2": 2469,
    "(1,000,000 + 1_000) / 2": 500500,
    "sqrt(1,024)": 32,
    "max(1,2,30)": 30,
    "gcd(12,180)": 12,
    "round(3.14159,2)": 3.14,
    "15% of 80": 12,
    "15 percent of 80": 12,
    "80 * 15% + 1": 13,
    "200 * (1 + 10%)": 220,
    "10% + 5% - 3%": 0.12,
    "10 % 3": 1,
    "10%3": 1,
    "10 mod 4": 2,
    "0.3 % 0.1": 0,
    "7 // 2": 3,
    "5! / (1 + 2)!": 20,
    "round(2.675, 2)": 2.68,
    "round(-2.5)": -3,
    "round(1250, ndigits=-2)": 1300,
    "Math.SQRT(2)": 1.4142135623731,
    "sqrt(2)^2 - 2": 0,
    "sqrt((10^40 + 1)^2)": str(10**40 + 1),
    "(-8)^(1/3)": -2,
    "floor(log(1000, 10))": 3,
    "ln(e^3) + log2(8)": 6,
    "ln(1 + 1e-70)": 1e-70,
    "sin(pi)": 0,
    "cos(90°)": 0,
    "sin(30 degrees)": 0.5,
    "degrees(acos(-1))": 180,
    "comb(52, 5)": 2598960,
    "comb(10^20, 10^20 - 1)": str(10**20),
    "factorial(1000)": str(math.factorial(1000)),
    "sum([1, 2, 3]) + avg(1, 2) + median(9, 1, 3)": 10.5,
    "round(1000 * (1 + 0.05/365)^(365 * 30), 2)": 4481.23,
    "(1 + 1/10^12)^(10^12)": 2.71828182845769,
    "9.11 > 9.9": False,
    "0.1 + 0.2 == 0.3": True,
    "+".join("1" * 1000): 1000,
}
REFUSALS = {
    "": "one formula",
    "2 +": "one formula",
    "(2": "one formula",
    "1, 2": "one formula",
    "[1] * 10^9": "one formula",
    "sqrt()": "one formula",
    "sqrt(1, 2)": "one argument",
    "sqrt 4": "brackets",
    "1,5 + 1": "commas",
    "0,125": "commas",
    "1.234,56": "commas",
    "max(1,200, 3)": "commas",
    "sum([1,200])": "commas",
    "1.000.000": "one piece",
    "1 000": "one piece",
    "6/2(1 + 2)": "operator is missing",
    "200 + 10%": "ambiguous",
    "10 % -3": "ambiguous",
    "15% 200": "ambiguous",
    "15%(200)": "ambiguous",
    "100 / 10% of 50": "brackets",
    "log(100)": "log10",
    "5!!": "not supported",
    "2x + 3": "'x'",
    "$5 + €5": "Currencies",
    "2024-12-25 - 2024-10-11": "Dates",
    "1/0": "zero",
    "0^-1": "zero",
    "log(5, 1)": "zero",
    "ln(0)": "above zero",
    "sqrt(-1)": "not a real number",
    "tan(90°)": "undefined",
    "asin(2)": "-1 to 1",
    "2.5!": "whole number",
    "floor(pi * 10^100) % 10": "last digits",
    "round(pi, 100)": "not known",
    "'a' * 10^9": "not understood",
    "__import__('os')": "not understood",
    "pi.real": "not understood",
    "9**9**9": "4,000 digits",
    "0.5^(10^9)": "4,000 digits",
    "2^(10^3999)": "too large",
    "10^3999 * 10": "4,000 digits",
    "1e999999999": "4,000 digits",
    "exp(10^9)": "4,000 digits",
    "factorial(10**9)": "4,000 digits",
    "comb(10^9, 10^8)": "4,000 digits",
    "round(1, 10^9)": "4,000 digits",
    "(" * 51 + "1" + ")" * 51: "50 deep",
    "-" * 1999 + "1": "too deeply",
    "1+" * 1000 + "1": "2,000 characters",
}


@pytest.mark.parametrize("expression", ANSWERS, ids=lambda text: text[:30])
def test_arithmetic_as_people_type_it_gets_the_right_answer(expression):
    answer = calculate(expression)

    assert answer == {"expression": expression, "result": ANSWERS[expression]}
    assert type(answer["result"]) is type(ANSWERS[expression])


@pytest.mark.parametrize("expression", REFUSALS, ids=lambda text: text[:30])
def test_what_is_ambiguous_undefined_or_too_large_is_refused_with_its_cause(expression):
    assert REFUSALS[expression] in calculate(expression)["error"]


@seeded
@given(*[st.decimals(-(10**20), 10**20, places=2)] * 3)
def test_amounts_stay_exact_through_a_reader_that_knows_only_doubles(a, b, c):
    sent = json.dumps(calculate(f"{a:,} * {b:,} - {c:,}"))

    result = json.loads(sent, parse_int=float)["result"]

    assert Fraction(Decimal(str(result))) == Fraction(a) * Fraction(b) - Fraction(c)


@seeded
@given(
    st.sampled_from(["sin", "cos", "tan", "atan", "asin", "acos", "sinh", "cosh", "tanh", "exp"]),
    st.integers(-6400, 6400),
)
def test_functions_agree_with_the_math_module(name, steps):
    x = steps / (8192 if name in ("asin", "acos") else 64)

    result = calculate(f"{name}({x})")["result"]

    assert float(result) == pytest.approx(getattr(math, name)(x), rel=1e-13, abs=0)


PIECES = [
    *"+-*/^%!°(),[]<=.x√² ",
    *(f"{name}(" for name in FUNCTIONS),
    *["0", "1", "2.5", "1,000", "1e3999", "1e-3999", "pi", "e", " of ", " mod "] * 4,
]


@settings(seeded, max_examples=400)
@given(st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_text_gets_a_result_or_an_error_in_strict_json(text):
    text += ")" * (text.count("(") - text.count(")"))

    answer = json.loads(json.dumps(calculate(text), allow_nan=False))

    assert set(answer) in ({"expression", "result"}, {"error"})


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(calculate, [f"round(sqrt({n})^2)" for n in range(200)])

    assert [answer["result"] for answer in answers] == list(range(200))
