"""What each heuristic of a learner is worth: the gaps to the optimum with it switched off.

python -m benchmarks.ablations ALGO [HEURISTIC ...] [--seeds 0 1] [--decisions N] [--problems ...]
"""

import argparse
import math
import statistics
import tempfile
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import sojourn
from benchmarks import models
from benchmarks.suite.__main__ import gap_after_training
from examples.port import port
from sojourn.learn.ppo import PPO
from sojourn.learn.search import _Defaults
from tests.support import criss_cross, lost_sales
from tests.support.port import best_rate, rate_of

DECISIONS = 400_000


def replacing(target, value):
    return partial(patch, f"sojourn.{target}", value)


def search_defaults(**changes):
    return replacing("learn.search._defaults_for", lambda _: _Defaults(**changes))


SWITCHES = {
    "ppo": {
        "adaptive lam": partial(patch.object, PPO, "_lam_for", lambda *_: 0.95),
        "fewer epochs": partial(patch.object, PPO, "_default_epochs", lambda _: 6),
    },
    "search": {
        "amounts": replacing("learn.search.is_amount", lambda *_: False),
        "loosening": search_defaults(loosens=False),
        "growing trials": search_defaults(trials=(1, 1.001)),
        "rescaling": replacing("training.by_scenarios._SETTLED", 0),
    },
    "nac": {"repeats": replacing("policy.joint._REPEAT_CHANCE", 0)},
    "linear": {"restarts": replacing("learn.linear._RESTARTS", 0)},
    "auto": {
        "patience": replacing("training.doubling._MOST_STALLS", 1),
        "ties": replacing("training.portfolio._are_tied", lambda *_: False),
        "faithfulness": replacing("training.warm_start._MOST_ERROR", math.inf),
        "sign test": replacing("scenarios.racing._FEWEST_WINS", math.inf),
    },
}


def built_in(env, arguments, cost, optimum, decisions, **options):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        options |= {"keep": "none", "against": False, "out": Path(folder, "run.db")}
        run = sojourn.train(f"sojourn/{env}-v0", env_args=arguments, decisions=decisions, **options)
        return cost(run.policy().actor.greedy, **arguments) / optimum - 1, None


def on_a_model(name, decisions, **options):
    model, measure, rule, _ = models.PROBLEMS[name]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        options |= {"measure": measure, "out": Path(folder, "run.db")}
        run = sojourn.train(model, decisions=decisions, **options)
        return models.gaps(model, measure, rule, run.policy())["learned"], None


def in_the_port(decisions, **options):
    with tempfile.TemporaryDirectory() as folder:
        run = sojourn.train(port, decisions=decisions, out=Path(folder, "run.db"), **options)
        return 1 - rate_of(run.policy(role="crane"), run.policy(role="truck")) / best_rate(), None


def named(name):
    if name == "port":
        return in_the_port
    return partial(on_a_model if name in models.PROBLEMS else gap_after_training, name)


def crossing(regime):
    arguments, optimum = {"regime": regime}, criss_cross.OPTIMA[regime]
    return partial(built_in, "CrissCross", arguments, criss_cross.policy_cost, optimum)


SALES = {"penalty": 9, "lead_time": 2}
PROBLEMS = {
    **{name: named(name) for name in ("routing", "perishable-1", "staffing")},
    "BM": crossing("BM"),
    "BH": crossing("BH"),
    "sales": partial(built_in, "LostSales", SALES, lost_sales.policy_cost, lost_sales.OPTIMA[9, 2]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("algo", choices=SWITCHES)
    parser.add_argument("heuristics", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--decisions", type=int, default=DECISIONS, help="0 for no budget")
    parser.add_argument("--problems", nargs="+", default=[], help="of the suite, models, or port")
    given = parser.parse_args()
    problems = {name: named(name) for name in given.problems} or PROBLEMS
    for name in given.heuristics or ["nothing", *SWITCHES[given.algo]]:
        with SWITCHES[given.algo].get(name, ExitStack)():
            gaps = {
                problem: [
                    gap(given.decisions or None, algo=given.algo, seed=seed)[0]
                    for seed in given.seeds
                ]
                for problem, gap in problems.items()
            }
        logs = [math.log(max(gap, 0.001)) for own in gaps.values() for gap in own]
        each = (f"{k} {' '.join(f'{gap:.1%}' for gap in own)}" for k, own in gaps.items())
        print(f"without {name}: {math.exp(statistics.mean(logs)):.1%}", *each, sep="; ", flush=True)
