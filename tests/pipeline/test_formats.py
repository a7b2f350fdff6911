"""Workbooks, separators and notes; formats that are not read; and columns that are not used."""

import json
import sqlite3
from datetime import date, datetime, time, timedelta, timezone

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from xlsxwriter import Workbook

from stoke_prep.shards import StokeError
from tests.shapes import HEADER, IDS, NAMES, facts_of, text

COLUMNS = ["subject", "relation", "object", "time"]


@pytest.mark.parametrize(
    "content",
    [
        "league,subject,relation,object,date,odds,more\n" + text("L,{s},{r},{o},{t},1,2").replace("17,1,2", "17"),
        "date,subject,relation,object,note\n" + text("{t},{s},{r},{o},x{n}").replace(",x3", ""),
        "subject,relation,object,date,note\n" + text("{s},{r},{o},{t},x{n}").replace("x3", "one, two, three"),
    ],
)
def test_a_row_may_end_anywhere_after_its_fact(read, content):
    assert read(content) == NAMES


def test_a_separator_in_a_name_is_still_noticed(read):
    with pytest.raises(StokeError, match="line 3: 6 fields"):
        read("date,subject,relation,object,note\n2020-01-01,a,r,b,x\n2020-01-02,a,r,Smith, J,x\n")
    with pytest.raises(StokeError, match="line 8: 'b' is not a date"):
        read("subject,relation,object,date,note\n" + text("{s},{r},{o},{t},x") + "Smith, J,r,b,2020-01-02,x\n")


UNUSED = {
    "period": pd.period_range("2020-01", periods=6, freq="Q-MAR"),
    "interval": pd.interval_range(0, 6),
    "bytes": [b"\xff"] * 6,
    "gap": [timedelta(1)] * 6,
    "lists": [[1], [], None, [2], [3], [4]],
    "mixed": [1, "a", 2.5, date(2020, 1, 1), None, object()],
    "complex": [1j] * 6,
}


@pytest.mark.parametrize("name", UNUSED)
def test_a_column_of_any_type_matters_only_if_it_is_used(tmp_path, name):
    inputs = [frame := pd.DataFrame(NAMES, columns=COLUMNS).assign(other=UNUSED[name])]
    if name not in ("mixed", "complex"):
        frame.to_parquet(tmp_path / "f.parquet")
        inputs += [tmp_path / "f.parquet", pa.Table.from_pandas(frame)]
    for given in inputs:
        assert facts_of(given) == NAMES
        with pytest.raises(StokeError, match=r"the column 'other' cannot be read|is not a date"):
            facts_of(given, columns="time=other")


@pytest.mark.parametrize("minutes", [330, -210, 60])
def test_a_column_of_times_in_any_zone(tmp_path, capfd, minutes):
    zone = timezone(timedelta(minutes=minutes))
    frame = pd.DataFrame(
        [(*names, datetime.fromisoformat(t).replace(tzinfo=zone)) for *names, t in NAMES], columns=COLUMNS
    )
    frame.to_parquet(tmp_path / "f.parquet")
    for given in (frame, tmp_path / "f.parquet"):
        assert facts_of(given, time_zone="as-written") == NAMES
    assert "panic" not in capfd.readouterr().err


def test_json_lines_refuse_a_list_only_in_a_used_key(read):
    rows = [dict(zip(COLUMNS, fact, strict=True)) | {"tags": [{}], "note": "\ud83d"} for fact in NAMES]
    assert read("\n".join(map(json.dumps, rows)), "f.jsonl") == NAMES
    for value, kind in ((["a"], "looks like a list"), ({"id": 1}, "line 4: 'object' holds an object")):
        rows[3]["object"] = value
        with pytest.raises(StokeError, match=kind):
            read("\n".join(map(json.dumps, rows)), "f.jsonl", columns="object=object")


def write_workbook(path, **sheets):
    with Workbook(path) as workbook:
        formats = {
            date: workbook.add_format({"num_format": "dd/mm/yy"}),
            time: workbook.add_format({"num_format": "hh:mm"}),
        }
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for number, row in enumerate(rows):
                for column, value in enumerate(row):
                    sheet.write(number, column, value, formats.get(type(value)))
    return path


def test_workbooks(tmp_path):
    rows = [(int(s), int(r), int(o), date.fromisoformat(t), time(9, 30)) for s, r, o, t in IDS]
    table = [(), ("Sales",), (), (*COLUMNS, "at"), *rows]
    assert facts_of(write_workbook(tmp_path / "one.xlsx", empty=[], sales=table)) == IDS
    assert facts_of(tmp_path, columns="1,2,3,4+5", granularity="minute")[0][3] == f"{IDS[0][3]}T09:30"
    two = write_workbook(tmp_path / "two.xlsx", notes=[("About",)], Sales=[*table, (1, 2, 3, "soon")], bare=rows)
    assert facts_of(two, sheet="3") == facts_of(two, sheet="sales", missing="soon") == IDS
    for flags, message in [
        ({}, "several sheets: 'notes', 'Sales', 'bare'. Choose one with --sheet"),
        ({"sheet": "x"}, "no --sheet 'x'"),
        ({"sheet": "Sales"}, "sheet Sales, row 11: 'soon' is not a date"),
    ]:
        with pytest.raises(StokeError, match=message):
            facts_of(two, **flags)
    two.write_bytes(two.read_bytes()[:-40])
    with pytest.raises(StokeError, match="cannot be opened as a workbook"):
        facts_of(two)


def test_a_separator(read, caplog):
    content = text("{s}::{r}::{o}::{u}", IDS)
    with pytest.raises(StokeError, match="--separator '::'"):
        read(content)
    assert read(content, separator="::") == read(text("{s}^{r}^{o}^{t}", IDS), separator="^") == IDS
    assert read('"a::b"::r::c, d::5\n', separator="::") == [("a::b", "r", "c, d", "5")]
    assert read("a,x,y,z\tr\tb\t5\n", separator="tab")[0][0] == "a,x,y,z"
    assert read(HEADER + text("{s},{r},{o},{t}"), sheet="x") == NAMES and "--sheet has no effect" in caplog.text


def test_notes_above_a_header(read):
    table = "Buyer,Seller,On,Kind\n" + text("{o},{s},{t},{r}")
    content = "Deals, all of them\nRounded.\n\nMade on 5 Jan 2022\n" + table
    with pytest.raises(StokeError, match=r"add:  --skip-lines 4\b"):
        read(content, columns="2,4,1,3")
    assert read(content, columns="2,4,1,3", skip_lines=4) == NAMES
    assert read('An "open quote; a; b; c\n' + table, columns="2,4,1,3", skip_lines=1) == NAMES
    with pytest.raises(StokeError, match="line 12: 'x' is not a date"):
        read(content + "a,b,x,r\n", columns="2,4,1,3", skip_lines=4)


def test_formats_that_are_not_read_are_named(tmp_path, read):
    with pytest.raises(StokeError, match=r"is XML.*Export the events as CSV"):
        read("<?xml version='1.0'?>\n<log>\n</log>\n", "log.xes")
    sqlite3.connect(tmp_path / "a.db").execute("create table t (x)").connection.close()
    pl.DataFrame({"x": [1]}).write_ipc(tmp_path / "a.feather")
    for name, kind in (("a.db", "SQLite"), ("a.feather", "Feather")):
        with pytest.raises(StokeError, match=kind):
            facts_of(tmp_path / name)
    assert read("<Ana>\t<meets>\t<log>\t5\n") == [("<Ana>", "<meets>", "<log>", "5")]
