"""A Word document's text in reading order, with headings, lists and tables as in Markdown."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml

from webapp.files.contents import MAX_UNZIPPED_BYTES, MB, Contents, Unreadable
from webapp.files.text import paged, pages_of

_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_MATHS_TEXT = "{http://schemas.openxmlformats.org/officeDocument/2006/math}t"
_SIGNS = {f"{_W}tab": "\t", f"{_W}br": "\n", f"{_W}cr": "\n", f"{_W}noBreakHyphen": "-"}
_UNREAD = {
    *(f"{_W}{name}" for name in ("pPr", "del", "moveFrom")),
    # A second copy of a text box, for old versions of Word.
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}
_OTHER_ARCHIVES = {
    "xl/workbook.xml": "is an Excel workbook, which cannot be read. Save it as CSV",
    "ppt/presentation.xml": "is a PowerPoint file, which cannot be read. Save it as a PDF",
    "content.xml": "is an OpenDocument file, which cannot be read. Save it as .docx, PDF or CSV",
}


def read_word(data: bytes) -> Contents:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    if not any(name.startswith("word/") for name in sizes):
        other = "is an archive. Attach the files that are in it"
        raise Unreadable(next((why for n, why in _OTHER_ARCHIVES.items() if n in sizes), other))
    # `zipfile` reads no more than an entry declares.
    if sum(sizes.values()) > MAX_UNZIPPED_BYTES:
        raise Unreadable(f"unpacks to more than the limit of {MAX_UNZIPPED_BYTES // MB} MB")
    document = docx.Document(io.BytesIO(data))
    levels = {
        style.style_id: int(heading[1])
        for style in document.styles
        if (heading := re.fullmatch(r"heading ([1-6])", style.name or "", re.IGNORECASE))
    }
    blocks = list(_blocks(document.element.body, levels))
    for relation in document.part.rels.values():
        kind = relation.reltype.rpartition("/")[2]
        if kind in ("header", "footer", "footnotes", "endnotes") and not relation.is_external:
            blocks += _margin(kind, parse_xml(relation.target_part.blob))
    return paged("word", _MEDIA_TYPE, list(pages_of("\n\n".join(blocks))))


def _margin(kind: str, part: Any) -> Iterator[str]:
    for note in part if kind.endswith("notes") else [part]:
        if text := " ".join(_blocks(note, {})).strip():
            number = note.get(f"{_W}id")
            yield f"[^{kind[0]}{number}]: {text}" if number else f"{kind.title()}: {text}"


def _blocks(parent: Any, levels: dict[str, int]) -> Iterator[str]:
    """python-docx's own walk leaves out content controls, text boxes and tracked insertions."""
    for child in parent:
        if child.tag == f"{_W}p":
            if (text := "".join(_words(child))).strip():
                yield _marker(child, levels) + text
        elif child.tag == f"{_W}tbl":
            yield "\n".join(map(_row, _within(child, "tr")))
        elif child.tag not in _UNREAD:
            yield from _blocks(child, levels)


def _marker(paragraph: Any, levels: dict[str, int]) -> str:
    style = paragraph.style or ""
    if level := levels.get(style):
        return "#" * level + " "
    listed = paragraph.find(f"{_W}pPr/{_W}numPr") is not None
    return "- " if listed or style.startswith(("ListBullet", "ListNumber")) else ""


def _words(parent: Any) -> Iterator[str]:
    for child in parent:
        if child.tag in (f"{_W}t", _MATHS_TEXT):
            yield child.text or ""
        elif child.tag in _SIGNS:
            yield _SIGNS[child.tag]
        elif child.tag in (f"{_W}footnoteReference", f"{_W}endnoteReference"):
            yield f"[^{child.tag[len(_W)]}{child.get(f'{_W}id')}]"
        elif child.tag == f"{_W}txbxContent":
            yield "\n".join(["", *_blocks(child, {}), ""])
        elif child.tag not in _UNREAD:
            yield from _words(child)


def _within(parent: Any, name: str) -> Iterator[Any]:
    """Rows or cells, which a content control may wrap, without those of nested tables."""
    for child in parent:
        if child.tag == f"{_W}{name}":
            yield child
        else:
            yield from _within(child, name)


def _row(row: Any) -> str:
    cells = []
    for cell in _within(row, "tc"):
        text = " ".join(_blocks(cell, {})).replace("\n", " ").replace("|", "\\|")
        cells += [text, *[""] * (min(cell.grid_span, 64) - 1)]  # Columns stay in line.
    return f"| {' | '.join(cells)} |"
