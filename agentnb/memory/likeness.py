"""For each of many texts, the most alike among many others."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]
Scores = NDArray[np.float32]

VISITS = 60_000
"""How many entries of the index one text may visit. Its rarest trigrams go first, as they weigh most and cost least."""
_SHORTLIST = 150
_TEXTS_AT_ONCE = 2000
_SCORES_AT_ONCE = 10_000_000


class Measure(Protocol):
    """How alike a text on the left is to one on the right. Both are known by their positions."""

    def shortlists(self, rows: range, count: int) -> Iterator[Positions]:
        """For each of these on the left, up to `count` on the right that are worth scoring."""

    def scores(self, row: int, others: Positions) -> Scores: ...


def nearest(measures: Sequence[Measure], rows: range, k: int, among: int, within: bool) -> list[tuple[int, int, float]]:
    """Left, right and the mean of the measures, best first. `within` one list, no text is paired with itself."""
    found: list[tuple[int, int, float]] = []
    anyone = np.arange(min(k + 1, among))  # For a text that is like too few.
    for row, *lists in zip(rows, *(each.shortlists(rows, _SHORTLIST + 2 * k) for each in measures), strict=True):
        others = reduce(np.union1d, lists, anyone)
        others = others[others != row] if within else others
        if len(others):
            scores = np.mean([each.scores(row, others) for each in measures], axis=0, dtype=float).round(4)
            found += [(row, int(others[at]), float(scores[at])) for at in np.argsort(-scores, kind="stable")[:k]]
    return found


class Meaning:
    """The cosine of embeddings."""

    def __init__(self, left: Scores, right: Scores) -> None:
        self._left, self._right = left, right

    def shortlists(self, rows: range, count: int) -> Iterator[Positions]:
        step = max(_SCORES_AT_ONCE // len(self._right), 1)
        for start in rows[::step]:
            for scores in self._left[start : min(start + step, rows.stop)] @ self._right.T:
                yield _highest(scores, count)

    def scores(self, row: int, others: Positions) -> Scores:
        cosines: Scores = self._right[others] @ self._left[row]
        return cosines


class Letters:
    """The cosine of character trigrams, each weighed by how rare it is (TF-IDF). For one thread at a time."""

    def __init__(self, left: list[str], right: list[str] | None, visits: int = VISITS) -> None:
        vectors, trigrams = _weighed(left + (right or []))
        self._left, self._visits = vectors, visits
        self._right = vectors.from_row(len(left)) if right else vectors
        self._index = self._right.transposed(trigrams)
        self._sizes = np.diff(self._index.starts)
        self._sums, self._dense = np.zeros(len(right or left), np.float32), np.zeros(trigrams, np.float32)

    def shortlists(self, rows: range, count: int) -> Iterator[Positions]:
        for row in rows:
            trigrams, weights = self._left.row(row)
            order = np.argsort(sizes := self._sizes[trigrams], kind="stable")
            order = order[(sizes[order] > 0) & (np.cumsum(sizes[order]) - sizes[order] < self._visits)]
            if not len(order):
                yield order
                continue
            holders, theirs = zip(*map(self._index.row, trigrams[order].tolist()), strict=True)
            met = np.concatenate(holders, dtype=np.intp)
            np.add.at(self._sums, met, np.concatenate(theirs) * np.repeat(weights[order], sizes[order]))
            met = np.flatnonzero(self._sums > 0)
            shortlist = met[_highest(self._sums[met], count)]
            self._sums.fill(0)
            yield shortlist

    def scores(self, row: int, others: Positions) -> Scores:
        trigrams, weights = self._left.row(row)
        starts = self._right.starts[others]
        sizes = self._right.starts[others + 1] - starts
        firsts = np.cumsum(sizes) - sizes
        entries = np.arange(sizes.sum()) + np.repeat(starts - firsts, sizes)
        self._dense[trigrams] = weights
        products = self._dense[self._right.columns[entries]] * self._right.weights[entries]
        self._dense[trigrams] = 0
        return np.add.reduceat(products, firsts)


class _Sparse(NamedTuple):
    """A matrix, compressed by rows."""

    starts: Positions
    columns: NDArray[np.int32]
    weights: Scores

    def row(self, at: int) -> tuple[NDArray[np.int32], Scores]:
        part = slice(self.starts[at], self.starts[at + 1])
        return self.columns[part], self.weights[part]

    def from_row(self, at: int) -> _Sparse:
        first = self.starts[at]
        return _Sparse(self.starts[at:] - first, self.columns[first:], self.weights[first:])

    def transposed(self, width: int) -> _Sparse:
        order = np.argsort(self.columns, kind="stable")
        rows = np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts))
        return _Sparse(_starts(np.bincount(self.columns, minlength=width)), rows[order], self.weights[order])


class _Folding(dict[int, str]):
    """For `str.translate`: drops accents and punctuation, so that "KX-TG 63" shares its trigrams with "kxtg 63"."""

    def __missing__(self, code: int) -> str:
        is_dropped = 0x300 <= code < 0x370 or unicodedata.category(chr(code))[0] in "PC"
        self[code] = " " if chr(code).isspace() else "" if is_dropped else chr(code)
        return self[code]


def folded(texts: Iterable[str]) -> list[str]:
    """What trigrams are taken from. Each has at least one."""
    table = _Folding()
    words = (unicodedata.normalize("NFKD", text).casefold().translate(table).split() for text in texts)
    return [f" {' '.join(each) or ' '} " for each in words]


def _weighed(texts: list[str]) -> tuple[_Sparse, int]:
    """A unit vector for each text, and how many different trigrams there are."""
    parts = [_counted(folded(texts[at : at + _TEXTS_AT_ONCE])) for at in range(0, len(texts), _TEXTS_AT_ONCE)]
    known = np.unique(np.concatenate([codes for codes, _ in parts]))
    columns = np.concatenate([np.searchsorted(known, codes).astype(np.int32)[part.columns] for codes, part in parts])
    starts = _starts(sizes := np.concatenate([np.diff(part.starts) for _, part in parts]))
    rarity = (1 + np.log((1 + len(texts)) / (1 + np.bincount(columns)))).astype(np.float32)
    weights = (1 + np.log(np.concatenate([part.weights for _, part in parts]))) * rarity[columns]
    weights /= np.repeat(np.sqrt(np.add.reduceat(weights**2, starts[:-1])), sizes)
    return _Sparse(starts, columns, weights), len(known)


def _counted(texts: list[str]) -> tuple[NDArray[np.int64], _Sparse]:
    """The trigrams in these texts, each as one number, and how often each text has each."""
    letters = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32).astype(np.int64)
    rows = np.repeat(np.arange(len(texts)), list(map(len, texts)))
    inside = rows[:-2] == rows[2:]
    codes, columns = np.unique((letters[:-2] << 42 | letters[1:-1] << 21 | letters[2:])[inside], return_inverse=True)
    cells, counts = np.unique(rows[2:][inside] * len(codes) + columns, return_counts=True)
    starts = _starts(np.bincount(cells // len(codes)))
    return codes, _Sparse(starts, (cells % len(codes)).astype(np.int32), counts.astype(np.float32))


def _starts(sizes: Positions) -> Positions:
    return np.concatenate([[0], np.cumsum(sizes)])


def _highest(scores: Scores, count: int) -> Positions:
    return np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))
