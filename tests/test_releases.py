"""What earlier releases wrote opens, scores the same, and resumes."""

import json
import math
import runpy
import shutil

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file

from stoke_prep import build
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import Shards, StokeError
from stoke_train import Predictor, compare, evaluate, export_vectors, train
from stoke_train.config.families import FeatureSettings
from stoke_train.config.settings import GROUPS
from stoke_train.config.values import flat
from stoke_train.loading import best_model
from stoke_train.runs.folder import Run
from tests.support import ROOT, edit_json, evaluated, named_facts, read_log, results, rows, write_facts, write_splits

V1, RELEASE = ROOT / "tests/fixtures/v1", ROOT / "tests/fixtures/release-1"
QUESTIONS, RUNS = json.loads((RELEASE / "expected.json").read_text()).values()
LATER = {name: ROOT / "tests/fixtures" / name for name in ("release-2", "release-3", "release-4")}
EXPECTED = {name: json.loads((folder / "expected.json").read_text()) for name, folder in LATER.items()}
LATER_RUNS = [(release, name) for release, expected in EXPECTED.items() for name in expected["runs"]]
EVERY_RUN = sorted(record.parent for record in ROOT.glob("tests/fixtures/*/*/run.json"))
SPLITS = ("train", "valid", "test")


def assert_scores(predictor, questions, expected, tolerance, known_too=False):
    """Before `fae461e`, a `known` answer was scored with its own fact in view. So those releases' are not compared."""
    compared = 0
    for question, best in zip(questions, expected, strict=True):
        answers = {answer.entity: answer for answer in predictor.predict(*question, top=100)}
        recorded = {entity: score for entity, score in best.items() if known_too or not answers[entity].known}
        found = {entity: math.log(answers[entity].score) for entity in recorded}
        assert found == pytest.approx(recorded, abs=tolerance), question
        compared += len(recorded)
    assert compared >= 2 * len(questions)


@pytest.mark.parametrize(
    "folder",
    [
        V1 / "shards",
        *(RELEASE / strategy for strategy in ("rff", "aff", "wide")),
        LATER["release-3"] / "wide",
        *(LATER["release-4"] / strategy for strategy in ("rff", "wide")),
    ],
)
def test_shards_open_and_the_same_facts_give_the_same_trees(folder, tmp_path):
    shards = Shards(folder)
    shards.verify()
    source = write_splits(tmp_path / "in", **{split: named_facts(shards, split) for split in SPLITS})
    again = build(input=source, out=tmp_path / "out", **vars(shards.manifest.tree))
    for split in SPLITS:
        assert next(shards.batches(split, 9999)).tokens.tolist() == rows(shards, split)["tokens"].explode().to_list()
        assert sorted(rows(again, split).rows()) == sorted(rows(shards, split).rows())


@pytest.mark.parametrize("name", RUNS)
def test_runs_give_their_recorded_scores(name):
    for split, metrics in json.loads((RELEASE / name / "metrics.json").read_text()).items():
        assert evaluate(RELEASE / name, split, device="cpu").metrics() == pytest.approx(metrics, abs=1e-4)
    for context in ("train", "all"):
        assert_scores(Predictor(RELEASE / name, context=context), QUESTIONS, RUNS[name][context], 1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_runs_export_the_vectors_that_they_stored(name, tmp_path):
    run, weights = Run(RELEASE / name), load_file(RELEASE / name / "model.safetensors")
    if "encoder.embedding.token.weight" in weights:
        of_entities, of_relations = np.split(weights["encoder.embedding.token.weight"][4:], [len(run.entities)])
    else:
        model = best_model(run)  # an entity's vector includes those of the words of its name
        words = [0 if head.names is None else head.names().detach().numpy() for head in model.members]
        of_entities = np.hstack([weights[f"members.{i}.entity_table"] + own for i, own in enumerate(words)])
        of_relations = np.hstack([weights[f"members.{i}.relation_table"] for i in range(len(words))])
    entities, relations = map(pl.read_parquet, export_vectors(run.folder, tmp_path))
    assert entities.select("id", "name").rows() == list(enumerate(run.entities))
    assert relations.select("id", "name").rows() == list(enumerate(run.relations))
    np.testing.assert_array_equal(entities["vector"], of_entities)
    np.testing.assert_array_equal(np.vstack([relations["vector"], relations["inverse_vector"]]), of_relations)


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
    logarithms = {entity: math.log(score) for entity, score in expected[name].items()}
    assert_scores(Predictor(folder / name), [(subject, relation, "?", time)], [logarithms], 1e-4)
    train(folder / "shards", folder / name, resume=True)
    assert json.loads((folder / name / "log.jsonl").read_text().splitlines()[-1])["epoch"] == 2


def test_a_run_without_a_recorded_definition_gets_the_releases():
    """The far edges move too few of the fixtures' branches for their scores to notice a small change."""
    values = Run(RELEASE / "copy-on-encoder").settings.values()
    assert values["distances"][-8:] == (110, 170, 260, 400, 750, 1500, 6000, 50000)
    assert (values["reaches"], values["crowd"], values["farthest"]) == ((0, 2, 10, 60), 512, 4096)


@pytest.mark.parametrize("folder", EVERY_RUN, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_no_stored_run_depends_on_a_default(folder, monkeypatch):
    before = Run(folder).settings.values()
    for group in (*GROUPS, FeatureSettings):
        monkeypatch.setattr(group.__init__, "__defaults__", ("changed",) * len(group.__init__.__defaults__))
    assert set(flat(GROUPS[0]()).values()) == {"changed"}
    assert Run(folder).settings.values() == before


def test_a_run_that_lacks_a_setting_is_called_damaged(tmp_path):
    run = shutil.copytree(LATER["release-3"] / "mini", tmp_path / "run")
    edit_json(run / "run.json", lambda record: record["settings"].pop("layer_norm_eps"))
    with pytest.raises(StokeError, match=r"damaged \(it lacks the setting layer_norm_eps"):
        Run(run)


def flattened(metrics):
    baselines = {f"{name} {key}": x for name, own in metrics["baselines"].items() for key, x in own.items()}
    return {key: x for key, x in metrics.items() if key != "baselines"} | baselines


@pytest.mark.parametrize(
    "name", ["release-2/forecast", "release-2/forecast-rff", "release-3/forecast", "release-4/forecast"]
)
def test_forecast_shards_open_and_the_same_facts_give_the_same_rows(name, tmp_path):
    stored = Shards(ROOT / "tests/fixtures" / name)
    stored.verify()
    manifest = stored.manifest
    source = write_splits(tmp_path / "in", **{split: named_facts(stored, split) for split in SPLITS})
    options = {"task": "forecast", "horizon": manifest.horizon, "max_train_queries": 96, **vars(manifest.tree)}
    again = build(input=source, out=tmp_path / "out", granularity=manifest.time.unit, **options)
    by_its_definition = RowBuilder.like(stored, stored.events())
    for split in SPLITS:
        old, new = next(stored.batches(split)), next(again.batches(split))
        assert (new.tokens.tolist(), new.other_answers.tolist()) == (old.tokens.tolist(), old.other_answers.tolist())
        np.testing.assert_equal(by_its_definition.build(old.queries).candidates, old.candidates)
        for kind in ("features", "query_features"):
            assert getattr(again.manifest, kind)[: len(getattr(manifest, kind))] == getattr(manifest, kind)


@pytest.mark.parametrize(("release", "name"), LATER_RUNS)
def test_runs_of_later_releases_give_their_recorded_scores(release, name):
    run, expected = LATER[release] / name, EXPECTED[release]
    for split, metrics in results(run).items():
        recorded, found = flattened(metrics), flattened(evaluated(run, split, device="cpu"))
        if Run(run).manifest.time.unit == "hour":  # that release's `recency` took counts that underflowed as ties
            recorded = {key: value for key, value in recorded.items() if not key.startswith("recency")}
        assert {key: found[key] for key in recorded} == pytest.approx(recorded, abs=1e-4)
    assert_scores(Predictor(run), expected["questions"], expected["runs"][name]["all"], 1e-4, release == "release-4")


@pytest.mark.parametrize(("release", "name"), LATER_RUNS)
def test_runs_of_later_releases_resume_to_where_they_ended(release, name, tmp_path):
    expected, run = EXPECTED[release]["runs"][name], shutil.copytree(LATER[release] / name, tmp_path / "run")
    train(LATER[release] / expected["shards"], run, resume=True, log_every=1, device="cpu")
    losses = [line["loss"] for line in read_log(run) if line["split"] == "train"]
    assert losses == pytest.approx(expected["losses"], abs=1e-3)
    assert_scores(
        Predictor(run), EXPECTED[release]["questions"][::4], expected["resumed"], 2e-3, release == "release-4"
    )


@pytest.mark.parametrize(("release", "name"), LATER_RUNS)
def test_stored_ranks_are_compared_as_they_are(release, name, caplog):
    run = LATER[release] / name
    caplog.set_level("INFO", "stoke")
    table = compare([run, run / "test_ranks.parquet"])
    assert table["mrr"].to_list() == pytest.approx([results(run)["test"]["mrr"]] * 2) and "Ranking" not in caplog.text


@pytest.mark.parametrize("release", LATER)
def test_shards_of_later_releases_keep_their_built_in_weights(release):
    ranking = evaluate(shards=LATER[release] / "forecast", zero_shot=True, device="cpu")
    assert ranking.ranks.tolist() == EXPECTED[release]["zero_shot_ranks"]


@pytest.mark.parametrize("name", EXPECTED["release-4"]["models"])
def test_model_folders_give_their_recorded_scores_and_can_be_fine_tuned(name, tmp_path):
    folder, expected = LATER["release-4"], EXPECTED["release-4"]["models"][name]
    shards = Shards(folder / expected["shards"])
    assert evaluate(folder / name, shards=shards, device="cpu").ranks.tolist() == expected["ranks"]

    events = runpy.run_path(str(LATER["release-3"] / "generate.py"))["events"]()
    predictor = Predictor(folder / name, facts=write_facts(tmp_path / "events.tsv", events))
    assert_scores(predictor, EXPECTED["release-4"]["questions"], expected["scores"], 1e-4, known_too=True)

    run = train(shards.folder, tmp_path / "run", start=folder / name, max_steps=1, precision="float32", device="cpu")
    of_exported_run = results(folder / name.removesuffix("-model"))["valid"]["mrr"]
    assert read_log(run)[0]["mrr"] == pytest.approx(of_exported_run)
