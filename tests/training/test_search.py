import random
import warnings

import gymnasium
import numpy as np
import pytest

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.learn.ordinal_actions import is_amount
from sojourn.sources.simpy import Simulation
from tests.support import lost_sales
from tests.support.processes import sql
from tests.support.trainings import Aim, weights

QUEUE = {"env": "sojourn/CrissCross-v0", "algo": "search", "env_args": {"regime": "BM"}}


def test_shared_scenarios_cancel_noise_that_swamps_the_reward():
    policy = sojourn.train(Aim, algo="search", decisions=30_000, trial=10).policy()
    obs = np.linspace(-0.7, 0.7, 15)[:, None]
    assert np.abs(policy.batch(obs) - obs).mean() < 0.12


@pytest.mark.parametrize(("measure", "sign"), [("height", -1), ("max:height", 1)])
def test_it_optimises_a_kpi(measure, sign):
    run = sojourn.train(Aim, algo="search", decisions=8000, trial=10, measure=measure)
    assert sign * run.policy().batch(np.linspace(-0.7, 0.7, 15)[:, None]).mean() > 0.8


def test_a_misspelt_measure_is_named():
    with pytest.raises(SojournError, match="did you mean 'height'"):
        sojourn.train(Aim, algo="search", measure="hieght")


def test_every_decision_is_counted_and_recorded_within_the_budget():
    run = sojourn.train(**QUEUE, decisions=20_000, keep="all")
    recorded, episodes = run.transitions(), run.episodes()
    assert 19_000 < len(recorded) == episodes["decisions"].sum() < 20_000 + 24
    assert recorded.mask[np.arange(len(recorded)), recorded.action].all()
    assert (episodes["interrupted"] == (episodes["duration"] < 2000)).all()
    with warnings.catch_warnings(action="error"):  # whole episodes score less than cut ones
        sojourn.evaluate(run, episodes=3, baseline=False)


def test_by_default_every_decision_is_counted_and_only_a_sample_recorded():
    run = sojourn.train(**QUEUE, decisions=20_000)
    assert 19_000 < run.episodes()["decisions"].sum() < 20_000 + 24
    assert 500 <= len(run.transitions()) < 2000


def test_a_seed_repeats_its_search_and_a_resumed_one_goes_on():
    first, second = (sojourn.train(**QUEUE, decisions=10_000) for _ in range(2))
    assert weights(first) == weights(second)
    resumed = sojourn.train(QUEUE["env"], out=first.path, resume=True, decisions=20_000)
    assert resumed.algo == "search"
    assert weights(resumed) != weights(second)
    assert 19_000 < resumed.episodes()["decisions"].sum() < 20_024


def test_a_stop_within_a_generation_saves_the_run():
    class Stops(sojourn.Callback):
        def on_transitions(self, training, batch):
            if training.decisions > 7000:
                training.stop()

    run = sojourn.train(**QUEUE, decisions=1_000_000, callbacks=Stops())
    ((saved,),) = sql(run.path, "SELECT decisions FROM checkpoints")
    assert 7000 < saved == len(run.transitions()) < 12_000


@pytest.mark.parametrize("where", [{"workers": 2}, {"cluster": "local:1"}], ids=str)
@pytest.mark.guard
def test_other_processes_send_back_only_totals(where):
    options = {"algo": "search", "decisions": 3000, "trial": 10, "measure": "height"}
    here, there = sojourn.train(Aim, **options, keep="all"), sojourn.train(Aim, **options, **where)
    assert weights(there) == weights(here)
    assert there.episodes()["decisions"].sum() == here.episodes()["decisions"].sum()
    assert there.episodes()["height"].count() > 250
    assert len(there.transitions()) < len(here.transitions()) / 3


def guessing(agents, seed):
    """It draws from the global generator, which each process has to find out for itself."""
    for _ in range(20):
        sign = random.random()
        agents["a"].reward(sign * agents["a"].ask({"sign": sign}, between=(0.0, 1.0)))


@pytest.mark.parametrize("env", [Aim, guessing])
def test_the_sample_is_recorded_alike_wherever_it_is_played(env):
    here, there = (
        sojourn.train(env, algo="search", decisions=4000, trial=20, workers=n) for n in (0, 3)
    )
    assert weights(there) == weights(here)
    for column in ("stream", "obs", "action", "reward", "terminated", "truncated"):
        assert np.array_equal(*(getattr(run.transitions(), column) for run in (here, there)))
    assert len(here.transitions()) >= 400


def test_a_member_that_never_lets_time_pass_or_never_ends_is_cut_off():
    class Trap(gymnasium.Env):
        observation_space, action_space = Aim.observation_space, gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.left = 20
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.left -= action
            return np.zeros(1, np.float32), -1.0, self.left == 0, False, {"duration": 1.0 * action}

    run = sojourn.train(Trap, algo="search", decisions=30_000, trial=20)
    stuck = run.episodes().query("duration == 0")["decisions"]
    assert 5 * 20 <= stuck.max() <= 5 * run.episodes().query("terminated")["decisions"].max()
    assert run.policy()([0]) == 1


def test_a_team_learns_from_a_cost_that_comes_long_after():
    def build(sim, agents, rng):
        def bill(amount):
            yield sim.timeout(5)
            agents.reward(-amount)

        def worker(agent, rng):
            while True:
                wanted = rng.integers(2)
                sim.process(bill(float((yield agent.decide([wanted])) != wanted)))
                yield sim.timeout(rng.exponential())

        for name, own in enumerate(rng.spawn(3)):
            sim.process(worker(agents[name], own))

    model = Simulation(build, Aim.observation_space, gymnasium.spaces.Discrete(2), 10)
    policy = sojourn.train(model, algo="search", decisions=20_000, trial=30).policy()
    assert policy.batch([[0], [1]]).tolist() == [0, 1]


def test_a_budget_too_small_for_a_generation_is_said():
    with pytest.warns(SojournWarning, match="search finished no generation"):
        sojourn.train(Aim, algo="search", decisions=200)


def test_images_are_refused_before_a_file_is_made(tmp_path):
    class Pictures(Aim):
        observation_space = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)

    with pytest.raises(SojournError, match="search is for a small network on plain numbers"):
        sojourn.train(Pictures, algo="search", out="run.db")
    assert not list(tmp_path.glob("run.db*"))


@pytest.mark.parametrize("seed", range(10))
def test_an_amount_is_told_from_a_choice_among_unlike_things(seed):
    rng = np.random.default_rng(seed)
    choices, noise = rng.integers(8, size=500), rng.normal(size=(500, 8))
    assert is_amount(choices, 8, noise + np.sqrt(choices)[:, None] * (np.arange(8) == 2))
    assert not is_amount(choices, 8, noise)
    assert not is_amount(choices, 8, 0.2 * noise + np.eye(8)[choices])  # joining one of 8 queues
    assert not is_amount(
        choices, 8, 0.2 * noise + np.array([0, 3, 1, 5, 2, 7, 4, 6])[choices, None]
    )


@pytest.mark.slow
def test_it_beats_the_capped_base_stock_rule():
    policy = sojourn.train("sojourn/LostSales-v0", algo="search", decisions=1_000_000).policy()
    assert lost_sales.policy_cost(policy.actor.greedy, 4, 4) < 4.78
