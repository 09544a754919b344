"""What a shortcut asks, and what packing, the shortcut and batches leave of the bill, on all of Banking77.

    python -m benchmarks.paying_less path/to/banking77 [shortcut] [bill] [--seeds 3]

A server on loopback answers with the authors' labels. It counts the tokens of the messages, the schema and the reply
with the embedded model's tokenizer, and they are priced as gpt-4o-mini's. Each seed words the prompt a little
differently, which changes every draw. Banking77 is by PolyAI (Casanueva et al., 2020; CC BY 4.0), who labelled it.
"""

import argparse
import json
import random
import time
from functools import lru_cache
from pathlib import Path

import pandas as pd
from tokenizers import Tokenizer

from agentnb import LLM, Graph, Model
from agentnb.models.local import DEFAULT, SIZES
from agentnb.models.local.runtime import model_file
from benchmarks.measuring import empty_folder
from tests.support.packs import answering
from tests.support.server import Say, ScriptedServer
from tests.support.vendors import Vendor

MODEL, QUESTION = "gpt-4o-mini", "Which intent does this message to a bank have?"
TOKENIZER = Tokenizer.from_file(str(model_file(SIZES[DEFAULT], "tokenizer.json")))


@lru_cache(1000)
def tokens(text):
    return len(TOKENIZER.encode(text).ids)


class Oracle:
    """Gives each message its label or, for the share `noise` of the messages, one at random."""

    def __init__(self, table, noise=0.0, seed=0):
        self.labels, draw = sorted(set(table["category"])), random.Random(seed)
        self.answers = {
            text.strip(): draw.choice(self.labels) if draw.random() < noise else label
            for text, label in zip(table["text"], table["category"], strict=True)
        }
        self.schema_tokens = 0

    def __call__(self, request):
        text = json.dumps(answering(lambda row: {"intent": self.answers[row.rpartition(">>")[2].strip()]})(request))
        schema = tokens(json.dumps(request["response_format"]["json_schema"]["schema"]))
        self.schema_tokens += schema
        return Say(
            text, usage=(schema + sum(4 + tokens(each["content"]) for each in request["messages"]), tokens(text))
        )


class BatchServer(Vendor):
    def answer(self, heard):
        say = self.script(heard.body)
        usage = dict(zip(("prompt_tokens", "completion_tokens"), say.usage, strict=True))
        return self.api.reply(say, MODEL) | {"usage": usage}


def sort(table, oracle, seed=0, batch=False, **options):
    """The run, its true agreement with the oracle, and how many batches it took."""
    server = BatchServer("chat") if batch else ScriptedServer()
    server.script, prompt = oracle, f"{QUESTION}{' ' * seed}\n>> {{{{ item.text }}}}"
    node = LLM(name="sorted", for_each="messages", prompt=prompt, outputs={"intent": oracle.labels}, **options)
    graph = Graph("banking77", model=Model(MODEL, base_url=server.url)).add(node)
    run = graph.run({"messages": table[["text"]]}, batch=batch)
    while run.status == "paused":
        server.finish()
        run.resume().wait()
    server.shutdown()
    agreement = (run["sorted"]["intent"] == table["text"].str.strip().map(oracle.answers)).mean()
    return run, agreement, len(server.jobs) if batch else 0


def shortcut(table, seeds):
    for agreement, noise in ((0.95, 0), (0.95, 0.1), (0.98, 0)):
        for seed in range(seeds):
            with empty_folder():
                began, oracle = time.process_time(), Oracle(table, noise, seed)
                run, true, _ = sort(table, oracle, seed, shortcut="learn", agreement=agreement)
                audit = run.audit("sorted")
            print(
                f"agreement={agreement}, {noise:.0%} random, seed {seed}: asked {audit.asked / audit.rows:.1%} "
                f"({audit.audited} audited), proven {audit.low:.2%}, estimated {audit.agreement:.2%}, true {true:.2%}; "
                f"{time.process_time() - began:.0f} CPU s",
                flush=True,
            )


def bill(table, seeds):
    packed, rate = {"rows_per_call": 25}, Model(MODEL).rates()[0] / 1e6
    jobs = [("plain", 0, {}), ("packed", 0, packed)]
    jobs += [
        ("with the shortcut, by batch", seed, packed | {"shortcut": "learn", "batch": True}) for seed in range(seeds)
    ]
    plain = None
    for title, seed, options in jobs:
        with empty_folder():
            run, true, batches = sort(table, oracle := Oracle(table), seed, **options)
            summary, asked = run.summary().iloc[0], run.audit("sorted").asked if batches else len(table)
        spent = summary["spent"], summary["spent"] - oracle.schema_tokens * rate / (2 if batches else 1)
        plain = plain or spent
        print(
            f"{title}: {asked:,} rows in {summary['calls']:,} requests and {batches} batches, {summary['tokens']:,} "
            f"tokens, ${spent[0]:.4f}, 1/{plain[0] / spent[0]:.1f} of plain (1/{plain[1] / spent[1]:.1f} if schemas "
            f"were free); true agreement {true:.2%}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder with Banking77's train.csv and test.csv")
    parser.add_argument("parts", nargs="*", default=["shortcut", "bill"])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    table = pd.concat([pd.read_csv(arguments.data / f"{part}.csv") for part in ("train", "test")], ignore_index=True)
    for part in arguments.parts:
        {"shortcut": shortcut, "bill": bill}[part](table, arguments.seeds)


if __name__ == "__main__":
    main()
