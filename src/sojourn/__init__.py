"""Reinforcement learning for actions that take time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sojourn.core.errors import SojournError, SojournWarning
from sojourn.envs import register_envs

if TYPE_CHECKING:
    from sojourn.core.returns import gae, n_step_returns, returns_to_go
    from sojourn.core.transitions import Transitions
    from sojourn.envs.action_hold import ActionHold
    from sojourn.envs.decision_requester import DecisionRequester
    from sojourn.envs.horizon import Horizon
    from sojourn.envs.options import Option, Options
    from sojourn.evaluation.evaluate import evaluate
    from sojourn.logs.fit import fit
    from sojourn.replay.buffer import Replay
    from sojourn.runs.run import Run, open_run
    from sojourn.training.train import train

__version__ = "0.1.0"

__all__ = [
    "ActionHold",
    "DecisionRequester",
    "Horizon",
    "Option",
    "Options",
    "Replay",
    "Run",
    "SojournError",
    "SojournWarning",
    "Transitions",
    "evaluate",
    "fit",
    "gae",
    "n_step_returns",
    "open_run",
    "returns_to_go",
    "train",
]

# Names load on first use, because torch, numba and pandas take seconds to import.
_HOMES = {
    "ActionHold": "envs.action_hold",
    "DecisionRequester": "envs.decision_requester",
    "Horizon": "envs.horizon",
    "Option": "envs.options",
    "Options": "envs.options",
    "Replay": "replay.buffer",
    "Run": "runs.run",
    "Transitions": "core.transitions",
    "evaluate": "evaluation.evaluate",
    "fit": "logs.fit",
    "gae": "core.returns",
    "n_step_returns": "core.returns",
    "open_run": "runs.run",
    "returns_to_go": "core.returns",
    "train": "training.train",
}

if not TYPE_CHECKING:  # a visible __getattr__ would let type checkers accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'sojourn' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"sojourn.{_HOMES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register_envs()
