"""A run's episodes and metrics in pandas."""

import pandas as pd

from sojourn.core.kpis import column_name
from sojourn.store.reader import EPISODE_COLUMNS, RunReader


def episodes_of(run: RunReader) -> pd.DataFrame:
    frame = pd.DataFrame(run.episodes(), columns=list(EPISODE_COLUMNS))
    frame = frame.astype(EPISODE_COLUMNS).set_index("id").rename_axis("episode")
    frame.insert(frame.columns.to_list().index("interrupted"), "truncated", ~frame["terminated"])
    if kpis := run.kpis():
        long = pd.DataFrame(kpis, columns=["episode", "name", "value"]).astype({"value": float})
        wide = long.pivot(index="episode", columns="name", values="value")
        frame = frame.join(wide.rename(columns=column_name).rename_axis(columns=None))
    return frame


def metrics_of(run: RunReader) -> pd.DataFrame:
    frame = pd.DataFrame(run.metrics(), columns=["decisions", "seconds", "name", "value"])
    wide = frame.pivot_table("value", ["decisions", "seconds"], "name", aggfunc="last")
    return wide.reset_index("seconds").rename_axis(columns=None)
