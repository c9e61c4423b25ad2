"""Logged problems that had no part in tuning `fit`."""

from dataclasses import replace

import numpy as np

from tests.support.logged_problems import LoggedProblem, around, mostly, pick


def _appeal_outcomes(round_, strength, action):
    """Settle, negotiate, or go to court. Court wins quickly, and loses slowly and dearly."""
    wins, agrees = 0.35 + 0.08 * strength, 0.3 + 0.05 * round_
    return [
        (action == 0, 40, 5, None),
        ((action == 1) * agrees, 55, 20, None),
        ((action == 1) * (1 - agrees), -3, 20, [round_ + 1, strength]),
        ((action == 2) * wins, 100, 30, None),
        *(((action == 2) * (1 - wins) / 3, -10, days, None) for days in (150, 400, 900)),
    ]


APPEALS = LoggedProblem(
    {"round": 5, "strength": 5},
    np.arange(3),
    _appeal_outcomes,
    habit=lambda round_, strength: mostly(1 * (round_ < 2), 3, 0.45),
    starts=lambda round_, strength: round_ == 0,
    half_life=1000,
    time_cost=0.3,
    export=365,
    noise_columns=1,
)


def _ticket_outcomes(tier, hard, action):
    """Keep a ticket, or pass it up a tier. Waits are long, but some of each length are seen."""
    solves = np.where(action == 0, 0.7 - 0.17 * hard + 0.15 * tier * (hard > 0), 0).clip(0.05, 0.95)
    solves, mean = solves * (action == 0), pick(action, 6, 3) * (1 + 0.3 * tier)
    waits = [(0.5, 0.3 * mean), (0.4, mean), (0.1, 4.5 * mean)]
    return [
        *((p * solves, -tier, days, None) for p, days in waits),
        *((p * (1 - solves), -tier, days, [tier + action, hard]) for p, days in waits),
    ]


TICKETS = LoggedProblem(
    {"tier": 2, "hard": 3},
    np.arange(2),
    _ticket_outcomes,
    habit=lambda tier, hard: mostly(0 * tier, 2, 0.3),
    starts=lambda tier, hard: tier == 0,
    half_life=365,
    time_cost=1,
    export=150,
)


def _renewals(market, lift, share):
    """A call costs 4, and raises the chance that a customer renews by `lift`."""

    def outcomes(years, call):
        renews = 0.55 + 0.02 * years + lift * call
        return [(renews, market - 4 * call, 10, [years + 1]), (1 - renews, -4 * call, 10, None)]

    return LoggedProblem(
        {"years": 6},
        np.arange(2),
        outcomes,
        habit=lambda years: [(1 - share, 0), (share, 1)],
        starts=lambda years: years < 3,
        half_life=200,
        export=1000,
        noise_columns=2,
        luck=lambda rng, call: rng.normal(0, 4, len(call)),
    )


# Calls do nothing, and become commoner as the market slowly improves.
CREEP = replace(_renewals(35, 0, 0.7), earlier=_renewals(15, 0, 0.1), change=(0.1, 0.8))
# Calls used to work.
REVERSAL = replace(_renewals(25, 0, 0.3), earlier=_renewals(25, 0.25, 0.3), change=(0.7, 0.7))

_SHIFTS = np.random.default_rng(11).normal(0, 3, (24, 5, 4))


def _shift_outcomes(hour, line, crew):
    pay = 15 + _SHIFTS[hour, line, crew.astype(int)]
    return [(0.25, pay, 1, None), (0.75, pay, 1, [(hour + 5) % 24, line])]


SHIFTS = LoggedProblem(
    {"hour": 23, "line": 4},
    np.arange(4),
    _shift_outcomes,
    habit=lambda hour, line: mostly(hour // 6, 4, 0.5),
    starts=lambda hour, line: hour >= 0,
    half_life=30,
    noise_columns=1,
    luck=lambda rng, action: rng.normal(0, 3, len(action)),
)


def _batch_outcomes(size, split):
    """To split a batch pays, but not if that leaves an odd tray of 7."""
    pay = 10 + size / 10 + split * np.where(size % 7 < 3, 3, -4)
    return [(0.5, pay, 1, None), *((0.25, pay, 1, [(size + step) % 41]) for step in (3, 17))]


BATCHES = LoggedProblem(
    {"size": 40},
    np.arange(2),
    _batch_outcomes,
    habit=None,
    starts=lambda size: size >= 0,
    half_life=30,
    noise_columns=2,
    luck=lambda rng, action: rng.normal(0, 4, len(action)),
)


def _cover_outcomes(season, exposure, bare):
    """Insure for 5, or go bare at a mean loss that grows with the exposure."""
    pay = 30 - np.where(bare, 3 + exposure, 5)
    onward = [((season < 3) / 6, pay, 1, [season + 1, 0 * exposure + e]) for e in range(6)]
    return [(season == 3, pay, 1, None), *onward]


COVER = LoggedProblem(
    {"season": 3, "exposure": 5},
    np.arange(2),
    _cover_outcomes,
    habit=lambda season, exposure: mostly(0 * season, 2, 0.4),
    starts=lambda season, exposure: season == 0,
    half_life=40,
    luck=lambda rng, bare: 3 * bare * (1 - 0.5 * rng.pareto(1.5, len(bare))),
)


def _admission_outcomes(queue, worth, admit):
    pay, held = admit * (2 + 2 * worth) - 0.9 * queue, queue + admit
    onward = [
        (0.9 * p / 5, pay, 1, [held - served, 0 * worth + w])
        for served, p in enumerate([0.55, 0.45])
        for w in range(5)
    ]
    return [(0.1, pay, 1, None), *onward]


ADMISSION = LoggedProblem(
    {"queue": 12, "worth": 4},
    np.arange(2),
    _admission_outcomes,
    habit=None,
    starts=lambda queue, worth: queue < 4,
    half_life=30,
    noise_columns=3,
    luck=lambda rng, action: rng.normal(0, 3, len(action)),
)

OVEN = LoggedProblem(
    {"moisture": 40},
    np.linspace(100, 260, 161),
    lambda moisture, heat: [(1, 50 - ((heat - 140 - 2 * moisture) / 12) ** 2, 1, None)],
    habit=None,
    starts=lambda moisture: moisture >= 0,
    half_life=30,
    noise_columns=2,
    luck=lambda rng, action: rng.normal(0, 4, len(action)),
)

SET_ASIDE = {
    "appeals": APPEALS,
    "tickets": TICKETS,
    "creep": CREEP,
    "reversal": REVERSAL,
    "shifts": SHIFTS,
    "best batches": BATCHES.logged_by_the_best(lambda best: mostly(best, 2, 0.2)),
    "cover": COVER,
    "best admission": ADMISSION.logged_by_the_best(lambda best: mostly(best, 2, 0.1)),
    "best oven": OVEN.logged_by_the_best(lambda best: around(best, 8, 100, 260)),
}
