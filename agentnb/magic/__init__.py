"""`%%workflow` and `%workflow`. Loading them imports nothing heavy: the rest waits for their first use."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from IPython.core.completer import Completion
from IPython.core.magic import no_var_expand

from agentnb.base.garbage import collecting_rarely
from agentnb.magic.session import Session, brief_reports
from agentnb.magic.statements import with_magic_first
from agentnb.views import graphviz_wasm

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def register(shell: InteractiveShell) -> None:
    session = Session.of(shell)

    @no_var_expand
    def cell_magic(line: str, body: str) -> None:
        """Declare a node of the notebook's `graph`, and draw it. Nothing is spent without --run.

            %%workflow llm triage --for-each tickets --outputs "topic: delivery|refund, urgent: bool"
            Which topic is this message about, and is it urgent?
            {{ item.text }}

        The line is KIND NAME [options], and the body is the kind's main field:

            llm, team, reduce   a prompt          python     a function, whose parameters name what it reads
            sql                 a query           subgraph   @other_graph, or the path of a file
            template            Jinja text        approval   a question for a person
            tool                an instruction    files      a pattern, such as inbox/*.pdf
            split               what to split     pairs      the columns to compare
            write               a table's name

        Names make edges: `{{ tickets }}`, `from tickets` and a parameter `tickets` all read the node `tickets`.
        Running the cell again replaces its node.

            --run               also run the node and show its value, reusing what is unchanged upstream
            --sample N          the same, on the first N rows
            --input NAME=VALUE  an input for that run
            --into VARIABLE     add the node to another graph

        Every other option is a keyword of the node's class, such as --for-each, --when, --outputs or --model.
        `%workflow help KIND` lists them, and Tab completes them. They can also stand as YAML between two `---`
        lines at the top of the body. As a value, @name is the notebook's variable of that name.

        With no KIND, the body is YAML or JSON that holds several nodes, in any format that `agentnb.load` reads.
        `%workflow?` tells how to run, connect and export.
        """
        with _starting():
            from agentnb.magic.cell import declare

        with brief_reports():
            declare(session, line, session.as_typed(body))

    @no_var_expand
    def line_magic(line: str) -> Any:
        """Act on the notebook's `graph`, or with --into VARIABLE on another.

            %workflow show                    the live picture
            %workflow run [NAME=VALUE ...]    run it, and give the Run: `run = %workflow run n=50`
            %workflow debug [NAME=VALUE ...]  the step-by-step widget
            %workflow connect A B [options]   an edge, with --when, --priority or --max-iterations
            %workflow disconnect A B
            %workflow set model|goal|name VALUE
            %workflow tag NAME VALUE          what #NAME stands for in prompts
            %workflow export FILE             as .json, as a picture (.svg, .dot) or as cells (.ipynb)
            %workflow load FILE [--trust]
            %workflow remove NAME ...
            %workflow reset                   empty the graph; stored runs and replies stay
            %workflow KIND NAME [options]     a node that needs no body
            %workflow help [KIND|COMMAND]     its options

        `%%workflow?` tells how to declare nodes.
        """
        with _starting():
            from agentnb.magic.commands import obey

        with brief_reports():
            return obey(session, line)

    shell.register_magic_function(cell_magic, "cell", "workflow")
    shell.register_magic_function(line_magic, "line", "workflow")
    if with_magic_first not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(with_magic_first)
        _complete_first(session)


def _starting() -> AbstractContextManager[None]:
    """For the imports of the first cell."""
    graphviz_wasm.warm_up()
    return collecting_rarely()


def _complete_first(session: Session) -> None:
    """Go before IPython's completer. Its matchers see neither the whole cell before 8.6, nor past the last dot."""
    completer = session.shell.Completer

    def completions(text: str, offset: int) -> Iterable[Completion]:
        if "%workflow " in text:
            from agentnb.magic.completion import complete

            if (found := complete(session, text, offset)) is not None:
                return [Completion(offset - typed, offset, word, type="param", signature="") for typed, word in found]
        return usual(text, offset)

    usual = completer.completions
    completer.completions = completions  # type: ignore[method-assign, assignment]
