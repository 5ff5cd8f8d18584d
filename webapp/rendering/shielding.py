"""Hides from the Markdown parser what it would misread, and drop or garble.

The stand-ins are Unicode noncharacters. They are swapped back wherever they end up, so this need
not know what is code.
"""

import re
from urllib.parse import quote

_NOTHING, _END_OF_LINK = "\ufdd0", " \ufdd1"
_STAND_INS = {"~": "\ufdd2", "*": "\ufdd3", "|": "\ufdd4"}
_ORIGINALS = {_NOTHING: "", _END_OF_LINK: ""} | {v: k for k, v in _STAND_INS.items()}
_ORIGINALS |= {quote(stand_in): original for stand_in, original in _ORIGINALS.items()}
_OURS = re.compile("[\ufdd0-\ufdd4]")
_SHIELDED = re.compile("|".join(_ORIGINALS))

# A tag at the start of a line would turn Markdown off, for some tags to the end of the reply.
_TAG = re.compile(r"<(?<!\]\(<)(?=[A-Za-z/!?])(?![\w.+-]+(?:://|@)[^\s<>]*>)")
# `3~5` is a range and `2*3` a product.
_SIGN = re.compile(r"~(?<![~\\]~)(?!~)|\*(?<=\d\*)(?=\d)")
# A footnote or a source, as `[1]: …`, would be taken for a definition and not shown.
_DEFINITION = re.compile(r"^(?:[ >*+-]|\d+[.)] )*+\[(?=[^\]\n]+\]:)", re.MULTILINE)
_SOURCE = re.compile(
    r"^ {0,3}(\[[^][\\\s^][^][\\\n]{0,200}\]): +<?(https?://[^\s<>\\，。；！？、）」]+)",
    re.MULTILINE,
)
# A number in brackets is a citation or an index, and `[1][2]` is two, unless words come first.
_NUMBER = re.compile(r"(\[(?!\d+\])[^][\n]+\]\[\d+\])|\[(?=\d+\](?!\())")
# A formula's line that begins with `=` or `-` would make a heading or a list.
_FORMULA = re.compile(
    r"^ *(?:\$\$|\\\[) *\n(?: *+(?!\$\$|\\[][]|```|~~~).+\n)++(?= *(?:\$\$|\\\]))", re.MULTILINE
)
_BLOCK_MARKER = re.compile(r"\n *+(?=[-+*=>#\d])")
# A bar in a cell's code would end the cell, and push the last one out of the table.
_ROW = re.compile(r"^ *\|.*`.*", re.MULTILINE)
_CODE = re.compile(r"`[^\s`](?:[^`]*[^\s`])?`")
_BAR = re.compile(r"(?<!\\)\|")
# Chinese and Japanese put no space after an address.
_ADDRESS = re.compile(r"(?<![(<])https?://[^\s，。；！？、）」]++([，。；！？、）」])?")


def shield(text: str) -> str:
    text = _TAG.sub(f"<{_NOTHING}", _OURS.sub("\ufffd", text))
    text = _SIGN.sub(lambda sign: _STAND_INS[sign[0]], text)
    if "]:" in text:
        text = _with_definitions_shown(text)
    if "$$" in text or "\\[" in text:
        text = _FORMULA.sub(lambda lines: _BLOCK_MARKER.sub(rf"\g<0>{_NOTHING}", lines[0]), text)
    if "|" in text:
        text = _ROW.sub(lambda row: _CODE.sub(_without_bars, row[0]), text)
    return text if text.isascii() else _ADDRESS.sub(_ended, text)


def _with_definitions_shown(text: str) -> str:
    """The parser gets a copy of each that is a web address, so that `[the guide][1]` is a link."""
    copies = "".join(f"{label}: <{address}>\n\n" for label, address in _SOURCE.findall(text))
    text = _DEFINITION.sub(lambda start: f"{start[0][:-1]}{_NOTHING}[{_NOTHING}", text)
    return copies + _NUMBER.sub(lambda found: found[1] or f"[{_NOTHING}", text) if copies else text


def _without_bars(code: re.Match[str]) -> str:
    return _BAR.sub(_STAND_INS["|"], code[0])


def _ended(address: re.Match[str]) -> str:
    return f"{address[0][:-1]}{_END_OF_LINK}{address[1]}" if address[1] else address[0]


def unshield(html: str) -> str:
    return _SHIELDED.sub(lambda found: _ORIGINALS[found[0]], html)
