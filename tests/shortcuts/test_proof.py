"""The promise holds whatever the guesses are, and however wrong their sureness is."""

import asyncio

import numpy as np
import pytest
from scipy.stats import binom

from agentnb.shortcuts import proof
from agentnb.shortcuts.learner import Guesses, Learner
from agentnb.shortcuts.rounds import Rounds
from agentnb.shortcuts.sizes import allowance, first_rows


class Simulated:
    def __init__(self, truth, guess):
        self.truth, self._guess, self.stages = [(each,) for each in truth.tolist()], guess, 0

    async def ask(self, rows):
        self.stages += 1
        return [self.truth[row] for row in rows]

    async def guess(self, known, rows):
        return self._guess(known, rows)

    async def remembered(self, number, plan):
        return await plan()


def learnt(random, rows, spread, noise):
    """Four clouds of points, and a model that answers at random for some."""
    clouds = random.integers(4, size=rows)
    points = (0.7 * np.eye(4)[clouds] + random.normal(0, spread, (rows, 4))).astype(np.float32)

    def guess(known, rows):
        learner = Learner(points[list(known)], list(known.values()))
        found = dict(zip(rows, zip(*learner.guess(points[rows]), strict=True), strict=True))
        found |= zip(known, zip(*learner.held_out, strict=True), strict=True)
        return Guesses([found[row][0] for row in rows], np.array([found[row][1] for row in rows]))

    return Simulated(np.where(random.random(rows) < noise, random.integers(4, size=rows), clouds), guess)


def told(random, rows, wrong, telling):
    """A guesser that is wrong for a share of rows. `telling` is how much less sure it is of those."""
    is_wrong = random.random(rows) < wrong
    sureness = random.normal(0, 1, rows) - telling * is_wrong
    return Simulated(np.zeros(rows), lambda _, rows: Guesses([(float(is_wrong[at]),) for at in rows], sureness[rows]))


WORLDS = {
    "easy": (lambda random: learnt(random, 600, 0.1, 0), 0.95, None),
    "blurred, by batch": (lambda random: learnt(random, 800, 0.25, 0.03), 0.9, 1),
    "a noisy model": (lambda random: learnt(random, 600, 0.1, 0.2), 0.9, None),
    "sureness that says nothing": (lambda random: told(random, 3000, 0.09, 0), 0.95, 0),
    "surest when wrong": (lambda random: told(random, 3000, 0.08, -2), 0.95, 0),
}


def simulate(world, seed):
    make, agreement, rounds = WORLDS[world]
    table = make(random := np.random.default_rng([seed, list(WORLDS).index(world)]))
    rows = len(table.truth)
    verdict = asyncio.run(Rounds(table, random.random(rows), agreement, first_rows(rows), rounds).decide())
    wrong = sum(guess != table.truth[row] for row, (guess, _) in verdict.taken.items())
    assert verdict.bound <= allowance(rows, agreement) and (rounds is None or table.stages == 2)
    return 1 - wrong / rows < agreement - 1e-9, wrong > verdict.bound, len(verdict.taken) / rows


@pytest.mark.slow
def test_over_200_simulations_the_promise_is_broken_in_at_most_one_in_twenty():
    found = {world: np.array([simulate(world, seed) for seed in range(40)]) for world in WORLDS}
    broken, over_the_bound, _ = np.vstack(list(found.values())).sum(axis=0)
    assert broken <= over_the_bound <= binom.ppf(0.95, 200, 0.05)
    taken = {world: each[:, 2].mean() for world, each in found.items()}
    assert taken["easy"] > 0.6 and min(taken["a noisy model"], taken["sureness that says nothing"]) > 0.25


@pytest.mark.parametrize(("allowed", "rate"), [(20, 0.3), (150, 0.05)])
def test_trying_every_threshold_spends_the_five_percent_once(allowed, rate):
    """The worst case: every guess is wrong, so the audit stops wherever its luck ends."""
    random, order, broken = np.random.default_rng(0), range(3 * allowed), 0
    for _ in range(2000):
        audited = np.flatnonzero(random.random(len(order)) < rate).tolist()
        proven = proof.prove(order, dict.fromkeys(audited, False), rate, allowed)
        broken += proven.rows - proven.found > proven.bound
    assert 0.025 < broken / 2000 < 0.06


def test_a_table_larger_than_the_pool_is_audited_as_a_whole():
    table = told(random := np.random.default_rng(0), 60_000, 0.15, 2)
    verdict = asyncio.run(Rounds(table, random.random(60_000), 0.95, 500, 1).decide())
    assert sum(guess != (0,) for guess, _ in verdict.taken.values()) <= 3000 and len(verdict.taken) > 45_000


def test_an_audit_that_is_too_thin_proves_nothing():
    assert proof.prove(range(1000), {3: True}, 0.001, 50).rows == 0


def test_a_learner_guesses_an_example_as_if_it_had_not_seen_it():
    random = np.random.default_rng(0)
    points = random.normal(0, 0.4, (40, 3)).astype(np.float32)
    answers = [("a" if x > 0 else None, bool(y > 0)) for x, y, _ in points]
    without = Learner(points[:-1], answers[:-1]).guess(points[-1:])
    held_out = Learner(points, answers).held_out
    assert (held_out.answers[-1], held_out.sureness[-1]) == (
        without.answers[0],
        pytest.approx(without.sureness[0], 1e-3),
    )
