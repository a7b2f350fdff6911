"""stoke-forecast, from a file to the list, the backtest and the report."""

import json
import os
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from selenium import webdriver
from selenium.webdriver.common.by import By

from stoke_common.facts import Triples
from stoke_prep import build
from stoke_prep.building.demo import demo_table
from stoke_prep.inputs.options import ReadOptions
from stoke_prep.shards import StokeError
from stoke_prep.shards.time_axis import TimeAxis
from stoke_train import forecast, train
from stoke_train.cli.forecast import main
from stoke_train.counting.history import History
from stoke_train.forecasting import chances, listing
from stoke_train.forecasting.forecast import forecast_events
from stoke_train.forecasting.lists.backtest import Backtest, Trial
from stoke_train.forecasting.lists.event_features import Snapshot
from stoke_train.forecasting.lists.proposals import HALF_LIVES, ListFilter, Proposer
from tests.plain.event_features import plain_features
from tests.support import TINY, TINY_FORECAST, as_facts, invoke, random_facts, real_data, write_facts

FACTS = [(s, r, o, int(t[-2:])) for s, r, o, t in random_facts(500, entities=12)]
FACT = st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 3), st.integers(-3, 25))


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(chances, "_STEPS", 10)
    monkeypatch.setattr(listing, "_SHORTLIST", 60)


@settings(max_examples=40)
@given(st.sets(FACT, min_size=1, max_size=40), st.integers(0, 20), st.integers(1, 6))
def test_features_and_baselines_are_the_plain_ones(facts, later, ahead):
    history = History(as_facts(list(facts)))
    cut, asked = history.first + later, [(0, 0, 1), (2, 1, 2), (3, 1, 0)]
    past, known = Snapshot(history, cut, ahead), [fact for fact in facts if fact[3] <= cut]
    features = past.features(Triples.from_rows(asked))
    for row, fact in enumerate(asked):
        found = {name: values[row] for name, values in features.items()}
        assert found == pytest.approx(plain_features(known, fact, cut, ahead), abs=1e-5)
    counts = Counter()
    for *fact, time in known:
        counts[tuple(fact)] += 0.5 ** ((cut - time) / (2 * ahead))
    listed = [counts[tuple(fact)] for fact in Proposer(past, ListFilter()).by_counting(2, 5).to_array().tolist()]
    assert listed == pytest.approx(sorted(counts.values(), reverse=True)[:5])
    for s, r, o in Proposer(past, ListFilter(new_only=True)).by_counting(2, 5).to_array().tolist():
        assert (s, r, o) not in counts and (s, 1 - r, o) in counts


def test_steadiness_is_about_the_share_of_periods_that_had_a_fact():
    facts = [(0, 0, every, t) for every in (7, 14, 28) for t in range(0, 700, every)]
    past = Snapshot(History(as_facts(facts)), 699, 7)
    features = past.features(Triples.from_rows((0, 0, o) for o in (7, 14, 28, 1)))
    odds = np.exp(past.steadiness(features)["fact_log_odds_16"] - 1)
    assert odds / (1 + odds) == pytest.approx([1, 0.5, 0.25, 0], abs=0.06)


@pytest.mark.parametrize("options", [{}, {"new_only": True}])
def test_a_backtest_is_the_forecast_from_the_facts_up_to_its_cut(tmp_path, quick, options):
    """So nothing after a cut reaches its list or its chances: not even a new name, which moves every id."""
    later = [("a", "a", f"e{i}", 19) for i in range(9)]
    whole = forecast_events(write_facts(tmp_path / "all.tsv", FACTS + later), ReadOptions(), {}, ahead=2, **options)
    assert [trial.cut + 1 for trial in whole.backtest.trials] == list(range(4, 20, 2))
    for trial in whole.backtest.trials[1::5]:
        last = trial.cut + 1
        then = forecast(write_facts(tmp_path / "then.tsv", [f for f in FACTS if f[3] <= last]), ahead=2, **options)
        np.testing.assert_allclose(then["chance"], trial.chance, atol=1e-5)
        occurred = {fact[:3] for fact in FACTS if last < fact[3] <= last + 2}
        assert [row[:3] in occurred for row in then.rows()] == trial.came_true.tolist()


def test_the_command_on_a_graph_with_regularities(tmp_path):
    table = demo_table().frame.drop("line")
    table.write_csv(tmp_path / "events.csv")
    result = invoke(main, tmp_path / "events.csv", "--top", 50, "--json", "--out", tmp_path / "list.csv")
    found = json.loads(result.stdout)
    assert (found["from"], found["to"]) == ("2024-06-29", "2024-07-05")
    backtest, chance = found["backtest"], [event["chance"] for event in found["events"]]
    assert len(chance) == 50 and chance == sorted(chance, reverse=True) and 0 < chance[-1] < chance[0] < 1
    assert abs(backtest["stated"] - backtest["came_true"]) < 0.08 and len(backtest["cuts"]) == 8
    assert backtest["came_true"] > max(baseline["came_true"] for baseline in backtest["baselines"].values())
    assert pl.read_csv(tmp_path / "list.csv").drop("from", "to").to_dicts() == found["events"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.csv", "list.csv"]


def test_tuning_moves_chances_most_of_the_way_to_what_came_true():
    network = chances.ChanceNetwork.built_in().requires_grad_(False)
    features = torch.zeros(4000, len(network.feature_names))
    period = chances.Examples(features, torch.ones(4000, 1), torch.ones(4000), torch.arange(4000.0) % 2)
    untuned = network(features)[0].item()
    assert untuned < -2 and network.tuned_logits(period, [])[0].item() == pytest.approx(untuned)
    assert network.tuned_logits(period, [period])[0].item() == pytest.approx(0.15 * untuned, abs=0.1)


def test_one_week_of_real_events_is_enough_to_beat_counting():
    """There is no earlier period to tune on, so this is the shipped network alone."""
    columns = ["subject", "relation", "object", "time"]
    facts = pl.read_csv(real_data("icews14") / "train.txt", separator="\t", has_header=False, new_columns=columns)
    week = (pl.col("time").str.to_date().dt.ordinal_day() - 1) // 7
    hits = Counter()
    for number in range(2, 42, 5):
        seen, then = facts.filter(week == number), facts.filter(week == number + 1)
        commonest = seen.group_by(columns[:3]).len().sort("len", *columns[:3], descending=True).head(200)
        events = forecast(seen, top=200)
        hits["stated"] += events["chance"].sum()
        for name, listed in {"model": events, "count": commonest}.items():
            hits[name] += len(listed.join(then, columns[:3], "semi"))
    assert hits["model"] > 1.05 * hits["count"] and hits["stated"] == pytest.approx(hits["model"], rel=0.1)


def test_narrowing_a_frame(quick):
    frame = pl.DataFrame(FACTS, ["subject", "relation", "object", "time"], orient="row")
    for wanted in ({"subject": "e9"}, {"relation": "r1", "object": "e3"}, {"subject": "e2", "new_only": True}):
        events = forecast(frame, ahead=5, top=8, **wanted)
        assert len(events) == 8
        assert events["new"].to_list() == [row[:3] not in {fact[:3] for fact in FACTS} for row in events.rows()]
        for column, value in wanted.items():
            assert set(events[column.removesuffix("_only")]) == {value}
    with pytest.raises(StokeError, match=r"--subject: the data knows no entity 'E1'\. Closest: 'e1'"):
        forecast(frame, subject="E1")


@pytest.mark.parametrize("facts", [FACTS[:1], FACTS])
def test_short_data_is_called_so(tmp_path, quick, facts):
    result = invoke(
        main, write_facts(tmp_path / "f.tsv", facts), "--ahead", 30, "--json", "--html", tmp_path / "r.html"
    )
    assert json.loads(result.stdout)["backtest"]["came_true"] is None
    assert "too short to tell" in result.stderr and "too short to tell" in (tmp_path / "r.html").read_text()


def test_a_list_of_nothing(tmp_path, quick, caplog):
    file = write_facts(tmp_path / "f.tsv", [("a", "r", "a", t) for t in range(9)])
    assert forecast(file, ahead=1, new_only=True, html=tmp_path / "r.html").is_empty()
    assert "Nothing in the past suggests" in caplog.text


@pytest.mark.parametrize(
    ("hits", "words"),
    [
        ([5, 5, 5, 5], "no better than"),
        ([9, 2, 9, 3], "may be luck"),
        ([7, 8, 7, 8], "does better"),
        ([9], "too short"),
    ],
)
def test_verdicts(hits, words):
    counts = [1] * (len(HALF_LIVES) - 1) + [5]
    trials = [Trial(cut, np.full(10, 0.9), np.arange(10) < count, counts) for cut, count in enumerate(hits)]
    backtest = Backtest(trials, TimeAxis(0, "step", 9), 1, False)
    assert words in backtest.verdict and backtest.best == "count, no decay"
    assert ("too high" in (backtest.calibration_warning or "")) == (len(hits) > 1)


@pytest.mark.parametrize("options", [TINY_FORECAST, TINY])
def test_a_run_is_tested_only_after_its_valid_split(tmp_path, quick, options):
    file = write_facts(tmp_path / "f.tsv", FACTS)
    shards = build(input=file, out=tmp_path / "shards", task="forecast", split="50/20/30", budget=8)
    result = forecast_events(
        file, ReadOptions(), {}, ahead=2, run=train(shards.folder, tmp_path / "run", max_steps=2, **options)
    )
    cuts = [trial.cut for trial in result.backtest.trials]
    assert cuts == [cut for cut in range(3, 19, 2) if cut >= shards.facts("valid")[:, 3].max()] != []
    assert not result.events.equals(forecast(file, ahead=2))


def test_mistakes(tmp_path, fast_run):
    file = write_facts(tmp_path / "f.csv", FACTS)
    for words, message in [
        (["--run", fast_run], "cannot forecast"),
        (["--out", file], "would replace a file"),
        (["--html", "report.txt"], "must end in"),
        (["--ahead", 0], "at least 1"),
    ]:
        assert message in invoke(main, file, *words, code=1).stderr


@pytest.fixture
def browser():
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("chromedriver is not on the PATH")
    options = webdriver.ChromeOptions()
    for flag in ("headless", "disable-gpu", "disable-background-networking", "disable-component-update"):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def test_the_report_in_a_browser(tmp_path, quick, browser):
    name = "<img src=x onerror=alert(1)>$\\x$" + "W" * 90
    facts = [*FACTS, *((name, "<b>r</b>", "NA", t) for t in range(1, 21))]
    terminal = invoke(main, write_facts(tmp_path / "f.tsv", facts), "--ahead", 2, "--html", tmp_path / "r.html").stderr
    browser.get((tmp_path / "r.html").as_uri())
    for width in (1280, 360):
        metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        drawn = browser.execute_script("return [...document.images].map(i => i.naturalWidth > 0 && i.width > 200)")
        assert drawn == [True] * 22
    event = browser.find_element(By.CLASS_NAME, "event")
    assert event.find_element(By.CLASS_NAME, "fact").text == f"{name} · <b>r</b> · NA"
    assert not event.find_element(By.TAG_NAME, "time").is_displayed()
    event.find_element(By.TAG_NAME, "summary").click()
    assert event.find_element(By.TAG_NAME, "time").text == "20"
    said = [line.removeprefix("Warning: ") for line in terminal.splitlines() if line.startswith("Warning: ")]
    assert [warning.text for warning in browser.find_elements(By.CLASS_NAME, "warning")] == said != []
    assert not browser.execute_script(
        "return document.scripts.length + performance.getEntriesByType('resource').length"
    )
