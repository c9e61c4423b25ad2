"""`compare`: several policies on the same scenarios."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Unpack

from gymnasium.spaces import Discrete

from sojourn.analysis.comparison import Action, Comparison
from sojourn.analysis.policies import AnyPolicy, actor_for, as_playable, problem_of
from sojourn.core.actor import Actor
from sojourn.core.discount import given_gamma
from sojourn.core.errors import InputError, unknown_name, whole_number
from sojourn.core.transitions import Transitions
from sojourn.progress import progress_bar
from sojourn.runs.run import Run, as_run
from sojourn.scenarios.outcomes import Criterion, Outcome
from sojourn.scenarios.player import COPIES, ScenarioJob, ScenarioPlayer, scenario_seeds
from sojourn.scenarios.pool import ScenarioPool
from sojourn.sources.options import EnvOptions
from sojourn.spaces.candidates import RowIndex
from sojourn.spaces.roles import RoleSpaces, describe_decisions

MAX_SCENARIOS = 1_000_000
_STEPS_ON_A_TIMELINE = 200
_SET_SIZES = 1, 3, 9
_SET_LABELS = "the only candidate", "one of 2 or 3", "one of 4 to 9", "one of 10 or more"


def compare(
    env: Any,
    policies: Mapping[str, AnyPolicy],
    *,
    scenarios: int = 100,
    warmup: float = 0,
    seed: int = 0,
    measure: str | None = None,
    opponent: AnyPolicy | None = None,
    seat: Any = None,
    gamma: float | None = None,
    half_life: float | None = None,
    workers: int = 0,
    cluster: Any = None,
    progress: bool | None = None,
    **options: Unpack[EnvOptions],
) -> Comparison:
    """Play every policy on the same scenarios, and say which is ahead.

    Args:
        env: as for `train`; or a run, for its own env.
        policies: by name. Each is a rule `(obs, mask) -> action`, a `Policy`, a `Run`, a run's
            path, or "random"; for agents with roles, also a dict of those by role.
            A run lends its gamma and env options, as in `evaluate`.
        scenarios: how many to play with each.
        warmup: the time at the start of each scenario that does not count.
        seed: the same seed gives the same scenarios.
        measure: what the verdict goes by. A KPI is better lower, unless you write "max:NAME".
            Default: "reward_rate" for the average objective, and else "score".
        opponent: for a PettingZoo game, the policy in every seat but one. The compared policies
            take each seat in turn, and only their own rewards count.
        seat: the one agent that they play instead.
        gamma: for the discounted return. Default: a run's, else the env's, else 0.99.
        half_life: instead of gamma, the time after which a reward counts half.
        workers: play in this many subprocesses. The results are the same.
        cluster: or on a Dask cluster: an address, "local:N" or a `Client`.
        progress: show a bar on standard error. Default: only if that is a terminal.
        **options: the options of `train` that say how to build the env, such as `horizon`.
    """
    given = policies_by_name(policies)
    scenarios, seed = count_scenarios(scenarios), whole_number("seed", seed, minimum=0)
    given = {name: as_run(policy) or policy for name, policy in given.items()}
    runs = [policy for policy in given.values() if isinstance(policy, Run)]
    factory, gamma = problem_of(env, runs, given_gamma(gamma, half_life), options)
    copies = scenarios if scenarios < COPIES else None
    with ScenarioPool(factory, gamma, workers=workers, cluster=cluster, copies=copies) as pool:
        actors = {name: actor_of(policy, pool.local) for name, policy in given.items()}
        seeds = scenario_seeds(seed, range(scenarios))
        play = ScenarioJob(actors[next(iter(actors))], seeds, warmup=read_warmup(warmup))
        if opponent is not None or seat is not None:
            play = against(play, opponent, seat, pool.local)
        criterion = Criterion.of(default_measure(pool.local, runs) if measure is None else measure)
        result = compare_actors(pool, actors, play, criterion, seed, progress)
    return result if opponent is None else replace(result, opponent=name_of(opponent))


def compare_actors(
    pool: ScenarioPool,
    actors: Mapping[str, Actor],
    play: ScenarioJob,
    criterion: Criterion,
    seed: int,
    progress: bool | None = False,
) -> Comparison:
    """`play` says which scenarios, and how. Each of `actors` takes the place of its actor."""
    plays = {name: replace(play, actor=actor, name=repr(name)) for name, actor in actors.items()}
    # Scenario by scenario, so that a fault in the last policy shows early.
    by_chunk = zip(*(pool.chunks_of(each) for each in plays.values()), strict=True)
    chunks = [pair for each in by_chunk for pair in zip(plays, each, strict=True)]
    outcomes: dict[str, list[Outcome]] = {name: [] for name in plays}
    with progress_bar(progress) as show:
        results = pool.map(chunk for _, chunk in chunks)
        for done, ((name, _), result) in enumerate(zip(chunks, results, strict=True), 1):
            outcomes[name] += result
            show(done / len(chunks), f"{len(outcomes[name]):,} scenarios of {name}")
    everything = [outcome for each in outcomes.values() for outcome in each]
    criterion.merits(everything)
    if play.warmup and not any(outcome.duration for outcome in everything):
        raise InputError(f"the warm-up of {play.warmup:g} leaves nothing of any scenario")
    return Comparison(
        env=pool.local.name,
        figures={name: [o.figures() for o in each] for name, each in outcomes.items()},
        criterion=criterion,
        gamma=pool.local.gamma,
        seed=seed,
        warmup=play.warmup,
        timelines={name: _timeline(pool.local, each) for name, each in plays.items()},
    )


def policies_by_name(policies: object) -> dict[str, AnyPolicy]:
    if not isinstance(policies, Mapping) or not policies:
        raise InputError(f'policies must be a dict such as {{"mine": rule}}, not {policies!r}')
    return {str(name): policy for name, policy in policies.items()}


def count_scenarios(scenarios: object) -> int:
    if (count := whole_number("scenarios", scenarios)) > MAX_SCENARIOS:
        raise InputError(f"scenarios can be {MAX_SCENARIOS:,} at most, not {count:,}")
    return count


def read_warmup(warmup: object) -> float:
    if not isinstance(warmup, Real) or not 0 <= float(warmup) < math.inf:
        raise InputError(f"warmup must be a time, 0 or more, not {warmup!r}")
    return float(warmup)


def actor_of(policy: AnyPolicy, player: ScenarioPlayer) -> Actor:
    return actor_for(as_playable(policy), player)


def default_measure(player: ScenarioPlayer, runs: list[Run]) -> str:
    stated = runs[0].objective if runs else player.metadata.get("objective")
    return "reward_rate" if stated == "average" else "score"


def against(
    play: ScenarioJob, opponent: AnyPolicy | None, seat: Any, player: ScenarioPlayer
) -> ScenarioJob:
    if opponent is None:
        raise InputError("seat needs an opponent, for the other seats")
    if len(names := list(map(str, player.seats))) < 2:
        raise InputError("an opponent needs a PettingZoo game with two or more possible_agents")
    if seat is not None and str(seat) not in names:
        raise unknown_name("seat", seat, names)
    turns = range(len(names)) if seat is None else [names.index(str(seat))]
    seats = [turns[number % len(turns)] for number in range(len(play.seeds))]
    return replace(play, opponent=actor_of(opponent, player), seats=seats)


def name_of(policy: AnyPolicy) -> str:
    return str(policy if isinstance(policy, str) else getattr(policy, "__name__", "the opponent"))


def _timeline(player: ScenarioPlayer, play: ScenarioJob) -> list[Action]:
    space, spaces = player.action_space, RoleSpaces(player.observation_space, player.action_space)
    clocks: dict[int, float] = defaultdict(float)
    actions: list[Action] = []

    def note(batch: Transitions) -> None:
        columns = batch.stream.tolist(), batch.duration.tolist(), batch.reward.tolist()
        labels = list(describe_decisions(batch, spaces, player.names))
        for row, (agent, duration, reward) in enumerate(zip(*columns, strict=True)):
            label = labels[row]
            option = int(batch.action[row] - space.start) if isinstance(space, Discrete) else None
            if isinstance(space, RowIndex):  # a row's number would mean nothing to a reader
                option = bisect_left(_SET_SIZES, len(batch.obs["candidates"][row]))
                label = _SET_LABELS[option]
            actions.append(Action(agent, clocks[agent], duration, label, reward, option))
            clocks[agent] += duration

    first = replace(play, seeds=play.seeds[:1], seats=play.seats[:1])
    player.play(replace(first, most_decisions=_STEPS_ON_A_TIMELINE), note)
    return actions
