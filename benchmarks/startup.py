"""CPU time of whole processes: `--help`, a stored policy's first action, and first calls with an
empty and a full kernel cache.
"""

import compileall
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import sojourn
from benchmarks.timing import report

SOJOURN = Path(sys.executable).with_name("sojourn")


def cpu_seconds(*command: object, **variables: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        list(map(str, command)), env=os.environ | variables, check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


compileall.compile_dir(sojourn.__path__[0], quiet=1)  # as pip does, but not for an editable install
ROUNDS = 15
RUN = Path(__file__).parents[1] / "tests/store/formats/defaults/2-candidates.db"
ACT = "import sojourn; sojourn.open_run('run.db').policy()({'candidates': [[1] * 6, [2] * 6]})"
GAE = "import numpy, sojourn; x = numpy.ones(9, 'f4'); sojourn.gae(x, x, x, x, gamma=1, lam=1)"
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    shutil.copy(RUN, "run.db")
    for job, command in [
        ("sojourn --help", [SOJOURN, "--help"]),
        ("a stored policy's first action", [sys.executable, "-c", ACT]),
    ]:
        rivals = command, [sys.executable, "-c", "import numpy"]
        pairs = [[cpu_seconds(*each) for each in rivals] for _ in range(ROUNDS)]
        ours, numpys = map(statistics.median, zip(*pairs, strict=True))
        report("start", {job: ours, "import numpy": numpys}, "ms", 1e3)
    for job, command in [
        ("import and call gae", [sys.executable, "-c", GAE]),
        ("sojourn train sojourn/Workshop-v0", [SOJOURN, "train", "sojourn/Workshop-v0"]),
        ("with --algo ppo", [SOJOURN, "train", "sojourn/Workshop-v0", "--algo", "ppo"]),
    ]:
        cache = tempfile.mkdtemp(dir=folder)
        first, later = (cpu_seconds(*command, NUMBA_CACHE_DIR=cache) for _ in range(2))
        print(f"{job}: {first:.1f} s the first time, {later:.1f} s after")
