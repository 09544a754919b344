"""What the magics know about the notebook that they run in."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from agentnb.base import notebook
from agentnb.base.errors import AgentnbWarning, GraphError, Interrupted, a_kind, brief_warnings, suggest
from agentnb.magic.front_end import Deletions
from agentnb.magic.line import DEFAULT_GRAPH
from agentnb.magic.statements import CELL_MAGIC, Head, statements

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, InteractiveShell

    from agentnb.graph import Graph
    from agentnb.magic.claims import Claims
    from agentnb.magic.parts import Place


class Session:
    def __init__(self, shell: InteractiveShell) -> None:
        self.shell = shell
        self.claims: Claims | None = None
        """From the first declaration on."""
        self._cell_id: str | None = None
        self._cell = ""
        self._request: str | None = None
        self._typed: str | None = None
        self._deletions = Deletions()
        self._watched: WeakSet[Graph] = WeakSet()

    @classmethod
    def of(cls, shell: InteractiveShell) -> Session:
        """The shell's one session, which outlives `%reload_ext`."""
        if "agentnb" not in shell.meta:
            shell.meta["agentnb"] = session = cls(shell)
            shell.events.register("pre_run_cell", session._before_cell)
            shell.events.register("post_run_cell", session._after_cell)
        found: Session = shell.meta["agentnb"]
        return found

    def _before_cell(self, info: ExecutionInfo) -> None:
        ours = CELL_MAGIC.match(text := info.raw_cell or "")
        # Blank lines stand for those above the magic, so that errors count lines as the cell does.
        self._typed = "\n" * ours["above"].count("\n") + text[ours.end() :] if ours else None
        request = self.shell.get_parent() if hasattr(self.shell, "get_parent") else {}
        before, self._request = self._request, request.get("header", {}).get("msg_id")
        if before and before == self._request:  # Code that the cell runs, as `%%capture` and `%run` do.
            return
        self._cell_id, self._cell = info.cell_id, text
        deleted = self._deletions.told_by(request, info.cell_id)
        if self.claims:
            with brief_warnings():
                self.claims.deleted(deleted)
                self.claims.before_running(info.cell_id or "", text)

    def _after_cell(self, result: object) -> None:
        self._deletions.finished(self._cell_id)

    def claim(self, head: Head | None, graph: Graph, places: Iterable[Place]) -> None:
        """Note what a statement has declared, if it stands in the running cell and was not called from elsewhere."""
        from agentnb.magic.claims import Claim, Claims
        from agentnb.magic.parts import part_at

        if head is None or (text := statements(self._cell).get(head)) is None:
            return
        self.claims = self.claims or Claims(self.shell.user_ns)
        claim = Claim(graph, {place: part_at(graph.workflow, place) for place in places}, text)
        if self._cell_id:
            self.claims.add(self._cell_id, head, claim)
        elif self._request:  # A terminal has no cells to edit.
            self.claims.add_unplaced(claim)

    def as_typed(self, body: str) -> str:
        """The running cell's body, without IPython's clean-up, which would take `>>> ` out of a prompt."""
        typed, self._typed = self._typed, None
        return (body if typed is None else typed).replace("\r\n", "\n")

    def variable(self, dotted: str) -> Any:
        name, *attributes = dotted.split(".")
        if name not in self.shell.user_ns:
            near = suggest(name, self.variable_names())
            advice = near if "Did you" in near else " Run the cell that defines it first."
            raise GraphError(f"@{dotted}: the notebook has no variable {name!r}.{advice}")
        value = self.shell.user_ns[name]
        for attribute in attributes:
            if not hasattr(value, attribute):
                raise GraphError(f"@{dotted}: {a_kind(value)} has no attribute {attribute!r}.")
            value = getattr(value, attribute)
        return value

    def variable_names(self) -> list[str]:
        return [name for name in self.shell.user_ns if name[:1] != "_" and name not in self.shell.user_ns_hidden]

    def graphs(self) -> dict[str, Graph]:
        from agentnb.graph import Graph

        values = self.shell.user_ns
        return {name: values[name] for name in self.variable_names() if isinstance(values[name], Graph)}

    def find_graph(self, variable: str) -> Graph | None:
        from agentnb.graph import Graph

        found = self.shell.user_ns.get(variable)
        if found is not None and not isinstance(found, Graph):
            kind = f"{type(found).__module__.partition('.')[0]}.{type(found).__name__}".removeprefix("builtins.")
            raise GraphError(
                f"The variable {variable!r} holds a {kind}, not an agentnb Graph. Rename it, or use --into OTHER."
            )
        return found

    def graph(self, variable: str) -> Graph:
        if (found := self.find_graph(variable)) is None:
            others = suggest(variable, self.graphs())
            advice = f"{others} Name one with --into." if others else " Declare a node with %%workflow first."
            raise GraphError(f"There is no graph in the variable {variable!r}.{advice}")
        return found

    @contextmanager
    def editing(self, variable: str) -> Iterator[Graph]:
        """The graph in `variable`, or a new one. An error leaves the notebook as it was."""
        from agentnb.graph import Graph

        graph = self.find_graph(variable)
        graph = Graph(self.name_for(variable)) if graph is None else graph
        before = graph.workflow
        try:
            yield graph
        except BaseException:
            graph.workflow = before
            raise
        self.put(variable, graph)

    def put(self, variable: str, graph: Graph) -> None:
        """Make `graph` one of the notebook's own, to which its pins come back."""
        from agentnb.magic.pins import PinWatcher

        self.shell.user_ns[variable] = graph
        if graph not in self._watched:
            self._watched.add(graph)
            PinWatcher(graph)

    def name_for(self, variable: str) -> str:
        if variable != DEFAULT_GRAPH:
            return variable
        from agentnb.spec.workflow import UNNAMED

        # A Windows path parts at both kinds of slash.
        return PureWindowsPath(path).stem if (path := notebook.file()) else UNNAMED


@contextmanager
def brief_reports() -> Iterator[None]:
    """Report warnings and an interrupt without our files and frames, which tell the user nothing."""
    try:
        with brief_warnings():
            yield
    except KeyboardInterrupt as interrupt:
        raise Interrupted(*interrupt.args) from None


def warn_again(message: str) -> None:
    """Warn every time, since the same cell is run again and again."""
    warnings.warn_explicit(message, AgentnbWarning, "%workflow", 1)
