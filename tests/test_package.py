import ast
import os
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import sojourn


def test_importing_loads_nothing_heavy_and_registers_the_envs():
    code = """
import sys, sojourn, sojourn.cli
assert not {"torch", "numba", "pandas", "textual"} & set(sys.modules)
import gymnasium
gymnasium.make("sojourn/Workshop-v0")
sojourn.gae, sojourn.Replay, sojourn.open_run, sojourn.evaluate
assert not {"torch", "pandas", "textual"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_loading_training_leaves_the_callers_generator_and_scikit_learn_alone():
    code = """
import random, sys, sojourn
before = random.getstate()
sojourn.train, sojourn.compare
assert random.getstate() == before
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_all_that_is_imported_is_declared():
    root = Path(__file__).parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {re.split(r"[^\w.-]", line)[0] for group in groups for line in group}
    imported = set()
    for path in (root / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [x.name for x in node.names]
                imported |= {name.partition(".")[0] for name in names}
    imported -= {"sojourn", "grpc", "mlagents_envs"}  # Unity's are installed by hand
    owners = metadata.packages_distributions()
    for module in imported - sys.stdlib_module_names:
        assert {name.lower().replace("_", "-") for name in owners[module]} & declared, module


def test_every_public_name_loads_and_has_a_docstring():
    docstrings = {name: getattr(sojourn, name).__doc__ for name in sojourn.__all__}
    # A dataclass or named tuple without one is given its signature instead.
    assert [name for name, doc in docstrings.items() if not doc or doc.startswith(f"{name}(")] == []


def test_text_that_the_locale_lacks_is_spelled_out():
    Path("log.csv").write_text("who,when,did,got\na,1,Zoë,1\na,2,Bo,2\n", encoding="utf-8")
    options = ["--episode=who", "--date=when", "--action=did", "--reward=got"]
    command = [sys.executable, "-m", "sojourn", "validate", "log.csv", *options]
    shown = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"(Bo, Zo\xeb)" in shown
