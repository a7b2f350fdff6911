"""TGB's protocol, against py-tgb's own loader, generators, samplers and evaluator."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from tgb.linkproppred.dataset import LinkPropPredDataset
from tgb.linkproppred.evaluate import Evaluator

import stoke_train
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_common.facts import Facts
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import compare, evaluate
from stoke_train.evaluation.baselines import baselines_of
from stoke_train.evaluation.protocol import RankingProtocol
from stoke_train.loading import built_in_model
from tests.plain.forecast import plain_baselines, seen_by
from tests.support import invoke, random_stream, real_data, skip_without_torch_geometric, write_facts
from tests.tgb import tgb_folder, write_edge_list

EVENTS = random_stream(400, entities=20, relations=3)


def temporal_data(dataset, mask):
    """Skip the test where PyTorch Geometric cannot load. TGB's generators need it too, so import those after this."""
    skip_without_torch_geometric()
    from torch_geometric.data import TemporalData

    names = {"src": "sources", "dst": "destinations", "t": "timestamps", "edge_type": "edge_type"}
    full = dataset.full_data
    return TemporalData(**{own: torch.tensor(full[name][mask]).long() for own, name in names.items() if name in full})


def tgbs_reciprocal_ranks(dataset, test, scores):
    """`scores` has a row for each edge of `test`, and a column for each of TGB's ids."""
    dataset.load_test_ns()
    types = [test.edge_type] if "edge_type" in test else []
    lists = dataset.negative_sampler.query_batch(test.src, test.dst, test.t, *types, split_mode="test")
    evaluator, found = Evaluator(dataset.name), []
    for row, answer, candidates in zip(scores, test.dst.tolist(), lists, strict=True):
        given = {"y_pred_pos": row[[answer]], "y_pred_neg": row[np.array(candidates, int)], "eval_metric": ["mrr"]}
        found.append(evaluator.eval(given)["mrr"])
    return found


def logits(shards):
    return built_in_model(shards).logits(next(shards.batches("test", 9999))).numpy()


@pytest.fixture
def wiki(tmp_path, monkeypatch):
    """The same events as py-tgb's dataset and as our shards, and our entity for each of TGB's ids."""
    write_edge_list(tgb_folder(tmp_path, monkeypatch), "tgbl-wiki", EVENTS)
    source = write_facts(tmp_path / "events.tsv", [(s, "edits", o, t) for s, _, o, t in EVENTS])
    shards = build(input=source, out=tmp_path / "shards", task="forecast", split_by="tgb", two_sided=True)
    ours = [shards.entities.index(f"{side} {number}") for side in ("subject", "object") for number in range(20)]
    return LinkPropPredDataset("tgbl-wiki"), shards, np.array(ours)


def generate_negatives(dataset, strategy, count):
    past = temporal_data(dataset, dataset.train_mask)
    from tgb.linkproppred.negative_generator import NegativeEdgeGenerator

    generator = NegativeEdgeGenerator(dataset.name, 20, 39, count, strategy, historical_data=past)
    generator.generate_negative_samples(temporal_data(dataset, dataset.test_mask), "test", dataset.root)
    Path(dataset.root, f"{dataset.name}_test_ns.pkl").rename(dataset.meta_dict["test_ns"])
    return dataset.meta_dict["test_ns"]


def test_the_protocol_gives_tgbs_ranks_among_all_objects(wiki):
    dataset, shards, ours = wiki
    generate_negatives(dataset, "rnd", count=1000)
    expected = tgbs_reciprocal_ranks(dataset, temporal_data(dataset, dataset.test_mask), logits(shards)[::2, ours])
    assert 1 / evaluate(shards=shards.folder, zero_shot=True, protocol="tgb").ranks == pytest.approx(expected)


@pytest.mark.parametrize("strategy", ["rnd", "hist_rnd"])
@pytest.mark.slow
def test_a_file_of_negatives_gives_tgbs_ranks_to_the_model_and_the_baselines(wiki, strategy):
    dataset, shards, ours = wiki
    file, test = generate_negatives(dataset, strategy, count=6), temporal_data(dataset, dataset.test_mask)
    ranking = evaluate(shards=shards.folder, zero_shot=True, negatives=file)
    assert 1 / ranking.ranks == pytest.approx(tgbs_reciprocal_ranks(dataset, test, logits(shards)[::2, ours]))

    found, facts = ranking.baselines(), shards.facts().tolist()
    by_query = [
        plain_baselines(seen_by(facts, 1, t, 1), (s, r, t), 40, 1, found) for s, r, _, t in shards.facts("test")
    ]
    for name in found:
        places = np.array([[sorted(own[name]).index(score) for score in own[name]] for own in by_query])
        assert found[name]["mrr"] == pytest.approx(np.mean(tgbs_reciprocal_ranks(dataset, test, places[:, ours]))), name


@pytest.mark.parametrize("strategy", ["time-filtered", "dst-time-filtered"])
def test_a_graph_with_relations_in_the_layout_of_tgb_2(tmp_path, monkeypatch, strategy):
    name = "tkgl-polecat"
    file = write_edge_list(tgb_folder(tmp_path, monkeypatch), name, EVENTS)
    shards, dataset = (
        build(input=file, out=tmp_path / "out", task="forecast", split_by="tgb"),
        LinkPropPredDataset(name),
    )
    test, everything = temporal_data(dataset, dataset.test_mask), temporal_data(dataset, slice(None))
    from tgb.linkproppred.tkg_negative_generator import TKGNegativeEdgeGenerator

    generator = TKGNegativeEdgeGenerator(name, 0, 19, strategy, 8, partial_path=dataset.root, edge_data=everything)
    generator.generate_negative_samples(test, "test", dataset.root)
    dataset.negative_sampler.strategy = strategy

    ours = [shards.entities.index(str(each)) for each in dict.fromkeys(end for e in EVENTS for end in (e[0], e[2]))]
    batch = next(shards.batches("test", 9999))
    row_of = {query: row for row, query in enumerate(zip(*batch.queries.columns(), strict=True))}
    relations = [shards.relations.index(str(number % 3)) + number // 3 * 3 for number in range(6)]
    edges = zip(test.src.tolist(), test.edge_type.tolist(), test.dst.tolist(), test.t.tolist(), strict=True)
    rows = [row_of[ours[s], relations[r], ours[o], t - EVENTS[0][3]] for s, r, o, t in edges]
    ranks = evaluate(shards=shards.folder, zero_shot=True, negatives=dataset.meta_dict["test_ns"]).ranks
    assert len(ranks) == len(rows)
    assert 1 / ranks[rows] == pytest.approx(tgbs_reciprocal_ranks(dataset, test, logits(shards)[rows][:, ours]))
    if strategy == "time-filtered":  # its rivals are all other entities, so it needs no file
        assert evaluate(shards=shards.folder, zero_shot=True, protocol="tgb").ranks.tolist() == ranks.tolist()


@pytest.mark.parametrize(
    ("name", "header", "directions"),
    [
        ("events.csv", "head,relation_type,tail,ts", "both"),
        ("tkgl-yago_edgelist.csv", "subject,relation,object,time", "both"),
        ("thgl-forum_edgelist.csv", "head,relation_type,tail,ts", "object"),
        ("events.csv", "subject,relation,object,time", "object"),
    ],
)
def test_both_ends_are_ranked_where_the_data_came_as_tgbs_knowledge_graphs_do(tmp_path, name, header, directions):
    (file := tmp_path / name).write_text("\n".join([header, *(",".join(map(str, event)) for event in EVENTS)]))
    shards = build(input=file, out=tmp_path / "out", task="forecast", split_by="tgb")
    for source in (["--shards", shards.folder], ["--input", file, "--split-by", "tgb"]):
        found = json.loads(invoke(stoke_eval, *source, "--zero-shot", "--protocol", "tgb", "--json").stdout)
        assert (found["directions"], found["queries"]) == (directions, 120 if directions == "both" else 60)


@pytest.mark.parametrize("has_negatives", [False, True])
def test_the_evaluator_follows_the_protocol(wiki, has_negatives):
    dataset, shards, _ = wiki
    options = {"negatives": generate_negatives(dataset, "rnd", count=6)} if has_negatives else {"protocol": "tgb"}
    evaluator = stoke_train.Evaluator(shards, "test", **options)
    evaluator.add(logits(shards)[evaluator.rows])
    assert evaluator.result().ranks.tolist() == evaluate(shards=shards, zero_shot=True, **options).ranks.tolist()
    with pytest.raises(StokeError, match="Row 1 asks for a subject"):
        stoke_train.Evaluator(shards, "test", rows=[0, 1], **options)


def test_the_command_names_the_protocol_and_keeps_its_ranks_apart(wiki, tmp_path):
    words = ["--shards", wiki[1].folder, "--zero-shot", "--json", "--ranks"]
    both = json.loads(invoke(stoke_eval, *words, tmp_path / "both.parquet").stdout)
    tgb = json.loads(invoke(stoke_eval, *words, tmp_path / "tgb.parquet", "--protocol", "tgb").stdout)
    assert (tgb["protocol"], 2 * tgb["queries"], "protocol" in both) == ("tgb", both["queries"], False)
    assert compare(tmp_path / "tgb.parquet")["mrr"].item() == pytest.approx(tgb["mrr"])
    with pytest.raises(StokeError, match=r"differ in their filter \(time and tgb\)"):
        compare([tmp_path / "both.parquet", tmp_path / "tgb.parquet"])


class _MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_mistakes(wiki, tmp_path, fast_run):
    dataset, shards, _ = wiki
    (tmp_path / "code.pkl").write_bytes(pickle.dumps(_MakesAFolder(tmp_path / "made")))
    (tmp_path / "text.pkl").write_text("a,b\n")
    for words, message in [
        (["--negatives", generate_negatives(dataset, "rnd", 5), "--split", "valid"], "does not list the 60 valid"),
        (["--negatives", tmp_path / "code.pkl"], "mkdir, which is not loaded"),
        (["--negatives", tmp_path / "text.pkl"], "not one of TGB's files"),
        (["--negatives", tmp_path / "absent.pkl"], "absent.pkl"),
        (["--protocol", "tgb", "--filter", "raw"], "Leave --filter out"),
    ]:
        assert message in invoke(stoke_eval, "--shards", shards.folder, "--zero-shot", *words, code=1).stderr
    assert not (tmp_path / "made").exists()
    assert "ranks forecasts" in invoke(stoke_eval, "--run", fast_run, "--protocol", "tgb", code=1).stderr


@pytest.mark.slow
def test_last_contact_has_its_published_figure_on_tgbl_wiki(tmp_path):
    real_data("streams/tgbl-wiki.csv.gz")
    shards = build(dataset="tgbl-wiki", task="forecast", out=tmp_path, max_train_queries=2, budget=1)
    baselines = baselines_of(shards, RankingProtocol.asked(shards, "test", "time", "tgb", None))
    ranks = baselines.ranks(Facts.from_array(shards.facts("test")).as_queries())["last_contact"]
    assert (len(ranks), round(np.mean(1 / ranks), 3)) == (23_621, 0.821)
