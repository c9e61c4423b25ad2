"""Logs of the problems that have exact answers, played without any of Sojourn's code."""

import numpy as np

from tests.support.oar_frames import oar


def random_choice(state, allowed, rng):
    return rng.choice(np.flatnonzero(allowed))


def played(problem, rows, seed=0, behaviour=random_choice, *, plain=False):
    """Whole episodes, at least `rows` rows of them, as an OAR frame.

    A `plain` log is as an analyst has it: no final observation, and no word of when money moved.
    """
    env, rng, records, episode = problem.env(), np.random.default_rng(seed), [], 0
    env.reset(seed=seed)
    while True:
        state, clock = env.state, env.clock
        action = behaviour(state, problem.allowed[state], rng)
        _, reward, _, truncated, info = env.step(action)
        records.append((episode, clock, state, action, reward, info["duration"], env.state))
        if truncated and len(records) >= rows:
            break
        if truncated:
            episode += 1
            env.reset()
    episodes, dates, states, actions, rewards, durations, arrivals = map(
        np.array, zip(*records, strict=True)
    )
    indices = range(len(problem.allowed))
    columns = {f"obs0_is {i}": states == i for i in indices} | {"act0_job": actions}
    if not plain:
        columns |= {f"obs1_is {i}": arrivals == i for i in indices}
        # The running cost is spread over the action, which is as if this share came at its end.
        decay = -np.log(problem.gamma) * durations
        late_share = 1 / -np.expm1(-decay) - 1 / decay
        at_end = problem.pay[states, actions] - problem.cost_rate * durations * late_share
        columns |= {"obs1_duration": durations, "obs1_reward_at_end": at_end}
    return oar(episodes, dates, rewards, **columns)


def golf_return(act, discount=0.75, episodes=4000):
    """The mean discounted return of `act`, which maps an array of positions to their moves."""
    positions, total = np.random.default_rng(1).normal(size=episodes), 0.0
    for step in range(40):
        total -= discount**step * abs(positions).mean()
        positions = positions + act(positions)
    return total
