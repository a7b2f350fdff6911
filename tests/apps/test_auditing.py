import json
import logging
import random
import shutil

import numpy as np
import polars as pl
import pytest
import torch

from stoke_apps.auditing.judging import plausibility
from stoke_apps.cli.audit import main as stoke_audit
from stoke_apps.prediction.context import Context
from stoke_common.facts import Facts
from stoke_prep import build
from stoke_prep.building.in_memory import InMemoryCatalog
from stoke_prep.shards import StokeError
from stoke_train import audit, train
from stoke_train.loading import best_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from tests.support import TINY_FAST, as_facts, invoke, named_facts, new_model, write_facts, write_splits

COLUMNS = ["subject", "relation", "object", "time"]
WRONG = [("a1", "visits", "b7", "50"), ("a6", "visits", "b2", "20")]
RARE = [("=newcomer", "visits", "stranger", "30")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Each a visits its own b, who hosts it on the same day. Some of the hosting is held out."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("visits")
    visits = [(i, day) for i in range(10) for day in range(80) if rng.random() < 0.4]
    hosts = [(f"b{i}", "hosts", f"a{i}", day) for i, day in visits]
    rng.shuffle(hosts)
    facts = [(f"a{i}", "visits", f"b{i}", day) for i, day in visits] + hosts[20:] + WRONG + RARE
    source = write_splits(folder / "in", train=facts, valid=hosts[:10], test=hosts[10:20])
    shards = build(input=source, out=folder / "shards", strategy="wide", budget=8)
    return train(shards.folder, folder / "run", **TINY_FAST | {"epochs": 4})


def test_wrong_facts_come_first_and_a_rare_one_does_not(run):
    frame = audit(run)
    assert frame.columns == [*COLUMNS, "plausibility", "similar_name"] and frame["plausibility"].is_sorted()
    assert sorted(frame.select(COLUMNS).rows()) == sorted(named_facts(Run(run)))
    assert sorted(frame.select(COLUMNS).head(2).rows()) == WRONG
    assert frame.filter(subject=RARE[0][0])["plausibility"][0] > frame["plausibility"][1] + 1


@pytest.mark.parametrize("name", ["small_run", "fast_run", "forecast_run"])
@pytest.mark.slow
def test_a_fact_is_judged_as_if_it_had_never_been(request, name):
    run = Run(request.getfixturevalue(name))
    facts, model, hardware = np.unique(run.facts(), axis=0), best_model(run), Hardware.choose("cpu", "float32")
    rows = [0, 7, 200, int(np.flatnonzero(facts[:, 0] == facts[:, 2])[0])]
    together = plausibility(Context(run, model, as_facts(facts), hardware), as_facts(facts[rows]))
    for row, found in zip(rows, together, strict=True):
        never = Context(run, model, as_facts(np.delete(facts, row, 0)), hardware)
        tolerance = 0.03 if name == "fast_run" else 1e-4
        assert plausibility(never, as_facts(facts[row]))[0] == pytest.approx(found, abs=tolerance)


def test_the_copy_head_judges_by_its_structural_part(wide_shards):
    model = new_model(wide_shards, TINY_FAST | {"negatives": 99, "entity_weight": 0})
    batch = next(wide_shards.batches("test", 40))
    exact = model.logits(batch).log_softmax(1)[np.arange(40), batch.answer.copy()]
    torch.testing.assert_close(model.judge(batch, None), exact)


def test_a_file_of_facts_is_judged_whether_or_not_they_are_known(run, tmp_path):
    unknown = [("a1", "visits", "b1", "81"), ("a1", "visits", "b4", "40")]
    frame = audit(run, facts=write_facts(tmp_path / "new.tsv", [*unknown, WRONG[0], WRONG[0]]))
    assert len(frame) == 3 and frame.select(COLUMNS).row(-1) == unknown[0]
    own = audit(run, subject="a1").filter(object="b7")["plausibility"][0]
    assert frame.filter(object="b7")["plausibility"][0] == pytest.approx(own, abs=1e-4)


def test_unrecorded_facts_are_those_that_were_held_out(run, caplog):
    caplog.set_level(logging.INFO, "stoke")
    frame, data = audit(run, unrecorded=True, context="train"), Run(run)
    held_out = set(named_facts(data, "valid") + named_facts(data, "test"))
    assert set(frame.filter("held_out").select(COLUMNS).rows()) == held_out
    assert frame["held_out"].head(20).sum() >= 18 and frame["plausibility"].is_sorted(descending=True)
    assert "Of the top 100, 20 are held-out facts" in caplog.text
    assert not set(frame.select(COLUMNS).rows()) & set(named_facts(data, "train"))
    narrowed = audit(run, unrecorded=True, subject="b3")
    assert set(narrowed["subject"]) == {"b3"} and not set(narrowed.select(COLUMNS).rows()) & set(named_facts(data))


def test_the_command_prints_a_few_and_writes_all(run, tmp_path):
    run, total = shutil.copytree(run, tmp_path / "alone"), len(Run(run).facts())
    printed = json.loads(invoke(stoke_audit, "--run", run, "--json", "--out", tmp_path / "all.parquet").stdout)
    written = pl.read_parquet(tmp_path / "all.parquet")
    assert len(written) == total and printed == written.head(20).to_dicts()
    assert invoke(stoke_audit, "--run", run, "--top", 3, "--out", tmp_path / "top.csv").stdout.count("\n") == 3
    assert len(pl.read_csv(tmp_path / "top.csv")) == 3
    invoke(stoke_audit, "--run", run, "--subject", RARE[0][0], "--out", tmp_path / "one.csv")
    assert "\n'=newcomer," in (tmp_path / "one.csv").read_text()
    empty = invoke(stoke_audit, "--run", run, "--subject", "stranger", "--json", "--encoding", "cp1252")
    assert empty.stdout == "[]\n" and "no such fact" in empty.stderr and "--encoding has no effect" in empty.stderr


def test_mistakes_get_a_message(run, forecast_run, tmp_path):
    file = write_facts(tmp_path / "new.csv", [("a1", "visits", "nobody", 3)])
    for options, message in (
        ({"facts": file, "out": file}, "would replace"),
        ({"facts": file, "unrecorded": True}, "Give one of them"),
        ({"out": run / "facts.parquet"}, "would replace"),
        ({"top": 0}, "--top"),
    ):
        with pytest.raises(StokeError, match=message):
            audit(run, **options)
    with pytest.raises(StokeError, match="stoke-forecast"):
        audit(forecast_run, unrecorded=True)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_forecast_run_judges_a_fact_from_the_facts_before_it_alone(forecast_run, seed):
    """The test of a forecast. The other future has new entities too, and far more facts."""
    run, rng = Run(forecast_run), np.random.default_rng(seed)
    facts = Facts.from_array(run.facts())
    judged, past = facts[facts.time == 10], facts[facts.time < 10]
    found = []
    for future, names in (
        (facts[facts.time >= 10], 0),
        (as_facts(rng.integers([0, 0, 0, 10], [40, 3, 40, 30], (900, 4))), 10),
    ):
        catalog = InMemoryCatalog(run.manifest, run.entities + [f"z{i}" for i in range(names)], run.relations)
        context = Context(
            catalog, best_model(run, catalog), Facts.concatenate([past, future]), Hardware.choose("cpu", "float32")
        )
        found.append(plausibility(context, judged))
    assert found[0].std() > 0.1
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize("relation", ["bar", "r0"])
@pytest.mark.parametrize("kind", ["forecast_run", "fast_run", "small_run"])
def test_unknown_names_are_not_plausible(request, tmp_path, relation, kind):
    trained = request.getfixturevalue(kind)
    known = named_facts(Run(trained), "test")
    judged = audit(trained, facts=write_facts(tmp_path / "f.tsv", [*known, ("foo", relation, "baz", known[0][3])]))
    assert judged.filter(subject="foo")["plausibility"][0] <= 0 < judged["plausibility"].max()


def test_the_own_facts_of_a_run_with_an_encoder_are_judged_by_a_model_fitted_on_the_spot(small_run, fast_run, caplog):
    audit(fast_run)
    assert "fitted on the spot" not in caplog.text
    of_run = audit(small_run)
    assert "fitted on the spot" in caplog.text
    facts = [fact for split in ("train", "valid", "test") for fact in named_facts(Run(small_run), split)]
    of_file = audit(events=pl.DataFrame(facts, COLUMNS, orient="row"))
    both = of_run.join(of_file, COLUMNS)
    assert len(both) == len(of_run) and both.select(pl.corr("plausibility", "plausibility_right")).item() > 0.9
