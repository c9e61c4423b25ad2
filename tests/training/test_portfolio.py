"""`auto`: who takes part, what each gets, what is handed out, and when it stops."""

from collections import Counter
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.analysis.policies import actor_of
from sojourn.core.objective import Objective
from sojourn.learn.algorithms import contenders
from sojourn.learn.learner import Problem
from sojourn.learn.ppo import PPO
from sojourn.scenarios.batches import Batch, BatchPlayer
from sojourn.scenarios.criterion import Criterion
from sojourn.scenarios.jobs import ScenarioJob
from sojourn.scenarios.pool import ScenarioPool
from sojourn.scenarios.racing import race
from sojourn.sources.factory import EnvFactory
from tests.support.problems import WORKSHOP
from tests.support.processes import sql
from tests.support.trainings import OPTIMUM, WORKSHOP_ID, Aim, events, optimal, stop_after, weights

FEW, PPOS = Box(-1, 1, (3,)), ["ppo", "ppo lam=0.6"]


@pytest.mark.parametrize(
    ("seen", "actions", "names"),
    [
        (FEW, Discrete(3), [*PPOS, "dqn", "nac", "search", "linear"]),
        (FEW, MultiBinary(4), [*PPOS, "nac", "search", "linear"]),
        (FEW, FEW, [*PPOS, "sac", "search", "linear"]),
        (jobs := sojourn.Candidates(3), jobs.action_space, [*PPOS, "dqn", "search"]),
        (Box(0, 255, (16, 16, 3), np.uint8), Discrete(3), ["ppo"]),
    ],
)
def test_those_that_apply_take_part(seen, actions, names):
    assert list(contenders(Problem(seen, actions, Objective(0.9)), 1e6)) == names


@pytest.mark.parametrize(
    ("options", "algo"),
    [
        ({}, "auto"),
        ({"entropy": 0.1}, "ppo"),
        ({"learning_rate": 0.001, "n": 2}, "dqn"),
        ({"pairs": 3}, "search"),
        ({"memory": True}, "ppo"),
        ({"envs": 1}, "ppo"),
        ({"decisions": 50_000}, "ppo"),
    ],
)
def test_it_is_the_default_unless_a_setting_picks_a_learner(options, algo):
    options = {"decisions": 100_000, "callbacks": stop_after(1)} | options
    assert sojourn.train(WORKSHOP_ID, **options).algo == algo


def test_all_get_the_same_turn_and_then_ever_fewer_go_on():
    run = sojourn.train(Aim, decisions=100_000)
    turns = sql(
        run.path, "SELECT decisions, detail ->> 'algo' FROM events WHERE kind = 'contender'"
    )
    starts, names = zip(*turns, strict=True)
    assert sorted(Counter(names).values()) == [1, 2, 2, 3, 4]
    assert np.ptp(np.diff(starts[:5])) < 0.25 * starts[1]
    assert names[-1].split()[0] == run.winner in ("search", "linear")  # they see through the noise
    obs = np.linspace(-0.7, 0.7, 15)[:, None]
    assert np.abs(sojourn.open_run(run.path).policy().batch(obs) - obs).mean() < 0.12
    assert 90_000 < run.episodes()["decisions"].sum() <= 100_030


def test_where_only_one_learner_applies_it_gets_every_decision():
    def wide():
        space = Box(-np.inf, np.inf, (200,))
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformObservation(env, lambda obs: obs.repeat(50), space)

    run = sojourn.train(wide, algo="auto", decisions=10_240)
    assert (run.algo, run.winner, events(run, "contender")) == ("auto", "ppo", [])
    assert run.metrics()["loss"].last_valid_index() >= 10_240


@pytest.mark.guard
def test_a_winner_that_then_goes_bad_is_not_what_is_handed_out():
    class Spoils(sojourn.Callback):
        def on_transitions(self, training, batch):
            if training.progress > 0.8:
                actor = training.learner.actor
                actor.load_weights({name: 0 * each for name, each in actor.weights().items()})

    run = sojourn.train("CartPole-v1", algo="auto", decisions=80_000, callbacks=Spoils())
    policies = {"chosen": run, "latest": run.policy("latest")}
    assert sojourn.compare("CartPole-v1", policies, scenarios=10).is_ahead("chosen", "latest")


@pytest.mark.guard
def test_a_rule_to_beat_starts_some_of_them_and_is_kept_until_it_is_surely_beaten():
    with pytest.warns(SojournWarning, match="Keep your rule"):
        run = sojourn.train(WORKSHOP_ID, algo="auto", against=optimal, decisions=20_000)
    assert WORKSHOP.actions_of(run.policy())[:4] == OPTIMUM[:4]
    ((age,),) = sql(run.path, "SELECT decisions FROM checkpoints WHERE name = 'best'")
    assert age < 4000


@pytest.mark.guard
def test_a_contender_that_diverges_drops_out(monkeypatch):
    monkeypatch.setattr(PPO, "learn", lambda *_: {"loss": np.nan})
    run = sojourn.train(WORKSHOP_ID, algo="auto", decisions=40_000)
    assert [each["algo"] for each in events(run, "diverged")] == PPOS
    assert run.winner not in ("ppo", None)


@pytest.mark.guard
def test_it_can_be_stopped_and_resumed_in_every_stage(cli):
    options = {"algo": "auto", "decisions": 40_000, "out": "run.db"}
    for number, stop in enumerate([900, 2500, 11_000, 14_000, 20_000, 35_000]):
        run = sojourn.train(WORKSHOP_ID, **options, resume=number > 0, callbacks=stop_after(stop))
        assert run.policy()(np.eye(5)[4], [0, 0, 1]) == 2
        assert run.verdict is None
    run = sojourn.train(WORKSHOP_ID, out="run.db", resume=True)
    (race,) = events(run, "race")
    assert race["figures"][race["winner"]] == max(filter(None, race["figures"].values()))
    assert f"the best after {race['decisions']:,} decisions" in cli("show", "run.db").out
    before = weights(run), run.verdict
    with pytest.warns(SojournWarning, match="has spent its budget"):
        run = sojourn.train(WORKSHOP_ID, out="run.db", resume=True)
    assert (weights(run), run.verdict) == before


def test_a_seed_repeats_it():
    first, second = (sojourn.train(WORKSHOP_ID, algo="auto", decisions=10_000) for _ in range(2))
    assert weights(first) == weights(second)


@pytest.mark.guard
def test_with_no_budget_it_doubles_until_that_brings_no_gain(cli, monkeypatch):
    monkeypatch.setattr("sojourn.training.config.DEFAULT_DECISIONS", 30_000)
    result = cli("train", WORKSHOP_ID, "--algo", "auto", "--out", "run.db", "--no-serve")
    assert "doubling the decisions brought no clear gain" in " ".join(result.out.split())
    run = sojourn.open_run("run.db")
    assert run.reader.header().options.decisions in (120_000, 240_000)
    assert WORKSHOP.actions_of(run.policy())[:4] == OPTIMUM[:4]


def test_or_until_its_time_is_up(monkeypatch):
    monkeypatch.setattr("sojourn.training.config.DEFAULT_DECISIONS", 5000)
    monkeypatch.setattr("sojourn.training.doubling._LATEST_START", 0)
    header = sojourn.train(WORKSHOP_ID, algo="auto").reader.header()
    assert header.options.decisions == 10_000
    assert header.stop_reason.startswith("time was up")


def test_what_it_cannot_do_is_refused():
    with pytest.raises(SojournError, match="'entropy' is a setting of ppo"):
        sojourn.train(WORKSHOP_ID, algo="auto", entropy=0.1)
    with pytest.raises(SojournError, match="needs --decisions or --seconds"):
        sojourn.train(WORKSHOP_ID, algo="auto", decisions=np.inf)
    with pytest.raises(SojournError, match="pass a function that builds it"):
        sojourn.train(gymnasium.make(WORKSHOP_ID), algo="auto")


@pytest.mark.guard
def test_envs_that_cannot_play_scenarios_or_never_end_still_train_by_default(monkeypatch):
    monkeypatch.setattr("sojourn.training.config.FEWEST_TO_RACE", (0, 0))

    def vector():
        return gymnasium.make_vec("CartPole-v1", 4, "vector_entry_point")

    def endless():
        return replace(WORKSHOP, horizon=np.inf).env()

    assert sojourn.train(vector, decisions=12_000).episodes()["decisions"].sum() > 10_000
    policy = sojourn.train(endless, decisions=60_000).policy()
    assert WORKSHOP.share_of_optimum(policy) > 0.95


def test_for_a_kpi_those_that_improve_it_directly_take_part():
    run = sojourn.train(Aim, decisions=30_000, measure="max:height")
    assert list(run.reader.header().race.figures) == ["ppo", "search", "linear"]
    assert run.policy()([0.0])[0] > 0.9


def test_a_race_that_its_limit_cuts_off_before_the_measure_comes_keeps_the_order():
    def model(agents, seed):
        return {"cost": sum(agents[0].ask({"x": 0}, among=[0, 1]) for _ in range(50))}

    with ScenarioPool(EnvFactory(model)) as pool:
        actor = actor_of("random", pool.local)
        batches = BatchPlayer(
            lambda jobs, watch: pool.play(jobs, watch=watch),
            pool.local,
            Criterion("cost", -1),
            ScenarioJob(actor, []),
            0,
        )
        batches.begin(10_000)
        batches.pilot.decisions = 10  # as when the scenarios so far were calm
        assert race(batches, {"a": actor, "b": actor}, Batch("", 30, 30)).ranking == ["a", "b"]
