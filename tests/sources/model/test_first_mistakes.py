"""What newcomers get wrong with a SimPy model of their own, and what they are told."""

import random
from pathlib import Path

import pytest
import simpy

import sojourn


def laundry(agents, seed, has_clock=True):
    rng, env, loads = random.Random(seed), simpy.Environment(), []
    if has_clock:
        agents.clock = lambda: env.now

    def work():
        while True:
            yield env.timeout(rng.expovariate(1))
            kg = rng.uniform(0, 200)
            agents["router"].ask({"kg": kg}, among=["small", "big"], usual="big")
            loads.append(agents["loader"].ask({"kg": kg}, between=(0, 200), usual=120))

    env.process(work())
    env.run(until=60)
    return {"time": 500 - sum(loads) / len(loads) + rng.random(), "cost": sum(loads)}


MINE = {"router": lambda seen, allowed: "small", "loader": lambda seen, _: 130 + seen["kg"] // 4}


def compare(**options):
    policies = {"usual": "usual", "mine": MINE}
    return sojourn.compare(laundry, policies, measure="time", scenarios=20, **options)


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        (lambda seen, allowed: seen["weight"], "raised KeyError: 'weight' at .*, line"),
        (lambda seen: "big", "raised TypeError"),
        (lambda seen, allowed: "huge", "failed: .*'huge'"),
    ],
)
def test_a_rules_error_comes_whole_through_simpy(rule, told):
    with pytest.raises(sojourn.SojournError, match=f"^'mine', in scenario 0, {told}"):
        sojourn.compare(laundry, {"mine": MINE | {"router": rule}}, measure="time")


def test_a_warm_up_is_not_claimed_for_what_the_model_returns():
    def is_told(result):
        return "the warm-up is not taken out of cost, time" in str(result)

    assert (is_told(compare(warmup=10)), is_told(compare())) == (True, False)


def test_check_says_whether_there_is_a_clock():
    shown = [str(sojourn.check(laundry, env_args={"has_clock": each})) for each in (True, False)]
    assert ["set agents.clock" in " ".join(each.split()) for each in shown] == [False, True]


def test_a_role_given_as_a_checkpoint_is_pointed_to_its_keyword():
    run = sojourn.train(laundry, measure="time", decisions=300, init=False, against=False)
    with pytest.raises(sojourn.SojournError, match=r"write policy\(role='router'\)"):
        run.policy("router")


def test_the_report_tells_of_side_effects_and_puts_amounts_in_bands():
    (result := compare()).save("report.html")
    page = " ".join(Path("report.html").read_text().split())
    rise = result.mean("mine", "cost").mean / result.mean("usual", "cost").mean - 1
    assert f"s rule: cost is {rise:.1%} higher." in page
    legend = page.split('class="legend"')[1].split("</p>")[0]
    assert (legend.count(" to 1"), "amount 120 to" in legend) == (3, True)
    assert "anything else" not in legend


def test_check_notices_a_seed_that_is_ignored():
    def stuck(agents, seed):
        return laundry(agents, 42)

    assert ["two seeds gave the same" in str(sojourn.check(m)) for m in (stuck, laundry)] == [1, 0]


def test_a_model_that_lacks_agents_is_told_so():
    with pytest.raises(sojourn.SojournError, match="first two arguments must be agents and seed"):
        sojourn.check(lambda seed: {"cost": 1})


def test_a_policy_that_picks_asks_for_a_list():
    def jobs(agents, seed):
        rng = random.Random(seed)
        return {"work": agents["desk"].pick([{"work": rng.random()} for _ in range(3)])["work"]}

    run = sojourn.train(jobs, measure="work", algo="ppo", decisions=100)
    with pytest.raises(sojourn.SojournError, match="give it a list"):
        run.policy()({"work": 1})


def test_a_returned_figure_is_not_shown_as_a_count_of_records():
    assert "records" not in str(compare())
