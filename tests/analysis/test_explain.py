import ast
import json
import runpy
from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import sojourn
from examples import dispatch
from examples.nim import Nim
from sojourn import SojournError
from sojourn.sources.simpy import Simulation
from tests.support.compared import corner, guessing
from tests.support.envs import SPACES, AnySpaces, Bandit
from tests.support.games import perfect_nim
from tests.support.problems import WORKSHOP

WORKSHOP_TREE = """\
if wear 3 is true: service
otherwise: short job (if not allowed: service)
"""


def saved(explanation):
    """The rule from its file, which must stand alone."""
    explanation.save("rule.py")
    nodes = ast.walk(ast.parse(Path("rule.py").read_bytes()))
    assert not any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    return runpy.run_path("rule.py")["rule"]


def test_the_tree_for_the_workshops_best_policy_is_its_optimal_rule():
    optimum = WORKSHOP.optimum()
    result = sojourn.explain(
        lambda obs, mask: optimum[obs.argmax()], "sojourn/Workshop-v0", scenarios=20
    )
    assert str(result).startswith(WORKSHOP_TREE)
    assert WORKSHOP.actions_of(saved(result)) == WORKSHOP.actions_of(result.rule) == optimum
    assert (result.leaves, result.loss, result.agreement) == (2, (0, 0, 0), 1)
    assert result.losses_by_size[1].low > 0
    assert result.main_features == {"wear 3": pytest.approx(1, abs=0.001)}


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_tree_for_a_policy_trained_on_the_workshop_is_its_optimal_rule(algo):
    result = sojourn.explain(sojourn.train("sojourn/Workshop-v0", algo=algo))
    assert (result.leaves, WORKSHOP.actions_of(saved(result))) == (2, WORKSHOP.optimum())


def test_the_cuts_the_importances_and_the_map_are_those_of_a_known_rule():
    env = guessing(corner, feature_names=["$a", "b", "$c$"], action_names=["no", "yes"])
    result = sojourn.explain(corner, env, scenarios=60)
    points = np.random.default_rng(0).random((2000, 3))
    assert result.leaves == 3
    assert np.mean([result.rule(obs) == corner(obs) for obs in points]) > 0.985
    # Gini impurity falls from 15/32 to 3/16 at the first cut, and to 0 at the second.
    assert result.importance == pytest.approx({"$a": 0.6, "$c$": 0.4, "b": 0}, abs=0.04)

    (axes,) = result.plot().axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("$a", "$c$")
    legend, (mesh,) = axes.get_legend(), axes.collections
    assert [text.get_text() for text in legend.get_texts()] == ["no", "yes"]
    edges = mesh.get_coordinates()
    x, y = np.moveaxis(edges[1:, 1:] + edges[:-1, :-1], 2, 0) / 2
    is_yes = (mesh.get_array()[..., :3] == legend.get_patches()[1].get_facecolor()[:3]).all(axis=2)
    is_clear = (abs(x - 0.5) > 0.03) & (abs(y - 0.25) > 0.03)
    assert (is_yes == (x > 0.5) & (y > 0.25))[is_clear].all()


def test_a_choice_that_the_mask_forces_makes_no_feature_important():
    result = sojourn.explain(dispatch.nearest_first, dispatch.dispatch, scenarios=2)
    assert str(result).startswith("always: take offer 1 (if not allowed: wait)\n")
    assert set(result.importance.values()) == {0}
    result.save("report.html")
    assert "Nothing that it sees accounts for its choices" in Path("report.html").read_text("utf-8")


def test_choices_that_make_no_difference_in_the_simulator_get_no_leaves():
    def fussy(obs, mask):
        return 2 if obs[0] > 0.5 else int(obs[1] * 6) % 2

    def pay(obs, action):
        return (action == 2) == (obs[0] > 0.5)

    env = partial(Bandit, Box(0, 1, (2,)), Discrete(3), lambda rng: rng.random(2, np.float32), pay)
    result = sojourn.explain(fussy, env, scenarios=40)
    assert (result.leaves, result.loss.mean) == (2, pytest.approx(0, abs=0.03))
    assert result.agreement == pytest.approx(0.75, abs=0.06)


def test_a_tree_that_falls_short_says_so_and_compare_confirms_its_loss():
    def stripes(obs, mask=None):
        return int(obs[0] * 12) % 2

    env = guessing(stripes)
    result = sojourn.explain(stripes, env, scenarios=60, max_leaves=2, seed=5)
    again = sojourn.compare(env, {"a": stripes, "b": saved(result)}, scenarios=60, seed=5)
    assert result.loss == again.difference("a", "b")
    assert result.loss != result.losses_by_size[result.leaves]  # which other scenarios gave
    assert (result.leaves <= 2, result.loss.low > 0.2) == (True, True)
    assert "falls short of the policy" in str(result)
    assert "no tree of up to 2 leaves" in str(result)


def test_a_match_that_could_be_luck_is_said_to_be_unsure():
    def pay(obs, action):
        return 1 + 100 * action * (obs[0] - 0.5)

    env = partial(Bandit, Box(0, 1, (2,)), Discrete(2), lambda rng: rng.random(2, np.float32), pay)
    result = sojourn.explain(lambda obs, mask: obs[1] > 0.5, env, scenarios=10, tolerance=0.001)
    assert (result.leaves, "may fall short" in result.headline) == (1, True)
    assert f"the loss may be as much as {result.loss.high:.3g}" in str(result)
    assert "not clearly better than random" in str(result)


class Ledge(gymnasium.Env):
    """Walking straight (0) pays, but at a gust it is wise to lean (1), or one slips off the ledge.

    Whoever has slipped earns nothing until they climb back (2). It sees the wind, and whether
    it has slipped.
    """

    observation_space, action_space = Box(0, 1, (3,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.has_slipped, self.steps = False, 0
        return self.observe(), {}

    def step(self, action):
        reward, self.steps = float(not self.has_slipped), self.steps + 1
        is_gust = self.wind[0] + self.wind[1] > 1.7
        self.has_slipped = action != 2 if self.has_slipped else action != is_gust
        return self.observe(), reward, False, self.steps == 100, {}

    def observe(self):
        self.wind = self.np_random.random(2, np.float32)
        return np.float32([*self.wind, self.has_slipped])


def test_a_tree_learns_what_to_do_in_states_that_only_trees_get_into():
    def sure_footed(obs, mask):
        return 2 if obs[2] else int(obs[0] + obs[1] > 1.7)

    result = sojourn.explain(sure_footed, Ledge, scenarios=16, tolerance=0.15)
    assert result.importance["obs[2]"] == 0  # the policy itself never slips
    assert (result.leaves, result.rule([0, 0, 1]), result.rule([0, 0, 0])) == (2, 2, 0)


@pytest.mark.parametrize("kind", [name for name in SPACES if "image" not in name])
def test_the_saved_rule_suits_any_spaces(kind):
    observations, actions = deepcopy(SPACES[kind])
    actions.seed(0)
    few = [actions.sample() for _ in range(2)]
    flat = partial(gymnasium.spaces.flatten, actions)

    class Paying(AnySpaces):
        def step(self, action):
            gap = np.abs(flat(action).astype(float) - flat(policy(self.obs, None))).sum()
            obs, _, *rest = super().step(action)
            return obs, -float(gap), *rest

    def policy(obs, mask):
        return few[int(gymnasium.spaces.flatten(observations, obs)[-1] > 0)]

    env = partial(Paying, observations, actions)
    result = sojourn.explain(policy, env, scenarios=4, max_leaves=2)
    again = sojourn.compare(env, {"saved": saved(result), "random": "random"}, scenarios=4)
    assert again.mean("saved") == result.comparison.mean("the tree")
    assert result.loss.mean <= -0.05 * again.mean("random").mean
    assert result.plot().axes


def test_in_a_game_trees_are_judged_against_an_opponent():
    with pytest.raises(SojournError, match="--opponent random"):
        sojourn.explain(perfect_nim, Nim, scenarios=8)
    rule = saved(sojourn.explain(perfect_nim, Nim, scenarios=30, opponent=perfect_nim))
    scores = sojourn.compare(Nim, {"a": perfect_nim, "tree": rule}, opponent=perfect_nim)
    assert scores.difference("a", "tree") == (0, 0, 0)
    assert rule({"stones": 7, "action_mask": [1, 1, 1]}) == 2
    assert rule({"stones": 7, "action_mask": [0, 1, 0]}) == 1  # with no mask given, it is this one


def test_a_tree_cannot_win_by_leaving_the_kpi_unrecorded():
    def build(sim, agents, rng):
        def server():
            for _ in range(20):
                size = rng.random()
                if (yield agents[0].decide([size])):
                    agents.record("wait", size)
                yield sim.timeout(1)
            agents[0].end()

        sim.process(server())

    model = Simulation(build, Box(0, 1, (1,)), Discrete(2), 20)
    result = sojourn.explain(lambda obs, mask: obs[0] < 0.3, model, scenarios=16, measure="wait")
    assert (result.leaves, result.rule([0.2]), result.rule([0.4])) == (2, 1, 0)
    assert result.losses_by_size[2].mean == pytest.approx(0, abs=0.01)


def test_no_name_becomes_code_in_the_saved_rule():
    attacks = [
        "\n    raise SystemExit",
        "\r1/0",
        "'''\"\"\"\\",
        "\0\x0c\u2028\ud800",
        "coding: hex",
    ]
    plain = sojourn.explain(corner, guessing(corner), scenarios=30)
    name = "".join(attacks)
    env = guessing(corner, feature_names=[name] * 3, action_names=[name, name + "<script>"])
    env.__qualname__ = env.__name__ = name
    named = sojourn.explain(corner, env, scenarios=30)
    assert saved(named)([1, 1, 1]) == 1
    assert ast.dump(ast.parse(Path("rule.py").read_bytes())) == ast.dump(ast.parse(plain.source))
    assert all(line.isprintable() for line in str(named).split("\n"))


@pytest.mark.slow
def test_the_fleets_tree_is_reported_with_its_loss_whatever_the_workers():
    explain = partial(sojourn.explain, dispatch.best_fare_a_minute, dispatch.dispatch)
    here, there = (explain(scenarios=20, max_leaves=8, workers=count) for count in (0, 2))
    assert (here.source, here.loss) == (there.source, there.loss)
    assert f"a loss of {here.loss}" in str(here)
    rules = {"policy": dispatch.best_fare_a_minute, "tree": saved(here)}
    again = sojourn.compare(dispatch.dispatch, rules, scenarios=20)
    assert here.loss == again.difference("policy", "tree")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_leaves": 33}, "32 at most"),
        ({"tolerance": 2}, "tolerance must be"),
        ({"env": None}, "needs an env"),
        ({"policy": Ledge, "env": corner}, "the policy comes first"),
        ({"measure": "scroe"}, "did you mean 'score'"),
        ({"policy": lambda obs, mask: 1 / 0}, "in scenario 0, raised ZeroDivisionError"),
        ({"env": partial(AnySpaces, Box(0, 1, (80, 80)), Discrete(2))}, "6,400 numbers"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(SojournError, match=message):
        sojourn.explain(**{"policy": corner, "env": Ledge, "scenarios": 2} | arguments)


def test_the_command_writes_a_rule_that_compare_takes_and_replaces_no_other_code(cli):
    Path("mine.py").write_text(mine := "def careful(obs, mask): return 2 * (obs.argmax() > 2)")
    command = "explain", "mine.py:careful", "--env", "sojourn/Workshop-v0", "--scenarios", 8
    assert "was not written by explain" in cli(*command, "--out", "mine.py").error
    assert Path("mine.py").read_text() == mine
    assert "must end in .py" in cli(*command, "--out", "run.db").error
    shown = cli(*command, "--out", "tree.py", "--out", "map.png").out
    assert shown.startswith(WORKSHOP_TREE)
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    data = json.loads(cli(*command, "--out", "tree.py", "--json").out)
    assert (data["leaves"], data["source"] in Path("tree.py").read_text()) == (2, True)
    compared = cli("compare", "sojourn/Workshop-v0", "mine.py:careful", "tree.py:rule").out
    assert "have the same discounted return in every scenario" in compared


def test_a_run_is_explained_on_its_own_env(cli):
    sojourn.train("sojourn/Workshop-v0", decisions=300, horizon=20, gamma=0.9, out="run.db")
    data = json.loads(cli("explain", "run.db", "--scenarios", 4, "--json").out)["comparison"]
    evaluated = sojourn.evaluate("run.db", episodes=4)
    assert data["means"]["the policy"]["discounted_return"]["mean"] == pytest.approx(
        evaluated.discounted_return.mean
    )
