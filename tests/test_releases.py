"""What earlier releases wrote opens, scores the same, and resumes."""

import json
import math
import shutil

import numpy as np
import pytest

from stoke_prep import build
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import Shards
from stoke_train import Predictor, evaluate, export_vectors, train
from stoke_train.runs.folder import Run
from tests.support import ROOT, evaluated, named_facts, read_log, results, rows, write_splits

V1, RELEASE = ROOT / "tests/fixtures/v1", ROOT / "tests/fixtures/release-1"
QUESTIONS, RUNS = json.loads((RELEASE / "expected.json").read_text()).values()
SECOND = ROOT / "tests/fixtures/release-2"
SECOND_EXPECTED = json.loads((SECOND / "expected.json").read_text())
SPLITS = ("train", "valid", "test")


def assert_scores(predictor, questions, expected, tolerance):
    for question, best in zip(questions, expected, strict=True):
        found = {a.entity: math.log(a.score) for a in predictor.predict(*question, top=30) if a.entity in best}
        assert found == pytest.approx(best, abs=tolerance), question


@pytest.mark.parametrize("folder", [V1 / "shards", RELEASE / "rff", RELEASE / "aff", RELEASE / "wide"])
def test_shards_open_and_the_same_facts_give_the_same_trees(folder, tmp_path):
    shards = Shards(folder)
    shards.verify()
    source = write_splits(tmp_path / "in", **{split: named_facts(shards, split) for split in SPLITS})
    again = build(input=source, out=tmp_path / "out", **vars(shards.manifest.tree))
    for split in SPLITS:
        assert next(shards.batches(split, 9999)).tokens.tolist() == rows(shards, split)["tokens"].explode().to_list()
        assert sorted(rows(again, split).rows()) == sorted(rows(shards, split).rows())


@pytest.mark.parametrize("name", RUNS)
def test_runs_give_their_recorded_scores(name, tmp_path):
    for split, metrics in json.loads((RELEASE / name / "metrics.json").read_text()).items():
        assert evaluate(RELEASE / name, split, device="cpu").metrics() == pytest.approx(metrics, abs=1e-4)
    for context in ("train", "all"):
        assert_scores(Predictor(RELEASE / name, context=context), QUESTIONS, RUNS[name][context], 1e-4)
    assert all(path.stat().st_size for path in export_vectors(RELEASE / name, tmp_path))


@pytest.mark.parametrize("name", RUNS)
def test_runs_resume_to_where_the_release_ended(name, tmp_path):
    run = shutil.copytree(RELEASE / name, tmp_path / "run")
    train(RELEASE / RUNS[name]["shards"], run, resume=True, log_every=1, device="cpu")
    losses = [line["loss"] for line in read_log(run) if line["split"] == "train"]
    assert losses == pytest.approx(RUNS[name]["losses"], abs=1e-3)
    assert_scores(Predictor(run, context="train"), QUESTIONS[::4], RUNS[name]["resumed"], 2e-3)


@pytest.mark.parametrize("name", ["decoder", "copy"])
def test_version_1_runs_rank_predict_and_resume(tmp_path, name):
    folder = shutil.copytree(V1, tmp_path / "v1")
    expected = json.loads((folder / "expected.json").read_text())
    assert evaluate(folder / name).metrics() == pytest.approx(
        json.loads((folder / name / "metrics.json").read_text())["test"]
    )
    subject, relation, _, time = expected["fact"]
    answers = Predictor(folder / name).predict(subject, relation, "?", time, top=3)
    assert {answer.entity: answer.score for answer in answers} == pytest.approx(expected[name], abs=1e-5)
    train(folder / "shards", folder / name, resume=True)
    assert json.loads((folder / name / "log.jsonl").read_text().splitlines()[-1])["epoch"] == 2


def test_a_run_without_a_recorded_definition_gets_the_releases():
    """The far edges move too few of the fixtures' branches for their scores to notice a small change."""
    values = Run(RELEASE / "copy-on-encoder").settings.values()
    assert values["distances"][-8:] == (110, 170, 260, 400, 750, 1500, 6000, 50000)
    assert (values["reaches"], values["crowd"], values["farthest"]) == ((0, 2, 10, 60), 512, 4096)


def flattened(metrics):
    baselines = {f"{name} {key}": x for name, own in metrics["baselines"].items() for key, x in own.items()}
    return {key: x for key, x in metrics.items() if key != "baselines"} | baselines


@pytest.mark.parametrize("name", ["forecast", "forecast-rff"])
def test_forecast_shards_open_and_the_same_facts_give_the_same_rows(name, tmp_path):
    stored = Shards(SECOND / name)
    stored.verify()
    manifest = stored.manifest
    source = write_splits(tmp_path / "in", **{split: named_facts(stored, split) for split in SPLITS})
    options = {"task": "forecast", "horizon": manifest.horizon, "max_train_queries": 96, **vars(manifest.tree)}
    again = build(input=source, out=tmp_path / "out", **options)
    by_its_definition = RowBuilder.like(stored, stored.events())
    for split in SPLITS:
        old, new = next(stored.batches(split)), next(again.batches(split))
        assert (new.tokens.tolist(), new.other_answers.tolist()) == (old.tokens.tolist(), old.other_answers.tolist())
        np.testing.assert_equal(by_its_definition.build(old.queries).candidates, old.candidates)
        for kind in ("features", "query_features"):
            assert getattr(again.manifest, kind)[: len(getattr(manifest, kind))] == getattr(manifest, kind)


@pytest.mark.parametrize("name", SECOND_EXPECTED["runs"])
def test_runs_of_the_second_release_give_their_recorded_scores(name):
    for split, metrics in results(SECOND / name).items():
        recorded, found = flattened(metrics), flattened(evaluated(SECOND / name, split, device="cpu"))
        assert {key: found[key] for key in recorded} == pytest.approx(recorded, abs=1e-4)
    assert_scores(Predictor(SECOND / name), SECOND_EXPECTED["questions"], SECOND_EXPECTED["runs"][name]["all"], 1e-4)


@pytest.mark.parametrize("name", SECOND_EXPECTED["runs"])
def test_runs_of_the_second_release_resume_to_where_it_ended(name, tmp_path):
    expected, run = SECOND_EXPECTED["runs"][name], shutil.copytree(SECOND / name, tmp_path / "run")
    train(SECOND / expected["shards"], run, resume=True, log_every=1, device="cpu")
    losses = [line["loss"] for line in read_log(run) if line["split"] == "train"]
    assert losses == pytest.approx(expected["losses"], abs=1e-3)
    assert_scores(Predictor(run), SECOND_EXPECTED["questions"][::4], expected["resumed"], 2e-3)


def test_shards_of_the_second_release_keep_their_built_in_weights():
    ranking = evaluate(shards=SECOND / "forecast", zero_shot=True, device="cpu")
    assert ranking.ranks.tolist() == SECOND_EXPECTED["zero_shot_ranks"]
