import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import sojourn
from tests.store.test_recording import record
from tests.support.data import assert_same_transitions, chain
from tests.support.envs import SPACES, AnySpaces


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


def test_without_the_extra_the_message_says_how_to_install_it():
    record(chain([1]))
    code = "import sys; sys.modules['minari'] = None; from sojourn.cli import main; main()"
    command = [sys.executable, "-c", code, "export", "run.db", "--to", "minari"]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert error.endswith('pip install ".[minari]"\n')
    assert error.count("\n") == 1
