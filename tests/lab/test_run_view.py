"""History from a run file, and a client's rule for piecing it together."""

import sqlite3
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn
from sojourn.core.errors import InputError
from sojourn.lab.client import History
from sojourn.lab.frame_queue import FrameQueue
from sojourn.lab.protocol import Cursor, Frame, Page
from sojourn.lab.run_view import RunView, label_of
from sojourn.store.header import Header
from sojourn.store.history import SCORES
from sojourn.store.writer import whole_or_nothing
from tests.support.lab import rows

RUN = Path("run.db")


def write_scores(scores):
    space = gymnasium.spaces.Discrete(2)
    with whole_or_nothing(RUN, Header.new(space, space, env="x", gamma=1.0)) as writer:
        for score in scores:
            writer.add_summary(score, 1)
    return RunView(RUN)


def edit(sql):
    with closing(sqlite3.connect(RUN)) as connection, connection:
        connection.execute(sql)


def test_a_long_history_comes_in_pages_of_5000_with_every_digit():
    scores = (np.random.default_rng(0).normal(size=11_000) * 1e-7).tolist()
    view, cursor, pages = write_scores(scores), Cursor(), []
    while cursor != view.end():
        pages.append(view.page(cursor, view.end()))
        cursor = pages[-1].until
    assert [len(page.scores) for page in pages] == [5000, 5000, 1000]
    assert [row for page in pages for row in page.scores] == list(enumerate(scores, 1))


@pytest.mark.parametrize(("count", "step"), [(0, 1), (2000, 1), (2001, 2), (9001, 5)])
def test_snake_labs_histories_are_thinned_evenly_to_2000_and_keep_the_last(count, step):
    view = write_scores(range(count))
    epochs = [epoch for epoch, _ in view.thinned(SCORES, view.end())]
    assert epochs == list(range(count, 0, -step))[::-1]
    assert len(epochs) <= 2000


def test_numbers_that_json_lacks_are_left_out():
    view = write_scores([1, 2, 3])
    edit("UPDATE episodes SET score = 1e999 WHERE id = 2")
    edit("INSERT INTO avg_loss VALUES (1, 1, NULL), (2, 3, 0.5)")
    page = view.page(Cursor(), view.end())
    assert (page.scores, page.losses) == ([(1, 1), (3, 3)], [(3, 0.5)])


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("aab"), st.integers(0, 4), st.integers(0, 6))))
def test_any_order_of_pages_leaves_no_gap_and_no_repeat(pages):
    history = History("a")
    for run, after, until in pages:
        scores = [(epoch, float(run == "a")) for epoch in range(after + 1, until + 1)]
        history.add(Page(run, Cursor(after), Cursor(until), scores, [], []))
    assert list(history.scores.x) == list(range(1, history.cursor.scores + 1))
    assert all(history.scores.y)


class Photographer(gymnasium.Wrapper):
    """Keeps the last board of each game."""

    def __init__(self, env, boards):
        super().__init__(env)
        self.boards = boards

    def step(self, action):
        result = self.env.step(action)
        if any(result[2:4]):
            self.boards.append(self.unwrapped.games.board(0))
        return result


@pytest.mark.parametrize("env", ["sojourn/Snake-v0", "sojourn/SnakeRuns-v0"])
def test_every_replay_ends_on_the_board_that_its_game_ended_on(env):
    boards = []

    def make(size):
        return Photographer(gymnasium.make(env, size=size), boards)

    sojourn.train(make, decisions=200, envs=1, against=False, out=RUN, env_args={"size": 5})
    edit(f"""UPDATE run SET value = '"{env}"' WHERE key = 'env'""")
    view = RunView(RUN)
    episodes = [view.episode(number + 1) for number in range(len(boards))]
    assert [episode.track.board_after(10**6) for episode in episodes] == boards
    assert max(episode.score for episode in episodes) > 0


def test_a_file_that_only_claims_to_be_snake_gets_a_timeline_and_no_board():
    sojourn.train("sojourn/Workshop-v0", decisions=300, envs=1, out=RUN)
    edit("""UPDATE run SET value = '"sojourn/Snake-v0"' WHERE key = 'env'""")
    episode = RunView(RUN).episode(1)
    assert episode.track is None
    ((duration,),) = rows(RUN, "SELECT duration FROM games WHERE id = 1")
    assert sum(step.duration for step in episode.steps) == pytest.approx(duration)


def test_an_episode_that_was_not_kept_says_so():
    with pytest.raises(InputError, match="episode 2 were not kept"):
        write_scores([1, 2]).episode(2)


def test_a_burst_of_frames_is_shown_in_its_own_time_and_never_falls_behind():
    frame_queue, frames = FrameQueue(), [Frame(game, 0, [], seconds=2) for game in range(5)]
    frame_queue.load(frames[:3], now=10)
    assert [list(frame_queue.due(now)) for now in (10, 11.9, 12)] == [frames[:1], [], frames[1:2]]
    frame_queue.load(frames[3:], now=13)
    assert (list(frame_queue.due(13)), frame_queue.next_at, frame_queue.ends_at) == (
        frames[2:4],
        15,
        17,
    )


def test_any_action_has_a_short_label():
    action = {"a": np.array([0.256, -1], np.float32), "b": (np.int64(3), np.array([True]))}
    assert label_of(action, None, None, is_snake=False) == "0.26 -1 3 1"
    assert len(label_of(np.ones(999) / 3, None, None, is_snake=False)) == 24
