from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import sojourn
from sojourn import Callback, SojournError
from tests.support.envs import Scripted
from tests.support.processes import sql
from tests.support.trainings import weights

WORKSHOP_ID = "sojourn/Workshop-v0"
HOOKS = ["on_start", "on_transitions", "on_report", "on_evaluation", "on_finish"]


def on(**hooks):
    return type("Mine", (Callback,), {name: staticmethod(hook) for name, hook in hooks.items()})()


def test_each_hook_gets_what_happened_in_order():
    calls = []
    hooks = {
        name: partial(lambda n, t, *x: calls.append((n, t.decisions, *x)), name) for name in HOOKS
    }
    run = sojourn.train(WORKSHOP_ID, decisions=4096, evaluate_every=2000, callbacks=[on(**hooks)])
    assert [call[:2] for call in calls if call[0] != "on_transitions"] == [
        ("on_start", 0),
        ("on_evaluation", 2000),
        ("on_report", 2048),
        ("on_evaluation", 4000),
        ("on_report", 4096),
        ("on_finish", 4096),
    ]
    given = {name: [call[-1] for call in calls if call[0] == name] for name in HOOKS}
    durations = np.concatenate([batch.duration for batch in given["on_transitions"]])
    assert sorted(durations) == sorted(run.transitions().duration)
    metrics = run.metrics()
    assert given["on_report"][-1] == metrics.drop(columns="seconds").loc[4096].dropna().to_dict()
    scores = [result.score.mean for result in given["on_evaluation"]]
    assert scores == metrics["evaluation_score"].dropna().tolist()


def test_stop_ends_training_with_a_checkpoint():
    stop = on(on_transitions=lambda training, _: training.decisions >= 160 and training.stop())
    run = sojourn.train(WORKSHOP_ID, algo="ppo", callbacks=stop)
    assert sql(run.path, "SELECT name, decisions FROM checkpoints") == [("latest", 160)]


def test_logged_figures_are_recorded_from_any_hook():
    def log(name):
        return lambda training, *_: training.log(name, np.float32(training.decisions))

    hooks = {name: log(f"'; {name}") for name in ("on_start", "on_report", "on_finish")}
    metrics = sojourn.train(WORKSHOP_ID, decisions=2048, callbacks=[on(**hooks)]).metrics()
    assert {name: metrics[f"'; {name}"].dropna().tolist() for name in hooks} == {
        "on_start": [0],
        "on_report": [2048],
        "on_finish": [2048],
    }


@pytest.mark.parametrize(("name", "value"), [("seconds", 1), (3, 1), ("a", "b"), ("a", np.inf)])
def test_a_figure_that_cannot_be_recorded_is_refused(name, value):
    with pytest.raises(SojournError, match="figure"):
        sojourn.train(
            WORKSHOP_ID, algo="ppo", callbacks=[on(on_start=lambda t: t.log(name, value))]
        )


@pytest.mark.parametrize("hook", HOOKS[1:])
def test_a_callback_that_raises_ends_training_with_its_traceback_and_the_run_saved(hook):
    seen = []

    def divide(training, *_):
        seen.append(training.decisions)
        return 1 / 0

    callbacks = [on(**{hook: divide})]
    with pytest.raises(ZeroDivisionError) as caught:
        sojourn.train(
            WORKSHOP_ID, decisions=3008, evaluate_every=1000, out="a.db", callbacks=callbacks
        )
    assert caught.traceback[-1].name == "divide"
    assert [len(sojourn.open_run("a.db").transitions())] == seen
    assert sql("a.db", "SELECT decisions FROM checkpoints WHERE name = 'latest'") == [tuple(seen)]
    assert [path.name for path in Path().iterdir()] == ["a.db"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": [Callback]}, r"write Callback\(\)"),
        ({"callbacks": print}, "must be a sojourn.Callback"),
        ({"callbacks": on(on_report=lambda training: 0)}, r"must take \(training, metrics\)"),
        ({"evaluate_every": 0}, "evaluate_every must be"),
        ({"stop_at": "high"}, "stop_at must be a score"),
        ({"env": gymnasium.make(WORKSHOP_ID), "evaluate_every": 9}, "pass a function that builds"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(SojournError, match=message):
        sojourn.train(**{"env": WORKSHOP_ID} | options)


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_evaluating_changes_nothing_that_is_learned(algo):
    runs = (
        sojourn.train(WORKSHOP_ID, algo=algo, decisions=2048, evaluate_every=n) for n in (None, 700)
    )
    plain, evaluated = map(weights, runs)
    assert plain == evaluated


def test_the_best_checkpoint_follows_the_evaluations():
    run = sojourn.train("CartPole-v1", decisions=8000, evaluate_every=1000)
    scores = run.metrics()["evaluation_score"]
    best = sql(run.path, "SELECT decisions, score FROM checkpoints WHERE name = 'best'")
    assert best == [(scores.idxmax(), scores.max())]


@pytest.mark.parametrize(("every", "column"), [(None, "score"), (1000, "evaluation_score")])
def test_stop_at_ends_training_at_the_first_score_that_reaches_it(cli, every, column):
    period = ["--evaluate-every", every] if every else []
    result = cli(
        "train", "CartPole-v1", *["--algo", "ppo", "--stop-at", "60", "--out", "a.db"], *period
    )
    assert "The score reached 60" in result.out
    *earlier, last = sojourn.open_run("a.db").metrics()[column].dropna()
    assert max(earlier, default=0) < 60 <= last
    assert sql("a.db", "SELECT kind, decisions < 50000 FROM events")[-1] == ("finish", 1)


def test_a_score_that_is_never_reached_spends_the_budget():
    run = sojourn.train(partial(Scripted, {"terminated": True}), decisions=4096, stop_at=1.5)
    assert len(run.transitions()) == 4096


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": on(on_episode_end=print)}, r"on_episode_end\(\) is never called"),
        ({"evaluate_every": 2000}, "before the first evaluation"),
    ],
)
def test_what_will_never_happen_is_warned_of(options, message):
    with pytest.warns(sojourn.SojournWarning, match=message):
        sojourn.train(WORKSHOP_ID, decisions=1024, **options)
