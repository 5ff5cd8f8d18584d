"""Rewrites arithmetic as people type it into a Python expression, or says why it is ambiguous.

Numbers come out quoted, so that the parser never rounds one to a float. The postfix signs come
out as subscripts (`'15'[percent]`), which bind as tightly as they do.
"""

import re

from .arithmetic import CONSTANTS, FUNCTIONS, ONE_ARGUMENT, CalculationError

MAX_NESTING = 50

SIGNS = str.maketrans(
    {"π": " pi ", "≤": "<=", "≥": ">=", "≠": "!=", "^": "**"}
    | dict.fromkeys("×·⋅∗", "*")
    | dict.fromkeys("÷∕⁄", "/")
    | dict.fromkeys("−–", "-")
)
SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
CURRENCIES = "$€£¥₹"
ALIASES = {
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "average": "mean",
    "avg": "mean",
    "int": "trunc",
    "deg": "°",
}
POSTFIX = {"!": "[factorial]", "°": "[radians]", "%": "[percent]"}
OPERATORS = {"+", "-", "*", "/", "//", "**", "<", "<=", ">", ">=", "==", "!=", ","}
TOKEN = re.compile(
    r"0x[0-9a-f]+|0b[01]+|0o[0-7]+"
    r"|(?:\d+(?:[,_]\d+)*\.?\d*|\.\d+)(?:,\d+\.?\d*)*(?:e[+-]?\d+)?"
    r"|x(?=\d)|[a-z]\w*|\*\*|//|[<>=!]=|\S",
    re.ASCII,
)
GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
MAYBE_GROUPED = re.compile(r"(?<![\d.])\d{1,3},\d{3}(?!\d)")
# A remainder or a percentage: 10 % -3, 10%-3, 15% 200 and 15%(200), but not 10%-3% or 10% - 3.
UNCLEAR_PERCENT = re.compile(r"% ?-(?! )(?![\d.]+%)| % -|% \+(?! )|\d%(\(| [\d.(])")
NEED_A_SECOND_ARGUMENT = {"pow", "mod", "atan2", "comb", "perm", "gcd", "lcm"}


def to_python(expression: str) -> str:
    tokens = TOKEN.findall(_plain(expression))
    out: list[str] = []
    brackets: list[str] = []  # For each open bracket, the function it belongs to, if any.
    after_value = False
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        token = ALIASES.get(token, token)
        if after_value and token in ("mod", "of"):
            out.append("%" if token == "mod" else _of(out))
        elif after_value and token == "x" and _starts_value(after):
            out.append("*")
        elif after_value and token == "%" and _starts_value(after):
            out.append("%")
        elif after_value and token == "degrees":
            out.append(POSTFIX["°"])
        elif after_value and token in POSTFIX:
            if out[-1] == POSTFIX[token]:
                raise CalculationError(f"{token * 2} is not supported. Use brackets.")
            out.append(POSTFIX[token])
        elif token in OPERATORS:
            out.append(token)
        elif token in (")", "]"):
            out.append(token)
            del brackets[-1:]
        elif _starts_value(token):
            if after_value:
                out.append(_implied_product(out, before, token))
            if token in ("(", "["):
                is_list = bool(brackets) and (token == "[" or before == "(")
                brackets.append(brackets[-1] if is_list else ALIASES.get(before, before))
                if len(brackets) > MAX_NESTING:
                    raise CalculationError(f"Brackets may nest {MAX_NESTING} deep at most.")
            elif token in FUNCTIONS and after != "(":
                raise CalculationError(f"{token} needs brackets, as in {token}(2).")
            inside = brackets[-1] if brackets else ""
            out.append(_numbers(token, inside, before + after) if _is_number(token) else token)
        else:
            raise CalculationError(
                f"{token[:30]!r} is not understood. Use only numbers, + - * / ^ ( ), pi, e and "
                f"these functions: {', '.join(FUNCTIONS)}."
            )
        after_value = out[-1][-1] in "')]" or out[-1] in CONSTANTS
    return " ".join(out)


def _plain(expression: str) -> str:
    text = " ".join(expression.lower().translate(SIGNS).split()).strip("`").rstrip("=? ")
    text = re.sub(r" ?per ?cent\b", "%", text)
    if sum(sign in text for sign in CURRENCIES) > 1:
        raise CalculationError("Currencies are mixed. Convert them to one with an exchange rate.")
    if re.search(r"\b\d{4}-(0[1-9]|1[0-2])-[0-3]\d\b", text):
        raise CalculationError("Dates are not supported. To subtract, put spaces around each -.")
    if UNCLEAR_PERCENT.search(text):
        raise CalculationError(
            "That % is ambiguous. Write mod(10, 3) for a remainder, or 10 / 100 for a percentage."
        )
    text = re.sub(f"[{CURRENCIES}]|\\b(math|np|numpy)\\.|\\bn?digits ?=", "", text)
    text = re.sub("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda m: f"**({m[0].translate(SUPERSCRIPTS)})", text)
    return re.sub(r"√ ?(\d[\d.]*(?![\d.,e]))", r"√(\1)", text).replace("√", " sqrt ")


def _is_number(token: str) -> bool:
    return re.match(r"\.?[0-9]", token) is not None


def _starts_value(token: str) -> bool:
    name = ALIASES.get(token, token)
    return _is_number(token) or name in ("(", "[") or name in CONSTANTS or name in FUNCTIONS


def _of(out: list[str]) -> str:
    if out[-1] == POSTFIX["%"] and out[-3:-2] in (["/"], ["//"], ["**"]):
        raise CalculationError("Put brackets around the percentage, as in 100 / (10% of 50).")
    return "*"


def _implied_product(out: list[str], before: str, token: str) -> str:
    """Read 2pi and 2(3 + 4) as products, but not 6/2(1 + 2), on which people disagree."""
    if _is_number(token) or token == "[" or before == token or {"/", "//", "%", "**"} & set(out):
        raise CalculationError(
            f"An operator is missing between {before[:30]} and {token[:30]}. Write * to multiply, "
            "and write each number in one piece, as in 1234567.89."
        )
    return "*"


def _numbers(token: str, function: str, neighbours: str) -> str:
    """Quote a run of digits and commas, which is one grouped number or several arguments."""
    parts = token.split(",")
    if len(parts) == 1:
        return repr(token)
    if function in FUNCTIONS and function not in ONE_ARGUMENT:
        is_pair = function in NEED_A_SECOND_ARGUMENT and len(parts) == 2 and neighbours == "()"
        if is_pair or not MAYBE_GROUPED.search(token):
            return ", ".join(map(repr, parts))
    elif GROUPED.fullmatch(token):
        return repr("".join(parts))
    raise CalculationError(
        f"The commas in {token[:30]} are ambiguous. Write numbers as 1234.5, with no separators, "
        "and put a space after each comma between arguments."
    )
