"""Sample attachments, made on the spot."""

import io

import docx
from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def pdf(*pages, password=None):
    """A page for each text. An empty one has no text at all, like a scan."""

    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = PdfWriter()
    font = names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page = writer.add_blank_page(600, 800)
        page[NameObject("/Resources")] = names(Font=names(F1=font))
        lines = "".join(f"({line}) Tj T* " for line in text.splitlines())
        (stream := DecodedStreamObject()).set_data(f"BT /F1 9 Tf 12 TL 9 780 Td {lines}ET".encode())
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    return saved(writer.write)


def word():
    document = docx.Document()
    document.add_heading("Prices", 1)
    document.add_paragraph("Before the table.")
    table = document.add_table(3, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Spring"
    for row, texts in enumerate([("café", "€5"), ("tea", "€3")], 1):
        table.cell(row, 0).text, table.cell(row, 1).text = texts
    document.add_paragraph("After it.", "List Bullet")
    document.sections[0].header.paragraphs[0].text = "Draft"
    return saved(document.save)


def image(kind="PNG", size=(60, 40), **options):
    """Red on the left and blue on the right."""
    picture = Image.new("RGB", size, "blue")
    picture.paste("red", (0, 0, size[0] // 2, size[1]))
    return saved(picture.save, kind, **options)


def upload(**files):
    """For the test client. `notes_txt=b"..."` is a file named notes.txt."""
    return [(io.BytesIO(data), name.replace("_", ".")) for name, data in files.items()]
