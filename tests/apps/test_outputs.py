"""An output harms nothing that is there, and can be given back to us."""

import logging
import os
import stat

import matplotlib
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoke_apps.cli.audit import main as stoke_audit
from stoke_apps.cli.evaluate import main as stoke_eval
from stoke_apps.cli.predict import main as stoke_predict
from stoke_apps.cli.reports import forecast as stoke_forecast
from stoke_apps.cli.reports import review as stoke_review
from stoke_apps.output.table_files import csv_parts, write_table
from stoke_common.files import replacing
from stoke_prep import build, on_demand
from stoke_prep.shards import StokeError
from stoke_read.own_output import guard_formulas, unguard_formulas
from stoke_train import Forecast, Predictor, audit, evaluate, export_model, forecast
from stoke_train.runtime.memory import out_of_memory
from tests.support import invoke, named_facts, random_facts, steady_log, write_facts

FORMULAS = [("=a", "+r", "-b", 1), ("@c", "+r", "x;=y", 2), ("'=a", "+r", "'plain", 3)]


@pytest.fixture
def questions(tmp_path):
    return write_facts(tmp_path / "questions.tsv", [("e1", "r0", "?", "2020-01-21")])


@pytest.fixture(params=["audit", "forecast", "predict", "ranks"])
def write(request, forecast_run, questions, tmp_path):
    """A function that writes one of our tables to a path."""
    facts = write_facts(tmp_path / "facts.tsv", random_facts(30, days=4))
    return {
        "audit": lambda out: audit(forecast_run, top=3, out=out),
        "forecast": lambda out: forecast(facts, out=out),
        "predict": lambda out: Predictor(forecast_run).predict_file(questions, out=out),
        "ranks": lambda out: evaluate(forecast_run).write(out),
    }[request.param]


def test_a_private_file_stays_private_and_a_link_stays_a_link(write, tmp_path):
    target, link = tmp_path / "target.parquet", tmp_path / "link.parquet"
    target.touch(0o600)
    link.symlink_to(target)
    write(link)
    assert link.is_symlink() and len(pl.read_parquet(target))
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_what_cannot_be_written_as_asked_is_refused(write, tmp_path):
    (tmp_path / "kept.parquet").write_text("kept")
    (tmp_path / "kept.parquet").chmod(0o444)
    (tmp_path / "folder.parquet").mkdir()
    for name, message in [("kept.parquet", "read-only"), ("folder.parquet", "a folder"), ("x.ods", r"as \.ods")]:
        with pytest.raises(StokeError, match=message):
            write(tmp_path / name)
    assert (tmp_path / "kept.parquet").read_text() == "kept" and not (tmp_path / "x.ods").exists()


COMMANDS = {
    "audit": stoke_audit,
    "eval": stoke_eval,
    "forecast": stoke_forecast,
    "predict": stoke_predict,
    "review": stoke_review,
}
# IN is the input that the output names again, and FACTS another file of the same facts.
CLASHES = [
    "eval --input IN --zero-shot --ranks IN",
    "eval --input FOLDER --zero-shot --ranks IN",
    "eval --input FACTS --zero-shot --negatives IN --ranks IN",
    "audit IN --out IN",
    "audit FOLDER --out IN",
    "audit FACTS --facts IN --out IN",
    "forecast IN --out IN",
    "forecast FOLDER --out IN",
    "review IN --out IN",
    "review FOLDER --out IN",
    "predict --facts IN --queries QUESTIONS --out IN",
    "predict --facts FOLDER --queries QUESTIONS --out IN",
    "predict --facts FACTS --queries IN --out IN",
    "predict --facts FACTS --add-facts IN --queries QUESTIONS --out IN",
    "predict --facts FACTS --candidates IN --queries QUESTIONS --out IN",
]


@pytest.fixture
def parquet_input(tmp_path):
    (tmp_path / "in").mkdir()
    frame = pl.DataFrame(random_facts(90), ["subject", "relation", "object", "time"], orient="row")
    frame.write_parquet(tmp_path / "in/events.parquet")
    return tmp_path / "in/events.parquet"


@pytest.mark.parametrize("line", CLASHES)
def test_no_command_replaces_its_input(parquet_input, questions, tmp_path, line):
    facts = write_facts(tmp_path / "facts.tsv", random_facts(90))
    paths = {"IN": parquet_input, "FOLDER": parquet_input.parent, "FACTS": facts, "QUESTIONS": questions}
    command, *words = (paths.get(word, word) for word in line.split())
    content = parquet_input.read_bytes()
    assert "would replace a file that this command reads" in invoke(COMMANDS[command], *words, code=1).stderr
    assert parquet_input.read_bytes() == content


def test_ranks_do_not_replace_their_input_from_python(parquet_input):
    ranking = evaluate(shards=on_demand(input=parquet_input.parent), zero_shot=True)
    with pytest.raises(StokeError, match="would replace a file"):
        ranking.write(parquet_input)


def test_no_output_replaces_a_part_of_a_run_or_of_a_model_folder(write, forecast_run, tmp_path):
    model = export_model(forecast_run, tmp_path / "model")
    for path in (model / "model.safetensors", forecast_run / "config.toml"):
        with pytest.raises(StokeError, match="would replace or spoil a part of"):
            write(path)


def test_the_page_does_not_replace_the_list(parquet_input, tmp_path):
    with pytest.raises(StokeError, match="would replace the list"):
        Forecast(parquet_input, out=tmp_path / "week", html=tmp_path / "week")


def test_a_folder_is_refused_before_the_work(tmp_path):
    """Had the work begun, the absent input would be the mistake."""
    (tmp_path / "out.csv").mkdir()
    for command, words in ((stoke_forecast, [tmp_path / "absent.csv"]), (stoke_audit, ["--run", tmp_path / "absent"])):
        assert "it is a folder" in invoke(command, *words, "--out", tmp_path / "out.csv", code=1).stderr


@pytest.mark.parametrize("name", ["list.parquet", "test_list.parquet", "train.parquet"])
def test_our_output_in_an_input_folder_is_not_read_as_facts(write, tmp_path, name, caplog):
    facts = random_facts(40)
    folder = write_facts(tmp_path / "in/events.tsv", facts).parent
    write(folder / name)
    if name == "train.parquet" and "plausibility" in pl.read_parquet_schema(folder / name):
        assert len(build(input=folder, out=tmp_path / "out").facts()) == 3  # audited facts, named as a split
    else:
        assert set(named_facts(build(input=folder, out=tmp_path / "out"))) == set(facts)
        assert "Not read, being output of stoke-" in caplog.text


def test_a_guarded_csv_gives_its_names_back(forecast_run, tmp_path):
    facts = [(s, r, o, f"2020-01-0{day}") for s, r, o, day in FORMULAS]
    judged = audit(forecast_run, facts=write_facts(tmp_path / "in.tsv", facts), out=tmp_path / "judged.csv")
    assert "'=a" in (tmp_path / "judged.csv").read_text()
    assert audit(forecast_run, facts=tmp_path / "judged.csv").sort("time").equals(judged.sort("time"))
    assert set(named_facts(build(input=tmp_path / "judged.csv", out=tmp_path / "out"))) == set(facts)


@given(st.lists(st.text("'=+-@;\t\r\n \"a", max_size=6), min_size=1))
def test_guarding_can_always_be_undone(names):
    column = pl.DataFrame({"name": names})
    assert column.select(unguard_formulas(guard_formulas(pl.col("name")))).equals(column)


@pytest.mark.slow
def test_the_users_matplotlib_settings_do_not_reach_the_page(tmp_path):
    facts = write_facts(tmp_path / "facts.tsv", random_facts(60))
    forecast(facts, top=2, html=tmp_path / "plain.html")
    with matplotlib.rc_context({"text.color": "white", "font.size": 30, "lines.linewidth": 9, "text.usetex": True}):
        forecast(facts, top=2, html=tmp_path / "styled.html")
    assert (tmp_path / "plain.html").read_text() == (tmp_path / "styled.html").read_text()


def test_a_file_is_not_made_in_a_private_folder(tmp_path):
    """On Windows it would stay private."""
    usual = os.umask(0o022)
    try:
        with replacing(tmp_path / "f") as partial:
            assert stat.S_IMODE(partial.parent.stat().st_mode) == 0o755
    finally:
        os.umask(usual)


@pytest.mark.parametrize(
    "message",
    [
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes.",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes.",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "MPS backend out of memory (MPS allocated: 9.00 GB)",
    ],
)
def test_each_systems_words_for_no_memory(message):
    with pytest.raises(StokeError, match="Out of memory"), out_of_memory("Use less."):
        raise RuntimeError(message)


def test_a_users_column_that_is_named_time_is_guarded_in_csv():
    frame = pl.DataFrame({"time": ["=1+1", "a,b"], "from": ["-3", "2020-01-02T10:30"]})
    assert "".join(csv_parts(frame)) == 'time,from\n\'=1+1,-3\n"a,b",2020-01-02T10:30\n'


def test_a_name_that_no_cell_can_hold_is_refused_and_loses_no_file(tmp_path):
    (file := tmp_path / "list.xlsx").write_text("earlier")
    with pytest.raises(StokeError, match=r"row 3 does not fit a sheet.*\.csv"):
        write_table(pl.DataFrame({"name": ["a", "b" * 40_000], "chance": [0.5, 0.25]}), file)
    assert file.read_text() == "earlier"


def test_warnings_are_a_part_of_the_result_with_logging_turned_down(tmp_path):
    events = pl.concat([steady_log(0), steady_log(0).head(1).with_columns(subject=pl.lit(""))])
    logging.disable()
    try:
        found = Forecast(events, by="total", html=tmp_path / "page.html")
    finally:
        logging.disable(logging.NOTSET)
    assert "Left out: 1 row with no subject." in found.warnings
    assert "1 row with no subject." in (tmp_path / "page.html").read_text(encoding="utf-8")
