"""Plain cases with a right value: gaps, rhythms in amounts, one-off amounts, lone names, and many true answers."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stoke_apps.forecasting.gaps import Clock, Gap, find_gaps
from stoke_apps.forecasting.words import PeriodName, against, share
from stoke_prep import build
from stoke_train import Forecast, Predictor, Review, audit, evaluate, forecast
from tests.claims.logs import PLANTED, Traits, make_log
from tests.support import steady_log

START = date(2024, 1, 1)  # a Monday
WEEK = 7


def facts_of(rows, *more_columns):
    return pl.DataFrame(rows, ["subject", "relation", "object", "time", *more_columns], orient="row")


def test_a_gap_is_a_silence_far_beyond_the_logs_habit():
    days = np.arange(200)
    working_days = days[days % WEEK < 5]
    assert find_gaps(working_days, 199, WEEK) == []
    assert find_gaps(working_days[:10], 11, WEEK) == []
    assert find_gaps(working_days[working_days // WEEK != 10], 199, WEEK) == [Gap(68, 76)]
    assert find_gaps(days, 210, WEEK) == [Gap(200, 210)]
    hours = np.arange(24 * 12)
    office_hours = hours[(hours % 24 < 8) & (hours // 24 % WEEK < 5)]
    assert find_gaps(office_hours, office_hours[-1], 24 * WEEK) == []


def test_rows_that_come_at_random_leave_no_gap():
    logs = (np.random.default_rng(seed).integers(0, 500, 10 + seed) for seed in range(200))
    assert sum(bool(find_gaps(times, times.max(), WEEK)) for times in logs) <= 2


def test_a_clock_numbers_the_recorded_steps_in_turn():
    clock = Clock([Gap(3, 5), Gap(8, 8)])
    real = [0, 1, 2, 6, 7, 9, 10]
    assert clock.recorded(np.array(real)).tolist() == list(range(7))
    assert list(map(clock.real, range(7))) == real


@pytest.mark.parametrize("question", [{"by": "total"}, {"by": "subject", "amount": "price"}, {"top": 5}])
def test_a_years_gap_is_named_and_changes_no_figure(quick, no_backtest, question):
    log = steady_log(0, subjects=10, weeks=10)
    time = pl.col("time")
    with_gap = log.with_columns(
        time=pl.when(time >= START + timedelta(8 * WEEK)).then(time + timedelta(364)).otherwise(time)
    )
    found = Forecast(with_gap, **question)
    assert "no rows from 2024-02-26 to 2025-02-23" in found.warnings[0]
    listed = found.events if found.groups is None else found.groups
    assert listed["from"][0] == "2025-03-10"
    assert listed["expected"].sum() == pytest.approx(forecast(log, **question)["expected"].sum(), rel=0.05)


def test_a_log_that_is_silent_now_is_an_outage():
    log = steady_log(0, subjects=10)
    review = Review(log, as_of="2024-05-12")
    assert "s0" in review.silences["subject"] and any("outage" in warning for warning in review.warnings)
    assert review.silences.filter(subject="s0")["expected"].item() == pytest.approx(20, rel=0.2)
    found = Forecast(log, by="total", as_of="2024-05-12")
    assert found.verdict.startswith("Do not rely on this forecast. The data has no rows since 2024-04-22")


def test_every_december_is_three_times_as_much(no_backtest):
    months = pl.date_range(date(2019, 1, 1), date(2023, 11, 1), "1mo", eager=True)
    log = facts_of([("a", "pays", "b", month, 3000 if month.month == 12 else 1000) for month in months], "sum")
    assert forecast(log, by="total", amount="sum", ahead=1)["expected"].item() == pytest.approx(3000, rel=0.03)


def test_rent_is_on_the_first(no_backtest):
    days = pl.date_range(date(2023, 1, 1), date(2023, 12, 31), eager=True)
    rows = [("a", "pays", "food", day, 20) for day in days] + [
        ("a", "pays", "rent", d, 1000) for d in days if d.day == 1
    ]
    for as_of, amount in (("2023-11-28", 1140), ("2023-11-05", 140)):
        found = forecast(facts_of(rows, "sum"), by="total", amount="sum", as_of=as_of)
        assert found["expected"].item() == pytest.approx(amount, rel=0.1)


def test_a_mistyped_amount_and_its_reversal_are_not_expected_again(no_backtest):
    logs = (make_log(Traits(typo=typo), 0).rows for typo in (False, True))
    clean, mistyped = (forecast(log, by="subject", amount="amount").filter(subject=PLANTED) for log in logs)
    for figure in ("expected", "low", "high"):
        assert mistyped[figure].item() == pytest.approx(clean[figure].item(), rel=0.1)


def test_debits_are_reviewed_as_credits_are():
    log = make_log(Traits(refunds=True), 0, "tripled").rows
    log = pl.concat([log, log.filter(subject=PLANTED).tail(1).with_columns(subject=pl.lit("new"), amount=250_000.0)])
    credits, debits = (Review(log.with_columns(pl.col("amount") * sign), amount="amount") for sign in (1, -1))
    assert set(credits.surges["subject"]) == {"new", PLANTED}
    assert credits.movers.select("subject", "p", "significant").equals(
        debits.movers.select("subject", "p", "significant")
    )
    assert credits.movers["low"].to_list() == pytest.approx((-debits.movers["high"]).to_list())


def test_a_p_value_is_never_below_what_was_counted():
    log = make_log(Traits(), 0, "huge amount").rows
    surge = Review(log, amount="amount").surges.row(0, named=True)
    assert surge["p"] >= 1 / (1 + 16 * 24)  # subjects and weeks
    assert (surge["compared_periods"], surge["as_extreme"]) == (20, 0)


def test_an_ordinary_empty_week_of_a_rare_subject_is_not_rare():
    rng = np.random.default_rng(0)
    days = 20 * WEEK
    weekly_rates = np.append(np.geomspace(0.05, 1, 600), np.full(10, 20.0))
    rows = [
        (f"s{subject}", "buys", "bread", START + timedelta(int(day)))
        for subject, rate in enumerate(weekly_rates)
        for day in rng.integers(days, size=rng.poisson(rate * days / WEEK))
    ]
    movers = Review(facts_of(rows), top=len(weekly_rates)).movers
    is_as_forecast = pl.col("seen").is_between("low", "high")
    assert len(movers.filter(is_as_forecast, seen=0)) > 300
    assert movers.filter(is_as_forecast)["p"].min() == pytest.approx(0.1)
    assert movers.head(10).filter(is_as_forecast, seen=0).is_empty()


def test_a_nightly_job_is_expected_at_its_hour_and_missed_there():
    hours = [datetime(2024, 5, 1) + timedelta(hours=hour) for hour in range(24 * 14 + 3)]
    rows = [("other", "runs", "x", hour) for hour in hours]
    rows += [("job", "runs", "y", hour) for hour in hours[:-1] if hour.hour == 2] * 10
    review = Review(facts_of(rows), granularity="hour", last=1)
    assert review.silences.select("subject", "seen").rows() == [("job", 0)]
    assert review.silences["expected"].item() == pytest.approx(10, rel=0.15)


def test_rows_without_an_object_are_counted_on_request(no_backtest):
    log = facts_of([("Marchers", "protest", target, day) for day in range(60) for target in ("", "", "Police")])
    left_out = Forecast(log, by="total")
    assert "--keep-empty-object" in left_out.warnings[0]
    assert left_out.groups["expected"].item() == pytest.approx(7, rel=0.02)
    kept = forecast(log, by="object", keep_empty_object=True)
    assert dict(kept.select("object", "expected").rows()) == pytest.approx({"(none)": 14, "Police": 7}, rel=0.02)


def test_a_new_fact_surprises_more_than_routine_ones():
    routine = [(side, "clash", town, day) for day in range(100) for side, town in (("North", "Arn"), ("East", "Cul"))]
    surprises = Review(facts_of([*routine, ("Coast", "march", "Jot", 98)])).surprises
    assert surprises["subject"][0] == "Coast" and surprises["plausibility"][0] < 0 < surprises["plausibility"][1]


@pytest.mark.parametrize(
    ("written", "similar"),
    [
        ("Caldovai", "Caldovia"),
        ("caldovia.", "Caldovia"),
        ("Cáldovia", "Caldovia"),
        ("Caldoviaa", "Caldovia"),
        ("shop 13", None),
        ("Kaldonia", None),
    ],
)
@pytest.mark.parametrize("is_among_them", [True, False])
def test_a_lone_name_is_never_plausible_and_is_shown_with_its_like(written, similar, is_among_them):
    known = facts_of([(name, "visits", "Jorvmark", day) for day in range(40) for name in ("Caldovia", "shop 12")])
    row = facts_of([(written, "visits", "Jorvmark", 20)])
    found = audit(events=pl.concat([known, row])) if is_among_them else audit(events=known, facts=row)
    first = found.row(0, named=True)
    assert (first["subject"], first["similar_name"]) == (written, similar)
    assert first["plausibility"] <= (-1 if similar else 0)


@pytest.mark.slow
def test_many_true_answers_each_get_their_chance(tmp_path):
    members = facts_of(
        [(f"club {club}", "has", f"m{club}.{n}", year) for club in range(12) for n in range(5) for year in range(20)]
    )
    answers = Predictor(facts=members).predict("club 0", "has", "?", 20, top=6)
    assert all(answer.score < 0.3 and answer.chance > 0.9 for answer in answers[:5]) and answers[5].chance < 0.1
    build(input=members, out=tmp_path / "shards", task="forecast")
    ranking = evaluate(shards=tmp_path / "shards", zero_shot=True)
    assert ranking.metrics()["calibration_error"] > 0.3 and ranking.chance_error() < 0.05


def test_recorded_times_come_first_and_no_fall_is_larger_than_its_figure():
    facts = facts_of(
        [("Ana", "visits", "Bo", 10), *(("Ana", "calls", name, day) for day in range(20) for name in "CD")]
    )
    predictor = Predictor(facts=facts)
    times = predictor.predict("Ana", "visits", "Bo", "?", top=3, explain=True)
    assert (times[0].entity, times[0].known) == ("10", True) and times[1].evidence
    assert all(0 < fact.drop <= answer.score for answer in times for fact in answer.evidence)
    (answer,) = predictor.predict("Ana", "visits", "?", 12, top=1, explain=True)
    assert answer.evidence and all(0 < fact.chance_drop <= answer.chance for fact in answer.evidence)


def test_a_log_in_plain_seconds_is_not_forecast_for_seven_without_a_word(no_backtest):
    seconds = np.random.default_rng(0).integers(0, 3_000_000, 500)
    log = pl.DataFrame({"subject": "a", "object": "b", "time": seconds})
    assert "only 7 of the" in Forecast(log, by="total").warnings[0]
    assert "plain numbers" not in " ".join(Forecast(log, by="total", granularity=86400).warnings)


def test_several_files_are_not_named_after_the_first(no_backtest, tmp_path):
    log = steady_log(0, subjects=3, weeks=3)
    files = [tmp_path / "north.csv", tmp_path / "south.csv"]
    log.head(30).write_csv(files[0])
    log.slice(30).write_csv(files[1])
    Forecast(files, by="total", html=tmp_path / "page.html")
    assert "<h1><bdi>2 files</bdi>" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_words():
    assert [PeriodName.of(*span).earlier(3) for span in ((7, "day"), (1, "hour"), (30, "day"))] == [
        "3 earlier weeks",
        "3 earlier hours",
        "3 earlier spans of 30 days",
    ]
    assert [share(value) for value in (0, 0.00004, 0.223)] == ["0.0%", "0.0040%", "22.3%"]
    assert against("1.0%", "1.0%", "by counting") == "about the same as by counting"


@pytest.mark.parametrize("price", [7.5, 0.1, 19.99])
def test_an_amount_that_never_changes_is_always_in_its_interval(price):
    days = pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 10, 26), eager=True)
    log = pl.DataFrame({"subject": "ann", "relation": "pays", "object": "rent", "time": days, "price": price})
    forecast = Forecast(log, by="subject", amount="price")
    assert forecast.as_json()["backtest"]["coverage"] == 1
    assert forecast.outcome != "unreliable"
