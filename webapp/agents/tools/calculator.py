"""The calculator: exact where it can be, and quick whatever it is asked."""

import ast
import decimal
import math
import operator
import threading
from decimal import Decimal
from fractions import Fraction
from typing import Any

from simpleeval import InvalidExpression, SimpleEval

from . import arithmetic
from .arithmetic import MAX_DIGITS, CalculationError, Number, approximate, checked, settled
from .notation import to_python

MAX_LENGTH = 2000
# What a double holds, so what every JSON reader keeps.
SHOWN_DIGITS = 15
MAX_JSON_INTEGER = 2**53 - 1
MAX_EXACT_DECIMALS = 40

MALFORMED = "The expression is not complete arithmetic. Write one formula, such as (2 + 3) * 4."
OPERATORS: dict[type[ast.AST], arithmetic.Operation] = {
    ast.Add: arithmetic.add,
    ast.Sub: lambda a, b: arithmetic.add(a, -b),
    ast.Mult: arithmetic.multiply,
    ast.Div: arithmetic.divide,
    ast.FloorDiv: lambda a, b: Fraction(math.floor(settled(arithmetic.divide(a, b)))),
    ast.Mod: arithmetic.modulo,
    ast.Pow: arithmetic.power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
COMPARISONS = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class _Evaluator(SimpleEval):  # type: ignore[misc]
    """Every node it accepts gives a number within the limits: no strings, lists or attributes."""

    def __init__(self) -> None:
        super().__init__(OPERATORS, functions={}, names=arithmetic.CONSTANTS)
        self.nodes = {
            ast.Name: self._eval_name,
            ast.UnaryOp: self._eval_unaryop,
            ast.Constant: self._number,
            ast.BinOp: self._chain,
            ast.Call: self._call,
            ast.Subscript: self._postfix,
        }

    def answer(self, source: str) -> Number | bool:
        tree = ast.parse(source, mode="eval").body
        if not isinstance(tree, ast.Compare):
            value: Number = self.eval(source, tree)
            return value
        sides = [self.eval(source, side) for side in (tree.left, *tree.comparators)]
        return all(
            COMPARISONS[type(sign)](arithmetic.add(left, -right), 0)
            for sign, left, right in zip(tree.ops, sides, sides[1:], strict=False)
        )

    def _number(self, node: ast.Constant) -> Number:
        text = str(node.value)
        if text.startswith(("0x", "0b", "0o")):
            return checked(int(text, 0))
        if abs(int(text.partition("e")[2] or 0)) > MAX_DIGITS:
            raise OverflowError
        return checked(Fraction(text))

    def _chain(self, node: ast.expr) -> Number:
        # A long sum is a tree as deep as it has terms, so walk it without recursion.
        steps = []
        while isinstance(node, ast.BinOp):
            steps.append(node)
            node = node.left
        value: Number = self._eval(node)
        for step in reversed(steps):
            _refuse_added_percentage(step, value)
            value = checked(OPERATORS[type(step.op)](value, self._eval(step.right)))
        return value

    def _call(self, node: ast.Call) -> Number:
        name = getattr(node.func, "id", "")
        arguments = node.args
        if len(arguments) == 1 and isinstance(arguments[0], ast.List | ast.Tuple):
            arguments = arguments[0].elts
        if name not in arithmetic.FUNCTIONS or not arguments or node.keywords:
            raise CalculationError(MALFORMED)
        values = [self._eval(argument) for argument in arguments]
        try:
            return checked(arithmetic.FUNCTIONS[name](*values))
        except TypeError:
            wanted = "one argument" if name in arithmetic.ONE_ARGUMENT else "two arguments"
            raise CalculationError(f"{name} takes {wanted}, not {len(values)}.") from None

    def _postfix(self, node: ast.Subscript) -> Number:
        value = self._eval(node.value)
        if _is_percentage(node):
            return checked(arithmetic.divide(value, Fraction(100)))
        return checked(arithmetic.FUNCTIONS[ast.unparse(node.slice)](value))


def _is_percentage(node: ast.expr) -> bool:
    while isinstance(node, ast.UnaryOp):
        node = node.operand
    return isinstance(node, ast.Subscript) and ast.unparse(node.slice) == "percent"


def _refuse_added_percentage(step: ast.BinOp, left: Number) -> None:
    """200 + 10% is 220 at a till and 200.1 in a spreadsheet."""
    if isinstance(step.op, ast.Add | ast.Sub) and _is_percentage(step.right) and left != 1:
        earlier = step.left
        while isinstance(earlier, ast.BinOp) and isinstance(earlier.op, ast.Add | ast.Sub):
            earlier = earlier.left
        if not _is_percentage(earlier):
            raise CalculationError(
                "Adding or subtracting a percentage is ambiguous. "
                "Write 200 * (1 + 10%) for 10% more, or 200 * (1 - 10%) for 10% less."
            )


# simpleeval's constructor swaps the warning filters, which is not safe across threads. So there is
# one evaluator, used in turn.
_evaluator = _Evaluator()
_turn = threading.Lock()


def calculate(expression: str) -> dict[str, Any]:
    """Give `{"expression", "result"}`, or `{"error"}`.

    The result is a number, or a string of digits when a JSON reader would round that number, or
    true or false for a comparison.
    """
    if len(expression) > MAX_LENGTH:
        return {"error": f"The expression is over {MAX_LENGTH:,} characters. Work it out in parts."}
    try:
        source = to_python(expression)
        with _turn, decimal.localcontext(arithmetic.CONTEXT):
            return {"expression": expression, "result": _shown(_evaluator.answer(source))}
    except CalculationError as error:
        message = str(error)
    except ZeroDivisionError, decimal.InvalidOperation:
        message = "The expression divides by zero, so it has no value."
    except OverflowError, decimal.Overflow, decimal.Underflow:
        message = f"A number would need over {MAX_DIGITS:,} digits. Try its logarithm instead."
    except RecursionError, MemoryError:
        message = "The expression is nested too deeply. Work it out in parts."
    except SyntaxError, ValueError, InvalidExpression:
        message = MALFORMED
    return {"error": message}


def _shown(value: Number | bool) -> bool | int | float | str:
    if isinstance(value, bool):
        return value
    if isinstance(value, Fraction) and value.denominator == 1:
        return int(value) if abs(value) <= MAX_JSON_INTEGER else str(value)
    if isinstance(value, Fraction) and 10**MAX_EXACT_DECIMALS % value.denominator == 0:
        digits = MAX_DIGITS + MAX_EXACT_DECIMALS
    elif 10**11 <= arithmetic.magnitude(value) < arithmetic.MAX_APPROXIMATE:
        digits = approximate(value).adjusted() + 5  # A large amount keeps its cents.
    else:
        digits = SHOWN_DIGITS
    context = decimal.Context(prec=digits)
    shown = context.divide(*value.as_integer_ratio()).normalize(context)
    if shown == int(shown) and abs(shown) < arithmetic.MAX_APPROXIMATE:
        return _shown(Fraction(shown))
    if abs(shown) <= MAX_JSON_INTEGER and Decimal(repr(float(shown))) == shown:
        return float(shown)
    return f"{shown:g}"
