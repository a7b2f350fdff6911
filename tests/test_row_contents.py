"""The task says what a query may see, and the manifest what a row holds. Each goes with either of the other."""

import numpy as np
import pytest

from stoke_prep import build
from stoke_prep.candidates.definition import CURRENT
from stoke_prep.shards import Candidates, Shards, StokeError
from stoke_train import Predictor, evaluate, train
from stoke_train.runs.folder import Run
from tests.support import ROOT, TINY, TINY_FORECAST, random_facts, rows, write_facts


class FixedCandidates:
    """Stands in for a chooser that suits completion: every query gets the entities 0 to 4, with arbitrary features."""

    def __init__(self, *_):
        pass

    def build(self, queries):
        count, rng = len(queries.subject), np.random.default_rng(0)
        features = rng.integers(256, size=(5 * count, len(CURRENT.features)), dtype=np.uint8)
        query_features = rng.integers(256, size=(count, len(CURRENT.query_features)), dtype=np.uint8)
        entities = np.tile(np.arange(5, dtype=np.int32), count)
        return Candidates(5 * np.arange(count + 1), entities, features, query_features)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["complete", "forecast"])
@pytest.mark.parametrize("has_candidates", [False, True])
def test_either_task_is_built_trained_and_ranked_with_or_without_candidates(
    tmp_path, monkeypatch, task, has_candidates
):
    source = write_facts(tmp_path / "facts.tsv", random_facts(200))
    usual = build(input=source, out=tmp_path / "usual", task=task, strategy="wide", budget=6)
    contents = ("wide", CURRENT if has_candidates else None)
    monkeypatch.setattr("stoke_prep.building.request.default_contents", lambda task: contents)
    if task == "complete" and has_candidates:
        with pytest.raises(StokeError, match="from a query's past alone"):
            build(input=source, out=tmp_path / "refused", task=task)
        monkeypatch.setattr("stoke_prep.candidates.CandidateBuilder", FixedCandidates)
    shards = build(input=source, out=tmp_path / "shards", task=task, budget=6)
    shards.verify()
    assert shards.manifest.row_contents == ["tree", "candidates"][: 1 + has_candidates]
    assert ("candidates" in rows(shards, "test")) == has_candidates
    assert rows(shards, "test")["tokens"].equals(rows(usual, "test")["tokens"])

    options = TINY_FORECAST if has_candidates else TINY
    run = train(shards.folder, tmp_path / "run", max_steps=2, **options)
    assert Run(run).settings.family == ("forecast" if has_candidates else "decoder")
    ranking = evaluate(run)
    assert ("answer_in_candidates" in ranking.breakdown()) == has_candidates
    assert ("last_contact" in ranking.baselines()) == (task == "forecast")
    assert len(Predictor(run).predict("e1", "r0", "?", "2020-01-15", top=3)) == 3
    if not has_candidates:
        with pytest.raises(StokeError, match="ranks candidates"):
            train(shards.folder, tmp_path / "refused", head="forecast")


@pytest.mark.parametrize(("name", "contents"), [("wide", ["tree"]), ("forecast", ["tree", "candidates"])])
def test_the_rows_of_earlier_releases_follow_their_task(name, contents):
    assert Shards(ROOT / "tests/fixtures/release-4" / name).manifest.row_contents == contents
