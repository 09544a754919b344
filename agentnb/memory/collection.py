"""`Memory`: one named collection, and the model that embeds it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field

from agentnb.base import threads
from agentnb.base.errors import GraphError
from agentnb.models.model import Model, ModelField, named_model
from agentnb.spec.context import current
from agentnb.spec.workflow import Resource, Workflow
from agentnb.store.database import default_home, open_store
from agentnb.values.types import table_of

if TYPE_CHECKING:
    import pandas as pd

    from agentnb.memory.index import Index, Passage
    from agentnb.models.embedding import Vectors

DEFAULT = "default"
_BATCH = 100
"""Passages that are embedded, then stored, at a time, so that an interruption loses little."""
_QUERY_ENDS = 8
"""A long query is searched piece by piece: this many from its start, and as many from its end."""


class Memory(Resource):
    """A collection of passages in the store, shared by every graph that names it.

    Nodes need only its name. Add a `Memory` to a graph to choose the embedding model.
    """

    section = "memories"

    name: str = Field(default=DEFAULT, pattern=r"^\S(.*\S)?$", description="What nodes call it.")
    model: ModelField = Field(default=None, description="The embedding model. By default the embedded MiniLM.")

    def __init__(self, name: str | None = None, **fields: Any) -> None:
        super().__init__(**{"name": DEFAULT if name is None else name} | fields)

    def add(self, value: Any, source: str = "") -> int:
        """Keep a text, a list or a table. Returns how many passages were new."""
        from agentnb.memory.index import open_index
        from agentnb.memory.passages import passages_of

        home = open_store().home
        assert home is not None
        return self._add(open_index(home), passages_of(value), source)

    def search(self, query: str, k: int = 5) -> pd.DataFrame:
        """The `k` passages nearest in meaning, best first: `text`, `score` and `source`."""
        if not isinstance(query, str) or type(k) is not int or k < 1:
            raise GraphError("search takes a text, and a number of passages that is at least 1.")
        found = self._search([index] if (index := _stored()) else [], query, k)
        return table_of([passage._asdict() for passage in found], ["text", "score", "source"])

    def passages(self) -> pd.DataFrame:
        """Everything that it holds, oldest first: `text` and `source`."""
        held = index.texts(self.name) if (index := _stored()) else []
        return table_of([{"text": text, "source": source} for text, source in held], ["text", "source"])

    def forget(self, source: str | None = None) -> int:
        """Remove the passages of one source, or all. Returns how many."""
        return index.remove(self.name, source) if (index := _stored()) else 0

    def dump(self, export: Any = None) -> dict[str, Any]:
        return {"name": self.name} | super().dump(export)

    def needs_trust(self, workflow: Workflow) -> Iterator[str]:
        if self.model:
            yield from (f"The memory {self.name!r} {wish}" for wish in self.model.needs_trust())

    @property
    def _embedder(self) -> Model:
        return self.model or named_model("local")

    def _embed(self, texts: list[str], keep: bool = False) -> Vectors:
        from agentnb.models.embedding import embed

        if self._embedder.is_local or not (context := current.get()):
            return embed(self._embedder, texts)
        return threads.submit(context.embed(self._embedder, texts, keep=keep)).result()

    def _add(self, index: Index, texts: list[str], source: str) -> int:
        from agentnb.models.embedding import embedding_name

        index.check_model(self.name, model := embedding_name(self._embedder))
        new = index.lacking(self.name, texts)
        batches = (new[start : start + _BATCH] for start in range(0, len(new), _BATCH))
        return sum(index.insert(self.name, model, batch, self._embed(batch), source) for batch in batches)

    def _search(self, indexes: Sequence[Index], query: str, k: int, among: list[str] | None = None) -> list[Passage]:
        from agentnb.memory.index import best_first
        from agentnb.memory.passages import passages_of
        from agentnb.models.embedding import embedding_name

        model, pieces = embedding_name(self._embedder), passages_of(query)
        for index in indexes:
            index.check_model(self.name, model)
        if not pieces or not any(index.version(self.name) for index in indexes):
            return []
        del pieces[_QUERY_ENDS:-_QUERY_ENDS]
        vectors = self._embed(pieces, keep=True)
        found = {each.text: each for index in indexes for each in index.search(self.name, model, vectors, k, among)}
        return best_first(list(found.values()))[:k]


def _stored() -> Index | None:
    from agentnb.memory.index import existing_index

    return existing_index(default_home())


def memory_in(workflow: Workflow, name: str) -> Memory:
    found = workflow.memories.get(name)
    return found if isinstance(found, Memory) else Memory(name)
