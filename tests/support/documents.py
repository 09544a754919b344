"""Small documents of each kind."""

import io
import zipfile
from email.message import EmailMessage
from pathlib import Path


def written(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data if isinstance(data, bytes | bytearray) else data.encode())
    return Path(path)


def pdf(path, *pages, password=None):
    """A page is a text, a picture, or a list of (x, y, text) in points from its top left, drawn in that order."""
    from fpdf import FPDF

    document = FPDF(unit="pt")
    document.set_font("Helvetica", size=10)
    if password:
        document.set_encryption(password, password)
    for page in pages:
        document.add_page()
        if isinstance(page, str | list):
            for x, y, text in [(50, 50, page)] if isinstance(page, str) else page:
                document.text(x, y, text)
        else:
            document.image(page, 0, 0, document.w)
    return written(path, document.output())


def picture(*lines, size=(420, 120), colour="white"):
    from PIL import Image, ImageDraw

    image = Image.new("RGB", size, colour)
    for x, y, text in lines:
        ImageDraw.Draw(image).text((x, y), text, "black", font_size=24)
    return image


def image(path, colour="red", size=(40, 30), **options):
    picture(size=size, colour=colour).save(written(path, b""), **options)
    return Path(path)


def opened(data):
    from PIL import Image

    return Image.open(io.BytesIO(data))


def word(path, *paragraphs, table=(), header=None):
    import docx

    document = docx.Document()
    for paragraph in paragraphs:
        document.add_paragraph(paragraph)
    if table:
        _fill(document.add_table(len(table), len(table[0])), table)
    if header:
        document.sections[0].header.paragraphs[0].text = header
    document.save(str(written(path, b"")))
    return Path(path)


def slides(path, *titles, table=(), notes=None):
    import pptx

    deck = pptx.Presentation()
    for title in titles:
        slide = deck.slides.add_slide(deck.slide_layouts[5])
        slide.shapes.title.text = title
    if table:
        _fill(slide.shapes.add_table(len(table), len(table[0]), 0, 2_000_000, 5_000_000, 1_000_000).table, table)
    if notes:
        slide.notes_slide.notes_text_frame.text = notes
    deck.save(str(written(path, b"")))
    return Path(path)


def _fill(table, rows):
    for down, row in enumerate(rows):
        for across, text in enumerate(row):
            table.cell(down, across).text = text


def mail(path, subject, text, html=None, attached=None):
    message = EmailMessage()
    message["From"], message["Subject"] = "billing@example.com", subject
    message.set_content(text, charset="iso-8859-1", cte="quoted-printable")
    if html:
        message.add_alternative(html, subtype="html")
    if attached:
        message.add_attachment(b"%PDF-", "application", "pdf", filename=attached)
    return written(path, message.as_bytes())


def rewritten(path, part, change):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(data := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name).decode()) if name == part else old.read(name))
    return written(path, data.getvalue())
