"""The shortest way to one tool call."""

import pytest

from agentnb import Agent, Graph, RunFailed, Tool


def calling(plugin, tool, arguments=None, **options):
    """A graph whose node `call` calls `tool` of `plugin`."""
    agent = Agent("helper").install(plugin)
    return Graph("tools").add(agent, Tool(name="call", tool=tool, arguments=arguments or {}, **options))


def call(plugin, tool, **arguments):
    """The result. The arguments travel as data, as a model's would."""
    templates = {name: f"{{{{ given[{name!r}] }}}}" for name in arguments}
    return calling(plugin, tool, templates).run({"given": arguments} if arguments else {})["call"]


def failure(plugin, tool, **arguments):
    with pytest.raises(RunFailed) as caught:
        call(plugin, tool, **arguments)
    return str(caught.value)


def built_in(name, **settings):
    return Agent("helper").install(name, **settings).installed[name]
