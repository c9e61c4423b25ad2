"""Fitted-Q evaluation against exact values. The policy and the judge are left untrained."""

import numpy as np
import pytest

from sojourn.core.discount import discounts
from sojourn.learn.nets.runtime import seeded_torch
from sojourn.learn.offline import fitted_q
from sojourn.learn.offline.networks import ConservativeNetwork
from sojourn.learn.offline.sweeps import Rows
from sojourn.learn.policy import Policy
from sojourn.logs.log import Log, start_times
from tests.oar.logs import played
from tests.support.problems import WORKSHOP


def random_policys_value(problem):
    reward, factor = problem._model()
    chance = problem.allowed / problem.allowed.sum(axis=1, keepdims=True)
    moves = np.einsum("sa,sat->st", chance * factor, problem.moves)
    return np.linalg.solve(np.eye(len(moves)) - moves, (chance * reward).sum(axis=1))[0]


def test_intervals_cover_the_exact_values_about_as_often_as_they_claim():
    log = Log.of_frame(played(WORKSHOP, 40_000), gamma=WORKSHOP.gamma)
    rows = log.rows
    rows.mask, rows.next_mask = (
        WORKSHOP.allowed[x.argmax(axis=1)] for x in (rows.obs, rows.next_obs)
    )
    with seeded_torch(0):
        network = ConservativeNetwork(log.obs.space, log.action.space, (64, 64))
    network.scaling.observe(network.tensors(rows.obs))
    exact = {
        "new": WORKSHOP.value(
            WORKSHOP.actions_of(Policy(network, log.obs.space, log.action.space))
        ),
        "logged": random_policys_value(WORKSHOP),
    }
    exact["gain"] = exact["new"] - exact["logged"]

    episode = rows.ended.cumsum() - rows.ended
    everything = Rows.of(network, rows, discounts(log.gamma, rows.duration))
    kept = discounts(log.gamma, start_times(rows.duration, rows.ended))
    results = []
    for part in (episode % 20 == i for i in range(20)):
        held_out = everything.take(part), episode[part] // 20, kept[part], np.ones(part.sum(), bool)
        results.append(fitted_q.compare(network, fitted_q.HeldOut(*held_out)))
    for name, value in exact.items():
        mean, low, high = np.array([getattr(result, name) for result in results]).T
        assert ((low < value) & (value < high)).sum() >= 17, name
        assert (high - mean).mean() == pytest.approx(2 * mean.std(ddof=1), rel=0.4), name
