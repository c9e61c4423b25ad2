"""Real `dask scheduler` and `dask worker` processes, on loopback only."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """Its processes work in a folder of their own, so they cannot see the user's files."""

    def __init__(self, folder, *options):
        self.folder, self.options, self.processes = Path(folder), options, []
        record = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", record)
        while not (record.exists() and record.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(record.read_text())["address"]

    def add_worker(self, **variables):
        return self._start("worker", self.address, "--no-nanny", "--nthreads", "1", **variables)

    def stop_workers(self):
        while len(self.processes) > 1:
            self.processes[-1].kill()
            self.processes.pop().wait()

    def close(self):
        self.stop_workers()
        self.scheduler.kill()
        self.scheduler.wait()

    def _start(self, *arguments, **variables):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, *self.options]
        environment = os.environ | variables
        process = subprocess.Popen(
            command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL
        )
        self.processes.append(process)
        return process
