"""Gaps with no run; facts that are known already; and questions about the time."""

import json
import logging
import os

import numpy as np
import polars as pl
import pytest

from stoke_apps.cli.audit import main as stoke_audit
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_apps.cli.predict import main as stoke_predict
from stoke_apps.prediction import fit_cache, gap_filler
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, audit, evaluate_questions, export_model, train
from stoke_train.runs.folder import Run
from tests.support import TINY_FAST, invoke, named_facts, random_facts, write_facts, write_splits

# A visit is hosted on the same day. Recency cannot tell that from the thanks that go to someone else on that day.
_RNG = np.random.default_rng(0)
VISITS = [
    fact
    for day, (a, b, c) in enumerate(_RNG.permutation(30)[:3] for _ in range(150))
    for fact in [(f"p{a}", "visits", f"p{b}", day), (f"p{b}", "hosts", f"p{a}", day)]
    + [(f"p{a}", thanks, f"p{c}", day) for thanks in ("thanks", "praises")]
]
GAP = VISITS[200]
FEW = [("Ann", "calls", "Bo", 1), ("Ann", "calls", "Cy", 4), ("Ann", "pays", "Di", 3), ("Cy", "calls", "Di", 9)]


@pytest.fixture(autouse=True)
def short_fits(monkeypatch, caplog):
    monkeypatch.setattr(gap_filler, "_STEPS", 30)
    caplog.set_level(logging.INFO, "stoke")


@pytest.fixture
def visits(tmp_path):
    return write_facts(tmp_path / "visits.tsv", [fact for fact in VISITS if fact != GAP])


@pytest.fixture(scope="module")
def visits_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("visits")
    source = write_facts(folder / "in.tsv", VISITS)
    shards = build(input=source, out=folder / "shards", strategy="wide", budget=12, seed=1)
    return train(shards.folder, folder / "run", **TINY_FAST | {"epochs": 3, "members": 1})


def scores(answers):
    return {answer.entity: answer.score for answer in answers}


def test_a_date_inside_the_data_is_filled_from_all_of_it(visits, caplog):
    s, r, o, t = GAP
    predictor = Predictor(facts=visits)
    assert predictor.predict(s, r, "?", t)[0].entity == o and "So the model fills the gaps" in caplog.text
    assert predictor.predict(s, r, o, "?", hide_known=True)[0].entity == str(t)
    assert predictor.predict(s, "?", o, t)[0].entity == r
    assert predictor.predict(s, r, "?", 149)[0].someone_else is None
    assert predictor.predict(s, r, "?", 150)[0].someone_else > 0
    assert Predictor(facts=visits, task="forecast").predict(s, r, "?", t)[0].someone_else > 0
    mixed = pl.DataFrame([(s, r, "?", "150"), (s, r, "?", str(t)), (s, r, o, "?")], orient="row")
    assert predictor.predict_file(mixed, top=1, hide_known=True)["entity"].to_list()[1:] == [o, str(t)]


def test_the_fit_is_kept_for_the_same_facts_alone(visits, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("STOKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(gap_filler, "_STEPS", 12)

    def ask(facts):
        caplog.clear()
        return Predictor(facts=facts).predict(*GAP[:2], "?", GAP[3]), "Fitting" in caplog.text

    first, was_fitted = ask(visits)
    (kept,) = (tmp_path / "cache/fits").iterdir()
    assert was_fitted and (os.name == "nt" or kept.parent.stat().st_mode & 0o077 == 0)
    assert ask(write_facts(tmp_path / "same.tsv", [fact for fact in VISITS[::-1] if fact != GAP])) == (first, False)
    kept.write_bytes(kept.read_bytes()[:-9] + b"scribbled")
    assert ask(visits) == (first, True)
    monkeypatch.setattr(fit_cache, "_KEPT", 1)
    assert ask(write_facts(tmp_path / "fewer.tsv", VISITS[2:]))[1] and not kept.exists()
    monkeypatch.setenv("STOKE_CACHE", str(visits))
    assert ask(visits) == (first, True) and "cannot be kept" in caplog.text


def test_a_tiny_file_gets_the_recency_rule(tmp_path, caplog):
    predictor = Predictor(facts=write_facts(tmp_path / "few.tsv", FEW))
    found = predictor.predict("Ann", "calls", "?", 3, explain=True, html=tmp_path / "page.html")
    weights = {"Cy": 1 / 2, "Bo": 1 / 3, "Di": 1 / 10, "Ann": 0}
    assert list(scores(found)) == list(weights) and "too few facts" in caplog.text
    assert scores(found) == pytest.approx({name: w / sum(weights.values()) for name, w in weights.items()}, abs=0.01)
    assert found[0].evidence[0].time == "4" and "the recency rule" in (tmp_path / "page.html").read_text()


def test_the_rule_is_used_where_it_beats_the_fit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(gap_filler, "_STEPS", 1)
    facts = [(f"p{i}", "meets", f"q{(7 * i + day // 5) % 20}", day) for i in range(20) for day in range(30)]
    answers = Predictor(facts=write_facts(tmp_path / "in.tsv", facts)).predict("p0", "meets", "?", 12)
    assert "So the rule fills" in caplog.text and (answers[0].entity, answers[0].known) == ("q2", True)


def test_the_first_day_has_its_facts(tmp_path, caplog):
    few = write_facts(tmp_path / "few.tsv", FEW)
    Predictor(facts=few).predict("Ann", "calls", "?", 1)
    assert "no facts" not in caplog.text
    Predictor(facts=few, task="forecast").predict("Ann", "calls", "?", 1)
    assert "it has none before then" in caplog.text


def test_an_audit_needs_no_run(tmp_path):
    wrong = ("p1", "visits", "p2", 70)
    events = write_facts(tmp_path / "events.tsv", [*VISITS, wrong])
    printed = invoke(stoke_audit, events, "--json", "--top", 999)
    visits = [row for row in json.loads(printed.stdout) if row["relation"] == "visits"]
    assert tuple(visits[0].values())[:4] == ("p1", "visits", "p2", "70") and f"--facts {events}" in printed.stderr
    assert audit(events).equals(audit(facts=events)) and len(audit(events)) == len(VISITS) + 1
    incoming = write_facts(tmp_path / "incoming.tsv", [GAP, ("p1", "visits", "p2", 20)])
    assert audit(events=events, facts=incoming)["time"].to_list() == ["20", str(GAP[3])]


def test_a_known_fact_is_scored_and_explained_as_if_it_were_missing(any_run, tmp_path):
    facts, model = sorted(set(random_facts(501))), export_model(any_run, tmp_path / "model")
    everything, compared = Predictor(any_run), 0
    for fact in (*facts[40::200], next(fact for fact in facts if fact[0] == fact[2])):
        s, r, o, t = fact
        without = Predictor(
            model, facts=write_facts(tmp_path / "less.tsv", [other for other in facts if other != fact])
        )
        for question, name in (((s, r, "?", t), o), (("?", r, o, t), s)):
            (known,), (missing,) = (
                own.predict(*question, candidates=[name], explain=True) for own in (everything, without)
            )
            assert known.known and not missing.known and known.score == pytest.approx(missing.score, rel=1e-3)
            drops = [
                {(e.subject, e.relation, e.object, e.time): e.drop for e in own.evidence} for own in (known, missing)
            ]
            shared = drops[0].keys() & drops[1].keys()
            compared += len(shared)
            assert fact not in drops[0]
            assert [drops[0][key] for key in shared] == pytest.approx([drops[1][key] for key in shared], abs=1e-5)
    assert compared > 5


def test_a_known_fact_ranks_high_and_is_likeliest_where_it_is_recorded(visits_run):
    predictor = Predictor(visits_run)
    for s, r, o, t in VISITS[200:240:4]:
        for question, name in (((s, r, "?", t), o), ((s, "?", o, t), r)):
            best = predictor.predict(*question)[0]
            assert (best.entity, best.known) == (name, True)
        best = predictor.predict(s, r, o, "?")[0]
        assert best.known and (s, r, o, int(best.entity)) in VISITS
        (found,) = predictor.predict(s, r, "?", f"{t - 5}..{t + 5}", candidates=[o])
        assert (s, r, o, int(found.likeliest_time)) in VISITS


def test_the_time_can_be_asked_for(visits_run, forecast_run, tmp_path):
    s, r, o, t = next(fact for fact in named_facts(Run(visits_run), "test") if fact[1] == "visits")
    answers = Predictor(visits_run, context="train").predict(s, r, o, "?", top=999)
    unrecorded = [answer for answer in answers if not answer.known]
    assert answers[0].known and answers[-len(unrecorded) :] == unrecorded
    assert unrecorded[0].entity == t and len(answers) == 150 and sum(scores(answers).values()) == pytest.approx(1)
    assert (
        f"without {t}  {o} | hosts | {s}"
        in invoke(
            stoke_predict, "--run", visits_run, s, r, o, "?", "--explain", "--context=train", "--hide-known"
        ).stdout
    )
    (tmp_path / "asked.csv").write_text(f"subject,relation,object,time\n{s},{r},{o},?\n")
    assert Predictor(visits_run).predict_file(tmp_path / "asked.csv", top=150).filter("known", entity=t).height == 1
    for arguments, message in (
        ([visits_run, s, r, "?", "?"], "exactly one of"),
        ([visits_run, s, r, o, "?", "--candidate", s], "Candidates are names"),
        ([forecast_run, "e1", "r0", "e2", "?"], "needs a model that fills gaps"),
    ):
        assert message in invoke(stoke_predict, "--run", *arguments, code=1).stderr


@pytest.mark.parametrize("columns", [None, "1,2,3,4"])
@pytest.mark.parametrize("second", ["?", "7"])
def test_a_first_row_that_asks_for_the_time_is_no_header(visits_run, tmp_path, columns, second):
    questions = [("p1", "visits", "p2", "?"), ("p1", "visits", "p3" if second == "?" else "?", second)]
    answers = Predictor(visits_run, columns=columns).predict_file(write_facts(tmp_path / "q.tsv", questions), top=1)
    assert answers.select("subject", "relation", "object", "time").rows() == questions


@pytest.mark.parametrize("ask", ["relation", "time"])
def test_eval_ranks_what_predict_answers(visits_run, tmp_path, ask):
    ranking, opened = evaluate_questions(visits_run, ask=ask, eval_limit=None), Run(visits_run)
    predictor, place, everything = (
        Predictor(visits_run, context="train"),
        {"relation": 1, "time": 3}[ask],
        set(named_facts(opened)),
    )
    for fact, rank in list(zip(named_facts(opened, "test"), ranking.ranks, strict=True))[:12]:
        answers = predictor.predict(*fact[:place], "?", *fact[place + 1 :], top=999)
        filled = [(*fact[:place], answer.entity, *fact[place + 1 :]) for answer in answers]
        assert [own for own in filled if own == fact or own not in everything].index(fact) + 1 == rank
    assert ranking.metrics()["mrr"] > ranking.baselines()["frequency"]["mrr"]
    arguments = ["--run", visits_run, "--ask", ask, "--eval-limit", 5, "--ranks", tmp_path / "ranks.parquet"]
    printed = json.loads(invoke(stoke_eval, *arguments, "--json").stdout)
    assert (printed["ask"], printed["queries"], printed["sampled_from"]) == (ask, 5, len(ranking.ranks))
    assert (1 / pl.read_parquet(tmp_path / "ranks.parquet")["rank"]).mean() == pytest.approx(printed["mrr"])
    assert "recency, untrained" in invoke(stoke_eval, *arguments).stdout


def test_the_rules_for_relations_and_times(tmp_path):
    train_facts = [("a", "x", "b", 0), ("a", "x", "b", 1), ("a", "y", "b", 5), ("a", "z", "c", 9), ("b", "z", "c", 9)]
    folder = write_splits(tmp_path / "in", train=train_facts, valid=[("a", "x", "b", 5)], test=[("a", "y", "b", 6)])
    run = train(build(input=folder, out=tmp_path / "shards").folder, tmp_path / "run", max_steps=1, **TINY_FAST)

    def ranks(**options):
        return {name: 1 / own["mrr"] for name, own in evaluate_questions(run, **options).baselines().items()}

    assert ranks(ask="relation") == {"recency": 1, "frequency": 2}
    assert ranks(ask="relation", filter="static")["frequency"] == 1
    # Steps 0 to 4 are nearer to the pair's facts than 6. Steps 0, 1 and 9 are busy, and 6 is level with five others.
    assert ranks(ask="time") == pytest.approx({"recency": 6, "frequency": 6.5, "tuned_recency": 5})
    with pytest.raises(StokeError, match="--ask"):
        evaluate_questions(run, ask="entity")
