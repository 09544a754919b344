import json

import pytest

from agentnb import AgentnbWarning, Files, Graph
from agentnb.documents import ocr
from tests.support import documents as make
from tests.support.machine import outside_data

pytestmark = pytest.mark.slow  # Files are read in processes of their own.

TABLE = [("Item", "Note", "Price"), ("Tea pot", "", "12.50"), ("Cup", "two\nlines", "3.00")]
ROWS = "Item | Note | Price\nTea pot |  | 12.50\nCup | two lines | 3.00"


def text_of(path):
    return Graph().add(Files(name="files", pattern=path)).run()["files"].text[0]


def test_a_label_stands_beside_its_value_whatever_the_order_of_drawing():
    labels = [(50, 100, "Invoice number"), (50, 114, "Total due")]
    assert text_of(make.pdf("a.pdf", [(300, 114, "9.50"), (300, 101, "A-17"), *labels])) == (
        "Invoice number  A-17\nTotal due  9.50"
    )


def test_a_table_that_was_drawn_by_columns_is_read_by_rows():
    cells = [(50 + 200 * x, 100 + 14 * y, f"cell {x}{y}") for x in range(3) for y in range(8)]
    assert text_of(make.pdf("a.pdf", cells)).split("\n") == [f"cell 0{y}  cell 1{y}  cell 2{y}" for y in range(8)]


def test_columns_of_prose_are_read_one_after_the_other():
    lines = [(x, 100 + 12 * y, f"this is line {y} of column {x}") for x in (50, 300) for y in range(8)]
    assert text_of(make.pdf("a.pdf", [*lines, (50, 700, "Page 1")])).replace("\n\n", "\n").split("\n") == [
        *(text for _, _, text in lines),
        "Page 1",
    ]


@pytest.mark.parametrize("angle", [90, 180, 270])
def test_a_page_that_lies_on_its_side_is_read_upright(angle):
    from fpdf import FPDF

    document = FPDF(unit="pt")
    document.set_font("Helvetica", size=10)
    document.add_page()
    with document.rotation(angle, 300, 400):
        for x, y, text in [(350, 414, "9.50"), (200, 400, "Invoice number"), (200, 414, "Due"), (350, 400, "A-17")]:
            document.text(x, y, text)
    assert text_of(make.written("a.pdf", document.output())) == "Invoice number  A-17\nDue  9.50"


def test_what_was_typed_into_a_form_is_read():
    def stream(body, head=""):
        return f"<<{head}/Length {len(body)}>>stream\n{body}\nendstream"

    fonts = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R/AcroForm<</Fields[5 0 R]>>>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Annots[5 0 R]{fonts}>>",
        stream("BT /F 10 Tf 50 700 Td (Amount) Tj ET"),
        "<</Type/Annot/Subtype/Widget/FT/Tx/T(a)/V(42.00)/F 4/Rect[200 696 300 712]/AP<</N 6 0 R>>>>",
        stream("BT /F 10 Tf 2 4 Td (42.00) Tj ET", f"/Subtype/Form/BBox[0 0 100 16]{fonts}"),
    ]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    assert text_of(make.written("a.pdf", f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF")) == "Amount  42.00"


def test_only_pages_are_parted_by_a_form_feed():
    assert text_of(make.pdf("a.pdf", "one", [], "three")) == "one\f\fthree"
    assert text_of(make.written("a.html", "<pre>one\ftwo</pre>")) == "one\ntwo"


def test_word_gives_its_header_paragraphs_and_rows():
    assert text_of(make.word("a.docx", "Dear all,", table=TABLE, header="Ref. 7")) == f"Ref. 7\nDear all,\n{ROWS}"


def test_word_is_read_with_its_tracked_changes_accepted():
    edit = "</w:t></w:r><w:del><w:r><w:delText>30</w:delText></w:r></w:del>"
    edit += "<w:ins><w:r><w:t>60</w:t></w:r></w:ins><w:r><w:t>"
    path = make.rewritten(make.word("a.docx", "Net-@-days"), "word/document.xml", lambda xml: xml.replace("@", edit))
    assert text_of(path) == "Net-60-days"


def test_each_slide_is_a_page_with_its_table_and_notes():
    path = make.slides("a.pptx", "Plan", "Costs", table=TABLE, notes="Be brief.")
    assert text_of(path) == f"Plan\fCosts\n\n{ROWS}\n\nNotes: Be brief."


def test_html_keeps_rows_also_in_a_table_that_only_lays_out_the_page():
    rows = "".join(f"<tr>{''.join(f'<td><p>{cell}</p></td>' for cell in row)}</tr>" for row in TABLE)
    page = (
        "<meta charset=latin1><style>p{}</style><script>alert(1)</script><dl><dt>Café</dt><dd>No. 5</dd></dl>"
        f"<table><tr><td>Thanks<table>{rows}</table></td><td>Aside</td></tr></table>"
    )
    lines = [line for line in text_of(make.written("a.html", page.encode("latin1"))).split("\n") if line]
    assert lines == ["Café | No. 5", "Thanks", *ROWS.replace("  ", " ").split("\n"), "Aside"]


def test_an_email_gives_its_headers_its_body_and_the_names_of_its_attachments():
    assert text_of(make.mail("a.eml", "Grüße", "Voilà.", attached="bill.pdf")) == (
        "From: billing@example.com\nSubject: Grüße\nAttachments: bill.pdf\n\nVoilà."
    )
    html = "<table><tr><td>Total</td><td>5 €</td></tr></table>"
    assert text_of(make.mail("b.eml", "Bill", "Open this in a browser.", html)).endswith("Bill\n\nTotal | 5 €")
    assert text_of(make.written("c.eml", "Subject: No charset\n\nVoilà.")).endswith("Voilà.")


def test_a_body_that_is_parted_around_an_attachment_is_read_whole():
    parts = ["text/html\n\n<p>Before", "application/pdf; name=bill.pdf\n\n%PDF-", "text/html\n\n<p>After"]
    mixed = "multipart/mixed; boundary=in\n\n" + "".join(f"--in\nContent-Type: {part}\n" for part in parts) + "--in--"
    twins = "".join(f"--out\nContent-Type: {part}\n" for part in ("text/plain\n\nStub", mixed))
    mail = f"Subject: Bill\nContent-Type: multipart/alternative; boundary=out\n\n{twins}--out--"
    assert text_of(make.written("a.eml", mail)) == "Subject: Bill\nAttachments: bill.pdf\n\nBefore\n\nAfter"


@pytest.mark.parametrize(
    ("named", "used", "text"),
    [("iso-8859-1", "cp1252", "5 €"), ("gb2312", "gbk", "镕基"), ("unknown-8bit", "utf-8", "é")],
)
def test_a_body_is_read_in_the_character_set_that_its_sender_meant(named, used, text):
    mail = f"Content-Type: text/plain; charset={named}\n\n{text}"
    assert text_of(make.written("a.eml", mail.encode(used))) == text


def test_cells_stay_under_their_headings_beside_a_merged_one():
    rows = "<tr><td rowspan=2>Tea<td>Green<td>2<tr><td>Black<td>3<tr><td colspan=2>Total<td>5"
    page = f"<table>{rows}</table><table><tr><td><p>Thanks<p>Bye</table>"
    lines = [line for line in text_of(make.written("a.html", page)).split("\n") if line]
    assert lines == ["Tea | Green | 2", "| Black | 3", "Total | | 5", "Thanks", "Bye"]
    merged = '<w:gridSpan w:val="2"/></w:tcPr>'
    path = make.word("a.docx", table=[("Total", "5")])
    assert (
        text_of(make.rewritten(path, "word/document.xml", lambda xml: xml.replace("</w:tcPr>", merged, 1)))
        == "Total |  | 5"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_the_same_however_it_was_saved(encoding):
    assert text_of(make.written("a.md", "Grüße\r\n  aus Köln\r\n".encode(encoding))) == "Grüße\n  aus Köln"


def test_a_log_loses_its_colours():
    assert text_of(make.written("a.log", "\x1b[1;32mpassed\x1b[0m")) == "passed"


def test_a_guessed_encoding_is_told():
    with pytest.warns(AgentnbWarning, match="a.txt: It is not Unicode.*Grüß"):
        assert text_of(make.written("a.txt", "Grüße".encode("cp1252"))) == "Grüße"


def test_a_file_is_known_by_its_content_and_not_only_its_name():
    assert text_of(make.pdf("download", "one")) == "one"


def test_without_ocr_a_scan_says_that_it_has_no_text(monkeypatch):
    monkeypatch.setattr(ocr, "is_installed", lambda: False)
    for path in (make.pdf("a.pdf", *[make.picture((10, 10, "Total"))] * 2), make.image("a.png")):
        with pytest.warns(AgentnbWarning, match=rf"no text in scans or pictures, such as {path}.*\[ocr\]"):
            assert text_of(path) == ""
    with pytest.warns(AgentnbWarning, match="such as page 2 of b.pdf"):
        assert text_of(make.pdf("b.pdf", "Cover", make.picture())) == "Cover\f"


def test_a_document_of_pictures_says_that_it_has_no_text():
    with pytest.warns(AgentnbWarning, match="a.html: It has a page with no text"):
        assert text_of(make.written("a.html", "<img src=scan.png>")) == ""


def test_a_scan_that_lay_askew_is_read_with_labels_beside_values():
    lines = (20, 40, "Invoice number"), (650, 40, "A-1742"), (20, 75, "Total due"), (650, 75, "98.50")
    scan = make.picture(*lines, size=(800, 400)).rotate(2, fillcolor="white", resample=3)
    assert text_of(make.pdf("a.pdf", "Cover", scan)) == "Cover\fInvoice number  A-1742\nTotal due  98.50"


def test_each_real_invoice_holds_its_number():
    folder = outside_data("invoices")
    table = Graph().add(Files(name="files", pattern=folder / "*.pdf")).run()["files"].set_index("name")
    assert len(table) == 5
    for name, text in table.text.items():
        assert json.loads((folder / name).with_suffix(".json").read_bytes())[0]["invoice_number"] in text
    assert "Rechnungsnr.  30064443" in table.text["QualityHosting.pdf"]
    assert "Factuurnummer: 993548900" in table.text["coolblue1.pdf"]
    assert "Due Date:  Jan 31, 2022" in table.text["SammyMaystoneLinesTest.pdf"]
