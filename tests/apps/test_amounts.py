"""Amounts have heavy tails. One group's never spoil another's figures, and a forecast's figures agree."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from stoke_train import Forecast, forecast
from tests.apps.test_reviews import flagged
from tests.support import steady_log

FIGURES = ["chance", "expected", "low", "high"]
LAST_WEEK = pl.col("time") > date(2024, 5, 12)
CHANGES = {
    "one old row": lambda price: pl.when(pl.int_range(pl.len()).over("subject") == 9).then(1e5).otherwise(price),
    "one absurd row": lambda price: pl.when(pl.int_range(pl.len()).over("subject") == 9).then(1e9).otherwise(price),
    "another unit": lambda price: price * 1e4,
    "the last week": lambda price: pl.when(LAST_WEEK).then(price * 1e3).otherwise(price),
    "refunds": lambda price: price * -50,
    "nothing": lambda price: price * 0,
}


def sales(customers, seed=0):
    """140 days, on which each customer has about three rows, with prices near 20. Customer c0 ends with a surge."""
    rng = np.random.default_rng(seed)
    rates = np.full((customers, 140), 3.0)
    rates[0, -7:] *= 5
    rows = rng.poisson(rates)
    customer, day = (np.repeat(index.ravel(), rows.ravel()) for index in np.indices(rows.shape))
    return pl.DataFrame({"customer": customer, "day": day, "price": rng.lognormal(2.9, 0.5, len(day)).round(2)}).select(
        subject=pl.format("c{}", "customer"),
        relation=pl.lit("buys"),
        object=pl.lit("tea"),
        time=pl.date(2024, 1, 1) + pl.duration(days="day"),
        price="price",
    )


def changed(log, change):
    price = pl.col("price")
    return log.with_columns(price=pl.when(subject="c1").then(CHANGES[change](price)).otherwise(price))


@pytest.mark.parametrize("customers", [3, 50])
@pytest.mark.slow
def test_whatever_is_done_to_one_groups_amounts_the_others_figures_and_flags_stay(no_backtest, customers):
    def of_the_others(log):
        figures = forecast(log, by="subject", amount="price").filter(pl.col("subject") != "c1").sort("subject")
        return figures[FIGURES].to_numpy(), [set(own) - {"c1"} for own in flagged(log, "price")]

    figures, flags = of_the_others(log := sales(customers, seed=customers))
    assert flags == [{"c0"}, set()]
    for change in CHANGES:
        now, flags_now = of_the_others(changed(log, change))
        assert now == pytest.approx(figures, rel=0.1) and flags_now == flags, change


def test_one_absurd_row_does_not_spoil_the_total(no_backtest):
    clean, spoilt = (
        forecast(log, by="total", amount="price") for log in (sales(60), changed(sales(60), "one absurd row"))
    )
    assert spoilt["expected"].item() == pytest.approx(clean["expected"].item(), rel=0.1)
    assert spoilt["high"].item() < 1.5 * clean["high"].item()


def test_a_wholesale_account_hides_no_shops_surge():
    invoices = [
        ("wholesale", "buys", "tea", date(2024, 1, 3) + timedelta(7 * week), 5000.0 + week) for week in range(20)
    ]
    log = pl.concat([sales(10), pl.DataFrame(invoices, sales(1).schema, orient="row")])
    assert flagged(log, "price") == [["c0"], []]


def test_a_total_follows_its_own_prices():
    days = pl.date_range(date(2024, 1, 1), date(2024, 5, 19), eager=True)
    log = pl.DataFrame(
        {"subject": "shop", "object": "till", "time": days, "takings": np.where(np.arange(140) < 105, 100.0, 200.0)}
    )
    found = forecast(log, by="total", amount="takings", columns="1,2,3")
    assert found["expected"].item() == pytest.approx(1400, rel=0.05)


@pytest.mark.parametrize("ahead", [1, 7, 1000])
@pytest.mark.parametrize("amount", [None, "price"])
def test_a_chance_agrees_with_its_interval_and_with_what_is_expected(no_backtest, ahead, amount):
    log = steady_log(0, weeks=8)
    assert forecast(log, by="total", ahead=ahead, amount=amount)["chance"].item() > 0.999
    groups = forecast(log, by="subject", ahead=ahead, amount=amount)
    assert (groups.filter(pl.col("low") > 0)["chance"] >= 0.8).all() and (groups["low"] > 0).any()
    assert groups["expected"].is_between(groups["low"], groups["high"]).all()


def test_intervals_widen_after_they_have_missed():
    """Each subject's level jumps now and then, which no smoothing foresees."""
    rng = np.random.default_rng(0)
    level = np.exp(3 + np.cumsum(rng.normal(0, np.where(np.arange(60) < 40, 0.01, 0.35), (12, 60)), axis=1))
    rows = rng.poisson(level.clip(max=300))
    subject, step = (np.repeat(index.ravel(), rows.ravel()) for index in np.indices(rows.shape))
    found = Forecast(pl.DataFrame({"subject": subject, "object": -1, "step": step}), by="subject", ahead=1)
    assert 0.7 < found.as_json()["backtest"]["coverage"] < 0.9


def test_intervals_of_many_groups_narrow_where_they_held_too_often():
    """Amounts of both signs, with a rare huge one: a normal distribution's interval is far too wide for them."""
    rng = np.random.default_rng(0)
    subject, step = (np.repeat(index.ravel(), 8) for index in np.indices((80, 30)))
    delay = rng.normal(0, np.where(rng.random(len(step)) < 0.02, 30, 1))
    log = pl.DataFrame({"subject": subject, "object": -1, "step": step, "delay": delay})
    found = Forecast(log, by="subject", ahead=1, amount="delay", columns="1,2,3")
    assert 0.76 < found.as_json()["backtest"]["coverage"] < 0.84


def test_a_total_is_not_led_by_a_busy_time_long_ago():
    """Counted in rows, the errors of the busy time dwarf all later ones."""
    rng = np.random.default_rng(0)
    level = np.concatenate([3000 * rng.lognormal(0, 0.3, 20), np.full(10, 50)])
    step = np.repeat(np.arange(len(level)), rng.poisson(level))
    found = forecast(pl.DataFrame({"subject": 0, "object": 1, "step": step}), by="total", ahead=1)
    assert 50 / 1.5 < found["expected"].item() < 50 * 1.5
