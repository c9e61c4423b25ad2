"""A problem with finitely many states: as a Gymnasium env, and solved exactly."""

import itertools
import math
import random
from functools import cached_property

import gymnasium
import numpy as np
from scipy import sparse, stats


class Markov:
    """A subclass gives the dynamics once, for both the simulator and the solver.

    `act(state, action)` gives the state just after, and a reward. `chances(after)` lists
    independent draws, each as the chance of 0, 1 and so on. `advance(after, *draws)` gives the next
    state, or None at the end, and another reward. `rules()` are the textbook's, at each setting.
    """

    start: tuple
    action_space: gymnasium.Space
    length = 1000  # decisions in an episode; None if it ends by itself
    is_exponential = False  # its durations
    has_masks = False

    def allowed(self, state):
        """The actions, or for continuous ones a fine grid. [None] where nobody decides."""
        space = self.action_space
        if isinstance(space, gymnasium.spaces.Discrete):
            return range(space.n)
        return list(itertools.product(*map(range, getattr(space, "nvec", [2] * space.shape[0]))))

    def decides(self, state):
        return True

    def observe(self, state):
        return state

    def mean_time(self, after):
        return 1.0

    def cost_rate(self, after):
        return 0.0

    def env(self):
        return MarkovEnv(self)

    def gap(self, policy):
        """The share of the optimum that a `sojourn.Policy` loses."""
        states = [state for state in self.states if self.decides(state)]
        masks = list(map(self.mask, states)) if self.has_masks else None
        actions = policy.batch(np.float32(list(map(self.observe, states))), masks)
        return self.gap_of(dict(zip(states, map(plain, actions), strict=True)).get)

    def rule_gap(self):
        return min(map(self.gap_of, self.rules()))

    def best_rule(self):
        """As Sojourn takes a rule."""
        rule, states = min(self.rules(), key=self.gap_of), filter(self.decides, self.states)
        actions = {np.float32(self.observe(state)).tobytes(): rule(state) for state in states}
        return lambda obs, mask: actions[obs.tobytes()]

    def gap_of(self, rule):
        choices = [[rule(state) if self.decides(state) else None] for state in self.states]
        return (self.optimum - self._best_value(choices)) / abs(self.optimum)

    def mask(self, state):
        allowed = self.allowed(state)
        return [action in allowed for action in range(self.action_space.n)]

    @cached_property
    def optimum(self):
        return self._best_value(list(map(self._options, self.states)))

    @cached_property
    def states(self):
        """All that can be reached, each with its number."""
        numbers, pending, seen = {self.start: 0}, [self.start], set()
        while pending:
            state = pending.pop()
            for after in {self.act(state, action)[0] for action in self._options(state)} - seen:
                seen.add(after)
                for following in self._outcomes(after)[0]:
                    if following is not None and following not in numbers:
                        numbers[following] = len(numbers)
                        pending.append(following)
        return numbers

    def _options(self, state):
        return self.allowed(state) if self.decides(state) else [None]

    @cached_property
    def _known_outcomes(self):
        return {}

    def _outcomes(self, after):
        """The chance of each next state, and the mean reward on the way."""
        if after not in self._known_outcomes:
            chances, mean = {}, -self.cost_rate(after) * self.mean_time(after)
            draws = ([(k, p) for k, p in enumerate(own) if p > 0] for own in self.chances(after))
            for combination in itertools.product(*draws):
                values, parts = zip(*combination, strict=True)
                (following, reward), chance = self.advance(after, *values), math.prod(parts)
                chances[following] = chances.get(following, 0) + chance
                mean += chance * reward
            self._known_outcomes[after] = chances, mean
        return self._known_outcomes[after]

    def _best_value(self, choices):
        """By value iteration: the total, or for an endless task the rate (Schweitzer, 1971)."""
        afters, pairs = {}, []
        for number, (state, actions) in enumerate(zip(self.states, choices, strict=True)):
            for after, reward in (self.act(state, action) for action in actions):
                pairs.append((number, afters.setdefault(after, len(afters)), reward))
        owner, target, reward = map(np.array, zip(*pairs, strict=True))
        entries = [
            (chance, row, self.states[following])
            for after, row in afters.items()
            for following, chance in self._outcomes(after)[0].items()
            if following is not None
        ]
        chances, *places = zip(*entries, strict=True)
        moves = sparse.csr_array((chances, places), (len(afters), len(self.states)))
        reward = reward + np.array([self._outcomes(after)[1] for after in afters])[target]
        times = np.array(list(map(self.mean_time, afters)))[target]
        step = 0.9 * times.min() / times if self.length else 1.0
        values, firsts = np.zeros(len(self.states)), np.unique(owner, return_index=True)[1]
        for _ in range(8000):
            changes = step * (reward + (moves @ values)[target] - values[owner])
            changes = np.maximum.reduceat(changes, firsts) if len(owner) > len(firsts) else changes
            values += changes
            if np.ptp(changes) <= 1e-5 * abs(changes[0]) if self.length else not changes.any():
                break
        return changes[0] / (0.9 * times.min()) if self.length else values[0]


class MarkovEnv(gymnasium.Env):
    """It draws everything from one random stream, as most users' simulators do."""

    def __init__(self, problem):
        self.problem, self.action_space = problem, problem.action_space
        width = len(problem.observe(problem.start))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (width,))
        self.metadata = {"objective": "average"} if problem.length else {"gamma": 1.0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = random.Random(int(self.np_random.integers(2**62)))
        self.state, self.steps = self.problem.start, 0
        return self._seen({})

    def step(self, action):
        problem, rng, action, total, duration = self.problem, self.rng, plain(action), 0.0, 0.0
        while True:
            after, reward = problem.act(self.state, action)
            time = problem.mean_time(after) * (rng.expovariate(1) if problem.is_exponential else 1)
            state, later = problem.advance(after, *[draw(p, rng) for p in problem.chances(after)])
            total += reward + later - problem.cost_rate(after) * time
            self.state, duration, action = state or self.state, duration + time, None
            if state is None or problem.decides(state):
                break
        self.steps += 1
        obs, info = self._seen({"duration": duration})
        return obs, total, state is None, self.steps == problem.length, info

    def _seen(self, info):
        if self.problem.has_masks:
            info["action_mask"] = self.problem.mask(self.state)
        return np.array(self.problem.observe(self.state), np.float32), info


def plain(action):
    action = action.tolist() if hasattr(action, "tolist") else action
    return tuple(action) if type(action) is list else action


def draw(chances, rng):
    left = rng.random()
    for value, chance in enumerate(chances):
        if (left := left - chance) < 0:
            return value
    return max(value for value, chance in enumerate(chances) if chance)


def shares(rates):
    total = sum(rates)
    return [rate / total for rate in rates]


def poisson(mean, most):
    return shares(stats.poisson.pmf(range(most + 1), mean).tolist())


def changed(values, index, step):
    return (*values[:index], values[index] + step, *values[index + 1 :])
