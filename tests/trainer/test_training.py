import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from examples import own_loop
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_apps.cli.export import main as stoke_export
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Evaluator, train
from stoke_train.cli.train import main as stoke_train
from stoke_train.model import SToKE
from stoke_train.runs.folder import Run
from stoke_train.training import logger
from stoke_train.training.logger import Advice
from stoke_train.training.loop import Loop
from stoke_train.variants.copy import members
from tests.support import (
    TINY,
    TINY_FAST,
    as_stored,
    evaluated,
    flags,
    invoke,
    python,
    random_facts,
    read_log,
    results,
    rows,
    write_facts,
)


@pytest.mark.slow
def test_fast_and_the_example_learn_the_demo(tmp_path):
    shards = build(dataset="demo", out=tmp_path / "demo", strategy="wide", budget=16)
    facts, counts = shards.facts("train", inverses=True), np.zeros((22, 96))
    np.add.at(counts, (facts[:, 1], facts[:, 2]), 1)
    evaluator = Evaluator(shards, "valid")
    evaluator.add(counts[rows(shards, "valid")["relation"]])
    frequency = evaluator.result().metrics()["mrr"]
    run = train(shards.folder, tmp_path / "run", preset="fast", epochs=1, members=1)
    assert results(run)["valid"]["mrr"] > frequency + 0.5
    assert own_loop.main(shards.folder)["mrr"] > frequency + 0.3


def test_eval_repeats_the_runs_metrics(any_run, tmp_path, monkeypatch):
    monkeypatch.setattr(members, "_SCORES_PER_CHUNK", 700)  # several chunks of candidates
    monkeypatch.setattr("stoke_train.variants.copy.head._CELLS_IN_CACHE", 50)  # and several blocks of queries
    ids = ["subject", "relation", "time", "answer"]
    for split, expected in results(any_run).items():
        shown = invoke(stoke_eval, "--run", any_run, "--split", split, "--json", "--ranks", tmp_path / "r.parquet")
        rounded = {"calibration_error": pytest.approx(expected["calibration_error"], abs=1e-6)}
        assert as_stored(shown) == expected | rounded
        assert list(expected)[:5] == ["mrr", "hits@1", "hits@3", "hits@10", "queries"]
        ranks = pl.read_parquet(tmp_path / "r.parquet")
        assert ranks.select(ids).equals(rows(Run(any_run).shards(), split).select(ids))
        assert (1 / ranks["rank"]).mean() == pytest.approx(expected["mrr"])
    text = invoke(stoke_eval, "--run", any_run).stdout
    assert all(title in text for title in ("direction", "answer in tree", "fact in train", "relation"))


@pytest.mark.slow
def test_the_best_epoch_is_kept_and_patience_stops(shards, tmp_path, monkeypatch):
    scores, weights = iter([0.2, 0.5, 0.4, 0.3]), []

    def rank(loop, *_, **__):
        weights.append(loop.model.decoder.first.weight.detach().cpu().clone())
        return {"mrr": next(scores), "queries": shards.manifest.rows("valid")}

    monkeypatch.setattr(Loop, "rank", rank)
    run = train(shards.folder, tmp_path, **TINY | {"epochs": 9}, patience=2, test=False)
    assert (len(weights), results(run)["valid"]["mrr"]) == (4, 0.5)
    assert torch.equal(load_file(run / "model.safetensors")["decoder.first.weight"], weights[1])


@pytest.mark.slow
def test_a_changed_eval_limit_compares_like_with_like(shards, tmp_path, monkeypatch):
    rank = Loop.rank
    with monkeypatch.context() as patch:  # an easy sample must not keep the first weights the best for ever
        patch.setattr(Loop, "rank", lambda *arguments, **named: rank(*arguments, **named) | {"mrr": 1.0})
        train(shards.folder, tmp_path, max_steps=1, eval_limit=3, **TINY)
    train(shards.folder, tmp_path, resume=True)
    best = max(line["mrr"] for line in read_log(tmp_path) if line.get("queries", 0) > 3)
    assert best <= results(tmp_path)["valid"]["mrr"] < 1
    assert results(tmp_path)["valid"] == evaluated(tmp_path, "valid")
    assert json.loads(safe_open(tmp_path / "checkpoint.safetensors", "pt").metadata()["progress"])["best"]["mrr"] < 1


def test_max_steps_sample_no_test_and_the_default_folder(shards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shown = invoke(
        stoke_train, "--shards", shards.folder, *flags(TINY_FAST), "--max-steps=3", "--eval-limit=9", "--no-test"
    )
    (run,) = (tmp_path / "artifacts/runs").iterdir()
    assert {split: m["queries"] for split, m in results(run).items()} == {"valid": 9}
    assert read_log(run)[-1]["step"] == 3
    assert "a sample of" in shown.stdout
    assert "--strategy wide" in shown.stderr
    assert shown.stderr.splitlines()[-1].startswith("Next: stoke-eval")


@pytest.mark.parametrize("options", [TINY | {"head": "copy"}, TINY_FAST | {"names": True}])
@pytest.mark.slow
def test_without_a_valid_split_the_last_weights_are_kept(tmp_path, options):
    facts = [(f"{s} (north)", r, o, t) for s, r, o, t in random_facts(80)]
    shards = build(input=write_facts(tmp_path / "f.tsv", facts), out=tmp_path / "out", split="90/0/10")
    run = train(shards.folder, tmp_path / "run", **options)
    last = load_file(run / "checkpoint.safetensors")
    assert all(
        torch.equal(value, last[f"model/{name}"]) for name, value in load_file(run / "model.safetensors").items()
    )
    assert results(run) == {"test": evaluated(run)}


def test_the_log_and_the_curves(small_run):
    losses = [(line["step"], pytest.approx(line["loss"])) for line in read_log(small_run) if line["split"] == "train"]
    curve = EventAccumulator(str(small_run / "tensorboard")).Reload().Scalars("train/loss")
    assert [(event.step, event.value) for event in curve] == losses
    assert losses[-1][1].expected < losses[0][1].expected


def test_a_long_run_says_so_once(small_run, tmp_path, monkeypatch, caplog):
    clock = iter(range(0, 10**6, 20))
    monkeypatch.setattr(logger, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    monkeypatch.setattr(Run, "planned_steps", 50_000)
    log = logger.RunLogger(Run(shutil.copytree(small_run, tmp_path / "run")), 0, 9, Advice("Use fast."))
    for step in range(1, 5):
        log.stepped(step)
    log.close()
    assert caplog.text.count("days more. Use fast.") == 1


@pytest.mark.slow
def test_on_a_cpu_the_paper_preset_says_how_long_it_takes_and_names_the_others(shards, tmp_path, caplog):
    train(shards.folder, tmp_path, **TINY | {"preset": "paper", "encoder": "random"}, attention_heads=2, device="cpu")
    (warning,) = (record.message for record in caplog.records if "the whole run takes" in record.message)
    assert "--preset mini" in warning and "--preset fast" in warning


def test_the_average_of_the_weights_is_kept_and_leaves_training_as_it_is(shards, tmp_path):
    def weights(run, file):
        return load_file(tmp_path / run / f"{file}.safetensors")

    expected, name = 0, "decoder.first.weight"
    for step in range(3):
        train(shards.folder, tmp_path / "plain", resume=True, max_steps=step + 1, **TINY)
        expected += (weights("plain", "checkpoint")[f"model/{name}"] - expected) / (1 + 0.5 * step)
    train(shards.folder, tmp_path / "averaged", max_steps=3, average=0.5, **TINY)
    torch.testing.assert_close(weights("averaged", "model")[name], expected, rtol=0, atol=1e-6)
    latest = weights("averaged", "checkpoint")[f"model/{name}"]
    assert torch.equal(latest, weights("plain", "checkpoint")[f"model/{name}"])
    assert not torch.allclose(latest, expected, rtol=0, atol=1e-4)


def test_export(any_run, tmp_path):
    invoke(stoke_export, "--run", any_run, "--out", tmp_path)
    entities, relations = (pl.read_parquet(tmp_path / f"{kind}_vectors.parquet") for kind in ("entity", "relation"))
    run, weights = Run(any_run), load_file(any_run / "model.safetensors")
    assert (entities["name"].to_list(), relations["name"].to_list()) == (run.entities, run.relations)
    tokens = weights.get("encoder.embedding.token.weight")
    entity, inverse = (
        (weights["members.0.entity_table"][1], weights["members.0.relation_table"][-1])
        if tokens is None
        else tokens[[5, -1]]
    )
    assert entities["vector"][1].to_list()[: len(entity)] == entity.tolist()
    assert relations["inverse_vector"][-1].to_list()[: len(inverse)] == inverse.tolist()


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(shards, tmp_path, monkeypatch):
    train(shards.folder, tmp_path, max_steps=3, **TINY)
    good, forward = (tmp_path / "checkpoint.safetensors").read_bytes(), SToKE.forward
    monkeypatch.setattr(
        SToKE, "forward", lambda model, *inputs: forward(model, *inputs) * (torch.nan if model.training else 1)
    )
    for minutes in (0, 5):
        with pytest.raises(StokeError, match=r"loss is .*--learning-rate"):
            train(shards.folder, tmp_path, resume=True, checkpoint_minutes=minutes)
        assert (tmp_path / "checkpoint.safetensors").read_bytes() == good


@pytest.mark.slow
def test_training_and_ranking_need_neither_polars_nor_numba(wide_shards, forecast_shards, tmp_path):
    code = """import sys; sys.modules.update(polars=None, numba=None); import stoke_train
stoke_train.evaluate(stoke_train.train(*sys.argv[1:3], preset="fast", layers=1, max_steps=1))
stoke_train.evaluate(stoke_train.train(*sys.argv[3:], max_steps=1)).metrics()
print([name for name in sys.modules if name.startswith("stoke_prep.") and not name.startswith("stoke_prep.shards")])"""
    result = python(code, wide_shards.folder, tmp_path / "a", forecast_shards.folder, tmp_path / "b")
    assert result.stdout == "[]\n", result.stderr
