"""Building from events with exact times."""

import gzip
import shutil
import socket
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_common.facts import SPLITS
from stoke_common.task import Task, Visibility
from stoke_prep import build
from stoke_prep.building import downloads
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import TreeSettings
from tests.support import build_rows, random_stream, rows, write_facts
from tests.tgb import tgb_folder, write_edge_list

EVENTS = random_stream(300)


def forecast_shards(folder, events, **options):
    return build(input=write_facts(folder / "events.tsv", events), out=folder / "out", task="forecast", **options)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(*map(st.integers, [0] * 4, [5, 1, 5, 60])), min_size=1, max_size=40),
    st.sampled_from([2, 60, 1000]),
)
def test_multiplying_every_time_changes_no_candidate_and_no_feature(facts, factor):
    tree, visibility = TreeSettings("wide", budget=1), Visibility(Task.FORECAST, 1)
    facts = np.array(facts)
    # Until two steps have passed there is no gap, and so nothing to tell the unit by.
    facts = np.concatenate([[(0, 0, 1, 0), (1, 0, 2, 1)], facts + np.array([0, 0, 0, 2])])
    coarse, fine = (
        build_rows(scaled, scaled[2:], None, (6, 2), tree, visibility).candidates
        for scaled in (facts, facts * [1, 1, 1, factor])
    )
    np.testing.assert_equal(fine, coarse)


def test_times_too_many_for_steps_are_counted_in_their_common_divisor(tmp_path):
    fine = forecast_shards(
        tmp_path / "fine", [(*event[:3], event[3] * 10**6) for event in EVENTS], time_format="number"
    )
    coarse = forecast_shards(tmp_path / "coarse", EVENTS)
    assert fine.manifest.time.stride == 10**6
    assert rows(fine, "test").equals(rows(coarse, "test"))


def test_a_repeated_row_is_one_query_and_several_events(tmp_path):
    once = sorted(set(EVENTS), key=lambda event: event[3])
    plain, repeated = (forecast_shards(tmp_path / str(more), once + [once[50]] * more) for more in (0, 3))
    assert len(repeated.events()) == len(repeated.facts()) + 3 == len(once) + 3
    assert pl.read_parquet(repeated.folder / "facts.parquet")["events"].max() == 4
    later = pl.col("time") > once[50][3] - once[0][3]
    before, after = (
        [rows(shards, "train").filter(side)[:50] for shards in (plain, repeated)] for side in (~later, later)
    )
    assert before[0].equals(before[1])
    assert after[0]["features"].to_list() != after[1]["features"].to_list()


@pytest.mark.parametrize("unit, seconds", [("second", 1), ("minute", 60), ("day", 86_400)])
def test_tgbs_split_keeps_exact_times_and_cuts_at_its_quantiles(tmp_path, caplog, unit, seconds):
    times = np.array([event[3] for event in EVENTS]) // 20
    stamps = (np.datetime64("2020-01-01T00:00:00") + times * seconds).astype(str)
    shards = forecast_shards(
        tmp_path, [(*e[:3], stamp) for e, stamp in zip(EVENTS, stamps, strict=True)], split_by="tgb"
    )
    split_of_row = (times > np.quantile(times, 0.7)).astype(int) + (times > np.quantile(times, 0.85))
    assert [len(shards.events(split)) for split in SPLITS] == np.bincount(split_of_row).tolist()
    assert shards.manifest.time.unit == unit and "order of events" not in caplog.text


@pytest.mark.parametrize(
    "events, options, message",
    [
        (EVENTS, {"split": "60/20/20"}, "TGB's own shares"),
        (EVENTS, {"task": "complete"}, "add --task forecast"),
        ([("a", "r", "b", min(time, 1)) for time in range(9)], {}, "leaves valid and test empty"),
    ],
)
def test_mistakes_with_tgbs_split(tmp_path, events, options, message):
    source = write_facts(tmp_path / "events.tsv", events)
    with pytest.raises(StokeError, match=message):
        build(**{"input": source, "out": tmp_path / "out", "task": "forecast", "split_by": "tgb"} | options)


def test_a_forecast_says_when_the_order_within_a_step_is_lost(tmp_path, caplog):
    events = [
        (*event[:3], str(np.datetime64("2020-01-01T00:00:00") + np.timedelta64(event[3], "m"))) for event in EVENTS
    ]
    build(input=write_facts(tmp_path / "events.tsv", events), out=tmp_path / "complete")
    forecast_shards(tmp_path / "kept", events, granularity="minute")
    assert "order of events" not in caplog.text
    forecast_shards(tmp_path / "lost", events)
    assert "--granularity minute keeps the order" in caplog.text


@pytest.fixture
def small_sets(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKE_DATA", str(tmp_path / "data"))
    for name, published in downloads.TGB_SETS.items():
        monkeypatch.setitem(downloads.TGB_SETS, name, published._replace(rows=len(EVENTS)))
    return tgb_folder(tmp_path, monkeypatch)


def serve_archive(tmp_path, monkeypatch, name):
    archive = shutil.make_archive(tmp_path / "set", "zip", write_edge_list(tmp_path, name, EVENTS).parent)
    monkeypatch.setattr(downloads, "download", lambda _, path: shutil.copy(archive, path))


@pytest.mark.parametrize("name, entities", [("tgbl-wiki", 24), ("tgbl-uci", 12)])
def test_a_set_comes_through_py_tgb_and_then_from_the_data_folder(small_sets, tmp_path, monkeypatch, name, entities):
    serve_archive(tmp_path, monkeypatch, name)
    first = build(dataset=name, task="forecast", out=tmp_path / "first")
    assert (len(first.entities), len(first.events())) == (entities, len(EVENTS))
    assert not small_sets.exists()  # which is py-tgb's own folder
    monkeypatch.setitem(sys.modules, "tgb.linkproppred.dataset", None)
    assert rows(build(dataset=name, task="forecast", out=tmp_path / "again"), "test").equals(rows(first, "test"))


def test_an_archive_that_was_half_unpacked_is_not_taken_as_whole(small_sets, tmp_path, monkeypatch):
    def interrupted(archive, folder):
        folder.mkdir()
        (folder / "tgbl-uci_edgelist.csv").write_text("user_id,item_id,timestamp,state_label,features\n")
        raise KeyboardInterrupt

    serve_archive(tmp_path, monkeypatch, "tgbl-uci")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("zipfile.ZipFile.extractall", interrupted)
        build(dataset="tgbl-uci", task="forecast", out=tmp_path / "out")
    assert len(build(dataset="tgbl-uci", task="forecast", out=tmp_path / "out").events()) == len(EVENTS)


def test_a_silent_server_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setenv("STOKE_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("tgb.linkproppred.dataset.PROJ_DIR", f"{tmp_path}/")
    monkeypatch.setattr(downloads, "_SECONDS_OF_SILENCE", 0.1)
    monkeypatch.setattr(downloads, "_RETRIES", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = {"tgbl-uci": f"http://127.0.0.1:{silent.getsockname()[1]}/set.zip"}
        monkeypatch.setattr("tgb.linkproppred.dataset.DATA_URL_DICT", address)
        with pytest.raises(StokeError, match=r"cannot fetch tgbl-uci: .*timed out"):
            build(dataset="tgbl-uci", task="forecast", out=tmp_path / "out")


def test_a_set_that_cannot_be_had_says_what_to_do(small_sets, tmp_path, monkeypatch):
    options = {"dataset": "tgbl-uci", "task": "forecast", "out": tmp_path / "out"}
    with pytest.raises(StokeError, match="py-tgb cannot fetch tgbl-uci: offline"):
        build(**options)
    monkeypatch.setitem(sys.modules, "tgb.linkproppred.dataset", None)
    with pytest.raises(StokeError, match=r'pip install "\.\[tgb\]'):
        build(**options)
    (tmp_path / "data/streams/tgbl-uci.csv.gz").write_bytes(gzip.compress(b"subject,relation,object,time\n1,r,2,3\n"))
    with pytest.raises(StokeError, match="has 1 rows, and the published tgbl-uci has 300"):
        build(**options)
