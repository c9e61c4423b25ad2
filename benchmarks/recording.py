"""What recording costs Snake's training, against the same run with keep="none"."""

import tempfile
from functools import partial
from pathlib import Path

import sojourn
from benchmarks.timing import medians

DECISIONS = 1_000_000


def train(keep: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sojourn.train(
            "sojourn/Snake-v0",
            algo="ppo",
            decisions=DECISIONS,
            against=False,
            keep=keep,
            out=Path(folder, "run.db"),
        )


recorded, bare = medians({keep: partial(train, keep) for keep in ("512MB", "none")}, 3).values()
print(
    f"1M decisions: {recorded:.3g} s recorded, {bare:.3g} s not; {recorded / bare - 1:.1%} slower"
)
