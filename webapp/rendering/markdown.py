"""The one Markdown renderer. comrak escapes all HTML, so the only tags are the ones it writes."""

import html
import re

import comrak
from markupsafe import Markup

from webapp.rendering.code import code_block
from webapp.rendering.maths import formula
from webapp.rendering.shielding import shield, unshield

_EXTENSIONS, _RENDER = comrak.ExtensionOptions(), comrak.RenderOptions()
_EXTENSIONS.table = _EXTENSIONS.strikethrough = _EXTENSIONS.tasklist = True
_EXTENSIONS.math_dollars = _EXTENSIONS.math_latex = _EXTENSIONS.math_code = True
_EXTENSIONS.autolink = _EXTENSIONS.cjk_friendly_emphasis = True
_RENDER.escape = _RENDER.compact_html = True

_TAGS = re.compile(
    r"<(?:(?P<block>p|ul|ol|h[1-6]|blockquote)(?=[ >])"
    r'|pre><code(?: class="language-(?P<language>[^"]*)")?[^>]*>(?P<code>[^<]*)</code></pre>'
    r'|(?:span|code) data-math-style="(?P<style>\w+)">(?P<latex>[^<]*)</(?:span|code)>'
    r"(?=(?P<after>[A-Za-z_{]{0,3}))"
    r'|a href="(?P<href>[^"]*)"[^>]*>(?P<label>.*?)</a>'
    r'|img src="(?P<source>[^"]*)" alt="(?P<alt>[^"]*)"[^>]*>'
    r"|(?P<other>table>|/table>|input ))",
    re.DOTALL,
)
_CONTAINERS = ("<blockquote>", "<ul><li>", "<ol><li>", '"><li>')
_OTHERS = {
    "table>": '<div class="table-scroll" tabindex="0"><table dir="auto">',
    "/table>": "</table></div>",
    "input ": '<input aria-label="Task" ',
}
_TABLE = re.compile(r"<table>.*?</table>", re.DOTALL)
_BREAK = re.compile("<br", re.IGNORECASE)
_CELL_BREAK = re.compile(r"(<code>[^<]*)|&lt;br ?/?&gt;", re.IGNORECASE)
_IMAGE = re.compile(r'<img src="[^"]*" alt="([^"]*)"[^>]*>')
_SAFE_LINK = re.compile(r"https?://|mailto:|/", re.IGNORECASE)
# comrak sees maths between two amounts or shell variables, as in `$5-$10 or 5$` and `$HOME/$USER`.
_NOT_MATHS = re.compile(
    r"\d[\d,.]*+[kKM]?(?:\**+ [^\W\d_]{2}|[;)]|\*\*)[^\\=^]*"  # An amount, and then words.
    r"|\d(?=.*[\u3000-\ud7af\uff00-\uffef])[^\\=^]*"  # The same in Chinese, Japanese or Korean.
    r"|[^\\]*(?:[^\\^_][-–/:(]|\d,)"  # It ends in the middle of a path or a range.
)
_VARIABLE = re.compile(r"[A-Za-z_{][^\\^]+")
_FENCE = re.compile(r"^```([^\s`]{0,30})[ \t]*$\n?", re.MULTILINE)


def markdown(text: str, *, growing: bool = False) -> Markup:
    """`growing` is for the block that is still being written."""

    def rewrite(tag: re.Match[str]) -> str:
        if tag["block"]:
            # A list or a quote cannot see into a paragraph that has a direction of its own.
            leads = tag["block"] == "p" and tag.string.endswith(_CONTAINERS, 0, tag.start())
            return tag[0] if leads else f'{tag[0]} dir="auto"'
        if tag["code"] is not None:
            code, language = html.unescape(tag["code"]), html.unescape(tag["language"] or "")
            if language == "math":
                return formula(code, block=True)
            return code_block(code, language, growing=growing)
        if tag["style"]:
            if tag["style"] == "inline" and not _is_maths(tag["latex"], tag["after"]):
                return f"${tag['latex']}$"
            return formula(html.unescape(tag["latex"]), block=tag["style"] == "display")
        if tag["href"] is not None:
            return _link(tag["href"], _TAGS.sub(rewrite, _IMAGE.sub(r"\1", tag["label"])))
        if tag["source"] is not None:
            return _image(tag["source"], tag["alt"])
        return _OTHERS[tag["other"]]

    shielded = shield(text)
    rendered = comrak.render_markdown(shielded, _EXTENSIONS, None, _RENDER)
    if shielded != text:
        rendered = unshield(rendered)
    if _BREAK.search(text):  # A cell has no other way to break a line. Elsewhere it is just text.
        rendered = _TABLE.sub(lambda t: _CELL_BREAK.sub(lambda m: m[1] or "<br>", t[0]), rendered)
    return Markup(_TAGS.sub(rewrite, rendered))


def _is_maths(latex: str, after: str) -> bool:
    """`after` is the start of the word that touches the closing dollar sign."""
    two_variables = after not in ("", "s", "th") and _VARIABLE.fullmatch(latex)
    return not (two_variables or _NOT_MATHS.fullmatch(latex))


def _link(href: str, label: str, kind: str = "") -> str:
    if not _SAFE_LINK.match(href):
        return label
    return f'<a href="{href}"{kind} target="_blank" rel="noopener noreferrer">{label or href}</a>'


def _image(source: str, alt: str) -> str:
    """Loading an image tells its host whatever its address holds, so it waits for a click."""
    return _link(source, f"Image: {alt or 'open'}", f' class="remote-image" title="{source}"')


def as_typed(text: str) -> Markup:
    """A person's message, with every character kept. Only fenced code is set apart."""
    parts, position, opening = [], 0, None
    for fence in _FENCE.finditer(text) if len(text) < 100_000 else ():
        if opening is None:
            opening = fence
        elif not fence[1]:
            code = code_block(text[opening.end() : fence.start()], opening[1])
            parts += [_paragraphs(text[position : opening.start()]), code]
            position, opening = fence.end(), None
    return Markup("".join([*parts, _paragraphs(text[position:])]))


def _paragraphs(text: str) -> str:
    pieces = (piece for piece in text.strip("\n").split("\n\n", 2000) if piece)
    return "".join(f'<p dir="auto">{html.escape(piece)}</p>' for piece in pieces)
