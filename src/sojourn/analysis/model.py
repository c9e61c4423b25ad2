"""`Model`: any simulator, as its owner wrote it."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from sojourn.analysis.policies import Playable, actor_for, as_playable
from sojourn.core.actor import Actor
from sojourn.core.errors import WarnOnce, whole_number
from sojourn.core.generators import seeded_globals
from sojourn.policy.policy import Policy
from sojourn.sources.base import Window
from sojourn.sources.factory import EnvFactory
from sojourn.sources.model.answers import Answers, NamedRuleActor, UsualActor
from sojourn.sources.model.function import ModelFunction
from sojourn.sources.model.replication import Replication
from sojourn.spaces.actors import RandomActor
from sojourn.spaces.questions import QUESTIONS_KEY, Question


class Model(ModelFunction):
    """A plain function that runs one replication, as an environment. It is also a decorator.

    Args:
        function: `function(agents, seed, **env_args)` builds the simulator and runs it to its end.
            Where it decides, it calls `agents[name].ask` or `.pick`. It may return a dict of KPIs.
        objective: "average" for the reward per unit of time in the long run.
        gamma: the problem's own discount per unit of time.
        half_life: instead of gamma, the time after which a reward counts half.
    """

    def __new__(cls, function: Callable[..., Any] | None = None, *_: Any, **options: Any) -> Any:
        if function is None and options:  # as in @Model(objective="average")
            return lambda function: cls(function, **options)
        return super().__new__(cls)

    def run(self, policy: Any = "usual", seed: int = 0, **env_args: Any) -> dict[str, float]:
        """Play one replication, here and with no pause, and return its KPIs.

        Args:
            policy: "usual", "random", a rule, a `Policy`, a `Run` or a run's path.
            seed: what the function is given.
            **env_args: its further arguments.

        Returns:
            Each KPI by name, and the total reward as "score" if the model pays any.
        """
        model, seed = self.with_arguments(env_args), whole_number("seed", seed, minimum=0)
        actor, questions = _actor_of(as_playable(policy), model)
        answer = Answers(questions, np.random.default_rng([seed, 1]), WarnOnce()).of(actor)
        replication = Replication(model, lambda _, asked: answer(asked), Window())
        with seeded_globals(seed):
            replication.run(seed)
        totals = replication.totals()
        return totals.kpis | ({"score": totals.score} if replication.is_paid else {})


def _actor_of(policy: Playable, model: ModelFunction) -> tuple[Actor, list[Question]]:
    """With the questions that it knows. Only a dict by role needs the model to be played first."""
    if isinstance(policy, str):
        return UsualActor() if policy == "usual" else RandomActor(Discrete(1), 0), []
    if isinstance(policy, dict):
        with closing(EnvFactory(model).open(1)) as source:
            return actor_for(policy, source), source.metadata[QUESTIONS_KEY]
    if type(policy) is Policy:
        return policy.actor, policy.names.questions
    return NamedRuleActor(policy, None), []
