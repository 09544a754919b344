"""`Graph`: the one object that users hold."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

from agentnb import history, launch
from agentnb.base.errors import GraphError, UnknownName, a_kind, suggest, warn
from agentnb.base.keywords import passes_options_to
from agentnb.engine.state.options import Options
from agentnb.engine.state.signatures import affected, changed, signatures
from agentnb.formats import exporting
from agentnb.members import Nodes, Variables, declared_variables
from agentnb.models.budget import Budget
from agentnb.models.model import Model, checked_model, default_model
from agentnb.nodes.python import Python
from agentnb.run import Run
from agentnb.spec import validation
from agentnb.spec.node import Node
from agentnb.spec.plan import Plan
from agentnb.spec.workflow import UNNAMED, Edge, Resource, Workflow
from agentnb.widgets.setup import kept

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from agentnb.engine.controller import Controller
    from agentnb.engine.rows.addresses import Position
    from agentnb.evaluation.consistency import Consistency
    from agentnb.evaluation.improvement.result import Improvement
    from agentnb.evaluation.sweeping import Sweep

F = TypeVar("F", bound=Callable[..., Any])
Inputs = Mapping[str, Any] | None
FilePath = str | PathLike[str]


def load_workflow(path: Path, trust: bool) -> Workflow:
    """A subgraph's file, read again only when it changes."""
    return _load_version(path, trust, path.stat().st_mtime_ns if path.is_file() else None)


@lru_cache(maxsize=64)
def _load_version(path: Path, trust: bool, version: int | None) -> Workflow:
    # The one call upwards: the file may be in a dialect, and dialects are built on `Graph`.
    workflow: Workflow = import_module("agentnb.loading").load(path, trust).workflow
    return workflow


class Graph:
    """A workflow: nodes, and the edges that their names imply. It says what to do; a `Run` records what happened."""

    def __init__(
        self,
        name: str = UNNAMED,
        goal: str = "",
        variables: Mapping[str, Any] | None = None,
        *,
        model: Model | str | None = None,
        concurrency: int | None = None,
    ) -> None:
        self._workflow = Workflow(name, goal, concurrency=concurrency, load=load_workflow)
        self._plan: Plan | None = None
        self._last_run: Run[Graph] | None = None
        self._watchers: list[Callable[[], None]] = []
        self._edit(variables=declared_variables(variables or {}), model=checked_model(model))
        kept.restore_after_each_cell()

    @classmethod
    def of(cls, workflow: Workflow) -> Graph:
        graph = Graph()
        graph.workflow = replace(workflow, load=load_workflow)
        return graph

    # The definition.

    @property
    def workflow(self) -> Workflow:
        """The current definition, as an immutable value."""
        return self._workflow

    @workflow.setter
    def workflow(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._notify()

    @property
    def plan(self) -> Plan:
        """What the current definition means: its edges, loops and inputs."""
        if self._plan is None or not self._plan.is_current(self.workflow):
            self._plan = Plan(self.workflow)
        return self._plan

    def _edit(self, **changes: Any) -> None:
        self.workflow = replace(self.workflow, **changes)

    @property
    def name(self) -> str:
        """Its runs, pins and labels are stored under this."""
        return self.workflow.name

    @name.setter
    def name(self, name: str) -> None:
        from agentnb.evaluation.labelling.stored import follow_graph

        follow_graph(self.workflow, name)
        self._edit(name=name)

    @property
    def goal(self) -> str:
        """What the workflow is for, as a note for people."""
        return self.workflow.goal

    @goal.setter
    def goal(self, goal: str) -> None:
        self._edit(goal=goal, variables=self.workflow.variables_for_goal(goal))

    @property
    def model(self) -> Model | None:
        """The model of the nodes that name none. Assign a name or a `Model`."""
        return self.workflow.model

    @model.setter
    def model(self, model: Model | str | None) -> None:
        self._edit(model=checked_model(model), untrusted=self.workflow.untrusted - {".model"})

    @property
    def variables(self) -> dict[str, Any]:
        """By name: a default, or a JSON Schema. Change an entry, or assign a new dict."""
        return Variables(self.workflow.variables, lambda changed: self._edit(variables=declared_variables(changed)))

    @variables.setter
    def variables(self, variables: Mapping[str, Any]) -> None:
        self._edit(variables=declared_variables(variables))

    def add(self, *things: Node | Resource | Callable[..., Any]) -> Self:
        """Add nodes, agents or plain functions. A name that is already there is replaced."""
        workflow = self.workflow
        changes: dict[str, dict[str, Any]] = {}
        untrusted = set(workflow.untrusted)
        brought = [each for thing in things if isinstance(thing, Node) for each in thing.resources()]
        for given in (*brought, *things):
            thing = Python(function=given) if callable(given) and not isinstance(given, type) else given
            if not isinstance(thing, Node | Resource):
                raise GraphError(f"A graph holds nodes and agents, not {a_kind(thing)}.")
            section = "nodes" if isinstance(thing, Node) else thing.section
            changes.setdefault(section, dict(getattr(workflow, section)))[thing.name] = thing
            untrusted.discard(thing.name if section == "nodes" else f"{section}.{thing.name}")
        self._edit(**changes, untrusted=frozenset(untrusted))
        return self

    @overload
    def task(self, function: F, /, **options: Any) -> F: ...
    @overload
    def task(self, /, **options: Any) -> Callable[[F], F]: ...
    @passes_options_to(Python, "function")
    def task(self, function: Any = None, /, **options: Any) -> Any:
        """Add a function as a node named after it. The function is returned unchanged."""
        if function is None:
            return lambda function: self.task(function, **options)
        self.add(Python(function=function, **options))
        return function

    def remove(self, name: str) -> Self:
        """Remove a node, with its explicit edges and its pins. The store keeps its copy of those."""
        workflow, name = self.workflow, self.nodes[name].name
        self._edit(
            nodes={each: node for each, node in workflow.nodes.items() if each != name},
            edges={pair: edge for pair, edge in workflow.edges.items() if name not in pair},
            pins={each: pins for each, pins in workflow.pins.items() if each != name},
        )
        return self

    def connect(
        self, source: Any, target: Any, when: str | None = None, priority: int = 0, max_iterations: int | None = None
    ) -> Self:
        """Add an edge, in place of any other for this pair. With `max_iterations` it closes a loop."""
        source, target = (getattr(end, "name", getattr(end, "__name__", end)) for end in (source, target))
        edge = Edge(source=source, target=target, when=when, priority=priority, max_iterations=max_iterations)
        self._edit(edges={**self.workflow.edges, (source, target): edge})
        return self

    def disconnect(self, source: str, target: str) -> Self:
        """Remove an edge that `connect` made."""
        if (source, target) not in self.workflow.edges:
            raise UnknownName(
                f"No edge was connected from {source!r} to {target!r}. An inferred one follows the names."
            )
        self._edit(edges={pair: edge for pair, edge in self.workflow.edges.items() if pair != (source, target)})
        return self

    def tag(self, name: str, value: Any = None, *, file: FilePath | None = None) -> Self:
        """Declare `#name` for prompts and instructions: a value, or the text of a file or URL."""
        from agentnb.spec.tags import Tag

        return self.add(Tag(name=name, value=value, file=None if file is None else os.fspath(file)))

    def untag(self, name: str) -> Self:
        """Remove a tag, if there is one. `#name` then stays as it is written."""
        name = name.removeprefix("#")
        tags = {each: tag for each, tag in self.workflow.tags.items() if each != name}
        self._edit(tags=tags, untrusted=self.workflow.untrusted - {f"tags.{name}"})
        return self

    @property
    def nodes(self) -> Nodes:
        """By name. To change one, `add` a copy."""
        return Nodes(self.workflow.nodes)

    @property
    def edges(self) -> list[Edge]:
        """Every edge, inferred ones included."""
        return self.plan.edges

    def to_networkx(self) -> nx.DiGraph[str]:
        """The nodes and edges as a `networkx.DiGraph`."""
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph(name=self.name)
        graph.add_nodes_from((name, {"kind": node.kind, "node": node}) for name, node in self.workflow.nodes.items())
        graph.add_edges_from((e.source, e.target, e.model_dump(exclude={"source", "target"})) for e in self.plan.edges)
        return graph

    def validate(self, inputs: Inputs = None) -> None:
        """Raise a `GraphError` that lists every problem, and warn of likely slips. Each run does this first."""
        launch.check(self.plan, launch.gather_inputs(self.plan, inputs), Options())
        for doubt in validation.doubts(self.plan):
            warn(doubt)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {', '.join(self.workflow.nodes) or 'no nodes'}>"

    # Running.

    def start(
        self,
        inputs: Inputs = None,
        *,
        paused: bool = False,
        breakpoints: Iterable[str] = (),
        targets: Iterable[str] | None = None,
        sample: int | None = None,
        seed: int | None = None,
        model: Model | str | None = None,
        cache: bool = True,
        store: bool = True,
        budget: Budget | float | None = None,
        executor: Any = None,
        replay: FilePath | None = None,
        reuse: bool | Literal["recent"] = False,
        pins: bool = True,
        batch: bool = False,
        trace: bool | Literal["content"] = False,
    ) -> Run[Graph]:
        """Start a run in the background and return it at once.

        `targets` runs only what those nodes need. `sample` takes the first rows of the outermost maps, or with
        `seed` random ones, and previews side effects. `cache=False` asks afresh. `store=False` writes nothing to
        disk. `executor` is a Dask client or address. `replay` answers from a file made by `Run.record`. `reuse`
        takes over the last run's values where definition, inputs, files and sample are unchanged; with `"recent"`,
        a function's only if it was made since the node was declared. `pins=False` is for scoring: nodes answer their
        pinned rows themselves, side effects are previewed, and nothing is saved.
        `batch` sends requests through the provider's batch API, at half price. `resume` collects the replies.
        `trace` sends OpenTelemetry spans, and with `"content"` the prompts and replies in them.
        """
        kept.restore_all()  # The cell that has built this graph may not have ended yet.
        options = Options(
            targets=None if targets is None else _names(targets),
            sample=sample,
            seed=seed,
            model=checked_model(model),
            budget=Budget.of(budget),
            preview=sample is not None or not pins,
            pins=bool(pins),
            batch=bool(batch),
            trace=trace,
            breakpoints=set(_names(breakpoints)),
            cluster=launch.cluster_for(executor),
        )
        if replay is not None:
            from agentnb.evaluation.replay import Replay

            options.stand_in = Replay(replay)
        earlier = self.last_run if reuse else None
        controller = launch.launch(
            self.plan,
            inputs,
            options,
            cache=cache,
            store=bool(store),
            paused=paused,
            reuse=earlier.view if earlier else None,
            only_recent=reuse == "recent",
        )
        try:
            if paused:
                controller.wait()
            return self.announce(Run(controller, self))
        except KeyboardInterrupt:  # The caller never gets the run, and so could not stop it.
            controller.stop()
            raise

    @passes_options_to(start)
    def run(
        self,
        inputs: Inputs = None,
        *,
        targets: Iterable[str] | None = None,
        sample: int | None = None,
        seed: int | None = None,
        model: Model | str | None = None,
        cache: bool = True,
        store: bool = True,
        budget: Budget | float | None = None,
        executor: Any = None,
        **options: Any,
    ) -> Run[Graph]:
        """Run to the end or to a pause, with the options of `start`. Raises `RunFailed`, whose `.run` has the rest."""
        known = inspect.signature(Graph.start).parameters.keys() - {"self"}
        for name in options.keys() - known:
            advice = f" Inputs go in a dict: run({{{name!r}: ...}})." if name in self.plan.inputs else ""
            raise GraphError(f"A run has no option {name!r}.{advice or suggest(name, sorted(known))}")
        options |= {"targets": targets, "sample": sample, "model": model, "budget": budget, "executor": executor}
        run = self.start(inputs, seed=seed, cache=cache, store=store, **options)
        return run.wait_in_sight()

    @passes_options_to(start)
    async def arun(self, inputs: Inputs = None, **options: Any) -> Run[Graph]:
        """`run`, for async code."""
        return await self.start(inputs, **options)

    @property
    def last_run(self) -> Run[Graph] | None:
        """The run that was last started or resumed here, or else the newest stored one of this name."""
        if self._last_run is None and (controller := history.latest(self.name, load_workflow)):
            self._last_run = Run(controller, self)
        return self._last_run

    def runs(self) -> pd.DataFrame:
        """A row for each stored run of the graph of this name, newest first."""
        return history.runs(self.name)

    def open_run(self, id: str) -> Run[Graph]:
        """A stored run, as it was. Resuming it follows this graph."""
        if self._last_run and self._last_run.id == id:
            return self._last_run
        return Run(history.open_controller(id, self.name, False, load_workflow), self)

    @property
    def stale(self) -> set[str]:
        """The nodes edited since the last run, and their descendants."""
        if (run := self.last_run) is None:
            return set()
        return affected(self.plan, changed(run.view.record.signatures, signatures(self.plan, run.view.options)))

    @property
    def followed_run(self) -> Run[Graph] | None:
        """The run that this graph's pictures follow. Unlike `last_run`, it never looks in the store."""
        return self._last_run

    def announce(self, run: Run) -> Run[Graph]:
        """Make `run` the one that this graph's pictures follow."""
        self._last_run = run
        self._notify()
        return run

    def watch(self, watcher: Callable[[], None]) -> Callable[[], None]:
        """Call `watcher` after each edit, and when a run starts or resumes. Returns the function that ends this."""
        self._watchers.append(watcher)
        return lambda: self._watchers.remove(watcher) if watcher in self._watchers else None

    def _notify(self) -> None:
        for watcher in list(self._watchers):
            watcher()

    # Showing.

    def display(self, *, static: bool | None = None) -> None:
        """Show the picture, which is recoloured as any run of this graph advances."""
        from agentnb.widgets.live import show

        show(self, static=static)

    def _ipython_display_(self) -> None:
        self.display()

    @passes_options_to(start, "paused")
    def debug(self, inputs: Inputs = None, *, static: bool | None = None, **options: Any) -> Any:
        """The step-by-step widget, paused before the first node. Its `.run` is the `Run`."""
        from agentnb.widgets.debugger import debug_graph

        return debug_graph(self, inputs, static=static, **options)

    def setup(self) -> Any:
        """The panel for tags, plugins and signing in."""
        from agentnb.widgets.setup.panel import SetupPanel

        return SetupPanel(self)

    def to_dot(self, run: Run[Graph] | None = None) -> str:
        """The picture in Graphviz's language, coloured by `run` if given."""
        from agentnb.views.picture import to_dot

        return to_dot(run.view.plan, run.view) if run else to_dot(self.plan, None)

    def to_svg(self, run: Run[Graph] | None = None) -> str:
        """The picture as SVG text, coloured by `run` if given."""
        from agentnb.views.picture import to_svg

        return to_svg(run.view.plan, run.view) if run else to_svg(self.plan, None)

    # Exporting.

    def to_json(self) -> str:
        """The workflow as JSON text. Raises `GraphError` naming whatever cannot be carried."""
        return self._exported()

    def _exported(self, folder: Path | None = None) -> str:
        if self._last_run:
            model = default_model() or self._last_run.view.options.model
        else:  # A file that was only loaded was built elsewhere, and keeps what it says of that.
            model = None if isinstance(self.workflow.identity, Path) else default_model()
        return exporting.to_json(self.plan, launch.notebook_inputs(self.plan), folder, model)

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the JSON that `agentnb.load` and `agentnb run` read or, by its ending, `.svg`, `.dot` or `.ipynb`.

        It replaces an earlier export, and any other file only with `overwrite`.
        """
        from agentnb.tables.writing import write_text

        file = Path(path).expanduser().absolute()
        match file.suffix.lower():
            case ".svg":
                text, is_ours = self.to_svg(), lambda old: 'class="agentnb-svg"' in old
            case ".dot" | ".gv":
                text, is_ours = self.to_dot(), lambda old: "compound=true fontname=Helvetica" in old
            case ".ipynb":
                return self.to_notebook(file, overwrite=overwrite)
            case "" | ".json" | ".yaml" | ".yml":
                text, is_ours = self._exported(file.parent), exporting.is_export
            case _:
                raise GraphError(f"Cannot save a graph as {file.name}. End the name in .json, .svg, .dot or .ipynb.")
        if not overwrite:
            exporting.check_target(file, is_ours)
        write_text(text, file)

    def to_notebook(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the graph as `%%workflow` cells. Only `overwrite` replaces a notebook that somebody has worked in."""
        from agentnb.formats.cells import is_as_exported, write_notebook

        if not overwrite:
            exporting.check_target(Path(path).expanduser(), is_as_exported)
        write_notebook(self.plan, Path(path), launch.notebook_inputs(self.plan))

    # Judging.

    def estimate(
        self,
        inputs: Inputs = None,
        *,
        targets: Iterable[str] | None = None,
        sample: int | None = None,
        seed: int | None = None,
        model: Model | str | None = None,
        cache: bool = True,
        batch: bool = False,
    ) -> pd.DataFrame:
        """A row for each node: the `calls` still to pay for, `cached`, `tokens` and `cost`. No model is called."""
        from agentnb.evaluation.estimate import estimate

        return estimate(self, inputs, targets=targets, sample=sample, seed=seed, model=model, cache=cache, batch=batch)

    def sweep(
        self,
        variants: Mapping[str, Iterable[Any]],
        inputs: Inputs = None,
        *,
        node: str | None = None,
        expected: Any = None,
        scorer: Callable[..., Any] | None = None,
        rubric: str | None = None,
        judge: Model | str | None = None,
        ordered: bool = True,
        sample: int | None = None,
        seed: int | None = None,
        model: Model | str | None = None,
        budget: Budget | float | None = None,
        cache: bool = True,
    ) -> Sweep[Run[Graph]]:
        """Run every combination of `variants`, such as `{"triage.prompt": [...]}`, and score each.

        `node` is the one to score, by default the last that is varied. The scoring is as in `Run.evaluate`.
        """
        from agentnb.evaluation.sweeping import sweep

        scoring: dict[str, Any] = {"scorer": scorer, "rubric": rubric, "judge": judge, "ordered": ordered}
        running: dict[str, Any] = {"sample": sample, "seed": seed, "model": model, "budget": budget, "cache": cache}
        return sweep(self.plan, variants, inputs, _run_of, node=node, expected=expected, **scoring, **running)

    def consistency(
        self,
        node: str,
        inputs: Inputs = None,
        *,
        n: int = 10,
        scorer: Callable[..., Any] | None = None,
        rubric: str | None = None,
        judge: Model | str | None = None,
        ordered: bool = True,
        concurrency: int | None = None,
        sample: int | None = None,
        seed: int | None = None,
        model: Model | str | None = None,
        budget: Budget | float | None = None,
        cache: bool = True,
    ) -> Consistency[Run[Graph]]:
        """Run `node` `n` times as separate samples, and measure how often its answers agree."""
        from agentnb.evaluation.consistency import consistency

        scoring: dict[str, Any] = {"scorer": scorer, "rubric": rubric, "judge": judge, "ordered": ordered}
        running: dict[str, Any] = {"sample": sample, "seed": seed, "model": model, "budget": budget, "cache": cache}
        return consistency(self.plan, node, inputs, _run_of, n=n, concurrency=concurrency, **scoring, **running)

    def improve(
        self,
        node: str,
        inputs: Inputs = None,
        expected: Any = None,
        *,
        budget: Budget | float,
        teacher: Model | str | None = None,
        only: Literal["examples", "prompt"] | None = None,
    ) -> Improvement:
        """Search examples and rewrites of the prompt on `dev`, and compare the best with the original on `test`.

        The right answers are the node's labels, or `expected`. `teacher` writes the rewrites; by default the node's
        own model. `budget` covers the comparison too. The graph stays as it is: to adopt the result, add its `.node`.
        """
        from agentnb.evaluation.improvement.search import improve

        return improve(self, node, inputs, expected, budget, teacher, only)

    def pin(
        self, node: str, value: Any, row: Position = None, *, index: Any = None, run: Run[Graph] | None = None
    ) -> Self:
        """Correct a value for good: wherever `node` meets the input that it had in `run`, by default the last."""
        from agentnb.evaluation.pins import pin

        pin(self, run, node, value, row, index)
        return self

    def unpin(self, node: str, row: Position = None, *, index: Any = None, run: Run[Graph] | None = None) -> Self:
        """Drop the pin of one row, or all of a node's."""
        from agentnb.evaluation.pins import unpin

        unpin(self, run, node, row, index)
        return self

    def restore_pins(self, *, renamed: Mapping[str, str] | None = None) -> Self:
        """Add the pins that the store keeps for a graph of this name. `renamed` gives the new names of old nodes."""
        from agentnb.evaluation.pins import restore

        if not isinstance(renamed, Mapping | None):
            raise GraphError(f"renamed is a dict such as {{'old': 'new'}}, not {a_kind(renamed)}.")
        restore(self, renamed or {})
        return self

    def pins(self, node: str) -> pd.DataFrame:
        """A row for each pin, with inputs and outputs: usable as `examples`, or as expected values."""
        from agentnb.evaluation.pins import pins

        return pins(self, node)

    def labels(self, node: str, part: Literal["dev", "test"] | None = None) -> pd.DataFrame:
        """A row for each label: what the node read, the right outputs, `_part` and `_drawn`."""
        from agentnb.evaluation.labelling.tables import labels

        return labels(self, node, part)

    def add_labels(self, node: str, table: pd.DataFrame | FilePath, *, overwrite: bool = False) -> Self:
        """Store the labels of a table or file shaped like `labels`. Where it disagrees, only `overwrite` takes its."""
        from agentnb.evaluation.labelling.tables import add_labels

        add_labels(self, node, table, overwrite)
        return self


def _run_of(controller: Controller, workflow: Workflow) -> Run[Graph]:
    """A run of a variant, with a graph of its own."""
    return Run(controller, Graph.of(workflow))


def _names(given: Iterable[Any]) -> list[str]:
    return (
        [given]
        if isinstance(given, str)
        else [getattr(each, "name", getattr(each, "__name__", each)) for each in given]
    )
