import numpy as np
import pandas as pd
import pandera.pandas as pa
import pytest
from pandera.errors import SchemaError, SchemaErrors
from pandera.typing import DataFrame

import sojourn
from sojourn.oar import SIGNALS, OARSchema, RTGSchema, enrich_rtg, schemas
from tests.support.oar_frames import golf, oar


def small(dates=(1, 2, 1), rewards=(1.0, 2.0, 3.0), **others):
    return oar(["a", "a", "b"], dates, list(rewards), **others)


def test_the_signals():
    assert SIGNALS == schemas.SIGNALS == {"obs0", "act0", "rew1", "obs1", "term1", "rtg0"}


@pytest.mark.parametrize(
    "dates",
    [
        [2, 1, 1],
        [0.5, 0.5, 0.25],
        pd.to_datetime(["2025-01-02", "2025-01-01", "2025-01-01"]),
        pd.to_datetime(["2025-01-02", "2025-01-01", "2025-01-01"]).tz_localize("Asia/Tokyo"),
        pd.to_timedelta([1, 2, 3], "h"),
    ],
)
def test_a_valid_frame_comes_back_as_it_was(dates):
    pd.testing.assert_frame_equal(OARSchema.validate(small(dates)), small(dates))


def test_episode_levels_are_named_freely_and_stand_anywhere():
    index = pd.MultiIndex.from_arrays(
        [[1, 1, 2], [1, 2, 3], list("xyx")], names=[None, "date", "b"]
    )
    frame = small(term1_end=[True, True, True]).set_axis(index)
    assert OARSchema.validate(frame).index.equals(index)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (small().droplevel("signal", axis=1), "two levels"),
        (small().rename_axis(columns=["key", "signal"]), "two levels"),
        (small(obs_x=[1, 2, 3]), "unknown signal 'obs'"),
        (small().drop(columns="act0", level=0), "'act0'"),
        (small().drop(columns="rew1", level=0), "'rew1'"),
        (pd.concat([small(), small()], axis=1), "several columns"),
        (small().droplevel("shop"), "episode level"),
        (small().rename_axis(["shop", "time"]), "named 'date'"),
        (small().rename_axis(["date", "date"]), "exactly one"),
        (small(["x", "y", "z"]), "dates must be"),
        (small(rewards=[1, np.nan, 2]), r"episode 'a', row 1 .*finite number, but is missing"),
        (small(rewards=[1, 2, np.inf]), r"episode 'b', row 2 .*but is inf"),
        (small(rewards=[1, 2, "3"]), r"episode 'b', row 2 .*but is '3'"),
        (small(rewards=[1, None, 3]).convert_dtypes(), "row 1"),
        (small([1, np.nan, 1]), r"episode 'a', row 1 .*date is missing"),
        (small([1, np.inf, 1]), r"episode 'a', row 1 .*date is missing"),
        (small(pd.to_datetime(["2025", "2026", None])), r"episode 'b', row 2 .*date is missing"),
        (oar(["a", None], [1, 2], [1, 1]), "row 1 .*name is missing"),
        (small(term1_end=[True, False, False]), r"episode 'a', row 1 .*already terminated"),
        (small([2, 1, 1], term1_end=[0, 1, 0]), r"episode 'a', row 0 .*already terminated"),
        (small([1, 1, 1], term1_end=[1, 0, 0]), r"episode 'a', row 1 .*already terminated"),
        (small(term1_end=["no", "no", "no"]), "true or false"),
        (small(obs1_duration=[1, -1, 1]), "row 1 .*0 or more"),
        ([1, 2], "not list"),
    ],
)
def test_what_is_refused(frame, message):
    with pytest.raises(SchemaError, match=message) as caught:
        OARSchema.validate(frame)
    assert isinstance(caught.value, sojourn.SojournError)


def test_rtg_schema_needs_returns():
    with pytest.raises(SchemaError, match="rtg0"):
        RTGSchema.validate(small())
    assert "rtg0" in RTGSchema.validate(enrich_rtg(small(), 0.5))


def test_lazy_validation_gathers_every_problem():
    with pytest.raises(SchemaErrors) as caught:
        OARSchema.validate(small(rewards=[np.nan, 1, 1], term1_end=[1, 0, 0]), lazy=True)
    assert len(caught.value.schema_errors) == 2


class Golf(OARSchema):
    position: float = pa.Field(alias=("obs0", "position"))
    move: float = pa.Field(alias=("act0", "move"), ge=-1, le=1)


def test_a_subclass_adds_its_fields_to_the_rules():
    frame = golf(5)
    assert Golf.validate(frame).equals(frame)
    with pytest.raises(SchemaError, match="less_than_or_equal_to"):
        Golf.validate(frame.abs() + 1)
    with pytest.raises(SchemaError, match="position"):
        Golf.validate(frame.drop(columns="obs0", level=0))
    with pytest.raises(SchemaError, match="rew1"):
        Golf.validate(frame.drop(columns="rew1", level=0))


def test_the_rules_hold_in_panderas_type_checks():
    @pa.check_types
    def count(frame: DataFrame[Golf]):
        return len(frame)

    assert count(golf(2)) == 20
    with pytest.raises(SchemaError, match="rew1"):
        count(golf(2).drop(columns="rew1", level=0))


def test_a_frame_that_was_valid_is_checked_again_after_a_change():
    frame = enrich_rtg(small(), 0.5)
    frame["rew1", "pay"] = np.nan
    with pytest.raises(SchemaError):
        OARSchema.validate(frame)
