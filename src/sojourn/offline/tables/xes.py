"""XES, the XML format of process mining (IEEE 1849), as a table with a row for each event."""

from pathlib import Path
from typing import Any
from xml.parsers import expat

import pandas as pd

# What process miners call the columns, in CSV too. A trace's attributes have `case:` before them.
USUAL_COLUMNS = {"episode": "case:concept:name", "date": "time:timestamp", "action": "concept:name"}
LIFECYCLE = "lifecycle:transition"

_MAX_DEPTH = 100


def read_xes(path: Path, most_columns: int) -> pd.DataFrame:
    """Every cell is text. Attributes of the log itself, and those within others, are left out."""
    events: list[dict[str, str]] = []
    in_trace: list[dict[str, str]] = []
    trace: dict[str, str] = {}
    keys: dict[str, None] = {}
    open_tags: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        parent = open_tags[-1] if open_tags else None
        open_tags.append(tag := tag.rpartition(":")[2])
        if tag == "event":
            in_trace.append({})
        elif parent in ("event", "trace") and "key" in attributes and "value" in attributes:
            key = attributes["key"] if parent == "event" else f"case:{attributes['key']}"
            (in_trace[-1] if parent == "event" else trace)[key] = attributes["value"]
            keys[key] = None
        if len(open_tags) > _MAX_DEPTH or len(keys) > most_columns:
            raise ValueError(f"the limit is {most_columns:,} columns, {_MAX_DEPTH} elements deep")

    def end(_: str) -> None:
        if open_tags.pop() in ("trace", "log"):
            events.extend(trace | event for event in in_trace)
            in_trace.clear()
            trace.clear()

    def refuse_entity(name: str, *_: Any) -> None:
        raise ValueError(f"it declares the XML entity {name!r}, and entities are never expanded")

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.EntityDeclHandler = refuse_entity
    with path.open("rb") as file:
        parser.ParseFile(file)
    if not events:
        raise ValueError("it has no events")
    return pd.DataFrame(events, columns=list(keys), dtype=object)
