"""One thing done in the panel, as data that can be stored, done again, and written as a line of Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from agentnb.agents.agent import Agent, agent_in
from agentnb.base.errors import GraphError
from agentnb.plugins.marketplace import from_marketplace
from agentnb.plugins.plugin import Plugin
from agentnb.spec.tags import Tag
from agentnb.widgets.protocols import GraphLike

Settings = dict[str, Any]
_our_agents: WeakValueDictionary[int, Agent] = WeakValueDictionary()
"""Those that no cell declares."""


def settings_of(thing: Any) -> Settings | None:
    """A tag or a plugin as JSON data. It holds the names of secrets, never their values."""
    if isinstance(thing, Plugin):
        return {"plugin": getattr(thing, "kind", thing.name), "name": thing.name} | thing.dump()
    return thing.dump() if isinstance(thing, Tag) else None


class Change(NamedTuple):
    """To the tag `name`, or with an `agent` to its plugin of that name. `None` is no tag, or no plugin."""

    agent: str | None
    name: str
    before: Settings | None
    after: Settings | None
    makes_agent: bool = False

    @classmethod
    def to(cls, thing: Any, graph: GraphLike, agent: str | None, name: str) -> Change:
        """From what `graph` has now."""
        change = cls(agent, name, None, settings_of(thing))
        holder = change.holder(graph)
        makes_agent = agent is not None and (holder is None or id(holder) in _our_agents)
        return change._replace(before=settings_of(change.current(graph)), makes_agent=makes_agent)

    @property
    def subject(self) -> str:
        return f"{self.name} on {self.agent}" if self.agent else f"#{self.name}"

    def holder(self, graph: GraphLike) -> Agent | None:
        return agent_in(graph.workflow, self.agent)

    def current(self, graph: GraphLike) -> Any:
        if self.agent is None:
            return graph.workflow.tags.get(self.name)
        return agent.installed.get(self.name) if (agent := self.holder(graph)) else None

    def is_due(self, graph: GraphLike) -> bool:
        has_holder = self.agent is None or self.makes_agent or self.holder(graph) is not None
        return has_holder and settings_of(self.current(graph)) == self.before

    def holds(self, graph: GraphLike) -> bool:
        return settings_of(self.current(graph)) == self.after

    def made(self) -> Any:
        """The tag or the plugin."""
        if self.after is None:
            return None
        settings = dict(self.after)
        return from_marketplace(settings.pop("plugin"), settings) if self.agent else Tag(**Tag.decoded(settings))

    def put(self, graph: GraphLike, thing: Any) -> None:
        if self.agent is None:
            graph.untag(self.name) if thing is None else graph.add(thing)
        elif (agent := self.holder(graph)) is None:
            graph.add(made := Agent(self.agent).install(thing))
            _our_agents[id(made)] = made
        else:  # In place: adding it again would make an agent from an untrusted file trusted.
            agent.uninstall(self.name) if thing is None else agent.install(thing)

    def again(self, graph: GraphLike) -> str:
        """Says what happened."""
        try:
            self.put(graph, self.made())
        except GraphError as error:
            return f"could not restore {self.subject} ({str(error).rstrip('.')})"
        return f"{'added' if self.after else 'removed'} {self.subject}"

    def line(self, variable: str, thing: Any) -> str:
        if self.agent is None and thing is None:
            return f"{variable}.untag({self.name!r})"
        if self.agent is None:
            return f"{variable}.tag({self.name!r}, {f'file={thing.file!r}' if thing.file else repr(thing.value)})"
        agent = f"{variable}.workflow.agents[{self.agent!r}]"
        if self.after is None:
            # After Run All the store has uninstalled it already.
            return f"if {self.name!r} in {agent}.installed:\n    {agent}.uninstall({self.name!r})"
        settings = self.after | ({"auth": thing.auth} if thing.auth else {})
        kind = settings.pop("plugin")
        written = "".join(f", {key}={value!r}" for key, value in settings.items() if (key, value) != ("name", kind))
        return f"{agent}.install({kind!r}{written})"


def as_python(changes: Sequence[Change], graph: GraphLike, variable: str) -> str:
    """The lines that make these changes, all of which hold in `graph`."""
    things = [change.current(graph) for change in changes]
    agents = dict.fromkeys(change.agent for change in changes if change.makes_agent)
    names = {type(each.auth).__name__ for each in things if isinstance(each, Plugin) and each.auth}
    names |= {"Agent"} if agents else set()
    return "\n".join(
        [
            *([f"from agentnb import {', '.join(sorted(names))}", ""] if names else []),
            *(f"{variable}.add(Agent({name!r}))" for name in agents),
            *(change.line(variable, thing) for change, thing in zip(changes, things, strict=True)),
        ]
    )
