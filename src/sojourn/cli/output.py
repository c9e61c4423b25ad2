"""Printing results, for people and for scripts."""

from collections.abc import Mapping

from sojourn.core.text import format_fields


def print_json(value: object) -> None:
    """Strict JSON in plain ASCII, with null for NaN."""
    import json

    import msgspec

    print(json.dumps(json.loads(msgspec.json.encode(value)), indent=2))


def print_fields(fields: Mapping[str, object]) -> None:
    print(format_fields(fields))
