"""Shift-Tab, Tab and `help()` name the real keywords."""

import inspect
import pydoc

import pytest
from IPython.core.completer import provisionalcompleter

import agentnb
from agentnb import LLM, Graph, Model, Python
from agentnb.magic.vocabulary import own_kinds
from tests.support.notebook import Notebook


@pytest.mark.parametrize("kind", [*own_kinds().values(), Model, agentnb.Agent, agentnb.Budget, agentnb.Memory])
def test_a_class_names_each_of_its_fields(kind):
    assert inspect.signature(kind).parameters.keys() == kind.model_fields.keys()


def test_only_what_is_required_has_no_default():
    def required(kind):
        return [name for name, each in inspect.signature(kind).parameters.items() if each.default is each.empty]

    assert (required(LLM), required(Python), required(Graph().task)) == (["name", "prompt"], ["function"], [])
    assert inspect.signature(Model).bind("small", temperature=0)


def test_shift_tab_and_help_describe_the_keywords():
    with Notebook() as notebook:
        notebook("from agentnb import LLM, Graph\ngraph = Graph()")
        assert "replay" in notebook.shell.object_inspect_text("graph.run")
        tip = notebook.shell.object_inspect_text("LLM")
        notebook.shell.Completer.use_jedi = False
        with provisionalcompleter():
            assert "for_each=" in [each.text for each in notebook.shell.Completer.completions("LLM(for_", 8)]
    for text in (tip, pydoc.render_doc(LLM, renderer=pydoc.plaintext)):
        assert "for_each=None" in text
        assert "for_each: A list or table" in text
    assert "**" not in tip
