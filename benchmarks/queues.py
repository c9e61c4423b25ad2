"""What `algo="auto"` learns on queues and inventory, with no other setting.

    python -m benchmarks.queues [--algo NAME] [--seeds 0 1] [GROUP ...]

Costs are exact, but for the re-entrant lines, whose final policy is simulated after a warm-up.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import sojourn
from examples.criss_cross import criss_cross as in_simpy
from tests.support import criss_cross, long_run, lost_sales

# A training stops within one step of all its copies, so this keeps it under a stated number.
MARGIN = 300


def crossing(regime, env="sojourn/CrissCross-v0", decisions=None):
    decisions = decisions or (5_000_000 if regime[1] == "H" else 3_000_000)
    cost = partial(criss_cross.policy_cost, regime=regime)
    return regime, env, {"regime": regime}, decisions, cost, criss_cross.OPTIMA[regime]


def line(stations):
    def cost(policy):
        lengths = {"steps": 40_000, "warmup": 10_000, "copies": 1024}
        mean, error = long_run.simulated_cost(env, policy, stations=stations, **lengths)
        print(f"  {mean:.3f} ± {1.96 * error:.3f}", flush=True)
        return mean

    env = "sojourn/ReentrantLine-v0"
    return f"{3 * stations} classes", env, {"stations": stations}, 20_000_000, cost, None


def inventory(penalty, lead_time):
    args = {"penalty": penalty, "lead_time": lead_time}
    cost, optimum = partial(lost_sales.policy_cost, **args), lost_sales.OPTIMA[penalty, lead_time]
    return f"p={penalty} L={lead_time}", "sojourn/LostSales-v0", args, 3_000_000, cost, optimum


GROUPS = {
    **{regime: [crossing(regime)] for regime in criss_cross.OPTIMA},
    "simpy": [crossing("BH", in_simpy, 3_000_000)],
    **{f"line{3 * stations}": [line(stations)] for stations in (2, 3, 4)},
    "sales": [inventory(*case) for case in lost_sales.OPTIMA],
}


def measure(name, env, args, decisions, cost_of, optimum, algo, seeds):
    costs, winners, seconds = [], [], 0.0
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            start, out = time.process_time(), Path(folder, "run.db")
            budget = {"decisions": decisions - MARGIN, "keep": "none", "against": False}
            run = sojourn.train(env, env_args=args, algo=algo, seed=seed, out=out, **budget)
            seconds += time.process_time() - start
            assert run.reader.totals().decisions <= decisions
            winners.append(run.winner or algo)
            costs.append(cost_of(run.policy().actor.greedy))
    figures = {"median": statistics.median(costs), "worst": max(costs)}
    summary = ", ".join(
        f"{label} {cost:.4f}" + (f" ({cost / optimum - 1:+.2%})" if optimum else "")
        for label, cost in figures.items()
    )
    each = ", ".join(f"{cost:.4f} by {who}" for cost, who in zip(costs, winners, strict=True))
    print(
        f"{name}, {decisions:,} decisions: {summary}; {each}; {seconds / len(seeds):.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
    parser.add_argument("--algo", default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    given = parser.parse_args()
    for group in given.groups or GROUPS:
        for case in GROUPS[group]:
            measure(*case, given.algo, given.seeds)
