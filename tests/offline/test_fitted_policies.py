"""A fitted run, wherever a policy is wanted."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sojourn
from sojourn import SojournError
from tests.support.oar_frames import golf, oar
from tests.support.played_logs import played
from tests.support.problems import WORKSHOP

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")


def test_training_starts_from_it_if_its_spaces_fit_the_env():
    """Without it, so short a training stays far from the best policy."""
    fitted = sojourn.fit(played(WORKSHOP, 3000), gamma=WORKSHOP.gamma)
    settings = {"decisions": 4000, "learning_rate": 1e-7}
    trained = sojourn.train("sojourn/Workshop-v0", init=fitted, **settings)
    untaught = sojourn.train("sojourn/Workshop-v0", **settings)
    taught, learned, plain = (
        WORKSHOP.value(WORKSHOP.actions_of(run.policy())) for run in (fitted, trained, untaught)
    )
    assert learned == pytest.approx(taught, rel=0.02)
    assert plain < 0.9 * taught


def test_training_refuses_it_if_they_do_not(cli):
    sojourn.fit(golf(10), out="golf.db")
    with pytest.raises(SojournError, match=r"observation_space is Box\(.*but the env's is Box"):
        sojourn.train("sojourn/Workshop-v0", algo="ppo", init="golf.db", out="run.db")
    assert "observation_space" in cli("train", "CartPole-v1", "--init", "golf.db").error
    assert list(Path().rglob("*.db")) == [Path("golf.db")]


def test_onnx_gives_the_same_actions_within_the_log_and_beyond_it(cli):
    runtime, rng = pytest.importorskip("onnxruntime"), np.random.default_rng(0)
    size, job = rng.normal(size=900), rng.choice(3, 900, p=[0.3, 0.3, 0.4])
    log = oar(range(900), [0] * 900, job == (size > 0), obs0_x=size, act0_job=job, term1_end=True)
    policy = sojourn.fit(log, out="fit.db").policy()
    assert cli("export", "fit.db", "--to", "onnx").code == 0
    sizes = np.linspace(-9, 9, 100)[:, None]
    session = runtime.InferenceSession("fit.onnx")
    (actions,) = session.run(None, {"obs": sizes, "mask": np.ones((100, 3), bool)})
    assert actions.ravel().tolist() == policy.batch(sizes).tolist()
    assert set(actions.ravel()) == {0, 1, 2}


def test_a_released_fit_of_a_label_and_an_amount_acts_as_it_did_and_can_be_fitted_anew(cli):
    """Commit 3c64655 wrote the run, and gave the answers."""
    frozen = Path(__file__).parents[1] / "store/formats/logs/1-fit-iql.db"
    run = sojourn.Run(shutil.copy(frozen, "run.db"))
    then = json.loads(frozen.with_suffix(".json").read_text())
    found = run.recommend(pd.DataFrame(then["table"]), latest=True)
    assert found["tool"].to_list() == then["recommended"]["tool"]
    assert found["force"].to_list() == pytest.approx(then["recommended"]["force"], rel=1e-4)
    assert (run.algo, run.report().verdict) == ("iql", "cannot tell")
    assert "fit the run again" in " ".join(cli("show", "run.db").out.split())
    assert sojourn.fit(run).report().checks
