"""Whether the later part of a scenario is like the earlier, going by a few whole ones.

Each scenario's time is cut into equal parts. In each part we take the mean of every feature, the
reward and the number of decisions. What the scenarios have in common over time is a pattern, and
what they differ by is noise. The two are compared by an F test in each band of frequencies, since
the noise of a queue is far larger in slow swings than in fast ones.
"""

import math
from collections.abc import Iterator

import numpy as np

from sojourn.core.nested import Array, leaves
from sojourn.core.ragged import is_ragged
from sojourn.scenarios.jobs import Watched

_PARTS, _LEAST_DECISIONS_A_PART = 64, 8
_BANDS = slice(1, 5), slice(5, 17), slice(17, None)
_MOST_FEATURES = 256
_ALPHA = 0.002  # a false alarm costs a search most of its generations
_LEAST_SIZE = 0.1  # of a pattern, beside the spread of single decisions
_LEFT_BY_A_DRIFT = 0.05  # the share of a pattern that a ramp may leave unexplained
_NOISE_OF_A_CLOCK = 1e-5  # beside its pattern


class TimeProfile:
    """Watches a few scenarios."""

    def __init__(self) -> None:
        self._rows: dict[int, list[Array]] = {}  # for each scenario: start, reward and features

    def __call__(self, watched: Watched) -> None:
        self._rows |= {scenario: [] for scenario in watched.opens}
        rows = np.column_stack([watched.start, watched.batch.reward, _features(watched)])
        for scenario in np.unique(watched.scenario).tolist():
            self._rows[scenario].append(rows[watched.scenario == scenario])

    def depends_on_time(self, span: float, settling: float = math.inf) -> bool:
        """Over the first `span` of time.

        A steady drift that is over by the time `settling` does not count. That is how a system
        moves from an empty start, or runs away under a poor policy, and a short stretch shows it.
        """
        scenarios = [np.concatenate(rows) for rows in self._rows.values() if rows]
        parts = min(
            _PARTS, sum(map(len, scenarios)) // (len(scenarios) or 1) // _LEAST_DECISIONS_A_PART
        )
        if len(scenarios) < 2 or parts < 4 or not span:
            return True  # nothing has been shown
        means = np.array([_means_by_part(rows, span, parts) for rows in scenarios])
        every = np.concatenate(scenarios)
        pace, spreads = means[:, :, 0].mean(), every[:, 1:].std(axis=0)
        spreads[0] = pace * min(spreads[0], abs(every[:, 1].mean()))  # rare lumps would hide all
        sizes = _LEAST_SIZE * np.append(pace, spreads)
        sizes[1] = max(sizes[1], 0.51 * abs(every[:, 1].mean()))  # parts differ by a decision
        is_sizeable = means.mean(axis=0).std(axis=0) > np.maximum(
            sizes, 1e-9 * abs(means).max((0, 1))
        )
        # Ranks show a rise whose noise grows with it, but would bend a runaway's straight ramp.
        forms = [means] if settling == math.inf else [means, _ranks(means)]
        alpha = _ALPHA / len(sizes) / len(_BANDS) / len(forms)
        ramp_parts = min(settling / span, 1) * parts
        return any(
            _has_pattern(form[:, :, signal], alpha, ramp_parts * (signal > 0))
            for signal in np.flatnonzero(is_sizeable).tolist()
            for form in forms
        )


def _ranks(means: Array) -> Array:
    """Within each feature. Ties share the mean of their ranks."""
    columns = means.reshape(-1, means.shape[2]).T
    ranks = [
        own.searchsorted(column) + own.searchsorted(column, "right") + 1
        for column, own in zip(columns, np.sort(columns), strict=True)
    ]
    return np.asarray(np.transpose(ranks).reshape(means.shape) / 2)


def _features(watched: Watched) -> Array:
    """Of a set of candidates, their number. Of an image, a sample of its pixels."""
    columns = [
        np.array(list(map(len, leaf)))[:, None] if is_ragged(leaf) else leaf.reshape(len(leaf), -1)
        for leaf in leaves(watched.batch.obs)
    ]
    return np.hstack([each[:, :: -(-each.shape[1] // _MOST_FEATURES) or 1] for each in columns])


def _means_by_part(rows: Array, span: float, parts: int) -> Array:
    """For each part: the decisions, their reward, and the mean of each feature."""
    rows = rows[rows[:, 0] < span]
    part = (rows[:, 0] * (parts / span)).astype(int).clip(max=parts - 1)
    sums, counts = np.zeros((parts, rows.shape[1] - 1)), np.bincount(part, minlength=parts)
    np.add.at(sums, part, rows[:, 1:])
    overall = sums[:, 1:].sum(axis=0) / (len(rows) or 1)
    features = np.where(counts[:, None], sums[:, 1:] / counts.clip(1)[:, None], overall)
    return np.column_stack([counts, sums[:, 0], features])


def _has_pattern(series: Array, alpha: float, ramp_parts: float) -> bool:
    """`series` has a row for each scenario."""
    from scipy.fft import dct
    from scipy.special import fdtrc

    pattern = series.mean(axis=0) - series.mean()
    noise = series - series.mean(axis=0)
    if noise.var() < _NOISE_OF_A_CLOCK * pattern.var():
        return True
    left = min(_less_each_ramp(pattern, ramp_parts), key=np.var)
    if left.var() < _LEFT_BY_A_DRIFT * pattern.var():
        return False
    count = len(series)
    common, own = dct(left, norm="ortho") ** 2, dct(noise, norm="ortho") ** 2
    for band in (band for band in _BANDS if band.start < len(left)):
        width, error = len(common[band]), own[:, band].sum() / (count - 1) / count
        if fdtrc(width, width * (count - 1), common[band].sum() / max(error, 1e-300)) < alpha:
            return True
    return False


def _less_each_ramp(pattern: Array, longest: float) -> Iterator[Array]:
    """The pattern, and what is left of it by a straight rise or fall to a level that then holds."""
    yield pattern
    for length in range(1, math.ceil(longest) + 1):
        ramp = np.minimum(np.arange(len(pattern)), length)
        ramp = ramp - ramp.mean()
        yield pattern - ramp * (ramp @ pattern) / (ramp @ ramp)
