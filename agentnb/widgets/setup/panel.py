"""The widget. What is typed is never part of its state, and each action has a thread, so that no cell waits for one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from markupsafe import Markup

from agentnb.agents.agent import agent_in
from agentnb.base import notebook
from agentnb.base.errors import AgentnbError, GraphError, NodeError, StoreError, brief
from agentnb.base.markup import NO_MATHS, NOTHING, joined, plain, style_sheet, tag
from agentnb.engine import tag_contents
from agentnb.plugins.auth import Consent, OAuth, Refused, credentials
from agentnb.plugins.plugin import Plugin
from agentnb.plugins.registry import ADAPTERS, offers
from agentnb.widgets import cells
from agentnb.widgets.protocols import GraphLike
from agentnb.widgets.setup import forms, kept
from agentnb.widgets.setup.changes import Change, as_python
from agentnb.widgets.setup.orders import MisplacedSecret, Typed, ordered_plugin, ordered_tag
from agentnb.widgets.setup.standing import Standing, checked, hasty, on_trial

_UNTRUSTED = Standing(None, "bad", "It comes from a file that is not trusted. Load that with trust=True.")


class SetupPanel(anywidget.AnyWidget):
    """Get one from `Graph.setup`. What is typed as a secret is saved for this user, and leaves the panel at once."""

    _esm = Path(__file__).with_name("setup.js").read_text("utf-8")
    _css = Path(__file__).with_name("setup.css").read_text("utf-8")

    parts = traitlets.List(traitlets.Unicode()).tag(sync=True)
    """Its HTML. The page replaces only the parts that change."""
    busy = traitlets.List(traitlets.Unicode()).tag(sync=True)
    """The forms whose action is under way."""

    def __init__(self, graph: GraphLike) -> None:
        super().__init__()
        kept.restore(graph)
        self._graph, self._variable, self._token = graph, kept.variable_of(graph), f"agentnb-setup-{id(self)}"
        self._standings: dict[str, Standing] = {}
        self._notices: dict[str, Markup] = {}
        self._offer, self._sign_in_kind = next(iter(offers())), "none"
        self._snapshots: list[cells.Snapshot] = []
        self._painting = threading.RLock()
        self._actions: dict[str, tuple[Callable[[Typed], str | None], str]] = {
            "add_tag": (self._add_tag, "tags"),
            "remove_tag": (self._remove_tag, "tags"),
            "check": (self._check, "plugins"),
            "sign_in": (self._sign_in, "plugins"),
            "finish": (self._finish, "plugins"),
            "sign_out": (self._sign_out, "plugins"),
            "uninstall": (self._uninstall, "plugins"),
            "choose": (self._choose, "shop"),
            "choose_sign_in": (self._choose_sign_in, "shop"),
            "install": (self._install, "shop"),
        }
        self.on_msg(self._receive)
        self._paint()
        self._endings = [cells.after_each_cell(self._follow), graph.watch(self._paint)]
        cells.close_with_cell(self.close)

    def close(self) -> None:
        while getattr(self, "_endings", None):
            self._endings.pop()()
        super().close()

    def __repr__(self) -> str:
        return f"<Setup of {self._graph!r}>"

    def _ipython_display_(self) -> None:
        if self.comm and not cells.is_static(None):
            self._snapshots.append(cells.Snapshot(self, self._token, self._still()))
        else:
            cells.publish(self._still())

    def _newest(self) -> GraphLike:
        """Running a cell again may have put a new graph in the old one's place."""
        found: Any = shell.user_ns.get(self._variable) if (shell := notebook.shell()) else None
        return found if type(found) is type(self._graph) and found.name == self._graph.name else self._graph

    def _follow(self) -> None:
        if (newest := self._newest()) is not self._graph:
            self._endings.pop()()
            self._graph = newest
            self._endings.append(newest.watch(self._paint))
        self._paint()

    # Receiving a form.

    def _receive(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        with self._painting:
            if message["form"] in self.busy:
                return
            self.busy = [*self.busy, message["form"]]
        threading.Thread(target=self._act, kwargs=message, name="agentnb-setup", daemon=True).start()

    def _act(self, action: str, form: str, typed: Typed) -> None:
        act, section = self._actions[action]
        try:
            said = forms.notice(act(typed) or "")
            if action in ("add_tag", "install"):
                self.send({"empty": form})
        except Exception as error:  # Also from another package's plugin. On this thread nobody else would see it.
            said = forms.notice(str(error) if isinstance(error, AgentnbError) else brief(repr(error), 300), "bad")
            if isinstance(error, MisplacedSecret):
                self.send({"empty": form, "box": error.box})
        with self._painting:
            self._notices = {section: said}
            try:
                self._paint()
            finally:
                self.busy = [each for each in self.busy if each != form]

    # The actions. Each may return what to tell the user.

    def _change(self, agent: str | None, name: str, thing: Any) -> None:
        with kept.editing:
            graph = self._newest()
            change = Change.to(thing, graph, agent, name)
            if thing is None and change.before is None:  # Another click has removed it.
                return
            change.put(graph, thing)
            try:
                kept.keep(graph, change)
            except StoreError as error:
                line = as_python([change], graph, self._variable or "graph")
                raise StoreError(
                    f"That is done, but will last only if you put it in a cell:\n{line}\n{error}"
                ) from None

    def _add_tag(self, typed: Typed) -> str:
        added = ordered_tag(typed)
        if added.file:
            try:
                tag_contents.text_now(added, self._graph.workflow)
            except NodeError as error:
                raise GraphError(f"#{added.name} was not added, since {added.file} cannot be read: {error}") from None
        self._change(None, added.name, added)
        return f"Added #{added.name}."

    def _remove_tag(self, typed: Typed) -> str:
        self._change(None, typed["name"], None)
        return f"Removed #{typed['name']}."

    def _choose(self, typed: Typed) -> None:
        self._offer, self._sign_in_kind = typed["kind"], "none"

    def _choose_sign_in(self, typed: Typed) -> None:
        self._sign_in_kind = typed["sign_in"]

    def _install(self, typed: Typed) -> str:
        if not (agent := typed["agent"].strip()):
            raise GraphError("Name the agent to install it on. A new name makes a new agent.")
        plugin, secrets = ordered_plugin(typed["offer"], typed)
        workflow = self._graph.workflow
        try:
            if problems := list(plugin.problems(workflow)):
                raise GraphError(*problems)
            with on_trial(secrets):
                self._standings[repr(plugin)] = checked(plugin, workflow)
        except (GraphError, Refused) as error:
            raise GraphError(f"Not installed: {error}") from None
        self._change(agent, plugin.name, plugin)
        self._sign_in_kind = "none"
        return f"Installed {plugin.name} on {agent}."

    def _uninstall(self, typed: Typed) -> str:
        self._change(typed["agent"], typed["plugin"], None)
        return f"Uninstalled {typed['plugin']} from {typed['agent']}."

    def _plugin(self, typed: Typed) -> Plugin:
        for agent, plugin, standing in self._installed():
            if (agent, plugin.name) == (typed["agent"], typed["plugin"]) and standing is not _UNTRUSTED:
                return plugin
        raise GraphError(f"The agent {typed['agent']!r} no longer has {typed['plugin']!r}.")

    def _standing(self, plugin: Plugin) -> Standing:
        try:
            return self._standings.get(repr(plugin), Standing(plugin.auth)).now()
        except NodeError as error:  # The saved credentials cannot be read.
            return Standing(None, "bad", str(error))

    def _check(self, typed: Typed) -> None:
        plugin = self._plugin(typed)
        try:
            standing = checked(plugin, self._graph.workflow)
        except (GraphError, Refused) as error:
            standing = Standing.of(self._standing(plugin).auth, "bad", str(error), refused=isinstance(error, Refused))
        self._standings[repr(plugin)] = standing

    def _sign_in(self, typed: Typed) -> None:
        plugin, workflow = self._plugin(typed), self._graph.workflow
        known = self._standing(plugin).auth
        name, secret = known and known.asks_for, typed.get("secret", "").strip()
        if name and not secret and ("secret" in typed or not credentials.is_set(name)):
            raise GraphError(f"Nothing was given for {name}.")
        try:
            with on_trial({name: secret} if name and secret else {}):
                auth = hasty(plugin).completed_auth(workflow)
                consent = auth.sign_in() if isinstance(auth, OAuth) else None
                standing = Standing.of(auth, "", "") if consent else checked(plugin, workflow)
        except Refused as error:
            raise Refused(f"Not signed in, and nothing was saved: {error}") from None
        self._standings[repr(plugin)] = standing._replace(consent=consent)
        if consent:
            threading.Thread(target=self._await, args=(plugin, consent), name="agentnb-setup", daemon=True).start()

    def _await(self, plugin: Plugin, consent: Consent) -> None:
        is_given = consent.wait()
        if (standing := self._standing(plugin)).consent is consent:
            self._standings[repr(plugin)] = Standing.of(standing.auth, "good", "Signed in." * is_given)
            self._paint()

    def _finish(self, typed: Typed) -> None:
        if consent := self._standing(self._plugin(typed)).consent:
            consent.finish(typed["secret"])

    def _sign_out(self, typed: Typed) -> str | None:
        plugin = self._plugin(typed)
        if not (auth := self._standing(plugin).auth):
            return None
        auth.sign_out()
        if not auth.missing():
            return f"{auth.asks_for or 'Its key'} is set in the environment, which still signs you in."
        self._standings[repr(plugin)] = Standing(auth)
        return None

    # Painting, which reaches no server.

    def _installed(self) -> list[tuple[str, Plugin, Standing]]:
        workflow = self._graph.workflow
        return [
            (agent.name, plugin, self._standing(plugin) if workflow.trusts(agent) else _UNTRUSTED)
            for agent in filter(None, (agent_in(workflow, name) for name in workflow.agents))
            for plugin in agent.plugins
        ]

    def _code(self) -> str:
        graph = self._graph
        try:
            return as_python([c for c in kept.changes_of(graph) if c.holds(graph)], graph, self._variable or "graph")
        except StoreError:  # The action that met this has said so.
            return ""

    def _paint(self) -> None:
        with self._painting:
            if not self.comm:
                return
            workflow, said = self._graph.workflow, self._notices
            cards = (forms.card(*each, trusted=each[2] is not _UNTRUSTED) for each in self._installed())
            parts = [
                # The snapshot is hidden for as long as this is on the page.
                style_sheet(f".agentnb-snapshot.{self._token} {{ display: none }}"),
                forms.section("Tags", forms.tag_list(workflow, live=True)),
                forms.new_tag(),
                said.get("tags", NOTHING),
                forms.section("Installed plugins", joined(cards) or forms.NONE),
                said.get("plugins", NOTHING),
                forms.section("Marketplace", forms.shop(self._offer, self._sign_in_kind, workflow.agents, self._token)),
                said.get("shop", NOTHING),
                forms.lines(self._code(), live=True),
            ]
            self.parts = list(map(str, parts))
            for snapshot in self._snapshots:
                snapshot.update(self._still())

    def _still(self) -> dict[str, str]:
        page = tag(
            "div",
            forms.section("Tags", forms.tag_list(self._graph.workflow, live=False)),
            forms.section("Installed plugins", joined(forms.described(*e) for e in self._installed()) or forms.NONE),
            forms.section("Marketplace", tag("div", ", ".join([*offers(), *ADAPTERS]))),
            forms.lines(self._code(), live=False),
            kind=NO_MATHS,
        )
        return {"text/html": page, "text/plain": plain(self)}
