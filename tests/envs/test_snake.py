"""Snake against a plain Python game, and the vector env against Gymnasium's own."""

import math
from collections import Counter, deque

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import sojourn
from sojourn.core.errors import InputError

SNAKE, RUNS = "sojourn/Snake-v0", "sojourn/SnakeRuns-v0"
STRAIGHT, RIGHT, LEFT = range(3)
OBSERVATIONS = ["view", "features", "grid"]


class Reference:
    """The rules in complex numbers: y points down, so a right turn is a product with i."""

    def __init__(self, size):
        centre = complex(size // 2, size // 2)
        self.size, self.heading, self.moves = size, 1, 0
        self.body = deque([centre, centre - 1, centre - 2])
        self.food = None

    def target(self, turn):
        return self.body[0] + self.heading * (1, 1j, -1j)[turn]

    def inside(self, cell):
        return 0 <= cell.real < self.size and 0 <= cell.imag < self.size

    def free(self, cell):
        return self.inside(cell) and cell not in self.body

    def step(self, turn):
        if not self.free(cell := self.target(turn)):
            return -1, True, False
        self.heading, self.moves = cell - self.body[0], self.moves + 1
        self.body.appendleft(cell)
        if cell != self.food:
            self.body.pop()
        won = len(self.body) == self.size**2
        return int(cell == self.food), won, not won and self.moves >= 100 * len(self.body)

    def space_behind(self, turn):
        if not self.free(self.target(turn)):
            return [0, 0, 0, 0]
        region, edge = set(), [self.target(turn)]
        while edge:
            if (cell := edge.pop()) not in region and self.free(cell):
                region.add(cell)
                edge += [cell + 1j**k for k in range(4)]
        borders = [any(part + 1j**k in region for k in range(4)) for part in reversed(self.body)]
        share = math.ceil(100 * len(region) / (self.size**2 - len(self.body)))
        return [share, self.food in region, borders[0], len(region) > borders.index(True)]

    def view(self):
        head = self.body[0]
        around = [complex(ahead, right) for ahead in range(2, -3, -1) for right in range(-2, 3)]
        food = (self.food - head) / self.heading
        return [
            *(not self.free(head + offset * self.heading) for offset in around),
            *(food.real, food.imag, np.sign(food.real), np.sign(food.imag)),
            *(entry for turn in range(3) for entry in self.space_behind(turn)),
        ]

    def features(self):
        targets, food = [self.target(turn) for turn in range(3)], self.food - self.body[0]
        return [
            *(cell in self.body for cell in targets),
            *(not self.inside(cell) for cell in targets),
            *(self.heading == heading for heading in (-1, 1, -1j, 1j)),
            *(food.real / self.size, food.imag / self.size),
            *map(int, f"{min(len(self.body), 127):07b}"),
        ]

    def grid(self):
        image = np.zeros((self.size, self.size, 3))
        for index, cell in enumerate(self.body):
            age = 191 * index // (len(self.body) - 1)
            image[int(cell.imag), int(cell.real), :2] = 255 - age, 255 * (index == 0)
        image[int(self.food.imag), int(self.food.real), 2] = 255
        return image


def drawn(env):
    """The cells under each mark of the text rendering."""
    cells = {}
    for y, line in enumerate(env.render().splitlines()[:-1]):
        for x, mark in enumerate(line.split()):
            cells.setdefault(mark, set()).add(complex(x, y))
    return cells


def hungry_turn(game, rng):
    safe = [turn for turn in range(3) if game.free(game.target(turn))]
    if not safe or rng.random() < 0.003:
        return int(rng.integers(3))
    return min(safe, key=lambda turn: abs(game.target(turn) - game.food) + 2 * rng.random())


@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize(("size", "steps"), [(4, 200), (7, 500), (20, 150), (60, 12)])
def test_play_and_observations_match_the_reference(observation, size, steps):
    env = gymnasium.make(SNAKE, size=size, observation=observation, render_mode="ansi")
    rng, ended = np.random.default_rng(size), True
    for step in range(steps):
        if ended:
            obs, game = env.reset(seed=step)[0], Reference(size)
        cells = drawn(env)
        (game.food,) = cells["*"]
        assert (cells["@"], cells["o"]) == ({game.body[0]}, set(game.body) - {game.body[0]})
        assert obs in env.observation_space
        np.testing.assert_allclose(obs, np.array(getattr(game, observation)(), float), atol=1e-6)
        turn = hungry_turn(game, rng)
        obs, *outcome, info = env.step(turn)
        assert tuple(outcome) == game.step(turn)
        assert info == {"duration": 1, "score": len(game.body) - 3}
        ended = any(outcome[1:])


def play(env, seed, actions):
    env.reset(seed=seed)
    return [env.step(action) for action in actions]


def test_the_wall_kills():
    steps = play(gymnasium.make(SNAKE), 0, [STRAIGHT] * 10)
    assert [step[2] for step in steps] == [False] * 9 + [True]


def test_the_cell_that_the_tail_is_about_to_leave_kills():
    env = gymnasium.make(SNAKE, size=8)
    games = (play(env, seed, [STRAIGHT, RIGHT, RIGHT]) for seed in range(999))
    next(game for game in games if [step[1] for step in game] == [1, 0, 0])  # four, in a square
    assert env.step(RIGHT)[1:3] == (-1, True)


def test_a_game_is_truncated_after_100_moves_for_each_unit_of_length():
    steps = play(gymnasium.make(SNAKE), 0, [RIGHT] * 300)
    assert [step[2:4] for step in steps] == [(False, False)] * 299 + [(False, True)]


def circuit_turn(game):
    """Round a path through all cells of a board of 4."""
    arrows = [">>>v", "^v<<", "^>>v", "^<<<"]
    head = game.body[0]
    step = {">": 1, "<": -1, "v": 1j, "^": -1j}[arrows[int(head.imag)][int(head.real)]]
    return (1, 1j, -1j).index(step / game.heading)


def win(env, seed):
    env.reset(seed=seed)
    game, steps = Reference(4), []
    while not steps or not any(steps[-1][2:4]):
        (game.food,) = drawn(env)["*"]
        game.step(turn := circuit_turn(game))
        steps.append(env.step(turn))
    return steps


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_a_full_board_wins(observation):
    env = gymnasium.make(SNAKE, size=4, observation=observation, render_mode="ansi")
    obs, reward, terminated, truncated, info = win(env, 0)[-1]
    assert (reward, terminated, truncated, info["score"]) == (1, True, False, 13)
    assert obs in env.observation_space
    assert drawn(env).keys() == {"@", "o"}


def test_food_falls_evenly_on_the_free_cells():
    env = gymnasium.make(SNAKE, size=4, render_mode="ansi")
    counts = Counter(drawn(env)["*"].pop() for seed in range(1300) if env.reset(seed=seed))
    assert len(counts) == 13
    assert sum((count - 100) ** 2 / 100 for count in counts.values()) < 32.9  # chi², p = 0.001


@pytest.mark.parametrize("seed", range(6))
def test_a_run_is_single_moves_until_food_an_obstacle_or_its_length(seed):
    runs, single = (gymnasium.make(name, size=8) for name in (RUNS, SNAKE))
    rng, ended = np.random.default_rng(seed), False
    obs, _ = runs.reset(seed=seed)
    single.reset(seed=seed)
    while not ended:
        turn = rng.choice(np.flatnonzero(obs[29::4]).tolist() or [STRAIGHT])
        length = rng.integers(4)
        moves = [single.step(turn)]
        while len(moves) < 2**length and not any(moves[-1][1:4]) and not moves[-1][0][7]:
            moves.append(single.step(STRAIGHT))
        obs, *outcome, info = runs.step(3 * length + turn)
        assert (obs.tolist(), *outcome) == (moves[-1][0].tolist(), *moves[-1][1:4])
        assert info == {"duration": len(moves), "score": moves[-1][4]["score"]}
        ended = any(outcome[1:])


@pytest.mark.parametrize("name", [SNAKE, RUNS])
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_the_vector_env_equals_gymnasiums_over_single_ones(name, observation):
    options = {"size": 5, "observation": observation}
    native = gymnasium.make_vec(name, 4, **options)
    same_step = {"autoreset_mode": AutoresetMode.SAME_STEP}
    generic = gymnasium.make_vec(name, 4, "sync", vector_kwargs=same_step, **options)
    np.testing.assert_array_equal(native.reset(seed=3)[0], generic.reset(seed=3)[0])
    native.action_space.seed(0)
    endings = 0
    for _ in range(60):
        actions = native.action_space.sample()
        (*ours, info), (*theirs, expected) = native.step(actions), generic.step(actions)
        np.testing.assert_equal(ours, theirs)
        for row, ended in enumerate(ours[2] | ours[3]):
            ours, theirs = (i["final_info"] if ended else i for i in (info, expected))
            assert [ours[k][row] for k in ("duration", "score")] == [
                theirs[k][row] for k in ("duration", "score")
            ]
            if ended:
                endings += 1
                assert info["seed"][row] == expected["seed"][row]
                np.testing.assert_array_equal(info["final_obs"][row], expected["final_obs"][row])
    assert endings > 10


def test_any_game_of_a_vector_env_replays_from_its_seed_and_actions():
    games, single = gymnasium.make_vec(SNAKE, 1, size=5), gymnasium.make(SNAKE, size=5)
    seeds, actions = [games.reset()[1]["seed"][0]], []
    for action in np.random.default_rng(0).integers(3, size=200):
        actions.append(action)
        if "final_obs" in (info := games.step([action])[4]):
            replayed = play(single, int(seeds[-1]), actions)[-1]
            np.testing.assert_array_equal(replayed[0], info["final_obs"][0])
            seeds, actions = [*seeds, info["seed"][0]], []
    assert len(set(seeds)) == len(seeds) > 10


@pytest.mark.parametrize("name", [SNAKE, RUNS])
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_a_recorded_game_is_redrawn_as_it_was_played(name, observation):
    env = gymnasium.make(name, size=6, observation=observation).unwrapped
    guide = gymnasium.make(name, size=6)
    obs, view, ended = env.reset(seed=4)[0], guide.reset(seed=4)[0], False
    rng, rows, boards, moves = np.random.default_rng(1), [], {0: env.games.board(0)}, 0
    while not ended:
        turn = rng.choice(np.flatnonzero(view[29::4]).tolist() or [STRAIGHT])
        action = turn + 3 * rng.integers(env.action_space.n // 3)
        view = guide.step(action)[0]
        next_obs, reward, terminated, truncated, info = env.step(action)
        rows.append((obs, action, reward, next_obs, terminated, info["duration"]))
        obs, ended, moves = next_obs, terminated or truncated, moves + int(info["duration"])
        boards[moves] = env.games.board(0)
    names = "obs", "action", "reward", "next_obs", "terminated", "duration"
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    track = env.games.retrace(sojourn.Transitions(**columns))
    assert info["score"] >= 2
    assert {moves: track.board_after(moves) for moves in boards} == boards


@pytest.mark.parametrize("name", [SNAKE, RUNS])
def test_gymnasiums_checker_and_ours_pass(name, cli):
    check_env(gymnasium.make(name).unwrapped)
    assert cli("check", name).code == 0


def test_the_picture_shows_head_and_food_where_the_text_does():
    text, picture = (gymnasium.make(SNAKE, render_mode=mode) for mode in ("ansi", "rgb_array"))
    text.reset(seed=5), picture.reset(seed=5)
    image = picture.render()
    assert (image.shape, image.dtype) == ((320, 320, 3), np.uint8)
    colours = {
        mark: {tuple(image[int(c.imag) * 16 + 8, int(c.real) * 16 + 8]) for c in cells}
        for mark, cells in drawn(text).items()
    }
    assert len(colours["."]) == 1
    assert len(set.union(*colours.values())) == sum(map(len, colours.values()))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"size": 3}, "size must be a whole number, 4 or more"),
        ({"size": 61}, "size must be 60 at most"),
        ({"observation": "grd"}, "did you mean 'grid'"),
        ({"runs": []}, "runs must be a list"),
        ({"runs": [1, 0]}, "a run must be a whole number"),
    ],
)
def test_bad_options_are_named(options, complaint):
    with pytest.raises(InputError, match=complaint):
        gymnasium.make(RUNS, **options)


@pytest.mark.parametrize("actions", [[0, 3], [-1, 0], [0], [0.5, 1], [[0], [1]]])
def test_bad_actions_are_refused(actions):
    games = gymnasium.make_vec(SNAKE, 2)
    with pytest.raises(InputError, match="reset"):
        games.step([0, 0])
    games.reset(seed=0)
    with pytest.raises(InputError, match="one action from 0 to 2"):
        games.step(actions)


@pytest.mark.slow
def test_default_training_reaches_a_mean_of_100():
    run = sojourn.train(SNAKE, algo="ppo", decisions=3_000_000, keep="none")
    assert run.episodes()["score"].tail(100).mean() >= 100
