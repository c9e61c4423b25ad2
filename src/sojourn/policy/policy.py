"""A trained actor, as a user calls it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sojourn.core.actor import Actor, Requests
from sojourn.core.errors import InputError, whole_number
from sojourn.core.jit import without_compiling
from sojourn.core.nested import Array, Leaf, Nested, leaves, take
from sojourn.policy.named import NamedCall
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.choices import check_choices, is_finite
from sojourn.spaces.masks import mask_reader, offered_in
from sojourn.spaces.names import Names
from sojourn.spaces.roles import RolesActor
from sojourn.spaces.structure import Space, layout_of
from sojourn.spaces.values import read_obs, stack_obs


class Policy:
    """Call it with an observation, and a mask if there is one, for the best allowed action.

    `Run.policy()` gives one. It computes in NumPy, so it is ready at once. One that was trained on
    a `Model` also takes features by name and the allowed answers, and then gives the model's own.

    Attributes:
        observation_space: what it was trained to see.
        action_space: what it chooses from.
    """

    def __init__(
        self,
        actor: Actor,
        observation_space: Space,
        action_space: Space,
        names: Names | None = None,
    ) -> None:
        self.actor, self.names = actor, names or Names()
        self.observation_space, self.action_space = observation_space, action_space
        self._structure = layout_of(observation_space).structure
        self._masks = mask_reader(action_space)
        # Under a wrapper that changes the actions, the observation's mask is for the old ones.
        seen = offered_in(self._structure)
        width = sum(math.prod(leaf.shape) for leaf in leaves(seen)) if seen else None
        self._observes_mask = width in (None, self._masks.width) and self._masks.width > 0
        self._first_flags = self._masks.branches.cumsum() - self._masks.branches
        self._is_choice = isinstance(observation_space, Candidates)
        self._rng = np.random.default_rng()

    def __call__(self, obs: Any, mask: Any = None, *, sample: bool = False) -> Any:
        """The greedy action, or with `sample` one that is drawn as in training."""
        if call := self._named(obs, mask):
            return call.answer(self(call.obs, call.mask, sample=sample))
        return take(self._act(*self._batch_of_one(obs, mask), sample), 0)

    def batch(self, obs: Any, mask: Any = None, *, sample: bool = False) -> Any:
        """An action for each of many observations, which are on axis 0 or in a list."""
        if isinstance(obs, list) and obs and self._named(obs[0], None):
            pairs = zip(obs, [None] * len(obs) if mask is None else mask, strict=True)
            return [self(*pair, sample=sample) for pair in pairs]
        if isinstance(obs, list) and obs and not isinstance(self._structure, Leaf):
            batch = stack_obs(self._structure, [read_obs(self._structure, row) for row in obs])
            offered = [self._own_mask(row) for row in obs]
        else:
            batch = read_obs(self._structure, obs, "the batch", (_count_rows(obs),))
            offered = self._own_mask(obs)
        masks = self._masks.read_batch(offered if mask is None else mask, len(next(leaves(batch))))
        return self._act(*self._checked(batch, masks), sample)

    @without_compiling
    def step(
        self,
        obs: Any,
        mask: Any = None,
        *,
        memory: Any = None,
        duration: float | None = None,
        sample: bool = False,
    ) -> tuple[Any, Array | None]:
        """The action, and the memory to pass in at the same agent's next decision.

        Args:
            obs: as for a call.
            mask: as for a call.
            memory: what the last `step` gave, or None at the start of an episode. A policy that
                was trained without memory gives None.
            duration: how long the last action took. It may be left out if all last 1.
            sample: as for a call.
        """
        if not self.actor.has_memory:
            return self(obs, mask, sample=sample), None
        network: Any = self.actor
        batch, masks = self._batch_of_one(obs, mask)
        seen = network.read_memory(batch, memory, duration)
        actions = network.decide(seen, masks, self._rng if sample else None)[0]
        action, call = take(actions, 0), self._named(obs, mask)
        return call.answer(action) if call else action, network.next_memory(seen, actions)[0]

    @without_compiling
    def probabilities(self, obs: Any, mask: Any = None) -> Array:
        """The chance that `sample=True` takes each discrete choice, in the order of a mask."""
        if not self._masks.has_choices:
            raise InputError(f"actions from {self.action_space} have no probabilities to list")
        self._refuse_memory()
        chances: Array = self.actor.probabilities(*self._batch_of_one(obs, mask))[0]
        return chances

    @without_compiling
    def value(self, obs: Any, mask: Any = None) -> float:
        """The discounted return that the learner expects from `obs` on."""
        self._refuse_memory()
        return float(self.actor.values(*self._batch_of_one(obs, mask))[0])

    def seed(self, seed: int) -> None:
        """Make the sampled actions repeat."""
        self._rng = np.random.default_rng(whole_number("seed", seed, minimum=0))

    def __repr__(self) -> str:
        return f"<Policy from {self.observation_space} to {self.action_space}>"

    @without_compiling
    def _act(self, obs: Nested, mask: Array | None, sample: bool) -> Nested:
        self._refuse_memory()
        streams = np.arange(len(next(leaves(obs))))
        requests = Requests(obs, mask, streams, streams >= 0)
        return self.actor.act(requests, self._rng if sample else None)[0]

    def _refuse_memory(self) -> None:
        if self.actor.has_memory:
            raise InputError(
                "this policy has memory, so one observation is not enough: use "
                "action, memory = policy.step(obs, mask, memory=memory, duration=duration)"
            )

    def _named(self, obs: Any, mask: Any) -> NamedCall | None:
        questions = self.names.questions
        if len(questions) == 1 and NamedCall.fits(questions[0], obs):
            return NamedCall(questions[0], obs, mask)
        is_pick = len(questions) == 1 and questions[0].is_pick
        if is_pick and isinstance(obs, Mapping) and "candidates" not in obs:
            raise InputError("this policy picks an item: give it a list, with a dict for each one")
        return None

    def _batch_of_one(self, obs: Any, mask: Any) -> tuple[Nested, Array | None]:
        if call := self._named(obs, mask):
            obs, mask = call.obs, call.mask
        row = read_obs(self._structure, obs)
        batch = row[None] if type(row) is np.ndarray else stack_obs(self._structure, [row])
        flags = self._masks.read(self._own_mask(obs) if mask is None else mask)
        return self._checked(batch, None if flags is None else self._masks.stack([flags]))

    def _own_mask(self, obs: Any) -> Any:
        return offered_in(obs) if self._observes_mask else None

    def _checked(self, batch: Nested, masks: Array | None) -> tuple[Nested, Array | None]:
        for leaf in leaves(batch):
            if leaf.dtype.kind == "f" and not is_finite(leaf):
                raise InputError("the observation holds NaN or an infinity")
        if self._is_choice:
            check_choices(batch, masks)
            return batch, masks
        if masks is None or not self._masks.width:
            return batch, None
        has_allowed = np.logical_or.reduceat(masks, self._first_flags, axis=1)
        if np.count_nonzero(has_allowed) < has_allowed.size:
            raise InputError("the action mask is all false: no action is allowed")
        return batch, masks


def _count_rows(obs: Any) -> int:
    while isinstance(obs, Mapping | tuple) and obs:
        obs = next(iter(obs.values() if isinstance(obs, Mapping) else obs))
    try:
        return len(obs)
    except TypeError:
        raise InputError(f"a batch has its observations on axis 0; {obs!r} has none") from None


def policy_of_role(policy: Policy, role: str | None, roles: Sequence[str], owner: object) -> Policy:
    """A part of `owner`'s whole `policy`, which is for `roles`."""
    if role is None and len(roles) < 2:
        return policy
    if role is None:
        raise InputError(
            f"{owner} has a policy for each of the roles {', '.join(roles)}; "
            "name one, with role= or --role"
        )
    if role not in roles:
        known = f"only for {', '.join(roles)}" if roles else "as its agents have no roles"
        raise InputError(f"{owner} has no policy for the role {role!r}, {known}")
    return policies_by_role(policy).get(role, policy)


def policies_by_role(policy: Policy) -> dict[str, Policy]:
    """Empty unless it is for several roles."""
    if not isinstance(actor := policy.actor, RolesActor):
        return {}
    return {
        role.name: Policy(actor.actors[role.name], *role.spaces, role.own_names(policy.names))
        for role in actor.roles
    }
