"""Short ways to declare EvoAgentX workflows."""

from agentnb.dialects.evoagentx import OpenAILLMConfig, WorkFlowNode

KEY = "sk-marker-0123456789abcdef"


def config(**fields):
    return OpenAILLMConfig(**{"model": "scripted", "openai_key": KEY} | fields)


def parameters(names):
    """From `"topic feedback? n:int"`."""
    written = [(*name.rstrip("?").partition(":"), "?" not in name) for name in names.split()]
    return [
        {"name": name, "type": kind or "string", "description": f"The {name}", "required": required}
        for name, _, kind, required in written
    ]


def task(name, inputs="", outputs="", **fields):
    """The fields of a sequential task, or of an agent."""
    prompt = " ".join([name, *(f"{{{each['name']}}}" for each in parameters(inputs))])
    ports = {"inputs": parameters(inputs), "outputs": parameters(outputs)}
    return {"name": name, "description": f"Does {name}", "prompt": prompt, **ports} | fields


def node(name, inputs="", outputs="", **fields):
    ports = {"inputs": parameters(inputs), "outputs": parameters(outputs)}
    given = {"agents": [task(name, inputs, outputs)]} | fields
    return WorkFlowNode(name=name, description=f"Does {name}", **ports, **given)
