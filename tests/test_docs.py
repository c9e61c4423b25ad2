"""The manual's examples run, and it covers every command, option and setting."""

import importlib
import pkgutil
import re
import shlex
import shutil
import subprocess
from itertools import product
from pathlib import Path

import pytest
import typer

import sojourn
from sojourn.cli import app
from sojourn.learn.algorithms import online_algorithms
from sojourn.training.options import OPTIONS, SB3_NAMES
from tests.support.interface import MODULES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = ROOT / "docs/api.md"
MANUAL = "\n".join(page.read_text() for page in PAGES if page != REFERENCE)

# A block is run unless this comment, with its reason, stands on the line above.
BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


# The manual's budgets take minutes.
SMALLER = {
    "--decisions 300000": "--decisions 3000",
    "decisions=300_000": "decisions=10_000",
    "--scenarios 20": "--scenarios 6",
    "scenarios=20": "scenarios=6",
    "learned=ward.db": "learned=ward.db --scenarios 6",
}


def examples(text):
    blocks = BLOCK.findall(text)
    return [(kind, code) for skip, kind, code in blocks if not skip and kind in ("python", "sh")]


def run_examples(page, text, cli):
    shutil.copytree(ROOT / "examples", "examples")
    names, left_out = {"__name__": "example"}, []
    for kind, code in examples(text):
        if kind == "python":
            exec(compile(code, str(page), "exec"), names)
            continue
        for line in re.split(r"\n(?=\S)", code.replace("\\\n", " ").strip()):
            program, *arguments = shlex.split(line, comments=True)
            assert program in ("sojourn", "sqlite3"), f"mark this block as not run: {line}"
            if program == "sojourn":
                result = cli(*arguments)
                assert result.code == 0, f"{line}\n{result.err}"
            elif shutil.which("sqlite3"):
                assert subprocess.run([program, *arguments], capture_output=True, check=True).stdout
            else:
                left_out.append(line)
    if left_out:
        pytest.skip(f"the rest ran, but these need the sqlite3 shell: {left_out}")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, cli, monkeypatch):
    monkeypatch.setattr("sojourn.training.config.DEFAULT_DECISIONS", 3000)
    run_examples(page, re.sub("|".join(SMALLER), lambda m: SMALLER[m[0]], page.read_text()), cli)


@pytest.mark.slow
def test_the_tutorial_beats_todays_rule_within_its_limits_at_its_real_budget(cli):
    page = ROOT / "docs/tutorial.md"
    run_examples(page, page.read_text(), cli)
    run = sojourn.open_run("ward.db")
    assert "the learned policy is ahead of usual" in run.verdict
    assert "Who is seen next" in Path("report.html").read_text()

    model, policies = "examples/models/emergency.py:emergency", {"usual": "usual", "learned": run}
    fresh = sojourn.compare(model, policies, scenarios=400, seed=77)
    assert fresh.mean("learned").mean < 0.8 * fresh.mean("usual").mean
    assert fresh.mean("learned", "p90:wait").mean < 240
    assert fresh.mean("learned", "longest wait").mean < 480


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


def test_every_command_and_option_is_documented():
    commands = typer.main.get_command(app).commands
    words = {f"sojourn {name}" for name in commands}
    words |= {o for c in commands.values() for p in c.params for o in p.opts if o.startswith("--")}
    assert [word for word in words if not re.search(rf"{word}(?![\w-])", MANUAL)] == []


def test_every_public_name_and_setting_is_documented():
    settings = [name for kind in online_algorithms().values() for name in kind.Settings.names()]
    assert [name for name in settings if f"`{name}`" not in MANUAL] == []
    assert [name for name in sojourn.__all__ if not re.search(rf"[`.]{name}\b", MANUAL)] == []


def test_the_reference_has_every_public_name():
    shown = set(re.findall(r"^::: (\S+)", REFERENCE.read_text(), re.MULTILINE))
    modules, objects = map(importlib.import_module, MODULES), list(map(pkgutil.resolve_name, shown))
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    others = [pkgutil.resolve_name(name) for name in public - shown]  # as a second name for one
    assert [each for each in others if not any(each is known for known in objects)] == []


def test_the_reference_lists_only_members_that_exist():
    """MkDocs passes over one that does not without a word."""
    lists = re.findall(r"^::: (\S+)\n.+\n +members: \[(.+)\]", REFERENCE.read_text(), re.MULTILINE)
    assert len(lists) == REFERENCE.read_text().count(" members:") > 0
    for path, members in lists:
        kind = pkgutil.resolve_name(path)
        assert set(members.split(", ")) <= {*dir(kind), *kind.__annotations__}, path


def test_the_table_of_sb3s_names_is_the_one_that_errors_suggest_from():
    table = (ROOT / "docs/sb3.md").read_text().split("| SB3's keyword |")[1].split("\n\n")[0]
    rows = [row.split("|")[1:3] for row in table.splitlines()[2:]]
    pairs = {pair for row in rows for pair in product(*(re.findall(r"`(\w+)`", c) for c in row))}
    assert pairs == {(theirs, ours) for theirs in SB3_NAMES for ours in SB3_NAMES[theirs]}
    settings = {name for kind in online_algorithms().values() for name in kind.Settings.names()}
    assert {ours for _, ours in pairs} <= {*settings, *OPTIONS}
