"""Files for a person to save."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from urllib.parse import quote

from flask import Response

_ROWS_AT_ONCE = 500
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")


def download(content: Iterable[bytes] | bytes, name: str, mimetype: str) -> Response:
    name = "".join(c if c.isalnum() or c in " .-_" else "_" for c in name)
    plain = name.encode("ascii", "replace").decode().replace("?", "_")
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name)}"
    return Response(content, mimetype=mimetype, headers={"Content-Disposition": disposition})


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """Streamed, for spreadsheets: with a byte-order mark, and with no text that is a formula."""
    yield "\ufeff".encode()
    remaining = itertools.chain([header], rows)
    while batch := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
        csv.writer(text := io.StringIO()).writerows(map(_as_text, row) for row in batch)
        yield text.getvalue().encode()


def _as_text(cell: object) -> object:
    """defusedcsv would also rewrite each `|` in such a cell, and so garble a Markdown table."""
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
