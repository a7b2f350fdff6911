"""A forecast's rows: the kernels against their plain twins, and the shards."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_common.task import Task, Visibility
from stoke_prep import build
from stoke_prep.building.benchmarks import FORECASTS, fetch
from stoke_prep.building.splits import split_graph
from stoke_prep.candidates import index
from stoke_prep.candidates.definition import CURRENT
from stoke_prep.cli import main
from stoke_prep.rows import RowBuilder
from stoke_prep.shards import Batch, Shards, StokeError
from stoke_prep.shards.batch import TREE_COLUMNS
from stoke_prep.shards.manifest import TreeSettings
from stoke_read.options import SplitOptions
from stoke_read.reading import read_tables, to_graph
from tests.plain.forecast import byte, plain_candidates, seen_by
from tests.plain.trees import neighbours_by_subject, plain_tree
from tests.support import (
    as_queries,
    both_directions,
    build_rows,
    invoke,
    random_facts,
    random_stream,
    real_data,
    rows,
    write_facts,
    write_splits,
)


def assert_equals_plain(facts, queries, horizon, entities, relations, most_objects=256, definition=CURRENT):
    tree, visibility = TreeSettings("wide", budget=4), Visibility(Task.FORECAST, horizon)
    found = build_rows(facts, queries, None, (entities, relations), tree, visibility, definition).candidates
    for row, (s, r, _, t) in enumerate(queries.tolist()):
        known = seen_by(facts.tolist(), relations, t, horizon)
        expected, own = plain_candidates(known, (s, r, t), horizon, relations, definition.rules._asdict(), most_objects)
        ours = found.take(np.array([row]))
        assert sorted(ours.entity.tolist()) == sorted(expected)
        rows = [
            (definition.features, values, expected[c]) for c, values in zip(ours.entity, ours.features, strict=True)
        ]
        for columns, values, plain in [(definition.query_features, ours.query_features[0], own), *rows]:
            bytes_by_name = dict(zip(columns, values.tolist(), strict=True))
            assert bytes_by_name == pytest.approx({name: byte(plain[name]) for name in columns}, abs=1)
    return found


graphs = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 1), st.integers(0, 5), st.sampled_from([0, 1, 2, 3, 7, 8, 9, 30, 400])),
    min_size=1,
    max_size=50,
).map(lambda facts: np.array(facts, np.int32))


@settings(max_examples=40)
@given(graphs, st.sampled_from([1, 2, 7]))
@pytest.mark.slow
def test_candidates_and_features_equal_their_plain_twins(facts, horizon):
    queries = both_directions(facts, 2)[:4]
    assert_equals_plain(facts, np.concatenate([queries, queries + np.array([0, 0, 0, 7])]), horizon, 6, 2)


@pytest.mark.parametrize("unit", [1, 60])
@pytest.mark.slow
def test_they_do_so_on_a_stream(unit):
    events = random_stream(260, entities=90, relations=2)
    copies = [(s, r, (o + shift) % 90, t) for s, r, o, t in events[-40:-7:2] for shift in (1, 2)]  # to several at once
    facts = np.array(copies + events, np.int32) * np.array([1, 1, 1, unit], np.int32)
    found = assert_equals_plain(facts, both_directions(facts, 2)[-14:], 1, 90, 2)
    assert found.features[:, CURRENT.features.index("out_paces_0.003") :].max(axis=0).all()


@settings(max_examples=20)
@given(graphs, st.sampled_from([1, 2]))
def test_they_follow_the_rules_and_the_features_that_a_definition_names(facts, revision):
    rules = CURRENT.rules._replace(
        revision=revision, candidates=2, shortlist=3, vias=1, crowd=4, of_subject=5, of_asked=2, of_via=3, of_relation=2
    )
    definition = replace(
        CURRENT, features=CURRENT.features[::-3], query_features=("candidates", "asked_4"), rules=rules
    )
    assert_equals_plain(facts, both_directions(facts, 2)[:6], 1, 6, 2, definition=definition)


@pytest.mark.slow
def test_they_do_so_where_every_limit_binds(monkeypatch):
    monkeypatch.setattr(index, "MOST_OBJECTS", 20)
    rng = np.random.default_rng(0)
    facts = (rng.random((1900, 4)) ** [5, 2, 2, 1] * [300, 2, 300, 40]).astype(np.int32)
    facts[::3, :2] = 0
    crowd = [(1, 1, o, 38) for o in range(3, 2200)] + [(2, 0, o, 39) for o in range(100, 700)]
    queries = np.array([(0, 0, 0, 40), (0, 3, 0, 39), (1, 1, 0, 40), (2, 0, 0, 40), (150, 2, 0, 40)], np.int32)
    found = assert_equals_plain(np.concatenate([facts, np.array(crowd, np.int32)]), queries, 1, 2200, 2, 20)
    assert np.diff(found.offsets)[3] >= 600  # the last answers all stay
    assert found.features.max(axis=0).all()


@settings(max_examples=60)
@given(
    graphs,
    st.sampled_from([TreeSettings("rff", 7, 2), TreeSettings("aff", 3, 1), TreeSettings("wide", budget=5)]),
    st.sampled_from([1, 2, 7]),
)
def test_trees_are_the_plain_trees_of_the_past(facts, tree, horizon):
    queries = both_directions(facts, 2)[:9]
    batch = build_rows(facts, queries, None, (6, 2), tree, Visibility(Task.FORECAST, horizon))
    for row, (s, r, _, t) in enumerate(queries.tolist()):
        neighbours = neighbours_by_subject([fact for fact in facts.tolist() if fact[3] <= t - horizon], 2)
        ours = batch.take(np.array([row]))
        assert [getattr(ours, name).tolist() for name in TREE_COLUMNS] == plain_tree(neighbours, (s, r, t), tree, 6, 2)


def test_the_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_facts(tmp_path / "events.tsv", random_facts(400, entities=12))
    built = invoke(main, "build", "--task=forecast", "--horizon=2", "--input", source, "--max-train-queries=200")
    shards = Shards("artifacts/events-forecast")
    manifest, times = shards.manifest, [shards.facts(split)[:, 3] for split in ("train", "valid", "test")]
    assert (manifest.format_version, manifest.task, manifest.horizon, manifest.tree.strategy) == (
        2,
        "forecast",
        2,
        "wide",
    )
    assert times[0].max() < times[1].min() <= times[1].max() < times[2].min()
    assert "Storing the latest 200 of" in built.stderr
    assert sorted(rows(shards, "train")["time"])[::2] == sorted(times[0])[-100:]
    builder, facts = (
        RowBuilder.like(shards, shards.events()),
        shards.facts(inverses=True),
    )
    for split in ("train", "test"):
        batch, stored = Batch.concatenate(list(shards.batches(split, 7))), rows(shards, split)
        queries = stored.select("subject", "relation", "answer", "time").to_numpy()
        np.testing.assert_equal(batch.candidates, builder.build(as_queries(queries)).candidates)
        assert b"".join(stored["features"]) == batch.candidates.features.tobytes()
        others = [
            sorted({f[2] for f in facts.tolist() if (f[0], f[1], f[3]) == (s, r, t)} - {o}) for s, r, o, t in queries
        ]
        assert stored["other_answers"].to_list() == others
        assert 0.5 < batch.answer_in_candidates().mean() == manifest.statistics[split]["answer_in_candidates"]
    again = ["build", "--input", source, "--out", shards.folder, "--task=forecast", "--max-train-queries=200"]
    assert "up to date" in invoke(main, *again, "--horizon=2").stderr
    assert "horizon 2, not 1" in invoke(main, *again, code=1).stderr
    assert "task forecast, not complete" in invoke(main, *again[:5], code=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "forecast"}, "overlap in time: train runs to 5, and test starts at 5"),
        ({"task": "forecast", "split_by": "random"}, "split by time"),
        ({"task": "forecast", "horizon": 0}, "--horizon must be at least 1"),
        ({"horizon": 2}, "add --task forecast"),
        ({"dataset": "yago", "input": None}, "add --task forecast"),
    ],
)
def test_mistaken_builds(tmp_path, options, message):
    source = write_splits(tmp_path / "in", train=[("a", "r", "b", 1), ("a", "r", "b", 5)], test=[("a", "r", "c", 5)])
    with pytest.raises(StokeError, match=message):
        build(**{"input": source, "out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()


def test_a_completion_build_that_is_split_by_time_points_to_forecasts(tmp_path, caplog):
    build(input=write_facts(tmp_path / "f.tsv", random_facts(99)), out=tmp_path / "out", split_by="time")
    assert "--task forecast" in caplog.text


@pytest.mark.parametrize(
    ("name", "folder", "sizes"),
    [("icews14", "icews14", [74_845, 8_514, 7_371]), ("yago", "forecast/yago", [161_540, 19_523, 20_026])],
)
def test_benchmarks_have_the_published_splits(name, folder, sizes):
    real_data(folder)
    source, benchmark = fetch(name, "forecast"), FORECASTS[name]
    options = SplitOptions(time_format=benchmark.time_format)
    graph = split_graph(to_graph(read_tables(source, options), source, options)[0], options, "forecast", benchmark.ends)
    assert [len(facts) for facts in graph.facts.values()] == sizes
