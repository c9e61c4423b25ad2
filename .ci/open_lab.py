"""Open the lab in a terminal, wait until it shows a training at work, and quit with its key."""

import os
import pty
import re
import signal
import sys

PATIENCE = 300  # seconds; the first training has to compile

signal.alarm(PATIENCE)
os.environ |= {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"}
lab, terminal = pty.fork()
if not lab:
    os.execv(sys.argv[1], ["sojourn", "lab", "sojourn/Workshop-v0", "--out", "lab.db"])


def read_until(pattern: bytes) -> None:
    shown = b""
    while not re.search(pattern, shown):
        try:
            shown += os.read(terminal, 65_536)
        except OSError:
            sys.exit(f"The lab ended before it showed {pattern!r}:\n{shown[-2000:].decode()}")


read_until(rb"[1-9][\d.,]*[kM]?/s")  # its speed
os.write(terminal, b"q")
read_until(b"Saved lab.db")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(lab, 0)[1]))
