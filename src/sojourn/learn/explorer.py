"""A learner's way of acting, in a form that can be sent to another machine."""

import copy
from typing import Any

import numpy as np
import torch

from sojourn.core.nested import Array, Nested
from sojourn.learn.algorithms import suit_threads_to
from sojourn.learn.learner import Learner


class Explorer:
    """Here it takes snapshots of the learner. Over there it acts as the last snapshot would."""

    def __init__(self, learner: Learner[Any, Any]) -> None:
        self._learner = learner
        self._network = copy.deepcopy(learner.network)
        self._network.place_on(torch.device("cpu"))

    def __getstate__(self) -> dict[str, Any]:
        return {"_network": self._network}

    def snapshot(self) -> tuple[dict[str, Array], float]:
        state = self._learner.network.state_dict()
        return {name: state[name].numpy(force=True) for name in state}, self._learner.epsilon

    def restore(self, snapshot: tuple[dict[str, Array], float], seed: int) -> None:
        weights, self._epsilon = snapshot
        self._network.load_state_dict({name: torch.tensor(weights[name]) for name in weights})
        self._rng = np.random.default_rng([seed, 1])  # not the stream of an env with this seed
        suit_threads_to(self._network)

    def __call__(self, obs: Nested, mask: Array | None) -> tuple[Nested, Array | None]:
        return self._network.explore(obs, mask, self._rng, self._epsilon)  # type: ignore[no-any-return]
