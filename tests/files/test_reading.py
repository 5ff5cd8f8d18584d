import io
import random
import struct
import zipfile
import zlib

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.files import image, pdf, saved, word
from webapp.files import reading
from webapp.files.contents import MB, Unreadable
from webapp.files.formats import format_of, read_as
from webapp.files.reading import FilesRefused, read_files
from webapp.files.text import PAGE_CHARACTERS, pages_of

JAPANESE = "これは日本語の文章です。会議は来週の月曜日に東京の本社で行われます。"
CHINESE = "这是一个中文的测试文件。会议将于下周一在北京总部举行，请大家提前准备。"
RUSSIAN = "Встреча состоится в понедельник в главном офисе компании. Ёлка, счёт № 5."
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]
SAMPLES = {"a.pdf": pdf("One", "Two"), "a.docx": word(), "a.png": image(), "a.jpg": image("JPEG")}


def read(name, data):
    """In this process, which is quicker."""
    return read_as(format_of(name, data), data)


def zipped(**entries):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()


def png_that_claims(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + image()[24:29]
    return image()[:12] + header + struct.pack(">I", zlib.crc32(header)) + image()[33:]


def docx_that_claims(size):
    data = zipped(**{"word/document.xml": "x"})
    place = data.index(b"PK\x01\x02") + 24
    return data[:place] + struct.pack("<I", size) + data[place + 4 :]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("café;€5", encoding) for encoding in ["cp1252", *UNICODE]),
        ("name;price\ncafé;€5\ncrème brûlée;€7\n", "cp1252"),
        ("El señor Muñoz traerá los informes mañana.", "cp1252"),
        *((text, "utf-8") for text in ["name;price\ncafé;€5", "São João;ação", "✓ ok → 🙂"]),
        ("Imię;Miasto\nŁukasz;Kraków\nMałgorzata;Łódź", "cp1250"),
        ("Привіт, як справи? Їжак і ґанок", "cp1251"),
        ("Καλημέρα κόσμε", "cp1253"),
        ("a,b\n" * 100_000 + "café;€5", "utf-8"),
        (JAPANESE, "shift_jis"),
        (CHINESE, "gbk"),
        (RUSSIAN, "cp1251"),
        ("name;city\nИван;Москва\nМария;Казань\n", "cp1251"),
        ("# coding: cp1252\nname = 'Zoë'\n", "utf-8"),
    ],
    ids=lambda value: value[:12],
)
def test_text_is_decoded(text, encoding):
    assert read("a.csv", text.encode(encoding)).text == text


def test_line_breaks_are_made_plain_and_a_stray_nul_is_dropped():
    assert read("a.txt", b"the first line\r\nthe sec\0ond\rthe third").text == (
        "the first line\nthe second\nthe third"
    )


def test_binary_junk_is_refused():
    junk = random.Random(1)
    for data in [bytes(100), bytes(range(32)) * 9, *(junk.randbytes(256) for _ in range(100))]:
        with pytest.raises(Unreadable, match="is not text"):
            read("a.txt", data)


@given(st.lists(st.tuples(st.sampled_from("a \n語"), st.integers(1, 4000)), max_size=8))
def test_pages_add_up_to_the_text(runs):
    text = "".join(sign * count for sign, count in runs)
    pages = list(pages_of(text))
    assert "".join(pages) == text
    assert max(map(len, pages)) <= PAGE_CHARACTERS


def test_a_pdf_keeps_its_page_numbers_around_a_page_with_no_text():
    (file,) = read_files([("misnamed.txt", pdf("One", "", "Three", password=""))])
    assert (file.kind, file.text, file.page_ends) == ("pdf", "OneThree", [3, 3, 8])
    assert file.blank_pages == 1


def test_a_word_document_is_read_in_order():
    assert read("a.docx", word()).text == (
        "# Prices\n\nBefore the table.\n\n| Spring |  |\n| café | €5 |\n| tea | €3 |\n\n"
        "- After it.\n\nHeader: Draft"
    )


def test_tracked_changes_and_content_controls_are_read_as_they_stand():
    document = docx.Document()
    xml = (
        f"<w:sdt {nsdecls('w')}><w:sdtContent><w:p><w:del><w:r><w:delText>Old</w:delText></w:r>"
        "</w:del><w:ins><w:r><w:t>New</w:t></w:r></w:ins></w:p></w:sdtContent></w:sdt>"
    )
    document.element.body.insert(0, parse_xml(xml))
    assert read("a.docx", saved(document.save)).text == "New"


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_an_image_is_turned_upright_scaled_down_and_rid_of_its_metadata(kind):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "SecretCam"
    data = image(kind, (2000, 500), exif=exif, comment="SecretNote")
    file = read("photo", data)
    sent = Image.open(io.BytesIO(file.picture))
    assert sent.size == (392, 1568)
    assert sent.getpixel((200, 100))[0] > 200, "the left side is now the top"
    assert b"Secret" in data
    assert b"Secret" not in file.picture + file.thumbnail


@pytest.mark.parametrize(
    ("mode", "colour", "seen"),
    [("RGBA", (0, 0, 0, 0), 255), ("I;16", 32768, 128), ("1", 0, 0), ("LA", (9, 255), 9)],
)
def test_every_kind_of_pixel_looks_as_it_did(mode, colour, seen):
    file = read("a.png", saved(Image.new(mode, (8, 8), colour).save, "PNG"))
    assert Image.open(io.BytesIO(file.picture)).getpixel((1, 1)) == (seen,) * 3


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.pdf", lambda: pdf("Secret", password="x"), "protected by a password"),
        ("a.pdf", lambda: pdf("", ""), "probably a scan"),
        ("a.pdf", lambda: pdf(*[""] * 2001), "2,001 pages, and the limit is 2,000"),
        ("a.pdf", lambda: b"<html>Not found</html>", "is not a PDF"),
        ("a.png", lambda: image()[:70], "is damaged"),
        ("a.png", lambda: png_that_claims(20_000, 20_000), "120 megapixels"),
        ("a.docx", lambda: docx_that_claims(300 * MB), "limit of 250 MB"),
        ("a.xlsx", lambda: zipped(**{"xl/workbook.xml": ""}), "Save it as CSV"),
        ("a.zip", lambda: zipped(a=""), "is an archive"),
        ("a.doc", lambda: b"\xd0\xcf\x11\xe0\xa1\xb1", "old format"),
        ("a.heic", lambda: b"\0\0\0\x18ftypheic", "Save it as a JPEG"),
        ("a.txt", lambda: b" \n", "has no text"),
    ],
)
def test_a_refusal_names_its_cause(name, make, cause):
    with pytest.raises(Unreadable, match=cause):
        read(name, make())


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [([51 * MB], "0.txt is over the limit of 50 MB"), ([40 * MB] * 3, "100 MB"), ([1] * 21, "20")],
)
def test_too_much_is_refused(sizes, cause):
    with pytest.raises(FilesRefused, match=cause):
        read_files([(f"{n}.txt", bytes(size)) for n, size in enumerate(sizes)])


def test_a_file_that_takes_too_long_is_given_up(monkeypatch):
    monkeypatch.setattr(reading, "MAX_SECONDS", 0.01)
    with pytest.raises(FilesRefused, match=r"slow\.pdf was not read in the 0\.01 seconds"):
        read_files([("slow.pdf", pdf("Text"))])


def test_a_name_loses_its_folders_and_its_hidden_marks():
    (file,) = read_files([("C:\\Users\\x/..\\a\u202eb\r\n\0.txt", b"Some text")])
    assert file.name == "ab.txt"


@settings(max_examples=300)
@given(st.sampled_from(list(SAMPLES)), st.randoms(use_true_random=False))
def test_a_malformed_file_is_read_or_refused_in_plain_words(name, chance):
    data = bytearray(SAMPLES[name])
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(data) + 1)
        data[start : start + chance.choice([1, 4, 200, 10**6])] = chance.randbytes(4)
    try:
        file = read(name, bytes(data))
    except Unreadable as error:
        assert str(error).startswith(("is damaged, or is not ", "has ", "is an ", "unpacks "))
    else:
        assert file.text.strip() or Image.open(io.BytesIO(file.picture)).load()
