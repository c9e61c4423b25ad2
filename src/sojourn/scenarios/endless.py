"""Episodes of a scene that runs without end, and cannot be started anew from a seed."""

import numpy as np

from sojourn.core.actor import Actor
from sojourn.core.episodes import EpisodeTotals
from sojourn.core.errors import InputError
from sojourn.core.objective import Objective
from sojourn.scenarios.outcomes import EpisodeSums, Outcome
from sojourn.scenarios.stepping import MAX_EPISODE_DECISIONS
from sojourn.sources.base import Source
from sojourn.sources.collector import Collector


def play_episodes(
    source: Source, episodes: int, gamma: float, seed: int, actor: Actor, sample: bool
) -> list[Outcome]:
    """The first `episodes` to start, of any agent. The first to end would favour short ones."""
    collector, totals = Collector(source, Objective(gamma), seed * 1009), EpisodeTotals(gamma)
    rng = np.random.default_rng([seed, 1]) if sample else None
    counted: set[int] = set()
    finished: list[Outcome] = []
    while len(finished) < episodes:
        starting = collector.arrivals.stream[collector.arrivals.first]
        counted.update(starting[: episodes - len(finished) - len(counted)].tolist())
        for stream, count, *sums, _ in totals.add(collector.step(actor, rng)).tolist():
            if stream in counted:
                counted.remove(stream)
                own = EpisodeSums(1, *sums)
                finished.append(
                    Outcome(
                        own.time,
                        own.reward,
                        own.discounted,
                        own.score,
                        decisions=count,
                        by_episodes=own,
                    )
                )
        if totals.longest_unfinished() > MAX_EPISODE_DECISIONS:
            raise InputError(f"an episode has not ended after {MAX_EPISODE_DECISIONS:,} decisions")
    return finished
