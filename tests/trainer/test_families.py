"""The checks that every model family must pass."""

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.utils._pytree import tree_leaves

from stoke_prep import build
from stoke_train import Predictor, check_model, export_vectors, train
from stoke_train.config.families import FAMILIES
from stoke_train.loading import best_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.training.recipe import resolve
from tests.support import (
    TINY_FAMILIES,
    evaluated,
    named_facts,
    new_model,
    random_facts,
    results,
    write_splits,
)

CPU = {"device": "cpu", "precision": "float32"}


@pytest.fixture(params=[*(name for name in FAMILIES if name != "own"), "mini"])
def family(request):
    return request.param


@pytest.fixture
def shards(request, family):
    return request.getfixturevalue(
        {"forecast": "forecast_shards", "walks": "interval_shards"}.get(family, "wide_shards")
    )


@pytest.fixture
def options(family, shards):
    assert resolve(TINY_FAMILIES[family], shards.manifest).family == ("decoder" if family == "mini" else family)
    return TINY_FAMILIES[family]


def test_it_passes_the_checks_that_users_get(shards, options):
    assert check_model(None, shards, **options) is None


def test_scoring_in_parts_gives_the_same(shards, options, monkeypatch):
    model, batch = new_model(shards, options), next(shards.batches("train", 12))
    whole = model.logits(batch, shards.manifest.visibility.left_out("train", batch.queries))
    monkeypatch.setattr(model, "bytes_per_query", lambda tokens, training: 400_000_000)
    torch.testing.assert_close(
        model.logits(batch, shards.manifest.visibility.left_out("train", batch.queries)), whole, rtol=0, atol=1e-4
    )


def test_under_bfloat16_logits_are_float32_and_gradients_are_finite(shards, options):
    model, batch = new_model(shards, options, "auto", "bfloat16"), next(shards.batches("train", 8))
    logits = model.logits(batch)
    assert (logits != logits.bfloat16()).float().mean() > 0.95
    inputs = model.training_inputs(
        batch, shards.manifest.visibility.left_out("train", batch.queries), np.random.default_rng(0)
    )
    assert all(leaf.is_cpu for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor))
    loss = model.train()(model.hardware.move(inputs))
    assert loss.shape == (8,)
    loss.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.slow
def test_other_valid_and_test_facts_leave_the_last_checkpoint_unchanged(tmp_path, shards, options):
    train_facts, ends, task = random_facts(400, entities=8), [], shards.manifest.task
    reading = {"intervals": "whole"} if shards.manifest.has_intervals else {}
    for seed in (1, 2):
        held_out = {"valid": random_facts(40 * seed, 8, seed=seed), "test": random_facts(30, 8, seed=10 + seed)}
        for split, month in (("valid", "-02-"), ("test", "-03-")) if task == "forecast" else ():
            held_out[split] = [(s, r, o, t.replace("-01-", month)) for s, r, o, t in held_out[split]]
        splits = {"train": train_facts, **held_out}
        if reading:
            splits = {split: [(*fact, fact[3]) for fact in facts] for split, facts in splits.items()}
        source = write_splits(tmp_path / f"in{seed}", **splits)
        shards = build(input=source, out=tmp_path / f"shards{seed}", task=task, strategy="wide", budget=12, **reading)
        ends.append(train(shards.folder, tmp_path / f"run{seed}", **options, **CPU))
    assert results(ends[0]) != results(ends[1])
    torch.testing.assert_close(*(load_file(run / "checkpoint.safetensors") for run in ends), rtol=0, atol=0)


@pytest.mark.slow
def test_it_resumes_ranks_predicts_and_exports(shards, tmp_path, options):
    whole = train(shards.folder, tmp_path / "whole", **options, **CPU)
    run = train(shards.folder, tmp_path / "parts", max_steps=5, **options, **CPU)
    train(shards.folder, run, resume=True, device="cpu")
    torch.testing.assert_close(*(load_file(end / "checkpoint.safetensors") for end in (run, whole)), rtol=0, atol=0)
    assert evaluated(run, device="cpu") == results(run)["test"]

    model = best_model(Run(run)).place(Hardware.choose(**CPU), shards.visible_fact_chunks())
    scores, (s, r, _, t) = (
        model.scores(next(shards.batches("test", 1)), None, model.temperature),
        named_facts(shards, "test")[0],
    )
    predictor = Predictor(run, context="all" if shards.manifest.horizon else "train")
    answers = predictor.predict(s, r, "?", t, top=3, hide_known=True, html=tmp_path / "page.html")
    expected = scores.probability(scores.logits[:, [shards.entities.index(answer.entity) for answer in answers]])
    assert [answer.score for answer in answers] == pytest.approx(expected[0].tolist(), abs=1e-5)
    if not model.has_someone_else:
        entities, relations = map(pl.read_parquet, export_vectors(run))
        assert (entities["name"].to_list(), relations["name"].to_list()) == (shards.entities, shards.relations)
        assert relations["vector"].dtype == relations["inverse_vector"].dtype
