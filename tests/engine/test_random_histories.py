"""Random pipelines with side effects, driven through what people do to a run, against a sequential interpreter.

A crash is the store as `kill -9` would leave it: a copy of what is committed at that moment, opened afresh.
"""

import os
import random
import shutil
import sqlite3
import threading
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from agentnb import LLM, Agent, Approval, Graph, Python, Subgraph, Template, Tool
from agentnb.engine.tools import calls
from tests.support.machine import until

SEEDS = int(os.environ.get("AGENTNB_TEST_SEEDS", "40"))
STAGES = ["template", "llm", "function", "flowing function"]
SENDERS = ["tool", "repeating tool", "function", "subgraph"]


def stage(kind, name, above, column):
    """A map that wraps `column` in its own name."""
    text = f"{name}({{{{ item.{column} }}}})"
    if kind == "template":
        return Template(name=name, for_each=above, template=text)
    if kind == "llm":
        return LLM(name=name, for_each=above, prompt=text)

    def wrap(item):
        time.sleep(random.random() * 0.002)
        return f"{name}({item[column]})"

    return Python(
        name=name, for_each=above, function=wrap, flow=(kind == "flowing function" and above != "people") or None
    )


class History:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.names = (f"{seed}-{n}" for n in count())
        self.people = pd.DataFrame([self.person() for _ in range(rng.randint(2, 5))])
        self.verdicts, self.sent, self.unapproved = {}, [], []
        self.post_office, self.closed = threading.Lock(), False
        self.sender, self.key = rng.choice(SENDERS), rng.choice([(), "name"])
        self.before = [(rng.choice(STAGES), f"a{n}") for n in range(rng.randint(0, 2))]
        self.after = [(rng.choice(STAGES), f"b{n}") for n in range(rng.randint(0, 2))]
        self.homes = (Path(f"{seed}-{n}").absolute() for n in count())
        os.environ["AGENTNB_HOME"] = str(next(self.homes))
        self.run = self.graph().start()

    def person(self):
        return {"name": next(self.names), "amount": self.rng.choice([20, 50])}  # Many rows ask the same question.

    def graph(self):
        def post(to: str) -> str:
            """Send a letter."""
            with self.post_office:
                if not self.closed:
                    self.sent.append(to)
                    self.unapproved += [to] * (self.verdicts.get(to) is not True)
            return f"sent {to}"

        clerk = Agent("clerk", tools=[post], effects=[post])
        nodes, above, column = [Python(name="people", function=lambda: self.people)], "people", "name"
        for kind, name in [*self.before, ("approval", "ok"), *self.after]:
            if kind == "approval":
                nodes.append(Approval(name=name, for_each=above, question="Refund {{ item.amount }}?"))
            else:
                nodes.append(stage(kind, name, above, column))
            above, column = name, column if kind == "approval" else name
        nodes[1] = nodes[1].replace(key=self.key)
        tool = Tool(name="sent", tool="post", arguments={"to": "{{ item.name }}"}, repeat=self.sender != "tool")
        if self.sender == "function":
            nodes.append(Python(name="sent", for_each=above, function=lambda item: post(item["name"])))
        elif self.sender == "subgraph":
            nodes.append(Subgraph(name="sent", for_each=above, graph=Graph("one").add(clerk, tool)))
        else:
            nodes.append(tool.replace(for_each=above))
        return Graph("refunds").add(clerk, *nodes)

    def interpreted(self):
        """For each person in order, the value of every map."""
        for name in self.people.name:
            row, text, approved = {"name": name}, name, self.verdicts[name]
            for _, each in self.before:
                row[each] = text = f"{each}({text})"
            for _, each in self.after:
                text = f"{each}({text})"
                row[each] = text if approved else None
            yield row | {"approved": approved, "sent": f"sent {name}" if approved else None}

    # What a person does.

    def resume(self):
        self.run.resume()

    def stop(self):
        self.run.stop()

    def reopen(self):
        self.rest()
        self.run = self.graph().open_run(self.run.id)

    def crash(self):
        if self.sender == "function":  # Only a declared side effect is in the ledger before it is made.
            self.rest()
        old, new = Path(os.environ["AGENTNB_HOME"]), next(self.homes)
        (new / "tables").mkdir(parents=True)
        with self.post_office, closing(sqlite3.connect(old / "store.sqlite")) as source:
            source.execute("vacuum into ?", [str(new / "store.sqlite")])
            self.closed = True
        self.run.stop()
        until(lambda: not calls._in_flight)  # The side effects that a stop lets land.
        shutil.copytree(old / "tables", new / "tables", dirs_exist_ok=True)
        os.environ["AGENTNB_HOME"], self.closed = str(new), False
        self.run = self.graph().last_run or self.graph().start()

    def sort(self):
        self.replace_people(self.people.sample(frac=1, random_state=self.rng.randrange(99)))

    def insert(self):
        self.replace_people(pd.concat([pd.DataFrame([self.person()]), self.people], ignore_index=True))

    def replace_people(self, people):
        self.rest()
        self.people = people
        self.run.set("people", people) if self.rng.random() < 0.5 else self.run.rerun("people")

    def answer(self, share=0.6):
        self.rest()
        for question in self.run.questions().to_dict("records"):
            if question["node"] == "ok" and self.rng.random() < share:
                verdict = self.verdicts.setdefault(question["name"], self.rng.random() < 0.6)
                self.run.answer("ok", verdict, row=question["row"])

    def relent(self):
        self.rest()
        rejected = [at for at, name in enumerate(self.people.name) if self.verdicts.get(name) is False]
        if rejected and self.run.statuses["ok"] == "completed":
            self.verdicts[self.people.name.iloc[row := self.rng.choice(rejected)]] = True
            self.run.answer("ok", True, row=row)

    def rerun(self):
        """A row above the approval that has not been sent. To rerun one that has is to ask for another letter."""
        self.rest()
        unsent = [at for at, name in enumerate(self.people.name) if self.verdicts.get(name) is not True]
        name = self.rng.choice([*(name for _, name in self.before), "ok"])
        if unsent and self.run.statuses[name] == "completed":
            self.run.rerun(name, row=self.rng.choice(unsent))

    def rest(self):
        self.run.pause().wait()

    def settle_doubts(self):
        """A letter that a crash cut off is looked for, as the run advises."""
        if self.run.statuses["sent"] == "waiting":
            rows = self.run.rows("sent").reset_index(drop=True)
            for row, name in rows[rows._status == "waiting"].name.items():
                self.run.set("sent", f"sent {name}", row=row) if name in self.sent else self.run.rerun("sent", row=row)

    def live(self):
        acts = [self.stop, self.reopen, self.crash, self.sort, self.insert, self.relent, self.rerun]
        for act in self.rng.choices([*acts, *[self.answer] * 3], k=12):
            time.sleep(self.rng.random() * 0.015)
            act()
            if self.rng.random() < 0.8:
                self.resume()
        for _ in range(5):
            if self.run.resume().wait().status == "completed":
                return
            self.answer(share=1)
            self.settle_doubts()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_values_are_the_interpreters_and_each_approved_letter_goes_once(seed, server, monkeypatch):
    monkeypatch.setenv("AGENTNB_HOME", "restored afterwards")
    server.script = lambda request: request.prompt
    history = History(seed)
    history.live()

    expected = list(history.interpreted())
    for run in (history.run, history.graph().open_run(history.run.id)):
        table = run["sent"][list(expected[0])].astype(object)
        assert table.where(table.notna(), None).to_dict("records") == expected
    assert history.unapproved == []
    assert sorted(history.sent) == sorted(name for name, approved in history.verdicts.items() if approved)
