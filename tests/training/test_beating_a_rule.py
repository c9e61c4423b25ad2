import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import sojourn
from sojourn import SojournError, SojournWarning
from tests.support.problems import WORKSHOP
from tests.support.processes import sql
from tests.support.trainings import OPTIMUM, WORKSHOP_ID, Aim, events, optimal


def always_repair(obs, mask):
    return 2


@pytest.mark.parametrize("algo", ["ppo", "dqn", "nac", "search", "auto"])
def test_a_start_from_the_optimal_rule_is_never_lost(algo):
    run = sojourn.train(WORKSHOP_ID, algo=algo, init=optimal, against=optimal, decisions=6000)
    assert WORKSHOP.actions_of(run.policy("best"))[:3] == OPTIMUM[:3]
    assert "have the same discounted return in every scenario" in run.verdict
    assert 5000 <= sql(run.path, "SELECT sum(decisions) FROM episodes")[0][0] < 6030


@pytest.mark.parametrize("algo", ["ppo", "auto"])
@pytest.mark.parametrize("draws_lots", [False, True])
def test_a_start_is_held_only_if_it_acts_as_the_rule_does(algo, draws_lots):
    def doors(agents, seed):
        rng = random.Random(seed)
        for _ in range(20):
            x = rng.random()
            usual = int((rng.random() if draws_lots else x) > 0.5)
            agents["door"].ask({"x": x}, among=[0, 1], usual=usual)
        return {"cost": rng.random()}

    run = sojourn.train(doors, measure="cost", algo=algo, decisions=4000)
    assert ("clearly beat the start" in run.verdict) != draws_lots
    assert run.reader.header().holds_a_start != draws_lots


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
    sojourn.train(WORKSHOP_ID, algo="ppo", init=first.path, seed=5, callbacks=looks)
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
    with pytest.warns(
        SojournWarning, match=r'lost to expert\. .* Keep your rule\. Try algo="auto"'
    ):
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


def test_without_a_rule_the_verdict_is_against_chance_and_the_best_constant_action(cli):
    flags = "--algo ppo --decisions 20000 --out run.db --report report.html --no-serve"
    result = cli("train", WORKSHOP_ID, *flags.split())
    (verdict,) = events(run := sojourn.open_run("run.db"), "verdict")
    constants = {(job,) * 4 + (2,): WORKSHOP.value((job,) * 4 + (2,)) for job in range(3)}
    assert max(constants, key=constants.get)[0] == 0
    assert set(verdict["means"]) == {"the learned policy", "chance", "always short job"}
    assert "the learned policy is ahead of chance" in run.verdict
    assert "always short job" in Path("report.html").read_text()
    assert "Wrote report.html" in result.out
    assert sojourn.train(WORKSHOP_ID, decisions=2000, against=False).verdict is None


def test_a_policy_that_is_not_ahead_gets_no_cheerful_ending(cli):
    flags = "--decisions 9000 --set learning_rate=1e-9 --no-serve"
    result = cli("train", "CartPole-v1", *flags.split())
    assert "Keep your rule, if you have one. Try" in " ".join(result.out.split())
    assert "Next:" not in result.out


def test_a_constant_action_that_breaks_the_model_or_never_ends_is_left_out():
    class Brittle(gymnasium.Env):
        observation_space, action_space = Aim.observation_space, gymnasium.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.taken = []
            return np.zeros(1, np.float32), {}

        def step(self, action):
            self.taken.append(action)
            assert self.taken[-40:] != [0] * 40
            pay = action + self.np_random.random() - 3
            return np.zeros(1, np.float32), pay, self.taken.count(2) == 5, False, {}

    (verdict,) = events(sojourn.train(Brittle, decisions=5000), "verdict")
    assert set(verdict["means"]) == {"the learned policy", "chance", "always 2"}


def test_scenarios_too_long_for_the_budget_are_said_to_be():
    run = sojourn.train("sojourn/CrissCross-v0", decisions=2000)
    assert run.verdict.startswith("The policy was not judged")


def test_the_command_takes_rules_from_files_and_prints_the_verdict(cli, tmp_path):
    (tmp_path / "mine.py").write_text(f"def rule(obs, mask): return {OPTIMUM}[obs.argmax()]")
    flags = "--init mine.py:rule --against today=mine.py:rule --against random --no-serve"
    result = cli("train", WORKSHOP_ID, "--decisions", 3000, *flags.split())
    assert "learned policy is ahead of random" in " ".join(result.out.split())
    assert "today" in result.out
