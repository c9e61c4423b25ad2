"""Peak memory at 1M and at 10M decisions: of Snake's training, and of reading it in batches."""

import multiprocessing
import resource
import tempfile
from pathlib import Path

import sojourn


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB"


def train(path: Path) -> None:
    from sojourn.training.callbacks import TimedCallback
    from sojourn.training.config import TrainingConfig
    from sojourn.training.loop import TrainingLoop
    from sojourn.training.training import Training

    class Gauge(TimedCallback):
        early = None

        def on_tick(self, training: Training) -> None:
            if training.decisions >= 1e6:
                self.early = self.early or peak()

    gauge = Gauge()
    TrainingLoop(
        TrainingConfig("sojourn/Snake-v0", algo="ppo", decisions=10**7, keep="all", out=path),
        [gauge],
    ).run()
    print(
        f"training: {gauge.early} at 1M, {peak()} at 10M; file {path.stat().st_size / 1e6:.0f} MB"
    )


def read(path: Path) -> None:
    peaks = [peak() for _ in sojourn.open_run(path).iter_transitions(100_000)]
    print(f"reading: {peaks[9]} at 1M, {peaks[99]} at 10M")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for job in (train, read):
            process = multiprocessing.get_context("spawn").Process(
                target=job, args=[Path(folder, "run.db")]
            )
            process.start()
            process.join()
