"""Write the invoices of the tutorial to examples/invoices. The firms and the figures are invented.

python -m scripts.make_invoices
"""

from datetime import UTC, datetime
from pathlib import Path

from fpdf import FPDF

FOLDER = Path(__file__).parents[1] / "examples" / "invoices"
INVOICES = {
    "alder.pdf": ("Alder Joinery", "AJ-2041", "2026-03-02", [("Oak shelf", 180.00), ("Fitting", 65.50)]),
    "birch.pdf": ("Birch Couriers", "BC-77310", "2026-03-09", [("Pallet", 80.00), ("Tolls", 12.40)]),
    "cedar.pdf": ("Cedar Print", "CP-5512", "2026-03-17", [("Banner", 75.00), ("Paper", 18.75)]),
}


def write(name, firm, number, day, lines):
    document = FPDF(unit="pt", format=(420, 240))
    document.set_creation_date(datetime.fromisoformat(day).replace(tzinfo=UTC))
    document.add_page()
    document.set_font("Helvetica", "B", 16)
    document.text(30, 40, firm)
    document.set_font("Helvetica", size=10)
    rows = [("Invoice number:", number), ("Date:", day), None, *((item, f"{price:.2f}") for item, price in lines)]
    rows += [None, ("Total:", f"{sum(price for _, price in lines):.2f}")]
    # Column by column, as many programs do, so that the file's own order parts each label from its value.
    for column, x in enumerate((30, 300)):
        for at, row in enumerate(rows):
            if row:
                document.text(x, 75 + 16 * at, row[column])
    document.output(str(FOLDER / name))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, facts in INVOICES.items():
        write(name, *facts)
    (FOLDER / "elm.pdf").write_bytes((FOLDER / "alder.pdf").read_bytes()[:200])  # A download that was cut short.
