"""From a log to the rows that `fit` works on: sampled, weighted for open cases, and recent."""

import math

import numpy as np

from sojourn.core.discount import discounts
from sojourn.core.nested import Array, leaves
from sojourn.offline.estimation.action_groups import ActionGroups
from sojourn.offline.estimation.censoring import with_censoring_weights
from sojourn.offline.estimation.confounding import since_last_change
from sojourn.offline.estimation.evaluation import MOST_UNSEEN
from sojourn.offline.estimation.fitting import Design
from sojourn.offline.estimation.rows import Rows
from sojourn.offline.logs.log import Log, start_times
from sojourn.policy.state_features import Features
from sojourn.policy.tree import side_by_side
from sojourn.spaces.actions import ActionCodec
from sojourn.spaces.structure import Space, choices_of, parts_of

FEW_EPISODES = 20
MAX_ROWS = 200_000  # a longer log is sampled by whole episodes
MAX_NUMBERS = 20_000_000  # rows times observed numbers, likewise


def prepare(log: Log, rng: np.random.Generator, most: int = MAX_ROWS) -> tuple[Rows, Design]:
    rows, design = _sample(log, rng, most)
    rows, since = since_last_change(rows)
    if rows.is_start.sum() < FEW_EPISODES:  # long episodes, which began before the last change
        rows = rows._replace(is_start=rows.is_first)
    return with_censoring_weights(rows), design._replace(since=since)


def _sample(log: Log, rng: np.random.Generator, most: int) -> tuple[Rows, Design]:
    is_label, codec = _label_columns(log.obs.space), ActionCodec(log.action.space)
    most = min(most, max(MAX_NUMBERS // len(is_label), 1000))
    ends = _piece_ends(log.rows.ended, most)
    piece = ends.cumsum() - ends
    drawn = rng.permutation(piece[-1] + 1) < max((piece[-1] + 1) * most / len(piece), 2)
    position = np.flatnonzero(drawn[piece])

    part, dates, export = log.rows[position], log.dates()[position], log.origin.exported
    states, (choices, controls) = side_by_side(part.obs), codec.encode(part.action)
    features, groups = Features.of(states, is_label), ActionGroups(choices, controls)
    allowed = np.ones((len(part), groups.count + 1), bool)
    if part.mask is not None:
        allowed[:, :-1] = groups.allowed(part.mask, codec.branches)
    is_unfinished = part.truncated & log.origin.open_ends
    follow_up = (dates.max() if export is None else export) - dates
    is_open = is_unfinished & (
        export is not None or _runs_to_its_end(follow_up, part.duration, is_unfinished)
    )
    rows = Rows(
        state=states,
        inputs=features(states),
        next_inputs=features(side_by_side(part.next_obs)),
        choices=choices,
        controls=controls,
        group=groups(choices, controls),
        allowed=allowed,
        mask=part.mask,
        reward=part.discounted_reward,
        duration=np.where(is_open, follow_up, part.duration) if export is None else part.duration,
        factor=discounts(log.gamma, part.duration) * ~part.terminated,
        episode=piece[position],
        is_start=np.roll(ends, 1)[position],
        date=dates,
        follow_up=follow_up,
        is_open=is_open,
        weight=1.0 * (is_open | ~is_unfinished),
        position=position,
    )
    values = enumerate(map(np.unique, states.T))
    labels = {column: each for column, each in values if is_label[column] or len(each) == 2}
    return rows, Design(labels, features, groups)


def _runs_to_its_end(follow_up: Array, duration: Array, is_unfinished: Array) -> bool:
    """Whether episodes that seem cut short were all followed until the log's last date.

    Then next to none has been silent for longer than some decision took.
    """
    silences = follow_up[is_unfinished]
    if not silences.any() or is_unfinished.all():
        return False
    return bool(np.mean(silences > duration[~is_unfinished].max()) <= MOST_UNSEEN)


def _piece_ends(ended: Array, most_rows: int) -> Array:
    """The episodes' ends. Few or very long episodes are cut, so that enough can be held out."""
    longest = most_rows // (4 * FEW_EPISODES)
    if ended.sum() >= FEW_EPISODES and len(ended) <= max(most_rows, longest * ended.sum()):
        return ended
    length = max(min(len(ended), most_rows) // (4 * FEW_EPISODES), min(10, len(ended) // 4), 1)
    steps = start_times(np.ones(len(ended)), ended) + 1
    ends: Array = ended | (steps % length == 0)
    return ends


def _label_columns(space: Space) -> Array:
    """For each number of an observation, whether it only names one of several things."""
    parts = leaves(parts_of(space))
    flags = [np.full(math.prod(part.shape), len(choices_of(part)[0]) > 0) for part in parts]
    return np.concatenate(flags)
