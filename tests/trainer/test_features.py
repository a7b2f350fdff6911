import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from stoke_prep.shards.manifest import TreeSettings
from stoke_train import TreeDataset
from stoke_train.config.families import FeatureSettings
from stoke_train.variants.copy.counts import FactCounts
from stoke_train.variants.copy.inputs import CopyInputs, FeatureNames, timing_buckets, timing_of
from tests.plain.features import plain_features
from tests.support import TINY_FAST, as_facts, both_directions, build_rows, new_model, rows

E, R = 5, 2
graphs = st.lists(
    st.tuples(
        st.integers(0, E - 1), st.integers(0, R - 1), st.integers(0, E - 1), st.sampled_from([0, 1, 2, 4, 13, 70])
    ),
    min_size=2,
    max_size=40,
    unique=True,
).map(lambda facts: np.array(facts, np.int32))


definitions = st.sampled_from(
    [
        FeatureSettings(),
        FeatureSettings(crowd=3),
        FeatureSettings(
            features=tuple(name.replace("within_10", "within_13") for name in FeatureSettings.features[::-1]),
            reaches=(0, 2, 13, 60),
            path_reach=1,
        ),
    ]
)


def inputs(facts, query, without, definition):
    batch = build_rows(facts, query, without, (E, R), TreeSettings("wide", budget=8))
    counts = FactCounts([as_facts(facts)], E, R, definition.reaches, keep_facts=True)
    candidates = CopyInputs(batch, None if without is None else as_facts(without), counts, definition)
    return candidates.slots._asdict(), candidates.outside(np.arange(E))._asdict()


@settings(max_examples=40)
@given(graphs, definitions)
@pytest.mark.slow
def test_every_input_is_what_it_would_be_had_the_fact_never_been(facts, definition):
    directed = both_directions(facts, R)
    for i in range(4):
        own, rest = directed[i : i + 1], np.delete(facts, i // 2, axis=0)
        another = np.array([[own[0, 0], (own[0, 1] + i) % (2 * R), 0, own[0, 3] + 3 - 2 * i]], np.int32)
        for query in (own, another):
            with_it, never = inputs(facts, query, own, definition), inputs(rest, query, None, definition)
            torch.testing.assert_close(with_it, never, rtol=0, atol=1e-6)


@settings(max_examples=60)
@given(graphs, definitions, st.sampled_from([3, 99]))
@pytest.mark.slow
def test_every_feature_equals_its_plain_twin(facts, definition, budget):
    directed, columns = both_directions(facts, R), FeatureNames.of(definition)
    counts = FactCounts(map(as_facts, [facts[:1], facts[:0], facts[1:]]), E, R, definition.reaches, keep_facts=True)
    asked = np.concatenate([directed[:2], directed[:4] - np.array([0, 0, 0, 1], np.int32)])
    batch = build_rows(facts, asked, None, (E, R), TreeSettings("wide", budget=budget))
    candidates, branches = CopyInputs(batch, None, counts, definition), batch.branches(E)
    slots, grid = candidates.slots, candidates.outside(np.arange(E)).features
    for row, (s, r, _, t) in enumerate(asked.tolist()):
        tree = np.stack([branches.object, branches.displacement], axis=1)[branches.row == row].tolist()
        for c in range(E):
            plain = plain_features(directed.tolist(), (s, r, t), tree, c, R, definition)
            found = [(columns.outside, grid[:, row, c])]
            if c == s:
                found.append((columns.subject, slots.subject_features[row]))
            found += [(columns.slot, values) for values in slots.features[(slots.row == row) & (slots.entity == c)]]
            for names, values in found:
                expected = {name: float(plain[name]) for name in names}
                assert dict(zip(names, values.expm1().tolist(), strict=True)) == pytest.approx(expected, abs=1e-3)


def test_a_branchs_timing_is_its_bucket_and_its_kind():
    timing = timing_of(np.array([-9, -4, -3, 0, 1, 4]), np.array([0, 1, 2, 0, 1, 2]), (1, 4))
    assert timing.tolist() == [0, 1, 5, 6, 10, 14]
    assert timing_buckets((1, 4))[timing].tolist() == [-2, -2, -1, 0, 1, 2]


def test_a_batch_of_empty_trees(shards):
    far = build_rows(shards.facts("train"), [(0, 0, 1, 500)], None, (30, 3), shards.manifest.tree)
    head = new_model(shards, TINY_FAST)
    assert far.lengths.tolist() == [5]
    assert head.logits(far).isfinite().all()


def test_the_loss_is_the_cross_entropy_of_the_ranked_logits_and_sampling_estimates_it(wide_shards):
    batch = next(wide_shards.batches("train", 40))
    assert 0 < batch.answer_in_tree().mean() < 1
    own = batch.queries.as_facts()
    answers = torch.tensor(batch.answer).long()
    parts = [
        new_model(wide_shards, TINY_FAST | {"members": 1, "entity_weight": weight}).logits(batch, own)
        for weight in (0, 1)
    ]
    exact = sum(torch.nn.functional.cross_entropy(logits, answers, reduction="none") for logits in parts) / 2
    full, sampled = (
        new_model(wide_shards, TINY_FAST | {"members": 1, "negatives": count}).eval() for count in (99, 10)
    )
    torch.testing.assert_close(full(full.training_inputs(batch, own, np.random.default_rng(0))), exact)
    estimates = torch.stack(
        [sampled(sampled.training_inputs(batch, own, np.random.default_rng(step))) for step in range(100)]
    )
    assert estimates.std(0).mean() > 0.05
    assert estimates.exp().mean(0).log().mean().item() == pytest.approx(exact.mean().item(), abs=0.05)


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_the_torch_dataset_keeps_row_order_with_workers(shards):
    dataset = TreeDataset(shards, "test", 16, mask=True)
    batches = list(DataLoader(dataset, batch_size=None, num_workers=2))
    assert len(batches) == len(dataset)
    assert torch.cat([batch["answer"] for batch in batches]).tolist() == rows(shards, "test")["answer"].to_list()
    assert batches[0]["structural_mask"].shape == (16, *[batches[0]["tokens"].shape[1]] * 2)


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
def test_set_epoch_reaches_persistent_workers(shards):
    dataset = TreeDataset(shards, "train", 64, seed=0)
    loader, orders = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True), []
    for epoch in range(2):
        dataset.set_epoch(epoch)
        orders.append([batch["answer"].tolist() for batch in loader])
        assert orders[-1] == [batch.answer.tolist() for batch in shards.batches("train", 64, seed=0, epoch=epoch)]
    assert orders[0] != orders[1]
