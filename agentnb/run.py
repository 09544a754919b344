"""`Run`: control one run of a graph, and look at what it did."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from agentnb import launch
from agentnb.engine import locating
from agentnb.engine.budget import Budget
from agentnb.engine.frame import Frame
from agentnb.engine.locating import Position
from agentnb.engine.runner import Runner
from agentnb.models.model import Model, as_model
from agentnb.spec.errors import GraphError, Interrupted, RunFailed, UnknownName, suggest, warn
from agentnb.spec.plan import Plan
from agentnb.spec.record import NodeStatus, RunStatus
from agentnb.spec.values import SKIPPED, isolate
from agentnb.views import frames
from agentnb.views.shown import shown
from agentnb.views.totals import Totals, dollars

if TYPE_CHECKING:
    import pandas as pd

    from agentnb.evaluation.scoring import Evaluation
    from agentnb.graph import Graph


class Run:
    """One run of a graph. Get one from `Graph.run`, `start`, `last_run` or `open_run`.

    A node inside a subgraph is named by its path, `replies.draft`. `row` is a position from 0, and `iteration`
    a loop's pass from 1, by default the last. Where maps or loops nest, each is a tuple, outermost first.
    """

    def __init__(self, runner: Runner, graph: Graph) -> None:
        self._runner, self._record, self._graph = runner, runner.record, graph
        self._warned = 0

    @property
    def _plan(self) -> Plan:
        return self._runner.plan

    # State.

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def status(self) -> RunStatus:
        # A run is at rest only once the store has all of it.
        return self._record.status if self._runner.idle.is_set() else RunStatus.RUNNING

    @property
    def reason(self) -> str:
        """Why the run paused or failed."""
        return self._record.reason

    @property
    def statuses(self) -> dict[str, NodeStatus]:
        return {name: self._record.status_of(name) for name in self._plan.nodes}

    @property
    def next(self) -> str | None:
        """The node that `step` would run."""
        return next(iter(self._runner.ready()), None)

    @property
    def breakpoints(self) -> set[str]:
        """The nodes before which the run pauses. Change the set at any time."""
        return self._runner.options.breakpoints

    def __getitem__(self, name: str) -> Any:
        """The value of a node, a published output or an input. A skipped node gives `None`."""
        plan, record = self._plan, self._record
        with record.lock:
            writers = plan.writers.get(name, [])
            if writers != [name] or plan.nodes[name].output_mapping:
                frame = Frame(plan, record.inputs)
                for _ in frame.replay(record):
                    pass
                if (value := frame.read(name)) is not SKIPPED:
                    return isolate(value)
                if writers and all(record.status_of(writer) is NodeStatus.SKIPPED for writer in writers):
                    return None
                if writers and name not in plan.nodes:
                    raise UnknownName(f"{name!r} has no value yet: {writers[-1]!r} has not completed.")
                if name not in plan.nodes and "." not in str(name):
                    raise UnknownName(f"There is no value {name!r}.{suggest(name, [*plan.writers, *record.inputs])}")
            node, found = plan.find(name)[1], locating.addresses(plan, record, name)
            if locating.depth(plan, name)[0]:
                return [isolate(record.results[name][address].value) for address in found]
            if not found:
                raise frames.no_value(name, None)
            return frames.value_at(node, record, found[0])

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except UnknownName:
            return False
        return True

    def __repr__(self) -> str:
        counts = [*self.statuses.values()]
        nodes = ", ".join(f"{counts.count(status)} {status}" for status in NodeStatus if status in counts)
        totals = Totals.of(list(self._record.calls))
        calls = (
            f"; {totals.calls:,} calls, {totals.cached:,} reused, {dollars(totals.spent)}" if self._record.calls else ""
        )
        reason = f" {self.reason.splitlines()[0]}" if self.reason else ""
        return f"<Run of {self._record.graph!r}, {self.status}: {nodes}{calls}.{reason}>"

    def _repr_html_(self) -> str:
        from agentnb.views.report import summed_up

        return summed_up(self._plan, self._record)

    # Control.

    def step(self) -> Self:
        """Run exactly one node, the ready one of highest priority, and wait for it."""
        self._go(steps=1)
        self._block(self._runner.wait)
        return self

    def pause(self) -> Self:
        """Start nothing new. What is under way finishes first; `wait` returns once it has."""
        self._runner.pause()
        return self

    def resume(
        self, *, budget: Budget | float | None = None, model: Model | str | None = None, executor: Any = None
    ) -> Self:
        """Go on in the background from a pause, a stop, a failure or a crash. Follow it with `wait()`.

        The graph's latest edits apply: edited nodes and their descendants run again, and nothing else does.
        A new `budget` counts what the run has already spent.
        """
        if (budget, model, executor) == (None, None, None) and self._runner.keep_going():
            return self
        return self._go(None, budget, model, executor)

    def _go(self, steps: int | None, budget: Any = None, model: Any = None, executor: Any = None) -> Self:
        runner = self._runner
        with runner.holding():
            options = runner.options
            before = vars(options).copy()
            options.budget = Budget.of(budget) or options.budget
            options.model = as_model(model) or options.model
            options.cluster = launch.cluster_for(executor) or options.cluster
            try:
                launch.adopt(runner, self._graph.plan)
            except GraphError:
                vars(options).update(before)
                raise
            self._graph.announce(self)
            runner.start(steps)
        return self

    def stop(self) -> Self:
        """Stop now, abandoning what is under way. Everything finished is kept, and `resume` goes on."""
        self._runner.stop()
        return self

    def wait(self, timeout: float | None = None) -> Self:
        """Block until the run ends or pauses. Raises `RunFailed`, or `TimeoutError` while it runs on."""
        if not self._block(lambda: self._runner.wait(timeout)):
            raise TimeoutError(f"The run is still going after {timeout:g} s. Wait again, or stop() it.")
        return self._outcome()

    def __await__(self) -> Generator[Any, None, Self]:
        return self._wait_async().__await__()

    async def _wait_async(self) -> Self:
        delay = 0.001
        try:
            # Polling, because a kernel's interrupt does not reach a cell that awaits a future.
            while not self._runner.idle.is_set():
                await asyncio.sleep(delay := min(delay * 2, 0.03))
        except asyncio.CancelledError:
            self._runner.stop(wait=False)
            raise
        return self._outcome()

    def _block(self, wait: Callable[[], Any]) -> Any:
        try:
            return wait()
        except KeyboardInterrupt:
            self._runner.stop()
            raise Interrupted from None

    def _outcome(self) -> Self:
        fresh, self._warned = self._record.warnings[self._warned :], len(self._record.warnings)
        for message in fresh:
            warn(message)
        if self.status is RunStatus.FAILED:
            advice = "All that finished is kept: graph.last_run.resume().wait() redoes the rest."
            raise RunFailed(f"{self.reason}\n{advice}", self)
        return self

    # Changes. Each pauses a running run first, except `answer`.

    def set(self, node: str, value: Any, row: Position = None) -> Self:
        """Replace a node's value, or one row's. What depends on it becomes pending."""
        self._runner.set(node, value, row)
        return self

    def rerun(self, node: str, row: Position = None) -> Self:
        """Have the next `resume` redo a node, or one row, asking the model afresh."""
        self._runner.rerun(node, row)
        return self

    def retry(self, node: str) -> Self:
        """Have the next `resume` redo the failed rows of a node that completed with gaps."""
        self._runner.retry(node)
        return self

    def answer(self, node: str, value: Any, row: Position = None) -> Self:
        """Answer with `True`, `False` or edited text. Without `row`, this answers all that wait in `node`."""
        self._runner.answer(node, value, row)
        return self

    # Tables.

    def inputs(
        self, node: str, name: str | None = None, *, row: Position = None, iteration: Position = None
    ) -> pd.DataFrame:
        """A row for each input: `name`, `source`, `type`, `value`. With `name`, that input as a table."""
        return frames.inputs(self._plan, self._record, node, name, row, iteration)

    def outputs(self, node: str, *, row: Position = None, iteration: Position = None) -> pd.DataFrame:
        """The value: a table as it is, a list as a row each, anything else as one row."""
        return frames.outputs(self._plan, self._record, node, row, iteration)

    def rows(self, node: str, *, row: Position = None, iteration: Position = None) -> pd.DataFrame:
        """For `for_each`: a row for each item, with its outputs, `_status` and `_error`."""
        return frames.rows(self._plan, self._record, node, row, iteration)

    def passes(self, node: str) -> pd.DataFrame:
        """A row for each pass that a node made through its loops."""
        return frames.passes(self._plan, self._record, node)

    def calls(self, node: str | None = None) -> pd.DataFrame:
        """A row for each model call. `cost` is what was spent, and missing when the price is unknown."""
        return frames.calls(self._plan, self._record, node)

    def tool_calls(self, node: str | None = None) -> pd.DataFrame:
        return frames.tool_calls(self._plan, self._record, node)

    def questions(self) -> pd.DataFrame:
        """A row for each approval that waits."""
        return frames.questions(self._runner.questions())

    def summary(self) -> pd.DataFrame:
        """A row for each node: status, reason or error, rows done and failed, time, tokens, spent, saved."""
        with self._record.lock:
            return frames.summary(self._plan, self._record)

    def log(self, node: str, *, row: Position = None, iteration: Position = None) -> str:
        """What a node printed, and its traceback if it failed."""
        record, texts = self._record, []
        for address in locating.addresses(self._plan, record, node, row, iteration):
            own, rows = locating.own_row(record, address, row), record.rows.get(address)
            results = [record.get(address)] if not rows else rows.results if own is None else [rows.results[own]]
            for result in filter(None, results):
                texts += [result.detail("prints", ""), (failure := result.detail("traceback", "")) and failure + "\n"]
        return "".join(texts)

    # Pictures and judgement.

    def show(self, node: str) -> Any:
        """The value, to end a cell with: text as Markdown without HTML or images, a figure as a picture, or a table."""
        return shown(self[node], lambda: self.outputs(node))

    def debug(self, *, static: bool | None = None) -> Any:
        """Open this run in the debugger."""
        from agentnb.widgets.debugger import debug_run

        return debug_run(self, static=static)

    def timeline(self) -> Any:
        """A picture with a bar for each node, and the critical path marked."""
        from agentnb.views.timeline import timeline

        return timeline(self._plan, self._record)

    def evaluate(self, node: str, expected: Any = None, **options: Any) -> Evaluation:
        """Score a node against `expected` values, with a `scorer` function, or by a model with a `rubric`."""
        from agentnb.evaluation.scoring import evaluate

        return evaluate(self, node, expected, **options)

    def record(self, path: str | PathLike[str]) -> None:
        """Write the run's model and tool calls to a file that `graph.run(replay=path)` answers from."""
        from agentnb.evaluation.replay import write_recording

        write_recording(self._record, path)
