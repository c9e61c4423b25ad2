"""Print pip constraints that hold each library to its floor in pyproject.toml."""

import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent
TOOL_EXTRAS = ("dev", "docs", "test")


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower()


def floor_of(requirement: str) -> str:
    if floor := re.search(r">=\s*([\w.]+)", requirement):
        return floor[1]
    sys.exit(f"pyproject.toml gives no floor for {requirement}")


project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
tools = [requirement for extra in TOOL_EXTRAS for requirement in extras.pop(extra)]
libraries = project["dependencies"] + [r for extra in extras.values() for r in extra]

# The tools stay as in constraints.txt. So does torch, whose other releases take gigabytes.
kept = {"torch", *map(name_of, tools)}
for line in (ROOT / "constraints.txt").read_text().splitlines():
    if name_of(line) in kept:
        print(line)
for requirement in libraries:
    if name_of(requirement) != "torch":
        print(f"{name_of(requirement)}=={floor_of(requirement)}")
