"""What counts as the same word, for the index, for a query and for a highlight alike."""

import re
import unicodedata
from dataclasses import dataclass

MAX_QUERY = 500
MAX_TERMS = 32
# Scripts that do not space their words, or that join endings to them. Each sign is indexed as a
# word, so a word of any length is found as a phrase, with no dictionary.
_UNSPACED = re.compile(
    "([\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer.
    "\u1100-\u11ff\uac00-\ud7af"  # Korean.
    "\u3005-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Japanese and Chinese.
    "\u2600-\u27bf\U0001f300-\U0001faff])"  # Emoji.
)
# Accents, Hebrew and Arabic vowel marks, and characters that only affect how a word is drawn.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670"
    "\u00ad\u200c\u200d\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]"
)
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})
_HALF_WIDTH_KANA = re.compile("[\uff61-\uff9f]+")
_TYPED_TERM = re.compile(r'["“„「]([^"“”」]*)(["“”」]?)|([^\s"“„「]+)')


class _Folds(dict[int, str]):
    """What each character is indexed as, worked out when it is first met."""

    def __missing__(self, code: int) -> str:
        kind = unicodedata.category(character := chr(code))[0]
        if _IGNORED.match(character):
            folded = ""
        elif kind in "LMN" or (kind == "S" and _UNSPACED.match(character)):
            parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).lower())
            plain = unicodedata.normalize("NFC", _IGNORED.sub("", parts).casefold())
            kept = (c if unicodedata.category(c)[0] in "LMN" + kind else " " for c in plain)
            folded = _UNSPACED.sub(r" \1 ", "".join(kept).translate(_PLAIN))
        else:
            folded = " "
        self[code] = folded
        return folded


FOLDS = _Folds()


def composed(text: str) -> str:
    """With each letter as one character, so that it can be folded apart from its neighbours."""
    widened = _HALF_WIDTH_KANA.sub(lambda kana: unicodedata.normalize("NFKC", kana[0]), text)
    return unicodedata.normalize("NFC", widened)


def searchable(text: str) -> str:
    """The text's words between spaces, without case or accents."""
    return (text if text.isascii() else composed(text)).translate(FOLDS)


@dataclass(frozen=True, slots=True)
class Term:
    """Words that must follow one another. If it `is_open`, the last may be only begun."""

    words: tuple[str, ...]
    is_open: bool = False


def terms_in(query: str) -> list[Term]:
    """Anything may be typed: only quotation marks have a meaning."""
    typed = _TYPED_TERM.findall(query[:MAX_QUERY])
    found = [
        (words, bool(closed))
        for phrase, closed, word in typed
        if (words := tuple(searchable(phrase or word).split()))
    ][:MAX_TERMS]
    # One letter begins too many words to be of use.
    return [
        Term(words, place == len(found) and not closed and len(words[-1]) > 1)
        for place, (words, closed) in enumerate(found, 1)
    ]
