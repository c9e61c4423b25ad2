import signal
import warnings
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sojourn
from sojourn import SojournError, SojournWarning
from tests.support.data import assert_same_transitions
from tests.support.envs import SPACES, AnySpaces, Scripted
from tests.support.problems import WORKSHOP
from tests.support.processes import sql
from tests.support.trainings import weights

WORKSHOP_ID = "sojourn/Workshop-v0"


@pytest.fixture
def three_threads():
    """Training sets one thread, which is also what the tests begin with."""
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield 3
    torch.set_num_threads(before)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_same_seed_gives_the_same_run_and_leaves_torch_as_it_was(algo, three_threads):
    state = torch.get_rng_state()
    one, same, other = (
        sojourn.train(WORKSHOP_ID, algo=algo, decisions=2200, seed=s) for s in (1, 1, 2)
    )
    assert_same_transitions(one.transitions(), same.transitions())
    assert weights(one) == weights(same) != weights(other)
    assert not set(one.transitions().duration) & set(other.transitions().duration)
    assert (torch.get_rng_state().equal(state), torch.get_num_threads()) == (True, three_threads)
    assert [run.path.as_posix() for run in (one, other)] == [
        f"runs/Workshop-v0-{n}.db" for n in (1, 3)
    ]


@pytest.mark.parametrize("kind", SPACES)
def test_every_space_trains_and_its_policy_acts_as_the_env_expects(kind):
    make = partial(AnySpaces, *SPACES[kind])
    run = sojourn.train(make, decisions=130, envs=2, rollout=64, epochs=1)
    env, policy = make(), sojourn.open_run(run.path).policy()
    env.step(policy(env.reset(seed=0)[0]))
    assert np.isfinite(run.metrics()["loss"]).all()
    assert np.isfinite(sojourn.evaluate(make, policy, episodes=2).plain_return.mean)


def test_every_way_to_name_an_env(tmp_path):
    (tmp_path / "my_shop.py").write_text(
        "import gymnasium\nfrom sojourn.envs.workshop import Workshop\n"
        "gymnasium.register('Mine-v0', Workshop)"
    )
    vector = partial(gymnasium.make_vec, WORKSHOP_ID, 3)
    names = ["my_shop.py:Workshop", "my_shop:Workshop", "my_shop:Mine-v0", "sojourn/Workshop"]
    with warnings.catch_warnings(action="ignore"):  # the id is registered twice
        runs = [
            sojourn.train(e, decisions=50) for e in (*names, vector, gymnasium.make(WORKSHOP_ID))
        ]
    assert {run.gamma for run in runs} == {WORKSHOP.gamma}
    assert [len(set(run.transitions().stream)) for run in runs] == [16, 16, 16, 16, 3, 1]


def test_arguments_override_metadata_and_reach_the_env():
    make = partial(Scripted, {"duration": 2})
    run = sojourn.train(
        make, env_args={"gamma": 0.9, "reward_timing": "end"}, half_life=2, horizon=5, decisions=1e2
    )
    assert run.transitions().discounted_reward == pytest.approx(0.5)
    assert set(run.episodes()["duration"]) == {6}


def test_a_budget_of_seconds_ends_by_itself():
    run = sojourn.train("CartPole-v1", algo="ppo", seconds=0.2, against=False)
    assert sql(run.path, "SELECT kind, seconds >= 0.2 FROM events") == [("start", 0), ("finish", 1)]


class Encoder(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(space.shape[0], 7), torch.nn.Dropout(0.1))

    def forward(self, obs):
        return self.layers(obs)


def test_an_own_encoder_is_trained_and_must_be_named_again():
    encoder = Encoder(spaces.Box(0, 1, (5,)))
    untouched = encoder.layers[0].weight.clone()
    run = sojourn.train(WORKSHOP_ID, encoder=encoder, decisions=1100)
    assert encoder.layers[0].weight.equal(untouched)
    assert not run.policy().actor.encoder.module.layers[0].weight.equal(untouched)
    reopened, obs = sojourn.open_run(run.path), np.eye(5)[1]
    assert reopened.policy(encoder=Encoder).value(obs) == run.policy().value(obs)
    with pytest.raises(SojournError, match="its own encoder"):
        reopened.policy()
    with pytest.raises(SojournError, match="do not fit this network"):
        reopened.policy(encoder=torch.nn.Linear(5, 3))
    with pytest.raises(SojournError, match=r"encoder must return shape \(batch, features\)"):
        sojourn.train(WORKSHOP_ID, encoder=torch.nn.Flatten(0))


def test_a_gamma_without_look_ahead_is_warned_of_once():
    in_seconds = WORKSHOP.in_unit(3600).env
    with pytest.warns(SojournWarning, match="--half-life") as caught:
        sojourn.train(in_seconds, gamma=0.99, decisions=600)
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        sojourn.train(in_seconds, decisions=600)


def test_dropping_is_announced_once():
    with pytest.warns(SojournWarning, match="--keep 20kB") as caught:
        run = sojourn.train("CartPole-v1", keep="20kB", decisions=3000)
    assert len(caught) == 1
    assert 0 < len(run.transitions()) < 1000 < run.episodes()["decisions"].sum()


def test_the_best_checkpoint_is_where_the_score_peaked():
    class Fading(Scripted):
        def step(self, action):
            return self.obs, -abs(self.episode - 250), True, False, {}

    run = sojourn.train(Fading, decisions=8200)
    assert sql(run.path, "SELECT decisions FROM checkpoints ORDER BY name") == [(4096,), (8208,)]
    assert run.policy("best").value([0]) != run.policy().value([0])


def test_tensorboard_gets_the_recorded_metrics():
    run = sojourn.train("CartPole-v1", decisions=2200, tensorboard="logs", out="a.db")
    logged = EventAccumulator("logs/a").Reload().Tensors("score")
    assert [
        (
            event.step,
            event.tensor_proto.float_val or np.frombuffer(event.tensor_proto.tensor_content, "f4"),
        )
        for event in logged
    ] == [(step, pytest.approx([score])) for step, score in run.metrics()["score"].items()]


class Breaks(Scripted):
    def __init__(self, fault, after=1500):
        super().__init__({}, {"terminated": True})
        self.fault, self.left = fault, after

    def step(self, action):
        self.left -= 1
        if self.left == -1:
            self.fault()
        return super().step(action)


def test_an_error_in_the_env_comes_through_and_what_was_learned_is_kept():
    with pytest.raises(ZeroDivisionError, match=r"saved in run\.db"):
        sojourn.train(Breaks(lambda: 1 / 0), algo="ppo", out="run.db")
    run = sojourn.open_run("run.db")
    assert (len(run.transitions()), run.policy().value([0]) > 0) == (1500, True)
    assert sql("run.db", "SELECT decisions FROM checkpoints WHERE name = 'latest'") == [(1500,)]


def test_ctrl_c_saves_and_then_interrupts_the_script():
    with pytest.raises(KeyboardInterrupt):
        sojourn.train(
            Breaks(lambda: signal.raise_signal(signal.SIGINT), after=40), algo="ppo", out="run.db"
        )
    assert sql("run.db", "SELECT decisions FROM checkpoints") == [(41,)]


def test_an_existing_file_is_never_overwritten():
    Path("thesis.db").write_text("mine")
    with pytest.raises(SojournError, match=r"thesis\.db already exists"):
        sojourn.train(WORKSHOP_ID, algo="ppo", out="thesis.db")
    assert Path("thesis.db").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "Cartpol-v1"}, "unknown environment 'Cartpol-v1'; did you mean 'CartPole-v1'"),
        ({"env": "Workshop-v0"}, "did you mean 'sojourn/Workshop-v0'"),
        ({"env": "missing.py:make"}, "there is no file missing.py"),
        ({"env": "sojourn.envs.workshop:Workshp"}, "did you mean 'Workshop'"),
        ({"env": "no_such_module:make"}, "no module named 'no_such_module'"),
        ({"env": lambda: 3}, "not an environment"),
        ({"env": partial(AnySpaces, spaces.Text(5), spaces.Discrete(2))}, "is not supported"),
        ({"env": partial(Scripted, {"duration": -1})}, "negative"),
        ({"env": partial(Scripted, {}, gamma=7)}, r'metadata\["gamma"\] must be'),
        ({"env": "Pendulum-v1", "algo": "dqn"}, "dqn needs a Discrete action space"),
        ({"env_args": {"colour": 1}}, "unexpected keyword argument 'colour'"),
        ({"algo": "ppo2"}, "did you mean 'ppo'"),
        ({"gamma": 1.01}, "gamma must be a number from 0 to 1"),
        ({"half_life": 0}, "half_life must be a number above 0"),
        ({"decisions": -5}, "decisions must be"),
        ({"envs": 0}, "envs must be"),
        ({"device": "gpu"}, "device must be"),
        ({"device": "cuda:99"}, "is not available"),
        ({"lerning_rate": 1}, "did you mean 'learning_rate'"),
        ({"ent_coef": 0}, "did you mean 'entropy'"),
        ({"n_steps": 8}, "did you mean 'rollout'"),
        ({"n_steps": 8, "algo": "dqn"}, "did you mean 'n'"),
        ({"total_timesteps": 8}, "did you mean 'decisions'"),
        ({"buffer_size": 8}, "'capacity' is a setting of dqn"),
        ({"algo": "iql"}, "learns from a log"),
        ({"hidden": [10**6, 10**6]}, "choose a smaller hidden"),
        ({"halflife": 1}, "did you mean 'half_life'"),
        ({"learning_rate": -1}, "setting learning_rate cannot be -1"),
        ({"epochs": "many"}, "setting epochs cannot be 'many'"),
        ({"out": 5}, "out must be a path"),
        ({"env_args": 5}, "env_args must be"),
        ({"resume": True}, "there is no run to resume"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(arguments, message):
    with pytest.raises(SojournError, match=message):
        sojourn.train(**{"env": WORKSHOP_ID, "out": "run.db"} | arguments)
    assert not list(Path().glob("run.db*"))


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_an_encoders_batch_norm_is_trained(algo):
    run = sojourn.train("CartPole-v1", algo=algo, encoder=torch.nn.BatchNorm1d(4), decisions=1100)
    assert run.policy().actor.encoder.module.num_batches_tracked > 0


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_callers_default_dtype_and_inference_mode_change_nothing(algo):
    usual = sojourn.train(WORKSHOP_ID, algo=algo, decisions=1100)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            run = sojourn.train(WORKSHOP_ID, algo=algo, decisions=1100)
            assert run.policy().value(np.eye(5)[0]) == usual.policy().value(np.eye(5)[0])
        assert torch.get_default_dtype() is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
