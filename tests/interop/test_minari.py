import json
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import sojourn
from tests.support.data import assert_same_transitions, chain
from tests.support.envs import SPACES, AnySpaces
from tests.support.run_files import record


def round_trip(cli, run):
    assert cli("export", run.path, "--to", "minari", "--out", "./exported").code == 0
    assert cli("import", "exported", "--out", "back.db").code == 0
    back = sojourn.open_run("back.db")
    assert_same_transitions(back.transitions(), run.transitions())
    facts = ("gamma", "env", "observation_space", "action_space")
    assert [getattr(back, fact) for fact in facts] == [getattr(run, fact) for fact in facts]


def test_the_real_minari_loads_the_export_with_its_clock(cli):
    run = sojourn.train("sojourn/Workshop-v0", decisions=300, envs=2, out="shop.db")
    assert "sojourn/shop-v0" in cli("export", "shop.db", "--to", "minari").out
    dataset, data = minari.load_dataset("sojourn/shop-v0"), run.transitions()
    assert (dataset.total_steps, dataset.action_space) == (300, run.action_space)
    first = dataset[0]
    rows = data[: len(first)]
    assert np.array_equal(first.observations, [*rows.obs, rows.next_obs[-1]])
    assert np.array_equal(first.rewards, rows.reward)
    assert np.array_equal(first.infos["duration"], [0, *rows.duration])
    assert np.array_equal(first.infos["action_mask"][1:], rows.next_mask)
    assert (first.infos["time"][-1] >= 200, first.truncations[-1]) == (True, True)
    assert "already exists" in cli("export", "shop.db", "--to", "minari").error
    assert (
        "discounted with 0.95"
        in cli("import", "sojourn/shop-v0", "--out", "x.db", "--gamma", "0.5").error
    )
    assert not Path("x.db").exists()
    round_trip(cli, run)


@pytest.mark.parametrize("kind", SPACES)
def test_every_space_makes_the_round_trip(cli, kind):
    round_trip(cli, sojourn.train(partial(AnySpaces, *SPACES[kind]), decisions=30, envs=2))


def test_rows_that_do_not_join_up_make_the_round_trip(cli):
    round_trip(cli, record(chain([1, 2]), chain([3], start=50, end="terminated", score=[0.5])))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_another_programs_dataset(cli):
    episode = EpisodeBuffer(
        observations=[0, 1, 2],
        actions=[1, 0],
        rewards=[1.0, 2.0],
        terminations=[False, False],
        truncations=[False, False],
    )
    both = {"observation_space": spaces.Discrete(3), "action_space": spaces.Discrete(2)}
    minari.create_dataset_from_buffers("theirs-v0", [episode, episode], **both)
    assert cli("import", "theirs-v0", "--out", "run.db", "--gamma", "0.5").code == 0
    episodes = sojourn.open_run("run.db").episodes()
    assert (
        episodes[["discounted_return", "duration", "truncated"]].values.tolist()
        == [[2, 2, True]] * 2
    )

    path = Path("minari/theirs-v0/data/metadata.json")
    metadata = json.loads(path.read_text())
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    assert "does not state its spaces" in cli("import", "theirs-v0", "--out", "other.db").error
    assert "nowhere-v0" in cli("import", "nowhere-v0", "--out", "other.db").error


def import_theirs(cli, *changes, observation_space=None, action_space=None):
    """Import a dataset with an episode of three steps for each dict of `changes`."""
    plain = {
        "observations": [0, 1, 2, 0],
        "actions": [1, 0, 1],
        "rewards": [1.0, 2.0, 4.0],
        "terminations": [False] * 3,
        "truncations": [False] * 3,
    }
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(
            "theirs-v0",
            [EpisodeBuffer(**plain | change) for change in changes],
            observation_space=observation_space or spaces.Discrete(3),
            action_space=action_space or spaces.Discrete(2),
        )
    return cli("import", "theirs-v0", "--out", "run.db", "--gamma", "0.5")


MASKS = np.array([[0, 1], [1, 0], [1, 1], [0, 1]], np.int8)


@pytest.mark.parametrize("duration", [[0, 2, 3, 0.5], [2, 3, 0.5], [[0], [2], [3], [0.5]]])
def test_durations_in_each_form(cli, duration):
    assert import_theirs(cli, {"infos": {"duration": np.array(duration)}}).err == ""
    assert sojourn.open_run("run.db").transitions().duration.tolist() == [2, 3, 0.5]


@pytest.mark.parametrize("masks", [(MASKS, 1 - MASKS), {"a": MASKS, "b": 1 - MASKS}])
def test_masks_in_parts(cli, masks):
    if isinstance(masks, dict):
        space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(2))
        actions = {"a": [1, 0, 1], "b": [0, 1, 0]}
    else:
        space, actions = spaces.MultiDiscrete([2, 2]), np.array([[1, 0], [0, 1], [1, 0]])
    change = {"actions": actions, "infos": {"action_mask": masks}}
    assert import_theirs(cli, change, action_space=space).err == ""
    data, both = sojourn.open_run("run.db").transitions(), np.c_[MASKS, 1 - MASKS]
    assert (data.mask.tolist(), data.next_mask.tolist()) == (both[:-1].tolist(), both[1:].tolist())


def test_a_mask_in_the_observation(cli):
    space = spaces.Dict(action_mask=spaces.MultiBinary(2))
    import_theirs(cli, {"observations": {"action_mask": MASKS}}, observation_space=space)
    assert sojourn.open_run("run.db").transitions().mask.tolist() == MASKS[:-1].tolist()


def test_reward_events_time_the_rewards(cli):
    events = np.array([[[0, 0, 0]], [[1, 1, 1]], [[0, 0, 2]], [[2, 2, 4]]], float)
    import_theirs(cli, {"infos": {"duration": np.array([0, 2, 2, 2]), "reward_events": events}})
    assert sojourn.open_run("run.db").transitions().discounted_reward.tolist() == [0.5, 2, 1]


@pytest.mark.parametrize("flag", ["terminations", "truncations"])
def test_an_end_in_mid_episode_is_kept_and_named(cli, flag):
    assert "go on after a termination" in import_theirs(cli, {flag: [True, False, False]}).err
    episodes = sojourn.open_run("run.db").episodes()
    assert episodes["reward"].tolist() == [1, 6]
    assert episodes["terminated"].tolist() == [flag == "terminations", False]


def test_infos_that_are_left_out_are_named(cli):
    assert "left out: d_ts" in import_theirs(cli, {"infos": {"d_ts": np.ones(4)}}).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"infos": {"action_mask": MASKS[1:]}}, 'infos["action_mask"] must have 4 rows'),
        ({"infos": {"action_mask": np.ones((4, 3))}}, "mask has 3 entries"),
        ({"infos": {"duration": np.ones(2)}}, 'infos["duration"] must be an array with 4 rows'),
        ({"infos": {"duration": {"a": np.ones(4)}}}, 'infos["duration"] must be an array'),
        ({"infos": {"reward_events": np.zeros((4, 1, 3))}}, "add up to 0, but the reward is 1"),
        ({"observations": [0, 0.5, 1, 2]}, "observations hold"),
        ({"actions": [0, 0.5, 1]}, "actions hold"),
        ({"terminations": [True]}, "1 terminations for 3 rewards"),
    ],
)
def test_what_cannot_be_kept_is_refused(cli, change, message):
    assert message in import_theirs(cli, change).error
    assert not Path("run.db").exists()


def test_durations_in_only_some_episodes_are_refused(cli):
    assert "in some episodes" in import_theirs(cli, {"infos": {"duration": np.ones(4)}}, {}).error


def test_without_the_extra_the_message_says_how_to_install_it():
    record(chain([1]))
    code = "import sys; sys.modules['minari'] = None; from sojourn.cli import main; main()"
    command = [sys.executable, "-c", code, "export", "run.db", "--to", "minari"]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert error.endswith('pip install ".[minari]"\n')
    assert error.count("\n") == 1
