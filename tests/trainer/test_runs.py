"""The run folder: nothing in it is lost, no damage is believed, and nothing sound is refused."""

import json
import shutil
import signal
from functools import partial

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import Tensor

from stoke_prep import build
from stoke_prep.building import split_rows
from stoke_prep.shards import StokeError
from stoke_train import Predictor, evaluate, export_vectors, train
from stoke_train.cli.train import main as stoke_train
from stoke_train.runs import checkpoint
from stoke_train.runs.tensors import Writer, read_tensors
from tests.support import TINY, edit_json, evaluated, invoke, read_log, results


@pytest.fixture
def run(small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    edit_json(run / "run.json", lambda record: record.update(shards=record["shards"][-1:]))
    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_nothing_is_replaced_unasked(small_run, run, shards, wide_shards, tmp_path):
    for arguments, message in [
        ([shards.folder, "--out", run], "holds a run"),
        ([shards.folder, "--out", shards.folder, "--overwrite"], "is not a run"),
        ([shards.folder, "--out", run, "--resume", "--batch-size=32"], "--batch-size is 32, but the run has 64"),
        ([wide_shards.folder, "--out", run, "--resume"], "wide, budget 12 here, rff, window 3"),
        ([shards.folder, "--resume"], "needs --out"),
        ([shards.folder, "--dropout=1"], "--dropout must be at least 0 and below 1"),
    ]:
        assert message in invoke(stoke_train, "--shards", *arguments, code=1).stderr
    with FileLock(run / ".lock"), pytest.raises(StokeError, match="Another stoke-train"):
        train(shards.folder, run, overwrite=True, **TINY)
    assert results(run) == results(small_run)
    train(shards.folder, run, overwrite=True, max_steps=1, **TINY)
    assert read_log(run)[-1]["step"] == 1


def test_damage_is_named(small_run, shards, tmp_path):
    data, run = shutil.copytree(shards.folder, tmp_path / "data"), shutil.copytree(small_run, tmp_path / "run")
    (data / "test/part-00000.parquet").write_bytes(b"x")
    with pytest.raises(StokeError, match=r"test/part-00000\.parquet is damaged"):
        train(data, tmp_path / "new", **TINY)
    assert not (tmp_path / "new").exists()
    torch.save({"a": torch.zeros(1)}, run / "model.safetensors")  # a pickle is not opened, whatever it is called
    with pytest.raises(StokeError, match=r"model\.safetensors is damaged"):
        evaluate(run)
    (run / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(StokeError, match="version 2, newer"):
        evaluate(run)


def test_resuming_without_the_checkpoint_is_refused_and_changes_nothing(run, shards):
    (run / "checkpoint.safetensors").unlink()
    before = contents(run)
    with pytest.raises(StokeError, match=r"no checkpoint\.safetensors.*--overwrite"):
        train(shards.folder, run, resume=True)
    assert contents(run) == before


@pytest.mark.slow
def test_a_death_right_after_the_first_weights_is_resumed(shards, small_run, tmp_path, monkeypatch):
    save = checkpoint.save_weights
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "save_weights", lambda *given: (save(*given), signal.default_int_handler(2, None)))
        train(shards.folder, tmp_path, precision="float32", **TINY)
    assert (tmp_path / "model.safetensors").exists()
    assert results(train(shards.folder, tmp_path, resume=True)) == results(small_run)


def test_lost_weights_come_back_from_the_checkpoint(run, shards, caplog):
    (run / "model.safetensors").unlink()
    last = [line for line in read_log(run) if line["split"] == "valid"][-1]["mrr"]
    assert evaluate(run, "valid").metrics()["mrr"] == last
    assert "need not be the best" in caplog.text
    assert results(train(shards.folder, run, resume=True))["valid"]["mrr"] == last
    weights, latest = load_file(run / "model.safetensors"), load_file(run / "checkpoint.safetensors")
    assert all(torch.equal(value, latest[f"model/{name}"]) for name, value in weights.items())


@pytest.mark.slow
def test_vectors_do_not_outlive_their_weights(shards, tmp_path):
    train(shards.folder, tmp_path, max_steps=1, **TINY)
    for again, kept in (({"resume": True}, False), ({"resume": True}, True), ({"overwrite": True}, False)):
        paths = export_vectors(tmp_path)
        train(shards.folder, tmp_path, **TINY, **again)
        assert [path.exists() for path in paths] == [kept, kept]


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoint.safetensors"])
@pytest.mark.parametrize("fault", ["zeroed", "saved again", "edited metadata", "another run's"])
def test_damaged_or_foreign_tensors_are_refused(run, shards, tmp_path, name, fault):
    path, content = run / name, (run / name).read_bytes()
    if fault == "another run's":
        shutil.copy(train(shards.folder, tmp_path / "twin", precision="float32", max_steps=1, **TINY) / name, path)
    elif fault == "saved again":
        save_file({key: 0 * value for key, value in load_file(path).items()}, path)
    else:
        path.write_bytes(
            content[:-999] + bytes(999) if fault == "zeroed" else content.replace(b'mrr\\": 0.', b'mrr\\": 1.')
        )
    before = contents(run)
    uses = [lambda: train(shards.folder, run, resume=True)]
    for use in uses + [partial(opener, run) for opener in (evaluate, Predictor, export_vectors) if "model" in name]:
        cause = ".*another run" if fault == "another run's" else ""
        with pytest.raises(StokeError, match=f"{name} is damaged{cause}"):
            use()
    assert contents(run) == before


@pytest.mark.slow
def test_nuls_and_torn_lines_in_the_log(shards, tmp_path):
    lines = read_log(train(shards.folder, tmp_path, max_steps=3, log_every=1, **TINY))
    first, rest = (tmp_path / "log.jsonl").read_bytes().split(b"\n", 1)
    (tmp_path / "log.jsonl").write_bytes(first + b'\n{"spl\xff}\n[]\n' + bytes(99) + rest + b'{"step": 2')
    assert read_log(train(shards.folder, tmp_path, resume=True))[: len(lines)] == lines


@pytest.mark.parametrize("absolute_positions", [False, True])
def test_the_logged_rate_is_not_the_tables(shards, tmp_path, absolute_positions):
    options = {"learning_rate": 1e-3, "table_rate": 5, "warmup": 0, "absolute_positions": absolute_positions}
    run = train(shards.folder, tmp_path, max_steps=1, log_every=1, **TINY, **options)
    assert read_log(run)[0]["learning_rate"] == 1e-3


def test_a_setting_from_a_later_release(run, shards, caplog):
    edit_json(run / "run.json", lambda record: record["settings"].update(momentum=0.5, preset="medium"))
    (run / "metrics.json").unlink()
    assert evaluated(run) == results(train(shards.folder, run, resume=True))["test"]
    assert "from a later release, which this one passes over: momentum" in caplog.text
    edit_json(run / "run.json", lambda record: record["settings"].update(head="rules"))
    with pytest.raises(StokeError, match=r"later release.*'rules'.*Upgrade"):
        evaluate(run)


def test_a_run_is_scored_by_the_definition_that_it_recorded(fast_run, tmp_path):
    run, question = shutil.copytree(fast_run, tmp_path / "run"), ("e1", "r0", "?", "2020-01-05")
    recorded = json.loads((run / "run.json").read_text())["definition"]
    assert (len(recorded["features"]), recorded["reaches"]) == (19, [0, 2, 10, 60])
    edit_json(run / "run.json", lambda record: record["definition"].update(path_reach=0))
    assert Predictor(run).predict(*question) != Predictor(fast_run).predict(*question)
    edit_json(run / "run.json", lambda record: record["definition"]["features"].append("weekday"))
    with pytest.raises(StokeError, match=r"weekday\. Upgrade"):
        Predictor(run)


def test_running_out_of_memory_on_resume_is_not_damage(run, shards, monkeypatch):
    move = Tensor.to

    def full(tensor, *arguments, copy=False, **others):
        if copy:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return move(tensor, *arguments, **others)

    monkeypatch.setattr(Tensor, "to", full)
    with pytest.raises(StokeError, match=r"^Out of memory\. The checkpoint is sound"):
        train(shards.folder, run, resume=True)


def test_the_same_data_in_other_row_groups_is_ranked_but_other_data_is_not(run, shards, tmp_path, monkeypatch):
    ranks = evaluate(run).ranks.tolist()
    monkeypatch.setattr(split_rows, "ROWS_PER_GROUP", 20)
    monkeypatch.setattr("stoke_prep.building.parquet_files._FACTS_PER_GROUP", 50)
    source = shards.folder.parent / "facts.tsv"
    again = build(input=source, out=tmp_path / "again", window=3)
    assert again.manifest.tables != shards.manifest.tables
    assert evaluate(run, shards=again.folder).ranks.tolist() == ranks
    with pytest.raises(StokeError, match="order of training would change"):
        train(again.folder, run, resume=True)
    with pytest.raises(StokeError, match="the facts differ"):
        evaluate(run, shards=build(input=source, out=tmp_path / "other", window=3, seed=1).folder)


def test_background_writes_are_of_the_moment_and_none_follows_a_failed_one(tmp_path):
    background, weights = Writer("id", background=True), {"w": torch.ones(3)}
    background.write(tmp_path / "first", weights, {})
    weights["w"] *= torch.nan
    background.write(tmp_path / "second", weights, {})
    background.write(tmp_path / "third", {"w": torch.ones(3)}, {})
    with pytest.raises(StokeError, match="not finite"):
        background.wait()
    assert [path.name for path in tmp_path.iterdir()] == ["first"]
    assert read_tensors(tmp_path / "first", "id", "")[0]["w"].tolist() == [1, 1, 1]


def test_a_samples_baselines_are_those_of_its_queries_across_chunks(shards, tmp_path, monkeypatch):
    whole = type(shards).fact_chunks
    monkeypatch.setattr(
        type(shards),
        "fact_chunks",
        lambda *given, **more: (c[i : i + 7] for c in whole(*given, **more) for i in range(0, len(c), 7)),
    )
    run = train(shards.folder, tmp_path, max_steps=1, eval_limit=25, **TINY)
    assert results(run)["test"] == evaluated(run, eval_limit=25)
