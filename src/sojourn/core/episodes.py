"""Running totals of each stream's episode."""

from collections import defaultdict

import numpy as np

from sojourn.core.discount import log_of
from sojourn.core.jit import lean_kernel
from sojourn.core.kpis import KpiMeans, Kpis
from sojourn.core.nested import Array, grown
from sojourn.core.transitions import Transitions, count_streams

EPISODE = np.dtype(
    [
        ("stream", np.int64),
        ("decisions", np.int64),
        ("duration", np.float64),
        ("reward", np.float64),
        ("discounted_return", np.float64),
        ("score", np.float64),
        ("terminated", np.bool_),
    ],
    align=True,
)


class EpisodeTotals:
    """Sums decisions into episodes, for any interleaving of streams."""

    def __init__(self, gamma: float) -> None:
        self._log_gamma = log_of(gamma)
        self._running = np.zeros(1, EPISODE)

    def add(self, batch: Transitions) -> Array:
        """An `EPISODE` record for each row of `batch` that ends one, in row order."""
        ended = batch.ended
        finished = np.empty(np.count_nonzero(ended), EPISODE)
        if len(batch):
            self._running = grown(self._running, count_streams(batch.stream))
            _accumulate(
                self._running,
                finished,
                batch.stream,
                batch.reward,
                batch.discounted_reward,
                batch.duration,
                ended,
                self._log_gamma,
            )
        if len(finished):
            finished["terminated"] = batch.terminated[ended]
            if batch.score is not None:
                stated = batch.score[ended]
                np.copyto(finished["score"], stated, where=~np.isnan(stated))
        return finished

    def unfinished(self) -> Array:
        """The totals so far of the episodes that are under way."""
        running: Array = self._running[self._running["decisions"] > 0]
        return running

    def forget(self, streams: list[int]) -> None:
        self._running[[stream for stream in streams if stream < len(self._running)]] = 0

    def longest_unfinished(self) -> int:
        return int(self._running["decisions"].max())


class EpisodeKpis:
    """Averages what each step of an episode reports, for any interleaving of streams."""

    def __init__(self) -> None:
        self._running: dict[int, KpiMeans] = defaultdict(KpiMeans)

    def add(self, batch: Transitions) -> dict[int, Kpis]:
        """The means of the episodes that end in `batch` and have any, by their last row."""
        finished = {}
        if batch.kpis is not None or self._running:
            ended, reports = (
                batch.ended,
                np.full(len(batch), None) if batch.kpis is None else batch.kpis,
            )
            for row in np.flatnonzero(ended | reports.astype(bool)).tolist():
                stream = int(batch.stream[row])
                if reports[row]:
                    self._running[stream].add_all(reports[row])
                if ended[row] and stream in self._running:
                    finished[row] = self._running.pop(stream).means()
        return finished

    def close(self, stream: int) -> Kpis:
        """The means so far of an episode that is cut short."""
        return self._running.pop(stream, KpiMeans()).means()


@lean_kernel
def _accumulate(
    running: Array,
    finished: Array,
    stream: Array,
    reward: Array,
    discounted_reward: Array,
    duration: Array,
    ended: Array,
    log_gamma: float,
) -> None:
    count = 0
    for row in range(len(stream)):
        episode = running[stream[row]]
        episode.stream = stream[row]
        episode.decisions += 1
        episode.discounted_return += np.exp(log_gamma * episode.duration) * discounted_reward[row]
        episode.duration += duration[row]
        episode.reward += reward[row]
        episode.score = episode.reward
        if ended[row]:
            finished[count] = episode
            count += 1
            episode.decisions = 0
            episode.duration = episode.reward = episode.discounted_return = 0.0
