"""What every kind of node has, and what a new kind must tell the engine."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from agentnb.base.errors import GraphError
from agentnb.models.backend import Message
from agentnb.models.model import Model
from agentnb.templates.jinja import expression, template
from agentnb.values.codec import digest_text
from agentnb.values.columns import Columns
from agentnb.values.definition import Definition

if TYPE_CHECKING:
    from agentnb.spec.context import Cache, Context
    from agentnb.spec.plan import Plan
    from agentnb.spec.stages import Staging
    from agentnb.spec.workflow import Resource, Workflow

ITEM = "item"
PREPARED = "prepared for all rows"
"""Where `Node.prepare` may put what it has worked out. That is nothing that the node reads."""
KINDS: dict[str, type[Node]] = {}
_AGE = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SINGLE_BRACES = re.compile(r"(?<!\{)\{ ?(?:item\.)?(?!item\b)([^\W\d]\w*) ?\}")
_SAVED_AS = (".md", ".txt", ".html", ".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet", ".png")


def seconds_in(age: object) -> float | None:
    """`None` unless it is an age, such as `30m` or `1d`."""
    found = _AGE.fullmatch(age) if isinstance(age, str) else None
    return float(found[1]) * _SECONDS[found[2]] if found else None


def _parses(parse: Any) -> AfterValidator:
    def check(source: str) -> str:
        try:
            parse(source)
        except GraphError as error:
            raise ValueError(str(error)) from None
        return source

    return AfterValidator(check)


def _split(names: Any) -> Any:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return [getattr(name, "name", name) for name in names] if isinstance(names, list | tuple) else names


def _as_text(names: Any) -> Any:
    """The columns of a table without a header are numbers."""
    names = [names] if isinstance(names, Integral) else _split(names)
    return [str(name) if isinstance(name, Integral) else name for name in names] if isinstance(names, list) else names


def _check_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or "." in name or "→" in name:
        raise ValueError("a name is one line of text without a dot")
    if name == ITEM:
        raise ValueError("'item' is reserved for the rows of for_each. Choose another name")
    return name


TemplateText = Annotated[str, _parses(template)]
ExpressionText = Annotated[str, _parses(expression)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split)]
ColumnNames = Annotated[tuple[str, ...], BeforeValidator(_as_text)]
Name = Annotated[str, AfterValidator(_check_name)]


class Read(NamedTuple):
    """A name that a node reads. An optional one is left out when nothing provides it."""

    name: str
    optional: bool = False


class Node(Definition):
    """One step of a workflow. A kind sets `kind` and `main`, and defines `reads` and `run`."""

    kind: ClassVar[str]
    main: ClassVar[str]
    """The field that a cell's body fills."""
    gate: ClassVar[bool] = False
    """Whether a value can skip what follows; see `lets_through`."""
    restartable: ClassVar[bool] = True
    """Whether a pause may drop the work between two calls, to be replayed from the store later."""
    portable: ClassVar[bool] = False
    """Whether a run with an executor sends the node's work to the cluster."""
    tuning: ClassVar[frozenset[str]] = frozenset(
        {"description", "concurrency", "requests_per_minute", "priority", "retries", "timeout", "cache", "on_error"}
        | {"flow", "max_failed"}
    )
    """Fields that leave a finished value valid when they are edited."""
    newer: ClassVar[frozenset[str]] = frozenset({"key", "flow", "max_failed"})
    """Fields that the first format of the export lacks."""
    calls_one_tool: ClassVar[bool] = False
    """Whether its work is one tool call, with any model calls before that."""
    has_prompt: ClassVar[bool] = False
    """Whether what it reads goes to a model, in a request that `preview` can show."""
    gives_text: ClassVar[bool] = False
    """Whether its value is text, unless it has outputs."""

    name: Name = Field(description="The name that the node writes.")
    description: str = Field(default="", description="A note for people.")
    for_each: ExpressionText | None = Field(default=None, description="A list or table: run once for each `item`.")
    group_by: ColumnNames = Field(default=(), description="Columns of the for_each table: an item for each group.")
    key: ColumnNames = Field(default=(), description="Columns that identify a row. By default, all of its content.")
    flow: bool | None = Field(default=None, description="Start each row as soon as the map before it has done it.")
    concurrency: PositiveInt | None = Field(default=None, description="How many rows run at once.")
    requests_per_minute: PositiveFloat | None = Field(default=None, description="How many rows may start in a minute.")
    when: ExpressionText | None = Field(
        default=None, description="Run only if this holds; for each row if it reads `item`."
    )
    after: Names = Field(default=(), description="Nodes to wait for, without reading them.")
    join: Literal["any", "all"] | None = Field(default=None, description="How many incoming edges must be live.")
    priority: int = Field(default=0, description="Among ready nodes, higher goes first.")
    input_mapping: dict[str, str] = Field(default={}, description="A name in the run, to the name that the node reads.")
    output_mapping: dict[str, Name] = Field(
        default={}, description="An output, to the name that it is published under."
    )
    retries: int = Field(default=0, ge=0, description="Further tries after a failure.")
    timeout: PositiveFloat | None = Field(default=None, description="Seconds for one try, of one row.")
    on_error: Literal["fail", "continue"] = Field(default="fail", description="`continue` goes on with gaps.")
    max_failed: float | None = Field(
        default=None, ge=0, le=1, description="Go on with gaps up to this share of the rows, and fail beyond it."
    )
    cache: bool | str | None = Field(default=None, description="Reuse values: true, or an age such as 1d.")
    save_to: TemplateText | None = Field(default=None, description="`memory`, or a file to write the value to.")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.group_by and not self.for_each:
            raise ValueError("group_by needs for_each, the table to group")
        if (self.key or self.flow) and not self.for_each:
            raise ValueError(f"{'key' if self.key else 'flow'} needs for_each, the rows that it is about")
        if self.max_failed is not None and not self.for_each:
            raise ValueError("max_failed needs for_each, the rows that may fail. Without rows, use on_error='continue'")
        if self.group_by and set(self.key) not in (set(), set(self.group_by)):
            raise ValueError("a group is identified by its group_by columns. Leave key out")
        if isinstance(self.cache, str) and seconds_in(self.cache) is None:
            raise ValueError(f"cache is true, false or an age such as '30m' or '1d', not {self.cache!r}")
        if self.save_to and not self.saves_to_memory and not self.save_to.lower().endswith((*_SAVED_AS, "}}")):
            raise ValueError(f"save_to is 'memory' or a path ending in {', '.join(_SAVED_AS)}")
        return self

    # What a kind defines.

    def reads(self) -> Iterable[Read]:
        """The names that the kind's own fields read."""
        raise NotImplementedError

    def reads_in(self, workflow: Workflow) -> Iterable[Read]:
        """`reads`, for a kind that keeps its text in a file, which is found from the workflow's folder."""
        return self.reads()

    async def run(self, context: Context) -> Any:
        """Give the value, for one row if the node is mapped. `context.values` holds what it reads."""
        raise NotImplementedError

    def prepare(self, values: dict[str, Any]) -> dict[str, Any]:
        """What `context.values` holds, from what the node read. Called once, however many rows there are."""
        return values

    @property
    def blocking(self) -> bool:
        """Whether `run` awaits nothing but `context.blocking`, so that a worker thread can run it whole."""
        return False

    @property
    def only_awaits_user_code(self) -> bool:
        """Whether `run` awaits nothing but a coroutine of the user's, so that their loop can run it whole."""
        return False

    @property
    def reads_every_input(self) -> bool:
        """Whether it is handed all the inputs of its graph, whatever their names."""
        return False

    @property
    def output_names(self) -> list[str] | None:
        """The keys of the value, when they are known before the run."""
        return None

    @property
    def output_schemas(self) -> Mapping[str, Any]:
        """The JSON Schema of each output that has one."""
        return {}

    def fields_read(self, name: str) -> tuple[str, ...] | None:
        """The fields of `name` that the kind reads, or `None` if it may read any."""
        return None

    def definitions(self, values: Mapping[str, Any]) -> dict[str, dict[Any, str]]:
        """For each output that is limited to labels, those and their definitions, where the node reads `values`."""
        return {}

    @property
    def confidences(self) -> dict[str, str]:
        """For each output whose confidence is told, the output that tells it. That one is no answer to score."""
        return {}

    @property
    def requests_per_row(self) -> float:
        """For a node that `asks_once`: more with samples, and a fraction where rows share a request."""
        return 1

    @property
    def staging(self) -> Staging | None:
        """For a map that decides which of its rows are run, and when."""
        return None

    @property
    def own_column(self) -> str | None:
        """The output that, over a table, also stands in a column named after the node."""
        return None

    def mentions(self, name: str, field: str, workflow: Workflow) -> bool:
        """Whether the node is seen to read this field of `name`."""
        return any(field in (template(text).fields(name) or ()) for text in self.tagged_texts(workflow))

    def sketch(self, workflow: Workflow, values: dict[str, Any]) -> Any:
        """A table with the value's columns, for advice and Tab, if that takes no model, server or code of the user's.

        `values` holds the inputs that it reads and sketches of the nodes, as far as they are known.
        """
        return None

    def own_cache(self, context: Context) -> Cache | None:
        """Where the kind keeps this execution's value, outside the store. A trial neither reads nor writes it."""
        return None

    def preview(self, workflow: Workflow, values: dict[str, Any]) -> list[Message] | None:
        """The first request that it would send, if that can be told beforehand."""
        return None

    def is_harmless(self, workflow: Workflow) -> bool:
        """Whether it only makes text or asks a model, so that a row may start before the map above has completed."""
        return False

    def can_be_rehearsed(self, workflow: Workflow) -> bool:
        """Whether it runs no code of the user's, so that the picture's caption may run it to price an edit."""
        return self.is_harmless(workflow)

    def asks_once(self, workflow: Workflow) -> bool:
        """Whether one execution is one model call."""
        return False

    def may_call_a_model(self, workflow: Workflow) -> bool:
        return self.named_model(workflow) is not False

    def doubts(self, plan: Plan) -> Iterable[str]:
        """What is allowed but looks like a slip, as whole sentences. A run warns of each before it spends."""
        return ()

    def ignores_its_row(self, texts: Iterable[str]) -> Iterator[str]:
        """The doubt about a map that asks a model the same for every row. One over `range(n)` means to."""
        if self.for_each and not self.for_each.lstrip("{ ").startswith("range("):
            single = next(filter(None, map(_SINGLE_BRACES.search, texts)), None)
            advice = f"A placeholder has double braces: {{{{ item.{single[1]} }}}}." if single else "Read `item`."
            yield (
                f"Node {self.name!r} reads nothing of its row, so each item of {self.for_each!r} pays for the same "
                f"request. {advice}"
            )

    @property
    def takes_a_sample(self) -> bool:
        """Whether a sample gives it fewer rows than it would have."""
        return bool(self.for_each)

    def gap_in(self, row: Any) -> str | None:
        """Why a map over the node's value skips this row of it, if it does."""
        return None

    def lets_through(self, value: Any) -> bool:
        return True

    def checked(self, value: Any) -> Any:
        """`value`, given by a person, as this node would give it. Raises `ValueError` if it never could."""
        return value

    def named_model(self, workflow: Workflow) -> Model | str | Literal[False] | None:
        """The model that the node names; `None` for the graph's; `False` if it calls none."""
        return False

    def problems(self, workflow: Workflow) -> Iterable[str]:
        """What would make the node fail, as phrases that follow "Node 'x' "."""
        return ()

    def needs_trust(self, workflow: Workflow) -> Iterable[str]:
        """What the node does that an untrusted file may not, as phrases that follow "Node 'x' "."""
        return [f"is a {self.kind} node"]

    def has_effects(self, workflow: Workflow) -> bool:
        """Whether it may change the world, which a sample only previews."""
        return False

    def is_newer(self, fields: dict[str, Any]) -> bool:
        """Whether its exported `fields` hold something that the first format lacks."""
        return not self.newer.isdisjoint(fields)

    def reads_unseen(self, workflow: Workflow) -> bool:
        """Whether it may read what no fingerprint covers, as a function may open a file."""
        return False

    def may_skip(self, workflow: Workflow) -> bool:
        """Whether `run` may raise `Skipped`."""
        return False

    def resources(self) -> Iterable[Resource]:
        """The agents that the node was given as objects. They join the graph with it."""
        return ()

    def files(self) -> Iterable[str]:
        """The files that the node is known to read, as written."""
        return ()

    def tagged_texts(self, workflow: Workflow) -> Iterable[str]:
        """The templates in which `#tags` expand."""
        return ()

    @property
    def recalls_from(self) -> str | None:
        """The memory that the node searches."""
        return None

    def signature(self, workflow: Workflow) -> str:
        """Changes exactly when an edit could change the value."""
        return self._own_signature

    def outside_values(self, workflow: Workflow) -> Any:
        """What the node uses besides its inputs, such as a function. All that this reaches is fingerprinted."""
        return None

    # What follows from the fields.

    @cached_property
    def _own_signature(self) -> str:
        fields = self.model_dump_json(exclude_defaults=True, exclude={"name", *self.tuning})
        return digest_text(self.kind + fields)

    def goes_on_after(self, failed: int, rows: int) -> bool:
        """Whether so many failed rows leave gaps, rather than fail the node."""
        if self.max_failed is None or not failed:
            return not failed or self.on_error == "continue"
        return failed / rows <= self.max_failed

    @property
    def columns(self) -> Columns:
        return Columns(self.name, tuple(self.output_names or ()), self.own_column)

    @property
    def saves_to_memory(self) -> bool:
        return self.save_to is not None and self.save_to.partition(":")[0] == "memory"

    @property
    def saved_in(self) -> str | None:
        """The memory that the node adds to."""
        return ((self.save_to or "").partition(":")[2].strip() or "default") if self.saves_to_memory else None

    @cached_property
    def saves_each_row(self) -> bool:
        return bool(self.for_each and self.save_to and ITEM in template(self.save_to).names)

    @cached_property
    def when_is_for_rows(self) -> bool:
        return bool(self.for_each and self.when and ITEM in expression(self.when).names)

    @property
    def cache_seconds(self) -> float:
        return float("inf") if (age := seconds_in(self.cache)) is None else age

    @property
    def writes(self) -> dict[str, str | None]:
        """Each name that the node publishes, with the output that it holds; `None` for the whole value."""
        if not self.output_mapping:
            return {self.name: None}
        mapped = {name: None if output == self.name else output for output, name in self.output_mapping.items()}
        if self.name in self.output_mapping and self.name in (self.output_names or ()):
            mapped[self.output_mapping[self.name]] = self.name
        return {self.name: None} | mapped


class Container(Node):
    """A node that runs another workflow. It also reads the inputs which that one leaves open."""

    def child(self, workflow: Workflow) -> Workflow:
        raise NotImplementedError

    def supplies(self) -> Iterable[str]:
        """The child's inputs that the node's own fields give."""
        return ()

    def child_inputs(self, values: dict[str, Any]) -> dict[str, Any]:
        """What the child is given, from what the node read."""
        return values
