import json

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_common.true_answers import Lists
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Evaluator, Predictor, evaluate
from stoke_train.evaluation import calibration
from stoke_train.evaluation.baselines import baselines_of, completion
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.evaluation.ranking import metrics
from stoke_train.evaluation.ranks import DenseStandings, filtered_ranks
from stoke_train.runs.folder import Run
from tests.plain.ranks import completion_baselines, directed, plain_ranks
from tests.support import as_queries, invoke, named_facts, random_facts, results, rows, write_facts, write_splits

FILTERS = ("time", "static", "raw")


def rank(scores, answer, others=()):
    other_answers = Lists(np.array([0, len(others)]), np.array(sorted(others), np.int32))
    return filtered_ranks(DenseStandings(torch.tensor([scores]), np.array([answer])), other_answers)[0]


@given(
    st.lists(st.sampled_from([-np.inf, -1.0, 0.0, 2.0, np.inf]), min_size=6),
    st.integers(0, 5),
    st.sets(st.integers(0, 5)),
)
def test_a_rank_is_the_mean_of_the_best_and_worst_place(scores, answer, others):
    others -= {answer}
    ordered = sorted((score for i, score in enumerate(scores) if i not in others), reverse=True)
    places = [place for place, score in enumerate(ordered, 1) if score == scores[answer]]
    assert rank(scores, answer, others) == (places[0] + places[-1]) / 2


def test_ranks_10_and_11_fall_on_either_side_of_hits_at_10():
    ranks = np.array([rank([-float(i) for i in range(20)], answer) for answer in (9, 10)])
    assert metrics(ranks) == {"mrr": (1 / 10 + 1 / 11) / 2, "hits@1": 0, "hits@3": 0, "hits@10": 0.5, "queries": 2}


@pytest.mark.parametrize("at", range(3))
def test_nan_is_an_error(at):
    with pytest.raises(StokeError, match="NaN"):
        rank([np.nan if i == at else 1.0 for i in range(3)], 0, [1])


def test_a_constant_scorer_ranks_in_the_middle(shards):
    evaluator, entities = Evaluator(shards, "test"), len(shards.entities)
    for batch in shards.batches("test", 7):
        evaluator.add(np.zeros((len(batch), entities)))
    candidates = entities - rows(shards, "test")["other_answers"].list.len().to_numpy()
    assert candidates.min() < entities
    assert evaluator.result().ranks.tolist() == ((candidates + 1) / 2).tolist()


def test_the_filter_is_time_wise_and_the_breakdown_counts_right(tmp_path):
    folder = write_splits(
        tmp_path / "in",
        train=[("s", "r", "a", 1), ("s", "r", "b", 2), ("s", "q", "c", 1)],
        valid=[("s", "r", "d", 1)],
        test=[("s", "r", "e", 1), ("s", "q", "c", 1)],
    )
    evaluator = Evaluator(build(input=folder, out=tmp_path / "out"), "test")
    evaluator.add(torch.tensor([[6, 5, 4, 3, 2, 1]] * 4))
    ranking = evaluator.result()
    assert ranking.ranks.tolist() == [3, 6, 3, 6]  # for e, a and d are filtered; b, true on another day, and c are not
    counts = {
        name: {label: m["queries"] for label, m in groups.items()} for name, groups in ranking.breakdown().items()
    }
    assert counts == {
        "direction": {"object": 2, "subject": 2},
        "answer_in_tree": {"no": 2, "yes": 2},
        "fact_in_train": {"no": 2, "yes": 2},
        "entity_unseen_in_train": {"no": 2, "yes": 2},
        "subject_frequency": {"0 facts": 1, "1 to 9": 3},
        "relation": {"q": 2, "r": 2},
    }
    assert ranking.breakdown()["direction"]["subject"]["mrr"] == 1 / 6


def test_the_evaluator_refuses_wrong_shapes_and_missing_rows(shards):
    evaluator, entities = Evaluator(shards.folder, "valid"), len(shards.entities)
    for shape in ((2, entities + 1), (10_000, entities), (entities,)):
        with pytest.raises(StokeError, match="Expected scores"):
            evaluator.add(np.zeros(shape))
    with pytest.raises(StokeError, match="Only 0 of"):
        evaluator.result()
    with pytest.raises(StokeError, match="Only valid and test"):
        Evaluator(shards, "train")


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("data", ["shards", "forecast_shards"])
def test_each_filter_equals_its_plain_twin(request, data, filter):
    shards = request.getfixturevalue(data)
    evaluator = Evaluator(shards, "test", filter=filter)
    for batch in shards.batches("test", 9):
        evaluator.add((np.arange(len(shards.entities)) + batch.subject[:, None]) % 7)
    assert evaluator.result().ranks.tolist() == plain_ranks(shards, "test", filter, lambda s, r, c, t: (c + s) % 7)


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("entities", [6, 40])
def test_completions_baselines_equal_their_plain_twins(tmp_path, monkeypatch, entities, filter):
    monkeypatch.setattr(completion, "_FACTS_AT_ONCE", 50)
    monkeypatch.setattr(completion, "_PARTNERS_AT_ONCE", 30)
    monkeypatch.setattr("stoke_train.counting.recency._WEIGHTS_AT_ONCE", 100)
    shards = build(input=write_facts(tmp_path / "in.tsv", random_facts(130, entities, days=6)), out=tmp_path / "out")
    found = baselines_of(shards, RankingProtocol.of_all(shards, filter)).ranks(as_queries(directed(shards, "test")))
    for name, score in completion_baselines(shards).items():
        assert found[name].tolist() == plain_ranks(shards, "test", filter, score), name


@pytest.mark.parametrize("filter", FILTERS)
def test_a_forecasts_baselines_follow_the_filter(forecast_shards, filter):
    facts, queries = np.array(directed(forecast_shards)), as_queries(directed(forecast_shards, "test"))

    def frequency(s, r, c, t):
        subjects = facts[(facts[:, 1] == r) & (facts[:, 2] == c) & (facts[:, 3] < t)]
        subjects = np.unique(subjects, axis=0)[:, 0]
        return int((subjects == s).sum()), len(subjects)

    found = baselines_of(forecast_shards, RankingProtocol.of_all(forecast_shards, filter)).ranks(queries)["frequency"]
    assert found.tolist() == plain_ranks(forecast_shards, "test", filter, frequency)


def test_the_command_ranks_under_each_filter_beside_the_baselines(fast_run):
    found = {f: json.loads(invoke(stoke_eval, "--run", fast_run, "--json", "--filter", f).stdout) for f in FILTERS}
    assert found["time"] == results(fast_run)["test"] | {"chance_error": evaluate(fast_run).chance_error()}
    assert found["raw"]["mrr"] < found["time"]["mrr"] < found["static"]["mrr"]
    assert found["raw"]["baselines"]["recency"]["mrr"] < found["static"]["baselines"]["recency"]["mrr"]
    assert found["static"]["filter"] == "static"
    assert "recency, untrained" in invoke(stoke_eval, "--run", fast_run).stdout
    assert all(isinstance(value, int | float) for value in evaluate(fast_run).metrics().values())


def test_ranks_have_names_and_dates(fast_run, tmp_path):
    evaluate(fast_run).write(tmp_path / "ranks.parquet")
    frame = pl.read_parquet(tmp_path / "ranks.parquet")
    assert frame.columns[:5] == ["subject", "relation", "time", "answer", "rank"]
    facts = named_facts(Run(fast_run), "test")
    assert frame.filter(inverse=False).select("subject_name", "relation_name", "answer_name", "date").rows() == facts
    assert frame.filter(inverse=True).select("answer_name", "relation_name", "subject_name", "date").rows() == facts


@pytest.mark.slow
def test_completion_is_calibrated_on_valid(any_run, monkeypatch):
    # As in the evaluator, an answer that train has too is scored from all of train.
    monkeypatch.setattr("stoke_apps.prediction.context.Context.own_facts", lambda *_: None)
    run, predictor, stated, true = Run(any_run), Predictor(any_run, context="train"), [], []
    facts, valid = set(named_facts(run)), results(any_run)["valid"]
    for s, r, o, t in named_facts(run, "valid"):
        (target,), (subject,) = predictor.predict(s, r, "?", t, top=1), predictor.predict("?", r, o, t, top=1)
        stated += [target.score, subject.score]
        true += [(s, r, target.entity, t) in facts, (subject.entity, r, o, t) in facts]
    gaps = np.bincount((np.array(stated) * 10).astype(int), np.array(stated) - true)
    assert abs(gaps).sum() / len(true) == pytest.approx(valid["calibration_error"], abs=1e-4)
    assert valid["temperature"] == results(any_run)["test"]["temperature"] != 1


def test_counting_many_choices_into_levels_keeps_the_softmaxs_sum():
    logits = 4 * torch.randn(5, 9000, generator=torch.Generator().manual_seed(0))
    gaps = (logits.amax(1, keepdim=True) - logits).index_fill(1, torch.tensor([0]), torch.inf)
    exact = (-gaps[..., None] / torch.tensor(calibration.TEMPERATURES)).exp().sum(1).float()
    torch.testing.assert_close(
        calibration._sums(gaps, torch.tensor(calibration.TEMPERATURES).float()), exact, rtol=0.01, atol=0
    )
