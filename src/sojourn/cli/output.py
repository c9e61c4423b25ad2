"""Printing results, for people and for scripts."""

from collections.abc import Mapping, Sequence

from sojourn.core.text import format_fields


def print_json(value: object) -> None:
    """Strict JSON in plain ASCII, with null for NaN."""
    import json

    import msgspec

    print(json.dumps(json.loads(msgspec.json.encode(value)), indent=2))


def print_fields(fields: Mapping[str, object]) -> None:
    print(format_fields(fields))


def list_columns(labels_by_name: Mapping[str, Sequence[object] | None]) -> str:
    """Such as: wear, model (new, old)."""

    def some(items: Sequence[object], most: int) -> str:
        return ", ".join(str(item) or "empty" for item in items[:most]) + ", ..." * (
            len(items) > most
        )

    named = [
        f"{name} ({some(labels, 8)})" if labels else name for name, labels in labels_by_name.items()
    ]
    return some(named, 20)
