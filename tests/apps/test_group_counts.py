"""stoke-forecast --by and --amount, and the files that it writes."""

import csv
import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stoke_apps.cli.reports import forecast as main
from stoke_prep.shards import StokeError
from stoke_train import Forecast, forecast
from tests.support import invoke, steady_log

LOG = steady_log(0, weeks=24)
CUT = pl.date(2024, 5, 19)


@pytest.mark.parametrize("amount", [None, "price"])
@pytest.mark.slow
def test_a_steady_log_is_forecast_as_well_as_by_smoothing_and_its_intervals_hold(amount):
    found = Forecast(LOG, by="subject", amount=amount, ahead=(7, 28))
    backtest, groups = found.as_json()["backtest"], found.groups
    assert backtest["squared_error"] < 1.05 * found.baselines["squared_error"].min()
    assert 0.72 < backtest["coverage"] < 0.88
    for by_horizon in backtest["horizons"].values():
        assert by_horizon["stated"] == pytest.approx(by_horizon["came_true"], abs=0.03)
    assert set(groups["subject"]) == set(LOG["subject"]) and groups["expected"].is_sorted(descending=True)
    assert groups["expected"].is_between(groups["low"], groups["high"]).all() and groups["low"].min() == 0
    s0 = groups.row(by_predicate=pl.col("subject") == "s0", named=True)
    assert s0["expected"] == pytest.approx(20 * (LOG["price"].mean() if amount else 1), rel=0.2)


@pytest.mark.parametrize("question", [{"by": "aisle,subject"}, {"by": "total", "amount": "price"}])
@pytest.mark.slow
def test_nothing_after_the_cut_is_read(question):
    before, after = LOG.filter(pl.col("time") <= CUT), LOG.filter(pl.col("time") > CUT)
    others = after.with_columns(subject=pl.lit("a newcomer"), aisle=pl.lit("a"), price=-1e6)
    then = forecast(before, ahead=(7, 10), **question)
    for later in (others, after):
        as_of = forecast(pl.concat([later, before]), ahead=(7, 10), as_of="2024-05-19", **question)
        assert_frame_equal(as_of.drop("happened"), then, rel_tol=1e-6)
    week = after.filter(pl.col("time") <= pl.date(2024, 5, 26))
    assert as_of["happened"].sum() == pytest.approx(week["price"].sum() if "amount" in question else len(week), abs=2)
    period = Forecast(LOG, **question).backtest.row(by_predicate=pl.col("from") == "2024-05-20", named=True)
    assert (period["stated"], period["came_true"]) == pytest.approx((then["expected"].sum(), as_of["happened"].sum()))


def test_what_happened_is_unknown_where_the_file_ends_too_soon():
    assert forecast(LOG, by="total", as_of="2024-06-10")["happened"].to_list() == [None]
    assert forecast(LOG, by="total", as_of="2024-06-09")["happened"].item() > 0


def test_a_total_includes_newcomers():
    log = pl.DataFrame({"from": [f"u{i}" for i in range(700)], "to": "shop", "step": np.arange(700) // 10})
    assert forecast(log, by="total")["expected"].item() == pytest.approx(70, rel=0.02)
    assert forecast(log, by="subject")["expected"].sum() < 35


@pytest.mark.slow
def test_a_filter_only_filters():
    pairs = forecast(LOG, by="subject,aisle").filter(subject="s7").drop("subject")
    assert_frame_equal(forecast(LOG, by="aisle", subject="s7"), pairs)
    assert_frame_equal(forecast(LOG, by="aisle", subject="s7", top=2), pairs.head(2))


def test_amounts_may_be_negative():
    log = LOG.with_columns(pl.col("price") - pl.col("price").mean() - 1)
    found = Forecast(log, by="aisle", amount="price")
    assert (found.groups["expected"] < 0).all() and (found.groups["low"] < found.groups["expected"]).all()


@pytest.mark.parametrize(
    ("written", "total"),
    [
        (["1234.5", "2", "-1e1"], 1226.5),
        (["$1,234.50", "$2", "($10.00)"], 1226.5),
        (["1.234,50 €", "2", "-10,0"], 1226.5),
        (["1 234,5", "", "-8"], 1226.5),
        (["1,234", "2", "3"], "before decimals or between thousands"),
        (["1.5", "two", "3"], "row 2: the amount 'two' is not a number"),
        (["1.5", "inf", "3"], "row 2: the amount 'inf' is not a number"),
    ],
)
def test_amounts_as_people_save_them(written, total):
    log = pl.DataFrame({"subject": "a", "relation": "r", "object": "b", "time": [1, 2, 2, 2], "sum": ["0", *written]})
    log = log[[1, 2, 3, 0]]
    if isinstance(total, str):
        with pytest.raises(StokeError, match=total):
            forecast(log, by="total", amount="sum", ahead=1, as_of=1)
    else:
        assert forecast(log, by="total", amount="sum", ahead=1, as_of=1, empty_as_zero=True)["happened"].item() == total


@pytest.mark.slow
def test_the_command_writes_names_as_text_and_prints_the_head(tmp_path):
    names = {"s1": "=1+1", "s2": "007", "s3": "{=SUM(A1)}", "s4": "https://example.org", "s5": "2024-01-02"}
    file = tmp_path / "log.csv"
    LOG.select(pl.col("subject").replace(names).alias("from"), to="object", date="time").write_csv(file)
    groups = json.loads(invoke(main, file, "--by", "from", "--ahead", "7,14", "--json").stdout)["groups"]
    assert list(groups[0]) == ["from (column)", "chance", "expected", "low", "high", "chances"]
    assert list(groups[0]["chances"]) == ["7", "14"]
    printed = invoke(main, file, "--by", "subject", "--out", tmp_path / "week.xlsx").stdout
    head = printed.split("\n... and 40 more")[0].splitlines()[2:]
    assert [line.split("  ")[-1] for line in head] == [group["from (column)"] for group in groups[:20]]
    assert (
        "... and 40 more" in printed and "more" not in invoke(main, file, "--by", "subject").stdout.split("Typical")[0]
    )
    sheet = pl.read_excel(tmp_path / "week.xlsx", sheet_name="groups")
    assert sheet["subject"].to_list() == [group["from (column)"] for group in groups]
    assert set(names.values()) < set(sheet["subject"])
    with zipfile.ZipFile(tmp_path / "week.xlsx") as workbook:
        cells = ElementTree.fromstring(workbook.read("xl/worksheets/sheet1.xml"))
    assert {cell.get("t") for cell in cells.iterfind(".//{*}c") if cell.get("r").startswith("A")} == {"s"}  # strings
    assert cells.find(".//{*}f") is None and cells.find(".//{*}hyperlink") is None
    invoke(main, file, "--by", "subject", "--out", tmp_path / "week.csv")
    with (tmp_path / "week.csv").open(encoding="utf-8-sig", newline="") as written:
        first_column = [row[0] for row in csv.reader(written)][1:]
    assert first_column == ["'=1+1" if name == "=1+1" else name for name in sheet["subject"]]
    assert "being output of stoke-forecast: week.csv" in invoke(main, tmp_path, "--by", "total").stderr
