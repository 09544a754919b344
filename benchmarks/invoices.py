"""Extract the number, date and total of real invoices, and score them against the published values.

    python -m benchmarks.invoices path/to/invoices --model local:360m

The folder holds invoice2data's test invoices (invoice-x/invoice2data; MIT), each with its values in a .json file.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from agentnb import LLM, Files, Graph

FIELDS = {"invoice_number": "invoice_number", "date": "date", "total": "amount"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda written: Path(written).absolute())
    parser.add_argument("--model", default="local:360m")
    arguments = parser.parse_args()
    graph = Graph("invoices", model=arguments.model).add(
        Files(name="invoices", pattern=arguments.folder / "*.p[dn][fg]"),
        LLM(
            name="read",
            for_each="invoices",
            prompt="{{ item.text }}\n\nGive the number of this invoice, its date, and the total to pay.",
            outputs="invoice_number: str, date: date, total: float",
            on_error="continue",
        ),
    )
    rows = graph.run().rows("read")
    right, scored, in_text = Counter(), Counter(), 0
    for row in rows.to_dict("records"):
        published = json.loads(Path(row["path"]).with_suffix(".json").read_bytes())[0]
        in_text += published["invoice_number"] in row["text"]
        print(row["name"], row["_error"] if row["_status"] == "failed" else "")
        for field, key in FIELDS.items():
            if key not in published:
                continue
            scored[field] += 1
            is_right = published[key] == (row[field] if field == "total" else str(row[field]))
            right[field] += is_right
            print(f"  {field:<16}{row[field]!s:<28}{'right' if is_right else f'published: {published[key]}'}")
    print(f"\nThe text holds the number in {in_text} of {len(rows)} files.")
    for field, count in scored.items():
        print(f"{field}: {right[field]} of {count} right")


if __name__ == "__main__":
    main()
