"""For scripts that answer packed requests, and rows that are asked alone."""

import re


def rows_in(request):
    """Each row's text, by its name in the pack. A row that is alone has the name `None`."""
    prompt = request["messages"][-1]["content"]
    names = request.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("required", [])
    if not names or not re.fullmatch(r"rowx*_\d+", names[0]):
        return {None: prompt}
    marks = [*names, names[0].partition("_")[0] + "_end"]
    return {name: prompt.split(f"[{name}]\n")[1].split(f"\n\n[{marks[at + 1]}]")[0] for at, name in enumerate(names)}


def answering(answer):
    """A script that gives `answer(text)` for each row."""

    def script(request):
        answers = {name: answer(text) for name, text in rows_in(request).items()}
        return answers.get(None, answers)

    return script
