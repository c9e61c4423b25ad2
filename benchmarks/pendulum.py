"""PPO against RLtools, which is C++, at that library's settings for Pendulum.

Each side steps a compiled env, and takes the same gradient steps on two hidden layers of 64.
Sojourn also checks and records every decision. RLtools comes as headers, which this compiles.
"""

import math
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numba
import numpy as np
import scipy_openblas32 as openblas
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv

import sojourn
from benchmarks.timing import report
from sojourn.policy.checkpoint import read_checkpoint

ROLLOUTS, ROLLOUT, BATCH, EPOCHS, GAMMA = 74, 4096, 256, 2, 0.9
EPISODE = 200
SCORED = 25  # the last rollouts, which span a whole number of episodes
SEEDS = range(9)


class Pendulums(VectorEnv):
    """The dynamics of Gymnasium's Pendulum-v1. All copies reach their time limit together."""

    single_observation_space = Box(-8, 8, (3,))
    single_action_space = Box(-2, 2, (1,))

    def __init__(self, count):
        self.num_envs, self.metadata = count, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self._none, self._all = np.zeros(count, bool), np.ones(count, bool)
        self._obs, self._reward = np.zeros((count, 3), np.float32), np.zeros(count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._angle = self.np_random.uniform(-np.pi, np.pi, self.num_envs)
        self._speed = self.np_random.uniform(-1, 1, self.num_envs)
        self._obs[:] = np.stack([np.cos(self._angle), np.sin(self._angle), self._speed], axis=1)
        self._steps = 0
        return self._obs, {}

    def step(self, actions):
        swing(self._angle, self._speed, actions, self._obs, self._reward)
        self._steps += 1
        if self._steps < EPISODE:
            return self._obs, self._reward, self._none, self._none, {}
        info = {"final_obs": self._obs.copy()}
        return self.reset()[0], self._reward, self._none, self._all, info


@numba.njit
def swing(angle, speed, torque, obs, reward):
    for i in range(len(angle)):
        from_upright = (angle[i] + math.pi) % math.tau - math.pi
        reward[i] = -(from_upright**2 + 0.1 * speed[i] ** 2 + 0.001 * torque[i, 0] ** 2)
        speed[i] = min(max(speed[i] + 0.05 * (15 * math.sin(angle[i]) + 3 * torque[i, 0]), -8), 8)
        angle[i] += 0.05 * speed[i]
        obs[i, 0], obs[i, 1], obs[i, 2] = math.cos(angle[i]), math.sin(angle[i]), speed[i]


def with_sojourn(envs, seed, rollouts=ROLLOUTS):
    """The CPU seconds, and the mean score of the last episodes."""
    settings = {"rollout": ROLLOUT, "minibatches": ROLLOUT // BATCH, "epochs": EPOCHS}
    settings |= {"gamma": GAMMA, "lam": 0.95, "entropy": 0, "learning_rate": 1e-3, "anneal": False}
    with tempfile.TemporaryDirectory() as folder:
        options = {"decisions": rollouts * ROLLOUT, "seed": seed, "out": Path(folder, "run.db")}
        start = time.process_time()
        run = sojourn.train(Pendulums(envs), keep="all", **options, **settings)
        seconds = time.process_time() - start
        steps = read_checkpoint(run.reader.checkpoint("latest").tensors)["optimizer.steps"]
        assert steps == rollouts * EPOCHS * ROLLOUT // BATCH, f"it took {steps} gradient steps"
        return seconds, run.episodes()["score"].tail(SCORED * ROLLOUT // EPISODE).mean()


def with_rltools(program, seed):
    printed = subprocess.run([program, str(seed)], check=True, capture_output=True).stdout
    return tuple(map(float, printed.split()))


def compile_rltools(compiler, envs, program):
    """With the flags that its own Python package uses."""
    headers = Path(find_spec("rltools").origin).parent / "external/rl_tools/include"
    numbers = {"ENVS": envs, "ROLLOUTS": ROLLOUTS, "ROLLOUT": ROLLOUT}
    numbers |= {"BATCH": BATCH, "EPOCHS": EPOCHS, "GAMMA": GAMMA, "SCORED": SCORED}
    flags = ["-std=c++17", "-O3", "-march=native", "-ffast-math", f"-I{headers}"]
    flags += [f"-DOUR_{name}={number}" for name, number in numbers.items()]
    flags += ["-DRL_TOOLS_BACKEND_ENABLE_OPENBLAS", f"-I{openblas.get_include_dir()}"]
    flags += [f"-Dcblas_{name}=scipy_cblas_{name}" for name in ("sgemm", "dgemm")]
    folder = openblas.get_lib_dir()
    flags += [f"-L{folder}", f"-Wl,-rpath,{folder}", f"-l{openblas.get_library()}"]
    source = Path(__file__).with_suffix(".cpp")
    subprocess.run([compiler, source, *flags, "-o", program], check=True)


def measure(compiler, envs):
    with tempfile.TemporaryDirectory() as folder:
        compile_rltools(compiler, envs, program := Path(folder, "pendulum"))
        with_sojourn(envs, 0, rollouts=4)  # imports and compiling are timed apart
        turns = [(with_sojourn(envs, seed), with_rltools(program, seed)) for seed in SEEDS]
    seconds, scores = {}, {}
    for name, runs in zip(["Sojourn", "RLtools"], zip(*turns, strict=True), strict=True):
        seconds[name], scores[name] = map(statistics.median, zip(*runs, strict=True))
    report(f"{envs} envs", seconds, "s")
    print("  scores in the last third:", ", ".join(f"{k} {v:.0f}" for k, v in scores.items()))


if __name__ == "__main__":
    if compiler := shutil.which(os.environ.get("CXX", "c++")):
        for envs in (64, 4):
            measure(compiler, envs)
    else:
        print("Skipped: RLtools needs a C++ compiler. Install g++ or clang++, or set CXX.")
