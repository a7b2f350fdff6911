"""stoke-review."""

import json
import re
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stoke_apps.cli.reports import review as main
from stoke_apps.forecasting.counts.forecaster import CountForecaster
from stoke_apps.forecasting.event_log import EventLog
from stoke_apps.reviewing.unusual import movers
from stoke_prep.shards import StokeError
from stoke_read.options import LogOptions
from stoke_read.sources import locate
from stoke_train import Review, forecast
from tests.support import invoke, steady_log


def flagged(log, amount=None):
    """The subjects that surged, and those that went quiet."""
    events = EventLog(locate(log), LogOptions(), 7, amount=amount, is_reviewed=True)
    tally, names, _ = events.grouped(["subject"], (7,))
    found = movers(CountForecaster(tally, "amounts" if amount else "rows"), events.cut - 7)
    return [names["subject"].gather(own.groups).to_list() for own in (found.surges, found.silences)]


@pytest.mark.parametrize("weeks", [6, 16])
@pytest.mark.slow
def test_steady_logs_seldom_raise_a_flag(weeks):
    assert sum(any(flagged(steady_log(seed, weeks=weeks))) for seed in range(20)) <= 2


@pytest.mark.parametrize(("factor", "kind"), [(3, 0), (0, 1)])
@pytest.mark.slow
def test_a_subject_that_triples_or_stops_is_found(factor, kind):
    assert sum("s0" in flagged(steady_log(seed, factor=factor))[kind] for seed in range(20)) >= 18


@pytest.mark.slow
def test_a_review_is_against_the_forecast_made_at_its_start_and_reads_nothing_later():
    log = steady_log(0, factor=3)
    later = log.head(500).with_columns(time=date(2024, 4, 23), subject=pl.lit("a newcomer"))
    review, then = Review(log), forecast(log, by="subject", as_of="2024-04-14").filter(subject="s0")
    assert (
        review.surges.select("subject", "seen", "expected", "low", "high").rows()
        == then.select("subject", "happened", "expected", "low", "high").rows()
    )
    as_of = Review(pl.concat([log, later]), as_of="2024-04-21")
    assert_frame_equal(as_of.surges, review.surges)
    assert_frame_equal(as_of.surprises, review.surprises, abs_tol=1e-4)
    assert Review(pl.concat([log, later]), last=2).surges.row(0)[:3] == ("a newcomer", 500, 0)


def test_the_command(tmp_path):
    log = steady_log(2, factor=0)
    busiest = log["subject"].mode()[0]
    wrong = log.filter(subject=busiest).tail(1).with_columns(object=pl.lit(f"o{(int(busiest[1:]) + 25) % 40}"))
    pl.concat([log, wrong]).write_csv(tmp_path / "log.csv")
    found = json.loads(invoke(main, tmp_path / "log.csv", "--json", "--top", 5, "--out", tmp_path / "r.xlsx").stdout)
    assert (found["from"], found["to"], found["surges"]) == ("2024-04-15", "2024-04-21", [])
    assert [list(row) for row in found["silences"]] == [
        ["subject", "seen", "expected", "low", "high", "p", "compared_periods", "as_extreme"]
    ]
    assert list(found["surprises"][0]) == ["subject", "relation", "object", "time", "plausibility", "similar_name"]
    assert wrong.row(0)[:3] in [tuple(row.values())[:3] for row in found["surprises"]] and len(found["surprises"]) == 5
    assert list(pl.read_excel(tmp_path / "r.xlsx", sheet_id=0, raise_if_empty=False)) == [
        "surges",
        "silences",
        "movers",
        "surprises",
    ]
    printed = invoke(
        main, tmp_path / "log.csv", "--by", "total", "--amount", "price", "--out", tmp_path / "r.csv"
    ).stdout
    assert (
        "in price" in printed and pl.read_csv(tmp_path / "r.csv")["list"].to_list() == ["movers"] + ["surprises"] * 20
    )


def test_too_little_past():
    with pytest.raises(StokeError, match="at least as many before the --last 30"):
        Review(steady_log(0, weeks=6), last=30)
    assert "only 1 week before this one" in Review(steady_log(0, weeks=2)).warnings[0]


def test_the_largest_movers_are_always_shown_and_the_significant_ones_marked():
    steady, surged = Review(steady_log(0, factor=1.7)), Review(steady_log(0, factor=3), top=3)
    assert steady.surges.is_empty() and len(steady.movers) == 10 and not steady.movers["significant"].any()
    assert "s0" in steady.movers["subject"][:3] and "None. That does not rule out" in steady.text()
    assert surged.movers.select("subject", "significant").rows()[0] == ("s0", True)
    assert re.search(r"higher than in any of its last 15 weeks  s0  \[significant\]", surged.text())
    assert "These are the first 3 of 60. --top lists more." in surged.text()
