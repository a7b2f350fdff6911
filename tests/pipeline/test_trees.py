import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_common.packed_ids import distinct_rows
from stoke_common.task import COMPLETION
from stoke_prep import build
from stoke_prep.indexing.queries import Query, is_left_out, query_columns
from stoke_prep.indexing.timeline import index_graph
from stoke_prep.shards.batch import TREE_COLUMNS
from stoke_prep.shards.manifest import TreeSettings
from stoke_prep.trees import builder
from stoke_prep.trees.own import OwnTrees
from tests.plain.trees import neighbours_by_subject, plain_tree
from tests.support import as_facts, as_queries, both_directions, build_rows, random_facts, real_data, rows, write_splits

E, R = 5, 3
STRATEGIES = [{"strategy": "rff"}, {"strategy": "aff"}, {"strategy": "wide", "budget": 6}]
graphs = st.lists(
    st.tuples(
        st.integers(0, E - 1), st.integers(0, R - 1), st.integers(0, E - 1), st.sampled_from([0, 1, 2, 3, 6, 7, 30])
    ),
    min_size=1,
    max_size=70,
)
tree_settings = st.builds(
    TreeSettings, st.sampled_from(["rff", "aff"]), st.integers(0, 8), st.integers(1, 4)
) | st.builds(TreeSettings, st.just("wide"), budget=st.integers(1, 9))


def as_lists(batch):
    return [
        [getattr(batch, name)[a:b].tolist() for name in TREE_COLUMNS]
        for a, b in zip(batch.offsets, batch.offsets[1:], strict=False)
    ]


def assert_equals_plain(facts, queries, without, tree, num_entities=E, num_relations=R):
    batch = build_rows(facts, queries, without, (num_entities, num_relations), tree)
    neighbours = neighbours_by_subject(facts.tolist(), num_relations)
    left_out = [None] * len(queries) if without is None else without[:, 1:].tolist()
    expected = [
        plain_tree(neighbours, (s, r, t), tree, num_entities, num_relations, fact)
        for (s, r, _, t), fact in zip(queries.tolist(), left_out, strict=True)
    ]
    assert as_lists(batch) == expected
    assert batch.mask_position.tolist() == [tokens.index(3) for tokens, *_ in expected]


def test_the_papers_figure_2(tmp_path):
    train = [
        ("China", "Intend to cooperate", "Japan", "2014-12-29"),
        ("China", "Intend to cooperate", "Japan", "2014-12-30"),
        ("China", "Engage in diplomatic cooperation", "Iran", "2014-12-30"),
        ("China", "Express accord", "Botswana", "2014-12-31"),
    ]
    folder = write_splits(
        tmp_path / "in", train=train, test=[("China", "Sign formal agreement", "Japan", "2014-12-30")]
    )
    assert rows(build(input=folder, out=tmp_path / "out", window=1), "test").row(0, named=True) == {
        "subject": 1,
        "relation": 3,
        "time": 1,
        "answer": 3,
        "tokens": [1, 5, 10, 7, 5, 11, 3, 10, 7, 5, 9, 4, 2],
        "temporal_index": [0, 1, 2, 3, 4, 5, 6, 5, 6, 7, 8, 9, 10],
        "displacement": [0, -1, -1, -1, 0, 0, 0, 0, 0, 1, 1, 1, 0],
        "branch_id": [0, 0, 1, 1, 0, 2, 2, 3, 3, 0, 4, 4, 0],
        "mask_position": 6,
        "other_answers": [],
    }


@settings(max_examples=150)
@given(graphs, tree_settings)
def test_kernels_equal_the_plain_builder(facts, tree):
    facts = np.array(facts, np.int32)
    queries = both_directions(facts, R)
    assert_equals_plain(facts, queries, queries, tree)
    elsewhere = queries + np.array([0, 0, 0, 1]) * (np.arange(len(queries))[:, None] % 9 - 4)
    elsewhere[:, 1] = np.roll(elsewhere[:, 1], 1)
    assert_equals_plain(facts, elsewhere, None, tree)
    assert_equals_plain(facts, elsewhere, queries, tree)


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20])
@pytest.mark.parametrize("tree", [TreeSettings("rff", 3, 2), TreeSettings("aff", 2, 3), TreeSettings("wide", budget=3)])
def test_crowded_windows_equal_the_plain_builder_whatever_the_cache_keeps(tree, cache_bytes, monkeypatch):
    monkeypatch.setattr(builder, "_SMALLEST_CACHE_BYTES", cache_bytes)
    monkeypatch.setattr(builder, "_CACHE_BYTES_PER_FACT", 0)
    facts = np.random.default_rng(0).integers(0, [2, 2, 60, 14], (2500, 4), np.int32)
    queries = both_directions(facts, 2)[:600]
    assert_equals_plain(facts, queries, queries, tree, 60, 2)


@pytest.mark.parametrize("tree", [TreeSettings("rff", 5, 2), TreeSettings("wide", budget=1024)])
def test_ids_and_times_at_the_limits_do_not_wrap(tree):
    e, r, t = 15_999_999, 15_999, 999_999_999
    facts = np.array([(e, r, e - 1, t), (e, r, e, t - 1), (e, 0, 0, 0), (0, r, e, t), (e, r, e - 1, t - 2)], np.int32)
    queries = both_directions(facts, r + 1)
    assert_equals_plain(facts, queries, queries, tree, e + 1, r + 1)


@pytest.mark.parametrize("size", [7, 2**30])
def test_distinct_rows_with_and_without_packing(size):
    table = np.random.default_rng(0).choice(np.array([0, 3, size], np.int32), (200, 4))
    assert np.array_equal(np.stack(distinct_rows(list(table.T)), 1), np.unique(table, axis=0))


@pytest.mark.parametrize("options", STRATEGIES)
def test_moving_a_train_fact_to_test_leaves_its_trees_unchanged(tmp_path, options):
    facts = [("e1", "r0", "e1", "2020-01-03"), *random_facts(150, entities=6, days=6)]
    before = build(input=write_splits(tmp_path / "all", train=facts, test=facts[:1]), out=tmp_path / "a", **options)
    for i, fact in enumerate(facts[:6]):
        folder = write_splits(tmp_path / f"in{i}", train=[other for other in facts if other != fact], test=[fact])
        moved = rows(build(input=folder, out=tmp_path / f"out{i}", **options), "test").drop("other_answers")
        assert set(map(str, moved.rows())) <= set(map(str, rows(before, "train").drop("other_answers").rows()))


@pytest.mark.parametrize("options", STRATEGIES)
def test_held_out_answers_change_no_tree(tmp_path, options):
    train, held_out = random_facts(150, entities=6, days=6), random_facts(20, entities=6, days=6, seed=1)
    changed = [(s, r, f"e{(int(o[1:]) + 1) % 6}", t) for s, r, o, t in held_out]
    a, b = (
        build(
            input=write_splits(tmp_path / name, train=train, valid=test, test=test),
            out=tmp_path / f"{name}.out",
            **options,
        )
        for name, test in (("a", held_out), ("b", changed))
    )
    assert a.manifest.shards["train"] == b.manifest.shards["train"]
    for split in ("valid", "test"):
        assert rows(a, split)[::2].select(TREE_COLUMNS).equals(rows(b, split)[::2].select(TREE_COLUMNS))
        assert (rows(a, split)[::2]["answer"] != rows(b, split)[::2]["answer"]).all()


@pytest.mark.slow
def test_icews14(tmp_path):
    real_data("icews14")
    shards = build(dataset="icews14", out=tmp_path / "out")
    manifest = shards.manifest
    assert (manifest.num_entities, manifest.num_relations, manifest.time.steps) == (7128, 230, 365)
    assert [manifest.rows(split) for split in ("train", "valid", "test")] == [145_652, 17_882, 17_926]
    assert 'Nicholas "Nick" Xenophon' in shards.entities
    batch = next(shards.batches("train", 300))
    neighbours = neighbours_by_subject(shards.facts("train").tolist(), 230)
    queries = zip(
        *(column.tolist() for column in (batch.subject, batch.relation, batch.answer, batch.time)), strict=True
    )
    assert as_lists(batch) == [
        plain_tree(neighbours, (s, r, t), manifest.tree, 7128, 230, (r, o, t)) for s, r, o, t in queries
    ]


_SMALL_FACTS = st.lists(
    st.tuples(*(st.integers(0, most) for most in (3, 1, 3, 2))), min_size=2, max_size=14, unique=True
)


@given(_SMALL_FACTS, st.booleans())
def test_a_fact_that_is_left_out_is_hidden_from_every_entity(facts, is_given_inverted):
    """The fact is any one, and need not touch the query's subject."""
    gone, *kept = facts
    left_out = as_facts([gone]).inverted(2) if is_given_inverted else as_facts([gone])
    columns = query_columns(as_queries([(0, 0, 0, 1)]), left_out, COMPLETION, 2)
    query = Query(*(int(column[0]) for column in columns))
    own = OwnTrees(index_graph(as_facts(facts), 4, 2), lambda query, facts: [], 1, np.arange(4), np.arange(4))
    for entity in range(4):
        expected = sorted(tuple(fact[1:]) for fact in both_directions(np.array(kept), 2).tolist() if fact[0] == entity)
        places = own.visible(query, entity)
        assert sorted(zip(own._relation[places], own._object[places], own._time[places], strict=True)) == expected
        every_place = range(*own._first_fact[entity : entity + 2])
        in_kernels = [at for at in every_place if not is_left_out(query, entity, own._pair[at], own._time[at])]
        assert in_kernels == places.tolist()

    queries = [(entity, 0, 0, 1) for entity in range(4)]
    for tree in (TreeSettings("rff", 2, 2), TreeSettings("wide", budget=4)):
        without = build_rows(facts, queries, left_out.to_array().repeat(4, axis=0), (4, 2), tree)
        assert without.tokens.tolist() == build_rows(kept, queries, None, (4, 2), tree).tokens.tolist()
