"""The names that a run's env gave its features and actions, in the run's OAR frame."""

import pandas as pd
from gymnasium import spaces

from sojourn.offline.logs.log import codings_of
from sojourn.store.header import Header


def with_names(frame: pd.DataFrame, header: Header) -> pd.DataFrame:
    """Named copies of columns go first. The originals stay, so that either name finds them."""
    (obs, action), names, space = codings_of(header), header.names, header.spaces[1]
    named = {
        ("obs0", name): frame["obs0", key]
        for key, name in zip(obs.columns, names.features or (), strict=False)
    }
    if names.actions and isinstance(space, spaces.Box):
        pairs = zip(action.columns, names.actions, strict=False)
        named |= {("act0", name): frame["act0", key] for key, name in pairs}
    elif names.actions and isinstance(space, spaces.Discrete):
        (key,) = action.columns
        labels = frame["act0", key].map(dict(enumerate(names.actions, int(space.start))))
        named["act0", key] = labels.astype(pd.CategoricalDtype(list(dict.fromkeys(names.actions))))
    if not named:
        return frame
    first = pd.DataFrame(named)
    first.columns.names = frame.columns.names
    return pd.concat([first, frame.loc[:, ~frame.columns.isin(named)]], axis=1)
