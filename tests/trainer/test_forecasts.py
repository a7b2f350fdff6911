"""Forecasts, from files to scores."""

import json
import random
import shlex
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_apps.cli.predict import main as stoke_predict
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Evaluator, Predictor, evaluate, export_vectors, train
from stoke_train.cli.text import example_question, warn_unless_ahead
from stoke_train.cli.train import main as stoke_train
from stoke_train.evaluation.calibration import TEMPERATURES, TopAnswers
from stoke_train.evaluation.ranking import metrics
from stoke_train.loading import best_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from tests.plain.forecast import plain_baselines, seen_by
from tests.support import (
    TINY,
    TINY_FORECAST,
    as_stored,
    evaluated,
    invoke,
    named_facts,
    random_facts,
    results,
    rows,
    write_facts,
    write_splits,
)

ENTITIES, RELATIONS = [f"e{i}" for i in range(30)], ["r0", "r1", "r2"]


def numbered(facts):
    return [(s, r, o, int(t[-2:])) for s, r, o, t in facts]


def built(folder, facts, horizon, entities=ENTITIES, relations=RELATIONS, **options):
    """Days 1 to 12 are train, 13 and 14 valid. The id maps keep the names the same whatever the facts."""
    parts = {"train": range(13), "valid": (13, 14), "test": range(15, 99)}
    source = write_splits(folder / "in", **{split: [f for f in facts if f[3] in days] for split, days in parts.items()})
    for name, names in (("entity2id.txt", entities), ("relation2id.txt", relations)):
        write_facts(source / name, [(name, i) for i, name in enumerate(names)])
    return build(input=source, out=folder / "shards", task="forecast", horizon=horizon, **options)


FACTS = numbered(random_facts(400))
CASES = {"fast": (TINY_FORECAST, {}), "small": (TINY, {"strategy": "rff", "window": 6})}


@pytest.fixture(scope="module", params=[("fast", 1), ("fast", 3), ("small", 2)], ids=str)
def case(request, tmp_path_factory):
    (options, trees), horizon, folder = CASES[request.param[0]], request.param[1], tmp_path_factory.mktemp("case")
    run = train(built(folder, FACTS, horizon, **trees).folder, folder / "run", precision="float32", **options)
    return run, horizon, trees


def logits_of(run, shards, rows):
    model = best_model(Run(run)).place(Hardware.choose("cpu", "float32"), shards.visible_fact_chunks())
    scores = model.scores(next(shards.select("test", np.array(rows))), None, model.temperature)
    return scores.probability(scores.logits).log()


@settings(max_examples=6)
@given(st.integers(15, 19), st.integers(1, 999))
@pytest.mark.slow
def test_the_test_of_a_forecast(case, tmp_path_factory, step, seed):
    """Other facts after step t - K leave the scores of a query at t as they are."""
    run, horizon, trees = case
    s, r, _, _ = next(fact for fact in FACTS if fact[3] == step)
    found = []
    for future, answer in ((FACTS, "e0"), (numbered(random_facts(700, seed=seed)), "e29")):
        facts = [
            (s, r, answer, step),
            *(f for f in FACTS if f[3] <= step - horizon),
            *(f for f in future if f[3] > step - horizon),
        ]
        found.append(logits_of(run, built(tmp_path_factory.mktemp("future"), facts, horizon, **trees), [0]))
    assert found[0].std() > 0
    assert torch.equal(*found)


def test_a_fact_at_the_last_step_that_it_sees_does_change_them(case, tmp_path):
    (run, horizon, trees), asked = case, ("e29", "r0", "e0", 18)
    a, b = (
        logits_of(run, built(tmp_path / str(len(more)), [asked, *FACTS, *more], horizon, **trees), [0])
        for more in ([], [("e29", "r0", "e28", 18 - horizon)])
    )
    assert not torch.allclose(a, b)


def test_prediction_gives_the_evaluators_scores(case):
    run = Run(case[0])
    expected, predictor = iter(logits_of(run.folder, run.shards(), range(12))), Predictor(run.folder)
    for s, r, o, t in named_facts(run, "test")[:6]:
        for question in ((s, r, "?", t), ("?", r, o, t)):
            found = {answer.entity: answer.score for answer in predictor.predict(*question, top=99)}
            np.testing.assert_allclose(np.log([found[name] for name in run.entities]), next(expected), atol=1e-4)
    assert as_stored(invoke(stoke_eval, "--run", run.folder, "--json")) == results(run.folder)["test"]


def test_entities_without_a_past_tie(case):
    scores = {a.entity: a.score for a in Predictor(case[0]).predict("e0", "r0", "?", 1 + case[1], top=99)}
    unseen = scores.keys() - {name for s, _, o, t in FACTS if t == 1 for name in (s, o)}
    assert len(unseen) > 2
    assert {scores[name] for name in unseen} == {min(scores.values())} != set(scores.values())


def test_neither_ids_nor_names_change_a_forecasters_scores(forecast_run, tmp_path):
    rng = random.Random(0)
    facts = (
        FACTS
        + [(f"x{i}", "r0", "e1", 14) for i in range(150)]
        + [("e1", "r1", f"x{i}", i % 12 + 1) for i in range(150)]
    )
    names = sorted({name for s, _, o, _ in facts for name in (s, o)})
    renamed = dict(zip(names + RELATIONS, rng.sample(names, len(names)) + RELATIONS[::-1], strict=True))
    found = []
    for kind, name in (("plain", str), ("renamed", renamed.get)):
        shards = built(tmp_path / kind, [(*map(name, f[:3]), f[3]) for f in facts], 1, names)
        model = best_model(Run(forecast_run), shards)
        found.append(model.logits(next(shards.batches("test")))[:, [names.index(name(each)) for each in names]])
    torch.testing.assert_close(*found, rtol=0, atol=1e-4)


def test_new_names_are_scored_like_known_ones(forecast_run, tmp_path, caplog):
    story = [("A", "likes", "B", "2020-01-19"), ("A", "likes", "B", "2020-01-20"), ("A", "r0", "e3", "2020-01-02")]
    predictor = Predictor(forecast_run, add_facts=write_facts(tmp_path / "new.tsv", story))
    answers = predictor.predict("A", "likes", "?", "2020-01-21", top=99, explain=True, html=tmp_path / "page.html")
    assert "outside" not in caplog.text
    assert "Someone else" in (tmp_path / "page.html").read_text()
    assert ("A", "likes", "B") in {(e.subject, e.relation, e.object) for a in answers for e in a.evidence}

    run = Run(forecast_run)
    events = [(run.entities[s], run.relations[r], run.entities[o], t) for s, r, o, t in run.events().rows()]
    later = [(*names, run.manifest.time.label(t)) for *names, t in events] + story + [("A", "likes", "B", "2020-01-21")]
    shards = build(input=write_facts(tmp_path / "all.tsv", later), out=tmp_path / "out", task="forecast")
    model = best_model(Run(forecast_run), shards)
    asked = next(shards.select("test", np.array([shards.manifest.rows("test") - 2])))
    scores = model.scores(asked, None, model.temperature)
    expected = dict(zip(shards.entities, scores.probability(scores.logits)[0].tolist(), strict=True))
    assert {answer.entity: answer.score for answer in answers} == pytest.approx(expected, abs=1e-5)
    shares = [expected[shards.entities[entity]] for entity in asked.candidates.entity]
    assert sum(shares) + answers[0].someone_else == pytest.approx(1)
    assert sum(expected.values()) <= 1


def test_the_command_shows_someone_else_and_warns_of_a_long_gap(forecast_run, fast_run):
    assert "(someone else)" in invoke(stoke_predict, *shlex.split(example_question(Run(forecast_run)))[1:]).stdout
    far = ("e1", "r0", "?", "2020-01-22", "--json")
    shown = invoke(stoke_predict, "--run", forecast_run, *far)
    assert "--horizon" in shown.stderr
    assert 0 < json.loads(shown.stdout)[0]["someone_else"] < 1
    assert "--task forecast" in invoke(stoke_predict, "--run", fast_run, *far).stderr
    with pytest.raises(StokeError, match="holds no vectors"):
        export_vectors(forecast_run)


@pytest.mark.parametrize("horizon", [1, 4, 99])
@pytest.mark.slow
def test_baselines_and_new_rows_equal_plain_counts(tmp_path, monkeypatch, horizon):
    monkeypatch.setattr("stoke_train.evaluation.baselines.by_latest._SPELLS_AT_ONCE", 70)
    monkeypatch.setattr("stoke_train.evaluation.baselines.forecast._FACTS_AT_ONCE", 100)
    late = [("late", "r0", "e1", 16), ("e1", "r2", "late", 17), ("late", "r0", "e1", 19), ("late", "r0", "e1", 19)]
    shards = built(tmp_path, FACTS + late, horizon, [*ENTITIES, "late", "unused"])
    facts, evaluator = shards.facts().tolist(), Evaluator(shards, "test")
    evaluator.add(np.zeros((shards.manifest.rows("test"), 32)))
    ranks, new, baselines = defaultdict(list), 0, evaluator.result().baselines()
    for s, r, o, t, others in (
        rows(shards, "test").select("subject", "relation", "answer", "time", "other_answers").rows()
    ):
        known = seen_by(facts, 3, t, horizon)
        new += not any((fact[0], fact[2]) == (s, o) for fact in known)
        for name, scores in plain_baselines(known, (s, r, t), 32, 3, baselines).items():
            candidates = [score for c, score in enumerate(scores) if c not in others]
            ranks[name].append(sum(score > scores[o] for score in candidates) + (1 + candidates.count(scores[o])) / 2)
    assert len(ranks) == 4
    for name, found in ranks.items():
        assert baselines[name].items() >= metrics(np.array(found)).items(), name
    groups = evaluator.result().breakdown()
    assert (groups["answer_new_to_subject"]["yes"]["queries"], groups["entity_new_since_train"]["yes"]["queries"]) == (
        new,
        8,
    )


@pytest.mark.slow
def test_the_calibration_error_is_that_of_the_predictors_top_answers(case):
    run, predictor, bins = Run(case[0]), Predictor(case[0]), defaultdict(float)
    for s, r, o, t in named_facts(run, "valid"):
        for question in ((s, r, "?", t), ("?", r, o, t)):
            (top,) = predictor.predict(*question, top=1)
            bins[int(10 * top.score)] += top.score - top.known
    valid = results(run.folder)["valid"]
    assert valid["calibration_error"] == pytest.approx(sum(map(abs, bins.values())) / valid["queries"], abs=1e-3)
    assert evaluated(run.folder, "valid") == valid
    assert all(isinstance(value, int | float) for value in evaluate(run.folder, "valid").metrics().values())


def test_the_temperature_is_the_one_that_makes_stated_chances_true():
    stated = 0.5 ** TEMPERATURES[None].repeat(4, 0)
    top = TopAnswers(np.array([1.0, 0, 0, 0]), stated)
    assert (top.fitted_temperature(), top.error(2), top.error(1)) == (2, 0, 0.25)


@pytest.mark.slow
def test_fast_beats_recency_on_the_demo_and_is_the_default(tmp_path):
    shards = build(dataset="demo", task="forecast", out=tmp_path / "demo", budget=4)
    valid = results(train(shards.folder, tmp_path / "run", epochs=1, members=1, test=False))["valid"]
    assert valid["mrr"] > valid["baselines"]["recency"]["mrr"] + 0.05


def test_a_model_for_the_other_task_is_refused(forecast_shards, wide_shards, tmp_path):
    for shards, options, message in [
        (forecast_shards, {"head": "copy"}, "cannot forecast"),
        (forecast_shards, {"layers": 2}, "takes no encoder"),
        (forecast_shards, {"names": True}, "needs the copy head"),
        (wide_shards, {"preset": "fast", "head": "forecast"}, "--task forecast"),
    ]:
        with pytest.raises(StokeError, match=message):
            train(shards.folder, tmp_path, **options)


@pytest.mark.parametrize("horizon", [1, 50])
def test_three_facts_are_enough_even_where_no_query_has_a_candidate(tmp_path, horizon):
    source = write_facts(tmp_path / "f.tsv", [("a", "r", "b", day) for day in (1, 2, 3)])
    run = train(
        build(input=source, out=tmp_path / "out", task="forecast", horizon=horizon).folder, tmp_path / "run", epochs=2
    )
    answers = Predictor(run).predict("a", "r", "?", 4, explain=True)
    assert sum(answer.score for answer in answers) <= 1
    assert (answers[0].someone_else == 1) == (horizon == 50)


def test_a_new_name_that_looks_like_a_known_one_gets_a_warning(forecast_run, tmp_path, caplog):
    Predictor(forecast_run, add_facts=write_facts(tmp_path / "a.tsv", [("e1", "r0", "someone", "2020-01-21")]))
    assert "differ from another" not in caplog.text
    Predictor(forecast_run, add_facts=write_facts(tmp_path / "b.tsv", [("E1", "r0", "e2", "2020-01-21")]))
    assert "such as 'E1' and 'e1'" in caplog.text


def test_a_baselines_setting_is_chosen_on_valid(tmp_path):
    """Each message is answered in valid. In test each is repeated instead, and that decides nothing."""
    first = [(f"e{i}", "r0", f"e{i + 10}", 12) for i in range(10)]
    answers, repeats = [(o, r, s, 13) for s, r, o, _ in first], [(s, r, o, 15) for s, r, o, _ in first]
    for kind, valid, either in (("answers", answers, True), ("repeats", [(*f[:3], 13) for f in first], False)):
        shards = built(tmp_path / kind, first + valid + repeats, 1)
        found = evaluate(shards=shards.folder, zero_shot=True).baselines()["last_contact"]
        assert (found["either_direction"], found["mrr"]) == (either, 1)


def test_the_commands_say_when_a_baseline_is_no_worse(tmp_path, caplog):
    """Everyone keeps one partner, so no model can beat the baselines."""
    source = write_facts(tmp_path / "f.tsv", [(f"a{i}", "r", f"b{i}", day) for i in range(4) for day in range(20)])
    shards = build(input=source, out=tmp_path / "shards", task="forecast")
    trained = invoke(stoke_train, "--shards", shards.folder, "--out", tmp_path / "run", "--max-steps=1")
    for result in (trained, invoke(stoke_eval, "--run", tmp_path / "run")):
        assert "On test the model does not beat recency" in result.stderr
    warn_unless_ahead({"valid": {"mrr": 0.5, "baselines": {"recency": {"mrr": 0.49}}}})
    assert "MRR 0.5000" not in caplog.text


def test_a_question_of_a_file_says_when_the_order_within_a_step_is_lost(tmp_path):
    file = write_facts(tmp_path / "f.tsv", [("a", "r", "b", f"2020-01-01 10:00:{second}") for second in (11, 12)])
    question = ["--facts", file, "a", "r", "?", "2020-01-02"]
    assert "--granularity second keeps the order" in invoke(stoke_predict, *question).stderr
    assert "keeps the order" not in invoke(stoke_predict, *question, "--granularity=second").stderr
