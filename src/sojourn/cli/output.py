"""Printing results, for people and for scripts."""

import math
import shutil
import textwrap
from collections.abc import Mapping

from sojourn.core.text import printable


def print_json(value: object) -> None:
    """Strict JSON in plain ASCII, with null for NaN."""
    import json

    import msgspec

    print(json.dumps(json.loads(msgspec.json.encode(value)), indent=2))


def print_fields(fields: Mapping[str, object]) -> None:
    """Labels and values in two columns."""
    indent = max(map(len, fields)) + 2
    width = max(shutil.get_terminal_size((10_000, 0)).columns - indent, 40)
    for label, value in fields.items():
        lines = textwrap.wrap(
            printable(value), width, break_long_words=False, break_on_hyphens=False
        )
        print(label.ljust(indent) + ("\n" + " " * indent).join(lines))


def describe_gamma(gamma: float) -> str:
    from sojourn.core.discount import half_life_of

    half_life = half_life_of(gamma)
    meaning = "no discounting" if math.isinf(half_life) else f"a half-life of {half_life:,.4g}"
    return f"{gamma:.{12 if 0.9999 < gamma < 1 else 6}g} per unit of time, {meaning}"
