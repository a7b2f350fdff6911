"""A predictor that is fed day after day, and asked from threads and forks."""

import json
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoke_apps.cli.audit import main as stoke_audit
from stoke_apps.cli.predict import main as stoke_predict
from stoke_common.time_axis import TimeAxis
from stoke_prep.shards import StokeError
from stoke_read.asking import _read_step
from stoke_read.vocabulary import Clock
from stoke_train import Predictor
from tests.support import invoke, python, random_facts, write_facts

HEADER = "subject,relation,object,time\n"
QUESTION = ("e1", "r0", "?", "2020-01-19")
BAD_ROWS = {
    "nobody,r0,?,2020-01-05": "knows no entity 'nobody'",
    "e1,greets,?,2020-01-05": "knows no relation 'greets'",
    "e1,r0,?,2020-02-31": "'2020-02-31' is not a date",
    "e1,r0,?,2020-01": "does not name a day",
    "e1,r0,?,": "has no time",
    "e1,r0": "2 fields",
    "e1,r0,?,2020-01-05,x": "5 fields",
    "?,r0,?,2020-01-05": "exactly one",
    "e1,r0,?,2020-01-09..2020-01-05": "ends before it starts",
    "e1,r0,?,2020-01-01..2920-01-01": "too long",
}


def test_each_bad_question_gets_its_cause_and_costs_the_others_nothing(fast_run, tmp_path):
    queries, out = tmp_path / "questions.csv", tmp_path / "answers.csv"
    queries.write_text(HEADER + "\n".join([",".join(QUESTION), *BAD_ROWS, "?,r1,e2,5 Jan 2020"]))
    printed = invoke(stoke_predict, "--run", fast_run, "--queries", queries, "--out", out, "--top=1", code=3)
    first, *bad, last = pl.read_csv(out).to_dicts()
    predictor = Predictor(fast_run)
    for row, question in ((first, QUESTION), (last, ("?", "r1", "e2", "2020-01-05"))):
        best = predictor.predict(*question)[0]
        assert (row["entity"], row["score"], row["error"]) == (best.entity, pytest.approx(best.score, abs=1e-6), None)
    for number, (row, cause) in enumerate(zip(bad, BAD_ROWS.values(), strict=True), 2):
        assert cause in row["error"] and (row["query"], row["entity"]) == (number, None)
        assert f"line {number + 1}: " in printed.stderr


def test_a_question_that_its_model_cannot_answer_is_a_bad_row(forecast_run):
    asked = pl.DataFrame([QUESTION, ("e1", "r0", "e2", "?")], orient="row")
    answered, refused = Predictor(forecast_run).predict_file(asked, top=1)["error"]
    assert answered is None and "fills gaps" in refused


def test_a_file_of_bad_questions_alone_replaces_nothing(fast_run, tmp_path):
    queries, out = tmp_path / "questions.csv", tmp_path / "answers.csv"
    queries.write_text(HEADER + "e1,r0,?,13/01/2020\ne2,r0,?,14/01/2020\n")
    printed = invoke(stoke_predict, "--run", fast_run, "--queries", queries, "--out", out, code=1)
    assert "--time-format '%d/%m/%Y'" in printed.stderr and not out.exists()


@pytest.mark.parametrize("run", ["fast_run", "forecast_run"])
@pytest.mark.parametrize("name", ["quiet.csv", "quiet.parquet", "quiet.jsonl"])
def test_a_file_without_rows_is_a_quiet_day(request, run, name, tmp_path):
    run, quiet = request.getfixturevalue(run), tmp_path / name
    quiet.write_text(HEADER if name.endswith(".csv") else "")
    if name.endswith(".parquet"):
        pl.DataFrame(schema=dict.fromkeys(HEADER.strip().split(","), pl.String)).write_parquet(quiet)
    predictor = Predictor(run, add_facts=quiet)
    assert predictor.predict(*QUESTION) == Predictor(run).predict(*QUESTION)
    nothing = predictor.predict_file(quiet, tmp_path / "answers.xlsx")
    assert (
        nothing.is_empty() and nothing.schema == predictor.predict_file(pl.DataFrame([QUESTION], orient="row")).schema
    )
    assert invoke(stoke_predict, "--run", run, "--queries", quiet, "--json").stdout == "[]\n"
    assert invoke(stoke_audit, "--run", run, "--facts", quiet, "--json").stdout == "[]\n"


def test_a_quiet_file_beside_others_changes_nothing(tmp_path):
    facts, quiet = write_facts(tmp_path / "facts.tsv", random_facts(50)), tmp_path / "quiet.csv"
    quiet.write_text(HEADER)
    assert Predictor(facts=[quiet, facts]).predict(*QUESTION) == Predictor(facts=facts).predict(*QUESTION)
    with pytest.raises(StokeError, match="has no facts"):
        Predictor(facts=quiet)


def test_facts_with_names_that_cannot_be_taken_are_named_and_the_others_used(any_run, tmp_path, caplog):
    usable = [("e1", "r0", "e7", f"2020-01-{day}") for day in (18, 20)]
    feed = [("e1", "greets", "Ann", "2020-01-19"), *usable, ("e2", "snubs", "e1", "2020-01-19")]
    predictor = Predictor(any_run, add_facts=write_facts(tmp_path / "feed.tsv", feed))
    assert all(words in caplog.text for words in ("'greets'", "'snubs'", "line 1", " of "))
    assert predictor.predict(*QUESTION) == Predictor(
        any_run, add_facts=write_facts(tmp_path / "usable.tsv", usable)
    ).predict(*QUESTION)
    assert predictor.predict(*QUESTION) != Predictor(any_run).predict(*QUESTION)
    assert "Ann" not in predictor.nearest_names("Ann")


def test_each_answer_carries_its_warnings_and_its_model(tmp_path):
    facts = write_facts(tmp_path / "facts.tsv", random_facts(150))
    asked = [QUESTION, ("e1", "r0", "?", "2020-01-21"), ("e1", "r0", "?", "2024-07-01")]
    predictor = Predictor(facts=facts)
    answers = [predictor.predict(*question, top=1)[0] for question in asked]
    assert [answer.model for answer in answers] == ["the recency rule", "the built-in model", "the built-in model"]
    kinds = [[warning.split(":")[0] for warning in answer.warnings] for answer in answers]
    assert kinds == [[], [], ["outside_span", "no_facts_near"]]
    queries = write_facts(tmp_path / "questions.tsv", asked)
    rows = json.loads(invoke(stoke_predict, "--facts", facts, "--queries", queries, "--top=1", "--json").stdout)
    assert [(row["model"], tuple(row["warnings"])) for row in rows] == [(own.model, own.warnings) for own in answers]
    assert predictor.predict_file(queries, top=1)["warnings"].to_list() == [None, None, " | ".join(answers[2].warnings)]


def test_the_nearest_names(tmp_path):
    names = ["South Korea", "North Korea", "Korea Times", "Japan"]
    predictor = Predictor(facts=write_facts(tmp_path / "facts.tsv", [(name, "Visits", "Peru", 1) for name in names]))
    assert predictor.nearest_names("suoth korea", top=2) == ["South Korea", "North Korea"]
    assert set(predictor.nearest_names("KOREA")) == set(names[:3]) and predictor.nearest_names("zzz") == []
    assert predictor.nearest_names("visit", "relation") == ["Visits"]


AXES = [
    TimeAxis("2020-01-06" + clock, unit, 50)
    for unit, clock in {"second": "T00:00:07", "minute": "T00:07", "hour": "T07", "day": "", "week": ""}.items()
] + [TimeAxis("2020-03", "month", 50), TimeAxis("1200", "year", 50), TimeAxis(-3, "step", 50, 24)]


@settings(max_examples=60)
@given(st.sampled_from(AXES), st.integers(-1700, 3000), st.sampled_from([None, "UTC", "Asia/Tokyo"]))
def test_a_label_is_the_step_that_the_reader_makes_of_it(axis, step, zone):
    label = axis.label(step)
    assert axis.step_labelled(label) == _read_step(axis, (Clock((), zone),), label) == step


@pytest.mark.parametrize("text", ["2020-01-07", "2020-02-30", "2020-01", "2020-01-06T00", "now", "", "9" * 18])
def test_other_text_is_no_label(text):
    assert TimeAxis("2020-01-06", "week", 50).step_labelled(text) is None


@pytest.mark.parametrize("run", ["small_run", "fast_run", "forecast_run"])
def test_threads_get_the_answers_that_one_gets(request, run):
    run = request.getfixturevalue(run)
    asked = [(s, r, "?", t.replace("-", "/") if i % 2 else t) for i, (s, r, _, t) in enumerate(random_facts(60))]
    predictor, alone = Predictor(run), Predictor(run)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda words: predictor.predict(*words), asked)) == [
            alone.predict(*words) for words in asked
        ]


FORKING = """import multiprocessing, pathlib, sys, torch
from stoke_apps.prediction import gap_filler
from stoke_prep.shards import StokeError
from stoke_train import Predictor

torch.set_num_threads(2)
torch.ones(1 << 22).exp().sum()  # so that OpenMP has started its threads
gap_filler._STEPS = 5
*runs, facts, names = sys.argv[1:]
predictors = [*map(Predictor, runs), Predictor(facts=facts)]
for predictor in predictors[:-1]:
    predictor.predict("e1", "r0", "?", "3 Jan 2020")
    predictor.predict_file(facts + ".questions")


def ask(_):
    found = []
    for predictor in predictors:
        for time in ("2020-01-19", "Jan 21, 2020 10:00"):
            best = predictor.predict("e1", "r0", "?", time, explain=True, candidates=pathlib.Path(names))[0]
            found.append((best.entity, round(best.score, 4)))
        for subject, time in (("e1", "soon"), ("x1", "2020-01-19")):
            try:
                predictor.predict(subject, "r0", "?", time)
            except StokeError as error:
                found.append(str(error))
    torch.ones(1 << 22).exp().sum()
    return found


def ask_file(_):
    try:
        predictors[0].predict_file(facts + ".questions")
    except StokeError as error:
        return str(error)


with multiprocessing.get_context("fork").Pool(1) as pool:
    forked, refusal = (pool.apply_async(work, [0]).get(120) for work in (ask, ask_file))
assert forked == ask(0) and len(forked) == 16 and "spawn" in refusal
"""


@pytest.mark.slow
def test_it_answers_after_a_fork(small_run, fast_run, forecast_run, tmp_path):
    facts = write_facts(tmp_path / "facts.tsv", random_facts(300, seed=4))
    write_facts(tmp_path / "facts.tsv.questions", [QUESTION])
    (tmp_path / "names.txt").write_text("e2\ne3\n")
    done = python(FORKING, small_run, fast_run, forecast_run, facts, tmp_path / "names.txt")
    assert done.returncode == 0, done.stderr
