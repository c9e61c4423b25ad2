import json
from pathlib import Path

import numpy as np
import pytest

import sojourn

SWEEP = ("sweep", "CartPole-v1", "--seeds", "2", "--decisions", "1100", "--out", "s")


def files():
    return {path.name: path.stat().st_mtime_ns for path in Path("s").glob("*.db")}


def test_a_file_for_each_run_a_table_a_plot_and_no_work_twice(cli):
    grid = ("--grid", "hidden=[8],[8,8]", "--grid", "gamma=0.9")
    table = cli(*SWEEP, *grid).out
    names = [f"hidden=%5B{h}%5D_gamma=0.9_seed={s}.db" for h in ("8", "8,8") for s in (0, 1)]
    assert set(files()) == set(names)
    assert [line.split()[0] for line in table.splitlines()[1:3]] == ["hidden=[8]", "hidden=[8,8]"]
    assert Path("s/curves.png").read_bytes().startswith(b"\x89PNG")

    Path("s", names[3]).unlink()
    before, again = files(), cli(*SWEEP, *grid, "--json", "--scenarios", 20)
    assert "3 are finished already" in again.err
    assert before.items() < files().items()
    runs = [sojourn.open_run(f"s/{name}") for name in names[2:]]
    assert [(run.gamma, run.settings["hidden"]) for run in runs] == [(0.9, [8, 8])] * 2
    same = sojourn.compare("CartPole-v1", dict(enumerate(runs)), scenarios=20)
    scores = [same.mean(name, "score").mean for name in "01"]
    found = json.loads(again.out)["results"]["hidden=[8,8] gamma=0.9"]["score"]
    assert found["mean"] == pytest.approx(np.mean(scores))
    assert found["high"] - found["mean"] == pytest.approx(12.706 * np.ptp(scores) / 2, rel=1e-3)

    assert "made with other options" in cli(*SWEEP, *grid, "--set", "clip=0.1").error


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("epochs=1,none,many", "epochs cannot be 'many'"),
        ("algo=ppo,dq", "did you mean 'dqn'"),
        ("seed=1,2", "a sweep sets seed itself"),
        ("epochs=", "has no values"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(cli, grid, message):
    assert message in cli(*SWEEP, "--grid", grid).error
    assert not files()
