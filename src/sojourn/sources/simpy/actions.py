"""Actions as a model gets them."""

from typing import Any

import numpy as np

from sojourn.core.nested import Nested, map_leaves


def in_float64(actions: Nested) -> Nested:
    """A float32 would pass its coarseness on to any time that the model adds it to."""
    if type(actions) is np.ndarray:
        return actions.astype(float) if actions.dtype.kind == "f" else actions
    return map_leaves(in_float64, actions) if isinstance(actions, dict | tuple) else actions


def as_python(action: Nested) -> Any:
    """One action, as a model gets it from a batch."""
    if isinstance(action, np.generic):
        return action.item()
    return map_leaves(lambda leaf: in_float64(np.array(leaf))[()], action)
