import csv
import json
import shlex
import shutil
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, train
from stoke_train.cli.predict import main as stoke_predict
from stoke_train.cli.text import example_question
from stoke_train.context import Context
from stoke_train.hardware import Hardware
from stoke_train.run import Run
from stoke_train.scoring import Scorer
from tests.support import TINY, invoke, named_facts, random_facts, write_facts


def scores(predictor, *question):
    return {answer.entity: answer.score for answer in predictor.predict(*question, top=1000)}


def test_context_train_gives_the_evaluators_scores(any_run):
    run, predictor = Run(any_run), Predictor(any_run, context="train")
    scorer = Scorer(
        run.best_model(), run.settings, run.manifest, [run.facts("train")], Hardware.choose("cpu", "float32")
    )
    expected = iter(scorer.logits(next(run.shards().batches("test", 16))).log_softmax(1).numpy())
    for s, r, o, t in named_facts(run, "test")[:8]:
        for question in ((s, r, "?", t), ("?", r, o, t)):
            found = scores(predictor, *question)
            np.testing.assert_allclose(np.log([found[name] for name in run.entities]), next(expected), atol=1e-4)


def test_added_facts_count_as_known_ones_do(any_run, tmp_path):
    run = Run(any_run)
    added = write_facts(tmp_path / "new.tsv", named_facts(run, "valid") + named_facts(run, "test"))
    s, r, o, t = named_facts(run, "test")[0]
    everything, train_only = Predictor(any_run), Predictor(any_run, context="train")
    plus = Predictor(any_run, context="train", add_facts=added)
    assert scores(plus, s, r, "?", t) == scores(everything, s, r, "?", t) != scores(train_only, s, r, "?", t)
    known = {fact[2] for fact in named_facts(run) if (fact[0], fact[1], fact[3]) == (s, r, t)}
    assert o in known == {a.entity for a in everything.predict(s, r, "?", t, top=99) if a.known}
    assert {a.entity for a in everything.predict(s, r, "?", t, top=99, hide_known=True)} == set(run.entities) - known


def test_dates_outside_the_span(any_run, tmp_path, caplog):
    plain = Predictor(any_run)
    early = Predictor(any_run, add_facts=[write_facts(tmp_path / "new.tsv", [("e1", "r0", "e2", "2010-05-05")])])
    assert [a.entity for a in early.predict("e1", "r0", "?", "2010-05-05", top=99) if a.known] == ["e2"]
    assert "outside" not in caplog.text
    for when in ("1900-01-01", "2500-01-01"):
        assert sum(scores(plain, "e1", "r0", "?", when).values()) == pytest.approx(1)
        assert f"{when} is outside" in caplog.text


def test_evidence_is_the_fall_when_the_fact_is_really_gone(any_run):
    run = Run(any_run)
    answers = Predictor(any_run).predict("e0", "r1", "?", "2020-01-09", top=30, explain=True)
    answer = max(answers, key=lambda a: a.evidence[0].drop if a.evidence else 0)
    assert answer.evidence
    assert sorted(answer.evidence, key=lambda e: -e.drop) == list(answer.evidence)
    for e in answer.evidence:
        kept = [fact != (e.subject, e.relation, e.object, e.time) for fact in named_facts(run)]
        without = Context(run, run.facts()[kept], Hardware.choose("cpu", "float32")).logits(np.array([[0, 1, 0, 8]]))
        assert answer.score - without.softmax(1)[0, run.entities.index(answer.entity)].item() == pytest.approx(
            e.drop, abs=1e-6
        )


def test_the_command_and_files_of_queries(fast_run, tmp_path):
    shown = json.loads(
        invoke(stoke_predict, "--run", fast_run, "?", "r0", "e3", "2020-01-05", "--top=3", "--json").stdout
    )
    assert [list(answer) for answer in shown] == [["entity", "score", "known"]] * 3
    assert shown[0]["score"] >= shown[1]["score"] >= shown[2]["score"]
    queries = tmp_path / "q.csv"
    queries.write_text("date;head;relation;tail\n2020-01-06;e1;r1;\n2020-01-05;?;r0;e3\n")
    for name, read in (("a.csv", pl.read_csv), ("a.parquet", pl.read_parquet)):
        invoke(stoke_predict, "--run", fast_run, "--queries", queries, "--out", tmp_path / name, "--top=3")
        second = read(tmp_path / name).filter(query=2)
        assert second["entity"].to_list() == [answer["entity"] for answer in shown]
        assert second["score"].to_list() == pytest.approx([answer["score"] for answer in shown], abs=1e-5)
    assert (
        "would replace"
        in invoke(stoke_predict, "--run", fast_run, "--queries", queries, "--out", queries, code=1).stderr
    )


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (("E12", "r0", "?", "2020-01-05"), "no entity 'E12'. Closest: 'e12'"),
        (("e1", "r00", "?", "2020-01-05"), "no relation 'r00'. Closest: 'r0'"),
        (("e1", "r0", "e2", "2020-01-05"), "exactly one"),
        (("?", "r0", "?", "2020-01-05"), "exactly one"),
        (("e1", "r0", "?", "01/05/2020"), "never guessed"),
        (("e1", "r0", "?", "2020"), "does not name a day"),
        (("e1", "r0", "?", "7"), "does not name a day"),
    ],
)
def test_mistaken_questions(fast_run, question, message):
    with pytest.raises(StokeError, match=message):
        Predictor(fast_run).predict(*question)


def test_a_moved_run_without_shards_keeps_names_as_text(tmp_path):
    names = {"e0": "<script>alert(1)</script>", "e1": "=HYPERLINK(1)", "e2": "-\x1b[31m$(x)", "r0": "@<img src=x>"}
    facts = [[names.get(field, field) for field in fact] for fact in random_facts(200, entities=5, days=4)]
    shards = build(input=write_facts(tmp_path / "f.tsv", facts), out=tmp_path / "shards")
    run = train(shards.folder, tmp_path / "run", max_steps=2, **TINY).rename(tmp_path / "moved")
    shutil.rmtree(shards.folder)
    question = (names["e0"], names["r0"], "?", "2020-01-02")
    shown = invoke(stoke_predict, "--run", run, *question, "--explain", "--html", tmp_path / "page.html").stdout
    assert r"\x1b[31m" in shown
    assert "\x1b" not in example_question(Run(run))
    assert shlex.split(example_question(Run(run)))[-2] == "?"

    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.update([tag, *dict(attributes)]),
        text.append,
    )
    parser.feed((tmp_path / "page.html").read_text())
    assert not tags & {"script", "img", "link", "src", "href"}
    assert {names["e0"], names["r0"], "Layer 4", "[MASK]"} <= set(text)

    Predictor(run).predict_file(write_facts(tmp_path / "q.tsv", [question]), tmp_path / "a.csv")
    cells = {cell for row in csv.reader((tmp_path / "a.csv").read_text().splitlines()) for cell in row}
    assert "'=HYPERLINK(1)" in cells
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
