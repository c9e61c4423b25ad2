"""Reinforcement learning for actions that take time."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sojourn.core.errors import SojournError, SojournWarning
from sojourn.core.version import VERSION
from sojourn.envs import register_envs

if TYPE_CHECKING:
    from sojourn.analysis.check import check
    from sojourn.analysis.compare import compare
    from sojourn.analysis.evaluate import evaluate
    from sojourn.analysis.explain import explain
    from sojourn.analysis.model import Model
    from sojourn.analysis.tune import tune
    from sojourn.api import fit, train
    from sojourn.core.actor import Actor
    from sojourn.core.returns import gae, n_step_returns, returns_to_go
    from sojourn.core.transitions import Transitions
    from sojourn.envs.action_hold import ActionHold
    from sojourn.envs.decision_requester import DecisionRequester
    from sojourn.envs.horizon import Horizon
    from sojourn.envs.options import Option, Options
    from sojourn.learn.learner import Learner
    from sojourn.policy.policy import Policy
    from sojourn.replay.buffer import Replay
    from sojourn.runs.run import Run, open_run
    from sojourn.sources.simpy import Simulation
    from sojourn.spaces.candidates import Candidates
    from sojourn.training.callbacks import Callback

__version__ = VERSION

__all__ = [
    "ActionHold",
    "Actor",
    "Callback",
    "Candidates",
    "DecisionRequester",
    "Horizon",
    "Learner",
    "Model",
    "Option",
    "Options",
    "Policy",
    "Replay",
    "Run",
    "Simulation",
    "SojournError",
    "SojournWarning",
    "Transitions",
    "check",
    "compare",
    "evaluate",
    "explain",
    "fit",
    "gae",
    "n_step_returns",
    "open_run",
    "returns_to_go",
    "train",
    "tune",
]

# Names load on first use, because pandas, SciPy and others take seconds to import.
_HOMES = {
    "ActionHold": "envs.action_hold",
    "Actor": "core.actor",
    "Callback": "training.callbacks",
    "Candidates": "spaces.candidates",
    "DecisionRequester": "envs.decision_requester",
    "Horizon": "envs.horizon",
    "Learner": "learn.learner",
    "Model": "analysis.model",
    "Option": "envs.options",
    "Options": "envs.options",
    "Policy": "policy.policy",
    "Replay": "replay.buffer",
    "Run": "runs.run",
    "Simulation": "sources.simpy",
    "Transitions": "core.transitions",
    "check": "analysis.check",
    "compare": "analysis.compare",
    "evaluate": "analysis.evaluate",
    "explain": "analysis.explain",
    "fit": "api",
    "gae": "core.returns",
    "n_step_returns": "core.returns",
    "open_run": "runs.run",
    "returns_to_go": "core.returns",
    "train": "api",
    "tune": "analysis.tune",
}

if not TYPE_CHECKING:  # a visible __getattr__ would let type checkers accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'sojourn' has no attribute {name!r}")
        callers_state = random.getstate()  # importing rich draws from it
        globals()[name] = getattr(import_module(f"sojourn.{_HOMES[name]}"), name)
        random.setstate(callers_state)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_envs()
