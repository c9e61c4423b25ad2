import json

import gymnasium
import numpy as np
import pytest

import sojourn
from sojourn import SojournError, SojournWarning
from sojourn.training.race import choose_winner, rises_with_reward
from tests.support.problems import WORKSHOP
from tests.support.processes import sql
from tests.training.test_search import Aim
from tests.training.test_train import weights

WORKSHOP_ID = "sojourn/Workshop-v0"
OPTIMUM = WORKSHOP.optimum()


def optimal(obs, mask):
    return OPTIMUM[obs.argmax()]


def always_repair(obs, mask):
    return 2


def stop_after(decisions):
    class Stops(sojourn.Callback):
        def on_transitions(self, training, batch):
            if training.decisions >= decisions:
                training.stop()

    return Stops()


def events(run, kind):
    rows = sql(run.path, f"SELECT detail FROM events WHERE kind = '{kind}'")
    return [json.loads(detail) for (detail,) in rows]


@pytest.mark.parametrize("algo", ["ppo", "dqn", "search", "auto"])
def test_a_start_from_the_optimal_rule_is_never_lost(algo):
    run = sojourn.train(WORKSHOP_ID, algo=algo, init=optimal, against=optimal, decisions=6000)
    assert WORKSHOP.actions_of(run.policy("best"))[:3] == OPTIMUM[:3]
    assert "have the same discounted return in every scenario" in run.verdict
    assert 6000 <= sql(run.path, "SELECT sum(decisions) FROM episodes")[0][0] < 6030


def test_imitation_covers_continuous_actions_and_the_states_that_it_reaches_itself():
    asked = []

    def rule(obs, mask):
        asked.append(obs[0])
        return -obs

    run = sojourn.train(Aim, init=rule, decisions=8000, learning_rate=1e-9)
    obs = np.linspace(-0.7, 0.7, 15)[:, None]
    assert np.abs(run.policy().batch(obs) + obs).max() < 0.1
    played = run.transitions()
    by_the_rule = np.count_nonzero(played.action == -played.obs)
    assert len(asked) > 3 * by_the_rule > 0


def test_a_run_of_the_same_kind_lends_its_weights_at_no_cost():
    class Looks(sojourn.Callback):
        def on_transitions(self, training, batch):
            self.values = [training.policy().value(row) for row in np.eye(5)]
            training.stop()

    first, looks = sojourn.train(WORKSHOP_ID, decisions=2048), Looks()
    sojourn.train(WORKSHOP_ID, init=first.path, seed=5, callbacks=looks)
    assert looks.values == [first.policy().value(row) for row in np.eye(5)]


def test_a_policy_of_other_spaces_and_a_faulty_rule_are_named(tmp_path):
    other = sojourn.train("CartPole-v1", decisions=64)
    for option in ("init", "against"):
        with pytest.raises(SojournError, match="the policy's observation_space is"):
            sojourn.train(WORKSHOP_ID, out="run.db", **{option: other})
        with pytest.raises(SojournError, match=r"the rule, in scenario 0, raised ZeroDivision"):
            sojourn.train(WORKSHOP_ID, out="run.db", **{option: lambda obs, mask: 1 / 0})
    assert not list(tmp_path.glob("run.db*"))


def test_a_loss_is_said_plainly_with_what_to_try():
    against = {"expert": optimal, "idler": always_repair}
    with pytest.warns(SojournWarning, match=r'Training lost to expert\. .* Try algo="auto", init='):
        run = sojourn.train(
            WORKSHOP_ID, against=against, decisions=3000, entropy=1e3, seed=1, horizon=90
        )
    assert ". The learned policy is ahead of idler" in sojourn.open_run(run.path).verdict
    leads = run.metrics()["lead_over_idler"].dropna()
    assert leads.index.tolist() == [1024, 2048, 3008]
    ((age,),) = sql(run.path, "SELECT decisions FROM checkpoints WHERE name = 'best'")
    assert leads[age] == leads.max()


def test_the_verdict_is_on_scenarios_that_training_never_saw():
    seeds = {"training": set(), "verdict": set()}

    class Noting(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds[phase].add(seed)
            return super().reset(seed=seed)

    def note_last_comparison(name, value):
        nonlocal phase
        phase = "verdict" if training.progress >= 1 else phase

    class Listens(sojourn.Callback):
        def on_start(self, started):
            nonlocal training
            training = started
            training.log_listeners.append(note_last_comparison)

    phase, training = "training", None
    options = {"against": always_repair, "callbacks": Listens(), "decisions": 3072}
    sojourn.train(WORKSHOP_ID, wrappers=[Noting], **options)
    assert len(seeds["verdict"]) >= 20
    assert not seeds["verdict"] & seeds["training"]


def test_the_race_goes_to_the_learner_that_can_see_through_the_noise():
    run = sojourn.train(Aim, algo="auto", decisions=60_000, measure="max:height")
    assert [each["algo"] for each in events(run, "contender")] == ["ppo", "sac", "search"]
    assert (run.algo, run.winner) == ("auto", "search")
    assert sojourn.open_run(run.path).policy()([0.0])[0] > 0.9
    assert 60_000 <= sql(run.path, "SELECT sum(decisions) FROM episodes")[0][0] < 60_030


def test_a_learner_of_the_reward_can_win_by_a_kpi_only_if_the_two_go_together():
    rewards, noise = np.random.default_rng(0).normal(size=(2, 3, 12))
    noise[0, 0] = np.nan
    kpis = [rewards + noise / 2, noise, -rewards, 0 * rewards, np.nan * rewards]
    assert [rises_with_reward(each, rewards) for each in kpis] == [True] + [False] * 4


def test_a_race_can_be_stopped_and_resumed_in_every_stage(cli):
    options = {"algo": "auto", "decisions": 20_000, "out": "run.db"}
    for number, stop in enumerate([900, 2500, 4500, 5700, 9000]):
        run = sojourn.train(WORKSHOP_ID, **options, resume=number > 0, callbacks=stop_after(stop))
        assert run.policy()(np.eye(5)[4], [0, 0, 1]) == 2
        assert (run.winner is None) == (stop < 9000)
    run = sojourn.train(WORKSHOP_ID, out="run.db", resume=True)
    (race,) = events(run, "race")
    assert list(race["figures"]) == ["ppo", "dqn", "search"]
    assert race["figures"][run.winner] == max(race["figures"].values())
    assert f"{run.winner} won after {race['decisions']:,} decisions" in cli("show", "run.db").out


def test_search_wins_a_long_race_if_it_is_behind_by_less_than_luck():
    luck = np.random.default_rng(0).normal(size=12)

    def winner(lead, budget):
        by_scenario = np.array([luck + lead, luck])
        return choose_winner(["dqn", "search"], by_scenario.mean(axis=1), by_scenario, budget)

    assert [winner(0.1, 1e6), winner(2, 1e6), winner(0.1, 1e5)] == ["search", "dqn", "dqn"]


@pytest.mark.parametrize(("objective", "turns"), [("average", 2), ("discounted", 1)])
def test_on_an_endless_task_a_search_that_loses_gets_a_second_turn(objective, turns, monkeypatch):
    finalists = []

    def first_of(names, *_):
        finalists.append(names)
        return names[0]

    monkeypatch.setattr("sojourn.training.race._ENOUGH_TO_SEARCH", 0)
    monkeypatch.setattr("sojourn.training.race.choose_winner", first_of)
    run = sojourn.train(WORKSHOP_ID, algo="auto", objective=objective, decisions=20_000)
    assert [each["algo"] for each in events(run, "contender")] == ["ppo", "dqn"] + [
        "search"
    ] * turns
    assert finalists == [["ppo", "dqn", "search"], ["ppo", "search"]][:turns]
    assert [list(each["figures"]) for each in events(run, "race")] == finalists[:1]


def test_a_seed_repeats_its_race():
    first, second = (sojourn.train(WORKSHOP_ID, algo="auto", decisions=5000) for _ in range(2))
    assert weights(first) == weights(second)


def test_what_a_race_cannot_do_is_refused():
    with pytest.raises(SojournError, match="'entropy' is a setting of ppo"):
        sojourn.train(WORKSHOP_ID, algo="auto", entropy=0.1)
    with pytest.raises(SojournError, match="needs --decisions or --seconds"):
        sojourn.train(WORKSHOP_ID, algo="auto", decisions=np.inf)
    with pytest.raises(SojournError, match="pass a function that builds it"):
        sojourn.train(gymnasium.make(WORKSHOP_ID), algo="auto")


def test_the_command_takes_rules_from_files_and_prints_the_verdict(cli, tmp_path):
    (tmp_path / "mine.py").write_text(f"def rule(obs, mask): return {OPTIMUM}[obs.argmax()]")
    flags = "--init mine.py:rule --against today=mine.py:rule --against random --no-serve"
    result = cli("train", WORKSHOP_ID, "--decisions", 3000, *flags.split())
    assert "learned policy is ahead of random" in " ".join(result.out.split())
    assert "today" in result.out
