"""The engine against a plain sequential interpreter, on random graphs with conditions, joins, loops and maps."""

import asyncio
import random
import time
import zlib
from dataclasses import dataclass, field

import pytest

from agentnb import Graph, Python

NUMBERS = [3, 1, 4, 1, 5]


@dataclass(frozen=True, eq=False)
class Condition:
    name: str
    modulus: int

    def __str__(self):
        return f"({self.name} or 0) % {self.modulus} != 0"

    def holds(self, values):
        return (values.get(self.name) or 0) % self.modulus != 0


@dataclass
class Step:
    name: str
    reads: set = field(default_factory=set)
    fed_back: set = field(default_factory=set)
    when: Condition | None = None
    row_when: Condition | None = None
    edge_whens: dict = field(default_factory=dict)
    join: str | None = None
    mapped: bool = False

    @property
    def sources(self):
        return self.reads | ({self.when.name} if self.when else set())


@dataclass
class Loop:
    first: int
    last: int
    bound: int
    when: Condition | None


def compute(name, arguments):
    return zlib.crc32(repr((name, sorted(arguments.items()))).encode()) % 1000


def random_loops(rng, first, last, depth=0):
    """Ranges of steps that nest or are disjoint, outer ones first."""
    while first < last and depth < 2:
        start = rng.randint(first, last - 1)
        end = rng.randint(start + 1, min(last, start + 5))
        if rng.random() < 0.7:
            yield Loop(start, end, rng.randint(1, 3), None)
            shrink = rng.random() < 0.5
            yield from random_loops(rng, start + shrink, end - (not shrink), depth + 1)
        first = end + 1


def random_design(rng):
    steps = [Step(f"n{index}") for index in range(rng.randint(3, 12))]
    loops = list(random_loops(rng, 0, len(steps) - 1))
    for loop in loops:
        for index in range(loop.first, loop.last):
            steps[index + 1].reads.add(steps[rng.randint(loop.first, index)].name)
            steps[rng.randint(index + 1, loop.last)].reads.add(steps[index].name)
        steps[loop.first].fed_back.add(steps[loop.last].name)
    for index, step in enumerate(steps):
        step.reads |= {each.name for each in steps[:index] if rng.random() < 0.25}
        step.mapped = rng.random() < 0.25
        step.join = rng.choice([None, None, None, "any", "all"])
        numbers = [each.name for each in steps[:index] if not each.mapped]
        if step.mapped and rng.random() < 0.5:
            step.row_when = Condition("item", rng.randint(2, 3))
        elif numbers and rng.random() < 0.25:
            step.when = Condition(rng.choice(numbers), rng.randint(2, 4))
        for source in sorted(step.reads.intersection(numbers)):
            if rng.random() < 0.2:
                step.edge_whens[source] = Condition(source, rng.randint(2, 4))
    for loop in loops:
        if not steps[loop.last].mapped and rng.random() < 0.7:
            loop.when = Condition(steps[loop.last].name, rng.randint(2, 6))
    return steps, loops


def interpret(steps, loops):
    """The final value of each step, `None` if skipped, and every (step, arguments) that was computed."""
    values, guards, computed = {}, {}, []

    def is_skipped(step):
        edges = {source: guards[source] | {step.edge_whens.get(source)} - {None} for source in step.sources}
        guards[step.name] = set().union(*edges.values()) | {step.when} - {None}
        dead = {
            source: values[source] is None or (source in step.edge_whens and not step.edge_whens[source].holds(values))
            for source in edges
        }
        if step.join == "all":
            cut_off = any(dead.values())
        else:
            counted = [
                source
                for source, own in edges.items()
                if step.join == "any" or (own and not any(own < other for other in edges.values()))
            ]
            cut_off = bool(counted) and all(dead[source] for source in counted)
        return cut_off or (step.when is not None and not step.when.holds(values))

    def call(step, **item):
        arguments = {name: values.get(name) for name in step.reads | step.fed_back} | item
        computed.append(repr((step.name, sorted(arguments.items()))))
        return compute(step.name, arguments)

    def run_step(step):
        if is_skipped(step):
            return None
        if not step.mapped:
            return call(step)
        return [call(step, item=n) if not step.row_when or step.row_when.holds({"item": n}) else None for n in NUMBERS]

    def run_range(index, last, inner):
        while index <= last:
            loop = next((each for each in inner if each.first == index), None)
            if loop is None:
                values[steps[index].name] = run_step(steps[index])
                index += 1
                continue
            for _ in range(loop.bound):
                run_range(loop.first, loop.last, [each for each in inner if each is not loop])
                if values[steps[loop.last].name] is None or (loop.when and not loop.when.holds(values)):
                    break
            index = loop.last + 1

    run_range(0, len(steps) - 1, loops)
    return values, sorted(computed)


def function_for(step, rng, computed):
    def finish(arguments):
        computed.append(repr((step.name, sorted(arguments.items()))))
        return compute(step.name, arguments)

    names = sorted(step.reads | step.fed_back | ({"item"} if step.mapped else set()))
    head, pause = rng.choice([("def", "time.sleep"), ("async def", "await asyncio.sleep")])
    namespace = {"time": time, "asyncio": asyncio, "random": random, "finish": finish}
    source = f"{head} {step.name}({', '.join(names)}):\n {pause}(random.random() * {rng.choice([0, 0.002])})\n"
    exec(source + f" return finish(dict({', '.join(f'{name}={name}' for name in names)}))", namespace)
    return namespace[step.name]


def build(steps, loops, rng, computed):
    graph = Graph(variables={"numbers": NUMBERS})
    for step in rng.sample(steps, len(steps)):
        when = step.when or step.row_when
        graph.add(
            Python(
                function=function_for(step, rng, computed),
                for_each="numbers" if step.mapped else None,
                when=when and str(when),
                join=step.join,
                priority=rng.randint(0, 2),
            )
        )
        for source, condition in step.edge_whens.items():
            graph.connect(source, step.name, when=str(condition))
    for loop in loops:
        first, last = steps[loop.first].name, steps[loop.last].name
        graph.connect(last, first, when=loop.when and str(loop.when), max_iterations=loop.bound)
    return graph


def by_running(graph, rng):
    return graph.run()


def by_stepping(graph, rng):
    run = graph.start(paused=True)
    while run.status != "completed":
        run.step()
    return run


def by_stopping_and_resuming(graph, rng):
    run = graph.start()
    for _ in range(4):
        time.sleep(rng.random() * 0.006)
        run.stop()
        if rng.random() < 0.5:  # As after a restart.
            graph = Graph.of(graph.workflow)
            run = graph.open_run(run.id)
        run.resume()
    return run.wait()


@pytest.mark.slow
@pytest.mark.parametrize("way", [by_running, by_stepping, by_stopping_and_resuming])
def test_the_engine_agrees_with_a_sequential_interpreter(way):
    for seed in range(120):
        rng, computed = random.Random(seed), []
        steps, loops = random_design(rng)
        values, expected_work = interpret(steps, loops)

        run = way(build(steps, loops, rng, computed), rng)

        assert {step.name: run[step.name] for step in steps} == values, f"seed {seed}"
        assert run.statuses == {name: "skipped" if value is None else "completed" for name, value in values.items()}
        if way is by_stopping_and_resuming:  # A stop abandons work, which is then done again.
            assert set(computed) == set(expected_work), f"seed {seed}"
        else:
            assert sorted(computed) == expected_work, f"seed {seed}"


def test_the_random_graphs_cover_every_feature():
    designs = [random_design(random.Random(seed)) for seed in range(120)]
    nested = [1 for _, loops in designs for a in loops for b in loops if a is not b and a.first <= b.first <= a.last]
    skipping = [1 for design in designs if None in interpret(*design)[0].values()]
    assert len(nested) > 10 and 30 < len(skipping) < 110
