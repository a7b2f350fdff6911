"""The checks that every model family must pass."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from torch.utils._pytree import tree_leaves

from stoke_prep import build
from stoke_train import Predictor, evaluate, export_vectors, train
from stoke_train.config.families import FAMILIES
from stoke_train.config.recipe import resolve
from stoke_train.features.sight import known_facts, left_out
from stoke_train.models.loading import best_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.team import Team
from stoke_train.training.step import Stepper
from tests.support import TINY, TINY_FAST, named_facts, new_model, random_facts, results, write_splits

OPTIONS = {"decoder": TINY, "copy": TINY_FAST, "copy_on_encoder": TINY_FAST | {"layers": 2, "hidden_size": 16}}
CPU = {"device": "cpu", "precision": "float32"}


@pytest.fixture(params=FAMILIES)
def options(request, wide_shards):
    assert resolve(OPTIONS[request.param], wide_shards.manifest).family == request.param
    return OPTIONS[request.param]


def test_scores_depend_on_neither_the_batch_nor_the_answers(wide_shards, options):
    logits, batch = new_model(wide_shards, options).logits, next(wide_shards.batches("test", 12))
    assert logits(batch).shape == (12, len(wide_shards.entities))
    alone = torch.cat([logits(batch.take(np.array([row]))) for row in range(len(batch))])
    torch.testing.assert_close(logits(batch), alone, rtol=0, atol=1e-4)
    assert torch.equal(logits(batch), logits(replace(batch, answer=batch.answer[::-1], other_answers=batch.answer)))


def test_scoring_in_parts_gives_the_same(wide_shards, options, monkeypatch):
    model, batch = new_model(wide_shards, options), next(wide_shards.batches("train", 12))
    whole = model.logits(batch, left_out("train", batch))
    monkeypatch.setattr(model, "bytes_per_query", lambda *_: 400_000_000)
    torch.testing.assert_close(model.logits(batch, left_out("train", batch)), whole, rtol=0, atol=1e-4)


def test_under_bfloat16_logits_are_float32_and_every_weight_learns(wide_shards, options):
    model, batch = new_model(wide_shards, options, "auto", "bfloat16"), next(wide_shards.batches("train", 8))
    logits = model.logits(batch)
    assert (logits != logits.bfloat16()).float().mean() > 0.95
    inputs = model.training_inputs(batch, left_out("train", batch), np.random.default_rng(0))
    assert all(leaf is None or leaf.is_cpu for leaf in tree_leaves(inputs))
    loss = model.train()(model.hardware.move(inputs))
    assert loss.shape == (8,)
    loss.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_other_valid_and_test_facts_leave_the_last_checkpoint_unchanged(tmp_path, options):
    train_facts, ends = random_facts(400, entities=8), []
    for seed in (1, 2):
        held_out = {"valid": random_facts(40 * seed, 8, seed=seed), "test": random_facts(30, 8, seed=10 + seed)}
        source = write_splits(tmp_path / f"in{seed}", train=train_facts, **held_out)
        shards = build(input=source, out=tmp_path / f"shards{seed}", strategy="wide", budget=12)
        ends.append(train(shards.folder, tmp_path / f"run{seed}", **options, **CPU))
    assert results(ends[0]) != results(ends[1])
    torch.testing.assert_close(*(load_file(run / "checkpoint.safetensors") for run in ends), rtol=0, atol=0)


def test_steps_on_one_batch_lower_its_loss(wide_shards, options):
    stepper = Stepper(new_model(wide_shards, options), 30, 1, Team())
    parts = stepper.prepare(next(wide_shards.batches("train", 16)), 0)
    losses = [stepper(parts, step) for step in range(30)]
    assert losses[-1] < 0.9 * losses[0]


def test_it_resumes_ranks_predicts_and_exports(wide_shards, tmp_path, options):
    whole = train(wide_shards.folder, tmp_path / "whole", **options, **CPU)
    run = train(wide_shards.folder, tmp_path / "parts", max_steps=5, **options, **CPU)
    train(wide_shards.folder, run, resume=True, device="cpu")
    torch.testing.assert_close(*(load_file(end / "checkpoint.safetensors") for end in (run, whole)), rtol=0, atol=0)
    assert evaluate(run, device="cpu").metrics() == pytest.approx(results(run)["test"])

    model = best_model(Run(run)).place(Hardware.choose(**CPU), known_facts(wide_shards))
    expected, (s, r, _, t) = model.logits(next(wide_shards.batches("test", 1))), named_facts(wide_shards, "test")[0]
    answers = Predictor(run, context="train").predict(s, r, "?", t, top=3, html=tmp_path / "page.html")
    assert [answer.score for answer in answers] == pytest.approx(
        expected.softmax(1).topk(3).values[0].tolist(), abs=1e-5
    )
    entities, relations = map(pl.read_parquet, export_vectors(run))
    assert (entities["name"].to_list(), relations["name"].to_list()) == (wide_shards.entities, wide_shards.relations)
    assert relations["vector"].dtype == relations["inverse_vector"].dtype
