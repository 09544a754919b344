"""The Options tab. It lists the fields of a node and of its model, whatever they are."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from agentnb.base.markup import NOTHING, tag
from agentnb.values.definition import Definition, Export
from agentnb.views.conversation import heading
from agentnb.views.paging import whole_text
from agentnb.views.wording import count
from agentnb.widgets.debugger.pane import Content, Pane, Tab
from agentnb.widgets.debugger.selection import Selection


def _options(selection: Selection, pane: Pane) -> Content:
    holder, node = selection.scene.plan.find(selection.path)
    model = selection.view.options.model_of(holder, node)
    return Content(_listed(f"The {node.kind} node", node) + (_listed("Its model", model) if model else NOTHING))


def _listed(title: str, definition: Definition) -> Markup:
    """As they would be exported, which leaves credentials out."""
    # A subgraph's nodes have options of their own.
    given = definition.dump(Export(dump_workflow=lambda workflow, export: {"nodes": list(workflow.nodes)}))
    own, usual = list[Markup](), list[Markup]()
    for name, field in type(definition).model_fields.items():
        default = field.get_default(call_default_factory=True)
        if given.get(name) is not None:
            own.append(_line(name, _text(given[name]), field.description))
        elif (
            name in definition.model_fields_set
            and (value := getattr(definition, name)) is not None
            and value != default
        ):
            own.append(_line(name, "(set, and not shown)", field.description))
        else:
            usual.append(_line(name, repr(default), field.description))
    folded = tag("summary", f"{count(len(usual), 'option')} left as usual"), tag("table", *usual, kind="options")
    return heading([title]) + tag("table", *own, kind="options") + tag("details", *folded)


def _line(name: str, value: str, description: str | None) -> Markup:
    return tag("tr", tag("th", name), tag("td", tag("pre", value)), tag("td", description or "", kind="who"))


def _text(value: Any) -> str:
    is_code = isinstance(value, dict) and isinstance(value.get("source"), list)
    return whole_text("\n".join(value["source"]) if is_code else value)


OPTIONS = Tab("Options", _options)
