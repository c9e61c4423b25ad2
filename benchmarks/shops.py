"""Dispatching with algo="auto" and no other setting, against the classic rules.

python -m benchmarks.shops            # both problems, five seeds
python -m benchmarks.shops dynamic --seeds 0 1
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import sojourn
from examples import shop
from sojourn.envs import shops
from sojourn.envs.shops.features import STATIC as STATIC_FEATURES
from sojourn.envs.shops.instances import TAILLARD
from sojourn.scenarios.intervals import estimate_mean

STATIC = "sojourn/JobShop-v0"
SAMPLES = 128
ATC_PARAMETERS = 1, 2, 3, 5, 8
HORIZONS = {5: 50_000, 12: 10_000}  # by the number of machines
TUNING_SEED, TEST_SEED = 1001, 1002


def trained(env, decisions, seed):
    began = time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.db")
        run = sojourn.train(env, against=False, decisions=decisions, seed=seed, out=out)
        seconds = time.process_time() - began
        return run.policy(), f"seed {seed}: {run.winner} won, {seconds:.0f} CPU s"


def shop_figures(policy, machines, scenarios, seed):
    """By scenario: the mean tardiness, and the late jobs in the shop on average."""
    env = partial(shop.shop, machines, horizon=HORIZONS[machines])
    table = sojourn.compare(env, {"policy": policy}, scenarios=scenarios, seed=seed).table
    return {
        "tardiness": table["tardiness"].to_numpy(),
        "late jobs": -table["reward_rate"].to_numpy(),
    }


def tuned_atc(machines, scenarios):
    def tardiness(k):
        rule = partial(shop.atc, k=k)
        return shop_figures(rule, machines, scenarios, TUNING_SEED)["tardiness"].mean()

    k = min(ATC_PARAMETERS, key=tardiness)
    print(f"On {machines} machines ATC is best with k = {k}", flush=True)
    return partial(shop.atc, k=k)


def in_percent(ours, theirs):
    """The paired difference, with its 95% interval."""
    return f"{estimate_mean(100 * (ours - theirs) / theirs.mean())}%"


def dynamic(seeds, decisions, scenarios):
    counts = dict.fromkeys(HORIZONS, scenarios)
    atc = {
        m: shop_figures(tuned_atc(m, max(n // 3, 1)), m, n, TEST_SEED) for m, n in counts.items()
    }
    print("ATC:", {(m, name): round(float(x.mean()), 2) for m in atc for name, x in atc[m].items()})
    results = []

    def report(title, figures):
        print(title)
        for machines, own in figures.items():
            gaps = (f"{name} {in_percent(own[name], atc[machines][name])}" for name in own)
            print(f"  {machines} machines, against ATC: {', '.join(gaps)}", flush=True)

    for seed in seeds:
        policy, title = trained(shop.shop, decisions, seed)
        results.append({m: shop_figures(policy, m, n, TEST_SEED) for m, n in counts.items()})
        report(title, results[-1])
    means = {m: {k: np.mean([r[m][k] for r in results], axis=0) for k in atc[m]} for m in atc}
    report("the mean over the seeds", means)


def best_sample(policy, instance):
    env, makespans = gymnasium.make_vec(STATIC, SAMPLES, instance=instance), np.zeros(SAMPLES)
    obs, _ = env.reset()
    while not makespans.all():
        obs, _, ended, _, info = env.step(policy.batch(obs, sample=True))
        if (first := ended & (makespans == 0)).any():
            makespans[first] = -info["final_info"]["score"][first]
    return makespans.min()


def mean_gap(makespan_of):
    return f"{np.mean([makespan_of(name) / best - 1 for name, (*_, best) in TAILLARD.items()]):.1%}"


def greedy(policy, instance):
    return shops.schedule(STATIC, policy, instance=instance).makespan


def static(seeds, decisions):
    for rule in (shops.shortest_time, shops.most_work_left, shops.most_operations_left):
        print(f"{rule.__name__}: {mean_gap(partial(greedy, rule))}")
    for seed in seeds:
        policy, title = trained(STATIC, decisions, seed)
        policy.seed(seed)
        gaps = [mean_gap(partial(way, policy)) for way in (greedy, best_sample)]
        print(f"{title}; greedy {gaps[0]}, best of {SAMPLES} {gaps[1]}", flush=True)
    time_by_size(policy)


def time_by_size(policy):
    for rows in (12, 500, 5000, 50_000):
        obs = {
            "candidates": np.random.default_rng(0).random((rows, len(STATIC_FEATURES))),
            "context": [0.5],
        }
        began, calls = time.process_time(), 200_000 // (rows + 200)
        for _ in range(calls):
            policy(obs)
        print(f"a choice among {rows:,}: {(time.process_time() - began) / calls * 1e6:,.0f} µs")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("problem", nargs="?", choices=["static", "dynamic"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--scenarios", type=int, default=12, help="of the dynamic shop")
    arguments = parser.parse_args()
    if arguments.problem != "dynamic":
        static(arguments.seeds, 500_000)
    if arguments.problem != "static":
        dynamic(arguments.seeds, 1_500_000, arguments.scenarios)


if __name__ == "__main__":
    main()
