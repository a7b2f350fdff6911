"""Configs, seeds, callbacks and comparisons."""

import io
import json
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import partial

import numpy as np
import polars as pl
import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

from stoke_apps.cli.compare import main as stoke_compare
from stoke_apps.comparison.pairing import clusters, intervals
from stoke_common import VERSION
from stoke_common.facts import Queries
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import compare, evaluate, train
from stoke_train.cli.train import main as stoke_train
from stoke_train.runs.folder import Run
from tests.support import (
    ROOT,
    TINY,
    TINY_FAMILIES,
    TINY_FAST,
    flags,
    invoke,
    named_facts,
    read_log,
    results,
    write_splits,
)


@pytest.fixture(scope="module")
def seeds(wide_shards, tmp_path_factory):
    out = tmp_path_factory.mktemp("seeds") / "a|b_&"
    options = flags(TINY_FAST | {"head_size": 8, "precision": "float32"})
    assert "seed 5" in invoke(stoke_train, "--shards", wide_shards.folder, "--out", out, "--seeds=0,5", *options).stdout
    return out


@pytest.mark.parametrize("family", TINY_FAMILIES)
def test_a_runs_own_config_repeats_it(request, family, tmp_path):
    shards = request.getfixturevalue("forecast_shards" if family == "forecast" else "wide_shards")
    first = train(shards.folder, tmp_path / "first", seed=3, max_steps=4, eval_limit=20, **TINY_FAMILIES[family])
    again = invoke(stoke_train, "--config", first / "config.toml", "--out", tmp_path / "again")
    assert "Warning" not in again.stderr.replace("Warning: On ", "")  # a tiny model may lose to a baseline
    assert results(tmp_path / "again") == results(first) and Run(tmp_path / "again").settings == Run(first).settings
    record = json.loads((first / "run.json").read_text())
    assert record["version"] == record["environments"][0]["stoke-tkg"] == VERSION
    assert {"torch", "python", "device", "threads"} <= record["environments"][0].keys()
    if (ROOT / ".git").exists():
        head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
        assert record["environments"][0]["commit"].removesuffix("-dirty") == head


def test_the_command_line_wins_over_the_config(shards, tmp_path):
    text = '\ufeffpreset = "small"\r\nhidden-size = 8\r\nmax_steps = 1\r\nseeds = [1, 2]\r\ntest = false\r\nlayers = 3'
    (tmp_path / "a.toml").write_bytes(text.encode())
    arguments = ["--shards", shards.folder, "--out", tmp_path / "run", "--layers=1", "--seed=7"]
    invoke(stoke_train, "--config", tmp_path / "a.toml", *arguments)
    values = Run(tmp_path / "run").settings.values()
    assert (values["hidden_size"], values["layers"], values["seed"]) == (8, 1, 7)
    assert results(tmp_path / "run").keys() == {"valid"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"epocs = 3", "Did you mean epochs"),
        (b"epochs = 0", "a.toml: --epochs must be at least 1"),
        (b"epochs = true", "a.toml: --epochs must be a number"),
        (b"preset = fast", "line 1"),
        (b"[train]\nepochs = 3", "without sections"),
        (b"max-steps = 1\nmax_steps = 2", "set twice"),
        (b"seeds = [1, 1]", "twice"),
        (b'seeds = "a"', "whole numbers"),
        (b"out = 3", "a path in quotes"),
        ("epochs = 3".encode("utf-16"), "not in UTF-8"),
    ],
)
def test_a_bad_config_gets_a_message(shards, tmp_path, content, message):
    (tmp_path / "a.toml").write_bytes(content)
    assert message in invoke(stoke_train, "--shards", shards.folder, "--config", tmp_path / "a.toml", code=1).stderr


@pytest.mark.slow
def test_seeds_pause_and_resume_together(seeds, wide_shards, tmp_path):
    options = flags(TINY_FAST | {"head_size": 8, "precision": "float32"})
    arguments = ["--shards", wide_shards.folder, "--out", tmp_path, "--seeds=0,5", *options]
    paused = invoke(stoke_train, *arguments, "--max-minutes=0").stderr.splitlines()[-1]
    invoke(stoke_train, *shlex.split(paused)[2:], "--max-minutes=9")
    assert results(tmp_path / "seed-5") == results(seeds / "seed-5") != results(seeds / "seed-0")
    assert "holds a run" in invoke(stoke_train, *arguments, code=1).stderr
    assert "--seeds needs a folder" in invoke(stoke_train, *arguments, "--out", tmp_path / "seed-0", code=1).stderr


@pytest.mark.slow
def test_a_callback_can_stop_the_run_which_then_resumes(shards, small_run, tmp_path):
    heard = []
    train(shards.folder, tmp_path, callback=lambda report: heard.append(report) or True, precision="float32", **TINY)
    assert [(report["epoch"], report["best"]) for report in heard] == [(1, True)]
    assert results(tmp_path)["valid"]["mrr"] == heard[0]["mrr"] and read_log(tmp_path)[-1]["step"] == heard[0]["step"]
    train(shards.folder, tmp_path, resume=True, callback=heard.append)
    assert heard[-1]["epoch"] == 2 and results(tmp_path) == results(small_run)


@pytest.mark.slow
def test_the_optuna_example_prints_a_config(wide_shards, monkeypatch, capsys):
    monkeypatch.setattr("stoke_train.train", partial(train, epochs=2, members=1))
    monkeypatch.setattr(sys, "argv", ["search.py", str(wide_shards.folder), "2"])
    runpy.run_path(ROOT / "examples/search.py", run_name="__main__")
    found = tomllib.loads(capsys.readouterr().out)
    assert found.keys() == {"preset", "head_learning_rate", "weight_decay"}


def test_tensorboard_gets_the_settings(fast_run):
    (file,) = (fast_run / "tensorboard").iterdir()
    values = [value for event in EventFileLoader(str(file)).Load() for value in event.summary.value]
    (start,) = (value.metadata.plugin_data.content for value in values if value.tag == SESSION_START_INFO_TAG)
    found = parse_session_start_info_plugin_data(start).hparams
    assert (found["preset"].string_value, found["head_size"].number_value) == ("fast", 16)


def test_runs_are_grouped_by_all_but_their_seed(seeds, fast_run):
    frame = compare([fast_run, seeds], baselines=True)
    own, alone = [results(seeds / f"seed-{seed}")["test"]["mrr"] for seed in (0, 5)], results(fast_run)["test"]
    assert frame.columns[:3] == ["run", "head_size", "seeds"]
    assert frame.select("run", "head_size", "seeds").rows()[:2] == [(str(fast_run), "16", 1), (str(seeds), "8", 2)]
    row = frame.row(1, named=True)
    expected = (np.mean(own), np.std(own, ddof=1), np.mean(own) - alone["mrr"])
    assert (row["mrr"], row["mrr_sd"], row["mrr_diff"]) == pytest.approx(expected)
    assert row["mrr_low"] < row["mrr_diff"] < row["mrr_high"]
    assert frame.filter(run="recency, untrained")["mrr"][0] == pytest.approx(alone["baselines"]["recency"]["mrr"])


def test_a_run_without_stored_ranks_is_ranked_again_and_a_twin_gets_its_own_row(fast_run, tmp_path):
    twin = shutil.copytree(fast_run, tmp_path / "twin", ignore=shutil.ignore_patterns("test_ranks.*", "config.toml"))
    assert compare([fast_run, twin]).select("mrr_diff", "mrr_low", "mrr_high").row(1) == (0, 0, 0)
    static = compare(twin, split="valid", filter="static")["mrr"][0]
    assert static == pytest.approx(evaluate(twin, "valid", filter="static").metrics()["mrr"])


def test_an_interval_is_paired_and_counts_a_facts_two_queries_once():
    rng, count = np.random.default_rng(0), 2000
    shared, gain = 10 * rng.normal(size=count), rng.normal(0.5, 1, count)
    ends, zeros = np.arange(2 * count).reshape(-1, 2), np.zeros(2 * count, int)
    cluster = clusters(Queries(ends.ravel(), zeros, ends[:, ::-1].ravel(), zeros))
    groups = [np.repeat(values, 2)[None, None] for values in (shared, shared + gain)]
    low, high = intervals(groups, cluster)[1, 0]
    assert (low + high) / 2 == pytest.approx(gain.mean(), abs=0.005)
    assert (high - low) / 2 == pytest.approx(1.96 / count**0.5, rel=0.1)
    low, high = intervals([groups[0], np.concatenate([groups[1] - 1, groups[1] + 1])], cluster)[1, 0]
    assert high - low > 2


@pytest.mark.slow
def test_each_format_keeps_names_as_text(seeds, fast_run):
    def printed(format):
        return invoke(stoke_compare, fast_run, seeds, "--format", format).stdout

    assert "a|b_&" in printed("text") and " ± " in printed("text") and " to " in printed("text")
    assert r"a\|b\_\&" in printed("markdown")
    assert r"a\textbar{}b\_\&" in printed("latex") and r"head\_size" in printed("latex")
    assert pl.read_csv(io.StringIO(printed("csv")))["mrr"].equals(compare([fast_run, seeds])["mrr"])


@pytest.mark.slow
def test_what_does_not_compare_is_refused(fast_run, small_run, forecast_run, tmp_path):
    assert len(compare([fast_run, small_run])) == 2  # other trees, of the same facts
    for name, options in (("raw", {"filter": "raw"}), ("valid", {"split": "valid"}), ("few", {"eval_limit": 9})):
        evaluate(fast_run, **options).write(tmp_path / name)
    (tmp_path / "other").write_text("mrr")
    for other, message in (
        (forecast_run, "differ in their task"),
        (ROOT / "tests/fixtures/v1/copy", "differ in their data"),
        (tmp_path / "raw", "differ in their filter"),
        (tmp_path / "valid", "differ in their split"),
        (tmp_path / "few", "other queries"),
        (tmp_path / "other", "not a file of ranks"),
        (tmp_path, "not a run"),
        (fast_run, "given twice"),
    ):
        with pytest.raises(StokeError, match=message):
            compare([fast_run, other])
    beside_a_file = compare([fast_run, tmp_path / "raw"], filter="raw")
    assert (beside_a_file["mrr_diff"][1], beside_a_file["preset"].to_list()) == (0, ["fast", None])
    with pytest.raises(StokeError, match="ranked with --filter raw"):
        compare(tmp_path / "raw", filter="time")


@pytest.mark.slow
def test_a_seed_that_is_added_gets_its_siblings_settings(seeds, wide_shards, tmp_path):
    arguments = ["--shards", wide_shards.folder, "--out", shutil.copytree(seeds, tmp_path / "seeds"), "--resume"]
    assert "the run has 8" in invoke(stoke_train, *arguments, "--seeds=7", "--head-size=16", code=1).stderr
    invoke(stoke_train, *arguments, "--seeds=0,5,7")
    assert Run(tmp_path / "seeds/seed-7").settings.values() == Run(seeds / "seed-0").settings.values() | {"seed": 7}
    assert compare(tmp_path / "seeds")["seeds"].to_list() == [3]


def test_another_runs_ranks_are_not_believed(seeds, tmp_path, caplog):
    run = shutil.copytree(seeds / "seed-0", tmp_path / "run")
    shutil.copy(seeds / "seed-5/test_ranks.parquet", run)
    assert compare(run)["mrr"][0] == pytest.approx(results(run)["test"]["mrr"])
    assert "does not hold this run's test ranks" in caplog.text


@pytest.mark.slow
def test_a_run_that_a_callback_stopped_has_its_own_row_and_one_that_lost_patience_does_not(wide_shards, tmp_path):
    options = TINY_FAST | {"epochs": 3, "head_learning_rate": 0, "patience": 1}
    impatient = [train(wide_shards.folder, tmp_path / str(seed), seed=seed, **options) for seed in (0, 1)]
    stopped = train(wide_shards.folder, tmp_path / "stopped", seed=2, callback=lambda report: True, **options)
    assert read_log(impatient[0])[-1]["epoch"] == 2
    frame = compare([*impatient, stopped])
    assert frame["seeds"].to_list() == [2, 1]
    assert frame["stopped_at_step"][1] == str(read_log(stopped)[-1]["step"])


def test_runs_on_the_same_rows_in_another_order_compare(fast_run, wide_shards, tmp_path):
    splits = {split: named_facts(wide_shards, split)[::-1] for split in ("train", "valid", "test")}
    shards = build(input=write_splits(tmp_path / "in", **splits), out=tmp_path / "out", strategy="wide", budget=12)
    evaluate(fast_run, shards=shards.folder).write(tmp_path / "ranks.parquet")
    gaps = compare([fast_run, tmp_path / "ranks.parquet"]).select("mrr_diff", "mrr_low", "mrr_high").row(1)
    assert gaps == pytest.approx((0, 0, 0), abs=1e-9)
    assert len(compare([fast_run, train(shards.folder, tmp_path / "run", **TINY_FAST | {"epochs": 1})])) == 2
