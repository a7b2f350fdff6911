"""`graph.facts_of`, the warning of a leak, and how shards know their strategy."""

import numpy as np
import pytest

from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, export_model, train
from tests.support import TINY_FAST, named_facts, random_facts, write_facts


@pytest.fixture
def source(tmp_path):
    return write_facts(tmp_path / "facts.tsv", random_facts(600, entities=12))


@pytest.mark.parametrize("task", ["complete", "forecast"])
def test_facts_of_holds_just_what_the_query_may_see(tmp_path, task):
    source, seen = write_facts(tmp_path / "facts.tsv", random_facts(60, entities=5, days=9)), []

    def choose(query, facts, graph):
        of_all = [(entity, graph.facts_of(entity)) for entity in range(5)]
        rows = [(e, *fact) for e, own in of_all for fact in zip(*own.columns(), strict=True)]
        seen.append((query, sorted(rows), sorted(zip(*facts.columns(), strict=True))))
        return []

    shards = build(input=source, out=tmp_path / "out", task=task, strategy=choose)
    every = {tuple(fact) for fact in shards.facts("train" if task == "complete" else None, inverses=True).tolist()}
    calls = iter(seen)
    for split in sorted(("train", "valid", "test"), key=lambda split: -shards.manifest.rows(split)):
        for s, r, o, t in next(shards.batches(split)).queries.as_facts().rows():
            query, of_graph, of_subject = next(calls)
            if task == "forecast":
                expected = {fact for fact in every if fact[3] < t}
            else:
                expected = every - ({(s, r, o, t), (o, (r + 3) % 6, s, t)} if split == "train" else set())
            assert (query, of_graph) == ((s, r, t), sorted(expected))
            assert of_subject == [fact[1:] for fact in of_graph if fact[0] == s]


def test_a_third_parameter_with_a_default_is_the_functions_own(source, tmp_path):
    shards = build(input=source, out=tmp_path / "out", strategy=lambda query, facts, most=1: range(most))
    assert len(shards.trees("test")) == shards.manifest.rows("test")
    with pytest.raises(StokeError, match="takes an id from 0 to 11, not -1"):
        build(input=source, out=tmp_path / "wrong", strategy=lambda query, facts, graph: graph.facts_of(-1))


def test_a_strategy_that_reads_all_train_facts_is_warned_of_and_its_twin_is_not(source, tmp_path, caplog):
    """Both keep the partners that have a fact with the subject on the query's day."""
    facts_of_train = build(input=source, out=tmp_path / "usual").facts("train", inverses=True)

    def leaking(query, facts):
        today = facts_of_train[(facts_of_train[:, 2] == query.subject) & (facts_of_train[:, 3] == query.time)]
        return np.flatnonzero(np.isin(facts.object, today[:, 0]))

    def honest(query, facts, graph):
        partners = {partner: graph.facts_of(partner) for partner in set(facts.object)}
        today = [e for e, own in partners.items() if ((own.object == query.subject) & (own.time == query.time)).any()]
        return np.flatnonzero(np.isin(facts.object, today))

    build(input=source, out=tmp_path / "honest", strategy=honest)
    assert "of the train trees, but in only" not in caplog.text
    shards = build(input=source, out=tmp_path / "leaking", strategy=leaking)
    train(shards.folder, tmp_path / "run", max_steps=1, **TINY_FAST)
    assert caplog.text.count("of the train trees, but in only") == 2 and "graph.facts_of" in caplog.text


def ends(first, last):
    def choose(query, facts):
        return abs(facts.time - query.time).argsort(kind="stable")[first:last]

    return choose


def test_a_run_knows_its_strategy_by_its_trees(source, tmp_path):
    shards = build(input=source, out=tmp_path / "out", strategy=ends(0, 20))
    run = train(shards.folder, tmp_path / "run", max_steps=1, **TINY_FAST)
    model, (s, r, _, t) = export_model(run, tmp_path / "model"), named_facts(shards)[0]

    def renamed(query, facts):
        return sorted(range(len(facts)), key=lambda i: abs(facts.time[i] - query.time))[:20]

    assert Predictor(run, strategy=renamed).predict(s, r, "?", t) == Predictor(run, strategy=ends(0, 20)).predict(
        s, r, "?", t
    )
    for holder, facts in ((run, None), (model, source)):
        with pytest.raises(StokeError, match="now chooses other trees"):
            Predictor(holder, facts=facts, strategy=ends(-20, None))


def test_a_strategy_that_draws_at_random_is_known_by_its_name(source, tmp_path):
    rng = np.random.default_rng(0)

    def drawn(query, facts):
        return rng.permutation(len(facts))[:5]

    run = train(build(input=source, out=tmp_path / "out", strategy=drawn).folder, tmp_path / "run", **TINY_FAST)
    Predictor(run, strategy=drawn)
    with pytest.raises(StokeError, match="Give that one"):
        Predictor(run, strategy=ends(0, 5))
