"""Outside text and numbers, made ready for the screen."""

import math
import re

from rich.text import Text

from sojourn.core.text import printable

_COLOUR_CODE = re.compile(r"\x1b\[([\d;]*)m")


def plain(text: object, style: str = "") -> Text:
    """Widgets read a `str` as markup, and a `Text` as it stands."""
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def rendering(text: str) -> Text:
    """An env's picture of itself. No escape in it reaches the terminal.

    Some envs show the agent only by a colour, so what they coloured stands out in one fixed way.
    """
    result = Text(no_wrap=True, overflow="crop")
    pieces = ["", *_COLOUR_CODE.split(text.expandtabs().strip("\n"))]
    for code, piece in zip(pieces[::2], pieces[1::2], strict=True):
        lines = "\n".join(map(printable, piece.replace("\r\n", "\n").split("\n")))
        result.append(lines, "reverse" if code.strip("0;") else "")
    return result


def number(value: float) -> str:
    """Short: 7, 12.35, 1,204, 3.2e+07."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def count(value: float) -> str:
    """Shorter, for axes and rates: 950, 12k, 3.4M."""
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if size * 0.9995 <= abs(value) < 1e12:
            return f"{value / size:.3g}{unit}"
    return f"{value:.3g}"


def round_step(at_least: float) -> float:
    """The next of 1, 2 and 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(power * step for step in (1, 2, 5, 10, 20) if power * step >= at_least)
