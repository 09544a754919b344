"""From a plan and a caller's arguments to a run that is checked, stored and ready to start."""

from __future__ import annotations

import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from agentnb.base import errors, notebook, threads
from agentnb.base.errors import AgentnbError, FatalError, GraphError, a_kind, require
from agentnb.base.files import files_unchanged
from agentnb.base.garbage import collecting_rarely
from agentnb.base.secrets import is_credential, protect, protect_environment
from agentnb.engine.controller import Controller
from agentnb.engine.editing import invalidation
from agentnb.engine.editing.takeover import copy_results
from agentnb.engine.scheduler import NOT_NEEDED
from agentnb.engine.state import outside
from agentnb.engine.state.options import Executor, Options
from agentnb.engine.state.scope import with_defaults
from agentnb.engine.state.session import Stepping
from agentnb.engine.state.signatures import affected, changed, signatures
from agentnb.formats.exporting import noting, to_definition
from agentnb.models.budget import unpriced
from agentnb.models.model import DEMO_NOTICE, Model, default_model
from agentnb.record.events import MemoryLog
from agentnb.record.record import Record
from agentnb.record.recorder import Recorder
from agentnb.record.results import Lost, NodeStatus
from agentnb.spec import validation
from agentnb.spec.context import Context
from agentnb.spec.plan import Plan
from agentnb.store.database import Store, open_store
from agentnb.store.journal import Journal
from agentnb.upgrade import upgrade_runs
from agentnb.values.codec import Unstorable, digest
from agentnb.values.types import isolate
from agentnb.views.run import RunView

_PROCESS_BEGAN = time.time()
_told_about_demo_model = False


def notebook_inputs(plan: Plan) -> dict[str, Any]:
    """The notebook's values for the inputs that have no default."""
    variables = plan.workflow.variables
    names = (name for name, each in plan.inputs.items() if each.required_by and name != "item")
    # A file that is not trusted must not help itself to the notebook's variables.
    open_to = (name for name in names if not plan.workflow.untrusted.intersection(plan.inputs[name].readers))
    open_to = (name for name in open_to if not validation.former_node(plan, name))
    return notebook.variables(name for name in open_to if name not in variables or variables[name].required)


def gather_inputs(plan: Plan, given: Mapping[str, Any] | None, warn: bool = True) -> dict[str, Any]:
    """Inputs from the call, else from `variables`, else from the notebook."""
    if given is not None and not isinstance(given, Mapping):
        raise GraphError(f"The inputs are a dict by name, such as {{'n': 5}}, not {a_kind(given)}.")
    inputs = with_defaults(plan, notebook_inputs(plan) | dict(given or {}))
    for name, value in notebook.variables(plan.workflow.variables.keys() - (given or {}).keys()).items():
        if warn and name in inputs and not same(value, inputs[name]):
            message = f"The default of {name!r} hides the notebook's variable. To use that, pass it as an input."
            errors.warn(message)
    return inputs


def same(one: Any, two: Any) -> bool:
    try:
        return one is two or digest(one) == digest(two)
    except Unstorable:
        return False


def check(plan: Plan, inputs: Mapping[str, Any], options: Options) -> None:
    """Raise every problem that would keep this run from working."""
    problems = []
    for path in (*(options.targets or ()), *options.breakpoints):
        try:
            plan.find(path)
        except GraphError as error:
            problems.append(str(error))
    if options.sample is not None and (type(options.sample) is not int or options.sample < 1):
        problems.append(f"sample is a number of rows, at least 1, not {options.sample!r}.")
    if options.seed is not None and (type(options.seed) is not int or options.sample is None):
        problems.append("seed is a whole number that draws a sample at random, as in sample=100, seed=1.")
    if options.trace not in (True, False, "content"):
        problems.append(f"trace is True, False or 'content', not {options.trace!r}.")
    needed = plan.needed_for(options.targets) if options.targets and not problems and not plan.cycle else None
    problems += validation.problems(plan, inputs, needed)
    problems += dict.fromkeys(_memory_problems(plan, needed))
    problems += dict.fromkeys(_model_problems(plan, needed, options))
    if problems:
        raise GraphError(*problems)


def _model_problems(plan: Plan, needed: set[str] | None, options: Options) -> Iterator[str]:
    used = (
        options.model_of(holder, node)
        for path, holder, node in plan.walk()
        if needed is None or path.partition(".")[0] in needed
    )
    models = {id(each): each for model in used if model for each in (model, *model.fallback * (not options.batch))}
    for model in models.values():
        if options.budget and options.budget.cost is not None and model.prices() is None:
            yield unpriced(model)
        if options.batch and not model.has_batches:
            yield f"The model {model.name!r} has no batches, which only OpenAI, Anthropic and Google offer."
        # A missing key or extra stops only a node that needs the model, which one with stored replies does not.
        with suppress(FatalError):
            for lack in () if options.stand_in or len(model.request()) == 1 else model.lacks():
                errors.warn(lack)


def _memory_problems(plan: Plan, needed: set[str] | None) -> Iterator[str]:
    for path, holder, node in plan.walk():
        if (node.saved_in or node.recalls_from) and (needed is None or path.partition(".")[0] in needed):
            from agentnb.memory import validation

            yield from validation.problems(node, holder.workflow)


def cluster_for(executor: Any) -> Executor | None:
    if executor is None:
        return None
    require("distributed", "dask")

    from agentnb.engine.cluster import Cluster

    return Cluster(executor)


@collecting_rarely()
def launch(
    plan: Plan,
    given: Mapping[str, Any] | None,
    options: Options,
    *,
    cache: bool = True,
    store: bool | Store = True,
    paused: bool = False,
    reuse: RunView | None = None,
    only_recent: bool = False,
) -> Controller:
    """Start a run. Given a `Store`, it reuses what that holds without being recorded there."""
    threads.refuse_fork()
    if options.batch and not store:
        raise GraphError("batch=True needs the store, where a batch is found again. Leave out store=False.")
    protect_environment()
    inputs = {name: isolate(value) for name, value in gather_inputs(plan, given).items()}
    check(plan, inputs, options)
    _check_built_with(plan, options)
    _protect(inputs)
    _tell_about_demo_model(plan, options)
    kept = store if isinstance(store, Store) else open_store() if store else Store(None)
    if plan.workflow.load:
        upgrade_runs(kept, plan.workflow.name, plan.workflow.load)
    id, name, now = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}", plan.workflow.name, time.time()
    journal = Journal(kept, id, name, now) if store is True else None
    record = journal.record if journal else Recorder(id, name, now, MemoryLog())
    controller, options.remember = Controller(plan, record, options, kept, journal), _remember
    _trace(controller)
    with controller.holding():
        if journal:
            journal.define(partial(_definition, plan, default_model()))
        record.change(
            inputs=inputs,
            signatures=signatures(plan, options),
            # The trials that share a `Store` are made within one call, so nothing can change between them.
            outside={} if isinstance(store, Store) else outside.of_run(plan, options, inputs),
            afresh={} if cache else {"": now},
        )
        for doubt in () if options.stand_in or (not journal and store) else validation.doubts(plan):
            errors.warn(doubt)
        if reuse and cache:
            reasons = dict(_too_old(plan, reuse, only_recent)) | dict(_outdated(plan, reuse, record, options))
            record.change(
                not_reused={path: why for path, why in reasons.items() if why and reuse.record.addresses(path)}
            )
            outdated = {*reasons, *(options.targets or ())}
            redone = affected(plan, outdated)
            with reuse.record.lock:
                copy_results(plan, reuse.record, record, redone - _around(outdated))
            invalidation.forget_steps(plan, record, outdated | (redone - _around(outdated)))
        controller.start(Stepping(0) if paused else None)
    return controller


def _trace(controller: Controller) -> None:
    if controller.options.trace and not controller.on_rest:
        for module in ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"):
            require(module, "trace")
        from agentnb.tracing import Trace

        controller.on_rest = Trace(controller, controller.options.trace == "content").rest


def _around(paths: set[str]) -> set[str]:
    """The subgraph nodes that hold these, and are not themselves among them."""
    return {path.rsplit(".", count)[0] for path in paths for count in range(1, path.count(".") + 1)} - paths


def _protect(inputs: Mapping[str, Any]) -> None:
    for name, value in inputs.items():
        if is_credential(name, value):
            protect(value)


async def _remember(context: Context, value: Any) -> None:
    from agentnb.memory.save import remember

    await remember(context, value)


def adopt(controller: Controller, plan: Plan) -> None:
    """Within `holding`: have a run follow `plan`, forgetting exactly what was edited and what follows it."""
    record, options = controller.record, controller.options
    known = {*plan.inputs, *plan.workflow.variables, *(record.inputs if plan.open_readers else ())}
    defaults = with_defaults(controller.plan, {})
    # An input that is just the old default follows the new one.
    kept = {
        name: value
        for name, value in record.inputs.items()
        if name in known and not isinstance(value, Lost) and not (name in defaults and same(value, defaults[name]))
    }
    inputs = gather_inputs(plan, kept, warn=False)
    for name, value in record.inputs.items():
        if isinstance(value, Lost) and name in plan.inputs and name not in inputs:
            raise GraphError(
                f"The input {name!r} held a {value.kind}, which the store could not keep. "
                f"Give it again with graph.variables[{name!r}] = ..., then resume."
            )
    if options.breakpoints:  # That of a removed node goes with it.
        options.breakpoints -= record.signatures.keys() - {path for path, _, _ in plan.walk()}
    check(plan, inputs, options)
    _check_built_with(plan, options)
    _protect(inputs)
    options.remember = _remember
    try:
        _trace(controller)
    except AgentnbError as error:  # It was asked for when the run began, perhaps on another machine.
        errors.warn(f"The run goes on without its trace. {error}")
    new = signatures(plan, options)
    differing = changed(record.signatures, new)
    # A pin that came or went leaves the node's other rows as they are.
    edited = differing and differing & changed(record.signatures, signatures(plan, options, controller.plan))
    readers, locator = set(_readers_of_changed(plan, record.inputs, inputs)), RunView(controller)
    unsure = differing | readers
    if controller.journal and (unsure or plan is not controller.plan):
        controller.journal.define(partial(_definition, plan, default_model()))
    used = outside.of_run(plan, options, inputs) if not options.is_rehearsal else record.outside
    with record.lock:
        spared = {at for path in differing - edited - readers for at in invalidation.pinned_alike(locator, plan, path)}
        if unsure:
            controller.before_redoing("edit")
        controller.plan = plan
        if (used := outside.after_a_pause(record.outside, used, edited)) != record.outside:
            record.change(outside=used)
        if unsure or any(isinstance(value, Lost) for value in record.inputs.values()):
            record.change(signatures=new, inputs={name: isolate(value) for name, value in inputs.items()})
            invalidation.forget_steps(plan, record, edited, unsure, spared)
            controller.rearm_breakpoints()


def _readers_of_changed(plan: Plan, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    for name, found in plan.inputs.items():
        if not isinstance(before.get(name), Lost) and not same(before.get(name), after.get(name)):
            yield from found.readers
    if plan.open_readers and not same(before, after):
        yield from plan.open_readers


def _too_old(plan: Plan, earlier: RunView, only_recent: bool) -> Iterator[tuple[str, str]]:
    """The nodes whose values may be past their age, or with `only_recent` stem from an earlier declaration."""
    then = {path: node for path, _, node in earlier.plan.walk()}
    now = {path: node for path, _, node in plan.walk()}
    for path, holder, node in plan.walk():
        paths = {path, *_around({path})}
        has_cache = any(now[each].cache for each in paths)
        if isinstance(node.cache, str):
            # A value from a cache is older than the result that holds it, so the cache decides again.
            for each in paths:
                oldest, is_cached = _made(earlier, each)
                if is_cached or oldest < time.time() - node.cache_seconds:
                    yield path, ""
        elif only_recent and not has_cache and node.reads_unseen(holder.workflow):
            is_declared_again = any(then.get(each) is not now[each] for each in paths)
            if is_declared_again or _made(earlier, path)[0] < _PROCESS_BEGAN:
                yield path, "it was declared again, or Python was restarted"


def _made(earlier: RunView, path: str) -> tuple[float, bool]:
    """When a node began on the oldest of its values, and whether a cache gave any."""
    oldest, is_cached = time.time(), False
    for _, result in earlier.record.results(path):
        if result.status is NodeStatus.COMPLETED:
            oldest, is_cached = min(oldest, result.started), is_cached or result.origin == "cached"
    return oldest, is_cached


def _outdated(plan: Plan, earlier: RunView, new: Record, options: Options) -> Iterator[tuple[str, str]]:
    """The steps of `earlier` whose definition, inputs, files or sample differ in `new`, each with the reason."""
    old = earlier.record
    for address, result in earlier.results():
        if result.reason == NOT_NEEDED or result.origin == "set":
            yield address.node, ""
        elif not files_unchanged(result.detail("files", {})):
            yield address.node, outside.FILE_CHANGED
    if any(old.options.get(name) != getattr(options, name) for name in ("sample", "seed", "preview")):
        for path, holder, node in plan.walk():
            if node.takes_a_sample or node.save_to or node.has_effects(holder.workflow):
                yield path, outside.OTHER_ROWS
    yield from ((path, "an input has changed") for path in _readers_of_changed(plan, old.inputs, new.inputs))
    unsure = dict(outside.differences(old.outside, new.outside))
    for name, value in old.inputs.items():
        why = unsure.pop(key := outside.input_key(name), None)
        if isinstance(value, Lost) and key not in old.outside:
            why = f"the store could not keep the input {name!r}"
        readers = [*(plan.inputs[name].readers if name in plan.inputs else ()), *plan.open_readers]
        yield from ((path, why) for path in readers if why)
    yield from ((path, why) for path, why in unsure.items() if path in new.signatures)
    yield from ((path, outside.EDITED) for path in changed(old.signatures, new.signatures))


def _definition(plan: Plan, model: Model | None) -> dict[str, Any]:
    return to_definition(noting(plan, model))


def _check_built_with(plan: Plan, options: Options) -> None:
    """A graph that was built on a real model would give the demo's answers as if nothing were wrong."""
    workflows = [plan.workflow, *(holder.workflow for _, holder, _ in (plan.walk() if plan.inner else ()))]
    if options.stand_in or options.model or not any(each.built_with for each in workflows):
        return
    needed, model = plan.needed_for(options.targets) if options.targets else plan.nodes, default_model()
    for path, holder in plan.left_to_the_environment():
        if (name := holder.workflow.built_with or plan.workflow.built_with) and path.partition(".")[0] in needed:
            if model is None:
                raise GraphError(
                    f"This graph was built with the model {name!r}, and none is configured here for node {path!r}. "
                    "Set OPENAI_API_KEY, or AGENTNB_MODEL and OPENAI_BASE_URL. To use the embedded demo model "
                    "instead, run with model='local' (--model local)."
                )
            if model.name != name:
                return errors.warn(f"This graph was built with the model {name!r}, and here runs on {model.name!r}.")


def _tell_about_demo_model(plan: Plan, options: Options) -> None:
    global _told_about_demo_model
    if _told_about_demo_model or options.stand_in:
        return
    needed = plan.needed_for(options.targets) if options.targets else plan.nodes
    for path, holder, node in plan.walk():
        named = node.named_model(holder.workflow)
        if named is not False and path.partition(".")[0] in needed and not options.chosen_model(holder, named):
            _told_about_demo_model = True
            print(DEMO_NOTICE, file=sys.stderr)
            return
