import json

import gymnasium
import numpy as np
import pytest

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.sources.simpy import Simulation
from tests.support.problems import maintenance

MAINTENANCE = maintenance(0.99)


class Errands(gymnasium.Env):
    """One decision an episode: 3 for one unit of time, or 10 for five."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), [3, 10][action], True, False, {"duration": [1, 5][action]}


@pytest.mark.parametrize("algo", ["ppo", "dqn", "search"])
def test_a_termination_leads_on_to_the_next_start(algo):
    run = sojourn.train(Errands, algo=algo, objective="average", decisions=8000)
    assert run.policy()([0]) == 0
    assert sojourn.train(Errands, algo=algo, gamma=1, decisions=8000).policy()([0]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("ticks", [1, 86_400, 1 / 365])
@pytest.mark.parametrize("algo", ["ppo", "dqn", "search"])
def test_every_learner_finds_tijms_rate_in_any_unit(algo, ticks):
    decisions = 300_000 if algo == "search" else 100_000
    env = MAINTENANCE.in_unit(ticks).env
    policy = sojourn.train(env, algo=algo, objective="average", decisions=decisions).policy()
    rate = MAINTENANCE.reward_rate(MAINTENANCE.actions_of(policy))
    assert rate == pytest.approx(-0.4338, abs=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 8))
def test_a_search_whose_members_act_alike_still_tells_close_policies_apart(seed):
    options = {"algo": "search", "objective": "average", "decisions": 300_000, "seed": seed}
    policy = sojourn.train(MAINTENANCE.env, **options).policy()
    assert MAINTENANCE.actions_of(policy) == (0, 0, 0, 1, 1)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_estimated_rate_is_near_the_policys_and_values_stay_small(algo):
    class Keeps(sojourn.Callback):
        def on_finish(self, training):
            self.rate = training.learner.objective.rate

    keeps = Keeps()
    options = {"objective": "average", "decisions": 30_000, "callbacks": keeps, "hidden": [16]}
    policy = sojourn.train(MAINTENANCE.env, algo=algo, **options).policy()
    assert keeps.rate == pytest.approx(-0.44, abs=0.12)
    values = [policy.value(*each) for each in zip(np.eye(5), MAINTENANCE.allowed, strict=True)]
    assert values[0] - values[4] == pytest.approx(10 - 2 * 0.4338, abs=1)
    assert np.abs(values).max() < 15


@pytest.mark.parametrize("discount", [{"gamma": 0.9}, {"gamma": 1}, {"half_life": 10}])
def test_it_is_refused_together_with_a_gamma(discount):
    with pytest.raises(SojournError, match="takes no gamma or half_life"):
        sojourn.train(Errands, objective="average", **discount)
    spaces = Errands.observation_space, Errands.action_space
    with pytest.raises(SojournError, match="takes no gamma or half_life"):
        Simulation(print, *spaces, 10, objective="average", **discount)


def test_a_misspelt_objective_is_named():
    with pytest.raises(SojournError, match="did you mean 'average'"):
        sojourn.train(Errands, algo="ppo", objective="averge")


def test_the_env_may_declare_it_and_a_given_gamma_overrides_that():
    declared = sojourn.train("sojourn/LostSales-v0", decisions=64)
    overridden = sojourn.train("sojourn/LostSales-v0", decisions=64, gamma=0.9)
    assert (declared.objective, declared.gamma) == ("average", 1)
    assert (overridden.objective, overridden.gamma) == ("discounted", 0.9)


def test_a_resumed_run_keeps_its_objective():
    sojourn.train(Errands, objective="average", decisions=64, out="run.db")
    assert sojourn.train(Errands, decisions=128, out="run.db", resume=True).objective == "average"
    with pytest.raises(SojournError, match="objective was average, and is now discounted"):
        sojourn.train(Errands, objective="discounted", out="run.db", resume=True)


def test_the_progress_lines_and_show_report_the_rate(cli):
    arguments = "sojourn/Workshop-v0 --objective average --decisions 4096 --out run.db --no-serve"
    result = cli("train", *arguments.split())
    assert "decisions, reward rate " in result.err
    assert "gamma" not in result.out
    recorded = sojourn.open_run("run.db").transitions()
    rate = json.loads(cli("show", "run.db", "--json").out)["reward_rate"]
    assert rate == pytest.approx(recorded.reward.sum() / recorded.duration.sum(), abs=0.1)
    assert f"{rate:.5g}" in result.out


def test_it_is_advised_only_where_nothing_terminates_and_no_gamma_is_stated(recwarn):
    def endless():
        env = MAINTENANCE.env()
        env.metadata = {}
        return env

    with pytest.warns(SojournWarning, match="try --objective average"):
        sojourn.train(endless, decisions=4096)
    sojourn.train(endless, decisions=4096, gamma=0.99)
    sojourn.train(MAINTENANCE.env, decisions=4096)
    sojourn.train(Errands, decisions=1024)
    assert not [each for each in recwarn if "--objective" in str(each.message)]


def test_a_sweep_reports_the_rate_though_no_episode_has_ended(cli):
    flags = "--env-arg length=1e9 --decisions 2048 --seeds 2 --out sweep --json"
    result = json.loads(cli("sweep", "sojourn/CrissCross-v0", *flags.split()).out)
    rates = [sojourn.open_run(f"sweep/seed={seed}.db").reader.recent_rate() for seed in (0, 1)]
    assert result["results"]["defaults"]["reward_rate"]["mean"] == pytest.approx(np.mean(rates))
    assert result["results"]["defaults"]["score"]["mean"] is None
