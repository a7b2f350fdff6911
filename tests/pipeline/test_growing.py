"""A graph that grows: splits that stay, and `--extend`."""

import logging
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_common.facts import SPLITS
from stoke_common.time_axis import TimeAxis
from stoke_prep import build
from stoke_prep.cli import main as stoke_prep
from stoke_prep.shards import Shards, StokeError
from tests.support import ROOT, as_facts, invoke, named_facts, random_facts, write_facts, write_splits

FACTS = random_facts(400)
NEW_DAY = [("a newcomer", "r0", "e1", "2020-01-21"), ("e2", "a new relation", "e3", "2020-01-21")]
STORED = sorted(manifest.parent for manifest in ROOT.glob("tests/fixtures/*/*/manifest.json"))


def built(folder, name, facts, **options):
    return build(input=write_facts(folder / f"{name}.tsv", facts), out=folder / name, **options)


def split_of_fact(shards):
    return {fact: split for split in SPLITS for fact in named_facts(shards, split)}


def assert_keeps(new, old):
    assert (new.entities[: len(old.entities)], new.relations[: len(old.relations)]) == (old.entities, old.relations)
    for split in SPLITS:
        assert np.array_equal(new.facts(split)[: len(old.facts(split))], old.facts(split))


@settings(max_examples=8)
@given(st.integers(0, 2**70), st.integers(0, 99))
def test_more_rows_move_no_fact(tmp_path_factory, seed, other):
    folder = tmp_path_factory.mktemp("grown")
    more = [("0 first", "0 first", "e1", "2019-06-01"), *random_facts(60, entities=40, days=28, seed=other)]
    before = split_of_fact(built(folder, "before", FACTS, seed=seed))
    after = split_of_fact(built(folder, "after", more + FACTS[::-1], seed=seed))
    assert before.items() <= after.items() and set(before.values()) == set(SPLITS)


def test_the_shares_hold_and_the_draws_never_change(tmp_path):
    shards = built(tmp_path, "shards", random_facts(6000, entities=300), split="70/20/10", window=1)
    counts = Counter(split_of_fact(shards).values())
    assert [counts[split] / counts.total() for split in SPLITS] == pytest.approx([0.7, 0.2, 0.1], abs=0.02)
    assert shards.fingerprints.draws(as_facts([(0, 0, 1, 0), (0, 0, 1, 1)]), seed=0).tolist() == [316503, 418698]


def test_a_handful_of_facts_may_leave_a_split_empty(tmp_path, caplog):
    assert built(tmp_path, "few", FACTS[:4]).manifest.rows("train")
    assert "none of these drew" in caplog.text


@pytest.mark.parametrize("new_rows", [NEW_DAY, NEW_DAY + FACTS, FACTS[-50:] + NEW_DAY], ids=["new", "all", "overlap"])
def test_extending_keeps_ids_and_splits(tmp_path, new_rows):
    old = built(tmp_path, "old", FACTS, strategy="wide", budget=9, seed=3, split="60/20/20")
    new = built(tmp_path, "new", new_rows, extend=old.folder)
    new.verify()
    assert_keeps(new, old)
    assert (new.entities[-1], new.relations[-1], new.manifest.tree) == (
        "a newcomer",
        "a new relation",
        old.manifest.tree,
    )
    assert Counter(named_facts(new)) == Counter(named_facts(old) + NEW_DAY)
    assert split_of_fact(new) == split_of_fact(built(tmp_path, "anew", FACTS + NEW_DAY, seed=3, split="60/20/20"))
    assert new.manifest.extends == [old.train_digest]


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_any_releases_shards_can_be_extended(folder, tmp_path):
    old = Shards(folder)
    subject, relation, _, _ = named_facts(old)[0]
    added = (subject, relation, "~ newcomer", old.manifest.time.label(old.manifest.time.steps))
    new = built(tmp_path, "new", [added, *sorted(named_facts(old))], extend=folder, header=False)
    assert_keeps(new, old)
    assert Counter(named_facts(new)) == Counter([*named_facts(old), added])
    assert (new.manifest.task, new.manifest.horizon) == (old.manifest.task, old.manifest.horizon)


def test_a_quiet_day_gives_the_same_rows(tmp_path):
    old = built(tmp_path, "old", FACTS)
    new = built(tmp_path, "new", [("subject", "relation", "object", "time")], extend=old.folder)
    assert (new.manifest.shards, new.manifest.tables) == (old.manifest.shards, old.manifest.tables)


def test_a_split_by_time_keeps_its_cuts_and_counts_repeats(tmp_path):
    old = built(tmp_path, "old", FACTS, task="forecast", budget=4)
    first = named_facts(old, "train")[0]
    late = ("e1", "r0", "late", named_facts(old, "valid")[0][3])
    new = built(tmp_path, "new", [*FACTS, first, late, *NEW_DAY], extend=old.folder)
    assert_keeps(new, old)
    assert [split_of_fact(new)[fact] for fact in (late, *NEW_DAY)] == ["valid", "test", "test"]
    assert len(new.events("train")) == len(old.events("train")) + 1


def test_an_earlier_fact_moves_the_steps_and_no_date(tmp_path, caplog):
    old = built(tmp_path, "old", [(s, r, o, 7 * int(t[-2:])) for s, r, o, t in FACTS], granularity="7")
    new = built(tmp_path, "new", [("e1", "r0", "e2", -10)], extend=old.folder)
    assert split_of_fact(old).items() < split_of_fact(new).items() and ("e1", "r0", "e2", "-14") in split_of_fact(new)
    assert "steps now count from -14" in caplog.text


def test_new_facts_take_their_files_split_and_old_ones_keep_theirs(tmp_path):
    old = built(tmp_path, "old", FACTS)
    trained = named_facts(old, "train")[0]
    folder = write_splits(tmp_path / "in", train=NEW_DAY[:1], test=[NEW_DAY[1], trained])
    new = split_of_fact(build(input=folder, extend=old.folder, out=tmp_path / "new"))
    assert [new[fact] for fact in (*NEW_DAY, trained)] == ["train", "test", "train"]


@pytest.mark.parametrize("kind", ["span", "ends"])
@pytest.mark.parametrize("split_by", ["random", "time"])
def test_an_interval_that_goes_on_stays_in_its_split(tmp_path, kind, split_by):
    terms = [(f"p{i}", "sits on", f"c{i % 7}", 1950 + i, 1953 + i) for i in range(50)]
    old = built(tmp_path, "old", terms, intervals=kind, split_by=split_by)
    longer = [(*term[:4], term[4] + 9) for term in terms]
    new = built(tmp_path, "new", longer, extend=old.folder, seed=5)  # under which they would draw other splits
    assert len(new.facts()) > len(old.facts())
    assert {(fact[0], split) for fact, split in split_of_fact(new).items()} == {
        (fact[0], split) for fact, split in split_of_fact(old).items()
    }


def test_mistakes_lose_nothing(tmp_path, caplog):
    caplog.set_level(logging.INFO, "stoke")
    old = built(tmp_path, "old", FACTS)
    day = write_facts(tmp_path / "day.tsv", NEW_DAY)
    for options, message in (
        ({"out": old.folder, "overwrite": True}, "its runs still need"),
        ({"task": "forecast"}, "splits of --task complete"),
        ({"granularity": "week"}, "counts time by the day"),
        ({"input": None, "dataset": "demo"}, "no --dataset"),
        ({"extend": tmp_path}, "not a shard folder"),
    ):
        with pytest.raises(StokeError, match=message):
            build(**{"input": day, "extend": old.folder, "out": tmp_path / "new"} | options)
    Shards(old.folder).verify()
    words = ["build", "--input", day, "--out", tmp_path / "new"]
    assert "It gains 2 facts" in invoke(stoke_prep, *words, "--extend", old.folder).stderr
    assert "up to date" in invoke(stoke_prep, *words, "--extend", old.folder).stderr
    assert "another --extend" in invoke(stoke_prep, *words, code=1).stderr
    assert (
        "--extend"
        in invoke(stoke_prep, "build", "--input", day, "--out", old.folder, "--overwrite", "--split=1/0/0").stderr
    )


def test_moments_do_not_depend_on_the_origin():
    for first, later in (("2020-01-06", "2020-01-20"), (100, 114)):
        axes = [TimeAxis(origin, "week", 9, 1 if first != 100 else 7) for origin in (first, later)]
        assert axes[0].moments(np.array([2])) == axes[1].moments(np.array([0])) and axes[0].grid == axes[1].grid
