"""What is public: the names that the reference describes, and that every later version keeps."""

import dataclasses
import inspect
from enum import Enum
from importlib import import_module

from pydantic import BaseModel

from agentnb import Graph
from agentnb.spec.node import Node
from agentnb.values.definition import Definition

MODULES = ["agentnb", *(f"agentnb.dialects.{name}" for name in ("evoagentx", "flows", "oxy", "routekit"))]
RESULTS = ["scoring.Evaluation", "comparing.Comparison", "sweeping.Sweep", "consistency.Consistency"]
RESULTS += ["audit.Audit", "improvement.result.Improvement"]
# How the package's own layers reach each other. The manual names none of these.
INTERNAL = {"workflow", "plan", "of", "announce", "watch", "user_traceback", "named", "revive", "ports", "entry_point"}
INTERNAL |= {"view", "stream", "settle", "interrupt", "wait_in_sight", "followed_run", "overview", "difference"}
# A definition offers its fields and these. Its other methods are hooks for the engine.
OF_DEFINITIONS = {"install", "uninstall", "openapi", "mcp", "operation", "sign_in", "sign_out"}
OF_DEFINITIONS |= {"add", "forget", "passages", "search"}


def exported(module):
    found = import_module(module)
    return {name: getattr(found, name) for name in sorted(found.__all__)}


def results():
    """The classes that users are given, and never make."""
    places = (each.rpartition(".") for each in RESULTS)
    return {name: getattr(import_module(f"agentnb.evaluation.{module}"), name) for module, _, name in places}


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for name, each in found.parameters.items() if name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def own_fields(kind):
    """Of a definition. Those that every node has are left to `Node`."""
    shared = Node.model_fields if issubclass(kind, Node) and kind is not Node else {}
    fields = kind.model_fields.items()
    return {
        name: field for name, field in fields if name not in shared or field.description != shared[name].description
    }


def constructor(kind):
    if issubclass(kind, BaseModel):
        return f"({', '.join(name + '=' * (not field.is_required()) for name, field in own_fields(kind).items())})"
    is_called = inspect.isfunction(kind.__init__) and not issubclass(kind, Exception | Enum)
    return signature(kind.__init__) if is_called else ""


def members(kind):
    """Each as its name, and its signature if it is a method."""
    ours = [
        base for base in kind.__mro__ if base.__module__.startswith("agentnb") and (base is not Graph or kind is Graph)
    ]
    names = {name for base in ours for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    names = names & OF_DEFINITIONS if issubclass(kind, Definition) else names - INTERNAL
    for name in sorted(name for name in names if not name.startswith(("_", "model_"))):
        member = getattr(kind, name, None)
        yield name, signature(member) if inspect.isfunction(member) or inspect.ismethod(member) else ""
