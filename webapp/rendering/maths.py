"""LaTeX as MathML, which browsers draw without a script or a font of ours."""

import functools
import html
import re
from xml.etree.ElementTree import Element

MAX_FORMULA = 5000
_ATTRIBUTES = {
    *("accent", "columnalign", "columnspacing", "depth", "display", "displaystyle", "fence"),
    *("form", "height", "linethickness", "lspace", "mathvariant", "maxsize", "minsize"),
    *("movablelimits", "notation", "rowspacing", "rspace", "scriptlevel", "stretchy", "width"),
}
# The converter lines up columns only in `align`, and draws any other environment's `&` as a sign.
_ALIGNED = re.compile(r"(?<=\\begin|..\\end)\{(?:aligned|align|gathered|gather\*?|eqnarray\*?)\}")


@functools.lru_cache(maxsize=2048)
def formula(latex: str, *, block: bool) -> str:
    """A formula that cannot be converted is shown as it was written."""
    from latex2mathml.converter import convert_to_element

    if len(latex) <= MAX_FORMULA:
        try:
            source = _ALIGNED.sub("{align*}", latex)
            return _markup(convert_to_element(source, display="block" if block else "inline"))
        except Exception:  # Its errors share no base class.
            pass
    return f"<code>{html.escape(latex)}</code>"


def _markup(element: Element) -> str:
    """The converter's own output leaves text unescaped, and keeps links and styles."""
    if not re.fullmatch("m[a-z]+|none", element.tag):
        raise ValueError(element.tag)
    kept = (f' {k}="{html.escape(v)}"' for k, v in element.attrib.items() if k in _ATTRIBUTES)
    inside = html.escape(html.unescape(element.text or "")) + "".join(map(_markup, element))
    return f"<{element.tag}{''.join(kept)}>{inside}</{element.tag}>"
