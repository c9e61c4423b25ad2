"""Validation and returns-to-go from 1M to 10M rows, and against a pandas groupby-apply.

python -m benchmarks.oar_speed
"""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.timing import medians, report
from sojourn.oar import OARSchema, enrich_rtg

DISCOUNT, EPISODE_ROWS = 0.9, 10


def log_of(rows, shuffled):
    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(rows), EPISODE_ROWS)
    seconds = rng.integers(1, 600, (rows // EPISODE_ROWS, EPISODE_ROWS)).cumsum(axis=1).ravel()
    columns = {
        ("act0", "job"): rng.integers(3, size=rows),
        ("rew1", "pay"): rng.normal(size=rows),
        ("term1", "end"): (step == EPISODE_ROWS - 1) & (episode % 2 == 0),
    }
    dates = pd.to_datetime(seconds, unit="s")
    index = pd.MultiIndex.from_arrays([episode, dates], names=["episode", "date"])
    frame = pd.DataFrame(columns, index).rename_axis(columns=["signal", "key"])
    return frame.iloc[rng.permutation(rows)] if shuffled else frame


def by_groupby(frame):
    """The plain sum alone, of rows that are in order, with NumPy inside each group."""

    def discounted(rewards):
        weights = DISCOUNT ** np.arange(len(rewards))
        return (rewards.to_numpy() * weights)[::-1].cumsum()[::-1] / weights

    return np.concatenate(frame["rew1", "pay"].groupby(level="episode").apply(discounted).to_list())


def main():
    print("CPU nanoseconds a row\n      rows  order     validate  enrich  enrich by time")
    for shuffled in (False, True):
        for rows in (1_000_000, 3_000_000, 10_000_000):
            frame = log_of(rows, shuffled)
            jobs = {
                "validate": partial(OARSchema.validate, frame),
                "by row": partial(enrich_rtg, frame, DISCOUNT),
                "by time": partial(enrich_rtg, frame, DISCOUNT, time_unit="1min"),
            }
            times = medians(jobs, 3).values()
            cells = "".join(f"{1e9 * seconds / rows:8.0f}" for seconds in times)
            print(f"{rows:10,}  {'shuffled' if shuffled else 'sorted':10}{cells}", flush=True)

    frame = log_of(1_000_000, shuffled=False)
    ours = enrich_rtg(frame, DISCOUNT, "zero")["rtg0", "cumulative pay"]
    np.testing.assert_allclose(ours, by_groupby(frame), atol=1e-9)
    rivals = {
        "enrich_rtg": partial(enrich_rtg, frame, DISCOUNT, "zero"),
        "groupby-apply": partial(by_groupby, frame),
    }
    report("1M rows", medians(rivals, 3), "s")


if __name__ == "__main__":
    main()
