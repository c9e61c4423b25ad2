"""Numbers and outside text, made fit for people to read."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence


def printable(text: object) -> str:
    """`text` on one line, with control characters spelled out so that no terminal obeys them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def format_runtime(seconds: float) -> str:
    """The two largest units: 45s, 2m 5s, 1h 23m, 3d 4h."""
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours}h"
    if hours:
        return f"{hours}h {minutes}m"
    return f"{minutes}m {seconds}s" if minutes else f"{seconds}s"


def format_number(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def format_fields(fields: Mapping[str, object]) -> str:
    """Labels and values in two columns, as wide as the terminal."""
    indent = max(map(len, fields)) + 2
    width = max(shutil.get_terminal_size((10_000, 0)).columns - indent, 40)
    rows = []
    for label, value in fields.items():
        lines = textwrap.wrap(
            printable(value), width, break_long_words=False, break_on_hyphens=False
        )
        rows.append(label.ljust(indent) + ("\n" + " " * indent).join(lines))
    return "\n".join(rows)


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """The first column flush left, and the others flush right."""
    cells = [list(map(printable, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        row[0].ljust(first) + "".join(c.rjust(w + 4) for c, w in zip(row[1:], widths, strict=True))
        for row in cells
    )
