"""An algorithm's settings: typed fields with defaults, checked whenever they change."""

import copy
import dataclasses
from typing import Annotated, Any, Self, TypeAlias, dataclass_transform, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from sojourn.core.errors import InputError, unknown_name

Count: TypeAlias = Annotated[int, Meta(ge=1)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e9)]
Weight: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
Fraction: TypeAlias = Annotated[float, Meta(ge=0, le=1)]


@dataclass_transform(kw_only_default=True)
@dataclasses.dataclass
class Settings:
    """Subclass it with annotated fields that have defaults. Each subclass is a dataclass."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, kw_only=True)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    def as_data(self) -> dict[str, Any]:
        return {name: msgspec.to_builtins(getattr(self, name)) for name in self.names()}

    def changed(self, changes: dict[str, Any]) -> Self:
        """A copy with `changes`, each checked against its type and range."""
        types, changed = get_type_hints(type(self), include_extras=True), copy.copy(self)
        for name, value in changes.items():
            if name not in self.names():
                raise unknown_name("setting", name, self.names())
            plain = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
            try:
                setattr(changed, name, msgspec.convert(plain, types[name], strict=False))
            except msgspec.ValidationError as error:
                raise InputError(f"setting {name} cannot be {value!r}: {error}") from None
        return changed
