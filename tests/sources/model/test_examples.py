"""Each example is its plain original, but for a few marked lines."""

import ast
import difflib
import json
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import sojourn
from sojourn.sources.loading import load_object
from tests.support.learning import first_quick

FOLDER = Path(__file__).parents[3] / "examples/models"
MEASURES = {"emergency": "delay", "desks": "stay", "repairs": "lost output", "products": None}
SHORTER = {"desks": {"until": 40}, "repairs": {"hours": 300}, "products": {"days": 10}}


def example(name):
    return f"{FOLDER / name}.py:{name.removesuffix('_plain')}"


def model_of(name):
    found = load_object(example(name))
    return found if isinstance(found, sojourn.Model) else sojourn.Model(found)


@pytest.mark.parametrize("name", MEASURES)
def test_at_most_eight_lines_differ_each_is_marked_and_none_touches_a_private_name(name):
    plain, changed = ((FOLDER / f"{name}{end}.py").read_text() for end in ("_plain", ""))
    differences = difflib.ndiff(plain.splitlines(), changed.splitlines())
    new = [line[2:] for line in differences if line[0] == "+" and line[2:]]
    assert 0 < len(new) <= 8
    assert new == re.findall(r".*# Sojourn$", changed, re.MULTILINE)
    names = [node.attr for node in ast.walk(ast.parse(changed)) if isinstance(node, ast.Attribute)]
    assert [name for name in names if name.startswith("_")] == []


@pytest.mark.parametrize("name", MEASURES)
def test_usual_gives_exactly_the_originals_figures(name):
    original, arguments = load_object(example(f"{name}_plain")), SHORTER.get(name, {})
    for seed in range(4):
        expected = original(seed, **arguments)
        assert expected.items() <= model_of(name).run("usual", seed, **arguments).items()


def test_so_does_the_program_behind_a_pipe_and_an_abandoned_one_is_gone():
    alone = subprocess.check_output([sys.executable, FOLDER / "toll_program.py", "3"])
    assert model_of("toll").run("usual", 3) == json.loads(alone)["kpis"]
    sojourn.train(example("toll"), measure="max:profit", envs=2, decisions=200, **UNAIDED)
    commands = [" ".join(child.cmdline()) for child in psutil.Process().children() if alive(child)]
    assert [command for command in commands if "toll_program" in command] == []


UNAIDED = {"init": False, "against": False}


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("name", first_quick(["desks", "repairs"]))
def test_a_simulators_global_state_does_not_tie_results_to_the_workers(name):
    options = {"scenarios": 6, "measure": MEASURES[name], "env_args": SHORTER[name]}
    here, spread = (
        sojourn.compare(example(name), {"a": "usual", "b": "random"}, workers=n, **options).table
        for n in (0, 2)
    )
    assert here.equals(spread)


@pytest.mark.parametrize("name", first_quick(["desks", "repairs"]))
def test_nor_to_the_number_of_copies(name):
    options = {"measure": MEASURES[name], "env_args": SHORTER[name], "decisions": 600, **UNAIDED}
    one, many = (sojourn.train(example(name), envs=n, **options).episodes() for n in (1, 5))
    assert len(one) > 3
    assert one["score"].equals(many["score"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "decisions"), [("emergency", None), ("desks", 200_000), ("repairs", 50_000)]
)
def test_with_only_a_measure_training_beats_the_usual_rule(name, decisions):
    run = sojourn.train(example(name), measure=MEASURES[name], decisions=decisions)
    assert "the learned policy is ahead of usual" in run.verdict
