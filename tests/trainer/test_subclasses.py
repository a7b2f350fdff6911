"""A change to the paper's model counts, stays packed where it can, and is known to its run."""

import json
import logging
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from examples.nearby_mask import Nearby
from examples.rotary_time import RotaryTime
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_prep.shards.rules import first_fault
from stoke_train import Predictor, SToKE, TreeDataset, check_model, compare, evaluate, export_model, train
from stoke_train import model as model_py
from stoke_train.cli.train import main as stoke_train
from stoke_train.invented_trees import invented_trees
from stoke_train.runs.folder import Run
from tests.support import ROOT, TINY, evaluated, flags, invoke, random_facts, read_log, results, write_facts

SIZES = {"hidden_size": 16, "intermediate_size": 16, "attention_heads": 2, "batch_size": 64, "precision": "float32"}
MINI = SIZES | {"preset": "mini", "max_steps": 3, "log_every": 1}
PAPER = MINI | {"preset": "paper", "encoder": "random", "layers": 4}


class Unchanged(SToKE):
    pass


class Narrower(SToKE):
    def sees(self, query, key):
        return query.branch == key.branch


class SeldomWider(SToKE):
    """`[MASK]` also sees one entity, which few trees have."""

    def sees(self, query, key):
        return super().sees(query, key) | ((query.token == 3) & (key.token == 33) & (key.displacement == 3))


class OtherParts(SToKE):
    class Embedding(SToKE.Embedding):
        def __init__(self, *args):
            super().__init__(*args)
            self.scale = torch.nn.Parameter(torch.full((), 3.0))

        def of_time(self, tokens):
            return self.scale * super().of_time(tokens)

    class Decoder(SToKE.Decoder):
        def loss(self, logits, answer):
            return super().loss(logits, answer) + 0.1 * logits.square().mean(1)


class NoisyLayer(SToKE):
    class Layer(SToKE.Layer):
        def finish(self, x, attended):
            return super().finish(x, torch.nn.functional.dropout(attended, 0.3, self.training))


class WholeLayer(SToKE):
    class Layer(SToKE.Layer):
        def forward(self, x, mask, tokens):
            return x + super().forward(x, mask, tokens)


class WholeLayerInTraining(SToKE):
    class Layer(SToKE.Layer):
        def forward(self, x, mask, tokens):
            return torch.nn.functional.dropout(super().forward(x, mask, tokens), 0.3, self.training)


class AcrossTokens(SToKE):
    class Layer(SToKE.Layer):
        def finish(self, x, attended):
            return super().finish(x + x[:, :1, :], attended)  # it assumes [trees, tokens, width]


class OtherGradient(SToKE):
    class Layer(SToKE.Layer):
        def forward(self, x, mask, tokens):
            return super().forward(2 * x - x.detach(), mask, tokens)


def losses(run):
    return [line["loss"] for line in read_log(run) if "loss" in line]


def form_of(run):
    shape = Run(run).settings.model.encoder
    return ("pruned" if shape.pruned else "unpadded") if shape.packed else "plain"


@pytest.mark.parametrize("options", [MINI, PAPER], ids=["mini", "paper"])
def test_a_subclass_with_nothing_overridden_is_its_preset_bit_for_bit(shards, tmp_path, options):
    stock = train(shards.folder, tmp_path / "stock", **options)
    subclass = train(shards.folder, tmp_path / "subclass", model=Unchanged, **options)
    ends = (load_file(run / "checkpoint.safetensors") for run in (stock, subclass))
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    assert (results(stock), form_of(stock)) == (results(subclass), "pruned")


@pytest.mark.parametrize("options", [MINI, PAPER | {"dropout": 0}], ids=["mini", "paper"])
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (RotaryTime, "pruned"),
        (Narrower, "pruned"),
        (OtherParts, "pruned"),
        (NoisyLayer, "pruned"),
        (Nearby, "unpadded"),
        (SeldomWider, "unpadded"),
        (WholeLayer, "plain"),
        (WholeLayerInTraining, "plain"),
        (AcrossTokens, "plain"),
        (OtherGradient, "plain"),
    ],
)
def test_a_change_trains_in_the_quickest_form_that_computes_it(shards, tmp_path, caplog, options, model, form):
    caplog.set_level(logging.INFO, "stoke")
    run = train(shards.folder, tmp_path / "run", model=model, **options)
    assert form_of(run) == form
    assert ("times as many states" in caplog.text) == (form != "pruned")
    assert evaluate(run, model=model).metrics()["mrr"] == results(run)["test"]["mrr"]
    if model is not NoisyLayer:
        plain = train(shards.folder, tmp_path / "plain", model=model, packed=False, **options)
        assert losses(run) == pytest.approx(losses(plain), abs=1e-4)


def test_a_subclass_of_a_part_stands_on_minis(shards, tmp_path):
    weights = load_file(train(shards.folder, tmp_path, model=OtherParts, **MINI) / "model.safetensors")
    assert {"encoder.embedding.scale", "encoder.embedding.trunk_gate", "decoder.entity_bias"} <= weights.keys()


def test_a_subclass_gets_the_default_preset_and_no_other_head(shards, tmp_path):
    assert Run(train(shards.folder, tmp_path / "run", model=Unchanged, max_steps=1)).settings.run.preset == "mini"
    with pytest.raises(StokeError, match="goes with --preset paper or mini"):
        train(shards.folder, tmp_path / "fast", model=Unchanged, preset="fast")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rotary_time:RotaryTime", "nearby_mask:Nearby"])
def test_the_examples_learn_the_demo_and_compare_with_the_preset(tmp_path, name):
    demo, options = build(dataset="demo", out=tmp_path / "demo"), TINY | {"preset": "mini", "eval_limit": 100}
    check_model(f"examples.{name}", demo, **SIZES)
    words = ["--shards", demo.folder, "--seeds=0,1", "--max-steps=10", *flags(options)]
    invoke(stoke_train, *words, "--out", tmp_path / "preset")
    invoke(stoke_train, *words, "--out", tmp_path / "mine", "--model", f"examples.{name}")
    table = compare([tmp_path / "preset", tmp_path / "mine"], model=f"examples.{name}", eval_limit=100)
    assert table.select("class_name", "seeds").rows() == [(None, 2), (f"examples.{name}", 2)]
    assert table["mrr_diff"][1] != 0


def test_the_model_is_made_from_a_few_integers(shards):
    model = RotaryTime.from_sizes(len(shards.entities), len(shards.relations), window=3, hidden_size=16).eval()
    batch = next(iter(TreeDataset(shards, "train", 9)))
    logits = model.read(batch)
    torch.testing.assert_close(logits, model.logits(next(shards.batches("train", 9))))
    logits.sum().backward()
    assert model.encoder.embedding.past_now_future.grad.any()
    assert Nearby.from_sizes(5, 2, model_args={"reach": 1}).reach == 1
    with pytest.raises(StokeError, match="lack displacement"):
        model.read({name: batch[name] for name in ("tokens", "temporal_index", "branch_id")})


@pytest.mark.parametrize(
    "options",
    [
        {"window": 0, "facts_per_step": 1},
        {"window": 3},
        {"window": 50, "facts_per_step": 5},
        {"strategy": "wide", "budget": 1},
        {"strategy": "wide", "budget": 12},
        {"task": "forecast", "horizon": 2, "max_train_queries": 2},
    ],
)
@pytest.mark.parametrize("days", [4, 20])
def test_the_invented_trees_keep_the_rules_of_the_format(tmp_path, options, days):
    source = write_facts(tmp_path / "facts.tsv", random_facts(60, entities=5, days=days))
    manifest = build(input=source, out=tmp_path / "out", **options).manifest
    trees = invented_trees(manifest)
    assert first_fault(trees, torch.zeros(len(trees), dtype=bool).numpy(), "test", manifest, None) is None


def test_the_invented_trees_never_change(shards):
    trees = invented_trees(shards.manifest)
    assert (trees.lengths.tolist(), int(trees.tokens @ (trees.temporal_index + trees.displacement))) == (
        [27, 27, 27, 27],
        17738,
    )


def test_a_run_takes_its_code_under_any_name_and_refuses_other_code(shards, tmp_path):
    run = train(shards.folder, tmp_path / "run", model=Narrower, **MINI)
    model = export_model(run, tmp_path / "model")

    class Reworded(SToKE):
        def sees(self, one, other):
            return ~(one.branch != other.branch)

    assert evaluated(run, model=Reworded) == results(run)["test"]
    other = type("Narrower", (SToKE,), {"__module__": "other"})
    for use in (
        lambda: evaluate(run, model=other),
        lambda: evaluate(model, shards=shards, model=other),
        lambda: Predictor(run, model=other),
        lambda: train(shards.folder, run, resume=True, model=other),
    ):
        with pytest.raises(StokeError, match=r"test_subclasses:Narrower, and other:Narrower now gives other scores"):
            use()
    train(shards.folder, tmp_path / "tuned", start=run, model=other, max_steps=1)  # a new run may change the code


def test_a_run_of_an_edited_model_py_is_refused_by_the_stock_one(shards, tmp_path, monkeypatch):
    stock = train(shards.folder, tmp_path / "stock", **MINI)
    with monkeypatch.context() as patch:
        patch.setattr(model_py, "sees", lambda query, key: query.branch == key.branch)
        edited = train(shards.folder, tmp_path / "edited", seed=1, **MINI)
    assert "trained with another model.py" in invoke(stoke_eval, "--run", edited, code=1).stderr
    assert compare([stock, edited])["seeds"].to_list() == [1, 1]


@pytest.mark.slow
def test_an_edit_of_the_file_counts(shards, tmp_path):
    """The edit is of a method that the packed form does not call."""
    source = shutil.copytree(ROOT / "trainer/stoke_train", tmp_path / "stoke_train") / "model.py"
    line = "            x = layer(x, mask, trees.tokens)\n"
    source.write_text(source.read_text().replace(line, line.replace("= layer", "= x + layer")))
    command = [sys.executable, "-m", "stoke_train.cli.train", "--shards", shards.folder, "--out", tmp_path / "run"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([*command, *flags(MINI)], env=environment, capture_output=True, text=True, check=True)
    assert "the plain form in model.py trains" in done.stderr
    assert losses(tmp_path / "run") != losses(train(shards.folder, tmp_path / "stock", **MINI))
    assert not json.loads((tmp_path / "run/run.json").read_text())["settings"]["packed"]
