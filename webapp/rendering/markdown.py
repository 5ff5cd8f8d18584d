"""The one Markdown renderer. comrak escapes all HTML, so the only tags are the ones it writes."""

import html
import re

import comrak
from markupsafe import Markup

from webapp.rendering.code import code_block
from webapp.rendering.maths import formula

_EXTENSIONS, _RENDER = comrak.ExtensionOptions(), comrak.RenderOptions()
_EXTENSIONS.table = _EXTENSIONS.strikethrough = _EXTENSIONS.tasklist = True
_EXTENSIONS.math_dollars = _EXTENSIONS.math_latex = _EXTENSIONS.math_code = True
_EXTENSIONS.autolink = _EXTENSIONS.cjk_friendly_emphasis = True
_RENDER.escape = _RENDER.compact_html = True

_TAGS = re.compile(
    r"<(?:(?P<block>p|ul|ol|h[1-6]|blockquote)(?=[ >])"
    r'|pre><code(?: class="language-(?P<language>[^"]*)")?[^>]*>(?P<code>[^<]*)</code></pre>'
    r'|(?:span|code) data-math-style="(?P<style>\w+)">(?P<latex>[^<]*)</(?:span|code)>'
    r'|a href="(?P<href>[^"]*)"[^>]*>(?P<label>.*?)</a>'
    r'|img src="(?P<source>[^"]*)" alt="(?P<alt>[^"]*)"[^>]*>'
    r"|(?P<other>table>|/table>|input ))",
    re.DOTALL,
)
_OTHERS = {
    "table>": '<div class="table-scroll" tabindex="0"><table dir="auto">',
    "/table>": "</table></div>",
    "input ": '<input aria-label="Task" ',
}
_IMAGE = re.compile(r'<img src="[^"]*" alt="([^"]*)"[^>]*>')
_SAFE_LINK = re.compile(r"https?://|mailto:|/", re.IGNORECASE)
# comrak sees maths between two amounts or shell variables, as in `$5-$10 or 5$` and `$HOME/$USER`.
# No formula is a number and then words, or ends in the middle of a path or a range.
_NOT_MATHS = re.compile(r"\d[\d,.]*(?: [a-z]{2,})+[^\\=^]*|[^\\]*[^\\^_][-–/:(]|[^\\]*\d,")
_FENCED = re.compile(r"^```([^\s`]*)[^\n`]*\n(.*?)^```[ \t]*$", re.MULTILINE | re.DOTALL)


def markdown(text: str, *, growing: bool = False) -> Markup:
    """`growing` is for the block that is still being written."""

    def rewrite(tag: re.Match[str]) -> str:
        if tag["block"]:
            return f'{tag[0]} dir="auto"'
        if tag["code"] is not None:
            code, language = html.unescape(tag["code"]), html.unescape(tag["language"] or "")
            if language == "math":
                return formula(code, block=True)
            return code_block(code, language, growing=growing)
        if tag["style"]:
            if tag["style"] == "inline" and _NOT_MATHS.fullmatch(tag["latex"]):
                return f"${tag['latex']}$"
            return formula(html.unescape(tag["latex"]), block=tag["style"] == "display")
        if tag["href"] is not None:
            return _link(tag["href"], _TAGS.sub(rewrite, _IMAGE.sub(r"\1", tag["label"])))
        if tag["source"] is not None:
            return _image(tag["source"], tag["alt"])
        return _OTHERS[tag["other"]]

    return Markup(_TAGS.sub(rewrite, comrak.render_markdown(text, _EXTENSIONS, None, _RENDER)))


def _link(href: str, label: str, kind: str = "") -> str:
    if not _SAFE_LINK.match(href):
        return label
    return f'<a href="{href}"{kind} target="_blank" rel="noopener noreferrer">{label or href}</a>'


def _image(source: str, alt: str) -> str:
    """Loading an image tells its host whatever its address holds, so it waits for a click."""
    return _link(source, f"Image: {alt or 'open'}", f' class="remote-image" title="{source}"')


def as_typed(text: str) -> Markup:
    """A person's message, with every character kept. Only fenced code is set apart."""
    parts, position = [], 0
    for fence in _FENCED.finditer(text) if len(text) < 100_000 else ():
        parts += [_paragraphs(text[position : fence.start()]), code_block(fence[2], fence[1])]
        position = fence.end()
    return Markup("".join([*parts, _paragraphs(text[position:])]))


def _paragraphs(text: str) -> str:
    pieces = (piece for piece in text.strip("\n").split("\n\n", 2000) if piece)
    return "".join(f'<p dir="auto">{html.escape(piece)}</p>' for piece in pieces)
