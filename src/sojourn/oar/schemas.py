"""The OAR format as pandera models."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import pandas as pd
import pandera.pandas as pa
from pandera.errors import SchemaError, SchemaErrorReason, SchemaErrors

from sojourn.core.errors import InputError
from sojourn.oar.rules import REQUIRED, in_one_line, layout_problems, row_problems
from sojourn.oar.signals import SIGNALS

__all__ = ["SIGNALS", "OARSchema", "RTGSchema"]


class FrameError(SchemaError, InputError):
    """A frame breaks the format. It is both pandera's error and one of Sojourn's."""


class _Schema(pa.DataFrameSchema):
    """Adds the format's rules. As pandera checks, they could not say which episode is wrong."""

    required_signals: Sequence[str] = REQUIRED

    @classmethod
    def get_backend(cls, *args: Any, **kwargs: Any) -> Any:
        return pa.DataFrameSchema.get_backend(*args, **kwargs)  # they are registered by class

    def validate(
        self,
        check_obj: pd.DataFrame,
        head: int | None = None,
        tail: int | None = None,
        sample: int | None = None,
        random_state: int | None = None,
        lazy: bool = False,
        inplace: bool = False,
    ) -> pd.DataFrame:
        if not isinstance(check_obj, pd.DataFrame):
            self._refuse([f"expected a DataFrame, not {type(check_obj).__name__}"], None, False)
        self._refuse(layout_problems(check_obj, self.required_signals), check_obj, lazy)
        # A subclass's own fields come before the rows, because they may convert them.
        frame = super().validate(check_obj, head, tail, sample, random_state, lazy, inplace)
        self._refuse(row_problems(frame), frame, lazy)
        return frame

    def _refuse(self, found: Iterable[str], frame: Any, lazy: bool) -> None:
        if not (problems := list(found)):
            return
        reason = SchemaErrorReason.DATAFRAME_CHECK
        errors: list[SchemaError] = [
            FrameError(self, frame, message, message, "OAR format", reason_code=reason)  # type: ignore[no-untyped-call]
            for message in (problems if lazy else [in_one_line(problems)])
        ]
        raise SchemaErrors(self, errors, frame) if lazy else errors[0]


class OARSchema(pa.DataFrameModel):
    """Columns by `signal` and `key`, and rows by episode and `date`.

    Subclass it to say more of your own columns:

        class Golf(OARSchema):
            move: float = pa.Field(alias=("act0", "move"), ge=-1, le=1)
    """

    _required_signals: ClassVar[tuple[str, ...]] = REQUIRED

    @classmethod
    def build_schema_(cls, **kwargs: Any) -> pa.DataFrameSchema:
        plain = super().build_schema_(**kwargs)
        schema = _Schema(
            plain.columns, checks=plain.checks, parsers=plain.parsers, index=plain.index, **kwargs
        )
        schema.required_signals = cls._required_signals
        return schema


class RTGSchema(OARSchema):
    """An OAR frame that has its returns-to-go."""

    _required_signals: ClassVar[tuple[str, ...]] = (*REQUIRED, "rtg0")
