"""--model: a user's own module in our loop, evaluator and applications."""

import json
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from examples.own_model import DistMult
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_apps.cli.predict import main as stoke_predict
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Evaluator, Predictor, TreeDataset, audit, check_model, compare, evaluate, export_model, train
from stoke_train.cli.train import main as stoke_train
from stoke_train.runs.folder import Run
from tests.support import ROOT, edit_json, invoke, named_facts, results, skip_without_torch_geometric, write_facts

NAME = "examples.own_model:DistMult"
QUICK = {"epochs": 2, "batch_size": 64, "device": "cpu"}


@pytest.fixture(scope="module")
def run(wide_shards, tmp_path_factory):
    return train(wide_shards.folder, tmp_path_factory.mktemp("own"), model=DistMult, **QUICK)


def test_the_example_has_fifteen_lines_and_passes_the_checks(wide_shards):
    code = (ROOT / "examples/own_model.py").read_text().split('"""')[-1]
    assert len([line for line in code.splitlines() if line]) <= 15
    assert check_model(NAME, wide_shards) is None


def test_it_ranks_as_the_bare_module_does(run, wide_shards):
    module, evaluator = DistMult(wide_shards.manifest), Evaluator(wide_shards, "test")
    module.load_state_dict(
        {name.removeprefix("module."): x for name, x in load_file(run / "model.safetensors").items()}
    )
    for batch in TreeDataset(wide_shards, "test"):
        evaluator.add(module(batch))
    assert evaluate(run, model=DistMult).ranks.tolist() == evaluator.result().ranks.tolist()
    assert results(run)["test"]["mrr"] == evaluator.result().metrics()["mrr"]
    assert results(run)["test"]["baselines"] == evaluator.result().baselines()


def test_it_resumes_bit_for_bit(run, wide_shards, tmp_path):
    stopped = invoke(
        stoke_train,
        "--shards",
        wide_shards.folder,
        "--out",
        tmp_path,
        "--model",
        NAME,
        "--epochs=2",
        "--batch-size=64",
        "--max-steps=5",
    )
    assert f"--model {NAME}" in stopped.stderr
    train(wide_shards.folder, tmp_path, resume=True, model=DistMult)
    torch.testing.assert_close(*(load_file(end / "checkpoint.safetensors") for end in (run, tmp_path)), rtol=0, atol=0)


def test_it_predicts_audits_compares_and_exports(run, fast_run, wide_shards, tmp_path):
    s, r, o, t = named_facts(wide_shards, "test")[0]
    answers = Predictor(run, model=DistMult).predict(s, r, "?", t, explain=True)
    printed = invoke(stoke_predict, "--run", run, "--model", NAME, s, r, "?", t, "--json")
    assert [row["score"] for row in json.loads(printed.stdout)] == [answer.score for answer in answers]
    assert len(audit(run, model=DistMult)) == len(set(named_facts(wide_shards)))
    assert compare([run, fast_run])["mrr"].to_list() == [results(own)["test"]["mrr"] for own in (run, fast_run)]
    facts = write_facts(tmp_path / "facts.tsv", named_facts(wide_shards))
    shared = Predictor(export_model(run, tmp_path / "model"), facts=facts, model=DistMult)
    assert shared.predict(s, r, "?", t, explain=True) == answers
    assert shared.predict(s, r, o, "?", top=1)[0].entity.startswith("2020-01")


def test_it_sees_no_answers(wide_shards, tmp_path):
    seen = set()

    class Spy(DistMult):
        def forward(self, batch):
            seen.update(batch)
            return super().forward(batch)

    train(wide_shards.folder, tmp_path, model=Spy, max_steps=2, **QUICK)
    assert seen == next(iter(TreeDataset(wide_shards, "test", mask=True))).keys() - {"answer"}


def test_what_a_run_names_is_never_imported(run, wide_shards, tmp_path, monkeypatch):
    copy = train(wide_shards.folder, tmp_path / "run", model=DistMult, max_steps=1, **QUICK)
    edit_json(copy / "run.json", lambda record: record["definition"].update(class_name="planted:Model"))
    (tmp_path / "planted.py").write_text("Model = None")
    monkeypatch.syspath_prepend(tmp_path)
    for use in (evaluate, Predictor, audit, lambda run: train(wide_shards.folder, run, resume=True)):
        with pytest.raises(StokeError, match=r"made with --model planted:Model. Give that flag again"):
            use(copy)
    assert "planted" not in sys.modules
    assert f"--model {NAME}" in invoke(stoke_eval, "--run", run, code=1).stderr


def test_another_class_or_a_changed_one_is_named(run, fast_run):
    with pytest.raises(StokeError, match=r"torch.nn.modules.linear:Linear cannot be made"):
        evaluate(run, model=nn.Linear)
    with pytest.raises(StokeError, match="Leave --model out"):
        evaluate(fast_run, model=DistMult)

    def changed(manifest):
        module = DistMult(manifest)
        module.bonus = nn.Parameter(torch.zeros(17))
        return module

    changed.__qualname__ = "DistMult"
    with pytest.raises(StokeError, match=r"its bonus has the shape \[17\]"):
        evaluate(run, model=changed)


def altered(change):
    class Altered(DistMult):
        def forward(self, batch):
            return change(self, super().forward(batch))

    return Altered


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda self, logits: logits[:, 1:], r"shape \[64, 29\].*which here is \[64, 30\]"),
        (lambda self, logits: (logits,), "returned a tuple"),
        (lambda self, logits: logits * torch.nan, "NaN logits at the first step"),
        (lambda self, logits: logits.detach(), "has no gradient"),
    ],
)
def test_a_wrong_output_is_named_at_the_first_step(wide_shards, tmp_path, change, message):
    with pytest.raises(StokeError, match=message):
        train(wide_shards.folder, tmp_path, model=altered(change), **QUICK)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda self, logits: logits - logits.mean(0), "depend on the other queries"),
        (lambda self, logits: logits + torch.rand_like(logits), "differently each time"),
        (lambda self, logits: (0 * self.bonus[0] + self.entity[:, 0]).expand_as(logits), "never learn: relation"),
        (lambda self, logits: logits + self.__dict__.setdefault("stray", torch.rand(30)), "loads its `state_dict`"),
    ],
)
def test_the_checks_catch_a_fault(wide_shards, change, message):
    with pytest.raises(StokeError, match=message):
        check_model(altered(change), wide_shards)


def test_its_own_loss_is_the_one_that_is_lowered(wide_shards, tmp_path):
    class Shrinking(DistMult):
        def loss(self, batch, answer):
            return (self.bonus - 3).square().mean()

    run = train(wide_shards.folder, tmp_path, model=Shrinking, learning_rate=0.5, **QUICK | {"epochs": 4})
    assert load_file(run / "checkpoint.safetensors")["model/module.bonus"].tolist() == pytest.approx([3] * 16, abs=0.5)
    assert Run(run).settings.own_model.endswith("Shrinking")


def test_the_evaluator_ranks_a_subset_and_says_so(wide_shards):
    count, rows = wide_shards.manifest.rows("test"), [7, 2, 40]
    scores = np.random.default_rng(0).random((count, 30))
    whole, part, masked = (Evaluator(wide_shards, "test", rows=own) for own in (None, rows, np.arange(count) == 2))
    whole.add(scores), part.add(scores[rows]), masked.add(scores[[2]])
    assert part.result().ranks.tolist() == whole.result().ranks[rows].tolist()
    assert masked.result().ranks.tolist() == whole.result().ranks[[2]].tolist()
    assert part.result().metrics()["sampled_from"] == count and "sampled_from" not in whole.result().metrics()
    assert part.result().baselines()["recency"]["queries"] == 3
    (batch,) = TreeDataset(wide_shards, "test", rows=rows)
    assert batch["answer"].tolist() == wide_shards.facts("test", inverses=True)[rows, 2].tolist()
    for wrong in ([], [1, 1], [count], [-1], [True]):
        with pytest.raises(StokeError):
            Evaluator(wide_shards, "test", rows=wrong)


@pytest.mark.slow
def test_a_graph_network_learns_from_the_shards(tmp_path):
    facts = [(f"p{i}", "meets", f"q{(7 * i + day // 5) % 20}", day) for i in range(20) for day in range(30)]
    shards = build(input=write_facts(tmp_path / "facts.tsv", facts), out=tmp_path / "shards", window=2)
    skip_without_torch_geometric()
    from examples import graphs

    ranking = graphs.main(shards.folder, epochs=6)
    assert ranking.metrics()["mrr"] > ranking.baselines()["frequency"]["mrr"] + 0.2
