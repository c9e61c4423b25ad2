"""Models as their owners wrote them, trained with the defaults and judged against a known answer.

python -m benchmarks.models [--seeds 0 1] [PROBLEM ...]
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from statistics import mean

import simpy

import sojourn
from examples.models import rules
from examples.models.desks import desks
from examples.models.emergency import emergency
from examples.models.products import products
from examples.models.repairs import repairs

TEST_SEED = 1002
PRODUCTS_OPTIMUM = 106.97  # the sum of the products' exact optima


def one_server(agents, seed, load=0.8, jobs=500):
    rng, env, waits = random.Random(seed), simpy.Environment(), []
    server = agents["server"].resource(env)

    def job(work, noise):
        arrived = env.now
        with server.request(work=work, noise=noise) as turn:
            yield turn
            waits.append(env.now - arrived)
            yield env.timeout(work)

    def arrivals():
        for _ in range(jobs):
            yield env.timeout(rng.expovariate(load))
            env.process(job(rng.expovariate(1), rng.random()))

    env.process(arrivals())
    env.run()
    return {"wait": mean(waits)}


def lowest(key):
    return lambda items, allowed: min(range(len(items)), key=lambda index: key(items[index]))


# The model, its measure, the rule to measure the gap from, and the decisions.
PROBLEMS = {
    "server": (one_server, "wait", lowest(lambda job: job["work"]), 300_000),
    "desks": (desks, "stay", rules.shorter_queue, 300_000),
    "products": (products, None, None, 3_000_000),
    "emergency": (emergency, "delay", rules.most_urgent_first, 300_000),
    "repairs": (repairs, "lost output", lowest(lambda m: m["work"] / m["output"]), 300_000),
}


def gaps(model, measure, rule, policy):
    if rule is None:
        policies, long = {"learned": policy, "usual": "usual"}, {"env_args": {"days": 1050}}
        result = sojourn.compare(model, policies, scenarios=5, warmup=50, seed=TEST_SEED, **long)
        costs = {name: -result.mean(name).mean for name in policies}
        return {name: cost / PRODUCTS_OPTIMUM - 1 for name, cost in costs.items()}
    policies = {"learned": policy, "usual": "usual", "rule": rule}
    result = sojourn.compare(model, policies, scenarios=100, measure=measure, seed=TEST_SEED)
    means = {name: result.mean(name).mean for name in policies}
    return {name: means[name] / means["rule"] - 1 for name in ("learned", "usual")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("problems", nargs="*", help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    for name in given.problems or PROBLEMS:
        model, measure, rule, decisions = PROBLEMS[name]
        for seed in given.seeds:
            with tempfile.TemporaryDirectory() as folder:
                began, out = time.process_time(), Path(folder, "run.db")
                run = sojourn.train(model, measure=measure, decisions=decisions, seed=seed, out=out)
                title = f"{name}, seed {seed}: {run.winner}, {time.process_time() - began:.0f} s"
                found = gaps(model, measure, rule, run.policy())
            print(title, *(f"{k} {gap:+.1%}" for k, gap in found.items()), sep="; ", flush=True)
