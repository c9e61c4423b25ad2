"""Instances of the static job shop: Taillard's, random ones like them, and files."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sojourn.core.errors import InputError, unknown_name
from sojourn.core.nested import Array

MAX_JOBS, MAX_MACHINES = 200, 50
_MAX_TIME = 10**9
_MAX_FILE_BYTES = 1 << 24
_MODULUS = 2**31 - 1

# From Taillard (1993): the seed of the times, that of the routes, and the optimal makespan.
TAILLARD = {
    "ta01": (840612802, 398197754, 1231),
    "ta02": (1314640371, 386720536, 1244),
    "ta03": (1227221349, 316176388, 1218),
    "ta04": (342269428, 1806358582, 1175),
    "ta05": (1603221416, 1501949241, 1224),
    "ta06": (1357584978, 1734077082, 1238),
    "ta07": (44531661, 1374316395, 1227),
    "ta08": (302545136, 2092186050, 1217),
    "ta09": (1153780144, 1393392374, 1274),
    "ta10": (73896786, 1544979948, 1241),
}


class Instance(NamedTuple):
    """Both have a row for each job, and a column for each of its operations in order."""

    times: Array
    routes: Array


def random_instance(jobs: int, machines: int, rng: np.random.Generator) -> Instance:
    """Distributed as Taillard's are: times from 1 to 99, and each machine once in a route."""
    routes = rng.random((jobs, machines)).argsort(axis=1)
    return Instance(rng.integers(1, 100, (jobs, machines)), routes)


def taillard(name: str) -> Instance:
    size = 15
    time_seed, route_seed, _ = TAILLARD[name]
    times = 1 + (99 * _lehmer_draws(time_seed, size * size)).astype(np.int64).reshape(size, size)
    routes = np.tile(np.arange(size), (size, 1))
    for (job, place), draw in np.ndenumerate(
        _lehmer_draws(route_seed, size * size).reshape(size, -1)
    ):
        other = place + int(draw * (size - place))
        routes[job, [place, other]] = routes[job, [other, place]]
    return Instance(times, routes)


def _lehmer_draws(seed: int, count: int) -> Array:
    return np.array(
        [seed * pow(16807, i + 1, _MODULUS) % _MODULUS / _MODULUS for i in range(count)]
    )


def find_instance(source: str | os.PathLike[str], name: str | None = None) -> Instance:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"instance must be a file, or ta01 to ta10, not {source!r}")
    return taillard(source) if source in TAILLARD else read_instance(Path(source), name)


def read_instance(path: Path, name: str | None = None) -> Instance:
    """A line of "jobs machines", and then for each job a line of "machine time" pairs.

    Or in Taillard's own form: after that line, which may go on with two seeds and two bounds, a
    table of the times and then one of the machines. Lines of words are skipped. In a collection,
    "instance NAME" leads each one; Taillard's have no names, and are numbered from 1.
    """
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read the instance {path}: {error.strerror}; give a file, or ta01 to ta10"
        ) from None
    if len(text) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is over {_MAX_FILE_BYTES >> 20} MiB, too large for an instance")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as that")
    sections: dict[str, list[tuple[int, list[str]]]] = {}
    current = ""
    for number, line in enumerate(text.split("\n"), 1):
        words = line.partition("#")[0].split()
        if len(words) == 2 and words[0].lower() == "instance":
            current = words[1]
        elif "".join(words).lower().startswith("nbofjobs") and (not current or current in sections):
            current = str(len(sections.keys() - {""}) + 1)
        elif words and _is_data(words, has_begun=current in sections):
            sections.setdefault(current, []).append((number, words))
    if len(sections) > 1:
        sections.pop("", None)  # a collection's preface
    if not sections:
        raise InputError(f'{path} has no line of "jobs machines", which an instance starts with')
    if name is None and len(sections) > 1:
        first = next(iter(sections))
        raise InputError(f"{path} holds {len(sections)} instances; choose one, as name={first}")
    name = None if name is None else str(name)
    if name is not None and name not in sections:
        raise unknown_name(f"instance in {path}", name, sections)
    return _parse(sections[name] if name else next(iter(sections.values())), path)


def _is_data(words: list[str], has_begun: bool) -> bool:
    """Once the sizes are read, a line that starts with a number is a job's, however it goes on."""
    if has_begun:
        return bool(re.match(r"-?\d", words[0]))
    return len(words) in (2, 6) and all(map(_is_count, words))


def _is_count(word: str) -> bool:
    return word.isdecimal() and len(word) < 20


def _parse(lines: list[tuple[int, list[str]]], path: Path) -> Instance:
    jobs, machines = map(int, lines[0][1][:2])
    check_size(jobs, machines)
    has_two_tables = len(lines) > 1 and len(lines[1][1]) == machines and len(lines) - 1 != jobs
    width = machines if has_two_tables else 2 * machines
    for number, words in lines[1:]:
        for word in (word for word in words if not _is_count(word) or int(word) > _MAX_TIME):
            raise InputError(
                f"{path}, line {number}: {word[:20]!r} is no whole number from 0 to {_MAX_TIME:,}"
            )
        if len(words) != width:
            wanted = "numbers" if has_two_tables else "pairs of a machine and a time"
            raise InputError(
                f"{path}, line {number}: a job needs {machines} {wanted}, "
                f"but this line has {len(words)} numbers"
            )
    if has_two_tables and len(lines) - 1 != 2 * jobs:
        raise InputError(
            f"{path} announces {jobs} jobs, so it needs {jobs} lines of times and {jobs} of "
            f"machines, but it has {len(lines) - 1} in all"
        )
    if not has_two_tables and len(lines) - 1 != jobs:
        raise InputError(f"{path} announces {jobs} jobs, but lists {len(lines) - 1}")
    table = np.array([list(map(int, words)) for _, words in lines[1:]])
    times, routes = np.split(table, 2) if has_two_tables else (table[:, 1::2], table[:, ::2])
    first = int(routes.min() > 0)  # some files count their machines from 1
    if (strays := np.argwhere(routes - first >= machines)).size:
        job, place = strays[0]
        raise InputError(
            f"{path}, line {lines[job - jobs][0]}: there is no machine {routes[job, place]}; "
            f"they are {first} to {machines - 1 + first}"
        )
    return Instance(times, routes - first)


def check_size(jobs: int, machines: int) -> None:
    if not (1 <= jobs <= MAX_JOBS and 1 <= machines <= MAX_MACHINES):
        raise InputError(
            f"a job shop can have 1 to {MAX_JOBS} jobs and 1 to {MAX_MACHINES} machines, "
            f"not {jobs:,} and {machines:,}"
        )
