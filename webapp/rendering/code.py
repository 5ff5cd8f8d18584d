"""Code blocks, highlighted."""

import functools
import html
from typing import Any

MAX_HIGHLIGHTED = 100_000
_COPY = (
    '<button type="button" class="icon-button" data-copy="code" aria-label="Copy code" '
    'title="Copy code"><svg class="icon" aria-hidden="true"><use href="#i-copy"/></svg></button>'
)


def code_block(code: str, language: str = "", *, growing: bool = False) -> str:
    language = language[:30]
    settled = _settled_length(code) if growing else len(code)
    body = _highlight(code[:settled], language.lower()) + html.escape(code[settled:])
    return (
        f'<div class="code" dir="ltr"><div class="code-bar"><span>{html.escape(language)}</span>'
        f'{_COPY}</div><pre tabindex="0"><code>{body}</code></pre></div>'
    )


def _settled_length(code: str) -> int:
    """How much of a growing block to colour. The longer it is, the less often this moves on."""
    lines = code.split("\n")[:-2]
    count = len(lines) - len(lines) % (1 << max(0, len(lines).bit_length() - 4))
    return sum(map(len, lines[:count])) + count


@functools.lru_cache(maxsize=256)
def _lexer(language: str) -> Any:
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        return None


def _highlight(code: str, language: str) -> str:
    if not (language and 0 < len(code) <= MAX_HIGHLIGHTED and _lexer(language)):
        return html.escape(code)
    return _coloured(code, language)


@functools.lru_cache(maxsize=512)
def _coloured(code: str, language: str) -> str:
    tokens = list(_lexer(language).get_tokens(code))
    if "".join(text for _, text in tokens) != code:  # Some lexers drop what they do not expect.
        return html.escape(code)
    return "".join(
        f'<span class="{name}">{html.escape(text)}</span>'
        if (name := _colour(kind))
        else html.escape(text)
        for kind, text in tokens
    )


_COLOURS = {
    "Comment": "t-comment",
    "Keyword": "t-keyword",
    "Operator.Word": "t-keyword",
    "Literal.String": "t-string",
    "Literal.Number": "t-number",
    "Name.Builtin": "t-number",
    "Name.Constant": "t-number",
    "Name.Attribute": "t-number",
    "Name.Function": "t-name",
    "Name.Class": "t-name",
    "Name.Decorator": "t-name",
    "Name.Tag": "t-name",
    "Generic.Inserted": "t-string",
    "Generic.Deleted": "t-removed",
}


@functools.cache
def _colour(kind: tuple[str, ...]) -> str | None:
    return _COLOURS.get(".".join(kind[:2])) or _COLOURS.get(".".join(kind[:1]))
