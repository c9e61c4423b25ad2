"""Problems with exact values, each logged by a mostly fixed rule. No code of Sojourn's is used.

A state is a row of a grid. `outcomes(*columns, action)` lists all that can follow, each as
(chance, reward, duration, next columns), where None for the columns ends the episode. Every
reward comes at its action's start.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import spsolve

NORMAL = np.array([NormalDist().inv_cdf((i + 0.5) / 101) for i in range(101)])


@dataclass(frozen=True)
class LoggedProblem:
    columns: dict  # the largest value of each; they count from 0
    actions: np.ndarray  # all the choices, or a fine grid of an amount
    outcomes: Callable
    habit: Callable  # the log's rule: for the columns, a list of (chance, action)
    starts: Callable  # for the columns, the weight of starting there
    half_life: float
    most_decisions: int = 200  # after which the log cuts an episode short
    noise_columns: int = 0
    time_cost: float = 0
    export: float | None = None  # episodes begin evenly until this date, and none is seen beyond it
    earlier: "LoggedProblem | None" = None  # how things were at first
    change: tuple = (0.5, 0.5)  # the shares of the log's time between which that faded out
    luck: Callable | None = None  # for (rng, action), an addition to the reward whose mean is 0

    @cached_property
    def grid(self):
        return np.array(list(itertools.product(*(range(n + 1) for n in self.columns.values()))))

    @cached_property
    def opening(self):
        weights = 1.0 * self.starts(*self.grid.T)
        return weights / weights.sum()

    def _following(self, states, actions):
        """Chances, rewards, durations and next states, by outcome and row. -1 is the end."""
        sizes, results = [n + 1 for n in self.columns.values()], []
        for *numbers, after in self.outcomes(*self.grid[states].T, actions):
            whole = None if after is None else [np.round(x).astype(int) for x in after]
            state = -1 if after is None else np.ravel_multi_index(whole, sizes, mode="clip")
            results.append(np.broadcast_arrays(*numbers, state, states)[:4])
        chance, reward, duration, after = np.array(results, float).transpose(1, 0, 2)
        return chance, reward, duration, after.astype(int)

    def _discounted(self, actions):
        """For an action in each state: the mean reward, and the discounted chances of the next."""
        states = np.arange(count := len(self.grid))
        chance, reward, duration, after = self._following(states, actions + 0 * states)
        kept = 0.5 ** (duration / self.half_life)
        reward = reward - self.time_cost * (1 - kept) * self.half_life / np.log(2)
        where = (states + 0 * after).ravel(), after.ravel() % (count + 1)
        moves = sparse.csr_array(((chance * kept).ravel(), where), (count, count + 1))
        return (chance * reward).sum(axis=0), moves[:, :-1]

    def values(self, mixture):
        """Of a policy that is a list of (chance, action), each for all states."""
        system, pay = sparse.eye_array(len(self.grid)), 0
        for share, action in mixture:
            reward, moves = self._discounted(action)
            system, pay = system - moves * np.reshape(share, (-1, 1)), pay + share * reward
        return np.atleast_1d(spsolve(system.tocsc(), pay))

    @cached_property
    def logged_value(self):
        return self.opening @ self.values(self.habit(*self.grid.T))

    @cached_property
    def usual_value(self):
        """Of the log's commonest choice, or of its median amount."""
        chances, actions = self._habit(np.arange(len(self.grid)))
        if self.actions.dtype.kind == "f":
            usual = np.quantile(actions, 0.5, axis=0, weights=chances, method="inverted_cdf")
        else:
            usual = np.argmax([(chances * (actions == a)).sum(axis=0) for a in self.actions], 0)
        return self.opening @ self.values([(1, usual)])

    @cached_property
    def best_actions(self):
        values, options = np.zeros(len(self.grid)), list(map(self._discounted, self.actions))
        for _ in range(15):
            best = self.actions[np.argmax([pay + moves @ values for pay, moves in options], axis=0)]
            values = self.values([(1, best)])
        return best

    @cached_property
    def best_value(self):
        return self.opening @ self.values([(1, self.best_actions)])

    def logged_by_the_best(self, stray):
        """`stray` turns the best action into a list of (chance, action)."""
        best = self.best_actions.reshape([n + 1 for n in self.columns.values()])
        return replace(self, habit=lambda *columns: stray(best[columns]))

    def value_of(self, run, *, latest=False):
        """Exact, unless the policy looks at the noise, which is then drawn 20 times a state."""
        draws, rng = 20 if self.noise_columns else 1, np.random.default_rng(0)
        table = self._observations(np.tile(np.arange(len(self.grid)), draws), rng)
        actions = run.recommend(table, latest=latest)["action"].to_numpy(float).reshape(draws, -1)
        actions = actions[:1] if (actions == actions[0]).all() else actions
        return self.opening @ self.values([(1 / len(actions), row) for row in actions])

    def log(self, episodes, seed):
        """A flat table of the observations, and case, time, action, pay, took and ended."""
        rng, parts, export = np.random.default_rng(seed), [], self.export or np.inf
        case, time = np.arange(episodes), np.linspace(0, self.export or 0, episodes, endpoint=False)
        state = rng.choice(len(self.grid), episodes, p=self.opening)
        for _ in range(self.most_decisions):
            action, (pay, duration, after) = self._step(state, time / export, rng)
            pay = pay + (self.luck(rng, action) if self.luck else 0)
            is_seen = time + duration <= export
            facts = {"case": case, "time": time, "action": action, "pay": pay}
            facts |= {"ended": is_seen & (after < 0), "took": np.where(is_seen, duration, np.nan)}
            parts.append(self._observations(state, rng).assign(**facts))
            case, time, state = (x[is_seen & (after >= 0)] for x in (case, time + duration, after))
            if not len(case):
                break
        return pd.concat(parts, ignore_index=True)

    def fit_options(self):
        observed = list(self._observations(np.zeros(1, int), np.random.default_rng(0)))
        roles = {"episode": "case", "date": "time", "action": "action", "reward": "pay"}
        roles |= {"obs": observed, "terminated": "ended", "duration": "took"}
        return roles | {"half_life": self.half_life, "time_cost": self.time_cost or None}

    def _habit(self, states):
        options = [np.broadcast_arrays(*x, states)[:2] for x in self.habit(*self.grid[states].T)]
        return np.array(options).transpose(1, 0, 2)

    def _step(self, states, progress, rng):
        def as_then(draw):
            if self.earlier is None:
                return draw(self)
            is_early = progress < rng.uniform(*self.change, len(states))
            return np.where(is_early, draw(self.earlier), draw(self))

        (action,) = as_then(lambda problem: _drawn(rng, *problem._habit(states)))
        pay, duration, after = as_then(lambda each: _drawn(rng, *each._following(states, action)))
        return action, (pay, duration, after.astype(int))

    def _observations(self, states, rng):
        noise = {f"noise {i}": rng.normal(size=len(states)) for i in range(self.noise_columns)}
        return pd.DataFrame(self.grid[states], columns=list(self.columns)).assign(**noise)


def _drawn(rng, chances, *arrays):
    picks = (rng.random(chances.shape[1]) > chances.cumsum(axis=0)[:-1]).sum(axis=0)
    return [array[picks, np.arange(len(picks))] for array in arrays]


def mostly(rule, actions, at_random):
    return [(1 - at_random, rule), *((at_random / actions, action) for action in range(actions))]


def around(amount, spread, low, high):
    return [(1 / len(NORMAL), np.clip(amount + spread * z, low, high)) for z in NORMAL]


def pick(action, *options):
    return np.choose(np.asarray(action, int), options)


def _debt_outcomes(stage, action):
    """A letter, a call, a visit, or selling the debt."""
    cost, days = pick(action, 2, 12, 70, 0), pick(action, 14, 7, 10, 1)
    paid, sold = pick(action, 0.13, 0.2, 0.33, 0) * np.exp(-stage / 15), action == 3
    later = [((1 - paid - sold) / 3, -cost, days, [stage + step]) for step in (1, 2, 3)]
    return [(paid, 500 - cost, days, None), (sold, 60, days, None), *later]


def _debt_rule(stage):
    return np.select([stage < 12, stage < 30], [0, 2], 3)


DEBT = LoggedProblem(
    {"stage": 40},
    np.arange(4),
    _debt_outcomes,
    habit=lambda stage: mostly(_debt_rule(stage), 4, 0.1),
    starts=lambda stage: stage < 10,
    half_life=180,
)

# Nothing but the rule is ever tried from stage 20 on.
DEBT_WITH_GAPS = replace(
    DEBT, habit=lambda stage: mostly(_debt_rule(stage), 4, 0.2 * (stage < 20)), noise_columns=5
)


def _machine_outcomes(wear, old, action):
    """Run slowly, run fast, or service. Beyond a wear of 22, which the log avoids, it breaks."""
    breaks = (action < 2) * np.where(wear > 22, 0.6, 0.0004 * wear * (1 + old))
    pay = pick(action, 5, 9 - 5 * old, -25) - 0.15 * wear * (action < 2)
    rise, hours = pick(action, 1, 2, -99), pick(action, 2, 2, 5)
    usual = [((1 - breaks) / 2, pay + z, hours, [wear + rise + (z > 0), old]) for z in (-2, 2)]
    return [(breaks, -80, 12, [0 * wear, old]), *usual]


MACHINE = LoggedProblem(
    {"wear": 30, "old": 1},
    np.arange(3),
    _machine_outcomes,
    habit=lambda wear, old: mostly(2 * (wear >= 10), 3, 0.25 * (wear < 18)),
    starts=lambda wear, old: wear < 4,
    half_life=30,
    most_decisions=15,
    noise_columns=2,
)


def _shortcut_outcomes(step, risk, action):
    """Check an order, skip the check, or check it by machine. Skipping rarely loses a fortune."""
    loss = (action == 1) * (0.006 + 0.002 * risk)
    pay, over = pick(action, 4, 8, 6 - 0.6 * risk), step == 7
    onward = [
        ((1 - loss) * ~over / 6, pay + r % 2 - 0.5, 1, [step + 1, 0 * risk + r]) for r in range(6)
    ]
    return [(loss, -700, 1, None), ((1 - loss) * over, pay, 1, None), *onward]


SHORTCUT = LoggedProblem(
    {"step": 7, "risk": 5},
    np.arange(3),
    _shortcut_outcomes,
    habit=lambda step, risk: mostly(0 * step, 3, 0.15),
    starts=lambda step, risk: step == 0,
    half_life=50,
    noise_columns=1,
)


def _pricing_outcomes(stock, week, price):
    sold = np.minimum(1.6 * np.exp(-price / 25), 1) * (stock > 0)
    over = week == 9
    going = [
        (p * ~over, price * n, 7, [stock - n, week + 1]) for n, p in enumerate([1 - sold, sold])
    ]
    return [*going, (sold * over, price, 7, None), ((1 - sold) * over, 0, 7, None)]


PRICING = LoggedProblem(
    {"stock": 6, "week": 9},
    np.linspace(5, 70, 131),
    _pricing_outcomes,
    habit=lambda stock, week: around(22.3 - week, 7, 5, 70),
    starts=lambda stock, week: (week == 0) & (stock >= 3),
    half_life=200,
    noise_columns=2,
)


def _dose_outcomes(level, dose):
    """A level from 0 to 300, which should be 100. A dose far above the usual ones does harm."""
    after = level + 10 - 9 * dose
    pay = -(((level - 100) / 50) ** 2) - 0.05 * dose - 4 * np.maximum(dose - 7, 0)
    return [(0.12, pay, 1, None), *((0.88 / 5, pay, 1, [after + z]) for z in (-13, -6, 0, 7, 12))]


DOSE = LoggedProblem(
    {"level": 300},
    np.linspace(0, 12, 121),
    _dose_outcomes,
    habit=lambda level: [
        (0.8, level / 160),
        *((0.2 / 61, x + 0 * level) for x in np.linspace(0, 6, 61)),
    ],
    starts=lambda level: (level > 100) & (level < 250),
    half_life=20,
)

# The dose is a function of the level, so the log cannot show what another would do.
DOSE_BY_RULE = replace(DOSE, habit=lambda level: [(1, level / 70)], noise_columns=1)


def _stock_outcomes(stock, order):
    held = np.minimum(stock + order, 20)
    demands = enumerate([0.05, 0.15, 0.25, 0.25, 0.15, 0.1, 0.05])
    costs = 2 * order + 6 * (order > 0) + 0.4 * held
    return [(p, 6 * np.minimum(held, d) - costs, 1, [held - d]) for d, p in demands]


STOCK = LoggedProblem(
    {"stock": 20},
    np.arange(9),
    _stock_outcomes,
    habit=lambda stock: mostly(np.clip(9 - stock, 0, 8), 9, 0.15),
    starts=lambda stock: stock < 8,
    half_life=10,
    most_decisions=12,
)


def _campaign_outcomes(interest, action):
    """Four offers that differ little, with noisy takings. The first is the best everywhere."""
    pay = 0.5 * interest - pick(action, 0, 0.5, 1, 1.5)
    moves = [(0.2, pay + z, 7, [interest + step]) for z in (-20, 20) for step in (-1, 1)]
    return [(0.2, pay, 7, None), *moves]


# The rule is the best there is, so nearly any change to it is a loss.
CAMPAIGN = LoggedProblem(
    {"interest": 20},
    np.arange(4),
    _campaign_outcomes,
    habit=lambda interest: mostly(0 * interest, 4, 0.08),
    starts=lambda interest: interest >= 0,
    half_life=365,
    noise_columns=10,
)


def _ward_outcomes(fever, pain, frail, action):
    """Wait, treat the fever, treat the pain, or discharge."""
    danger = 1 / (1 + np.exp(3.5 - 0.3 * fever - 0.15 * pain - 0.6 * frail))
    stays, cost = action < 3, pick(action, 4, 7, 6, 0)
    moves = [
        (stays / 4, -cost, 1, [fever + f - 3 * (action == 1), pain + p - 4 * (action == 2), frail])
        for f in (-1, 1)
        for p in (-1, 1)
    ]
    return [(~stays * danger, -100, 1, None), (~stays * (1 - danger), 50, 1, None), *moves]


WARD = LoggedProblem(
    {"fever": 15, "pain": 15, "frail": 2},
    np.arange(4),
    _ward_outcomes,
    habit=lambda fever, pain, frail: mostly(
        np.select([fever + pain < 14, fever > pain], [3, 1], 2), 4, 0.2
    ),
    starts=lambda fever, pain, frail: fever + pain > 14,
    half_life=60,
    noise_columns=3,
)


def _press_outcomes(heat, load, action):
    """Run gently or hard. Running hard pays, unless the heat and the load add up to over 24."""
    pay = action * np.where(heat + load > 24, -30, 2)
    steps = itertools.product((-2, 2), repeat=2)
    moves = [(0.85 / 4, pay + h / 2, 1, [heat + h + action, load + x + action]) for h, x in steps]
    return [(0.15, pay, 1, None), *moves]


# The staff run hard only now and then, and never near the danger, so the log shows no loss at all.
PRESS = LoggedProblem(
    {"heat": 20, "load": 20},
    np.arange(2),
    _press_outcomes,
    habit=lambda heat, load: mostly(0 * heat, 2, 0.4 * (heat + load < 23)),
    starts=lambda heat, load: heat >= 0,
    half_life=20,
    noise_columns=2,
)


def _vendor_outcomes(size, action):
    """In house takes 10 days. A vendor takes 2 or, one time in five, 200."""
    return [(0.8, 0, pick(action, 10, 2), None), (0.2, 0, pick(action, 10, 200), None)]


VENDOR = LoggedProblem(
    {"size": 4},
    np.arange(2),
    _vendor_outcomes,
    habit=lambda size: mostly(1 + 0 * size, 2, 0.8),
    starts=lambda size: size >= 0,
    half_life=700,
    time_cost=1,
    export=180,
)


def _layout(rise, share_new):
    """A shop's old layout or its new one, which earns 3 less."""
    return LoggedProblem(
        {"size": 4},
        np.arange(2),
        lambda size, new: [(1, 20 + size + rise - 3 * new, 0, None)],
        habit=lambda size: [(1 - share_new, 0), (share_new, 1)],
        starts=lambda size: size >= 0,
        half_life=100,
        export=365,
        luck=lambda rng, action: rng.normal(0, 5, len(action)),
    )


# Halfway, the rule moves to the new layout, and takings rise for other reasons.
LAYOUT = replace(_layout(12, 0.9), earlier=_layout(0, 0.1))

_STAGE_PAY = np.random.default_rng(0).uniform(0, 10, (12, 3))


def _stages_outcomes(stage, action):
    pay, is_last = _STAGE_PAY[stage, action.astype(int)], stage == 11
    return [(is_last, pay, 1, None), (~is_last, pay, 1, [stage + 1])]


# Neighbouring stages have unrelated rewards.
STAGES = LoggedProblem(
    {"stage": 11},
    np.arange(3),
    _stages_outcomes,
    habit=None,
    starts=lambda stage: stage == 0,
    half_life=100,
    luck=lambda rng, action: rng.normal(0, 5, len(action)),
).logged_by_the_best(lambda best: mostly(best, 3, 0.05))

# To fight a claim costs 12 on average, and mostly far less. To settle it costs 10.
CLAIMS = LoggedProblem(
    {"size": 9},
    np.arange(2),
    lambda size, fight: [(1, -10 - 2 * fight, 1, None)],
    habit=lambda size: mostly(0 * size, 2, 0.5),
    starts=lambda size: size >= 0,
    half_life=100,
    noise_columns=1,
    luck=lambda rng, fight: 12 * fight * (1 - rng.lognormal(-2, 2, len(fight))),
)


def _offer_habit(*scores):
    chance = 1 / (1 + np.exp(1 - 0.5 * (sum(scores) - 10)))
    return [(1 - chance, 0), (chance, 1)]


# Five columns each raise both the chance of an offer and the takings. The offer itself loses 1.
OFFER = LoggedProblem(
    dict.fromkeys("abcde", 4),
    np.arange(2),
    lambda *given: [(1, 3 * sum(given[:-1]) - given[-1], 1, None)],
    habit=_offer_habit,
    starts=lambda a, *_: a >= 0,
    half_life=100,
    luck=lambda rng, action: rng.normal(0, 3, len(action)),
)


def _engine_outcomes(wear, replaced):
    cost, wear = 4394 * replaced + 2.6 * wear * (1 - replaced), wear * (1 - replaced)
    return [(p, -cost, 1, [wear + step]) for step, p in enumerate([0.35, 0.6, 0.05])]


def _engine_habit(wear):
    chance = np.minimum(0.0006 * np.maximum(wear - 15, 0), 0.1)
    return [(1 - chance, 0), (chance, 1)]


# At any wear the commonest action is to keep the engine, and always to keep it is ruinous.
ENGINES = LoggedProblem(
    {"wear": 300},
    np.arange(2),
    _engine_outcomes,
    habit=_engine_habit,
    starts=lambda wear: wear == 0,
    half_life=np.log(0.5) / np.log(0.9999),
    most_decisions=120,
)

_TARIFFS = np.random.default_rng(7).normal(0, 4, (60, 3))


def _tariff_outcomes(zone, action):
    pay = 20 + _TARIFFS[zone, action.astype(int)]
    return [(0.4, pay, 1, None), *((0.2, pay, 1, [(zone + step) % 60]) for step in (7, 23, 41))]


TARIFF = LoggedProblem(
    {"zone": 59},
    np.arange(3),
    _tariff_outcomes,
    habit=lambda zone: mostly(zone // 20, 3, 0.45),
    starts=lambda zone: zone >= 0,
    half_life=30,
    noise_columns=1,
    luck=lambda rng, action: rng.normal(0, 4, len(action)),
)


# `fit` was developed on these.
PROBLEMS = {
    "debt": DEBT,
    "debt with gaps": DEBT_WITH_GAPS,
    "machine": MACHINE,
    "shortcut": SHORTCUT,
    "pricing": PRICING,
    "dose": DOSE,
    "dose by rule": DOSE_BY_RULE,
    "stock": STOCK,
    "campaign": CAMPAIGN,
    "ward": WARD,
    "press": PRESS,
    "vendor": VENDOR,
    "layout": LAYOUT,
    "stages": STAGES,
    "tariff": TARIFF,
    "best tariff": TARIFF.logged_by_the_best(lambda best: mostly(best, 3, 0.3)),
    "claims": CLAIMS,
    "offer": OFFER,
    "open debts": replace(DEBT, export=365),
}
