"""The two job shops, against published figures, brute force and the SimPy model."""

import itertools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import sojourn
from examples import shop as simpy_shop
from sojourn import SojournError
from sojourn.envs import shops
from sojourn.envs.shops.instances import TAILLARD, random_instance, read_instance, taillard
from sojourn.sources.factory import EnvFactory

STATIC, DYNAMIC = "sojourn/JobShop-v0", "sojourn/DynamicShop-v0"
SMALL = "3 2\n0 3 1 2\n1 4 0 0\n0 2 1 5\n"


def text_of(instance):
    pairs = np.stack([instance.routes, instance.times], axis=2).reshape(len(instance.times), -1)
    return "\n".join(" ".join(map(str, line)) for line in [instance.times.shape, *pairs])


@pytest.mark.parametrize(
    ("rule", "gap"),
    [(shops.shortest_time, 25.9), (shops.most_work_left, 19.2), (shops.most_operations_left, 20.5)],
)
@pytest.mark.guard
def test_the_rules_have_their_published_gaps_on_taillards_instances(rule, gap):
    gaps = [
        shops.schedule(STATIC, rule, instance=name).makespan / optimum - 1
        for name, (*_, optimum) in TAILLARD.items()
    ]
    assert round(100 * np.mean(gaps), 1) == gap


def test_a_random_schedule_is_feasible_and_its_rewards_are_costs():
    env, rng = gymnasium.make(STATIC, instance="ta03").unwrapped, np.random.default_rng(0)
    obs, terminated, rewards = env.reset()[0], False, []
    while not terminated:
        obs, reward, terminated, _, info = env.step(rng.integers(len(obs["candidates"])))
        rewards.append(reward)
    operations, (times, routes) = env.operations(), taillard("ta03")
    assert [[o.machine, o.end - o.start] for o in operations] == np.c_[
        routes.ravel(), times.ravel()
    ].tolist()
    for one, other in itertools.combinations(operations, 2):
        assert one.job != other.job or one.end <= other.start
        assert one.machine != other.machine or one.end <= other.start or other.end <= one.start
    assert info["kpis"]["makespan"] == -info["score"] == max(o.end for o in operations)
    assert max(rewards) <= 0
    assert times.sum(axis=1).max() <= sum(rewards) - info["score"] <= TAILLARD["ta03"][2]


@pytest.mark.parametrize("seed", range(4))
def test_some_choices_reach_the_optimum(seed):
    times, routes = instance = random_instance(3, 3, np.random.default_rng(seed))
    Path("shop.txt").write_text(text_of(instance))

    def shortest(placed, jobs, machines):
        """Over every order in which the operations can be placed."""
        found = [np.inf] if min(placed) < 3 else [max(jobs)]
        for job in (job for job in range(3) if placed[job] < 3):
            machine, (p, j, m) = routes[job, placed[job]], map(list, (placed, jobs, machines))
            j[job] = m[machine] = max(j[job], m[machine]) + times[job, placed[job]]
            p[job] += 1
            found.append(shortest(p, j, m))
        return min(found)

    env = gymnasium.make(STATIC, instance="shop.txt").unwrapped

    def best_after(actions):
        obs, info = env.reset()
        for action in actions:
            obs, *_, info = env.step(action)
        following = (best_after([*actions, row]) for row in range(len(obs["candidates"])))
        return -info["score"] if info else min(following)

    assert best_after([]) == shortest([0] * 3, [0] * 3, [0] * 3)


def test_the_vector_form_plays_as_the_single_one():
    factory = EnvFactory(STATIC, env_args={"jobs": 6, "machines": 4})
    assert factory.is_native_vector
    assert factory.native_difference() is None


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", [STATIC, DYNAMIC])
def test_gymnasium_accepts_them(name):
    env = gymnasium.make(name).unwrapped
    check_env(env)
    with pytest.raises(SojournError, match="the index of a candidate"):
        env.step(99)


def test_the_dynamic_shop_is_the_simpy_one():
    """One generator gives both the same jobs, so one rule must give the same tardiness."""
    env, costs, truncated = gymnasium.make(DYNAMIC, length=1500).unwrapped, [], False
    obs, now = env.reset(seed=3)[0], env._now  # the first job has just come
    while not truncated:
        obs, _, _, truncated, info = env.step(shops.apparent_tardiness_cost(obs))
        costs += [(now + start, now + end, cost) for start, end, cost in info["reward_events"]]
        now += info["duration"]

    from sojourn.sources.base import Window
    from sojourn.sources.simpy.simulation import _Replicator

    replicator = _Replicator(simpy_shop.shop(horizon=now))
    run = replicator.start(np.random.default_rng(3).spawn(1)[0], window=Window())
    while not run.over:
        asked = replicator.logs.flush()
        rows = zip(asked.stream, asked.obs["candidates"], strict=True)
        run.answer({stream: simpy_shop.atc({"candidates": each}) for stream, each in rows})
        run.advance()
    totals = run.totals()
    assert totals.plain_return == pytest.approx(sum(cost for *_, cost in costs))
    assert totals.kpis["tardiness"] == pytest.approx(info["kpis"]["tardiness"], rel=0.02)
    assert totals.plain_return < -100


def test_atc_turns_from_short_jobs_to_urgent_ones():
    def choice(due_in):
        rows = np.array([[2, 2, 1, 0, 0, due_in], [8, 8, 1, 0, 0, 5]], float)
        return shops.apparent_tardiness_cost({"candidates": rows}, k=1)

    # exp(-slack / 5) / 2 falls below 1 / 8 at a slack of 5 ln 4, which is 6.93.
    assert [choice(2 + 6.9), choice(2 + 7.0)] == [0, 1]
    with pytest.raises(SojournError, match="needs due dates"):
        sojourn.compare(STATIC, {"atc": shops.apparent_tardiness_cost}, scenarios=1)


@pytest.mark.parametrize(
    "text",
    [
        SMALL,
        "\ufeff" + SMALL.replace("\n", "\r\n").replace(" ", "\t"),
        "#+++\n# instance tiny\n\n" + SMALL.replace("\n", "  \n\n"),
        " +++\n instance tiny\n +++\n A 3x2 instance (Table 1)\n" + SMALL + " +++ EOF +++",
        "3 2\n1 3 2 2\n2 4 1 0\n1 2 2 5",
    ],
)
def test_a_file_reads_as_people_save_it(text):
    Path("shop.txt").write_bytes(text.encode())
    assert text_of(read_instance(Path("shop.txt"))) == SMALL.strip()
    assert shops.schedule(STATIC, shops.most_work_left, instance="shop.txt").makespan == 11


def test_a_collection_needs_a_name():
    Path("all.txt").write_text(f"2 instances\ninstance a\n{SMALL}+++\ninstance b\n1 1\n0 7\n")
    assert shops.schedule(STATIC, shops.shortest_time, instance="all.txt", name="b").makespan == 7
    with pytest.raises(SojournError, match="holds 2 instances; choose one"):
        gymnasium.make(STATIC, instance="all.txt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no line of"),
        (SMALL[:-4], "line 4: a job needs 2 pairs"),
        (SMALL[:-8], "announces 3 jobs, but lists 2"),
        (SMALL.replace("4", "-4"), "line 3: '-4' is no whole number"),
        (SMALL.replace("1 4", "7 4"), "line 3: there is no machine 7"),
        ("100000 100000", "1 to 200 jobs"),
    ],
)
def test_a_bad_file_is_refused(text, message):
    Path("shop.txt").write_text(text)
    with pytest.raises(SojournError, match=message):
        gymnasium.make(STATIC, instance="shop.txt")


def test_the_gantt_picture_has_a_bar_for_each_operation():
    schedule = shops.schedule(DYNAMIC, shops.earliest_due_date, length=200)
    (axes,) = schedule.gantt("shop.png").axes
    assert sum(len(bars.get_paths()) for bars in axes.collections) == len(schedule.operations)
    assert Path("shop.png").read_bytes().startswith(b"\x89PNG")


def in_taillards_form(name, heading=True):
    instance, (*seeds, best) = taillard(name), TAILLARD[name]
    times, machines = (
        "\n".join(" ".join(map(str, row)) for row in table)
        for table in (instance.times, instance.routes + 1)
    )
    if not heading:
        return f"15\t15\n{times}\n{machines}\n"
    return (
        "Nb of jobs, Nb of Machines, Time seed, Machine seed, Upper bound, Lower bound\n"
        f"  15  15 {seeds[0]} {seeds[1]} {best} 1005\nTimes\n{times}\nMachines\n{machines}\n"
    )


def test_taillards_own_form_is_read(tmp_path):
    path = tmp_path / "tai15_15.txt"
    for text, name in [
        (in_taillards_form("ta02"), None),
        (in_taillards_form("ta02", heading=False), None),
        (in_taillards_form("ta01") + in_taillards_form("ta02"), 2),
    ]:
        path.write_text(text)
        np.testing.assert_array_equal(read_instance(path, name), taillard("ta02"))
    with pytest.raises(SojournError, match="holds 2 instances; choose one, as name=1"):
        read_instance(path)
    path.write_text(in_taillards_form("ta01").rsplit("\n", 2)[0])
    with pytest.raises(SojournError, match="15 lines of times and 15 of machines, but it has 29"):
        read_instance(path)
