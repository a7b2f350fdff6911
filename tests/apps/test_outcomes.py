"""Every outcome of a backtest comes through every output of a forecast."""

import html
import json

import numpy as np
import polars as pl
import pytest

from stoke_apps.cli.reports import forecast as stoke_forecast
from stoke_apps.forecasting import answers
from stoke_apps.forecasting.backtest.backtest import Backtest, Measure, Outcome
from stoke_apps.forecasting.backtest.trials import Trial
from stoke_train import Forecast
from tests.support import flags, invoke, real_data, steady_log

LISTED = 10
SILENT_SINCE = "2024-01-08"
QUESTIONS = {
    "list": {"top": 5},
    "list with amounts": {"top": 5, "amount": "price"},
    "counts": {"by": "subject", "top": 5},
}


def of_lists(hits, by_counting=5):
    """Return a list's trials, in which so many of the ten facts came true."""
    trials = []
    for cut, count in enumerate(hits):
        figures = {"stated": np.mean(hits) / LISTED, "came_true": count / LISTED}
        baselines = {"counting": {"came_true": by_counting / LISTED}}
        wait = np.where(np.arange(LISTED) < count, 1, 99)
        trials.append(Trial(cut, figures, baselines, np.full((LISTED, 1), figures["stated"]), wait))
    return trials


def of_counts(errors, held=8, has_many_rows=True):
    """Return trials of counts with these squared errors, where the baseline's is 25."""
    trials = []
    for cut, error in enumerate(errors):
        figures = {"stated": 100.0, "came_true": 100.0, "squared_error": float(error)}
        baselines = {"smoothing": {"stated": 100.0, "squared_error": 25.0}}
        intervals = (np.arange(LISTED) < held, np.full(LISTED, has_many_rows))
        trials.append(Trial(cut, figures, baselines, np.full((LISTED, 1), 0.5), np.ones(LISTED, int), *intervals))
    return trials


# For each measure and each cause of an outcome: the trials, and since when the log is silent.
CASES = {
    Measure.HIT_RATE: {
        "too_short, untried": ([], None),
        "too_short": (of_lists([5]), None),
        "too_few_hits": (of_lists([0, 1, 0, 0], by_counting=1), None),
        "unreliable, by its silence": (of_lists([5, 5, 5, 5]), SILENT_SINCE),
        "worse": (of_lists([1, 2, 1, 2]), None),
        "no_better": (of_lists([5, 5, 5, 5]), None),
        "ahead": (of_lists([9, 2, 9, 3]), None),
        "better": (of_lists([7, 8, 7, 8]), None),
    },
    Measure.SQUARED_ERROR: {
        "too_short, untried": ([], None),
        "too_short": (of_counts([25]), None),
        "unreliable, by its silence": (of_counts([25] * 4), SILENT_SINCE),
        "unreliable, by its silence in few rows": (of_counts([25] * 4, has_many_rows=False), SILENT_SINCE),
        "unreliable, by its intervals": (of_counts([25] * 4, held=1), None),
        "unreliable, by both": (of_counts([25] * 4, held=1), SILENT_SINCE),
        "worse": (of_counts([90, 99, 90, 99]), None),
        "no_better": (of_counts([25] * 4), None),
        "no_better, in few rows": (of_counts([25] * 4, has_many_rows=False), None),
        "ahead": (of_counts([1, 40, 1, 40]), None),
        "better": (of_counts([9, 10, 9, 10]), None),
    },
}
ASKED = [
    *(("list", Measure.HIT_RATE, case) for case in CASES[Measure.HIT_RATE]),
    *(("counts", Measure.SQUARED_ERROR, case) for case in CASES[Measure.SQUARED_ERROR]),
]


def outcome_of(case):
    return case.split(",")[0]


@pytest.fixture
def events(tmp_path, quick, no_backtest):
    steady_log(0, subjects=5, weeks=3).write_csv(tmp_path / "events.csv")
    return tmp_path / "events.csv"


def plant(monkeypatch, measure, case):
    """Give every backtest of this measure the case's trials, in place of its own."""

    def backtest(asked_measure, trials, horizons, now, span, period, baselines, silent_since):
        if asked_measure is measure:
            trials, silent_since = CASES[measure][case]
        return Backtest(asked_measure, trials, horizons, now, span, period, baselines, silent_since)

    monkeypatch.setattr(answers, "Backtest", backtest)


def test_the_cases_have_every_outcome():
    assert set(map(outcome_of, CASES[Measure.HIT_RATE])) == set(Outcome)
    assert set(map(outcome_of, CASES[Measure.SQUARED_ERROR])) == set(Outcome) - {Outcome.TOO_FEW_HITS}


@pytest.mark.parametrize(("question", "measure", "case"), ASKED)
def test_an_outcome_comes_through_every_output(events, tmp_path, monkeypatch, question, measure, case):
    plant(monkeypatch, measure, case)
    found = Forecast(events, html=tmp_path / "page.html", **QUESTIONS[question])
    assert found.outcome == outcome_of(case)
    assert ("no rows since 2024-01-08" in " ".join(found.warnings)) == (CASES[measure][case][1] is SILENT_SINCE)
    assert found.verdict in repr(found)
    assert repr(found).startswith("Do not rely") == ("Do not rely" in found.verdict)
    assert found.verdict in html.unescape((tmp_path / "page.html").read_text(encoding="utf-8"))
    for ending, read in {"csv": pl.read_csv, "xlsx": pl.read_excel, "parquet": pl.read_parquet}.items():
        found.write(tmp_path / f"list.{ending}")
        assert len(read(tmp_path / f"list.{ending}")) == 5

    assert found.verdict in invoke(stoke_forecast, events, *flags(QUESTIONS[question])).stdout
    backtest = json.loads(invoke(stoke_forecast, events, "--json", *flags(QUESTIONS[question])).stdout)["backtest"]
    assert (backtest["outcome"], backtest["verdict"]) == (found.outcome, found.verdict)


@pytest.mark.parametrize("case", CASES[Measure.SQUARED_ERROR])
def test_the_amounts_of_a_list_have_an_outcome_of_their_own(events, monkeypatch, case):
    plant(monkeypatch, Measure.SQUARED_ERROR, case)
    printed = invoke(stoke_forecast, events, "--json", *flags(QUESTIONS["list with amounts"])).stdout
    assert json.loads(printed)["backtest"]["amounts"]["outcome"] == outcome_of(case)


@pytest.mark.slow
@pytest.mark.parametrize("question", [[], ["--by", "total"]])
def test_a_real_log_with_a_gap_has_it_named(quick, question):
    said = invoke(stoke_forecast, real_data("sphinx-history.csv.gz"), "--ahead", 30, *question).stderr
    assert "The data has no rows from 2026-01-01 to 2026-06-06" in said
