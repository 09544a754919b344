"""`Run`: control one run of a graph, and look at what it did."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator, Iterable
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, Literal, Self

from typing_extensions import TypeVar

from agentnb import history, launch
from agentnb.base.errors import AgentnbError, GraphError, Interrupted, UnknownName, suggest, warn
from agentnb.engine.controller import Controller
from agentnb.engine.editing.answers import Choice, listed_rows
from agentnb.engine.rows.addresses import Position
from agentnb.engine.state.scope import Scope
from agentnb.engine.state.session import Stepping
from agentnb.models.budget import Budget
from agentnb.models.model import Model, as_model
from agentnb.nodes.approval import read_answer
from agentnb.progress import wait_with_progress
from agentnb.record.results import NodeStatus, RunStatus
from agentnb.spec.plan import Plan
from agentnb.values.types import SKIPPED, isolate
from agentnb.views import effects, frames
from agentnb.views.gaps import gaps
from agentnb.views.run import EarlierRun, RunView
from agentnb.views.shown import shown
from agentnb.views.wording import dollars

if TYPE_CHECKING:
    import pandas as pd

    from agentnb.evaluation.audit import Audit
    from agentnb.evaluation.scoring import Evaluation
    from agentnb.widgets.protocols import GraphLike


G = TypeVar("G", bound="GraphLike", default=Any)
"""`Graph`, which lies above this."""


class RunFailed(AgentnbError):
    """A run ended with a failure. `run` holds everything that finished."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class Run(Generic[G]):
    """One run of a graph. Get one from `Graph.run`, `start`, `last_run` or `open_run`.

    A node inside a subgraph is named by its path, `replies.draft`. `row` is a position from 0, `index` a label of the
    table's index in place of that, and `iteration` a loop's pass from 1, by default the last. Where maps or loops
    nest, each is a tuple, outermost first.
    """

    def __init__(self, controller: Controller, graph: G) -> None:
        self._controller, self._record, self._graph = controller, controller.record, graph
        self._warned: dict[str, None] = {}

    @property
    def _plan(self) -> Plan:
        return self._controller.plan

    @property
    def view(self) -> RunView:
        """What widgets, reports and scores read."""
        return RunView(self._controller)

    def stream(self, watched: bool) -> None:
        """Say whether somebody is watching, for whom a single call's reply is then streamed."""
        self._controller.options.stream = watched

    # State.

    @property
    def id(self) -> str:
        """What `open_run` and `agentnb resume` take."""
        return self._record.id

    @property
    def graph(self) -> G:
        """The graph that it follows."""
        return self._graph

    @property
    def status(self) -> RunStatus:
        """Of the run as a whole."""
        return self.view.status

    @property
    def reason(self) -> str:
        """Why the run paused or failed."""
        return self._record.reason

    @property
    def statuses(self) -> dict[str, NodeStatus]:
        """Each node's status, by name."""
        return {name: self._record.status_of(name) for name in self._plan.nodes}

    @property
    def next(self) -> str | None:
        """The node that `step` would run."""
        return address.node if (address := self._controller.upcoming()) else None

    @property
    def breakpoints(self) -> set[str]:
        """The nodes before which the run pauses. Change the set at any time."""
        return self._controller.options.breakpoints

    def __getitem__(self, name: str) -> Any:
        """The value of a node, a published output or an input. A skipped node gives `None`."""
        plan, record = self._plan, self._record
        with record.lock:
            writers = plan.writers.get(name, [])
            if writers != [name] or plan.nodes[name].output_mapping:
                scope = Scope(plan, record, record.inputs)
                for _ in scope.replay():
                    pass
                if (value := scope.read(name)) is not SKIPPED:
                    return isolate(value)
                if writers and all(record.status_of(writer) is NodeStatus.SKIPPED for writer in writers):
                    return None
                if writers and name not in plan.nodes:
                    raise UnknownName(f"{name!r} has no value yet: {writers[-1]!r} has not completed.")
                if name not in plan.nodes and "." not in str(name):
                    raise UnknownName(f"There is no value {name!r}.{suggest(name, [*plan.writers, *record.inputs])}")
        found = self.view.latest(name)
        if self.view.depth(name)[0]:
            return [isolate(result.value) for address in found if (result := record.at(address))]
        if not found:
            raise frames.no_value(name, None)
        return frames.value_at(self.view, next(iter(found)))

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except UnknownName:
            return False
        return True

    def __repr__(self) -> str:
        counts = [*self.statuses.values()]
        nodes = ", ".join(f"{counts.count(status)} {status}" for status in NodeStatus if status in counts)
        totals, sample = self._record.totals(), f" ({self.view.sample})" if self.view.sample else ""
        calls = f"; {totals.calls:,} calls, {totals.cached:,} reused, {dollars(totals.spent)}" * bool(
            totals.calls or totals.cached
        )
        calls += f"; {acted}" if (acted := effects.counted(self.view)) else ""
        reason = f" {self.reason.splitlines()[0]}" if self.reason else ""
        return f"<Run of {self._record.graph!r}{sample}, {self.status}: {nodes}{calls}.{reason}>"

    def _repr_html_(self) -> str:
        from agentnb.views.report import summed_up

        return str(summed_up(self.view))

    # Control.

    def step(self, *, into: bool = False, out: bool = False) -> Self:
        """Run exactly one node, the ready one of highest priority, and wait for it. A subgraph is one node.

        `into` enters a subgraph instead, where later steps run its nodes, row by row. `out` runs the rest of it.
        """
        if into and out:
            raise GraphError("A step goes into a subgraph or out of one, not both.")
        self._go(lambda: self._controller.next_step(into, out))
        self._block(self._controller.wait)
        return self

    def pause(self) -> Self:
        """Start nothing new. What is under way finishes first; `wait` returns once it has."""
        self._controller.pause()
        return self

    def resume(
        self, *, budget: Budget | float | None = None, model: Model | str | None = None, executor: Any = None
    ) -> Self:
        """Go on in the background from a pause, a stop, a failure or a crash. Follow it with `wait()`.

        The graph's latest edits apply: edited nodes and their descendants run again, and nothing else does.
        A new `budget` counts what the run has already spent.
        """
        if (budget, model, executor) == (None, None, None) and self._controller.keep_going():
            return self
        if (sample := self.view.sample) and (full := history.unfinished_full_run(self._record.graph)):
            warn(f"This resumes only a {sample}. The run on all rows goes on with graph.open_run({full!r}).resume().")
        return self._go(lambda: None, budget, model, executor)

    def _go(
        self, step: Callable[[], Stepping | None], budget: Any = None, model: Any = None, executor: Any = None
    ) -> Self:
        controller = self._controller
        with controller.holding():
            options = controller.options
            before = vars(options).copy()
            options.budget = Budget.of(budget) or options.budget
            options.model = as_model(model) or options.model
            options.cluster = launch.cluster_for(executor) or options.cluster
            try:
                launch.adopt(controller, self._graph.plan)
            except GraphError:
                vars(options).update(before)
                raise
            self._graph.announce(self)
            controller.start(step())
        return self

    def stop(self) -> Self:
        """Stop now, abandoning what is under way. Everything finished is kept, and `resume` goes on.

        It also cancels the run's open batches, which an interrupt does not.
        """
        self._controller.stop()
        self._controller.cancel_batches()
        return self

    def interrupt(self) -> None:
        """`stop`, but open batches go on."""
        self._controller.stop()

    def wait(self, timeout: float | None = None) -> Self:
        """Block until the run ends or pauses. Raises `RunFailed`, or `TimeoutError` while it runs on."""
        if not self._block(lambda: self._controller.wait(timeout)):
            raise TimeoutError(f"The run is still going after {timeout:g} s. Wait again, or stop() it.")
        return self._outcome()

    def wait_in_sight(self) -> Self:
        """`wait`, with a progress bar."""
        self._block(lambda: self.settle(progress=True))
        return self._outcome()

    def settle(self, *, progress: bool) -> None:
        """Block until the run rests, however it ends."""
        wait_with_progress(self._controller) if progress else self._controller.wait()

    def __await__(self) -> Generator[Any, None, Self]:
        return self._wait_async().__await__()

    async def _wait_async(self) -> Self:
        delay = 0.001
        try:
            # Polling, because a kernel's interrupt does not reach a cell that awaits a future.
            while not self._controller.idle.is_set():
                await asyncio.sleep(delay := min(delay * 2, 0.03))
        except asyncio.CancelledError:
            self._controller.stop(wait=False)
            raise
        return self._outcome()

    def _block(self, wait: Callable[[], Any]) -> Any:
        try:
            return wait()
        except KeyboardInterrupt:
            self._controller.stop()
            raise Interrupted(self._way_on()) from None

    def _outcome(self) -> Self:
        view = self.view
        for message in [*self._record.warnings, *gaps(view), *(each.warning() for each in effects.skips(view))]:
            if message not in self._warned:
                self._warned[message] = None
                warn(message)
        if self.status is RunStatus.FAILED:
            raise RunFailed(f"{self.reason}\n{self._way_on()}", self)
        return self

    def _way_on(self) -> str:
        """`last_run` is another run as soon as a cell tries a sample, so the advice names this one too."""
        if sample := self.view.sample:
            return f"This was a {sample}. graph.last_run.resume().wait() finishes only that; graph.run() does all rows."
        later = f" After another run, use graph.open_run({self.id!r}) for last_run." * self.view.is_stored
        return f"All that finished is kept: graph.last_run.resume().wait() redoes the rest.{later}"

    # Changes. Each pauses a running run first, except `answer`.

    def set(self, node: str, value: Any, row: Position = None, *, index: Any = None) -> Self:
        """Replace a node's value, or one row's. What depends on it becomes pending: in a map, only that row.

        If the row is pinned, its pin takes the value too.
        """
        from agentnb.evaluation.pins import is_pinned

        with self._controller.correcting() as corrections:
            row = self.view.row(node, row, index)
            pinned = self._controller.options.pins and is_pinned(self, node, row)
            corrections.set(node, value, row)
        if pinned:
            self._graph.pin(node, value, row, run=self)
        return self

    def rerun(self, node: str, row: Position = None, *, index: Any = None) -> Self:
        """Have the next `resume` redo a node, or one row, asking the model afresh."""
        with self._controller.correcting() as corrections:
            corrections.rerun(node, self.view.row(node, row, index))
        return self

    def retry(self, node: str) -> Self:
        """Have the next `resume` redo the failed rows of a node that completed with gaps."""
        with self._controller.correcting() as corrections:
            corrections.retry(node)
        return self

    def answer(
        self,
        node: str,
        value: Any,
        row: Any = None,
        *,
        index: Any = None,
        where: str | None = None,
        reason: str | None = None,
    ) -> Self:
        """Answer with `True`, `False` or edited text: all that wait in `node`, or those that the options pick.

        `row` and `index` take one row or a list. `where` is a condition on `item`. `reason` is kept with the answer,
        and an agent whose call is rejected is told it.
        """
        answer = read_answer(value) | ({"reason": str(reason)} if reason else {})
        self._controller.answer(lambda: Choice(node, listed_rows(self.view, node, row, index), where), answer)
        return self

    def unanswer(self, node: str, row: Any = None, *, index: Any = None, where: str | None = None) -> Self:
        """Take back answers that the run has not gone on with, so that they wait again."""
        self._controller.answer(lambda: Choice(node, listed_rows(self.view, node, row, index), where), None)
        return self

    # Labels. They change nothing in the run.

    def label(self, node: str, value: Any = None, row: Position = None, *, index: Any = None) -> Self:
        """Store the right answer for a row or, with no `value`, confirm the node's. A dict may name only wrong outputs.

        The row counts as picked, so it is scored apart from those that `review` draws at random.
        """
        from agentnb.evaluation.labelling.editing import label

        label(self, node, value, row, index)
        return self

    def unlabel(self, node: str, row: Position = None, *, index: Any = None) -> Self:
        """Take back the label of a row."""
        from agentnb.evaluation.labelling.editing import unlabel

        unlabel(self, node, row, index)
        return self

    def review(
        self,
        node: str,
        order: Literal["random", "unsure", "changed"] = "random",
        rows: int = 100,
        *,
        outputs: Iterable[str] | None = None,
        static: bool | None = None,
    ) -> Any:
        """The widget for labelling by keyboard. Each answer is stored at once, and the same call goes on from there.

        `rows` counts those that are labelled already. Only `"random"` rows give a score that holds for the table.
        `outputs` asks for only some of the node's.
        """
        from agentnb.widgets.review import review

        return review(self, node, order, rows, outputs, static)

    # Tables.

    def inputs(
        self, node: str, name: str | None = None, *, row: Position = None, iteration: Position = None, index: Any = None
    ) -> pd.DataFrame:
        """A row for each input: `name`, `source`, `type`, `value`. With `name`, that input as a table."""
        return frames.inputs(self.view, node, name, self.view.row(node, row, index, iteration), iteration)

    def outputs(
        self, node: str, *, row: Position = None, iteration: Position = None, index: Any = None
    ) -> pd.DataFrame:
        """The value: a table as it is, a list as a row each, anything else as one row."""
        return frames.outputs(self.view, node, self.view.row(node, row, index, iteration), iteration)

    def rows(self, node: str, *, row: Position = None, iteration: Position = None, index: Any = None) -> pd.DataFrame:
        """For `for_each`: a row for each item, on the table's own index, with its outputs, `_status` and `_error`."""
        return frames.rows(self.view, node, self.view.row(node, row, index, iteration), iteration)

    def passes(self, node: str) -> pd.DataFrame:
        """A row for each pass that a node made through its loops."""
        return frames.passes(self.view, node)

    def calls(self, node: str | None = None) -> pd.DataFrame:
        """A row for each model call. `cost` is what was spent, and missing when the price is unknown."""
        return frames.calls(self.view, self.view.listed(node))

    def evidence(self, node: str) -> pd.DataFrame:
        """For a node with `cite`: each value's quotation, whether its source has it, and where."""
        from agentnb.views.evidence import evidence

        return evidence(self.view, node)

    def tool_calls(self, node: str | None = None) -> pd.DataFrame:
        """A row for each call of a tool, with its arguments and its result or error."""
        return frames.tool_calls(self.view, self.view.listed(node, tools=True))

    def questions(self, node: str | None = None, *, answered: bool = False) -> pd.DataFrame:
        """A row for each approval that waits, with the columns of the row that it is about.

        With `answered`, those that have an answer are there too, with their `verdict`, edited `text` and `reason`.
        """
        if node is not None:
            self._plan.find(node)
        return frames.questions(self.view, self.view.questions(node or "", answered=answered), verdicts=answered)

    def summary(self) -> pd.DataFrame:
        """A row for each node: status, reason or error, rows, time, tokens, spent, saved, and side effects."""
        with self._record.lock:
            return frames.summary(self.view)

    def log(self, node: str, *, row: Position = None, iteration: Position = None, index: Any = None) -> str:
        """What a node printed, and its traceback if it failed."""
        record, view, texts = self._record, self.view, []
        row = view.row(node, row, index, iteration)
        for address, whole in view.latest(node, row, iteration).items():
            own, rows = view.own_row(address, row), record.rows(address)
            results = record.row_results(rows, rows.noted() if own is None else [own]) if rows else [whole]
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

    def earlier(self, back: int = 1) -> EarlierRun:
        """This run as it stood before it last took up an edit or a rerun: `compare(run.earlier(), run, node)`."""
        return EarlierRun(self.view.earlier(back), self._graph)

    def timeline(self) -> Any:
        """A picture with a bar for each node, and the critical path marked."""
        from agentnb.views.timeline import timeline

        return timeline(self.view)

    def evaluate(
        self,
        node: str,
        expected: Any = None,
        *,
        scorer: Callable[..., Any] | None = None,
        rubric: str | None = None,
        judge: Model | str | None = None,
        ordered: bool = True,
        labels: pd.DataFrame | str | PathLike[str] | None = None,
        part: Literal["dev", "test"] | None = None,
    ) -> Evaluation:
        """Score a node against `expected` values, with a `scorer` function, or by a model with a `rubric`.

        With none of those it is scored against its labels, of which only the randomly drawn ones make the headline.
        `labels` is a table or file to use in place of the store's, and `part` takes only one half.
        """
        from agentnb.evaluation import labelled, scoring

        how = scoring.Scoring(expected, scorer, rubric, judge, ordered)
        if how and labels is None and part is None:
            return scoring.evaluate(self.view, node, how)
        return labelled.evaluate(self, node, how, labels, part)

    def shares(self, node: str, output: str | None = None) -> pd.DataFrame:
        """A row for each label: the node's `share` of all rows, and `corrected`, `low` and `high`.

        Those use the randomly drawn labels to remove the node's bias. `low` and `high` are a 95% interval.
        """
        from agentnb.evaluation.shares import shares

        return shares(self, node, output)

    def audit(self, node: str) -> Audit:
        """What the node's shortcut asked and saved, and the agreement with its model that was proven."""
        from agentnb.evaluation.audit import audit

        return audit(self.view, node)

    def record(self, path: str | PathLike[str]) -> None:
        """Write the run's model and tool calls to a file that `graph.run(replay=path)` answers from."""
        from agentnb.evaluation.replay import write_recording

        write_recording(self.view, path)
