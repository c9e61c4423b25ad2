"""Importing an event log in CSV, with every option for events on, from 1M to 10M rows.

python -m benchmarks.import_speed [ROWS ...]
"""

import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv

import sojourn

EVENTS = np.array(["open", "remind", "visit", "payment", "appeal"])
OPTIONS = {
    "episode": "case",
    "date": "time",
    "action": "event",
    "reward": "paid",
    "cost": "expense",
    "obs": ["owed", "region"],
    "choices": ["open", "remind", "visit"],
    "value": {"appeal": -5},
    "time_cost": 0.1,
    "time_unit": "1D",
    "half_life": "30D",
    "all_ended": True,
    "carry_forward": True,
    "history": True,
}


def write_log(rows, path):
    """Cases of 8 events, in the order of time, so that they are interleaved."""
    rng = np.random.default_rng(0)
    case, step = np.divmod(np.arange(rows), 8)
    event = np.where(step == 0, 0, rng.integers(1, len(EVENTS), rows))
    seconds = 30 * case + 86_400 * step + rng.integers(80_000, size=rows)
    amounts = rng.uniform(1, 500, rows).round(2)
    columns = {
        "case": case,
        "time": (1_600_000_000 + seconds).astype("datetime64[s]"),
        "event": pd.Categorical.from_codes(event, EVENTS),
        "paid": np.where(event == 3, amounts, np.nan),
        "expense": np.where(event == 2, amounts, np.nan),
        "owed": np.where(step % 4 == 0, amounts, np.nan),
        "region": pd.Categorical.from_codes(np.where(step == 0, case % 3, -1), list("NEW")),
    }
    frame = pd.DataFrame(columns).iloc[np.argsort(seconds)]
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(frame, preserve_index=False), path)


def measure(path):
    """CPU seconds and peak bytes, after a small log has loaded all the code."""
    warnings.simplefilter("ignore")
    write_log(1000, small := path.with_name("small.csv"))
    sojourn.Run.from_table(small, small.with_suffix(".db"), **OPTIONS)
    started = time.process_time()
    sojourn.Run.from_table(path, path.with_suffix(".db"), **OPTIONS)
    return time.process_time() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    print("      rows  CPU s  µs a row  peak GB")
    for rows in list(map(int, sys.argv[1:])) or [1_000_000, 10_000_000]:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh,
        ):
            fresh.submit(write_log, rows, path := Path(folder, "log.csv")).result()
            seconds, peak = fresh.submit(measure, path).result()
        print(f"{rows:10,}{seconds:7.1f}{1e6 * seconds / rows:10.1f}{peak / 1e9:9.1f}", flush=True)


if __name__ == "__main__":
    main()
