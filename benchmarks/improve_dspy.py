"""DSPy's optimisers on the task of `benchmarks.improve`, with the same embedded model and the same JSON grammar."""

import hashlib
import json
import logging
from functools import partial
from typing import Literal

import dspy
from dspy.lm15 import Message, Response, TextPart, Usage

from agentnb import Model
from agentnb.base import threads
from agentnb.models.embedding import embed
from benchmarks.improve_task import QUESTION


class Embedded:
    """A DSPy engine. It keeps its replies in a folder, and counts a repeated request once, as our store does."""

    supports_response_schema = True
    supported_params = frozenset({"response_format", "temperature", "max_tokens"})

    def __init__(self, folder):
        self.folder, self.asked = folder, set()
        folder.mkdir(parents=True, exist_ok=True)

    def complete(self, request):
        turns = [("system", request.system)] * bool(request.system)
        turns += [(each.role, "".join(part.text for part in each.parts)) for each in request.messages]
        config = request.config
        body = {"messages": [{"role": role, "content": text} for role, text in turns], "max_tokens": config.max_tokens}
        if config.temperature:
            body |= {"temperature": config.temperature, "seed": len(self.asked)}
        if config.response_format:
            body["response_format"] = {"type": "json_schema", "json_schema": config.response_format}
        file = self.folder / hashlib.sha256(json.dumps(body).encode()).hexdigest()
        if not file.exists():
            file.write_text(threads.submit(Model("local").backend().complete(body, None)).result().text)
        self.asked.add(file)
        reply = Message.assistant([TextPart(file.read_text())])
        return Response(id=None, model="local", message=reply, finish_reason="stop", usage=Usage())


def is_right(example, prediction, *trace):
    return example.topic == prediction.topic


def nearest(k, program, dev, calls):
    vectors = dspy.Embedder(lambda texts: embed(Model("local"), texts), caching=False)
    return dspy.KNNFewShot(k, dev, vectors, max_bootstrapped_demos=0).compile(program)


def mipro(program, dev, calls):
    search = dspy.MIPROv2(is_right, auto=None, num_candidates=3, max_labeled_demos=10, num_threads=1, max_errors=calls)
    half = len(dev) // 2
    trials = (calls - 2 * half) // half
    return search.compile(
        program,
        trainset=dev[:half],
        valset=dev[half:],
        num_trials=trials,
        minibatch=False,
        program_aware_proposer=False,
    )


def gepa(program, dev, calls):
    def judged(example, prediction, trace=None, pred_name=None, pred_trace=None):
        return dspy.Prediction(score=float(is_right(example, prediction)), feedback=f"The topic is {example.topic}.")

    half = len(dev) // 2
    search = dspy.GEPA(judged, max_metric_calls=calls - half, reflection_lm=dspy.settings.lm, num_threads=1)
    return search.compile(program, trainset=dev[:half], valset=dev[half:])


OPTIMISERS = {
    "LabeledFewShot": lambda program, dev, calls: dspy.LabeledFewShot().compile(program, trainset=dev),
    "KNNFewShot, k=4": partial(nearest, 4),
    "KNNFewShot, k=8": partial(nearest, 8),
    "MIPROv2": mipro,
    "GEPA": gepa,
    "BootstrapFewShot": lambda program, dev, calls: dspy.BootstrapFewShot(is_right).compile(program, trainset=dev),
}


def optimise(name, table, calls, folder):
    """Whether each test row came out right, and the calls made in all. `calls` is what the search may make."""
    logging.getLogger("dspy").setLevel(logging.ERROR)
    dspy.configure_cache(enable_disk_cache=False, enable_memory_cache=False)
    engine = Embedded(folder)
    dspy.configure(lm=dspy.BaseLM("local", engine=engine, max_tokens=200, num_retries=0), adapter=dspy.JSONAdapter())
    topic = Literal[tuple(sorted(set(table["topic"])))]
    signature = dspy.Signature({"text": (str, dspy.InputField()), "topic": (topic, dspy.OutputField())}, QUESTION)
    dev, test = (
        [dspy.Example(text=row.text, topic=row.topic).with_inputs("text") for row in rows.itertuples()]
        for _, rows in table.groupby("_part")
    )
    program = OPTIMISERS[name](dspy.Predict(signature), dev, calls)
    return [is_right(each, program(text=each.text)) for each in test], len(engine.asked)
