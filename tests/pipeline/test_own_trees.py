"""--strategy with a user's function; `verify` on the rows; and the trees as names and dates."""

import shutil

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from examples import own_trees
from stoke_common.files import sha256
from stoke_prep import build
from stoke_prep.cli import main as stoke_prep
from stoke_prep.shards import Shards, StokeError
from stoke_train import Predictor, train
from tests.support import (
    TINY_FAST,
    both_directions,
    edit_json,
    invoke,
    named_facts,
    random_facts,
    rows,
    write_facts,
    write_splits,
)

SPLITS = ("train", "valid", "test")


@pytest.fixture
def events(tmp_path):
    return write_facts(tmp_path / "events.tsv", random_facts(400, entities=12, days=28))


def latest(query, facts):
    return np.arange(len(facts.time))[::-1]


@pytest.mark.parametrize("task", ["complete", "forecast"])
def test_a_copy_of_rff_gives_our_trees(events, tmp_path, task):
    ours = build(input=events, out=tmp_path / "ours", task=task, strategy="rff")
    invoke(
        stoke_prep,
        "build",
        "--input",
        events,
        "--out",
        tmp_path / "copy",
        "--task",
        task,
        "--strategy",
        "examples.own_trees:choose",
    )
    copy = Shards(tmp_path / "copy")
    copy.verify()
    assert copy.manifest.tree.strategy == "examples.own_trees:choose"
    for split in SPLITS:
        assert rows(copy, split).equals(rows(ours, split))
    assert (ours.manifest.tree.window, ours.manifest.tree.facts_per_step) == (
        own_trees.WINDOW,
        own_trees.FACTS_PER_STEP,
    )


@pytest.mark.parametrize("options", [{}, {"task": "forecast", "horizon": 2}])
def test_a_strategy_is_shown_exactly_what_its_query_may_see(events, tmp_path, monkeypatch, options):
    monkeypatch.setattr("stoke_prep.building.build.signature", lambda *_: None)  # which shows it an invented graph
    shown = []

    def spy(query, facts):
        assert query._fields == ("subject", "relation", "time") and (np.diff(facts.time) >= 0).all()
        shown.append((tuple(query), sorted(zip(*(column.tolist() for column in facts.columns()), strict=True))))
        facts.object[:] = 0  # its own copy
        return []

    shards, expected = build(input=events, out=tmp_path / "out", strategy=spy, **options), []
    relations = shards.manifest.num_relations
    visible = np.unique(shards.facts(None if options else "train"), axis=0)
    for split in SPLITS:
        for fact in shards.facts(split):
            kept = visible[:, 3] <= fact[3] - 2 if options else (visible != fact).any(axis=1) | (split != "train")
            seen = both_directions(visible[kept], relations).tolist()
            for s, r, _, t in both_directions(fact[None], relations).tolist():
                expected.append(((s, r, t), sorted(tuple(other[1:]) for other in seen if other[0] == s)))
    assert sorted(shown) == sorted(expected)


def test_the_budget_keeps_the_most_wanted(events, tmp_path):
    shards = build(input=events, out=tmp_path / "out", strategy=latest, budget=3)
    trees = pl.from_arrow(shards.trees("test"))
    assert trees.group_by("query").len()["len"].unique().to_list() == [3] and trees["time"].min() > "2020-01-20"


def test_a_changed_strategy_is_not_taken_for_the_same(events, tmp_path):
    for count in (1, 2):
        again = {"overwrite": True} if count == 2 else {}
        choose = lambda query, facts, count=count: range(min(count, len(facts)))  # noqa: E731
        if again:
            with pytest.raises(StokeError, match="--overwrite"):
                build(input=events, out=tmp_path / "out", strategy=choose)
        shards = build(input=events, out=tmp_path / "out", strategy=choose, **again)
        assert len(shards.trees("test", [0])) == count


@pytest.mark.parametrize(
    ("returned", "message"),
    [([0, 0], "an index twice"), ([999], "the index 999"), ([-1], "the index -1"), ([True], "a mask"), (None, "None")],
)
def test_wrong_indexes_are_named_and_leave_no_shards(events, tmp_path, returned, message):
    with pytest.raises(StokeError, match=message):
        build(input=events, out=tmp_path / "out", strategy=lambda query, facts: returned)
    assert not (tmp_path / "out/manifest.json").exists()


def test_it_is_given_again_to_predict(events, tmp_path):
    shards = build(input=events, out=tmp_path / "out", strategy=latest, budget=5)
    run, (s, r, _, t) = train(shards.folder, tmp_path / "run", **TINY_FAST), named_facts(shards, "test")[0]
    with pytest.raises(StokeError, match=r"--strategy .*latest. Give that flag again"):
        Predictor(run)
    answers = Predictor(run, context="train", strategy=latest).predict(s, r, "?", t, explain=True, hide_known=True)
    evidence = {(e.subject, e.relation, e.object, e.time) for answer in answers for e in answer.evidence}
    assert evidence and evidence <= set(pl.from_arrow(shards.trees("test", [0]))[:, 1:5].rows())


def test_trees_have_the_users_own_facts(shards):
    trees, facts = pl.from_arrow(shards.trees("valid")), named_facts(shards, "valid")
    assert trees.columns == ["query", "subject", "relation", "object", "time", "displacement", "inverse"]
    assert set(trees[:, 1:5].rows()) <= set(named_facts(shards, "train"))
    assert len(trees) == sum(max(ids) - 1 for ids in rows(shards, "valid")["branch_id"])
    for query, subject, _, target, time, displacement, inverse in trees.rows():
        fact = facts[query // 2]
        assert (target if inverse else subject) == fact[2 * (query % 2)]
        assert int(time[-2:]) - int(fact[3][-2:]) == displacement
    some = pl.from_arrow(shards.trees("valid", rows=[5, 2]))
    assert some.equals(pl.concat([trees.filter(query=5), trees.filter(query=2)]))


def rewritten(shards, folder, split, change):
    """A copy in which `change` has edited one row with a large tree. Its checksums are right."""
    shutil.copytree(shards.folder, folder)
    path = folder / shards.manifest.shards[split][0].path
    table = pq.read_table(path)
    content = table.to_pylist()
    number = next(i for i, row in enumerate(content) if len(row["tokens"]) > 12 and row["tokens"][3] != 3)
    change(content[number])
    pq.write_table(pa.Table.from_pylist(content, table.schema), path)
    edit_json(folder / "manifest.json", lambda manifest: manifest["shards"][split][0].update(sha256=sha256(path)))
    return Shards(folder), number


def put(column, at, value):
    return lambda row: row[column].__setitem__(at, value(row) if callable(value) else value)


def with_its_own_fact(row):
    subject, relation = row["tokens"][1], row["tokens"][row["mask_position"] - 1]
    row.update(
        tokens=[1, subject, relation, 3, relation, 4 + row["answer"], 2],
        mask_position=3,
        displacement=[0] * 7,
        temporal_index=[0, 1, 2, 3, 2, 3, 4],
        branch_id=[0, 0, 1, 1, 2, 2, 0],
    )


@pytest.mark.parametrize(
    ("split", "change", "message"),
    [
        ("train", with_its_own_fact, "has its own fact"),
        ("test", with_its_own_fact, "no train fact"),
        ("train", put("tokens", 3, 10**6), "not of this dataset"),
        ("train", put("tokens", 0, 2), r"from \[CLS\] to \[SEP\]"),
        ("train", put("tokens", 3, lambda row: row["tokens"][2]), "not followed by an entity"),
        ("train", put("temporal_index", 2, 5), "temporal_index"),
        ("train", put("branch_id", 2, 0), "branch_id"),
        ("train", put("displacement", 2, 99), "differ in displacement"),
        ("train", lambda row: row["branch_id"].pop(), "branch_id is not as long"),
        ("train", lambda row: row.update(mask_position=3), "not at its mask_position"),
        ("train", lambda row: row.update(answer=30), "answer is not from 0 to 29"),
        ("test", lambda row: row.update(other_answers=[row["answer"]]), "its own answer"),
        ("test", lambda row: row.update(other_answers=sorted({*range(30)} - {row["answer"]})), "is not true"),
        ("test", lambda row: row.update(other_answers=[(row["answer"] + 1) % 30] * 2), "do not ascend"),
    ],
)
def test_a_row_that_breaks_a_rule_is_named_and_never_trained_on(shards, tmp_path, split, change, message):
    broken, number = rewritten(shards, tmp_path / "broken", split, change)
    with pytest.raises(StokeError, match=message) as caught:
        broken.verify()
    assert f"row {number}" in str(caught.value).lower() or "as long" in message
    with pytest.raises(StokeError, match=message):
        train(broken.folder, tmp_path / "run", **TINY_FAST)


def test_a_forecasts_tree_may_not_reach_its_own_step(forecast_shards, tmp_path):
    with pytest.raises(StokeError, match="not 1 step"):
        rewritten(forecast_shards, tmp_path / "broken", "test", with_its_own_fact)[0].verify()


@pytest.mark.parametrize(("listed", "message"), [([], "lack a true one"), (["d"], "is not true")])
def test_a_list_of_other_answers_must_be_the_true_one(tmp_path, listed, message):
    """The true list is ["b"], so the second wrong one has the right length."""
    splits = {"train": [("a", "r", "b", 1), ("a", "r", "d", 2)], "test": [("a", "r", "c", 1)] * 5}
    shards = build(input=write_splits(tmp_path / "in", **splits), out=tmp_path / "out")
    others = [shards.entities.index(name) for name in listed]
    path = shards.folder / "test/part-00000.parquet"
    content = pq.read_table(path).to_pylist()
    content[4]["other_answers"] = others
    pq.write_table(pa.Table.from_pylist(content, pq.read_schema(path)), path)
    edit_json(shards.folder / "manifest.json", lambda record: record["shards"]["test"][0].update(sha256=sha256(path)))
    with pytest.raises(StokeError, match=f"test row 4 breaks the format: .*{message}"):
        Shards(shards.folder).verify()
