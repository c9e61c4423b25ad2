"""Recording decisions into run files, and files to open."""

import math
from pathlib import Path

import numpy as np
from gymnasium import spaces

from sojourn import open_run
from sojourn.store.header import Header
from sojourn.store.writer import RunWriter

FROZEN = Path(__file__).parents[1] / "store/formats"


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


PLAIN = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)


def new_writer(path="run.db", spaces=PLAIN, keep=math.inf):
    return RunWriter(Path(path), Header.new(*spaces, env="test", gamma=0.5), keep)


def record(*batches, path="run.db", **options):
    with new_writer(path, **options) as writer:
        for batch in batches:
            writer.add(batch)
            writer.commit()
    return open_run(path)
