"""stoke-forecast's lists of whole facts, from a file to the backtest's verdict."""

import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from stoke_apps.cli.reports import forecast as main
from stoke_apps.forecasting import answers
from stoke_apps.forecasting.backtest import verdicts
from stoke_apps.forecasting.backtest.backtest import Backtest, Measure, Outcome
from stoke_apps.forecasting.backtest.trials import Trial
from stoke_apps.forecasting.counts.smoothing import Smoothing, Tally
from stoke_apps.forecasting.lists.baselines import CountingLists
from stoke_apps.forecasting.lists.event_features import Snapshot
from stoke_apps.forecasting.lists.proposals import ListFilter
from stoke_apps.forecasting.rhythm import Calendar
from stoke_apps.forecasting.words import PeriodName
from stoke_common.facts import Triples
from stoke_common.time_axis import TimeAxis
from stoke_prep import build
from stoke_prep.building.demo import demo_table
from stoke_prep.shards import StokeError
from stoke_train import Forecast, forecast, train
from stoke_train.counting.decayed import DecayedCounts
from stoke_train.counting.history import ROLES, History
from tests.plain.event_features import plain_features
from tests.support import TINY, TINY_FORECAST, as_facts, invoke, random_facts, real_data, steady_log, write_facts

FACTS = [(s, r, o, int(t[-2:])) for s, r, o, t in random_facts(500, entities=12)]
FACT = st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(0, 3), st.integers(-3, 25))


@settings(max_examples=40)
@given(st.sets(FACT, min_size=1, max_size=40), st.integers(0, 20), st.integers(1, 6))
def test_features_are_the_plain_ones(facts, later, ahead):
    history = History(as_facts(list(facts)))
    cut, asked = history.first + later, [(0, 0, 1), (2, 1, 2), (3, 1, 0)]
    past, known = Snapshot(DecayedCounts(history, cut, ahead)), [fact for fact in facts if fact[3] <= cut]
    features = past.features(Triples.from_rows(asked))
    for row, fact in enumerate(asked):
        found = {name: values[row] for name, values in features.items()}
        assert found == pytest.approx(plain_features(known, fact, cut, ahead), abs=1e-5)


@settings(max_examples=40)
@given(st.lists(FACT, min_size=1, max_size=60), st.integers(0, 20), st.integers(1, 6))
def test_baselines_count_steps_rows_and_periods(rows, later, ahead):
    history = History(as_facts(rows))
    cut, tally = (
        history.first + later,
        Tally(history, history.groups(*ROLES), Calendar(TimeAxis(0, "step", 9)), (ahead,)),
    )
    counts, known = Smoothing(tally, cut), [row for row in rows if row[3] <= cut]
    baselines = CountingLists(
        Snapshot(counts.decayed), counts, ListFilter(), Triples.from_rows([(0, 0, 1), (1, 0, 0)]), 5
    )
    scores = dict(baselines._scores(baselines.facts))
    for at, fact in enumerate(map(tuple, baselines.facts.to_array().tolist())):
        ages = [(cut - row[3]) / ahead for row in known if row[:3] == fact]
        for name, counted in {"rows": ages, "count": set(ages), "periods": set(map(int, ages))}.items():
            assert scores[f"{name}, half-life {2 * ahead}"][at] == pytest.approx(sum(0.5 ** (a / 2) for a in counted))
        assert (scores["reply"][at] > 0) == (not ages and fact[::-1] in {row[:3] for row in known})


@pytest.mark.parametrize("options", [{}, {"new_only": True}, {"each": "subject", "top": 3}])
@pytest.mark.slow
def test_a_backtest_is_the_forecast_from_the_facts_up_to_its_cut(tmp_path, quick, options):
    """So nothing after a cut reaches its list or its chances: not even a new name, which moves every id."""
    file = write_facts(tmp_path / "all.tsv", FACTS + [("a", "a", f"e{i}", 19) for i in range(9)])
    periods = Forecast(file, ahead=(2, 5), **options).backtest
    assert periods["from"].to_list() == [str(step) for step in range(3, 20, 2)]
    for period in periods.to_dicts()[3::5]:
        last = int(period["from"]) - 1
        then = forecast(write_facts(tmp_path / "then.tsv", [f for f in FACTS if f[3] <= last]), ahead=(2, 5), **options)
        as_of = forecast(file, ahead=(2, 5), as_of=last, **options)
        assert_frame_equal(as_of.drop("happened"), then, abs_tol=1e-5)
        rows = Counter(fact[:3] for fact in FACTS if last < fact[3] <= last + 2)
        assert as_of["happened"].to_list() == [rows[row[:3]] for row in then.rows()]
        assert (period["stated"], period["came_true"]) == pytest.approx(
            (then["chance"].mean(), (as_of["happened"] > 0).mean())
        )


@pytest.mark.slow
def test_a_filter_only_filters(quick):
    log = steady_log(0, subjects=12, weeks=6)
    everything = forecast(log, top=2000, ahead=(7, 14))
    questions = [{"subject": "s3"}, {"object": "o5", "top": 3}, {"new_only": True}, {"each": "object"}, {"top": 1}]
    for question in questions:
        found = forecast(log, ahead=(7, 14), **question)
        same = found.select(ROLES).join(everything, ROLES, maintain_order="left")
        assert 2 * len(same) > len(found)
        assert_frame_equal(same, found.join(same, ROLES, "semi", maintain_order="left"), abs_tol=1e-5)


def test_every_subject_gets_its_list(quick):
    log = pl.concat([steady_log(1, subjects=30, weeks=5), steady_log(1).head(1).with_columns(subject=pl.lit("once"))])
    events = forecast(log, each="subject", ahead="7,14,28")
    assert dict(events["subject"].value_counts().rows()) == dict.fromkeys(log["subject"], 5)
    number = pl.col("subject").str.extract(r"\d+", 0).cast(int)
    assert events.equals(events.sort(number, -pl.col("chance"), maintain_order=True))
    by_horizon = events.select("chance", "chance_7", "chance_14", "chance_28").to_numpy()
    assert (np.diff(by_horizon) >= 0).all() and (by_horizon[:, 3] > by_horizon[:, 0]).any()
    assert (events["expected"] >= events["chance"]).all()


@pytest.mark.slow
def test_expected_rows_and_amounts_of_a_fact(quick):
    rows = [("Ana", "buys", "tea", day, 2.5) for day in range(70) for _ in range(3)]
    log = pl.DataFrame(rows, [*ROLES, "time", "price"], orient="row")
    assert forecast(log)["expected"][0] == pytest.approx(21, rel=0.05)
    tea = forecast(log, amount="price").row(0, named=True)
    assert tea["low"] <= 52.5 <= tea["high"] and tea["expected"] == pytest.approx(52.5, rel=0.02)


@pytest.mark.slow
def test_replies_are_foreseen_where_nothing_repeats(monkeypatch):
    monkeypatch.setattr(answers, "CUTS", 4)
    pairs = [(f"a{i}", f"b{i}", i // 4) for i in range(240)]
    rows = [(a, "rates", b, t) for a, b, t in pairs] + [(b, "rates", a, t + 1) for a, b, t in pairs if t < 59]
    found = Forecast(pl.DataFrame(rows, [*ROLES, "time"], orient="row"), ahead=1, top=4)
    assert set(found.events["subject"]) == {f"b{i}" for i in range(236, 240)}
    assert found.as_json()["backtest"]["baselines"]["reply"]["came_true"] == 1 and not found.clear_win


@pytest.mark.parametrize(("rows", "names", "days"), [(20, 4, 100), (150, 6, 70), (1500, 25, 60)])
@pytest.mark.slow
def test_noise_claims_no_win(quick, rows, names, days):
    wins = Counter()
    for seed in range(7):
        columns = np.random.default_rng(seed).integers(0, (names, 1, names, days), (rows, 4))
        noise = pl.DataFrame(columns, [*ROLES, "time"], orient="row")
        for question in ({}, {"by": "subject"}):
            found = Forecast(noise, **question)
            wins[tuple(question)] += found.clear_win or found.outcome == "better" or "does better" in found.verdict
    assert not wins.total()


@pytest.mark.slow
def test_the_command_on_a_graph_with_regularities(tmp_path):
    table = demo_table().frame.drop("line")
    table.write_csv(tmp_path / "events.csv")
    result = invoke(main, tmp_path / "events.csv", "--top", 50, "--json", "--out", tmp_path / "list.csv")
    found = json.loads(result.stdout)
    assert (found["from"], found["to"]) == ("2024-06-29", "2024-07-05")
    backtest, chance = found["backtest"], [event["chance"] for event in found["events"]]
    assert len(chance) == 50 and chance == sorted(chance, reverse=True) and 0 < chance[-1] < chance[0] < 1
    assert abs(backtest["stated"] - backtest["came_true"]) < 0.08 and len(backtest["periods"]) == 16
    assert backtest["came_true"] > max(baseline["came_true"] for baseline in backtest["baselines"].values())
    assert pl.read_csv(tmp_path / "list.csv").drop("from", "to").to_dicts() == found["events"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["events.csv", "list.csv"]


@pytest.mark.slow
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
    backtest = json.loads(result.stdout)["backtest"]
    assert backtest["came_true"] is backtest["baselines"]["count, no decay"]["came_true"] is None
    assert "too short to tell" in result.stderr and "too short to tell" in (tmp_path / "r.html").read_text()


def test_a_list_of_nothing(tmp_path, quick, caplog):
    file = write_facts(tmp_path / "f.tsv", [("a", "r", "a", t) for t in range(9)])
    assert forecast(file, ahead=1, new_only=True, html=tmp_path / "r.html").is_empty()
    assert "Nothing in the past suggests" in caplog.text


def backtest_of(hits, stated, counted=5, listed=10):
    waits = [np.where(np.arange(listed) < count, 1, 9) for count in hits]
    baselines, chances = {"a": {"came_true": 0}, "b": {"came_true": counted / listed}}, np.full((listed, 1), stated)
    trials = [
        Trial(cut, {"stated": stated, "came_true": np.mean(wait == 1)}, baselines, chances, wait)
        for cut, wait in enumerate(waits)
    ]
    return Backtest(
        Measure.HIT_RATE, trials, (1,), 99, lambda cut: {"from": str(cut), "to": str(cut)}, PeriodName.of(1, "day")
    )


@pytest.mark.parametrize(
    ("backtest", "outcome", "words", "is_unreliable"),
    [
        (backtest_of([5, 5, 5, 5], 0.5), "no_better", "no better than", False),
        (backtest_of([9, 2, 9, 3], 0.5), "ahead", "not statistically significant", False),
        (backtest_of([6, 6, 6, 6], 0.5), "ahead", "not statistically significant", False),
        (backtest_of([7, 8, 7, 8], 0.7), "better", "does better", False),
        (backtest_of([9], 0.5), "too_short", "too short", False),
        (backtest_of([1] * 8, 0.99, counted=1, listed=1), "no_better", "Every listed fact came true", False),
        (backtest_of([1, 2, 1, 2], 0.15), "worse", "clearly worse", True),
        (backtest_of([0, 1, 0, 0], 0.02, counted=1), "too_few_hits", "Too few", True),
        (backtest_of([4, 5, 4, 5], 0.2, counted=5, listed=200), "no_better", "Far less came true", True),
    ],
)
def test_verdicts(backtest, outcome, words, is_unreliable):
    found = json.loads(json.dumps(verdicts.as_json(backtest)))
    assert backtest.outcome is Outcome(outcome) and backtest.best == "b"
    assert found["outcome"] == outcome and words in found["verdict"] and found["clear_win"] is (outcome == "better")
    assert ("Do not rely on this list" in " ".join(verdicts.warnings_of(backtest))) == is_unreliable


@pytest.mark.parametrize(
    ("backtest", "words"),
    [
        (backtest_of([0, 0, 1, 0, 0, 0, 0, 0], 0.01375, listed=200), "22.0 times too high"),
        (backtest_of([152, 160, 152, 160], 0.9, listed=200), "12.0 points too high"),
        (backtest_of([30, 31, 29, 30], 0.05, listed=200), "3.0 times too low"),
        (backtest_of([0] * 8, 0.01, listed=10), None),  # under one was expected in all
        (backtest_of([0, 190, 10, 0, 20, 180], 0.5, listed=200), None),  # the periods differ by far more
    ],
)
def test_chances_are_judged_by_ratio_and_by_significance(backtest, words):
    found = [warning for warning in verdicts.warnings_of(backtest) if "chances were" in warning]
    assert words in found[0] if words else not found


@pytest.mark.parametrize("options", [TINY_FORECAST, TINY])
@pytest.mark.slow
def test_a_run_is_tested_only_after_its_valid_split(tmp_path, quick, options):
    file = write_facts(tmp_path / "f.tsv", FACTS)
    shards = build(input=file, out=tmp_path / "shards", task="forecast", split="50/20/30", budget=8)
    result = Forecast(file, ahead=2, run=train(shards.folder, tmp_path / "run", max_steps=2, **options))
    cuts = [int(start) - 2 for start in result.backtest["from"]]
    assert cuts == [cut for cut in range(3, 19, 2) if cut >= shards.facts("valid")[:, 3].max()] != []
    assert not result.events.equals(forecast(file, ahead=2))


def test_mistakes(tmp_path, fast_run):
    file = write_facts(tmp_path / "f.csv", FACTS)
    for words, message in [
        (["--run", fast_run], "cannot forecast"),
        (["--out", file], "would replace a file"),
        (["--html", "report.txt"], "must end in"),
        (["--ahead", 0], "at least 1"),
        (["--ahead", "7,x"], "several as in 7,14,28"),
        (["--ahead", "14,7"], "rising order"),
        (["--by", "subject", "--each", "subject"], "Give one of them"),
        (["--by", "total,subject"], "total alone"),
        (["--by", "colour"], "--by asks for 'colour'"),
        (["--by", "4"], "column of times"),
        (["--amount", "2"], "line 1: the amount 'r"),
        (["--as-of", "-5"], "leaves no data"),
        (["--as-of", "soon"], "--as-of: 'soon' is not"),
    ]:
        assert message in invoke(main, file, *words, code=1).stderr
