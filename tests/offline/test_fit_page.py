"""The report of a fit, in a real browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sojourn
from tests.support.browser import DESKTOP, PHONE, chromium
from tests.support.oar_frames import golf, oar

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")

MARKUP = "<script>alert(1)</script><img src=x onerror=alert(1)>{{ 7 * 7 }}&amp;"


@pytest.fixture(scope="module")
def show():
    with chromium() as show:
        yield show


def repairs(column, label, action):
    """The log mostly says "run". That earns 1, and `action` earns 3 if `column` is `label`."""
    rng = np.random.default_rng(0)
    kind, job = rng.choice([label, "new"], 2000), rng.choice([action, "run"], 2000, p=[0.3, 0.7])
    pay = np.where(job == "run", 1, 3 * (kind == label))
    columns = {f"obs0_{column}": kind, "obs0_luck": rng.random(2000), "act0_job": job}
    return oar(range(2000), [0] * 2000, pay, term1_end=True, **columns)


@pytest.mark.guard
def test_the_estimate_the_departures_and_the_limits(show, cli):
    repairs("model", "old", "fix").to_parquet("log.parquet")
    assert "Wrote a.html" in cli("fit", "log.parquet", "--out", "a.db", "--report", "a.html").out
    page, report = show("a.html"), sojourn.Run("a.db").report()
    assert page.inner_text("h1") == "The new policy is better than the logged one"
    assert f"a gain of {report.gain}" in page.inner_text(".verdict")
    assert page.locator("#estimate .better .value").inner_text().startswith(f"+{report.gain}")
    (row,) = page.locator("#departures tbody tr").all()
    where, usual, advised, share, gain, support = row.locator("th, td").all_inner_texts()
    assert (where, usual, advised) == ("model is old", "run", "fix")
    figures = float(share.removesuffix("%")), float(gain), int(support)
    assert figures == pytest.approx((50, 0.7 * 2, 300), rel=0.15)
    assert "model: new, old" in page.inner_text("#unknown")
    assert "no effect of: luck" in page.inner_text("#unknown")


def test_a_thin_log_says_that_it_cannot_tell_and_why(show):
    report = sojourn.fit(golf(10)).report()
    report.save("a.html")
    page = show("a.html")
    assert "cannot tell" in page.inner_text("h1")
    assert report.reason[1:] in page.inner_text(".verdict")
    assert "only 10 episodes" in page.inner_text("aside")
    assert page.locator(".better").count() == 0


@pytest.mark.parametrize("width", [PHONE, DESKTOP])
def test_names_stay_text(width, show):
    sojourn.fit(repairs(MARKUP, MARKUP, MARKUP)).report().save("a.html")
    assert show("a.html", width).inner_text("#departures tbody").count(MARKUP) == 3


def test_a_released_run_has_a_report_that_claims_nothing(show):
    shutil.copy(Path(__file__).parents[1] / "store/formats/logs/1-fit.db", "run.db")
    sojourn.Run("run.db").report().save("a.html")
    assert "unchecked; fit the run again" in show("a.html").inner_text(".verdict")


def test_a_wrong_name_for_the_report_is_refused_before_the_work(cli):
    assert "must end in .html" in cli("fit", "absent.csv", "--report", "a.pdf").error
