import random

import pytest

from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, train
from tests.support import TINY_FAST, named_facts, real_data, write_facts

ROWS = [
    ("a", "r", "b", "1952-##-##", "1954-06-30"),
    ("b", "r", "c", "1953-02-01", "####-##-##"),
    ("c", "r", "d", "", "1955"),
    ("d", "r", "e", "1956-##-##", "9999-12-31"),
    ("e", "r", "a", "1900-##-##", "1800-##-##"),
    ("e", "r", "b", "19##-##-##", ""),
]


def built(folder, rows, kind, **options):
    options = {"split": "100/0/0"} | options
    return build(input=write_facts(folder / "in.tsv", rows), out=folder / "out", intervals=kind, **options)


def test_spans(tmp_path, caplog):
    shards = built(tmp_path, ROWS, "span")
    assert [s + t for s, _, _, t in named_facts(shards)] == ["a1952", "a1953", "a1954", "b1953", "c1955", "d1956"]
    assert (shards.manifest.time.origin, shards.manifest.time.steps) == ("1952", 5)
    assert "1 row with neither a start nor an end; 1 row with the end before the start" in caplog.text


def test_ends(tmp_path):
    assert [(s, r, t) for s, r, _, t in named_facts(built(tmp_path, ROWS, "ends"))] == [
        ("a", "r (begins)", "1952"),
        ("a", "r (ends)", "1954"),
        ("b", "r (begins)", "1953"),
        ("c", "r (ends)", "1955"),
        ("d", "r (begins)", "1956"),
    ]


def test_a_vague_end_takes_the_last_step_that_it_could_mean(tmp_path):
    rows = [("who", "verb", "whom", "end_date", "start_date"), ("a", "r", "b", "1952", "1952-11-##")]
    assert [fact[3] for fact in named_facts(built(tmp_path, rows, "span", granularity="month"))] == [
        "1952-11",
        "1952-12",
    ]


def test_spans_too_long_to_hold_are_refused(tmp_path):
    with pytest.raises(StokeError, match="coarser --granularity"):
        built(
            tmp_path, [("a", "r", f"b{i}", "2000-01-01", "2020-01-01") for i in range(9)], "span", granularity="second"
        )


@pytest.mark.parametrize("kind", ["span", "ends"])
@pytest.mark.parametrize(
    "options",
    [{"split": "60/20/20"}, {"split": "60/20/20", "split_by": "time"}, {"split": None, "valid_fraction": 0.3}],
)
def test_no_interval_lands_in_two_splits(tmp_path, kind, options):
    draw = random.Random(0).randrange
    rows = [(f"s{i}", "r", "o", start := 1950 + draw(40), start + draw(20)) for i in range(60)]
    shards = built(tmp_path, rows, kind, **options)
    subjects = [{fact[0] for fact in named_facts(shards, split)} for split in ("train", "valid", "test")]
    assert sum(map(len, subjects)) == 60 and subjects[1]


def test_a_run_takes_intervals_and_early_years(tmp_path):
    rows = [(f"s{i % 5}", "r", f"s{i % 7}", 90 + i, 95 + i) for i in range(40)]
    rows = [(*row[:3], f"{row[3]}-##-##", f"{row[4]}-##-##") for row in rows]
    run = train(built(tmp_path, rows, "ends", strategy="wide").folder, tmp_path / "run", max_steps=1, **TINY_FAST)
    more = write_facts(tmp_path / "more.tsv", [("s1", "r", "s6", "100-##-##", "103-##-##")])
    answers = Predictor(run, add_facts=more, intervals="ends").predict("s1", "r (ends)", "?", 103)
    assert {answer.entity for answer in answers if answer.known} == {"s6"}


@pytest.mark.parametrize(("name", "relations"), [("yago11k", 20), ("wikidata12k", 48)])
def test_real_intervals(tmp_path, name, relations):
    manifest = build(input=real_data(f"intervals/{name}"), out=tmp_path, intervals="ends", window=1).manifest
    assert (manifest.num_relations, manifest.time.unit) == (relations, "year")
