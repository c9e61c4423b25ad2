"""Run the named jobs, or all of the usual ones, each in a fresh process with one thread."""

import os
import platform
import subprocess
import sys
from importlib import metadata

USUAL = [
    "gae",
    "replay",
    "pendulum",
    "cartpole",
    "throughput",
    "run_file",
    "recording",
    "simpy_rate",
    "simpy_training",
    "startup",
    "cores",
]
ONE_THREAD = {
    **dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
LIBRARIES = "torch numpy numba gymnasium stable-baselines3 tianshou rlax jax cpprb minari rltools"

print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores")
print(", ".join(f"{name} {metadata.version(name)}" for name in LIBRARIES.split()))
for job in sys.argv[1:] or USUAL:
    print(f"\n## {job}", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{job}"]
    subprocess.run(command, env=os.environ | ONE_THREAD, check=True)
