"""`agent.resource` against `simpy.Resource`."""

from statistics import mean

import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn

END = 40
times = st.integers(0, 8)
# When each comes, its work, its patience, and when it is interrupted. Whole times make many ties.
customers = st.lists(st.tuples(times, times, st.none() | times, st.none() | times), max_size=14)


def play(env, desk, customers):
    log, waits = [], {}

    def customer(number, work, patience):
        waits[number] = env.now, END
        try:
            with desk.request() as turn:
                try:
                    yield turn if patience is None else turn | env.timeout(patience)
                finally:
                    log.append((number, env.now, turn.triggered, len(desk.queue), desk.count))
                if turn.triggered:
                    yield env.timeout(work)
        except simpy.Interrupt:
            log.append((number, env.now, "interrupted"))

    def visit(number, comes, work, patience, interrupted):
        yield env.timeout(comes)
        process = env.process(customer(number, work, patience))
        if interrupted is not None:
            yield env.timeout(interrupted)
            if process.is_alive:
                process.interrupt()

    for number, each in enumerate(customers):
        env.process(visit(number, *each))
    env.run(until=END)
    return log[:], {number: since for number, (since, _) in waits.items()}


@settings(max_examples=300)
@given(customers, st.integers(1, 3))
def test_under_usual_it_is_a_simpy_resource_and_its_waits_are_right(customers, capacity):
    plain, seen = simpy.Environment(), []
    log, since = play(plain, simpy.Resource(plain, capacity), customers)

    def model(agents, seed):
        env = simpy.Environment()
        desk = agents["desk"].resource(env, capacity)
        assert isinstance(desk, simpy.Resource)
        seen.extend(play(env, desk, customers)[0])

    kpis = sojourn.Model(model).run("usual")
    assert seen == log
    until = {number: time for number, time, *_ in reversed(log)}
    if since:
        waits = [until.get(number, END) - since[number] for number in since]
        assert kpis["desk wait"] == pytest.approx(mean(waits))
        assert kpis["desk queue"] == pytest.approx(sum(waits) / END)


def shift(agents, seed, order):
    """Five jobs at once, and a second place from time 2 until time 3."""
    env = simpy.Environment()
    desk = agents["desk"].resource(env)

    def job(work):
        with desk.request(work=work) as turn:
            yield turn
            order.append((env.now, work))
            yield env.timeout(work)

    def roster():
        for delay, capacity in [(2, 2), (1, 1)]:
            yield env.timeout(delay)
            desk.set_capacity(capacity)

    for process in (*map(job, (4, 9, 3, 2, 8)), roster()):
        env.process(process)
    env.run(until=8)


def test_the_policy_orders_the_queue_as_the_capacity_changes_and_unfinished_waits_count():
    order, seen = [], []

    def shortest(jobs, allowed):
        seen.append(jobs)
        return min(range(len(jobs)), key=lambda index: jobs[index]["work"])

    kpis = sojourn.Model(shift).run(shortest, order=order)
    assert order == [(0, 4), (2, 2), (4, 3), (7, 8)]
    assert seen[0] == [{"work": work, "waited": 2} for work in (9, 3, 2, 8)]
    assert kpis == pytest.approx({"desk wait": 21 / 5, "desk queue": 21 / 8, "desk utilisation": 1})


def test_it_keeps_the_same_accounts_in_a_simulation():
    def build(sim, agents, rng):
        desk = agents["desk"].resource(sim)

        def job(work):
            with desk.request(work=work) as turn:
                yield turn
                yield sim.timeout(work * agents["pace"].ask({}, among=[1, 2], usual=1))
                agents.reward(1)

        for work in (3, 2, 4, 1):
            sim.process(job(work))

    result = sojourn.compare(sojourn.Simulation(build, horizon=6), {"a": "usual"}, scenarios=1)
    assert (result.mean("a", "desk wait").mean, result.mean("a", "score").mean) == (14 / 4, 2)


def served(env, desk, jobs):
    order = []

    def job(number, comes, work, priority):
        yield env.timeout(comes + number / 100)
        with desk.request(priority=priority) as turn:
            yield turn
            order.append((number, env.now))
            yield env.timeout(work + 0.5)

    for number, each in enumerate(jobs):
        env.process(job(number, *each))
    env.run()
    return order


@pytest.mark.parametrize("usual", ["priority", lambda each: (each["priority"], -each["waited"])])
@given(st.lists(st.tuples(times, times, st.integers(-1, 2)), max_size=14), st.integers(1, 3))
def test_with_a_usual_order_it_is_a_simpy_priority_resource(usual, jobs, capacity):
    plain, seen = simpy.Environment(), []

    def model(agents, seed):
        env = simpy.Environment()
        seen.extend(served(env, agents["desk"].resource(env, capacity, usual=usual), jobs))

    sojourn.Model(model).run("usual")
    assert seen == served(plain, simpy.PriorityResource(plain, capacity), jobs)


@pytest.mark.parametrize(
    ("usual", "features", "told"),
    [
        (None, {"priority": 1}, r'write resource\(..., usual="priority"\)'),
        ("priority", {"priority": 1, "preempt": True}, "does not preempt"),
        ("urgancy", {"urgency": 1}, "did you mean 'urgency'"),
        (3, {}, "a feature's name, or a function"),
    ],
)
def test_a_request_that_todays_order_would_ignore_is_refused(usual, features, told):
    def model(agents, seed):
        agents["desk"].resource(simpy.Environment(), usual=usual).request(**features)

    with pytest.raises(sojourn.SojournError, match=told):
        sojourn.Model(model).run("usual")
