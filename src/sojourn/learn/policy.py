"""A trained network, for use on one observation at a time."""

from typing import Any

import numpy as np

from sojourn.core.errors import InputError
from sojourn.core.nested import Array, Nested, leaves, map_leaves, take
from sojourn.learn.algorithms import learner_type, seeded_torch
from sojourn.learn.learner import Settings, load_tensors, read_checkpoint
from sojourn.learn.nets.networks import Encoder, PolicyNetwork
from sojourn.learn.offline.networks import NETWORKS
from sojourn.spaces.masks import read_mask
from sojourn.spaces.structure import Space, layout_of
from sojourn.spaces.values import read_obs


class Policy:
    """Call it with an observation, and a mask if there is one, for the best allowed action."""

    def __init__(self, network: PolicyNetwork) -> None:
        self._network = network
        self._structure = layout_of(network.observation_space).structure

    def __call__(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action, as the environment takes it."""
        return take(self._network.greedy(*self._batch_of_one(obs, mask)), 0)

    def value(self, obs: Any, mask: Any = None) -> float:
        """The discounted return that the learner expects from `obs` on."""
        return float(self._network.values(*self._batch_of_one(obs, mask))[0])

    def _batch_of_one(self, obs: Any, mask: Any) -> tuple[Nested, Array | None]:
        batch = map_leaves(lambda leaf: leaf[None], read_obs(self._structure, obs))
        if not all(np.isfinite(leaf).all() for leaf in leaves(batch)):
            raise InputError("the observation holds NaN or an infinity")
        if mask is None:
            return batch, None
        branches = self._network.codec.branches
        mask = read_mask(mask, int(branches.sum()))
        if not np.logical_or.reduceat(mask, branches.cumsum() - branches).all():
            raise InputError("the action mask is all false: no action is allowed")
        return batch, mask[None]


def load_network(
    checkpoint: bytes,
    algo: str,
    settings: dict[str, Any],
    spaces: tuple[Space, Space],
    encoder: Encoder | None,
) -> PolicyNetwork:
    hidden = Settings().changed({"hidden": settings.get("hidden")}).hidden
    network: PolicyNetwork
    with seeded_torch(0):  # building draws initial weights, which must not disturb the caller
        if algo in NETWORKS:
            network = NETWORKS[algo](*spaces, hidden)
        else:
            network = learner_type(algo).network_type(*spaces, hidden, encoder)
    saved, prefix = read_checkpoint(checkpoint), "network."
    load_tensors(network, {k.removeprefix(prefix): saved[k] for k in saved if k.startswith(prefix)})
    return network
