"""The built-in model: its file, its script, and the commands that use it."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pretraining.graphs import KINDS, invented, invented_growth, invented_lasting, invented_stream
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_apps.cli.predict import main as stoke_predict
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, evaluate, train
from stoke_train.loading import built_in_model
from stoke_train.variants.forecaster import built_in
from tests.support import invoke, named_facts, python, random_facts, read_log, results, write_facts


@pytest.mark.slow
def test_the_script_repeats_itself_and_makes_the_shipped_shapes(tmp_path):
    code = "import runpy; runpy.run_module('pretraining', run_name='__main__')"
    small = ["--graphs=1", "--streams=2", "--growing=1", "--lasting=1", "--facts=3000", "--queries=200"]
    for name, more in (("a", []), ("b", []), ("kept", ["--start=2"])):
        result = python(code, *small, *more, "--out", tmp_path / name)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    made, shipped = (
        {name: x.shape for name, x in load_file(path).items()} for path in (tmp_path / "a", built_in.newest().path)
    )
    assert made == shipped and built_in.newest().path.stat().st_size < 2 * 10**6
    torch.testing.assert_close(
        built_in.Edition(tmp_path / "kept").weights("chances"), built_in.newest().weights("chances")
    )


@pytest.mark.parametrize(
    "invent, seed",
    [
        *((invented, seed) for seed in range(len(KINDS))),
        *((invented_stream, s) for s in range(9)),
        (invented_growth, 0),
        (invented_lasting, 0),
    ],
)
@pytest.mark.slow
def test_invented_graphs_follow_from_their_seed(invent, seed):
    first, again, other = (invent(each, 4000).facts["train"].to_array() for each in (seed, seed, seed + len(KINDS)))
    assert np.array_equal(first, again) and not np.array_equal(first, other) and len(first) > 100


@pytest.mark.slow
def test_zero_shot_beats_recency_on_a_graph_from_another_generator(tmp_path):
    shards = build(dataset="demo", task="forecast", out=tmp_path, max_train_queries=2)
    found = json.loads(invoke(stoke_eval, "--shards", tmp_path, "--zero-shot", "--split", "valid", "--json").stdout)
    assert found["queries"] == shards.manifest.rows("valid")
    assert found["mrr"] > found["baselines"]["recency"]["mrr"] + 0.02


def test_new_shards_get_the_newest_edition(forecast_shards):
    assert built_in.newest_for(forecast_shards.manifest) is built_in.newest()


def test_zero_shot_mistakes(wide_shards, forecast_run):
    assert "--task forecast" in invoke(stoke_eval, "--shards", wide_shards.folder, "--zero-shot", code=1).stderr
    for words in (["--zero-shot"], ["--shards", wide_shards.folder], ["--run", forecast_run, "--zero-shot"]):
        assert "Give either --run, or --zero-shot" in invoke(stoke_eval, *words, code=1).stderr


def test_a_question_of_a_file_gets_the_scores_of_the_evaluator(tmp_path, forecast_shards):
    file, (s, r, _, t) = write_facts(tmp_path / "f.tsv", random_facts(501)), named_facts(forecast_shards, "test")[0]
    scores = built_in_model(forecast_shards).scores(next(forecast_shards.batches("test", 1)), None, 1.0)
    result = invoke(
        stoke_predict,
        "--facts",
        file,
        "--task=forecast",
        s,
        r,
        "?",
        t,
        "--json",
        "--explain",
        "--html",
        tmp_path / "why.html",
    )
    expected = scores.probability(scores.logits.topk(10).values)[0].tolist()
    assert [answer["score"] for answer in json.loads(result.stdout)] == pytest.approx(expected, abs=1e-5)
    assert "501 facts from" in result.stderr and (tmp_path / "why.html").exists()
    with pytest.raises(StokeError, match="Give either --run"):
        Predictor()


def test_two_sides_in_questions(tmp_path):
    file = write_facts(tmp_path / "f.tsv", [(1, 1, day) for day in range(5)])
    predictor = Predictor(facts=file, columns="1,2,3", two_sided=True)
    assert predictor.predict(1, "links to", "?", 5)[0].entity == "object 1"
    assert predictor.predict("?", "links to", "object 1", 5)[0].entity == "subject 1"


@pytest.mark.slow
def test_training_starts_from_it_and_keeps_it_unless_it_does_better(tmp_path, forecast_shards, caplog):
    caplog.set_level("INFO", "stoke")
    run = train(forecast_shards.folder, tmp_path, head_learning_rate=0, members=4, epochs=1)
    zero_shot = evaluate(shards=forecast_shards.folder, zero_shot=True).metrics()
    assert results(run)["test"]["mrr"] == pytest.approx(zero_shot["mrr"]) and "keeps those" in caplog.text
    assert read_log(run)[0]["step"] == 0
    weights = load_file(run / "model.safetensors")
    assert torch.equal(weights["members.3.mix.weight"], built_in.newest().weights("ranker")["members.1.mix.weight"])
    with pytest.raises(StokeError, match="--start built-in needs"):
        train(forecast_shards.folder, tmp_path / "other", start="built-in", head_size=8)
