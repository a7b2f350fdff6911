"""The shards for someone who has only the folder, and the page that shows it."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch

from examples import stock_bert
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_prep import build
from stoke_prep.cli import main as stoke_prep
from stoke_prep.shards import Shards, structural_mask
from stoke_train import evaluate_scores
from stoke_train.cli.train import main as stoke_train
from tests.support import ROOT, invoke, named_facts, random_facts, write_facts


@pytest.fixture(autouse=True)
def cache_of_datasets(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return build(dataset="demo", out=tmp_path_factory.mktemp("demo") / "shards")


@pytest.mark.slow
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_stock_bert_keeps_to_the_mask_and_is_ranked(demo, tmp_path, attention):
    model = stock_bert.main(str(demo.folder), str(tmp_path / "scores.parquet"), attention=attention, steps=30).eval()
    figures = evaluate_scores(tmp_path / "scores.parquet", demo).metrics()
    assert figures["queries"] == demo.manifest.rows("test") and model.config._attn_implementation == attention

    inputs = stock_bert.collate(datasets.load_dataset(str(demo.folder), split="test").select(range(8)).to_list())
    sees = torch.from_numpy(structural_mask(demo.take("test", range(8)).padded()))
    del inputs["labels"]
    if attention == "eager":
        for weights in model(**inputs, output_attentions=True).attentions:
            assert torch.equal(weights > 0, sees[:, None].expand_as(weights))
    # `sdpa` shows no weights. But after one layer, a token's state depends on just those that it attended to.
    embedded = model.bert.embeddings.word_embeddings(inputs.pop("input_ids")).detach().requires_grad_()
    states = model.bert(inputs_embeds=embedded, **inputs, output_hidden_states=True).hidden_states[1]
    for token in range(sees.shape[1]):
        (gradient,) = torch.autograd.grad(states[:, token, 0].sum(), embedded, retain_graph=True)
        assert torch.equal(gradient.any(-1), sees[:, token])


def test_the_example_imports_nothing_of_ours():
    assert not re.search(r"^(from|import) (stoke|examples)", Path(stock_bert.__file__).read_text(), re.MULTILINE)


@pytest.mark.slow
def test_the_card_is_enough_to_read_the_folder(tmp_path, monkeypatch):
    for number, options in enumerate([{}, {"granularity": "week"}, {"task": "forecast"}]):
        source = write_facts(tmp_path / "facts.tsv", random_facts(200, entities=20 + number))
        shards = build(input=source, out=tmp_path / str(number) / "shards", **options)
        card, read = (shards.folder / "README.md").read_text(), {}
        monkeypatch.chdir(shards.folder)
        exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], read)
        assert (list(read["entities"]["name"]), list(read["relations"]["name"])) == (shards.entities, shards.relations)
        assert list(read["facts"]["time"]) == shards.facts()[:, 3].tolist()
        assert read["rows"].num_rows == {split: shards.manifest.rows(split) for split in shards.manifest.shards}
        assert all(f"`{column}`" in card for column in read["rows"]["test"].column_names)
        third_step = eval(re.search(r"`(numpy\.datetime64.*?)`", card)[1], {"numpy": np, "t": 2})
        axis = json.loads(Path("manifest.json").read_text())["time"]
        assert str(third_step) == stock_bert.time_of(2, axis) == shards.manifest.time.label(2)


def prompts(monkeypatch, capsys, *words):
    monkeypatch.setattr(sys, "argv", ["", *map(str, words)])
    runpy.run_path(str(ROOT / "examples/prompts.py"), run_name="__main__")
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


def test_prompts_carry_their_question_and_keep_to_a_length(wide_shards, monkeypatch, capsys):
    whole = prompts(monkeypatch, capsys, wide_shards.folder, "test")
    s, r, o, t = named_facts(wide_shards, "test")[0]
    assert len(whole) == wide_shards.manifest.rows("test") and [line["completion"] for line in whole[:2]] == [o, s]
    assert [whole[1][role] for role in ("subject", "relation", "object", "time")] == ["?", r, o, t]
    assert whole[0]["prompt"].endswith(f"{t}: {s} | {r} | ?")
    for line, cut in zip(
        whole, prompts(monkeypatch, capsys, wide_shards.folder, "test", "--max-length=150"), strict=True
    ):
        facts, kept = (own["prompt"].splitlines()[1:-2] for own in (line, cut))
        distances = [abs(int(fact[8:10]) - int(line["time"][8:])) for fact in facts]
        assert distances == sorted(distances) and len(facts) == len(wide_shards.trees("test", [line["query"]]))
        assert kept == facts[: len(kept)] and len(cut["prompt"]) <= 150
        assert kept == facts or len(cut["prompt"]) + 1 + len(facts[len(kept)]) > 150


@pytest.mark.slow
def test_the_page_runs_from_top_to_bottom(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/own-stack.md").read_text(encoding="utf-8")
    (building, bert), (ranking,), (prompting,) = (
        list(map(shlex.split, code.splitlines())) for code in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    )
    invoke(stoke_prep, *building[1:])
    monkeypatch.setattr(sys, "argv", [*bert[1:], "--steps=1"])
    runpy.run_path(str(ROOT / bert[1]), run_name="__main__")
    assert "recency, untrained" in invoke(stoke_eval, *ranking[1:]).stdout
    capsys.readouterr()
    Path(prompting[-1]).write_text("\n".join(map(json.dumps, prompts(monkeypatch, capsys, *prompting[2:-2]))))
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    figures = eval(capsys.readouterr().out)
    assert figures["mrr"] > 0.5 and figures["queries"] == Shards(building[-1]).manifest.rows("test")


@pytest.mark.parametrize(
    ("address", "line"),
    [
        ("hf://datasets/owner/trees", "hf download owner/trees --repo-type dataset --local-dir trees"),
        ("https://huggingface.co/datasets/owner/trees/tree/v2", "--local-dir trees --revision v2"),
        ("owner/trees", "hf download owner/trees --repo-type dataset"),
        ("s3://bucket/a/trees/", "aws s3 sync s3://bucket/a/trees trees"),
        ("gs://bucket/trees", "gcloud storage rsync --recursive gs://bucket/trees trees"),
        ("https://example.org/a/trees", "--cut-dirs=2 --directory-prefix trees https://example.org/a/trees/"),
    ],
)
def test_an_address_gets_the_line_that_downloads_it(address, line):
    printed = invoke(stoke_train, "--shards", address, code=1).stderr
    assert line in printed and ("stoke-prep build" in printed) == ("://" not in address)
