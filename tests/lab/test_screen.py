"""The terminal client, driven by its keys and judged by what is on its screen."""

import re
import sqlite3
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from textual.app import App

import sojourn
from sojourn.envs.snake.board import FOOD, HEAD, Board
from sojourn.lab.protocol import Step
from sojourn.lab.ui.app import Lab
from sojourn.lab.ui.board import BoardView
from sojourn.lab.ui.plots import moving_mean
from sojourn.lab.ui.text import rendering
from sojourn.lab.ui.timeline import Timeline
from sojourn.learn.algorithms import ALGORITHMS
from sojourn.learn.dqn import DQN
from tests.support.envs import Scripted
from tests.support.lab import PATIENCE, Errands, piloted, rows, screen, see

RUN = Path("run.db")
SMALL, LARGE = (80, 24), (130, 40)
HOSTILE = "[b]x[/i]\x1b]0;t\x07\x1b[2J"
SHOWN = r"[b]x[/i]\x1b]0;t\x07\x1b[2J"


class Showing(App):
    def __init__(self, widget):
        super().__init__()
        self.widget = widget

    def compose(self):
        yield self.widget


@piloted
@pytest.mark.guard
async def test_a_finished_run_is_browsed_at_both_sizes_and_left_untouched(bench):
    sojourn.train("sojourn/Snake-v0", decisions=1200, envs=4, out=RUN, env_args={"size": 5})
    before = RUN.read_bytes()
    records = rows(RUN, "SELECT epoch, score FROM highscore_events")
    mean = np.mean(rows(RUN, "SELECT score FROM games ORDER BY id DESC LIMIT 100"))
    app = Lab(bench.client(RUN))
    async with app.run_test(size=SMALL) as pilot:
        await see(app, "FILE", "sojourn/Snake-v0 · ppo · run.db", f"{mean:.4g}", "mean of 100")
        assert not any(word in screen(app) for word in ("Pause", "Reset", "High scores"))
        await pilot.press("2")
        await see(app, "High score ")
        await pilot.press("right")
        await see(app, "─ Loss")
        await pilot.press("tab")
        await see(app, "High scores")
        for epoch, score in records[::-1][:2]:
            await pilot.press("enter")
            await see(app, f"Replay of {epoch}")
            await pilot.press("f", "down")
            await see(app, "ended", f"score {score:g} of {score:g}")
        await pilot.press("escape")
        await pilot.resize_terminal(*LARGE)
        await see(app, "Episode", "mean of 100", "High score ", "High scores", "─ Loss", "Actions")
        await pilot.press("q")
    assert RUN.read_bytes() == before
    assert list(Path().iterdir()) == [RUN]


@piloted
async def test_kpis_and_the_names_of_actions_are_shown(bench):
    steps = {"kpis": {"wait": 1.25, "late": np.nan}}, {"kpis": {"wait": 2.25}, "truncated": True}
    env = partial(Scripted, *steps, action_names=["[b]hold", "[b]hold"])
    sojourn.train(env, decisions=64, envs=1, out=RUN)
    app = Lab(bench.client(RUN))
    async with app.run_test(size=SMALL):
        await see(app, "[b]hold  100%", "wait")
        assert re.search(r"wait +1\.75", screen(app))
        assert re.search(r"late +-", screen(app))


@piloted
@pytest.mark.guard
async def test_keys_steer_a_live_run(bench):
    training = bench.train(algo="dqn")
    app = Lab(bench.client(RUN))
    async with app.run_test(size=SMALL) as pilot:
        await see(app, "RUNNING", "Live game", "errand", "each column lasts", "epsilon")
        await pilot.press("space")
        await see(app, "PAUSED", "Resume", "Paused · its policy plays game")
        assert "Live" not in screen(app)
        await pilot.press("minus")
        await see(app, "100 ms")

        await pilot.press("e", "tab", "x", "enter")
        await see(app, "Learning rate must be a number")
        await pilot.press("backspace", "1", "enter")
        await see(app, "l. rate        1")
        assert training.learner.settings.learning_rate == 1
        assert app.client.status.move_delay == 0.1

        await pilot.press("s", "n", "r", "y")
        await see(app, "RUNNING", "run-2.db")
        await pilot.press("s", "y")
        await see(app, "OFFLINE", "Not live · last view of game")
    assert training.ended.result(PATIENCE).path.name == "run-2.db"
    assert RUN.exists()


@piloted
async def test_a_run_that_ends_gives_way_to_its_recorded_episodes(bench):
    training = bench.train()
    app = Lab(bench.client(RUN))
    async with app.run_test(size=SMALL):
        await see(app, "Live game")
        training.stop()
        await see(app, "FILE", ", recorded")
        assert "Live" not in screen(app)


@piloted
@pytest.mark.guard
async def test_another_algorithm_gets_the_learning_rate_that_the_form_shows(bench, monkeypatch):
    class SlowerDQN(DQN):
        class Settings(DQN.Settings):
            learning_rate: float = 1e-5

    monkeypatch.setitem(ALGORITHMS, "dqn", SlowerDQN)
    training = bench.train()
    app = Lab(bench.client(RUN))
    async with app.run_test(size=SMALL) as pilot:
        await see(app, "RUNNING")
        await pilot.press("e", "enter", "down", "enter", "tab", "enter")
        await see(app, "dqn · run-2.db")
    assert training.learner.settings.learning_rate == 0.002


@piloted
@pytest.mark.guard
async def test_text_from_an_env_or_a_run_is_shown_as_text(bench):
    def make():
        return Errands(picture=HOSTILE)

    make.__name__ = HOSTILE
    training = bench.train(make)
    app = Lab(bench.client(RUN))
    async with app.run_test(size=LARGE, notifications=True):
        await see(app, f"<{SHOWN}> · ppo", f"│ {SHOWN}")
        training.stop()
        await see(app, "FILE")
        training.ended.result(PATIENCE)
        with closing(sqlite3.connect(RUN)) as connection, connection:
            record = "INSERT INTO highscore_events VALUES (NULL, 999999, 9, ?)"
            connection.execute(record, ["[/]\x07"])
        app.client.notices.append(f"oh {HOSTILE}")
        await see(app, r"[/]\x07", f"oh {SHOWN}")
        assert not {"\x1b", "\x07"} & set(screen(app))


def test_an_envs_colours_become_one_highlight():
    text = rendering("S\x1b[41mF\x1b[0mH\r\n\x1b[8;5mG\x1b[m\x9b")
    assert text.plain == "SFH\nG\\x9b"
    assert [(text.plain[s.start : s.end], s.style) for s in text.spans] == [
        ("F", "reverse"),
        ("G", "reverse"),
    ]


@pytest.mark.parametrize("unit", [1e-3, 1, 1e6])
@piloted
async def test_the_timeline_draws_each_action_as_long_as_it_lasted(unit):
    timeline = Timeline()
    async with Showing(timeline).run_test(size=(40, 6)):
        timeline.extend([Step(a, d * unit, 0) for a, d in zip("aabc", [1, 6, 0, 4], strict=True)])
        timeline.redraw()
        cells = [s.style.bgcolor for s in timeline.render_line(1).crop(6) for _ in s.text]
        assert [len(list(run)) for _, run in groupby(cells)][:3] == [1, 6, 4]
        assert timeline.render_line(0).text.split() == ["a", "64%", "b", "0%", "c", "36%"]


@pytest.mark.parametrize(("size", "scale"), [(20, 2), (10, 4), (60, 1)])
@piloted
async def test_the_board_is_as_large_as_fits_and_keeps_the_head_in_view(size, scale):
    view, last = BoardView(), size**2 - 1
    async with Showing(view).run_test(size=(40, 20)):
        view.show(Board(size, [last, last - 1, last - 2], last - size))
        pixels = np.array(
            [
                [
                    (s.style.color if glyph in marks else s.style.bgcolor).get_truecolor()
                    for s in view.render_line(y)
                    for glyph in s.text
                ]
                for y in range(20)
                for marks in ("▀█", "█")
            ]
        )
    assert tuple(pixels[-scale, -scale]) == HEAD
    assert tuple(pixels[-2 * scale, -scale]) == FOOD


def test_the_moving_mean_is_pandas():
    values = np.random.default_rng(0).normal(size=250)
    expected = pd.Series(values).rolling(100, min_periods=1).mean()
    np.testing.assert_allclose(moving_mean(values), expected)
