import csv
import io
import json
import shlex
import shutil
from datetime import date
from functools import partial
from html.parser import HTMLParser
from itertools import product

import numpy as np
import polars as pl
import pytest

from stoke_apps.cli.predict import main as stoke_predict
from stoke_apps.prediction.context import Context
from stoke_common.facts import Facts
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_train import Predictor, evaluate, train
from stoke_train.cli.text import example_question
from stoke_train.loading import best_model
from stoke_train.runs.folder import Run
from stoke_train.runtime.hardware import Hardware
from tests.support import TINY, TINY_FAST, as_queries, edit_json, invoke, named_facts, python, random_facts, write_facts


def scores(predictor, *question):
    return {answer.entity: answer.score for answer in predictor.predict(*question, top=1000)}


def test_context_train_gives_the_evaluators_scores(any_run):
    run, predictor = Run(any_run), Predictor(any_run, context="train")
    model = best_model(run).place(Hardware.choose("cpu", "float32"), [Facts.from_array(run.facts("train"))])
    logits = model.logits(next(run.shards().batches("test", 16))) / run.results()["test"]["temperature"]
    expected = iter(logits.log_softmax(1).numpy())
    for s, r, o, t in named_facts(run, "test")[:8]:
        for question in ((s, r, "?", t), ("?", r, o, t)):
            answers = predictor.predict(*question, top=1000, hide_known=True)
            of_evaluator = next(expected)[[run.entities.index(answer.entity) for answer in answers]]
            np.testing.assert_allclose(np.log([answer.score for answer in answers]), of_evaluator, atol=1e-4)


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
    assert "is outside" not in caplog.text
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
        without = (
            Context(
                run, best_model(run), Facts.from_array(run.facts())[np.array(kept)], Hardware.choose("cpu", "float32")
            )
            .scores(as_queries([(0, 1, 0, 8)]))
            .logits
        )
        assert answer.score - without.softmax(1)[0, run.entities.index(answer.entity)].item() == pytest.approx(
            e.drop, abs=1e-6
        )


def test_the_command_and_files_of_queries(fast_run, tmp_path):
    shown = json.loads(
        invoke(stoke_predict, "--run", fast_run, "?", "r0", "e3", "2020-01-05", "--top=3", "--json").stdout
    )
    assert [list(answer) for answer in shown] == [["entity", "score", "known", "model", "warnings", "chance"]] * 3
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


def tiny_run(folder, facts, **build_options):
    with (folder / "f.csv").open("w", newline="") as file:
        csv.writer(file).writerows(facts)
    shards = build(input=folder / "f.csv", out=folder / "shards", strategy="wide", split="100/0/0", **build_options)
    return train(shards.folder, folder / "run", max_steps=1, **TINY_FAST)


def follow(line):
    """Run the stoke-predict command that a line of advice ends with."""
    return invoke(stoke_predict, *shlex.split(line[line.index("stoke-predict") :])[1:])


@pytest.mark.parametrize(("name", "typed"), [("?", r"\?"), ("two\nlines", r"two\nlines"), ("a\nb", "a\nb")])
def test_any_name_can_be_asked_about(tmp_path, name, typed):
    run = tiny_run(tmp_path, [(name, "r\nr", "x", "2020-01-01"), ("y", "r\nr", "z", "2020-01-02")])
    for question in ((typed, r"r\nr", "?", "2020-01-01"), ("?", "r\nr", "x", "2020-01-01")):
        assert {a.entity for a in Predictor(run).predict(*question) if a.known} == {"x" if question[2] == "?" else name}
    assert "x  [known]" in follow(example_question(Run(run))).stdout


@pytest.mark.parametrize(
    ("form", "times"), [("%Y-%d-%m", ["2020-03-02", "2020-25-02"]), ("%Y%d%m", ["20200302", "20202502"])]
)
def test_the_datasets_own_time_format_comes_first(tmp_path, form, times):
    run = tiny_run(tmp_path, [("a", "r", "b", times[0]), ("a", "r", "c", times[1])], time_format=form)
    for time in (times[0], date(2020, 2, 3)):
        assert [a.entity for a in Predictor(run).predict("a", "r", "?", time) if a.known] == ["b"]
    asked = write_facts(tmp_path / "q.tsv", [("a", "r", "?", times[0])])
    assert set(Predictor(run).predict_file(asked)["time"]) == {"2020-02-03"}
    assert "b  [known]" in follow(example_question(Run(run))).stdout
    assert "c  [known]" in invoke(stoke_predict, "--run", run, "a", "r", "?", "2020-02-25").stdout


def test_no_cell_is_a_formula_whichever_separator_a_spreadsheet_splits_on(tmp_path):
    names = ["a;=3+3", 'b;"@x;', "c\t+1", "d\n-2+3", "=1,=2", "plain; text", "e; =1"]
    run = tiny_run(tmp_path, [("s", "r", name, "2020-01-01") for name in names])
    asked = write_facts(tmp_path / "q.tsv", [("s", "r", "?", "2020-01-01")])
    assert set(Predictor(run).predict_file(asked, tmp_path / "a.csv")["entity"]) == {"s", *names}
    for text in ((tmp_path / "a.csv").read_text(), invoke(stoke_predict, "--run", run, "--queries", asked).stdout):
        for separator in ",;\t":
            cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
            assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in cells)
    assert {"plain; text", "a;'=3+3"} < set(pl.read_csv(tmp_path / "a.csv")["entity"])


def test_no_output_replaces_an_input_or_a_part_of_a_run(fast_run, tmp_path):
    run, shards = shutil.copytree(fast_run, tmp_path / "run"), Run(fast_run).shards().folder
    asked = write_facts(tmp_path / "q.csv", [("e1", "r0", "?", "2020-01-05")])
    added = write_facts(tmp_path / "more.csv", [("e1", "r0", "e2", "2020-01-05")])
    (tmp_path / "link").symlink_to(tmp_path)
    predictor, ranking = Predictor(run, add_facts=added), evaluate(fast_run, eval_limit=2)
    writers = [
        lambda out: predictor.predict("e1", "r0", "?", "2020-01-05", html=out),
        partial(predictor.predict_file, asked),
    ]
    ours = [run / "facts.parquet", run / "model.safetensors", shards / "test/part-00000.parquet"]
    cases = [*product(writers, [added, *ours]), *product([ranking.write], ours), (writers[1], tmp_path / "link/q.csv")]
    for write, out in cases:
        before = out.read_bytes()
        with pytest.raises(StokeError, match="would replace"):
            write(out)
        assert out.read_bytes() == before


def test_a_huge_top_is_answered_or_refused_at_once(fast_run, tmp_path, monkeypatch):
    asked = write_facts(tmp_path / "q.tsv", [("e1", "r0", "?", "2020-01-05")] * 400)
    shown = json.loads(invoke(stoke_predict, "--run", fast_run, "--queries", asked, "--top=1000000", "--json").stdout)
    assert [(row["query"], row["rank"]) for row in shown] == list(product(range(1, 401), range(1, 31)))
    monkeypatch.setattr("stoke_common.resources.free_memory", lambda: 1_000_000)
    with pytest.raises(StokeError, match=r"12,000 answers: that needs .* Lower --top"):
        Predictor(fast_run).predict_file(asked, top=np.int64(10**6))


def test_an_unknown_strategy_is_refused(small_run, tmp_path):
    run = shutil.copytree(small_run, tmp_path / "run")
    edit_json(run / "dataset.json", lambda manifest: manifest["tree"].update(strategy="deep"))
    with pytest.raises(StokeError, match=r"cannot build 'deep' trees.*Upgrade"):
        Predictor(run)


def test_the_next_command_keeps_the_context(fast_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_facts(tmp_path / "more facts.csv", [("05/01/2020", "e1", "r0", "e29")])
    flags = [
        "--add-facts",
        "more facts.csv",
        "--columns=2,3,4,1",
        "--time-format=%d/%m/%Y",
        "--context=train",
        "--top=30",
    ]
    first = invoke(stoke_predict, "--run", "absent", "--run", fast_run, *flags, "e1", "r0", "?", "2020-01-05")
    assert "--run is given 2 times" in first.stderr
    assert "e29  [known]" in first.stdout == follow(first.stderr.splitlines()[-1]).stdout


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
@pytest.mark.slow
def test_a_full_disk_gets_a_message_and_keeps_the_old_file(fast_run, tmp_path, name):
    asked, out = write_facts(tmp_path / "q.tsv", [("e1", "r0", "?", "2020-01-05")] * 9), tmp_path / name
    out.write_text("old")
    code = (
        "import resource, stoke_apps.cli.predict as c; resource.setrlimit(resource.RLIMIT_FSIZE, (900, 900)); c.main()"
    )
    result = python(code, "--run", fast_run, "--queries", asked, "--out", out)
    assert result.stderr.splitlines()[-1].startswith(f"Error: Cannot write {out}: File too large")
    assert (out.read_text(), {path.name for path in tmp_path.iterdir()}) == ("old", {name, "q.tsv"})
