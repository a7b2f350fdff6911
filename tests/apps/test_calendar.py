"""A forecast knows the rhythm of the day, the week and the month, and says where a log's end would spoil it."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stoke_apps.forecasting import answers
from stoke_apps.forecasting.rhythm import Calendar, Rhythm
from stoke_common.time_axis import TimeAxis
from stoke_train import Forecast, forecast
from stoke_train.counting.history import History
from tests.support import as_facts, steady_log

DAYS = [date(2023, 1, 2) + timedelta(days) for days in range(420)]  # from a Monday


@pytest.fixture(autouse=True)
def few_cuts(monkeypatch):
    monkeypatch.setattr(answers, "CUTS", 4)


def log_of(**times):
    rows = [(subject, "visits", "Bo", str(time)) for subject, own in times.items() for time in own]
    return pl.DataFrame(rows, ["subject", "relation", "object", "time"], orient="row")


@pytest.mark.slow
def test_working_days(no_backtest):
    log = log_of(Ana=[day for day in DAYS[:75] if day.weekday() < 5])
    for question in ({}, {"by": "subject"}):
        saturday = forecast(log, ahead=(1, 3), **question).row(0, named=True)
        assert saturday["from"] == "2023-03-18" and saturday["chance"] < 0.1 and saturday["expected"] < 0.1
        assert saturday["chance_3"] > 0.7
        assert forecast(log, ahead=1, as_of="2023-03-12", **question)["chance"][0] > 0.8  # a Monday


@pytest.mark.slow
def test_a_subject_may_have_a_rhythm_of_its_own(no_backtest):
    log = log_of(
        Ana=[day for day in DAYS[:140] if day.weekday() < 5], Cy=[day for day in DAYS[:140] if day.weekday() > 4]
    )
    for question in ({"top": 2}, {"by": "subject"}):
        friday = dict(forecast(log, ahead=1, as_of=DAYS[136], **question).select("subject", "chance").rows())
        assert friday["Ana"] > 0.8 and friday["Cy"] < 0.2
        saturday = dict(forecast(log, ahead=1, as_of=DAYS[137], **question).select("subject", "chance").rows())
        assert saturday["Cy"] > 0.7 and saturday["Ana"] < 0.3


@pytest.mark.parametrize("granularity", ["hour", "minute"])
def test_nights(granularity):
    hours = [datetime(2023, 1, 2, 0, 17) + timedelta(hours=n) for n in range(24 * 20)]
    log, steps = log_of(Ana=[hour for hour in hours if 9 <= hour.hour < 17]), {"hour": 4, "minute": 240}[granularity]
    night, day = (
        forecast(log, by="total", granularity=granularity, ahead=steps, as_of=f"2023-01-20T{time}")["expected"].item()
        for time in ("19:59:59", "09:59:59")
    )
    assert night < 0.2 and day == pytest.approx(4, abs=0.4)


def test_the_end_of_the_month():
    log = log_of(Ana=DAYS, Pay=[day for day in DAYS if (day + timedelta(1)).day == 1] * 30)
    before, after = (forecast(log, by="total", as_of=day)["expected"].item() for day in ("2024-01-26", "2024-02-05"))
    assert before == pytest.approx(37, rel=0.2) and after == pytest.approx(7, rel=0.3)


def test_noise_and_bursts_make_no_rhythm():
    found = 0
    for seed in range(40):
        days = np.append(np.random.default_rng(seed).integers(0, 200, 400), [100 + seed] * 500)
        history = History(as_facts([(0, 0, 1, day) for day in days]))
        rhythm = Rhythm(Calendar(TimeAxis("2023-01-02", "day", 200)), history, 199, 1)
        found += rhythm.activity(200, 200) != 1
    assert found <= 2


@pytest.mark.slow
def test_a_week_that_is_partly_recorded_is_left_out():
    times = {name: DAYS[shift:98:7] for name, shift in {"Ana": 0, "Cy": 2, "Di": 4, "Ed": 6}.items()}
    found = Forecast(log_of(**times | {"Ana": DAYS[:99:7]}), granularity="week", ahead=1, top=4)
    assert found.events["chance"].min() > 0.9 and found.events.row(0)[5:7] == ("2023-04-10", "2023-04-16")
    assert "last week is only partly recorded" in found.warnings[0] and "--as-of 2023-04-16" in found.warnings[0]
    kept = Forecast(log_of(**times | {"Ana": DAYS[:99:7]}), by="total", granularity="week", ahead=1, as_of="2023-04-16")
    assert kept.groups["from"].item() == "2023-04-17"


@pytest.mark.parametrize(
    ("days", "granularity", "start"),
    [
        ([day for day in DAYS[:75] if day.weekday() < 5], "week", "2023-03-20"),
        ([day for day in DAYS if day.day == 1], "month", "2024-03"),
        (
            [day for day in [*DAYS[:58], date(2022, 12, 31), date(2022, 11, 30)] if (day + timedelta(1)).day == 1],
            "month",
            "2023-03",
        ),
        (DAYS[:95], "month", "2023-04"),
    ],
)
def test_where_a_forecast_starts(days, granularity, start):
    assert forecast(log_of(Ana=days), by="total", granularity=granularity, ahead=1)["from"].item() == start


def test_as_of_in_the_middle_of_a_week_reads_nothing_later():
    assert forecast(log_of(Ana=DAYS), by="total", granularity="week", as_of="2023-03-15")["from"].item() == "2023-03-13"


@pytest.mark.parametrize(("clock", "start"), [("", "2023-03-16"), (" 09:30", "2023-03-15")])
def test_as_of_a_midnight_reads_that_day_only_if_the_data_has_dates_alone(clock, start):
    log = log_of(Ana=[f"{day}{clock}" for day in DAYS])
    assert forecast(log, by="total", as_of=datetime(2023, 3, 15))["from"].item() == start


def test_warnings_about_the_dates():
    monthly = Forecast(log_of(Ana=[day for day in DAYS if day.day == 1]), by="total")
    assert monthly.groups["from"].item() == "2024-03"
    mistyped = log_of(Ana=[*DAYS[:60], "2023-05-02"])
    (warning, *_) = Forecast(mistyped, by="total").warnings
    assert "row 61: the time 2023-05-02" in warning and "--as-of 2023-03-02" in warning
    assert not Forecast(mistyped, by="total", as_of="2023-03-02").warnings
    assert not Forecast(steady_log(0), by="total").warnings
