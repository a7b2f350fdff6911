"""`stoke-predict --fill`: a file's own rows, with an answer beside each blank."""

import io
import json

import polars as pl
import pytest

from stoke_apps.cli.predict import main
from stoke_train import Predictor
from tests.support import invoke

ROWS = [(f"0{n}", f"p{n % 5}", f"r{n % 5}", f"w{n % 5}", f"2024-03-{1 + n // 2:02}", "NA, =1") for n in range(50)]
HEADER = ["id", "who", "action", "whom", "date", "answer"]
BLANKS = {7: ("whom", ""), 12: ("who", "?"), 18: ("action", ""), 23: ("date", "")}


@pytest.fixture
def events(tmp_path):
    frame = pl.DataFrame(ROWS, HEADER, orient="row")
    for row, (column, blank) in BLANKS.items():
        frame[row, column] = blank
    frame.write_csv(tmp_path / "events.csv")
    return tmp_path / "events.csv"


def test_every_row_comes_back_with_the_answer_beside_its_blank(events):
    printed = invoke(main, "--fill", events).stdout
    filled = pl.read_csv(io.StringIO(printed), infer_schema=False)
    assert filled.select(HEADER).fill_null("").equals(pl.read_csv(events, infer_schema=False).fill_null(""))
    answered = filled.drop_nulls("blank")
    assert answered["line"].to_list() == [str(row + 2) for row in BLANKS]
    assert answered["blank"].to_list() == [column for column, _ in BLANKS.values()]
    assert answered["answer_"].to_list()[:3] == ["w2", "p2", "r3"]
    assert answered["answer_"][3].startswith("2024-03-")
    assert 0.5 < float(answered["chance"][0]) <= 1
    assert filled["answer_"].count() == len(BLANKS)
    assert invoke(main, "--facts", events, "--queries", events).stdout == printed


def test_a_row_that_cannot_be_filled_costs_the_others_nothing(events):
    with events.open("a") as file:
        file.write("50,,r1,,2024-03-02,\n51,stranger,r1,,2024-03-02,\n")
    rows = json.loads(invoke(main, "--fill", events, "--json", "--top", 2, code=3).stdout)
    assert [bool(row["error"]) for row in rows[-3:]] == [False, True, True]
    assert rows[-2]["blank"] == "who, whom"
    assert rows[7]["chance"] > rows[7]["chance 2"]


def test_the_file_is_never_its_own_output(events):
    before = events.read_bytes()
    invoke(main, "--fill", events, "--out", events, code=1)
    assert events.read_bytes() == before


def test_a_table_of_intervals_is_asked_about_each_span():
    terms = [("ann", "lives in", "Oslo", 1990, 1999), ("ann", "lives in", "Rome", 2000, None)]
    terms += [("ann", "lives in", None, 1992, 1994), ("ann", "lives in", None, 2000, None)]
    table = pl.DataFrame(terms, ["subject", "relation", "object", "start", "end"], orient="row")
    assert Predictor(facts=table).fill_blanks(table)["answer"].to_list() == [None, None, "Oslo", "Rome"]


def test_a_file_without_blanks_comes_back_as_it_is():
    table = pl.DataFrame(ROWS, HEADER, orient="row")
    filled = Predictor(facts=table).fill_blanks(table)
    assert filled.select(HEADER).equals(table)
    assert filled["answer_"].is_null().all()
