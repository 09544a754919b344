"""Seeded simulations: with a biased model, every interval holds the truth as often as it says."""

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from agentnb.evaluation import statistics

TRIALS, ROWS = 2000, 5000
LABELLED = [50, 300, 1000]


def world(labels, accuracy):
    """The chance of each pair of a true label and the model's. Some labels are rare, and it favours a few others."""
    rng = np.random.default_rng(labels)
    true = np.array([0.7, 0.3]) if labels == 2 else (zipf := 1 / np.arange(1, labels + 1) ** 1.2) / zipf.sum()
    right = np.clip(accuracy + (1 - accuracy) * np.linspace(-0.5, 0.5, labels), 0, 1)
    wrong = rng.dirichlet(np.full(labels, 0.05), labels) + rng.dirichlet(np.full(labels, 0.2)) + 1e-9
    np.fill_diagonal(wrong, 0)
    return true[:, None] * (np.diag(right) + (1 - right)[:, None] * wrong / wrong.sum(1, keepdims=True))


def trials(labels, accuracy, labelled):
    """What `shares` gives in each trial, the truth, and the true counts among the labelled rows."""
    rng, chances = np.random.default_rng(labelled), world(labels, accuracy)
    true, said = np.divmod(rng.choice(chances.size, (TRIALS, labelled), p=chances.ravel()), labels)

    def tally(values, weights=None):
        places = (values + labels * np.arange(TRIALS)[:, None]).ravel()
        return np.bincount(places, weights, TRIALS * labels).reshape(TRIALS, labels)

    given = tally(said) + rng.multinomial(ROWS - labelled, chances.sum(0), TRIALS)
    both = tally(true, (true == said).ravel())
    return (
        statistics.corrected_shares(given, ROWS, tally(said), tally(true), both, labelled),
        chances.sum(1),
        tally(true),
    )


@pytest.mark.parametrize("labelled", LABELLED)
@pytest.mark.parametrize("labels", [2, 77])
@pytest.mark.parametrize("accuracy", [0.5, 0.8, 0.97])
def test_the_interval_of_every_share_holds_the_truth(labels, labelled, accuracy):
    (corrected, low, high), truth, _ = trials(labels, accuracy, labelled)
    assert ((low >= 0) & (low <= corrected) & (corrected <= high) & (high <= 1)).all()
    assert ((low <= truth) & (truth <= high)).mean(0).min() >= 0.93
    assert np.allclose(corrected.sum(1), 1) and np.abs(corrected.mean(0) - truth).max() < 0.02


@pytest.mark.parametrize(("accuracy", "most"), [(0.8, 0.9), (0.97, 0.55)])
def test_shares_are_narrower_than_the_labels_alone_give(accuracy, most):
    (_, low, high), _, true = trials(2, accuracy, 300)
    alone = np.diff([statistics.interval(hits / 300, 300) for hits in true[:, 0]])[:, 0]
    assert ((high - low)[:, 0] < alone).mean() > 0.99 and (high - low).mean() < most * alone.mean()


@pytest.mark.parametrize("labelled", LABELLED)
def test_the_interval_of_an_accuracy_holds_whatever_the_truth(labelled):
    """Summed over every outcome, which needs no trials. The number of labels has no say in it."""
    hits, truth = np.arange(labelled + 1), np.linspace(0.001, 0.999, 999)[:, None]
    low, high = statistics.safe_interval(hits, labelled)
    assert low[0] == 0 and high[-1] == 1 and (low < high).all()
    assert (binom.pmf(hits, labelled, truth) * ((low <= truth) & (truth <= high))).sum(1).min() >= 0.945


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (1, 1), (3, 50), (49, 50), (240, 300)])
def test_the_safe_interval_is_scipys(hits, count):
    theirs = binomtest(hits, count).proportion_ci(method="wilsoncc")
    assert statistics.safe_interval(hits, count) == pytest.approx((theirs.low, theirs.high))


@pytest.mark.parametrize(("share", "count"), [(0.8, 100), (1.0, 30), (0.5, 2), (0.0, 1)])
def test_the_rows_said_to_halve_an_interval_just_do(share, count):
    def width(rows):
        return np.diff(statistics.safe_interval(share * rows, rows))[0]

    rows = statistics.rows_to_halve(share, count)
    assert width(rows) <= width(count) / 2 < width(rows - 1)
