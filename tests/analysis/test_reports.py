"""The reports, in a real browser."""

import math
import random
from functools import partial
from pathlib import Path

import pytest
from gymnasium.spaces import Box, Discrete
from matplotlib.colors import to_hex

import sojourn
from examples import port
from sojourn import SojournError
from sojourn.sources.simpy import Simulation
from tests.support.browser import DESKTOP, PHONE, chromium
from tests.support.compared import FAST, SLOW, TEAM, corner, guessing, mm1
from tests.support.envs import Bandit, Scripted

MARKUP = "<script>alert(1)</script>\"'><img src=x onerror=alert(1)>{{ 7 * 7 }}&amp;"


@pytest.fixture(scope="module")
def show():
    with chromium() as show:
        yield show


def test_the_verdict_comes_first_and_the_page_agrees_with_the_result(show):
    result = sojourn.compare(mm1(100), {"slow": SLOW, "fast": FAST}, scenarios=20, measure="wait")
    result.save("report.html")
    page = show("report.html")
    assert page.inner_text("h1") == "fast is ahead"
    assert result.verdict in page.inner_text(".verdict")
    assert "better in 20 of the 20 scenarios" in page.inner_text(".verdict")
    parts = ".verdict", "#figures", "#differences", "#timeline", "#method"
    tops = [page.locator(part).bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    cells = [cell.splitlines() for cell in page.locator("tr.decisive td").all_inner_texts()]
    slow, fast = (result.mean(name, "wait") for name in ("slow", "fast"))
    assert cells == [[str(slow)], [str(fast), f"{1 - fast.mean / slow.mean:.1%} lower"]]
    assert "return" not in page.inner_text("#figures")
    row = page.locator("#differences .row").first
    assert row.inner_text().split() == f"fast {result.difference('fast', 'slow')} better".split()
    dot, zero = (row.locator(mark).bounding_box()["x"] for mark in ("circle", ".zero"))
    assert dot < zero
    assert page.locator(".legend span").all_inner_texts() == ["slow", "fast"]


def test_a_block_of_the_timeline_is_as_wide_as_its_action_is_long(show):
    env = partial(Scripted, {"duration": 1}, {"duration": 3}, {"duration": 4, "truncated": True})
    sojourn.compare(env, {"a": SLOW}, scenarios=2).save("report.html")
    blocks = show("report.html").locator(".lane rect").all()
    widths = [block.evaluate("block => block.getBBox().width") for block in blocks]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 3, 4])


def test_the_rows_of_the_timeline_are_named_by_role(show):
    sojourn.compare(port.port, {"rules": port.rules}, scenarios=2).save("report.html")
    page = show("report.html")
    roles = page.locator("#timeline figure small").all_inner_texts()
    firsts = page.locator(".lane rect:first-child title").all_text_contents()
    assert roles == [title.partition(":")[0] for title in firsts]
    assert set(roles) == {"crane", "truck"}


def named(name):
    def build(sim, agents, rng):
        def process():
            while True:
                action = yield agents[0].decide([luck := rng.random()])
                agents.record(name, luck)
                agents.record("never a number", math.nan)
                yield sim.timeout(1)
                agents.reward(action == (luck > 0.5))

        sim.process(process())

    names = {"feature_names": [name], "action_names": [name, "plain"]}
    return Simulation(build, Box(0, 1, (1,)), Discrete(2), 10, **names)


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_names_stay_text_and_long_ones_fit(show, width):
    name = MARKUP + "W" * 80
    policies = {name: SLOW, "b\u202e\ud800": FAST, **{f"random {i}": "random" for i in range(6)}}
    sojourn.compare(named(name), policies, scenarios=4).save("report.html")
    page = show("report.html", width)
    for part in ("#figures tbody", "#differences h2", ".legend", "#timeline figcaption"):
        assert name in page.locator(part).first.inner_text()
    assert r"b\u202e\ud800" in page.inner_text("#differences")
    assert "never a number is not finite in 4 of 4 scenarios" in page.inner_text("aside")


def ward(agents, seed, demand=1.0):
    rng = random.Random(seed)
    for hour in range(12):
        hurries = agents["nurse"].ask({"hour": hour}, among=[0, 1], usual=0)
        wait = demand * rng.expovariate(1 + hurries)
        agents.record(MARKUP, wait, by={MARKUP: [MARKUP, "plain"][hour % 2], "hour": hour})
        agents.record("served", wait < 1)


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
@pytest.mark.guard
def test_a_managers_report_has_its_parts_and_their_words_stay_text(show, width):
    def hurry(features, allowed=None):
        return 1

    goals = {"measure": MARKUP, "at_least": {"served": 0.75}, "vary": {"demand": [1, 2]}}
    result = sojourn.compare(ward, {"hurry": hurry, "usual": "usual"}, **goals)
    rule = sojourn.explain(hurry, ward, measure=MARKUP, scenarios=5)
    result.save(
        "report.html", title=MARKUP, units={MARKUP: MARKUP, "served": "%"}, explanation=rule
    )
    page = show("report.html", width)
    for part in (".subject", "#figures td", "#spread", ".breakdown", "#what-ifs"):
        assert MARKUP in page.locator(part).first.inner_text()
    assert page.locator("#limits .status").all_inner_texts() == ["broken", "kept"]
    assert "served at least 75%" in page.inner_text("#limits")
    assert f"{100 * result.mean('hurry', 'served').mean:.1f} ±" in page.inner_text("#limits")
    assert page.inner_text("#differences h2") == "The difference from today's rule"
    assert page.locator("#what-ifs tbody th small").all_inner_texts() == [
        "hurry is ahead",
        "No policy keeps the limits",
    ]
    assert "not shown to hold with demand = 2." in page.inner_text(".verdict")
    assert page.locator(".lines polyline").count() == 2
    assert "1" in page.inner_text("#rule .tree")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    with pytest.raises(SojournError, match="did you mean 'served'"):
        result.save("report.html", units={"servd": "%"})


def controls():
    return Bandit(Box(0, 1, (1,)), Box(-1, 1, (2,)), lambda rng: [0], lambda obs, action: action[0])


@pytest.mark.parametrize(
    ("env", "policies", "scenarios", "headline"),
    [
        (TEAM, {"a": SLOW, "b": SLOW}, 3, "No clear winner between a and b"),
        (TEAM, {"a": SLOW, "b": FAST}, 1, "No clear winner between a and b"),
        (partial(Scripted, {"duration": 0, "terminated": True}), {"a": SLOW}, 2, "How a does"),
        (controls, {"a": "random", "b": lambda *_: [1, 0]}, 9, "b is ahead"),
    ],
)
@pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")
@pytest.mark.guard
def test_odd_results_still_make_a_sound_page(show, env, policies, scenarios, headline):
    sojourn.compare(env, policies, scenarios=scenarios).save("report.html")
    page = show("report.html", PHONE)
    assert page.inner_text("h1") == headline
    assert "nan" not in page.inner_text("main").split()


def test_a_wrong_name_is_refused_before_any_work_and_nothing_is_lost(cli):
    Path("run.db").write_text("precious")
    assert "must end in .html" in cli("compare", "no such env", "random", "--out", "run.db").error
    with pytest.raises(SojournError, match=r"must end in \.html"):
        sojourn.compare(TEAM, {"a": SLOW}, scenarios=1).save("run.db")
    assert Path("run.db").read_text() == "precious"
    for _ in range(2):
        command = "compare", "sojourn/Workshop-v0", "random", "--scenarios", 2
        assert "Wrote new/a.html" in cli(*command, "--out", "new/a.html").out


@pytest.mark.guard
def test_an_explanation_shows_its_verdict_its_tree_and_code_that_runs(show):
    env = guessing(corner, feature_names=["age", "size", "load"], action_names=["wait", "go"])
    result = sojourn.explain(corner, env, scenarios=30)
    result.save("report.html")
    page = show("report.html")
    assert page.inner_text("h1") == "A tree of 3 leaves does about as well as the policy"
    assert result.verdict in page.inner_text(".verdict")
    parts = ".verdict", "#tree", "#figures", "#importance", "#map", "#timeline", "#method"
    tops = [page.locator(part).bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    assert page.locator(".tree p").all_inner_texts() == str(result).splitlines()[:3]
    page.click("summary")
    assert page.inner_text("pre") == result.source
    assert page.locator("#importance .label").all_inner_texts() == ["age", "load"]
    age, load = (bar.bounding_box()["width"] for bar in page.locator("#importance rect").all())
    assert age / load == pytest.approx(result.importance["age"] / result.importance["load"], 0.01)
    assert page.locator("#map img").evaluate("image => image.naturalWidth") > 500
    _, go = result.plot().axes[0].get_legend().get_patches()
    key = page.locator(".legend span", has_text="go").locator("i")
    assert key.get_attribute("style") == f"background: {to_hex(go.get_facecolor())}"


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_an_explanation_too(show):
    name = MARKUP + "W" * 80
    sojourn.explain(lambda obs, mask: obs[0] > 0.5, named(name), scenarios=4).save("report.html")
    page = show("report.html", PHONE)
    page.click("summary")
    for part in (".tree", "pre", "#figures", "#importance", ".legend"):
        assert name in page.inner_text(part)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
