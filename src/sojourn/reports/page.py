"""Filling in a template, and writing it as one file that needs no network."""

import os
from pathlib import Path
from typing import Any

import jinja2

from sojourn.core.errors import InputError
from sojourn.core.publish import publish
from sojourn.core.text import printable
from sojourn.core.version import VERSION
from sojourn.reports.intervals import interval_plot

SUFFIXES = (".html", ".htm")


def report_path(path: str | os.PathLike[str]) -> Path:
    """Ask before long work too, so that a wrong name does not waste it."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in .html, for a report")
    return path


def save_report(path: str | os.PathLike[str], package: str, template: str, **values: Any) -> None:
    """Fill in `template`, from the folder `templates` of `package`. It replaces an older report.

    The template extends "page.html", and may import the macros of "plots.html".
    """
    path = report_path(path)
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p) for p in (package, "sojourn.reports")]),
        autoescape=True,
        finalize=_spelled_out,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"version": VERSION, "interval_plot": interval_plot}
    environment.filters |= {"count": "{:,}".format, "opening": _opening}
    page = environment.get_template(template).render(values)
    with publish(path, overwrite=True) as draft:
        draft.write_text(page, "utf-8")


def _opening(text: str) -> str:
    """Of a sentence. A policy's own name stays as it was typed."""
    return text[0].upper() + text[1:] if text.startswith(("the ", "today's ")) else text


def _spelled_out(value: object) -> object:
    """A control character in a name could hide or reverse the text around it."""
    return printable(value) if type(value) is str else value
