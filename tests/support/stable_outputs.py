"""A pytest plugin that has nbval compare what a reader sees, without what differs from one run to the next.

Times, run ids and pictures are left out everywhere. A cell that shows anything else that varies says where: by
the tag `varies:COLUMN` in a table, and otherwise by `nbval-ignore-output`.
"""

import copy
import re
from functools import partial
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from nbformat import from_dict

from tests.support.tutorials import tidy, without_paths

VARYING_COLUMNS = {"seconds"}
VARYING_TEXTS = {
    r"\b\d{8}-\d{6}-[0-9a-f]{6}\b": "<run id>",
    r"\b\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d[\d.+:]*": "<time>",
    r"<?(?<![\w.])\d[\d.,]* ?(ms|s|min)\b": "<duration>",
    r"(?<=<duration>)\n([-+−]?[\d,]+%|no change)": "",  # How one duration compares with another.
    r"(?<='bytes': )\d+|[\d,]+(?= bytes>)": "<size>",
    r"(?<=127\.0\.0\.1:)\d+": "<port>",
    # It is measured on the requests that an estimate happens to meet first.
    r"(rows_per_call=.* might save) [^(]*\([^)]*\)": r"\1 <share>",
    # Only a run that takes a while shows its progress.
    r"(?m)^.*: \d+/\d+ nodes \[[\d:]+\].*\n?": "",
    r"(?m)^improve \S+ \[[\d:]+\].*\n?": "",
}


def stable(outputs, columns=()):
    """Each output as text."""
    found = []
    for output in tidy(copy.deepcopy(outputs)):
        if output.output_type == "stream":
            output.text = text = _sanitized(output.text)
        elif "data" in output:
            text = _sanitized(_text_of(output.data, VARYING_COLUMNS | set(columns)))
            output.data = {"text/plain": text}
        else:
            text = output.ename
        found += [output] if text.strip() else []
    return found


def _text_of(data, columns):
    if "text/html" not in data or "image/svg+xml" in data:
        return data.get("text/markdown") or data.get("text/plain", "")
    page = BeautifulSoup(data["text/html"], "html.parser")
    for unread in page.select("style, script, svg, img"):
        unread.extract()
    for table in page.select("table:has(> thead)"):
        names = [cell.get_text().strip() for cell in table.thead.tr.select("th, td")]
        for row in table.select("tbody > tr"):
            for name, cell in zip(names, row.select("th, td"), strict=False):
                if name in columns:
                    cell.string = f"<{name}>"
    for row in page.select("tr"):
        row.string = " | ".join(cell.get_text(" ", strip=True) for cell in row.select("th, td"))
    return page.get_text("\n", strip=True)


def _sanitized(text):
    text = without_paths(text, Path.cwd().parent)
    for pattern, mask in VARYING_TEXTS.items():
        text = re.sub(pattern, mask, text)
    return text


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """`item` is nbval's test of one cell."""
    tags = item.cell.metadata.get("tags", ())
    columns = [tag.removeprefix("varies:") for tag in tags if tag.startswith("varies:")]
    compare = item.compare_outputs
    item.compare_outputs = lambda new, saved: compare(stable(new, columns), stable(saved, columns))
    # With history, as in Jupyter. Without it, cells have no numbers and a closing semicolon hides nothing.
    kernel = item.parent.kernel
    kernel.execute_cell_input = partial(kernel.kc.execute, store_history=True, stop_on_error=False)
    item.parent.get_kernel_message = _applying_updates(item)
    return (yield)


def _applying_updates(item):
    """nbval passes over the messages that change a display, and a saved notebook holds their outcome."""
    places = {}

    def next_message(timeout):
        while True:
            message = item.parent.kernel.get_message("iopub", timeout=timeout)
            display = message["content"].get("transient", {}).get("display_id")
            if message["msg_type"] != "update_display_data":
                places[display] = len(item.test_outputs)
                return message
            if display in places:
                item.test_outputs[places[display]].data = from_dict(message["content"]["data"])

    return next_message
