import subprocess
import sys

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


def test_every_public_name_loads_and_has_a_docstring():
    assert all(getattr(sojourn, name).__doc__ for name in sojourn.__all__)
