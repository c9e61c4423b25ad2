"""A model that runs in another process, and asks over a pipe. toll_program.py is that process."""

import json
import sys
from pathlib import Path
from subprocess import PIPE, Popen

PROGRAM = [sys.executable, "-S", Path(__file__).with_name("toll_program.py")]


def toll(agents, seed):
    message = {"time": 0}
    agents.clock = lambda: message["time"]
    with Popen([*PROGRAM, str(seed), "--ask"], stdin=PIPE, stdout=PIPE, text=True) as program:
        try:
            while "kpis" not in (message := json.loads(program.stdout.readline())):
                features, usual = message["features"], message["usual"]
                answer = agents["gate"].ask(features, among=["admit", "refuse"], usual=usual)
                print(json.dumps(answer), file=program.stdin, flush=True)
        finally:  # also when a replication is abandoned
            program.kill()
    return message["kpis"]
