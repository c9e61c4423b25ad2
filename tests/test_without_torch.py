"""All but images, encoders, memory and GPUs works where torch is not installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FROZEN = ROOT / "tests/store/formats"

# A module of this name comes first on the path, so that worker processes lack torch too.
NO_TORCH = """raise ModuleNotFoundError("No module named 'torch'", name="torch")"""


@pytest.fixture
def run_without_torch(tmp_path):
    (folder := tmp_path / "path").mkdir()
    (folder / "torch.py").write_text(NO_TORCH)
    path = os.pathsep.join([str(folder), str(ROOT), os.environ.get("PYTHONPATH", "")])

    def run(code):
        Path("script.py").write_text(code)
        command = [sys.executable, "-W", "ignore", "script.py"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)

    return run


@pytest.mark.guard
def test_every_learner_trains_resumes_and_exports(run_without_torch):
    run_without_torch("""
from pathlib import Path
import sojourn
from examples import port, shop
from sojourn.interop.onnx import export_onnx

WORKSHOP = "sojourn/Workshop-v0"
if __name__ == "__main__":
    for number, (env, options) in enumerate([
        (WORKSHOP, {"algo": "ppo", "workers": 1}),
        (WORKSHOP, {"algo": "ppo", "hidden": [512, 512], "epochs": 1}),
        (WORKSHOP, {"algo": "dqn", "init": lambda obs, mask: mask.argmax()}),
        (WORKSHOP, {"algo": "auto"}),
        ("Pendulum-v1", {"algo": "sac", "hidden": [8]}),
        (shop.shop, {"algo": "search", "horizon": 20}),
        (port.port, {}),
    ]):
        run = sojourn.train(env, decisions=1100, out=f"{number}.db", **options)
        options.pop("init", None)
        sojourn.train(env, decisions=1200, out=run.path, resume=True, **options)
        export_onnx(run.policy(role=run.roles[0] if run.roles else None), Path(f"{number}.onnx"))
    assert sojourn.fit(sojourn.open_run("0.db")).policy()([1, 0, 0, 0, 0]) in range(3)
""")


def test_stored_policies_act_without_numba_or_any_large_library(run_without_torch):
    """The tests of the store say which actions."""
    run_without_torch(f"""
import shutil, sys
from pathlib import Path
import sojourn

acted = 0
for path in Path({str(FROZEN)!r}).rglob("*.db"):
    run = sojourn.open_run(shutil.copy(path, f"{{path.stem}}.db"))
    for role in (run.roles or [None]) if run.algo else []:
        is_network_of_fit = run.algo in ("iql", "conservative-q")  # whose usual action is refitted
        policy = run.policy("latest" if is_network_of_fit else "chosen", role=role)
        policy.observation_space.seed(0)
        for sample in (False, True):
            action, _ = policy.step(policy.observation_space.sample(), sample=sample)
            assert action in policy.action_space
        acted += 1
assert acted == 15, acted
assert not {{"numba", "pandas", "scipy", "sklearn", "matplotlib"}} & set(sys.modules)
""")


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("mine.py").write_text("""
import gymnasium, numpy as np

def camera():
    env = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    return gymnasium.wrappers.TransformObservation(env, lambda _: space.low, space)
""")
    Path("encoder.py").write_text("import torch\nbuild = torch.nn.Identity")


@pytest.mark.usefixtures("no_torch")
@pytest.mark.parametrize("algo", ["ppo", "auto"])
@pytest.mark.parametrize(
    ("arguments", "need"),
    [
        (["mine.py:camera"], "an observation with images"),
        (["CartPole-v1", "--encoder", "encoder.py:build"], "your own encoder"),
        (["CartPole-v1", "--memory"], "training with memory"),
        (["CartPole-v1", "--device", "cuda"], "the device 'cuda'"),
    ],
)
def test_what_needs_it_gives_both_commands_and_leaves_no_file(cli, algo, arguments, need):
    error = cli("train", *arguments, "--algo", algo, "--out", "run.db").error
    assert f"{need} needs PyTorch" in error
    assert 'pip install ".[torch]"' in error
    assert "pip install torch --index-url https://download.pytorch.org/whl/cpu" in error
    assert not list(Path().glob("run.db*"))
