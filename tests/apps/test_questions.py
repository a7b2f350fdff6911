"""Questions for a relation, over a range and among candidates; and the warnings about doubtful ones."""

import json
from dataclasses import astuple

import polars as pl
import pytest

from stoke_apps.cli.predict import main as stoke_predict
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, train
from stoke_train.runs.folder import Run
from tests.support import TINY_FAST, invoke, named_facts, write_facts

DAYS = ("2020-01-04", "2020-01-05", "2020-01-06")


@pytest.fixture(params=["small_run", "fast_run", "forecast_run"])
def predictor(request):
    return Predictor(request.getfixturevalue(request.param))


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    """People edit files and thank people. One of them leaves early."""
    folder = tmp_path_factory.mktemp("office")
    facts = [(f"p{t % 4}", "edits", f"f{t % 3}", t) for t in range(300)] + [("gone", "edits", "f0", 1)]
    facts += [(f"p{t % 4}", "thanks", f"p{(t + 1) % 4}", t) for t in range(300)]
    shards = build(input=write_facts(folder / "in.tsv", facts), out=folder / "shards", strategy="wide", budget=8)
    return Predictor(train(shards.folder, folder / "run", **TINY_FAST))


def by_name(answers):
    return {answer.entity: answer.score for answer in answers}


def test_the_relation_can_be_asked_for(office):
    for target, relation in (("f1", "edits"), ("p2", "thanks")):
        answers = office.predict("p1", "?", target, 102)
        assert answers[0].entity == relation and answers[0].score > 0.7
        assert sum(by_name(answers).values()) == pytest.approx(1)
    (relation,) = office.predict("p1", "?", "f1", 102, top=1, explain=True)
    (target,) = office.predict("p1", "edits", "?", 102, candidates=["f1"], explain=True)
    assert in_proportion(relation) == in_proportion(target) != []
    assert [a.entity for a in office.predict("p1", "?", "f2", 101) if a.known] == ["edits"]
    assert [a.entity for a in office.predict("p1", "?", "f2", 101, hide_known=True)] == ["thanks"]


def test_a_forecast_of_the_relation_reads_nothing_later(forecast_run, tmp_path):
    later = write_facts(tmp_path / "later.tsv", [("e1", "r0", "e2", f"2020-01-{day}") for day in range(11, 21)])
    before, after = (Predictor(forecast_run, add_facts=added) for added in ((), later))
    assert by_name(before.predict("e1", "?", "e2", "2020-01-11")) == by_name(
        after.predict("e1", "?", "e2", "2020-01-11")
    )


@pytest.mark.parametrize("question", [("e1", "r0", "?"), ("?", "r1", "e2"), ("e1", "?", "e2")])
def test_a_range_is_the_mean_of_its_steps(predictor, question):
    steps = [predictor.predict(*question, day, top=99) for day in DAYS]
    answers = predictor.predict(*question, f"{DAYS[0]} .. {DAYS[-1]}", top=99)
    assert [answer.score for answer in answers] == sorted((answer.score for answer in answers), reverse=True)
    for answer in answers:
        each = [by_name(step)[answer.entity] for step in steps]
        assert answer.score == pytest.approx(sum(each) / 3, rel=1e-3)
        recorded = {
            day: a.score
            for day, step in zip(DAYS, steps, strict=True)
            for a in step
            if a.known and a.entity == answer.entity
        }
        among = recorded or dict(zip(DAYS, each, strict=True))
        assert among[answer.likeliest_time] == pytest.approx(max(among.values()), rel=1e-3)
        assert answer.known == bool(recorded)
    best = predictor.predict(*question, f"{DAYS[0]}..{DAYS[-1]}", top=1, explain=True)[0]
    alone = predictor.predict(*question, best.likeliest_time, candidates=[best.entity], explain=True)[0]
    assert in_proportion(best) == in_proportion(alone)


def test_candidates_narrow_the_answers_and_keep_their_scores(predictor, tmp_path):
    everyone, chosen = by_name(predictor.predict("e1", "r0", "?", DAYS[0], top=99)), ["e9", "e3", "e17", "e3"]
    found = by_name(predictor.predict("e1", "r0", "?", DAYS[0], candidates=chosen))
    assert found == {name: everyone[name] for name in chosen}
    assert list(found.values()) == sorted(found.values(), reverse=True)
    (tmp_path / "names.txt").write_bytes('\ufeffe9\r\n\r\n"e3"\r\n e17 '.encode())
    assert by_name(predictor.predict("e1", "r0", "?", DAYS[0], candidates=tmp_path / "names.txt")) == found
    assert list(by_name(predictor.predict("e1", "?", "e2", DAYS[0], candidates=["r2"]))) == ["r2"]


def test_a_file_may_mix_all_kinds_of_question(fast_run, tmp_path):
    questions = [("e1", "r0", "?", DAYS[0]), ("e1", "?", "e2", DAYS[1]), ("?", "r0", "e3", "..".join(DAYS[::2]))]
    predictor = Predictor(fast_run)
    frame = predictor.predict_file(write_facts(tmp_path / "q.tsv", questions), top=2)
    assert frame.select("subject", "relation", "object", "time").unique(maintain_order=True).rows() == questions
    expected = [(a.entity, a.likeliest_time) for question in questions for a in predictor.predict(*question, top=2)]
    assert frame.select("entity", "likeliest_time").rows() == expected
    assert "likeliest_time" not in predictor.predict_file(pl.DataFrame(questions[:2], orient="row")).columns


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["e1", "?", "?", DAYS[0]], "exactly one of"),
        (["e1", "r0", "?", f"{DAYS[1]}..{DAYS[0]}"], "ends before it starts"),
        (["e1", "r0", "?", f"{DAYS[0]}..2999-01-01"], "too long"),
        (["e1", "r0", "?", f"{DAYS[0]}.."], "The question"),
        (["e1", "r0", "?", DAYS[0], "--candidate", "e99x"], "knows no entity 'e99x'"),
        (["e1", "r0", "?", DAYS[0], "--candidates", "names.txt"], "names.txt, line 3"),
        (["e1", "r0", "?", DAYS[0], "--candidates", "empty.txt"], "no name to choose among"),
    ],
)
def test_mistakes_get_a_message(fast_run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "names.txt").write_text("e1\n\nnobody\n")
    (tmp_path / "empty.txt").touch()
    assert message in invoke(stoke_predict, "--run", fast_run, *arguments, code=1).stderr


def test_the_command_prints_ranges_and_relations(fast_run):
    s, r, o, t = named_facts(Run(fast_run), "train")[0]
    rows = json.loads(invoke(stoke_predict, "--run", fast_run, s, "?", o, t, "--json").stdout)
    assert r in {row["entity"] for row in rows if row["known"]} and "likeliest_time" not in rows[0]
    printed = invoke(stoke_predict, "--run", fast_run, s, r, "?", "..".join(DAYS[::2]), "--candidate", o).stdout
    assert printed.count("\n") == 1 and f"{o}  (likeliest at 2020-01-0" in printed


@pytest.mark.parametrize(
    ("question", "warning"),
    [
        (("p1", "edits", "?", 200), ""),
        (("?", "thanks", "p1", 200), ""),
        (("gone", "edits", "?", 3), ""),
        (("gone", "edits", "?", "0..200"), ""),
        (("f1", "edits", "?", 200), "f1 is never the subject of edits, and is its object in 100 facts"),
        (("?", "edits", "gone", 2), "gone is never the object of edits, and is its subject in 1 fact."),
        (("gone", "edits", "?", 200), "no facts of gone near 200: its nearest is at 1"),
        (("p1", "?", "gone", 200), "no facts of gone near 200"),
    ],
)
def test_doubtful_questions_get_a_warning(office, caplog, question, warning):
    office.predict(*question)
    assert warning in caplog.text if warning else not caplog.text


def test_a_file_gets_each_warning_once(office, caplog):
    office.predict_file(pl.DataFrame([(name, "edits", "?", "9") for name in ("p1", "f1", "f2")], orient="row"))
    assert caplog.text.count("reversed") == 1 and "Question 2 (and 1 more)" in caplog.text


def test_a_relation_named_with_a_question_mark_is_still_that_name(tmp_path):
    facts = [(f"e{t % 3}", "?", f"e{t % 5}", t) for t in range(40)]
    shards = build(input=write_facts(tmp_path / "in.tsv", facts), out=tmp_path / "shards", strategy="wide")
    predictor = Predictor(train(shards.folder, tmp_path / "run", max_steps=1, **TINY_FAST))
    assert len(predictor.predict("e1", "?", "?", 3)) == 5
    with pytest.raises(StokeError, match="exactly one"):
        predictor.predict("e1", "?", "e2", 3)


def in_proportion(answer):
    """Return its evidence, with each fall as a share of its score."""
    return [(*astuple(fact)[:4], round(fact.drop / answer.score, 4)) for fact in answer.evidence]
