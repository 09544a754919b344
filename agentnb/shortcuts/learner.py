"""A small classifier of texts: kernel ridge regression on their embeddings and their spelling."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import inv
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel

from agentnb.models.embedding import Vectors
from agentnb.shortcuts.proof import Floats

Answer = tuple[Hashable, ...]
"""A row's value for each output."""
_RIDGE, _PAGE = 0.2, 2048
_SPELLING = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 4), n_features=384, dtype=np.float32)


class Guesses(NamedTuple):
    answers: list[Answer | None]
    sureness: Floats
    """Only its order means anything."""


def features(texts: Sequence[str], embeddings: Vectors) -> Vectors:
    """Spelling tells apart what embeddings blur: codes, names, and languages that the encoder does not know."""
    return np.hstack([embeddings, 0.5 * _SPELLING.transform(texts).toarray()])


class Learner:
    """It has a closed form, so no seed, and what it would say of an example without having seen it comes for free."""

    def __init__(self, examples: Vectors, answers: Sequence[Answer]) -> None:
        self._examples, columns = examples, list(zip(*answers, strict=True))
        self._labels = [list(dict.fromkeys(column)) for column in columns]
        marks = [
            np.equal.outer(column, labels)
            for column, labels in zip(map(_objects, columns), map(_objects, self._labels), strict=True)
        ]
        targets = np.hstack(marks).astype(np.float32)
        kernel = self._likeness(examples)
        kernel[np.diag_indices_from(kernel)] += _RIDGE
        inverse = inv(kernel, overwrite_a=True, check_finite=False)
        self._weights = inverse @ targets
        self.held_out = self._read(targets - self._weights / inverse.diagonal()[:, None])
        """For each example, the guess of a learner that had only the others."""

    def guess(self, rows: Vectors) -> Guesses:
        pages = (self._likeness(rows[at : at + _PAGE]) @ self._weights for at in range(0, len(rows), _PAGE))
        return self._read(np.concatenate(list(pages)))

    def _likeness(self, rows: Vectors) -> Vectors:
        likeness: Vectors = rbf_kernel(rows, self._examples, gamma=1.0)
        return likeness

    def _read(self, scores: Vectors) -> Guesses:
        """A row is as sure as the least lead that one of its labels has over the runner-up."""
        chosen, leads = [], []
        parts = np.split(scores, np.cumsum([len(labels) for labels in self._labels])[:-1], axis=1)
        for labels, part in zip(self._labels, parts, strict=True):
            best = np.sort(np.pad(part, ((0, 0), (0, 1))), axis=1)[:, -2:]
            chosen.append([labels[at] for at in part.argmax(axis=1)])
            leads.append(best[:, 1] - best[:, 0])
        return Guesses(list(zip(*chosen, strict=True)), np.min(leads, axis=0).astype(float))


def _objects(values: Sequence[Hashable]) -> np.ndarray:
    return np.array(values, object)


def risks(sureness: Floats, seen: Floats, were_wrong: Sequence[bool]) -> Floats:
    """The chance that a guess of each `sureness` is wrong, going by guesses that were `seen` and checked."""
    scale = float(np.std(sureness)) or 1.0
    # Half a miss and half a hit, so that a short run of luck is not taken for certainty.
    known, wrong = np.append(seen, [sureness.mean()] * 2), [*were_wrong, True, False]
    curve = LogisticRegression(C=10).fit(known[:, None] / scale, wrong, [1] * len(seen) + [0.5, 0.5])
    chances: Floats = curve.predict_proba(sureness[:, None] / scale)[:, 1]
    return chances
