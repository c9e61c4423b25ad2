"""Writing and reading 1M decisions of 4 floats, in episodes of 200, with real durations."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import sojourn
from benchmarks.timing import medians, report
from sojourn.store.header import Header
from sojourn.store.writer import whole_or_nothing

EPISODES, LENGTH = 5000, 200
SPACES = Box(0, 1, (4,)), Discrete(2)

rng = np.random.default_rng(0)
states = rng.random((EPISODES, LENGTH + 1, 4), np.float32)
actions = rng.integers(2, size=(EPISODES, LENGTH))
rewards, durations = rng.random((2, EPISODES, LENGTH))
last = np.arange(LENGTH) == LENGTH - 1
data = sojourn.Transitions(
    obs=states[:, :-1].reshape(-1, 4),
    next_obs=states[:, 1:].reshape(-1, 4),
    action=actions.ravel(),
    reward=rewards.ravel(),
    duration=durations.ravel(),
    terminated=np.tile(last, EPISODES),
)
episodes = [
    EpisodeBuffer(
        observations=states[i],
        actions=actions[i],
        rewards=rewards[i],
        terminations=last,
        truncations=last & False,
        infos={"duration": durations[i]},
    )
    for i in range(EPISODES)
]

with tempfile.TemporaryDirectory() as folder:
    run_path, dataset = Path(folder, "run.db"), Path(folder, "data")

    def write_run() -> None:
        run_path.unlink(missing_ok=True)
        with whole_or_nothing(run_path, Header.new(*SPACES, env="bench", gamma=0.99)) as writer:
            for start in range(0, len(data), 8192):
                writer.add(data[start : start + 8192])

    def write_dataset() -> None:
        shutil.rmtree(dataset, ignore_errors=True)
        MinariStorage.new(dataset, *SPACES).update_episodes(episodes)

    def read_run() -> sojourn.Transitions:
        return sojourn.open_run(run_path).transitions()

    def read_dataset() -> list[dict]:
        return list(MinariStorage.read(dataset).get_episodes(range(EPISODES)))

    writing = medians({"Sojourn": write_run, "Minari HDF5": write_dataset}, 3)
    ours, theirs = read_run(), read_dataset()
    assert np.array_equal(ours.next_obs, np.concatenate([e["observations"][1:] for e in theirs]))
    assert np.array_equal(ours.duration, np.concatenate([e["infos"]["duration"] for e in theirs]))
    report("write 1M decisions", writing, "s")
    report("read 1M decisions", medians({"Sojourn": read_run, "Minari HDF5": read_dataset}, 3), "s")
