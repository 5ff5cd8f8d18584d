"""The calculator's numbers, operators and functions.

A value is a `Fraction` while it is exact. It becomes a 60-digit `Decimal` once it is irrational,
or its denominator outgrows the limit, and far fewer digits than that are ever shown.
"""

import decimal
import math
import operator
import statistics
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

Number = Fraction | Decimal
Operation = Callable[..., Number]

# Just under the 4,300 digits that Python agrees to print.
MAX_DIGITS = 4000
TOO_LARGE: int = 10**MAX_DIGITS
MAX_BITS = TOO_LARGE.bit_length()
CONTEXT = decimal.Context(
    prec=60,
    Emax=MAX_DIGITS - 1,
    Emin=-MAX_DIGITS,
    traps=[decimal.Overflow, decimal.Underflow, decimal.DivisionByZero, decimal.InvalidOperation],
)
# An approximate value's last digits are rounding noise, so only the first 50 decide anything.
TRUSTED = decimal.Context(prec=50)
NOISE = Fraction(1, 10**TRUSTED.prec)
MAX_APPROXIMATE = 10**30

PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494")
CONSTANTS = {"pi": PI, "tau": CONTEXT.multiply(PI, 2), "e": CONTEXT.exp(1)}


class CalculationError(Exception):
    """The cause and what to try, in words for the model."""


def checked(value: Number | int) -> Number:
    if isinstance(value, Decimal):
        return value
    if magnitude(value) >= TOO_LARGE:
        raise OverflowError
    return approximate(value) if value.denominator >= TOO_LARGE else Fraction(value)


def approximate(value: Number | int) -> Decimal:
    numerator, denominator = value.as_integer_ratio()
    return Decimal(numerator) / denominator


def magnitude(value: Number | int) -> Fraction:
    return abs(Fraction(value))


def settled(value: Number) -> Fraction:
    """Drop the noise before a step that would magnify it: floor(sqrt(2)^2) is 2."""
    if isinstance(value, Fraction):
        return value
    if abs(value) >= MAX_APPROXIMATE:
        raise CalculationError(
            "A value is too large for its last digits to be known. "
            "Leave out the rounding, remainder or comparison."
        )
    return Fraction(TRUSTED.plus(value))


def _whole(value: Number) -> int:
    exact = settled(value)
    if exact.denominator != 1:
        raise CalculationError(f"A whole number is needed in place of {approximate(exact):.15g}.")
    return exact.numerator


def _rational(function: Callable[..., Fraction]) -> Operation:
    """An operation whose result is exact when its arguments are."""

    def apply(*values: Number) -> Number:
        result = function(*(Fraction(value) for value in values))
        return approximate(result) if any(isinstance(v, Decimal) for v in values) else result

    return apply


def add(a: Number, b: Number) -> Number:
    total = _rational(operator.add)(a, b)
    if isinstance(total, Decimal) and abs(total) < magnitude(a) * NOISE:
        return Decimal(0)
    return total


def _sum(*values: Number) -> Number:
    total: Number = Fraction(0)
    for value in values:
        total = checked(add(total, value))
    return total


multiply = _rational(operator.mul)
divide = _rational(operator.truediv)


def modulo(a: Number, b: Number) -> Number:
    rest = settled(a) % settled(b)
    return approximate(rest) if isinstance(a, Decimal) or isinstance(b, Decimal) else rest


def power(base: Number, exponent: Number) -> Number:
    if base == 0 and exponent < 0:
        raise ZeroDivisionError
    if exponent == 0:
        return Fraction(1)
    if base < 0:
        ratio = settled(exponent)
        if ratio.denominator % 2 == 0:
            raise CalculationError("An even root of a negative number is not a real number.")
        size = power(-base, exponent)
        return -size if ratio.numerator % 2 else size
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        root = _exact_root(base, exponent.denominator)
        if root is not None and _is_affordable(root, exponent.numerator):
            return root**exponent.numerator
    if magnitude(exponent) >= MAX_APPROXIMATE:
        # It would magnify the base's rounding into the digits that are shown.
        raise CalculationError("The exponent is too large. Keep it below 1e30.")
    return approximate(base) ** approximate(exponent)


def _is_affordable(base: Fraction, exponent: int) -> bool:
    bits = max(base.numerator, base.denominator).bit_length() - 1
    return bits * abs(exponent) <= MAX_BITS


def _exact_root(value: Fraction, degree: int) -> Fraction | None:
    if degree == 1:
        return value
    top, bottom = (
        math.isqrt(part) if degree == 2 else round(approximate(part) ** (1 / Decimal(degree)))
        for part in value.as_integer_ratio()
    )
    root = Fraction(top, bottom)
    return root if _is_affordable(root, degree) and root**degree == value else None


def _round(value: Number, ndigits: Number = Fraction(0)) -> Number:
    """Halves round away from zero, as on a bill, where Python's go to the even digit."""
    places = _whole(ndigits)
    if abs(places) > MAX_DIGITS:
        raise OverflowError
    exact, scale = settled(value), Fraction(10) ** places
    size = math.floor(abs(exact) * scale + Fraction(1, 2)) / scale
    size = -size if exact < 0 else size
    if isinstance(value, Decimal) and abs(size) * scale >= 10 ** (TRUSTED.prec - 5):
        raise CalculationError("That many digits are not known. Round to 40 or fewer.")
    return size


def _ln(value: Number) -> Decimal:
    if value <= 0:
        raise CalculationError("A logarithm needs a number above zero.")
    # So near 1, rounding the value would lose the answer, and ln(1 + x) is x.
    return approximate(value - 1) if magnitude(value - 1) < 1e-30 else approximate(value).ln()


def _log(value: Number, base: Number | None = None) -> Number:
    if base is None:
        raise CalculationError("log(x) is ambiguous. Use ln(x), log10(x) or log(x, base).")
    return divide(_ln(value), _ln(base))


def _count(function: Callable[[int, int], int], n: Number, k: Number) -> Fraction:
    total, chosen = _whole(n), _whole(k)
    if total < 0 or chosen < 0:
        raise CalculationError("factorial, comb and perm need numbers that are not negative.")
    if chosen > total:
        return Fraction(0)
    factors = min(chosen, total - chosen) if function is math.comb else chosen
    # Past this bound the result is certainly too large, and below it the work is brief.
    if factors * total.bit_length() > 8 * MAX_BITS:
        raise OverflowError
    return Fraction(function(total, chosen))


def _lcm(*values: Number) -> Number:
    result: Number = Fraction(1)
    for value in values:
        result = checked(math.lcm(_whole(result), _whole(value)))
    return result


def _sin(angle: Number) -> Decimal:
    if magnitude(angle) >= MAX_APPROXIMATE:
        raise CalculationError("The angle is too large. Keep it below 1e30.")
    term = total = x = approximate(angle).remainder_near(CONSTANTS["tau"])
    if abs(x) < NOISE:
        return x if x == approximate(angle) else Decimal(0)
    for n in range(3, 80, 2):
        term *= -x * x / (n * (n - 1))
        total += term
    return Decimal(0) if abs(total) < NOISE * magnitude(angle) else total


def _cos(angle: Number) -> Decimal:
    return _sin(add(angle, PI / 2))


def _tan(angle: Number) -> Decimal:
    if not (cosine := _cos(angle)):
        raise CalculationError("tan is undefined at that angle.")
    return _sin(angle) / cosine


def _atan2(rise: Number, run: Number) -> Decimal:
    y, x = approximate(rise), approximate(run)
    if not (scale := max(abs(x), abs(y))):
        raise CalculationError("atan2(0, 0) is undefined.")
    angle = Decimal(math.atan2(y / scale, x / scale))
    for _ in range(2):  # Each step triples the float's 15 correct digits.
        sine, cosine = _sin(angle), _cos(angle)
        angle += (y * cosine - x * sine) / (x * cosine + y * sine)
    return angle


def _other_side(value: Number) -> Number:
    if magnitude(value) > 1:
        raise CalculationError("asin and acos need a number from -1 to 1.")
    return _sqrt(add(Fraction(1), -multiply(value, value)))


def _sqrt(value: Number) -> Number:
    return power(value, Fraction(1, 2))


def _exp(value: Number) -> Decimal:
    return approximate(value).exp()


def _sinh(value: Number) -> Decimal:
    # Near zero the two exponentials cancel, and sinh(x) is x to every digit shown.
    return approximate(value) if magnitude(value) < 1e-20 else (_exp(value) - _exp(-value)) / 2


def _cosh(value: Number) -> Decimal:
    return (_exp(value) + _exp(-value)) / 2


def _mean(first: Number, *rest: Number) -> Number:
    return divide(_sum(first, *rest), Fraction(1 + len(rest)))


ONE_ARGUMENT: dict[str, Operation] = {
    "abs": lambda x: abs(x),
    "sqrt": _sqrt,
    "cbrt": lambda x: power(x, Fraction(1, 3)),
    "exp": _exp,
    "ln": _ln,
    "log10": lambda x: _log(x, Fraction(10)),
    "log2": lambda x: _log(x, Fraction(2)),
    "floor": lambda x: Fraction(math.floor(settled(x))),
    "ceil": lambda x: Fraction(math.ceil(settled(x))),
    "trunc": lambda x: Fraction(math.trunc(settled(x))),
    "factorial": lambda n: _count(math.perm, n, n),
    "sin": _sin,
    "cos": _cos,
    "tan": _tan,
    "asin": lambda x: _atan2(x, _other_side(x)),
    "acos": lambda x: _atan2(_other_side(x), x),
    "atan": lambda x: _atan2(x, Fraction(1)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": lambda x: _sinh(x) / _cosh(x) if abs(x) < 100 else Decimal(1 if x > 0 else -1),
    "radians": lambda x: multiply(x, PI / 180),
    "degrees": lambda x: multiply(x, 180 / PI),
}
TWO_ARGUMENTS: dict[str, Operation] = {
    "round": _round,
    "log": _log,
    "pow": power,
    "mod": modulo,
    "atan2": _atan2,
    "comb": lambda n, k: _count(math.comb, n, k),
    "perm": lambda n, k: _count(math.perm, n, k),
}
ANY_ARGUMENTS: dict[str, Operation] = {
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": _sum,
    "mean": _mean,
    "median": _rational(lambda *values: statistics.median(values)),
    "hypot": lambda *values: _sqrt(_sum(*(multiply(v, v) for v in values))),
    "gcd": lambda *values: Fraction(math.gcd(*map(_whole, values))),
    "lcm": _lcm,
}
FUNCTIONS = ONE_ARGUMENT | TWO_ARGUMENTS | ANY_ARGUMENTS
