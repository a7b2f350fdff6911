"""An interval is one fact: in the reader, the rows, the ranks, and the applications."""

import json
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stoke_apps.cli.predict import main as stoke_predict
from stoke_common.facts import SPLITS
from stoke_common.intervals import Bounds, Holding, Intervals
from stoke_prep import build
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import Shards, StokeError
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.walks.definition import FEATURES, QUERY_FEATURES, WalkDefinition, WalkRules
from stoke_read.options import ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import find_source
from stoke_train import Evaluator, Forecast, Predictor, audit, evaluate, export_model, train
from stoke_train.runs.digests import ordered_digest, unordered_digest
from tests.support import invoke, real_data

CAREERS = Path(__file__).parents[1] / "examples" / "careers.csv"
ENTITIES = 12
RELATIONS = 2
UNKNOWN_VALUE = "http://www.wikidata.org/.well-known/genid/d7f20e07ed4202edc4bb895c608099f6"


def table(rows, times=("start", "end")):
    return pl.DataFrame([list(map(str, row)) for row in rows], ["subject", "relation", "object", *times], orient="row")


def spans_of(frame, **options):
    graph = read_graph(find_source(frame), ReadOptions(**options))
    (intervals,) = graph.facts.values()
    return [intervals.labels(row, graph.time) for row in range(len(intervals))]


def random_intervals(rng, count=80):
    start = rng.integers(30, size=count)
    bounds = rng.choice(len(Bounds), count, p=[0.6, 0.1, 0.1, 0.1, 0.1])
    end = start + rng.integers(8, size=count) * np.isin(bounds, (Bounds.KNOWN, Bounds.STILL_HOLDS))
    ids = rng.integers([[ENTITIES], [RELATIONS], [ENTITIES]], size=(3, count))
    return Intervals(*np.array([*ids, start, end, bounds], np.int32))


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return build(input=CAREERS, out=tmp_path_factory.mktemp("careers") / "shards")


@pytest.fixture(scope="module")
def run(shards):
    return train(shards.folder, shards.folder.with_name("run"), epochs=6)


@pytest.mark.parametrize("headers", [("start", "end"), ("from", "until"), ("valid_at", "invalid_at"), ("From", "To")])
def test_headers_of_a_start_and_an_end_need_no_flag(headers):
    assert spans_of(table([("a", "r", "b", 1990, 1995), ("b", "r", "c", 1991, 1991)], headers))[0] == ("1990", "1995")


def test_from_and_to_may_be_the_two_entities():
    log = pl.DataFrame({"from": [2001, 2002], "to": [2003, 2004], "date": ["2020-01-01", "2020-01-02"]})
    assert not read_graph(find_source(log), ReadOptions()).has_whole_intervals


@pytest.mark.parametrize(
    ("written", "end"),
    [("", None), ("NULL", None), ("9999", None), ("2100", None), ("####", "unknown"), (UNKNOWN_VALUE, "unknown")],
)
def test_an_end_that_is_no_time_still_holds_unless_it_is_marked_unknown(written, end):
    frame = table([("a", "r", "b", 1990, written), ("b", "r", "c", 1991, 2001), ("c", "r", "d", 1992, 1993)])
    assert spans_of(frame)[0] == ("1990", end)
    unrolled = read_graph(find_source(frame), ReadOptions(intervals="span")).facts.popitem()[1]
    assert np.count_nonzero(unrolled.subject == 0) == (1 if end else 12)


def test_an_open_interval_holds_no_later_than_today():
    year = date.today().year
    frame = table([("a", "r", "b", year - 3, ""), ("b", "r", "c", year - 2, year + 5), ("c", "r", "d", year, year)])
    graph = read_graph(find_source(frame), ReadOptions())
    assert graph.time.label(graph.facts.popitem()[1].end[0]) == str(year)


def test_a_few_bare_years_do_not_make_every_step_a_year(caplog):
    rows = [("a", "r", "b", f"2020-01-{day:02}", f"2020-03-{day:02}") for day in range(2, 12)]
    frame = table([("c", "r", "d", "2019", "2019"), *rows])
    assert spans_of(frame)[:2] == [("2019-01-01", "2019-12-31"), ("2020-01-02", "2020-03-02")]
    assert spans_of(frame[:2])[1] == ("2020", "2020") and "every step is one" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_an_answer_weighs_the_share_of_the_steps_at_which_it_holds(seed):
    intervals = random_intervals(np.random.default_rng(seed), 300)
    others = Holding(intervals).others(intervals)
    every = intervals.to_array().tolist()
    for row, (subject, relation, answer, start, end, bounds) in enumerate(every):
        steps = {}
        for fact in (fact for fact in every if fact[:2] == [subject, relation] and fact[2] != answer):
            held = set() if fact[5] == Bounds.UNDATED else set(range(fact[3], fact[4] + 1))
            asked = set(range(start, end + 1))
            steps.setdefault(fact[2], set()).update(asked if bounds == Bounds.UNDATED else held & asked)
        listed = slice(*others.offsets[row : row + 2])
        expected = {entity: len(held) / (end - start + 1) for entity, held in sorted(steps.items()) if held}
        assert others.ids[listed].tolist() == list(expected)
        assert others.weights[listed] == pytest.approx(list(expected.values()))


def test_ranks_are_those_of_a_slow_twin_that_ranks_at_each_step(shards):
    scores = np.random.default_rng(0).integers(6, size=(shards.manifest.rows("test"), shards.manifest.num_entities))
    evaluator = Evaluator(shards, "test")
    evaluator.add(scores.astype(np.float32))
    every, asked = (shards.intervals(split).in_both_directions(1).to_array().tolist() for split in (None, "test"))
    expected = []
    for of_query, (subject, relation, answer, start, end, _) in zip(scores, asked, strict=True):
        at_each_step = []
        for step in range(start, end + 1):
            holding = {fact[2] for fact in every if fact[:2] == [subject, relation] and fact[3] <= step <= fact[4]}
            rivals = np.delete(of_query, list(holding))
            at_each_step.append(1 + np.sum(rivals > of_query[answer]) + np.sum(rivals == of_query[answer]) / 2)
        expected.append(np.mean(at_each_step))
    assert evaluator.result().ranks == pytest.approx(expected) and any(2 * rank % 1 for rank in expected)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rules", [WalkRules(), WalkRules(1, 2, 5, 2, 9, 4, 3, 4, 3)], ids=["usual", "at its limits"])
def test_a_train_query_is_built_as_if_its_whole_interval_had_never_been(seed, rules):
    intervals = random_intervals(np.random.default_rng(seed))
    names = [list(map(str, range(count))) for count in (ENTITIES, RELATIONS)]

    def builder(facts):
        definition = WalkDefinition(FEATURES, QUERY_FEATURES, rules)
        return RowBuilder(facts, *names, TreeSettings("wide", budget=8), definition=definition)

    with_all = builder(intervals)
    for row in range(12):
        asked = intervals[row : row + 1].in_both_directions(RELATIONS)
        is_other = (intervals.at_start.to_array() != intervals.row(row)).any(axis=1)
        left_out = with_all.build(asked.as_queries(), asked)
        never_been = builder(intervals[is_other]).build(asked.as_queries())
        for ours, theirs in zip(left_out.candidates, never_been.candidates, strict=True):
            assert np.array_equal(ours, theirs)
        assert np.array_equal(left_out.tokens, never_been.tokens)
        assert not np.array_equal(
            with_all.build(asked.as_queries()).candidates.features, never_been.candidates.features
        )


def test_mass_moves_along_a_chain_as_the_formulas_say():
    chain = Intervals.from_rows([(entity, 0, entity + 1, 10, 12, Bounds.KNOWN) for entity in range(5)])
    definition = WalkDefinition(FEATURES, QUERY_FEATURES, WalkRules())
    builder = RowBuilder(chain, list("abcdef"), ["r"], TreeSettings("wide", budget=4), definition=definition)
    _, entities, features, _ = builder.build(Intervals.from_rows([(0, 0, 0, 13, 13, 0)]).as_queries()).candidates
    values = (2 ** (features / 12) - 1) / 32
    of_third = dict(zip(FEATURES, values[entities.tolist().index(3)], strict=True))
    assert of_third["hop_3_same_any"] == pytest.approx(256 / 2, rel=0.04)  # by two entities with two facts each
    assert of_third["hop_3_same_near"] == pytest.approx(256 / 2 / 4**3, rel=0.04)  # each fact ended a step before
    assert of_third["hop_2_same_any"] == of_third["hop_3_inverse_any"] == 0


def test_the_shards_have_a_row_for_each_direction_and_keep_the_ends(shards, tmp_path):
    shards.verify()
    assert sum(map(shards.manifest.rows, SPLITS)) == 2 * len(pl.read_csv(CAREERS).unique())
    assert shards.facts().shape[1] == 4 and np.array_equal(shards.facts(), shards.intervals().at_start.to_array())
    assert build(input=CAREERS, out=shards.folder).manifest == shards.manifest

    longer = pl.read_csv(CAREERS).with_columns(end=(pl.col("end") + 1).clip(upper_bound=2024))
    other = build(input=longer, out=tmp_path / "longer")
    assert np.array_equal(other.facts(), shards.facts())
    for digest in (ordered_digest, unordered_digest, lambda own: own.train_digest, lambda own: own.digest("test")):
        assert digest(other) != digest(shards)


def test_extending_closes_an_interval_that_was_open(shards, tmp_path):
    subject, relation, target, start, _ = pl.read_csv(CAREERS).filter(pl.col("end").is_null()).row(0)
    news = table([(subject, relation, target, start, 2025), (subject, relation, "Club 99", 2026, "")])
    grown = build(input=news, extend=shards.folder, out=tmp_path / "grown")
    grown.verify()
    intervals = grown.intervals()
    assert len(intervals) == len(shards.intervals()) + 1
    spans = [
        intervals.labels(row, grown.manifest.time)
        for row in np.flatnonzero(intervals.subject == grown.entities.index(subject))
    ]
    assert {(str(start), "2025"), ("2026", None)} <= set(spans)
    assert set(intervals.end[intervals.bounds == Bounds.STILL_HOLDS]) == {grown.manifest.time.steps - 1}


@pytest.mark.slow
def test_the_default_preset_learns_where_players_go_and_works_as_any_run_does(run, shards, tmp_path):
    assert json.loads((run / "run.json").read_text())["settings"]["preset"] == "fast"
    ranking = evaluate(run)
    assert ranking.metrics()["mrr"] > 1.3 * max(rule["mrr"] for rule in ranking.baselines().values())
    assert ranking.chance_error() < 0.3 and "answer_in_candidates" in ranking.breakdown()
    assert len(audit(run)) == len(shards.intervals())

    question = ("Player 3", "plays for", "?", 2024)
    export_model(run, tmp_path / "model")
    assert Predictor(tmp_path / "model", facts=CAREERS).predict(*question) == Predictor(run).predict(*question)
    newcomer = table([("Player 999", "plays for", "Club 4", 2018, 2021)])
    answers = Predictor(run, add_facts=newcomer).predict("Player 999", "plays for", "?", 2022, top=3)
    assert "Club 5" in [answer.entity for answer in answers]


@pytest.mark.slow
def test_the_papers_method_trains_on_the_same_shards(shards, tmp_path):
    run = train(shards.folder, tmp_path / "run", preset="small", max_steps=2)
    assert evaluate(run).metrics()["queries"] == shards.manifest.rows("test")
    with pytest.raises(StokeError, match="needs shards from"):
        train(shards.folder, tmp_path / "other", preset="fast", head="forecast")


@pytest.mark.slow
def test_a_guess_is_explained_by_paths_with_their_dates(run, tmp_path):
    facts = {(*row[:3], str(row[3]), row[4] and str(row[4])) for row in pl.read_csv(CAREERS).rows()}
    question = ("Player 3", "plays for", "?", "2024")
    (answer,) = Predictor(run).predict(*question, top=1, hide_known=True, explain=True, html=tmp_path / "why.html")
    assert answer.paths
    for path in answer.paths:
        assert {tuple(vars(link).values()) for link in path} <= facts
        assert path[0].subject == "Player 3" and path[-1].object == answer.entity
    printed = invoke(stoke_predict, "--run", run, *question, "--explain", "--hide-known").stdout
    assert "by Player 3 | plays for | Club" in printed


@pytest.mark.parametrize("flag", [None, "span"])
def test_after_a_move_the_present_address_comes_first(flag):
    moves = [
        ("Ana", "lives in", "Oslo", 1990, 2019),
        ("Ana", "lives in", "Rome", 2020, ""),
        ("Bo", "lives in", "Oslo", 2000, 2024),
    ]
    predictor = Predictor(facts=table(moves), intervals=flag)
    now, then = (predictor.predict("Ana", "lives in", "?", year)[0] for year in (2023, 2001))
    assert (now.entity, now.start, now.end, now.known, now.chance) == ("Rome", "2020", None, True, 1)
    assert (then.entity, then.start, then.end) == ("Oslo", "1990", "2019")
    assert predictor.predict("Ana", "lives in", "?", 2025)[0].entity == "Rome"


def test_those_who_still_sit_are_forecast_to_go_on(no_backtest):
    terms = [(f"m{seat}", "sits for", f"s{seat}", 2000 + seat, "") for seat in range(10)]
    found = Forecast(table([*terms, ("old", "sits for", "s0", 1995, 2020)]), by="total", ahead=1)
    assert found.groups["expected"].item() == pytest.approx(10.5, abs=1)


@pytest.mark.slow
def test_pairs_drawn_at_random_give_no_skill(caplog):
    rng = np.random.default_rng(0)
    draws = rng.integers([60, 40, 60, 12], size=(300, 4)).tolist()
    terms = table(
        [(f"p{who}", "sits on", f"b{board}", 1950 + start, 1950 + start + years) for who, board, start, years in draws]
    )
    with caplog.at_level("INFO", "stoke"):
        (answer,) = Predictor(facts=terms, intervals="span").predict("p1", "sits on", "?", 1980, top=1, hide_known=True)
    _, by_model, by_rule, _ = next(record.args for record in caplog.records if "held-out" in record.msg)
    assert max(by_model, by_rule) < 0.2 and answer.chance < 0.2


@pytest.mark.slow
def test_a_wrong_interval_does_not_vouch_for_itself():
    careers = pl.read_csv(CAREERS)
    earliest = (
        careers.group_by("subject").agg(pl.col("end").max()).sort("end", "subject", nulls_last=True)["subject"][0]
    )
    wrong = pl.DataFrame([(earliest, "plays for", "Club 0", 2016, 2024)], careers.schema, orient="row")
    found = audit(events=pl.concat([careers, wrong]))
    assert len(found) == len(careers) + 1
    assert found.head(len(found) // 20).filter(subject=earliest, time="2016", end="2024").height == 1


@pytest.mark.slow
def test_a_benchmark_keeps_every_published_row(tmp_path, monkeypatch):
    real_data("intervals/yago11k/test.txt.gz")
    monkeypatch.setattr(
        WalkDefinition, "for_facts", lambda _: WalkDefinition(FEATURES, QUERY_FEATURES, WalkRules(1, 1, 2, 2))
    )
    built = Shards(build(dataset="yago11k", out=tmp_path / "shards").folder)
    intervals = built.intervals()
    assert built.manifest.rows("test") == 2 * 2051 and (intervals.end >= intervals.time).all()
