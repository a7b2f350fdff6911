"""Every file of a folder is read, or named as not read."""

import zipfile

import polars as pl
import pytest

from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_read.sources import find_source
from tests.shapes import HEADER, NAMES, facts_of, text

FRAME = pl.DataFrame(NAMES, ["subject", "relation", "object", "date"], orient="row")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    return folder


def part(first, last):
    return HEADER + text("{s},{r},{o},{t}", NAMES[first:last])


@pytest.mark.parametrize(
    "names",
    [
        ("a.csv", "b/c.csv", "b/d/e.csv"),
        ("games.csv", "license.csv", "stats.csv"),
        ("0.part", "1.part", "_late.csv"),
        ("2021/test/a.csv", "2022/a.csv", "2023/a.csv"),
    ],
)
def test_all_tables_are_read_and_markers_are_passed_over(tmp_path, caplog, names):
    markers = dict.fromkeys(
        ("_SUCCESS", "_committed_12", "b/_started_12", "_metadata", ".a.csv.crc", ".DS_Store"), '{"a'
    )
    write(tmp_path / "data", dict(zip(names, (part(0, 2), part(2, 4), part(4, 6)), strict=True)) | markers)
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for path in (tmp_path / "data").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    assert facts_of(tmp_path / "data") == facts_of(tmp_path / "data.zip") == NAMES and not caplog.records


def test_every_other_file_is_named(tmp_path, caplog):
    others = [
        "README.md",
        "stat.txt",
        "stats.csv",
        "old/plot.png",
        ".copy.csv",
        "datapackage.json",
        ".ipynb_checkpoints/a.csv",
    ]
    write(tmp_path, {"a.csv": part(0, 6)} | {name: f"{name}\n" for name in others})
    build(input=tmp_path / "a.csv", out=tmp_path / "artifacts" / "a", split="100/0/0")
    (tmp_path / "latest.csv").symlink_to("a.csv")
    (tmp_path / "old" / "up").symlink_to("..")
    assert facts_of(tmp_path) == NAMES
    for name in (*others[:-1], ".ipynb_checkpoints/", "artifacts/a/", "latest.csv", "old/up"):
        assert name in caplog.text


@pytest.mark.parametrize("keys", [["date"], ["relation", "year", "month", "day"]])
@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_hive_partitions_are_columns(tmp_path, keys, ending):
    day = pl.col("date").str.to_date().dt
    frame = (
        FRAME if "date" in keys else FRAME.with_columns(year=day.year(), month=day.month(), day=day.day()).drop("date")
    )
    for values, rows in frame.partition_by(keys, as_dict=True, include_key=False).items():
        folder = tmp_path.joinpath(
            *(f"{key}={str(value).replace('-', '%2D')}" for key, value in zip(keys, values, strict=True))
        )
        folder.mkdir(parents=True)
        getattr(rows, f"write_{ending}")(folder / f"part-0.{ending}")
    assert sorted(facts_of(tmp_path)) == sorted(NAMES)


def test_a_renamed_partition_is_another_input(tmp_path):
    write(tmp_path / "in", {"date=2020-01-01/a.csv": "subject,relation,object\na,r,b\n"})
    build(input=tmp_path / "in", out=tmp_path / "out", split="100/0/0")
    (tmp_path / "in" / "date=2020-01-01").rename(tmp_path / "in" / "date=2020-01-02")
    with pytest.raises(StokeError, match="other input files"):
        build(input=tmp_path / "in", out=tmp_path / "out", split="100/0/0")


def test_splits_by_folder_and_by_name(tmp_path, caplog):
    write(tmp_path / "a", {"train/0.csv": part(0, 2), "train/1.csv": part(2, 4), "split=test/0.csv": part(4, 6)})
    assert {split: len(parts) for split, parts in find_source(tmp_path / "a").facts.items()} == {"train": 2, "test": 1}
    write(tmp_path / "b", {"train.csv": part(0, 4), "test.csv": part(4, 6), "raw/train.csv": "x", "raw/all.csv": "x"})
    assert facts_of(tmp_path / "b") == NAMES and "raw/all.csv, raw/train.csv" in caplog.text
