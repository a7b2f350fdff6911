import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Evaluator
from stoke_train.evaluation.ranking import filtered_ranks, metrics
from tests.support import rows, write_splits


def rank(scores, answer, others=()):
    arrays = ([answer], [0, len(others)], sorted(others))
    return filtered_ranks(torch.tensor([scores]), *(np.array(array, np.int32) for array in arrays))[0]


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
