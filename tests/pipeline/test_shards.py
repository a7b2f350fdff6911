import json
import shutil

import duckdb
import numpy as np
import polars as pl
import pytest

from stoke_prep import build
from stoke_prep.building import split_rows
from stoke_prep.shards import PaddedTrees, Shards, StokeError, structural_mask
from tests.support import edit_json, python, random_facts, rows, write_facts


@pytest.fixture
def many_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(split_rows, "ROWS_PER_GROUP", 20)
    return build(input=write_facts(tmp_path / "f.tsv", random_facts(200)), out=tmp_path / "out")


def trees(batches):
    return [
        (int(b.answer[i]), b.tokens[b.offsets[i] : b.offsets[i + 1]].tolist()) for b in batches for i in range(len(b))
    ]


def test_batches_in_order_shuffled_and_resumed(many_groups):
    stored = rows(many_groups, "train").select("answer", "tokens").rows()
    assert trees(many_groups.batches("train", 7)) == stored
    batches = list(many_groups.batches("train", 7, seed=1))
    assert {len(batch) for batch in batches[:-1]} == {7}
    assert sorted(trees(batches)) == sorted(stored)
    assert stored != trees(batches) != trees(many_groups.batches("train", 7, seed=1, epoch=1))
    for start in (0, 3, 12, len(batches) - 1, len(batches)):
        assert trees(many_groups.batches("train", 7, seed=1, start=start)) == trees(batches[start:])


def test_padding_decoding_and_branches(shards):
    batch = next(shards.batches("valid", 9))
    padded, branches = batch.padded(50), batch.branches(len(shards.entities))
    for i, (_, tokens) in enumerate(trees([batch])):
        assert padded.tokens[i].tolist() == tokens + [0] * (50 - len(tokens))
        objects = [tokens[at] - 4 for at in np.flatnonzero(padded.branch_id[i])[1::2] if tokens[at] != 3]
        assert branches.object[branches.row == i].tolist() == objects
        assert batch.answer_in_tree()[i] == (batch.answer[i] in objects)
    first = 4 + len(shards.entities)
    assert shards.decode([0, 3, 4, first, first + 4]) == ["[PAD]", "[MASK]", "e0", "r0", "r1 (inverse)"]
    with pytest.raises(ValueError, match="not a token"):
        shards.decode([first + 6])
    with pytest.raises(ValueError, match="cannot pad"):
        batch.padded(3)


def test_structural_mask_of_figure_2():
    columns = [
        [1, 5, 10, 7, 5, 11, 3, 10, 7, 5, 9, 4, 2, 0],
        [0, 1, 2, 3, 4, 5, 6, 5, 6, 7, 8, 9, 10, 0],
        [0, -1, -1, -1, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0],
        [0, 0, 1, 1, 0, 2, 2, 3, 3, 0, 4, 4, 0, 0],
    ]
    (mask,) = structural_mask(PaddedTrees(*np.array(columns)[:, None]))
    assert (mask == mask.T).all()
    assert {at: np.flatnonzero(mask[at]).tolist() for at in (0, 3, 4, 6, 13)} == {
        0: [0, 1, 4, 9, 12],
        3: [1, 2, 3],
        4: [0, 1, 4, 5, 6, 7, 8, 9, 12],
        6: [4, 5, 6],
        13: [13],
    }


@pytest.mark.parametrize("fault", ["missing", "damaged", "swapped"])
def test_a_bad_shard_is_refused_by_name_even_after_the_folder_was_checked(many_groups, fault):
    many_groups.verify()
    path = many_groups.folder / "train/part-00001.parquet"
    content = {"damaged": path.read_bytes()[:-1], "swapped": path.with_name("part-00000.parquet").read_bytes()}
    path.unlink()
    if fault in content:
        path.write_bytes(content[fault])
    for use in (Shards(many_groups.folder).verify, lambda: list(many_groups.batches("train"))):
        with pytest.raises(StokeError, match=f"part-00001.parquet is .*{fault}"):
            use()


def test_a_stray_shard_is_refused(many_groups):
    shutil.copy(many_groups.folder / "test/part-00000.parquet", many_groups.folder / "train/copy.parquet")
    with pytest.raises(StokeError, match=r"copy\.parquet is not in the manifest"):
        many_groups.verify()


def test_manifest(many_groups):
    path = many_groups.folder / "manifest.json"
    assert str(many_groups.folder.parent) not in path.read_text()
    raw = json.loads(path.read_text())
    path.write_text(json.dumps(raw | {"added_later": 1}))
    assert Shards(path.parent).manifest == many_groups.manifest
    for change, message in (({"format_version": 99}, "version 99, newer"), ({"tables": {"../x": ""}}, "not a path")):
        path.write_text(json.dumps(raw | change))
        with pytest.raises(StokeError, match=message):
            Shards(path.parent)


def test_other_readers(tmp_path):
    import datasets

    shards = build(input=write_facts(tmp_path / "f.tsv", random_facts(200)), out=tmp_path / "out", split="90/0/10")
    expected = [tokens for _, tokens in trees(shards.batches("test"))]
    assert pl.read_parquet(shards.folder / "test/*.parquet")["tokens"].to_list() == expected
    assert [row[0] for row in duckdb.sql(f"select tokens from '{shards.folder}/test/*.parquet'").fetchall()] == expected
    loaded = datasets.load_dataset(str(shards.folder), cache_dir=str(tmp_path / "cache"))
    assert set(loaded) == {"train", "test"}
    assert list(loaded["test"]["tokens"]) == expected


def test_reading_loads_pyarrow_and_numpy_alone(shards):
    code = """import sys; from stoke_prep.shards import Shards; next(Shards(sys.argv[1]).batches("test"))
print({"polars", "numba", "torch", "click", "pandas", "tqdm"} & set(sys.modules))"""
    assert python(code, shards.folder).stdout == "set()\n"


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("num_entities", lambda raw: raw.update(num_entities=29)),
        ("num_relations", lambda raw: raw.update(num_relations=4)),
        ("time.origin", lambda raw: raw["time"].update(origin="2019-01-01")),
        ("time.unit", lambda raw: raw["time"].update(unit="week")),
        ("not a stoke manifest", lambda raw: raw["time"].update(origin="soon")),
    ],
)
def test_a_manifest_that_disagrees_with_the_tables_is_refused(many_groups, key, change):
    edit_json(many_groups.folder / "manifest.json", change)
    with pytest.raises(StokeError, match=f"manifest.json is damaged.*{key}"):
        Shards(many_groups.folder)


def test_an_unknown_split_is_an_error(shards):
    for use in (shards.facts, shards.manifest.rows, lambda split: next(shards.batches(split))):
        with pytest.raises(StokeError, match="no split 'validation'"):
            use("validation")


def test_answers_too_many_to_store_are_looked_up(tmp_path, monkeypatch):
    facts = [("hub", "r0", f"e{i}", "2020-01-05") for i in range(60)] + random_facts(200)
    source = write_facts(tmp_path / "f.tsv", facts + facts[:9])
    stored = build(input=source, out=tmp_path / "stored")
    monkeypatch.setattr("stoke_prep.building.answers._LONG_LIST", 20)
    monkeypatch.setattr("stoke_prep.building.answers._LONG_LISTS_KEPT", 100)
    crowded = build(input=source, out=tmp_path / "crowded")
    assert (stored.manifest.format_version, crowded.manifest.format_version) == (1, 2)
    for split in ("valid", "test"):
        lists = rows(stored, split)["other_answers"].to_list()
        assert rows(crowded, split)["other_answers"].to_list() == [None if len(x) > 20 else x for x in lists] != lists
        found = [
            x.tolist() for b in crowded.batches(split, 7) for x in np.split(b.other_answers, b.other_offsets[1:-1])
        ]
        assert found == lists


def test_verifying_a_hub_reads_no_list_that_is_not_stored(tmp_path, monkeypatch):
    """Looking them up would cost the square of the hub's facts."""
    facts = [("hub", "r0", f"e{i}", "2020-01-05") for i in range(60)] + random_facts(200)
    monkeypatch.setattr("stoke_prep.building.answers._LONG_LIST", 20)
    monkeypatch.setattr("stoke_prep.building.answers._LONG_LISTS_KEPT", 100)
    crowded = build(input=write_facts(tmp_path / "f.tsv", facts), out=tmp_path / "crowded")
    monkeypatch.setattr("stoke_prep.shards.lookups.UnlistedAnswers.fill_in", lambda *_: 1 / 0)
    crowded.verify()
    with pytest.raises(ZeroDivisionError):
        next(crowded.batches("test"))
