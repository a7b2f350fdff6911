from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.shards.tables import both_directions
from stoke_prep.trees import TreeBuilder
from stoke_train.hardware import Hardware
from stoke_train.model import paths
from stoke_train.model.candidates import Candidates
from stoke_train.model.counts import Counts, Queries
from stoke_train.recipe import resolve
from stoke_train.scoring import Scorer
from stoke_train.training import initial_model
from tests.support import TINY_FAST

E, R = 5, 2
graphs = st.lists(
    st.tuples(
        st.integers(0, E - 1), st.integers(0, R - 1), st.integers(0, E - 1), st.sampled_from([0, 1, 2, 4, 13, 70])
    ),
    min_size=2,
    max_size=40,
    unique=True,
).map(lambda facts: np.array(facts, np.int32))


def inputs(facts, query, without):
    batch = TreeBuilder(facts, E, R, TreeSettings("wide", budget=8)).build(query, without)
    candidates = Candidates(batch, without, Counts([facts], E, R, keep_facts=True))
    return candidates.slots._asdict(), candidates.outside(np.arange(E))._asdict()


@settings(max_examples=40)
@given(graphs, st.sampled_from([3, 512]))
def test_every_input_is_what_it_would_be_had_the_fact_never_been(facts, crowd):
    directed = both_directions(facts, R)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "_CROWD", crowd)
        for i in range(4):
            own, rest = directed[i : i + 1], np.delete(facts, i // 2, axis=0)
            another = np.array([[own[0, 0], (own[0, 1] + i) % (2 * R), 0, own[0, 3] + 3 - 2 * i]], np.int32)
            for query in (own, another):
                torch.testing.assert_close(inputs(facts, query, own), inputs(rest, query, None), rtol=0, atol=1e-6)


@settings(max_examples=40)
@given(graphs)
def test_counts_and_paths_equal_plain_sums(facts):
    directed = both_directions(facts, R)
    counts, known = Counts([facts[:1], facts[:0], facts[1:]], E, R, keep_facts=True), directed.tolist()
    asked = directed[:4] - np.array([0, 0, 0, 1], np.int32)
    batch = TreeBuilder(facts, E, R, TreeSettings("wide", budget=99)).build(asked)
    candidates = Candidates(batch, None, counts)
    grid = candidates.outside(np.arange(E)).features.expm1().numpy()
    for row, (s, r, _, t) in enumerate(asked.tolist()):
        for c in range(E):
            to_c = [fact for fact in known if fact[2] == c]
            expected = [sum(abs(fact[3] - t) <= reach for fact in to_c) for reach in (0, 2, 10, 60)]
            expected += [len(to_c), sum(fact[1] == r for fact in to_c), sum(fact[0] == s for fact in to_c), int(c == s)]
            queries = Queries(batch.subject, batch.relation, batch.time, None)
            assert counts.pairwise(queries, np.array([row]), np.array([c]))[:, 0].tolist() == expected
            via = {o for subject, _, o, _ in known if subject == s and s not in (o, c)}
            degree, shared = Counter(fact[0] for fact in known), Counter(fact[0] for fact in to_c)
            lasting = sum(4 * np.log1p(shared[o]) / (1 + degree[o]) ** 0.5 for o in via)
            today = {o for subject, _, o, when in known if (subject, when) == (s, t)}
            dated = sum(fact[0] in via & today and fact[3] == t for fact in to_c)
            assert grid[[*range(9), 10], row, c] == pytest.approx([*expected, lasting, dated], abs=1e-4)
    slots = candidates.slots
    np.testing.assert_allclose(slots.features.expm1().T[:15], grid[:, slots.row, slots.entity], atol=1e-4)


def scorer(shards, **options):
    chosen = resolve(TINY_FAST | options, shards.manifest)
    return Scorer(
        initial_model(chosen, shards),
        chosen,
        shards.manifest,
        [shards.facts("train")],
        Hardware.choose("cpu", "float32"),
    )


@pytest.mark.parametrize("options", [{}, {"layers": 2}, {"dated_paths": False}], ids=str)
def test_scores_depend_on_neither_the_batch_nor_the_answers(wide_shards, options):
    logits, batch = scorer(wide_shards, **options).logits, next(wide_shards.batches("test", 12))
    alone = torch.cat([logits(batch.take(np.array([row]))) for row in range(len(batch))])
    torch.testing.assert_close(logits(batch), alone, rtol=0, atol=1e-4)
    assert torch.equal(logits(batch), logits(replace(batch, answer=batch.answer[::-1], other_answers=batch.answer)))


def test_a_batch_of_empty_trees(shards):
    far = TreeBuilder(shards.facts("train"), 30, 3, shards.manifest.tree).build(np.array([[0, 0, 1, 500]]))
    head = scorer(shards)
    assert far.lengths.tolist() == [5]
    assert head.logits(far).isfinite().all()


def test_the_loss_is_the_cross_entropy_of_the_ranked_logits_and_sampling_estimates_it(wide_shards):
    batch = next(wide_shards.batches("train", 40))
    assert 0 < batch.answer_in_tree().mean() < 1
    own = np.stack([batch.subject, batch.relation, batch.answer, batch.time], 1)
    answers = torch.tensor(batch.answer).long()
    parts = [scorer(wide_shards, members=1, entity_weight=weight).logits(batch, own) for weight in (0, 1)]
    exact = sum(torch.nn.functional.cross_entropy(logits, answers, reduction="none") for logits in parts) / 2
    full, sampled = (scorer(wide_shards, members=1, negatives=count) for count in (99, 10))
    torch.testing.assert_close(full.model.eval()(full.training_inputs(batch, 0)), exact)
    estimates = torch.stack([sampled.model.eval()(sampled.training_inputs(batch, step)) for step in range(100)])
    assert estimates.std(0).mean() > 0.05
    assert estimates.exp().mean(0).log().mean().item() == pytest.approx(exact.mean().item(), abs=0.05)
