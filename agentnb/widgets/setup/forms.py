"""The panel's HTML. Each form names the action that it asks for, and `setup.js` sends its boxes there."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup
from pydantic.fields import FieldInfo

from agentnb.base.errors import GraphError, brief
from agentnb.base.markup import NOTHING, joined, link, tag
from agentnb.plugins.auth import OAuth
from agentnb.plugins.marketplace import offer, settings_of
from agentnb.plugins.plugin import Plugin
from agentnb.plugins.registry import ADAPTERS, offers
from agentnb.spec import tags
from agentnb.spec.workflow import Workflow
from agentnb.widgets.setup.orders import AUTH, SECRET_FIELDS, SETTING, SIGN_INS
from agentnb.widgets.setup.standing import Standing

NONE = tag("div", "None yet.", kind="faint")
_MCP_ENV = "NAME=value for each variable of the command. The values are saved as secrets."


def section(title: str, *parts: object) -> Markup:
    return joined([tag("h4", title), *parts])


def notice(message: str, tone: str = "") -> Markup:
    role = "alert" if tone == "bad" else "status"
    return tag("div", message, kind=f"notice {tone}", role=role) if message else NOTHING


def _form(action: str, *parts: object, kind: str = "line", **about: str) -> Markup:
    hidden = (tag("input", type="hidden", name=name, value=value) for name, value in about.items())
    key = " ".join([action, *about.values()])
    return tag("form", *hidden, *parts, data_action=action, data_key=key, autocomplete="off", kind=kind)


def _button(name: str, kind: str = "", **attributes: object) -> Markup:
    return tag("button", name, kind=kind, **attributes)


def _box(name: str, hint: str, *, required: bool = False, **attributes: object) -> Markup:
    return tag("input", name=name, placeholder=hint, title=hint, required=required or None, **attributes)


def _secret_box(hint: str, *, required: bool = False, **attributes: object) -> Markup:
    return _box("secret", hint, required=required, type="password", autocomplete="new-password", **attributes)


def _labelled(label: str, control: Markup) -> Markup:
    return tag("label", tag("span", label), control, kind="field")


def _tick(name: str, label: str) -> Markup:
    return tag("label", tag("input", type="checkbox", name=name), label, kind="tick")


# Tags.


def tag_list(workflow: Workflow, *, live: bool) -> Markup:
    def line(each: tags.Tag) -> Markup:
        what = f"the file {each.file}" if each.file else brief(each.value)
        said = tag("span", tag("b", f"#{each.name}"), " ", what, kind="wide")
        remove = _button("Remove", aria_label=f"Remove #{each.name}")
        return _form("remove_tag", said, remove, name=each.name) if live else tag("div", said)

    texts = (text for node in workflow.nodes.values() for text in node.tagged_texts(workflow))
    used = dict.fromkeys(name for text in texts for name in tags.mentions(text) if not name[0].isdigit())
    lacking = [f"#{name}" for name in used if name not in workflow.tags]
    hint = notice(f"Not declared, and so sent as written: {', '.join(lacking)}.", "doubt") if lacking else NOTHING
    return (joined(line(each) for each in workflow.tags.values() if isinstance(each, tags.Tag)) or NONE) + hint


def new_tag() -> Markup:
    return _form(
        "add_tag",
        _box("name", "email, or notes.txt for a file", required=True, aria_label="Name of the tag"),
        _box("value", "A value, or the file's path or URL", required=True, aria_label="Value of the tag", kind="wide"),
        _tick("file", "It is a file"),
        _button("Add tag"),
    )


# Installed plugins.


def described(agent: str, plugin: Plugin, standing: Standing) -> Markup:
    about = tag("span", f"on {agent}, {plugin.reach()}.", kind="faint")
    state = tag("span", standing.text, kind=standing.tone if standing.text == standing.said else "", role="status")
    return tag("div", tag("b", plugin.name), " ", about, " ", state, kind="wide")


def card(agent: str, plugin: Plugin, standing: Standing, *, trusted: bool) -> Markup:
    def form(action: str, *parts: object) -> Markup:
        return _form(action, *parts, agent=agent, plugin=plugin.name)

    auth, is_in = standing.auth, trusted and not standing.missing
    top = [
        described(agent, plugin, standing),
        form("check", _button("Check")) if is_in else NOTHING,
        form("sign_out", _button("Sign out")) if auth and is_in else NOTHING,
        form("uninstall", _button("Uninstall")),
    ]
    below = NOTHING
    if standing.consent and standing.missing:
        box = _secret_box("If its last page does not load, paste that address", required=True, kind="wide")
        below = form("finish", link(standing.consent.url, "Open the sign-in page"), box, _button("Finish"))
    elif auth and standing.wants_secret:
        box = _secret_box(auth.asks_for or "", required=True, aria_label=auth.asks_for, kind="wide")
        below = form("sign_in", box, _button("Sign in", "primary"))
    elif isinstance(auth, OAuth) and (standing.missing or standing.refused):
        below = form("sign_in", _button("Sign in", "primary"))
    return tag("div", tag("div", *top, kind="line"), below, kind="card")


# The marketplace.


def shop(chosen: str, sign_in: str, agents: Iterable[str], token: str) -> Markup:
    choices = (
        tag("button", name, name="kind", value=name, aria_pressed=str(name == chosen).lower())
        for name in (*offers(), *ADAPTERS)
    )
    return _form("choose", *choices) + _order(chosen, sign_in, list(agents), token)


def _order(kind: str, sign_in: str, agents: list[str], token: str) -> Markup:
    try:
        found = offer(kind) or Plugin
    except GraphError as error:
        return notice(str(error), "bad")
    operations = tag("span", ", ".join(f"{kind}.{each}" for each in found.methods()), kind="faint")
    named = {"name": Plugin.model_fields["name"]} if kind in ADAPTERS else {}
    agent = _box("agent", "A new name makes a new agent.", required=True, value=[*agents, "assistant"][0], list=token)
    return _form(
        "install",
        tag("div", (inspect.getdoc(found) or "").partition("\n")[0], " ", operations),
        _labelled("for agent", agent),
        tag("datalist", *(tag("option", value=name) for name in agents), id=token),
        _fields(named | settings_of(found), SETTING, {"env": _MCP_ENV} if kind == "mcp" else {}),
        _sign_in([each.__name__ for each in found.sign_ins if each.__name__ in SIGN_INS], sign_in),
        tag("div", _button("Install", "primary"), _tick("approve", "Ask me before each call"), kind="line"),
        kind="card",
        offer=kind,
    )


def _sign_in(kinds: list[str], chosen: str) -> Markup:
    if not kinds:
        return NOTHING
    options = (tag("option", name, selected=name == chosen or None) for name in ("none", *kinds))
    choice = _labelled(
        "sign-in", tag("select", *options, name="sign_in", aria_label="sign-in", data_action="choose_sign_in")
    )
    if chosen not in kinds:
        return choice
    fields = SIGN_INS[chosen].model_fields
    (name,) = SECRET_FIELDS.keys() & fields.keys()
    secret = _secret_box("Saved for you alone, outside the notebook and the graph.")
    hints = {name: "Optional: the name of the variable that holds it, such as SHOP_KEY."}
    return joined([choice, _fields(fields, AUTH, hints), _labelled(SECRET_FIELDS[name], secret)])


def _fields(fields: Mapping[str, FieldInfo], start: str, hints: Mapping[str, Any]) -> Markup:
    def box(name: str, field: FieldInfo) -> Markup:
        required = field.is_required() and name not in hints
        default = f"Default: {field.default}" if field.default and not field.is_required() else ""
        hint = " ".join(filter(None, ["Required." * required, field.description, default]))
        return _box(start + name, hints.get(name, hint), required=required)

    return joined(_labelled(name, box(name, field)) for name, field in fields.items())


# The same as Python.


def lines(code: str, *, live: bool) -> Markup:
    if not code:
        return NOTHING
    said = "This notebook's store keeps these changes, and makes them again after Run All or a restart. "
    advice = tag("span", said, "To take them along with the notebook, put this in a cell.", kind="faint wide")
    copy = _button("Copy", type="button", data_copy=code) if live else NOTHING
    return section("As Python", tag("div", advice, copy, kind="line"), tag("pre", code))
