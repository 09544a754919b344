"""`%workflow`: each command is a call that the user could have typed."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentnb import loading
from agentnb.base.errors import GraphError, a_kind, suggest
from agentnb.formats.arguments import REFERENCE
from agentnb.graph import Graph
from agentnb.magic.cell import declare, warn_of_cycle
from agentnb.magic.line import Line, Value, parse_line
from agentnb.magic.options import Option, flag_of, read_options, resolved
from agentnb.magic.parts import Place
from agentnb.magic.run_options import run_arguments
from agentnb.magic.session import Session, warn_again
from agentnb.magic.statements import Head, head_of
from agentnb.magic.vocabulary import COMMANDS, graph_variable, help_on, own_kinds, usage
from agentnb.models.model import Model
from agentnb.record.results import RunStatus
from agentnb.run import Run
from agentnb.spec.tags import Tag
from agentnb.spec.workflow import Workflow
from agentnb.widgets.live import show


def obey(session: Session, text: str) -> Any:
    line = parse_line(text)
    first = line.words[0].lower() if line.words else "help"
    if "help" in line.options:
        return print(help_on(*line.words[:1]))
    if first in own_kinds() or "." in first:
        return declare(session, text, "", head_of(text))
    if first not in COMMANDS:
        raise GraphError(f"%workflow has no command {first!r}.{suggest(first, [*COMMANDS, *own_kinds()])}")
    line.arguments = line.arguments.after(1)
    if first in ("run", "debug"):
        _gather_inputs(line, COMMANDS[first].options)
    options = read_options(line, COMMANDS[first].options)
    return getattr(_Call(session, first, line, graph_variable(options), options, head_of(text)), first)()


def _gather_inputs(line: Line, known: dict[str, Option]) -> None:
    """NAME=VALUE stands before the options, or after one that takes no value, as in `--batch n=5`."""
    inputs = [line.arguments] if line.words else []
    for keyword, values in line.options.items():
        option = known.get(keyword.removeprefix("no_"))
        if option and option.types == {bool} and "=" in values[-1].typed:
            inputs.append(values.pop())
            values.append(Value())
    if inputs:
        line.options.setdefault("input", []).extend(inputs)


@dataclass
class _Call:
    """A method for each of `COMMANDS`."""

    session: Session
    command: str
    line: Line
    variable: str
    options: dict[str, Any]
    head: Head | None

    def show(self) -> None:
        self._words(0)
        self._graph.display(**self.options)

    def run(self) -> Run:
        run = self._graph.run(**run_arguments(self.session, self._graph, self.options))
        if self.options.get("batch") and run.status is RunStatus.PAUSED and run.questions().empty:
            print(f"To collect the replies, also after a restart: {self.variable}.last_run.resume().wait()")
        return run

    def debug(self) -> Any:
        return self._graph.debug(**run_arguments(self.session, self._graph, self.options))

    def connect(self) -> None:
        source, target = self._ends()
        with self.session.editing(self.variable) as graph:
            graph.connect(source, target, **self._resolved(self.options))
        self.session.claim(self.head, graph, [("edges", (source, target))])
        for name in {source: None, target: None}:
            if name not in graph.nodes:
                warn_again(f"There is no node {name!r} yet.{suggest(name, graph.workflow.nodes)}")
        warn_of_cycle(graph)
        show(graph, static=True, focus=target if target in graph.nodes else None)

    def disconnect(self) -> None:
        source, target = self._ends()
        if not self._went_with_its_cell(("edges", (source, target))):
            self._graph.disconnect(source, target)
        show(self._graph, static=True, focus=target if target in self._graph.nodes else None)

    def set(self) -> None:
        what, value = self._name_and_value()
        if what not in ("model", "goal", "name") or not value.typed:
            raise self._misused()
        if not REFERENCE.fullmatch(self.options.get("api_key", "@none")):
            raise GraphError("That would be saved with the cell. Write --api-key @VARIABLE or --api-key-env NAME.")
        given = self._resolved(value.text)
        if what == "model" and self.options:
            settings = self._resolved(self.options)
            given = given.replace(**settings) if isinstance(given, Model) else Model(given, **settings)
        elif self.options:
            raise GraphError(f"{flag_of(next(iter(self.options)))} goes with `set model`, not with `set {what}`.")
        elif what != "model" and not isinstance(given, str):
            raise GraphError(f"The {what} is text, not {a_kind(given)}.")
        with self.session.editing(self.variable) as graph:
            setattr(graph, what, given)
        if what != "name":  # Runs and side effects are filed under that, so it never changes by itself.
            self.session.claim(self.head, graph, [(what, None)])

    def tag(self) -> None:
        name, value = self._name_and_value()
        if bool(value.typed) == ("file" in self.options):
            raise self._misused()
        with self.session.editing(self.variable) as graph:
            if value.typed:
                graph.add(Tag.written(name, self._resolved(value.text)))
            else:
                graph.tag(name, **self._resolved(self.options))
        self.session.claim(self.head, graph, [("tags", name.removeprefix("#"))])

    def export(self) -> None:
        self._graph.save(path := self._path(), **self.options)
        print(f"Wrote {path}")

    def load(self) -> None:
        self.session.find_graph(self.variable)  # Any other value there is the user's, and stays.
        self.session.put(self.variable, graph := loading.load(self._path(), **self.options))
        show(graph, static=True)

    def remove(self) -> None:
        names, graph = [name.rstrip(",") for name in self.line.words], self._graph
        if not names:
            raise self._misused()
        with self.session.editing(self.variable):
            for name in names:
                if not self._went_with_its_cell(("nodes", name)):
                    graph.remove(name)
        show(graph, static=True)

    def reset(self) -> None:
        self._words(0)
        # In place, since pictures and subgraph nodes hold this graph.
        with self.session.editing(self.variable) as graph:
            graph.workflow = Workflow(graph.name, identity=graph.workflow.identity, load=graph.workflow.load)
        if self.session.claims:
            self.session.claims.reset(graph)

    def help(self) -> None:
        print(help_on(*self.line.words[:1]))

    @property
    def _graph(self) -> Graph:
        return self.session.graph(self.variable)

    def _went_with_its_cell(self, place: Place) -> bool:
        return bool(self.session.claims and self.session.claims.took_out(self._graph, place))

    def _resolved(self, data: Any) -> Any:
        return resolved(data, self.session.variable)

    def _misused(self) -> GraphError:
        return GraphError(f"Write it as: {usage(self.command)}")

    def _words(self, count: int) -> list[str]:
        if len(words := [word for word in self.line.words if word not in ("->", "→")]) != count:
            raise self._misused()
        return words

    def _ends(self) -> list[str]:
        return [name.rstrip(",") for name in self._words(2)]

    def _name_and_value(self) -> tuple[str, Value]:
        """From `NAME VALUE`, `NAME=VALUE` or `NAME = VALUE`."""
        if not self.line.words:
            raise self._misused()
        name = self.line.words[0].partition("=")[0]
        return name, Value(self.line.arguments.typed.removeprefix(name).lstrip().removeprefix("=").lstrip())

    def _path(self) -> Path:
        if not self.line.words:
            raise self._misused()
        return Path(str(self._resolved(self.line.arguments.text))).expanduser()
