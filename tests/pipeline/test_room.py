"""Work that memory or disk cannot hold is refused at its start, and an interrupted build is not done twice."""

import re

import polars as pl
import pytest

from stoke_common import limits, room
from stoke_prep import build
from stoke_prep.building import split_rows
from stoke_prep.building.writer import ShardWriter
from stoke_prep.shards import StokeError
from tests.support import random_facts, write_facts


@pytest.fixture
def source(tmp_path):
    return write_facts(tmp_path / "facts.tsv", random_facts(2000, entities=100))


@pytest.mark.parametrize("name", ["facts.tsv", "facts.parquet", "facts.jsonl"])
def test_too_many_rows_are_refused_before_they_are_read(source, tmp_path, monkeypatch, name):
    table = pl.read_csv(source, separator="\t", has_header=False, new_columns=["subject", "relation", "object", "time"])
    table.write_parquet(tmp_path / "facts.parquet")
    table.write_ndjson(tmp_path / "facts.jsonl")
    with monkeypatch.context() as patch, pytest.raises(StokeError, match=r"2,000 .* about 0.1 MB of memory, and 0.0"):
        patch.setattr(room, "free_memory", lambda: 40_000)
        build(input=tmp_path / name, out=tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(StokeError, match=r"2,000.*1,999"):
        patch.setattr(limits, "FACTS", 1999)
        build(input=tmp_path / name, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_index_that_does_not_fit_is_refused_before_it_is_made(source, tmp_path, monkeypatch):
    monkeypatch.setattr(room, "free_memory", lambda: 200_000)
    build(input=source, out=tmp_path / "fits")
    with pytest.raises(StokeError, match=r"Indexing 2,000 facts: that needs about 0.3 MB of memory, and 0.2 MB is"):
        build(input=source, out=tmp_path / "out", task="forecast")


def test_a_containers_own_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(room, "_CONTROL_GROUP", tmp_path)
    (tmp_path / "memory.max").write_text("max\n")
    assert room.free_memory() > room.psutil.swap_memory().free
    (tmp_path / "memory.max").write_text("1000\n")
    assert room.free_memory() == pytest.approx(room.psutil.swap_memory().free, rel=0.1)


@pytest.mark.parametrize("task", ["complete", "forecast"])
def test_shards_that_the_disk_cannot_hold_are_refused_with_their_size(source, tmp_path, monkeypatch, task):
    shards = build(input=source, out=tmp_path / "first", task=task)
    size = sum(path.stat().st_size for path in shards.folder.glob("*/part-*"))
    monkeypatch.setattr(room, "in_words", "{:.0f} B".format)
    monkeypatch.setattr(room, "free_disk", lambda folder: size // 2)
    with pytest.raises(StokeError, match=f"has {size // 2} B free") as caught:
        build(input=source, out=tmp_path / "out", task=task)
    assert int(re.search(r"about (\d+) B", str(caught.value))[1]) == pytest.approx(size, rel=0.3)
    assert not list((tmp_path / "out").rglob("*.parquet"))
    monkeypatch.setattr(room, "free_disk", lambda folder: 2 * size)
    assert build(input=source, out=tmp_path / "out", task=task).manifest == shards.manifest


@pytest.mark.parametrize(("seed", "written_again"), [(0, 1), (1, 4)])
def test_an_interrupted_build_keeps_the_whole_shards_of_the_same_request(
    source, tmp_path, monkeypatch, seed, written_again
):
    monkeypatch.setattr(split_rows, "ROWS_PER_GROUP", 128)
    whole, write, written = build(input=source, out=tmp_path / "whole", seed=seed).manifest, ShardWriter._write, []

    def counting(self, path, groups):
        if len(written) == stop:
            raise KeyboardInterrupt
        written.append(path)
        return write(self, path, groups)

    monkeypatch.setattr(ShardWriter, "_write", counting)
    stop = 4
    with pytest.raises(KeyboardInterrupt):
        build(input=source, out=tmp_path / "out", threads=1)
    next((tmp_path / "out").rglob("part-00002.parquet")).write_bytes(b"cut short")
    stop = None
    again = build(input=source, out=tmp_path / "out", seed=seed)
    again.verify()
    assert again.manifest == whole
    assert len(written) == sum(map(len, whole.shards.values())) + written_again
    assert not (tmp_path / "out/.stoke-building").exists()
