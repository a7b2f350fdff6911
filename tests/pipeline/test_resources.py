"""Work that memory or disk cannot hold is refused at its start, and an interrupted build is not done twice."""

import re
import sys
from types import SimpleNamespace

import polars as pl
import pytest

from stoke_common import limits, resources
from stoke_prep import build
from stoke_prep.building import split_rows
from stoke_prep.building.writer import ShardWriter
from stoke_prep.shards import StokeError
from tests.support import python, random_facts, write_facts


@pytest.fixture
def source(tmp_path):
    return write_facts(tmp_path / "facts.tsv", random_facts(2000, entities=100))


@pytest.mark.parametrize("name", ["facts.tsv", "facts.parquet", "facts.jsonl"])
def test_too_many_rows_are_refused_before_they_are_read(source, tmp_path, monkeypatch, name):
    table = pl.read_csv(source, separator="\t", has_header=False, new_columns=["subject", "relation", "object", "time"])
    table.write_parquet(tmp_path / "facts.parquet")
    table.write_ndjson(tmp_path / "facts.jsonl")
    with monkeypatch.context() as patch, pytest.raises(StokeError, match=r"2,000 .* about 0.1 MB of memory, and 0.0"):
        patch.setattr(resources, "free_memory", lambda: 40_000)
        build(input=tmp_path / name, out=tmp_path / "out")
    with monkeypatch.context() as patch, pytest.raises(StokeError, match=r"2,000.*1,999"):
        patch.setattr(limits, "FACTS", 1999)
        build(input=tmp_path / name, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_index_that_does_not_fit_is_refused_before_it_is_made(source, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "free_memory", lambda: 200_000)
    build(input=source, out=tmp_path / "fits")
    with pytest.raises(StokeError, match=r"Indexing 2,000 facts: that needs about 0.3 MB of memory, and 0.2 MB can"):
        build(input=source, out=tmp_path / "out", task="forecast")


GB = 10**9
LIMITS = {
    "none": ("0::/\n", {"memory.max": "max"}, 80),
    "a container": ("0::/\n", {"memory.max": 8 * GB}, 24),
    "a container without swap": ("0::/\n", {"memory.max": 8 * GB, "memory.swap.max": 0}, 8),
    "a Slurm job": (
        "0::/slurm/job_7/step_0\n",
        {"slurm/job_7/memory.max": 8 * GB, "slurm/job_7/step_0/memory.max": "max", "slurm/memory.swap.max": GB},
        9,
    ),
    "version 1": ("4:cpu:/\n3:memory:/job\n", {"memory/job/memory.limit_in_bytes": 8 * GB}, 24),
    "version 1, with swap in the limit": (
        "3:memory:/job/step\n",
        {"memory/job/memory.limit_in_bytes": 8 * GB, "memory/job/memory.memsw.limit_in_bytes": 10 * GB},
        10,
    ),
    "version 1, in a container that never swaps": (
        "3:memory:/docker/abc\n",
        {"memory/memory.limit_in_bytes": 8 * GB, "memory/memory.swappiness": 0},
        8,
    ),
}


@pytest.mark.parametrize("kind", LIMITS)
def test_the_limit_of_a_container_or_a_job_counts(tmp_path, monkeypatch, kind):
    own_groups, files, gigabytes = LIMITS[kind]
    for name, content in (files | {"own": own_groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    monkeypatch.setattr("psutil.swap_memory", lambda: SimpleNamespace(total=16 * GB))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=GB, vms=2 * GB))
    assert resources.free_memory() == (gigabytes - 1) * GB


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
def test_ulimit_counts():
    code = "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))"
    assert (
        5 * 10**8
        < int(python(f"{code}; from stoke_common.resources import free_memory; print(free_memory())").stdout)
        < 10**9
    )


def test_a_file_is_read_where_the_swap_cannot_be_measured(source, tmp_path, monkeypatch):
    def fail():
        raise RuntimeError("PdhAddEnglishCounterW failed. Performance counters may be disabled.")

    monkeypatch.setattr("psutil.swap_memory", fail)
    assert build(input=source, out=tmp_path / "out").manifest.num_entities == 100


@pytest.mark.parametrize("task", ["complete", "forecast"])
def test_shards_that_the_disk_cannot_hold_are_refused_with_their_size(source, tmp_path, monkeypatch, task):
    shards = build(input=source, out=tmp_path / "first", task=task)
    size = sum(path.stat().st_size for path in shards.folder.glob("*/part-*"))
    monkeypatch.setattr(resources, "in_words", "{:.0f} B".format)
    monkeypatch.setattr(resources, "free_disk", lambda folder: size // 2)
    with pytest.raises(StokeError, match=f"has {size // 2} B free") as caught:
        build(input=source, out=tmp_path / "out", task=task)
    assert int(re.search(r"about (\d+) B", str(caught.value))[1]) == pytest.approx(size, rel=0.3)
    assert not list((tmp_path / "out").rglob("*.parquet"))
    monkeypatch.setattr(resources, "free_disk", lambda folder: 2 * size)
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
