"""A run is a record of what was done. No later call falsifies it, and no failure blocks its own remedy."""

import gc
import json
import shlex
import shutil
import tomllib
import weakref
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from stoke_apps.cli.compare import main as stoke_compare
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_apps.cli.export import main as stoke_export
from stoke_common.files import sha256
from stoke_prep import build
from stoke_prep.shards import Shards, StokeError
from stoke_train import compare, evaluate, export_model, train
from stoke_train.cli.train import main as stoke_train
from stoke_train.model import SToKE
from stoke_train.runs.folder import Run
from stoke_train.runtime import replay
from stoke_train.training import step
from tests.support import (
    ROOT,
    TINY,
    TINY_FAMILIES,
    TINY_FAST,
    edit_json,
    evaluated,
    invoke,
    random_facts,
    read_log,
    results,
    write_facts,
)

QUICK = TINY_FAST | {"members": 1, "epochs": 1}


@pytest.fixture
def run(wide_shards, tmp_path):
    return train(wide_shards.folder, tmp_path / "run", **QUICK)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def config_of(run):
    return tomllib.loads((run / "config.toml").read_text())


def repeated(run):
    again = run.with_name("again")
    invoke(stoke_train, "--config", run / "config.toml", "--out", again)
    return again


@pytest.mark.parametrize(
    ("flag", "warning"),
    [
        ("--eval-limit=20", "--eval-limit has no effect"),
        ("--no-test", "--no-test has no effect"),
        ("--max-steps=5", "--max-steps 5 takes no step back"),
        ("--accumulate=2", ""),
    ],
)
def test_resuming_a_finished_run_changes_nothing(run, wide_shards, flag, warning):
    before = contents(run)
    done = invoke(stoke_train, "--shards", wide_shards.folder, "--out", run, "--resume", flag)
    assert contents(run) == before
    assert warning in done.stderr
    assert "cut short" not in done.stderr
    assert f"{results(run)['test']['mrr']:.4f}" in done.stdout


def test_resuming_adds_what_was_not_ranked_and_the_config_still_repeats_the_weights(wide_shards, tmp_path):
    run = train(wide_shards.folder, tmp_path / "run", test=False, eval_limit=10, **QUICK)
    train(wide_shards.folder, run, resume=True, eval_limit=20)
    assert [metrics["queries"] for metrics in results(run).values()] == [20, 20]
    train(wide_shards.folder, run, resume=True)
    assert results(run) == {split: evaluated(run, split) for split in ("valid", "test")}
    assert (config_of(run)["test"], config_of(run)["eval_limit"]) == (True, 10)
    assert evaluated(repeated(run)) == results(run)["test"]


@pytest.mark.parametrize("cause", ["max_steps", "a callback", "a lower max_steps than was reached"])
def test_a_run_that_was_cut_short_says_so_and_is_repeated_to_that_step(wide_shards, tmp_path, cause):
    options = QUICK | {"epochs": 2}
    limit = {"callback": lambda report: True} if cause == "a callback" else {"max_steps": 13}
    run = train(wide_shards.folder, tmp_path / "run", **options, **limit)
    if cause.startswith("a lower"):
        train(wide_shards.folder, run, resume=True, max_steps=5)
    assert config_of(run)["max_steps"] == read_log(run)[-1]["step"] == 13
    assert results(repeated(run)) == results(run)
    words = "cut short after step 13 of 26"
    assert words in (export_model(run, tmp_path / "model") / "README.md").read_text()
    assert words in invoke(stoke_eval, "--run", run).stderr

    train(wide_shards.folder, run, resume=True)
    assert "max_steps" not in config_of(run)
    assert "cut short" not in (export_model(run, tmp_path / "whole") / "README.md").read_text()


@pytest.mark.parametrize("lost", [[], ["checkpoint.safetensors"], ["checkpoint.safetensors", "log.jsonl"]])
def test_only_runs_of_the_same_length_are_pooled(run, wide_shards, tmp_path, lost):
    short = train(wide_shards.folder, tmp_path / "short", seed=1, max_steps=5, **QUICK)
    unlimited = train(wide_shards.folder, tmp_path / "unlimited", seed=2, max_steps=999, **QUICK)
    train(wide_shards.folder, run, resume=True, max_steps=5)
    for folder in (run, short, unlimited):
        for name in lost:
            (folder / name).unlink()
    assert compare([run, unlimited, short]).select("seeds", "stopped_at_step").rows() == [(2, None), (1, "5")]


def test_a_config_that_an_earlier_release_rewrote_does_not_decide_a_comparison(run, wide_shards, tmp_path):
    short = train(wide_shards.folder, tmp_path / "short", seed=1, max_steps=5, **QUICK)
    with (run / "config.toml").open("a") as file:
        file.write("max_steps = 5\n")
    assert compare([run, short])["seeds"].to_list() == [1, 1]


@pytest.mark.parametrize(
    ("facts", "seed", "cause"),
    [(200, 0, None), (201, 0, "the facts differ"), (200, 1, "the facts differ")],
)
def test_a_config_says_if_its_shards_were_built_again_from_other_facts(tmp_path, facts, seed, cause):
    def build_shards(count, seed):
        source = write_facts(tmp_path / "facts.tsv", random_facts(count, entities=9))
        return build(input=source, out=tmp_path / "shards", strategy="wide", seed=seed, overwrite=True).folder

    run = train(build_shards(200, 0), tmp_path / "run", **QUICK)
    build_shards(facts, seed)
    said = invoke(stoke_train, "--config", run / "config.toml", "--out", tmp_path / "again").stderr
    assert ("is no repeat of" in said) == (cause is not None)
    assert (cause or "") in said


DAMAGE = ["", '{"valid": {"mrr": 0.', "[1]", "null", '{"test": 1}', '{"test": {}}', b"\xff\0", "a text figure"]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_metrics_are_named_and_written_again(run, wide_shards, tmp_path, damage):
    sound, path = results(run), run / "metrics.json"
    if damage == "a text figure":
        edit_json(path, lambda record: record["test"]["baselines"]["recency"].update(mrr="high"))
    else:
        path.write_bytes(damage if isinstance(damage, bytes) else damage.encode())
    for command, words in ((stoke_compare, [run]), (stoke_export, ["--run", run, "--model", tmp_path / "model"])):
        assert "metrics.json is damaged" in invoke(command, *words, code=1).stderr
    invoke(stoke_train, "--shards", wide_shards.folder, "--out", run, "--resume")
    assert results(run) == sound
    export_model(run, tmp_path / "model")


@pytest.mark.parametrize("renames", range(8))
def test_an_export_that_fails_at_any_point_can_be_tried_again(fast_run, wide_shards, tmp_path, monkeypatch, renames):
    """Each of the four files is renamed twice: when it is whole, and into its place."""
    replace, left = Path.replace, iter(range(renames))

    def failing(source, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", failing)
        export_model(fast_run, tmp_path / "model")
    assert not (tmp_path / "model/model.json").exists()
    model = export_model(fast_run, tmp_path / "model")
    assert len(list(model.iterdir())) == 4
    assert evaluate(model, shards=wide_shards).ranks.tolist() == evaluate(fast_run).ranks.tolist()
    with pytest.raises(StokeError, match="not an empty folder"):
        export_model(fast_run, model)


def test_a_run_that_diverges_says_whether_it_has_a_checkpoint(shards, tmp_path, monkeypatch):
    train(shards.folder, tmp_path / "begun", max_steps=3, **TINY)
    forward = SToKE.forward
    monkeypatch.setattr(
        SToKE, "forward", lambda model, *inputs: forward(model, *inputs) * (torch.nan if model.training else 1)
    )
    for name, words in (("begun", "Its checkpoint of step 3 is kept"), ("new", "It had written no checkpoint yet")):
        with pytest.raises(StokeError, match=words):
            train(shards.folder, tmp_path / name, resume=True, **TINY)


def test_after_a_resume_from_other_places_the_shards_are_found_wherever_they_still_are(wide_shards, tmp_path):
    first = shutil.copytree(wide_shards.folder, tmp_path / "first")
    run = train(first, tmp_path / "run", max_steps=2, **QUICK)
    moved = first.rename(tmp_path / "moved")
    said = invoke(stoke_train, "--shards", moved, "--out", run, "--resume").stderr
    invoke(stoke_eval, *shlex.split(said.splitlines()[-1])[2:])
    assert Run(run).shards().folder == moved == Path(config_of(run)["shards"])

    passing_copy = shutil.copytree(moved, tmp_path / "scratch")
    train(passing_copy, run, resume=True)
    shutil.rmtree(passing_copy)
    assert evaluated(run) == results(run)["test"]


def written_again(source, folder, change=lambda table: table):
    """Return a copy of some shards whose files have other bytes, as those of another version of PyArrow do."""
    shutil.copytree(source, folder)
    record = json.loads((folder / "manifest.json").read_text())

    def rewrite(name, change):
        old = pq.ParquetFile(source / name)
        with pq.ParquetWriter(folder / name, old.schema_arrow, compression="snappy") as writer:
            for group in range(old.num_row_groups):
                writer.write_table(change(old.read_row_group(group)))
        assert sha256(folder / name) != sha256(source / name)
        return sha256(folder / name)

    record["tables"] = {name: rewrite(name, lambda table: table) for name in record["tables"]}
    for files in record["shards"].values():
        for file in files:
            file["sha256"] = rewrite(file["path"], change)
    (folder / "manifest.json").write_text(json.dumps(record))
    return folder


def nearest(query, facts):
    return abs(facts.time - query.time).argsort(kind="stable")[:5]


@pytest.mark.parametrize("options", [{"strategy": "wide"}, {"task": "forecast"}, {"strategy": nearest}])
def test_a_run_resumes_on_the_same_rows_in_other_bytes_and_on_no_others(tmp_path, options):
    builder = partial(build, input=write_facts(tmp_path / "facts.tsv", random_facts(200)), budget=6, **options)
    shards, quick = builder(out=tmp_path / "shards").folder, {"members": 1, "epochs": 1, "preset": "fast"}
    run = train(shards, tmp_path / "run", max_steps=2, **quick)
    twin = shutil.copytree(run, tmp_path / "twin")

    in_reverse = written_again(shards, tmp_path / "reversed", lambda table: table.take(list(range(len(table)))[::-1]))
    with pytest.raises(StokeError, match=r"other train rows|chose other trees"):
        train(in_reverse, run, resume=True)
    again = written_again(shards, tmp_path / "again")
    assert results(train(again, run, resume=True)) == results(train(shards, twin, resume=True))
    assert builder(out=again).digest("test") == Shards(shards).digest("test")


@pytest.mark.parametrize(("name", "data"), [("mini", "rff"), ("from-built-in", "forecast")])
def test_a_run_of_the_last_release_resumes_on_its_rows_in_other_bytes(tmp_path, name, data):
    release = ROOT / "tests/fixtures/release-4"
    run = shutil.copytree(release / name, tmp_path / "run")
    again = written_again(release / data, tmp_path / "again")
    other_seed = shutil.copytree(again, tmp_path / "other")
    edit_json(other_seed / "manifest.json", lambda record: record["options"].update(seed=1))
    with pytest.raises(StokeError, match="other train rows"):
        train(other_seed, run, resume=True)
    train(again, run, resume=True, log_every=1, device="cpu")
    expected = json.loads((release / "expected.json").read_text())["runs"][name]["losses"]
    assert [line["loss"] for line in read_log(run) if "loss" in line] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", TINY_FAMILIES)
def test_a_finished_run_frees_its_model_without_the_garbage_collector(request, tmp_path, monkeypatch, family):
    """A CPU stands in for the card. Its replayer is the real one, but never sees a step twice, and so records none."""
    shards = request.getfixturevalue("forecast_shards" if family == "forecast" else "wide_shards")
    alive, make_stepper = [], step.Stepper.__init__

    def watched(stepper, model, *others):
        make_stepper(stepper, model, *others)
        alive.extend(map(weakref.ref, (model, stepper.optimizer, stepper._replayer)))

    monkeypatch.setattr(step.Stepper, "__init__", watched)
    monkeypatch.setattr(step, "can_replay", lambda *_: True)
    monkeypatch.setattr(replay, "_MOST_GRAPHS", 0)
    for name in ("Stream", "graph_pool_handle", "is_current_stream_capturing"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: False)
    train(shards.folder, tmp_path / "warm", max_steps=1, **TINY_FAMILIES[family])  # a first import can keep its frames
    alive.clear()
    gc.disable()
    try:
        train(shards.folder, tmp_path / "run", max_steps=2, **TINY_FAMILIES[family])
        assert [reference() for reference in alive] == [None] * 3
    finally:
        gc.enable()
