"""The start of one scenario under each policy, laid out on one axis of time."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sojourn.analysis.timelines import Action
from sojourn.reports.intervals import Axis
from sojourn.reports.palette import COLOURS, GREY

_MOST_LANES = 6
_ACTIONS_IN_A_LANE = 40
_BANDS = 3
_AMOUNT = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")
_BY_REWARD = {"earned something": COLOURS[2], "cost something": COLOURS[3]}


class Block(NamedTuple):
    left: float  # in percent, as is the width
    width: float
    colour: str
    action: Action


class Timelines(NamedTuple):
    lanes: dict[str, list[list[Block]]]  # by policy, then agent
    legend: dict[str, str]
    axis: Axis
    agents: int  # some of whom may have no lane


def lay_out(timelines: Mapping[str, list[Action]]) -> Timelines | None:
    """None if no time passes."""
    lanes = {policy: _by_agent(actions) for policy, actions in timelines.items()}
    agents = max(map(len, lanes.values()), default=0)
    lanes = {policy: each[:_MOST_LANES] for policy, each in lanes.items()}
    every_lane = [lane for each in lanes.values() for lane in each]
    lasts = [lane[:_ACTIONS_IN_A_LANE][-1] for lane in every_lane]
    ends = sorted(last.start + last.duration for last in lasts if last.start + last.duration)
    if not ends:
        return None
    axis = Axis(0, ends[(len(ends) - 1) // 2])
    shown = [action for lane in every_lane for action in lane if action.start < axis.high]
    legend, kind_of = _colours(shown)

    def block(action: Action) -> Block:
        left = axis.place(action.start)
        width = min(axis.place(action.duration), 100 - left)
        return Block(left, round(max(width, 0.3), 2), legend.get(kind_of(action), GREY), action)

    blocks = {
        policy: [[block(action) for action in lane if action.start < axis.high] for lane in each]
        for policy, each in lanes.items()
    }
    others = (
        {"anything else": GREY} if any(kind_of(action) not in legend for action in shown) else {}
    )
    return Timelines(blocks, legend | others, axis, agents)


def _by_agent(actions: list[Action]) -> list[list[Action]]:
    lanes = defaultdict(list)
    for action in actions:
        lanes[action.agent].append(action)
    return [lanes[agent] for agent in sorted(lanes)]


def _colours(actions: list[Action]) -> tuple[dict[str, str], Callable[[Action], str]]:
    """By what was done; or by what it earned, where few actions are alike, as with controls."""
    options = {action.option: action.label for action in actions if action.option is not None}
    if options and max(options) < len(COLOURS):  # each keeps its colour, in every picture
        return {options[i]: COLOURS[i] for i in sorted(options)}, lambda action: action.label
    kinds = {action.label: action.label for action in actions}
    kinds |= _bands(kinds) if len(kinds) > len(COLOURS) else {}
    counts = dict(Counter(kinds[action.label] for action in actions).most_common(len(COLOURS)))
    if 2 * sum(counts.values()) >= len(actions):
        in_order = sorted(counts, key=_name_and_amount)
        return dict(zip(in_order, COLOURS, strict=False)), lambda action: kinds[action.label]
    earned, cost = _BY_REWARD
    return _BY_REWARD, lambda a: earned if a.reward > 0 else cost if a.reward < 0 else ""


def _bands(labels: Iterable[str]) -> dict[str, str]:
    """Labels such as "order 17" become "order 12 to 20": a low, a middle and a high band."""
    bands: dict[str, str] = {}
    amounts = sorted(filter(_AMOUNT.fullmatch, labels), key=_name_and_amount)
    for _, own in groupby(amounts, lambda label: _name_and_amount(label)[0]):
        for band in np.array_split(np.array([*own], object), _BANDS):
            if len(band) > 1:
                bands |= dict.fromkeys(band, f"{band[0]} to {band[-1].rpartition(' ')[2]}")
    return bands


def _name_and_amount(label: str) -> tuple[str, float]:
    found = _AMOUNT.match(label)
    return (found[1], float(found[2])) if found else (label, 0)
