"""The learner: what the training loop asks of an algorithm."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.errors import InputError
from sojourn.core.nested import Array
from sojourn.core.objective import Objective
from sojourn.core.transitions import Transitions
from sojourn.learn import settings
from sojourn.policy.scaling import ObservationScaling, has_images
from sojourn.spaces.candidates import Candidates
from sojourn.spaces.roles import roles_in
from sojourn.spaces.structure import Space

FEW_FEATURES = 100  # beyond this, "auto" tries only PPO


@dataclass(frozen=True)
class Problem:
    """What a learner is told of its task.

    Attributes:
        observation_space: that of one agent.
        action_space: that of one agent.
        objective: what rewards and time are worth.
        copies: how many environments are stepped together.
        device: "cpu", or a CUDA device.
        encoder: the user's own encoder, or None.
        memory: whether the policy is to remember its episode so far.
        seed: for drawing an actor's first weights.
        workers: how many scenarios a cluster can play at once.
    """

    observation_space: Space
    action_space: Space
    objective: Objective
    copies: int = 1
    device: str = "cpu"
    encoder: Any = None
    memory: bool = False
    seed: int = 0
    workers: int = 1

    @property
    def plain_features(self) -> float:
        """How many numbers a network gets. Infinite if it needs an encoder, or memory."""
        if (
            self.memory
            or self.encoder
            or self.device != "cpu"
            or has_images(self.observation_space)
        ):
            return math.inf
        if isinstance(space := self.observation_space, Candidates):
            return len(space.features) + len(space.context)
        return ObservationScaling(space).width


class Learner(ABC):
    """An algorithm. Subclass it, define `build_actor` and `learn`, and pass it as `algo`.

    A population method, which needs only each policy's total, defines `ask` and `tell` instead.

    Settings are the annotated fields of a nested `class Settings(Learner.Settings)`. Users change
    them as keywords of `train`, or with `--set`.

    Attributes:
        actor: the one that collects. Learning changes it in place.
        problem: the spaces, and more.
        objective: `objective.terms(batch)` gives the sums and factors of the targets.
        settings: an instance of `Settings`.
        rng: a NumPy generator that is seeded, saved and restored with the run.
        has_head_start: whether the actor began as the policy in `init`, and so should take care.
        generations: how many times `tell` has been called, in this sitting or by its `state`.
    """

    Settings: ClassVar[type[settings.Settings]] = settings.Settings
    fixed_settings: ClassVar[tuple[str, ...]] = ()  # these cannot change while training runs
    structural_settings: ClassVar[tuple[str, ...]] = ()  # nor these on resuming
    most_copies: ClassVar[int] = 32  # of a native vector env, by default and in a long run
    offers_memory: ClassVar[bool] = False  # whether it heeds `problem.memory`
    gains_by_a_start: ClassVar[bool] = False  # whether "auto" begins it as the user's rule
    is_portfolio: ClassVar[bool] = False
    generations = 0

    def __init__(self, problem: Problem, settings: Any, rng: np.random.Generator) -> None:
        self.problem, self.objective = problem, problem.objective
        self.settings, self.rng, self.has_head_start = settings, rng, False
        self.actor: Any = self.build_actor(problem, settings)

    @classmethod
    @abstractmethod
    def build_actor(cls, problem: Problem, settings: Any) -> Actor:
        """A new actor that has learned nothing."""

    def learn(self, batch: Transitions, progress: float) -> Mapping[str, float] | None:
        """Take in completed decisions. `progress` is the share of the budget that is spent.

        A population method gets only a sample now and then, of its best member's.

        Returns:
            Figures to record, such as `{"loss": 0.3}`, or None if nothing was updated.
        """
        return None

    def ask(self, progress: float) -> Sequence[Actor]:
        """The members of the next generation. They all play the same scenarios."""
        raise NotImplementedError

    def tell(self, fitness: Array, progress: float) -> Mapping[str, float] | None:
        """Take in a figure for each of those members, higher being better, and update `actor`.

        Returns:
            Figures to record, as for `learn`.
        """
        raise NotImplementedError

    def trial_decisions(self, budget: float, members: int, progress: float) -> float:
        """About how many decisions each member gets, out of the `budget` of all generations."""
        return max(budget / 100 / members, 100)

    @classmethod
    def has_population(cls) -> bool:
        return cls.ask is not Learner.ask

    @classmethod
    def variants(cls, problem: Problem, decisions: float) -> dict[str, dict[str, Any]]:
        """For "auto": the changes of settings that are worth a try here, each under a label."""
        return {}

    def state(self) -> dict[str, Array]:
        """What resuming needs beside the actor's weights, such as an optimiser's moments."""
        return {}

    def load_state(self, state: dict[str, Array]) -> None:  # noqa: B027
        """Take over what `state` gave."""

    @property
    def rollout_size(self) -> int:
        """How many decisions workers may collect before their actors are brought up to date."""
        return 512

    @property
    def least_batch(self) -> int:
        """How many decisions to save up for each call of `learn`, but for the budget's last."""
        return 1

    def status(self) -> Mapping[str, float]:
        """Figures of this moment, for the lab to show."""
        return {}

    def recall(self, newest: Callable[[int], Iterable[Transitions]]) -> None:  # noqa: B027
        """On resuming, take back what is useful of the past: `newest(n)` gives n decisions."""

    def reconfigure(self, changes: dict[str, Any]) -> None:
        """Change settings in mid-run, or none of them if one is refused."""
        changed = self.settings.changed(changes)
        for name in self.fixed_settings:
            if getattr(changed, name) != getattr(self.settings, name):
                raise InputError(f"setting {name} cannot change while training runs")
        self.settings = changed


def problems_by_role(problem: Problem) -> dict[str, Problem]:
    """Empty unless several roles learn. Each has an objective of its own, for its own clock."""
    return {
        role.name: replace(
            problem,
            **role.spaces._asdict(),
            objective=deepcopy(problem.objective),
            seed=problem.seed + role.index,
        )
        for role in roles_in(problem.observation_space, problem.action_space)
    }
