"""Action values that are linear in a basis of the state, by fitted value iteration.

    Q(state, action) = basis(state) @ (shared weights + the weights of that kind of action)

The usual action is one kind, whichever it is, and each departure from it is another. So the many
rows of a rule say nothing of its action in states where the rule does not take it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.kernel_approximation import Nystroem

from sojourn.core.nested import Array
from sojourn.offline.estimation.models import Partition, standardized
from sojourn.offline.estimation.rows import Rows, distinct, members_of
from sojourn.offline.estimation.values import AtStates

_LANDMARKS = 96
_SHARPNESS = 0.3  # of the kernel, per standard deviation of the features
_MOST_SWEEPS = 256
_PENALTIES = np.logspace(-3, 4, 29)


class Basis(NamedTuple):
    """Functions of the distinct states: a trend, a kernel's main shapes, and the steps of trees."""

    functions: Array
    state: AtStates  # which of them each row is in, and leads to

    @classmethod
    def of(cls, rows: Rows, partitions: Sequence[Partition]) -> "Basis":
        inputs = np.vstack([rows.inputs, rows.next_inputs])
        examples, state = distinct(inputs)
        points = np.arcsinh(standardized(inputs)[examples])
        width, count = points.shape[1], min(len(points), _LANDMARKS)
        kernel = Nystroem("laplacian", gamma=_SHARPNESS / width, n_components=count, random_state=0)
        shapes = kernel.fit_transform(points)
        trends = standardized(inputs)[examples].clip(-4, 4) / np.sqrt(width)
        steps = []
        for leaf in (partition(inputs[examples]) for partition in partitions):
            steps.append(leaf[:, None] == np.argsort(-np.bincount(leaf[state]))[:_LANDMARKS])
        # A priori, trends and steps are smaller than the shapes.
        functions = np.column_stack([shapes, trends / 2, *(each / 5 for each in steps)])
        return cls(functions, AtStates(*np.split(state, 2)))


class Ridge:
    """Bayesian ridge regression of some rows, with a free level and the likeliest penalty."""

    def __init__(self, functions: Array, state: Array, weight: Array) -> None:
        states, self._place = np.unique(state, return_inverse=True)
        self._weight, counts = weight, np.bincount(self._place, weight)
        self._total = counts.sum()
        self._centre = counts @ functions[states] / self._total
        centred = functions[states] - self._centre
        spectrum, self._axes = np.linalg.eigh(centred.T * counts @ centred)
        self._spectrum, self._design = spectrum.clip(0), centred @ self._axes
        self._penalty, self._noise = 1.0, 0.0

    def fit(self, target: Array, *, retune: bool = True) -> Array:
        """The coefficients, and last the intercept."""
        level = self._weight @ target / self._total
        sums = np.bincount(self._place, self._weight * (target - level)) @ self._design
        if retune:
            ridged = self._spectrum + _PENALTIES[:, None]
            rest = self._weight @ (target - level) ** 2 - (sums**2 / ridged).sum(axis=1)
            freedom, rest = max(len(target) - 1, 1), rest.clip(1e-300)
            complexity = np.log(ridged / _PENALTIES[:, None]).sum(axis=1)
            best = np.argmin(freedom * np.log(rest) + complexity)
            self._penalty, self._noise = _PENALTIES[best], rest[best] / max(self._total - 1, 1)
        slopes = self._axes @ (sums / (self._spectrum + self._penalty))
        return np.append(slopes, level - self._centre @ slopes)

    def standard_errors(self, functions: Array) -> Array:
        along_axes = (functions - self._centre) @ self._axes
        leverage = np.square(along_axes) @ (1 / (self._spectrum + self._penalty))
        errors: Array = np.sqrt(self._noise * (leverage + 1 / self._total))
        return errors


def predict(functions: Array, coefficients: Array) -> Array:
    predictions: Array = functions @ coefficients[:-1] + coefficients[-1]
    return predictions


def regress(basis: Basis, weight: Array, target: Array) -> AtStates:
    used = weight > 0
    ridge = Ridge(basis.functions, basis.state.now[used], weight[used])
    fitted = predict(basis.functions, ridge.fit(target[used]))
    return AtStates(fitted[basis.state.now], fitted[basis.state.next])


def iterate_values(
    rows: Rows, weight: Array, basis: Basis, kind: Array, options: Array, caution: float = 0
) -> tuple[Array, AtStates]:
    """The best of the `options` in each row's state, and the values under those.

    `kind` is that of each row's action. `options` flags kinds for each distinct state, and its
    first, the usual action, stands where none is flagged. A departure's value is lowered by
    `caution` times its standard error (Jin, Yang and Wang, 2021).
    """
    functions, used = basis.functions, weight > 0
    state, following, weight = basis.state.now[used], basis.state.next[used], weight[used]
    reward, onward, kind = rows.reward[used], rows.onward[used], kind[used]
    shared = Ridge(functions, state, weight)
    own = {
        kind[members[0]]: (members, Ridge(functions, state[members], weight[members]))
        for members in members_of(kind)
        if options[:, kind[members[0]]].any()
    }
    kinds = np.flatnonzero(options.any(axis=0))
    barred = np.where(options[:, kinds], 0, -np.inf)
    horizon = 1 / max(1 - np.average(onward, weights=weight), 1e-9)
    # Without a discount, a loop would let the values grow for ever.
    bounds = np.clip(rows.value_bounds(), *np.array([-50, 50]) * horizon * abs(reward).max())
    values, doubts = np.zeros(len(functions)), np.zeros(barred.shape)
    coefficients = np.zeros((functions.shape[1] + 1, len(kinds)))
    for sweep in range(1, _MOST_SWEEPS + 1):
        retune, target = sweep.bit_count() == 1, reward + onward * values[following]
        common = predict(functions, shared.fit(target, retune=retune))
        rest = target - common[state]
        for column in np.flatnonzero(np.isin(kinds, list(own))):
            members, ridge = own[kinds[column]]
            coefficients[:, column] = ridge.fit(rest[members], retune=retune)
            if retune and caution and kinds[column]:
                asked = options[:, kinds[column]]
                rounding = 1e-6 * abs(target).max()  # so that a tie goes to the usual action
                doubts[asked, column] = caution * ridge.standard_errors(functions[asked]) + rounding
        table = common[:, None] + predict(functions, coefficients) - doubts + barred
        change = table.max(axis=1) - values
        # The level of all values would settle only at the rate of the discount.
        drift = horizon * np.average(onward * change[following], weights=weight)
        values, before = np.clip(values + change + drift / 2, *bounds), values
        if retune and sweep > 4 and abs(values - before)[state].mean() <= 1e-3 * target.std():
            break
    return kinds[table.argmax(axis=1)], AtStates(values[basis.state.now], values[basis.state.next])
