"""`stoke-eval --scores`: other systems' answers, by our evaluator."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, compare, evaluate, evaluate_scores
from tests.support import invoke, named_facts, random_stream, write_facts

QUESTION = ["subject", "relation", "object", "time"]


def questions(shards, split="test"):
    """Each row's question and its answer."""
    pairs = [(((s, r, "?", t), o), (("?", r, o, t), s)) for s, r, o, t in named_facts(shards, split)]
    return [row for pair in pairs for row in pair]


def as_table(lists):
    rows = [(*question, name, float(score)) for question, scores in lists.items() for name, score in scores.items()]
    return pl.DataFrame(rows, [*QUESTION, "entity", "score"], orient="row").sample(fraction=1, shuffle=True, seed=0)


def plain_rank(shards, question, answer, scores, filter, candidates):
    subject, relation, target, time = question
    true = {
        o if target == "?" else s
        for s, r, o, t in named_facts(shards)
        if r == relation and (s == subject or o == target) and (t == time or filter == "static")
    }
    rivals = (candidates | (scores.keys() - set(shards.entities))) - {answer} - (set() if filter == "raw" else true)
    standing = {name: (name in scores, scores.get(name, 0)) for name in (answer, *rivals)}
    return 1 + sum((standing[name] > standing[answer]) + (standing[name] == standing[answer]) / 2 for name in rivals)


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from(["time", "static", "raw", "tgb"]), st.integers(1, 34))
def test_ranks_are_those_of_a_plain_count(forecast_shards, seed, kind, longest):
    rng, shards = np.random.default_rng(seed), forecast_shards
    names = [*shards.entities, "Atlantis", "e1 ?", "Mu", "=1+1"]
    rows = questions(shards)[:: 2 if kind == "tgb" else 1]
    lists = {
        question: {
            str(name): rng.choice([-np.inf, 0, 1, 2]) for name in rng.permutation(names)[: rng.integers(longest) + 1]
        }
        for question, _ in rows
    }
    candidates = {fact[2] for fact in named_facts(shards)} if kind == "tgb" else set(shards.entities)
    ranking = evaluate_scores(as_table(lists), shards, **{"protocol" if kind == "tgb" else "filter": kind})
    assert ranking.ranks.tolist() == [plain_rank(shards, *row, lists[row[0]], kind, candidates) for row in rows]


@pytest.mark.parametrize("name", ["answers.csv", "answers.parquet", "answers.xlsx"])
def test_our_own_answers_get_the_runs_ranks(fast_run, wide_shards, tmp_path, name):
    asked = pl.DataFrame([question for question, _ in questions(wide_shards)][::-1], QUESTION, orient="row")
    Predictor(fast_run, context="train").predict_file(asked, tmp_path / name, top=99)
    ranks = tmp_path / "ranks.parquet"
    printed = invoke(
        stoke_eval,
        "--shards",
        wide_shards.folder,
        "--scores",
        tmp_path / name,
        "--ranks",
        ranks,
        "--json",
        "--breakdown",
    )
    figures, of_run = json.loads(printed.stdout), evaluate(fast_run)
    assert (figures["baselines"], figures["breakdown"]) == (of_run.baselines(), of_run.breakdown())
    assert compare([fast_run, ranks])["mrr_diff"][1] == 0 and "Warning" not in printed.stderr.replace(
        "Warning: On test", ""
    )


def test_answers_that_saw_the_test_facts_get_a_warning(fast_run, wide_shards, tmp_path, caplog):
    asked = pl.DataFrame([question for question, _ in questions(wide_shards)], QUESTION, orient="row")
    Predictor(fast_run).predict_file(asked, tmp_path / "answers.csv")
    evaluate_scores(tmp_path / "answers.csv", wide_shards)
    assert "--context train" in caplog.text


def test_a_subset_says_so_and_compares_on_its_queries(fast_run, wide_shards, tmp_path, caplog):
    (first, answer), (second, _) = questions(wide_shards)[:2]
    lists = {first: {"Atlantis": 2, answer: 1}, second: {"": 0}, ("e1", "r0", "?", "2031-01-01"): {"e2": 1}}
    lists[("Mu", "r0", "?", "2020-01-01")] = {"e2": 1}
    ranking = evaluate_scores(as_table(lists), wide_shards, filter="raw")
    assert ranking.ranks[:2].tolist() == [2, (1 + len(wide_shards.entities)) / 2]
    assert ranking.metrics()["sampled_from"] == wide_shards.manifest.rows("test")
    for words in ("of that subset", "'Atlantis'", "1 question that test does not ask", "no entity 'Mu'"):
        assert words in caplog.text
    ranking.write(tmp_path / "ranks.parquet")
    assert compare([fast_run, tmp_path / "ranks.parquet"], filter="raw")["mrr"][1] == ranking.metrics()["mrr"]


def test_two_sided_names_need_no_side(tmp_path):
    source = write_facts(tmp_path / "log.tsv", random_stream(200))
    shards = build(input=source, out=tmp_path / "shards", two_sided=True, time_format="number")
    lists = {}
    for question, answer in questions(shards):
        lists.setdefault(tuple(word.split()[-1] for word in question), {})[answer.split()[-1]] = 1
    assert evaluate_scores(as_table(lists), shards).metrics()["mrr"] == 1


def test_mistakes_get_a_message(wide_shards, fast_run, tmp_path):
    (question, answer), *_ = questions(wide_shards)
    row, header, file = ",".join([*question, answer]), ",".join(QUESTION) + ",entity,score\n", tmp_path / "scores.csv"
    for content, message in (
        (header + row + ",high", "line 2: the score 'high' is not a number"),
        (header + row + ",NaN", "line 2: the score 'NaN'"),
        (f"{header}{row},1\n{row},1,5", "line 3: 7 fields"),
        (header.replace("score", "logit") + row + ",1", "header 'score'"),
        (header, "has no scores"),
        (header + "e1,r0,?,2031-01-01,e2,1", "Check --split"),
        (header + "e1,?,e2,2020-01-01,r0,1", "line 2: it does not ask for a subject or an object"),
    ):
        file.write_text(content)
        with pytest.raises(StokeError, match=message):
            evaluate_scores(file, wide_shards)
    assert "Give --shards" in invoke(stoke_eval, "--scores", file, code=1).stderr
    assert "does not go with" in invoke(stoke_eval, "--scores", file, "--run", fast_run, code=2).stderr
    as_table({question: {answer: 1}}).write_parquet(file := tmp_path / "scores.parquet")
    with pytest.raises(StokeError, match="would replace"):
        evaluate_scores(file, wide_shards).write(file)
