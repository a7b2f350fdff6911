"""Models as people write them: with arguments, other optimizers, complex weights, sparse tables and masks."""

import importlib
import tomllib

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from examples.tntcomplex import TNTComplEx
from stoke_prep.shards import StokeError
from stoke_train import check_model, compare, evaluate, export_model, sweep, train
from stoke_train.cli.train import main as stoke_train
from stoke_train.config.files import model_args_of
from stoke_train.runs.folder import Run
from tests.support import ROOT, invoke, results

SHORT = {"epochs": 2, "batch_size": 128}


class Table(nn.Module):
    def __init__(self, manifest, sparse=False, masked=False, widths=(8,), note=""):
        super().__init__()
        self.entity = nn.Embedding(manifest.num_entities, sum(widths), sparse=sparse)
        self.out = nn.Linear(sum(widths), manifest.num_entities)
        self.register_buffer("mask", torch.tensor([0.0, -torch.inf if masked else 0.0]))

    def forward(self, batch):
        return self.out(self.entity(batch["subject"])) * self.mask.softmax(0)[0]


@pytest.mark.parametrize("optimizer", ["adamw", "adagrad", "sgd"])
@pytest.mark.parametrize(
    ("model", "model_args"),
    [(TNTComplEx, {"rank": 4}), (Table, {"sparse": True}), (Table, {"masked": True})],
    ids=["complex", "sparse", "-inf"],
)
def test_it_trains_resumes_bit_for_bit_and_is_shared(shards, tmp_path, model, model_args, optimizer):
    options = SHORT | {"model": model, "model_args": model_args, "optimizer": optimizer, "average": 0.2}
    unbroken = train(shards.folder, tmp_path / "unbroken", **options)
    broken = train(shards.folder, tmp_path / "broken", max_steps=3, **options)
    first = load_file(broken / "checkpoint.safetensors")
    train(shards.folder, broken, resume=True, model=model)
    ends = [load_file(run / "checkpoint.safetensors") for run in (unbroken, broken)]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    learned = [name for name in first if name.startswith("model/") and not name.endswith("mask")]
    assert not any(torch.equal(first[name], ends[0][name]) for name in learned)
    assert any(name.startswith("sum/") for name in first) == (optimizer == "adagrad")
    shared = evaluate(export_model(unbroken, tmp_path / "model"), shards=shards, model=model)
    assert shared.metrics()["mrr"] == results(unbroken)["test"]["mrr"]
    check_model(model, shards, model_args=model_args)


def test_a_config_repeats_the_arguments_and_the_optimizer(shards, tmp_path):
    words = ["--shards", shards.folder, "--model", f"{__name__}:Table", "--max-steps=2"]
    arguments = ["--model-arg", "widths=[2, 3]", "--model-arg", 'note=a "b" ü', "--model-arg", "sparse=True"]
    invoke(stoke_train, *words, *arguments, "--optimizer=adagrad", "--out", tmp_path / "first")
    assert Run(tmp_path / "first").settings.model.user.model_args == {
        "note": 'a "b" ü',
        "sparse": True,
        "widths": [2, 3],
    }
    again = sweep(tmp_path / "first/config.toml", tmp_path / "again", model=Table)
    assert (Run(again).settings, results(again)) == (Run(tmp_path / "first").settings, results(tmp_path / "first"))
    said = invoke(stoke_train, *words, "--out", again, "--resume", "--model-arg", "widths=[1]", code=1).stderr
    assert "Cannot resume" in said and "[1]" in said


@pytest.mark.parametrize(
    ("word", "value"),
    [("x=128", 128), ("x=1e-3", 0.001), ("x=.5", 0.5), ("x=false", False), ("x=relu", "relu"), ('x="7"', "7")],
)
def test_the_value_of_a_model_arg(word, value):
    assert [(found, type(found)) for found in model_args_of([word]).values()] == [(value, type(value))]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": Table, "model_args": {"rank": 3}}, "unexpected keyword argument 'rank'"),
        ({"model": Table, "model_args": {"note": len}}, "must be a finite number, a boolean, text or a list"),
        ({"model_args": {"rank": 3}}, "for a class of your own"),
    ],
)
def test_a_wrong_argument_gets_a_message(shards, tmp_path, options, message):
    with pytest.raises(StokeError, match=message):
        train(shards.folder, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


SOURCE = """import torch
WEIGHT = 0.1
def penalty(table):
    return table.square().mean()
class Model(torch.nn.Module):
    def __init__(self, manifest):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(manifest.num_entities, 4))
    def forward(self, batch):
        return self.table[batch["subject"]] @ self.table.T
    def loss(self, batch, answer):
        return torch.nn.functional.cross_entropy(self(batch), answer) + WEIGHT * penalty(self.table)
"""


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("def penalty(table):", 'class Other: ...\n# A note.\ndef penalty( table ):\n    "Words."', None),
        ("WEIGHT = 0.1", "WEIGHT = 0.2", "another loss"),
        ("square()", "abs()", "another loss"),
        ("@ self.table.T", "@ -self.table.T", "other scores"),
    ],
)
def test_an_edited_class_is_neither_taken_nor_pooled(shards, tmp_path, monkeypatch, old, new, refusal):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    name, runs = f"edited_{tmp_path.name[-2:]}", []
    for seed, source in enumerate([SOURCE, SOURCE.replace(old, new)]):
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        model = importlib.reload(importlib.import_module(name)).Model
        runs.append(train(shards.folder, tmp_path / str(seed), model=model, seed=seed, **SHORT))
    assert compare(runs)["seeds"].to_list() == ([1, 1] if refusal else [2])
    if refusal:
        with pytest.raises(StokeError, match=f"now gives {refusal}"):
            evaluate(runs[0], model=model)
    else:
        assert evaluate(runs[0], model=model).metrics()["mrr"] == results(runs[0])["test"]["mrr"]


def test_a_loss_that_draws_at_random_is_no_part_of_the_signature(shards, tmp_path):
    class Sampled(Table):
        def loss(self, batch, answer):
            return nn.functional.cross_entropy(self(batch), answer) * (1 + torch.rand(()))

    run = train(shards.folder, tmp_path, model=Sampled, **SHORT)
    assert evaluate(run, model=Table).metrics()["mrr"] == results(run)["test"]["mrr"]


@pytest.mark.slow
def test_tntcomplex_learns_the_demo_by_its_config(tmp_path):
    text = (ROOT / "examples/tntcomplex.toml").read_text().replace('"icews14"', '"demo"')
    (tmp_path / "demo.toml").write_text(text)
    run = sweep(tmp_path / "demo.toml", tmp_path / "out", model=TNTComplEx, epochs=6) / "seed-0"
    test = results(run)["test"]
    assert test["mrr"] > 0.25
    assert tomllib.loads((run / "config.toml").read_text())["model_args"] == tomllib.loads(text)["model_args"]
