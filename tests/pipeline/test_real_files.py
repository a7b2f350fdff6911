"""Files in the shapes that people have: each gives the clean facts, or a question whose answer does."""

import gzip
import json
import logging
import re
import shlex
import zipfile
from datetime import date

import pandas as pd
import polars as pl
import pytest

from stoke_prep import build
from stoke_prep.cli import main
from stoke_prep.shards import StokeError
from stoke_read.options import ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import find_source
from tests.shapes import DAYS, EDGES, HEADER, IDS, NAMES, facts_of, text
from tests.support import invoke, named_facts, real_data

PLAIN = {
    "year, month, day": ("year,from,day,type,to,month\n" + text("{d.year},{s},{d.day},{r},{o},{d.month}"), NAMES),
    "a row of tags": (HEADER + "#a+x,#b,#c,#date\n" + text("{s},{r},{o},{t}"), NAMES),
    "comments": ("# 6 edges, 4 nodes\n% x\n" + text("{s}\t{r}\t{o}\t{u}\n# note {n}", IDS), IDS),
    "a header in a comment": ("# Made in 2024\n# time src rel dst\n" + text("{u} {s} {r} {o}", IDS), IDS),
    "a column named #": ("#,time,subject,relation,object\n" + text("{n},{t},{s},{r},{o}"), NAMES),
    "spaces": ("% 6 4 4\n" + text(" {s}  {o} {u} "), EDGES),
    "no relation": ("time;to;from\n" + text("{t};{o};{s}"), EDGES),
    "floats for ids": (HEADER + text("{s},{r},{o}.0,{t}", IDS), IDS),
    "numbered header": ("0,1,2,3\n" + text("{s},{r},{o},{t}"), NAMES),
    "R's row numbers": ('"subject" "relation" "object" "date"\n' + text('"{n}" "{s}" "{r}" "{o}" {t}'), NAMES),
    "stray quotes": (text("{s}\t{r}\t{o}\t{t}\tx{n}").replace("x2", '"old').replace("x5", 'town"'), NAMES),
    "a source beside the subject": ("subject,relation,target,date,source\n" + text("{s},{r},{o},{t},AP"), NAMES),
}


@pytest.mark.parametrize("name", PLAIN)
def test_plain_files_need_no_flag(read, caplog, name):
    assert read(PLAIN[name][0]) == PLAIN[name][1]
    assert not caplog.records


@pytest.mark.parametrize(
    "time",
    [
        *("{u}.75", "{u}000", "{u}000000", "{u}000000000", "{u:.9e}", "{d:%Y%m%d%H%M}", "{d:%Y%m%d%H}"),
        *("{d.day} {d:%b %Y}", "{d:%B %d, %Y}", "{d:%d-%b-%Y %I:%M %p}", "{d:%a, %d %b %Y %T} GMT", "{d:%d%b%Y}"),
        *("{d:%a %b} {d.day} {d:%T %Y} +0200", "+{t}T00:00:00Z", "+{t}T00:00:00Z/11", "{t}+09:00"),
        *('"{t}T00:00:00Z"^^<http://www.w3.org/2001/XMLSchema#dateTime>', "{t}T09:00:00.123456789+02:00[Europe/Rome]"),
    ],
)
def test_times_that_can_be_read_in_one_way(read, time):
    assert read(text("{s}\t{r}\t{o}\t" + time)) == NAMES


@pytest.mark.parametrize(
    ("times", "form", "labels"),
    [
        (["-400000000", "-300000000.5"], {}, ["1957-04-29", "1960-06-29"]),
        (["-0.5", "86400"], {"time_format": "unix"}, ["1969-12-31", "1970-01-02"]),
        (["0", "86400000"], {"time_format": "unix-ms"}, ["1970-01-01", "1970-01-02"]),
        (["0.5", "2.9"], {"time_format": "number"}, ["0", "2"]),
        (["1/3/2021", "2/3/2021"], {"time_format": "%-d/%-m/%Y"}, ["2021-03-01", "2021-03-02"]),
        (["202112", "202201"], {}, ["2021-12", "2022-01"]),
        (["March 2021", "Apr 2021"], {}, ["2021-03", "2021-04"]),
        (["-0044-03-15T00:00:00Z", "0079-08-24T00:00:00Z"], {}, ["-044", "0079"]),
        (["1952-##-##", "+1953-00-00T00:00:00Z"], {}, ["1952", "1953"]),
        (["1952-##-##", "1953-04-05"], {"granularity": "year"}, ["1952", "1953"]),
    ],
)
def test_other_times(read, times, form, labels):
    assert [fact[3] for fact in read("".join(f"a,r,b,{time}\n" for time in times), **form)] == labels


ASKED = {
    "the object second": (text("{s},{o},{r},{u}"), NAMES),
    "the time first": (text("{u},{s},{o},{r}"), NAMES),
    "a weight last": (text("{u},{s},{o},{r}", IDS), [(s, "links to", o, t) for s, _, o, t in IDS]),
    "many columns": (text("9{n}\t{d:%Y%m%d}\t{d:%Y%m}\t{d.year}\t{d.year}.5\t{s}\t{o}\t{r}"), NAMES),
    "a subject line": ("from,to,subject,type,date\n" + text("{s},{o},Re {n},{r},{t}"), NAMES),
    "a year beside dates": ("year,actor1,event,actor2,seen_on\n" + text("{d.year},{s},{r},{o},{t}"), NAMES),
    "an unknown header": ("a,b,c,d\n" + text("{t},{s},{r},{o}"), NAMES),
    "what may be a relation": ("src,dst,kind,time\n" + text("{s},{o},{r},{t}"), NAMES),
    "dates in parts": ("from,type,to,iyear,imonth,iday\n" + text("{s},{r},{o},{d.year},{d.month},{d.day}"), NAMES),
    "names with digits": ("V1,V2,V3,V4\n" + text("{s},{r},{o},{t}"), NAMES),
    "more fields than names": ("user,item,timestamp,features\n" + text("{s},{o},{u},0.5,0.{n}"), EDGES),
}


@pytest.mark.parametrize("name", ASKED)
def test_a_question_shows_the_columns_and_its_answer_can_be_pasted(read, name):
    content, facts = ASKED[name]
    with pytest.raises(
        StokeError, match=rf"(?m)^  \d.* 4 distinct, starting  {facts[0][2]} \| {facts[1][2]} \| {facts[2][2]}$"
    ) as asked:
        read(content)
    assert read(content, columns=re.search(r"add:  --columns (\S+)", str(asked.value))[1]) == facts


@pytest.mark.parametrize(
    "content",
    [
        "date,customer,product,department,quantity,amount\n" + text("{t},90{n},{o}{n},{r},{n},{n}"),
        "case,deadline,step name,worker,done\n" + text("{o},2024-01-0{n},{r},{s},{t}"),
        "user,item,timestamp,features\n" + text("{s},x{o},{u},0.5,0.{n}"),
        text("{s}\t{r}\t{o}\tsince{s}\t{t}"),
        "date,product,quantity\n" + text("{t},{o},{n}"),
        text("28{n}00 11{s} 11{o}", IDS),
    ],
)
def test_nothing_is_suggested_where_neither_names_nor_values_settle_it(read, content):
    with pytest.raises(StokeError, match="Name them with --columns"):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1,2,3\n5,1,6,9\n", "--header if it is a header"),
        ("a,r,b,1990,1995\na,r,c,1991,1980\n", "--intervals span"),
        ("1 2 3\n2 3 4\n", "third column may be a time"),
        ("a,r,b,0\na,r,b,36\na,r,b,104000000\na,r,b,120000000\na,r,b,130000000\n", "unix or --time-format number"),
        ("a,r,b,2020-01-01\na,r,b,2020-03\n", "line 2: '2020-03' names only a month"),
        ("a,r,b,1 Mar 2021\na,r,b,30 Feb 2021\n", "line 2: '30 Feb 2021' is not a date"),
        ("a,r,b,1 Mar 21\n", "--time-format"),
        (text("{s},{r},{o},{t},x{n}").replace("x2", '"old').replace("x5", 'town"'), "line 2: .*runs to line 5"),
    ],
)
def test_other_doubts(read, content, message):
    with pytest.raises(StokeError, match=message):
        read(content)


def test_flags_that_settle_them(read):
    assert len(read("0,1,2,3\n5,1,6,9\n", header=False)) == 1 + len(read("0,1,2,3\n5,1,6,9\n", header=True)) == 2
    parts = "a,b,c,y,m,dd\n" + text("{s},{r},{o},{d.year},{d:%m},{d.day}")
    assert read(parts, columns="a,b,c,y+m+dd") == read(parts, columns="1,2,3,4,5,6") == NAMES
    assert read("a,r,b,2020-01-01,10:30\n", columns="1,2,3,4+5", granularity="hour")[0][3] == "2020-01-01T10"
    assert read("1,1,5\n", columns="1,2,3", two_sided=True) == [("subject 1", "links to", "object 1", "5")]


def test_odd_files_that_are_plain_all_the_same(read):
    assert read("1234567890,1,1234567891,5\n") == [("1234567890", "1", "1234567891", "5")]
    assert read("a,born on,1990-01-02,2001\n") == [("a", "born on", "1990-01-02", "2001")]
    assert len(read('a\tr\tb\t1\t"x\ty\nz"\na\tr\tc\t2\tq\n')) == 2


def test_a_line_that_reads_as_a_fact_is_one(read):
    facts = [("#metoo", "r", "b", DAYS[0]), ("%x", "r", "#b", DAYS[1]), ("# 1 fan", "r", "b", DAYS[2])]
    assert read("# a comment\n" + text("{s},{r},{o},{t}", facts)) == facts
    assert read(text("{s},{t},{r},{o}", [*facts, NAMES[0]]), columns="1,3,4,2") == [*facts, NAMES[0]]


def test_a_time_far_from_the_others_gets_a_warning(read, caplog):
    assert len(read(HEADER + text("{s},{r},{o},{t}").replace("2022-05-17", "1022-05-17"))) == 6
    assert re.search("line 4: the time 1022-05-17 lies far", caplog.text)


def test_rows_without_a_subject_or_an_object_are_counted(read, caplog):
    content = HEADER + ",r,b,1\na,r,,2\na,r,NULL,3\nNA,r,b,4\na,r,b,NA\na,r,b,5\n"
    assert read(content, missing="NA, NULL") == [("a", "r", "b", "5")]
    assert "2 rows with no subject; 2 rows with no object; 1 row with no time" in caplog.text


def test_quotes_mean_the_same_in_every_file(tmp_path):
    (tmp_path / "train.txt").write_text('a\tr\tb\t1\n"Al"\tr\tb\t1\n')
    (tmp_path / "valid.txt").write_text('"Big" Cy\tr\t"Al"\t2\n')
    (tmp_path / "test.txt").write_text('"""Big"" Cy"\tr\tb\t3\n')
    assert [fact[0] for fact in facts_of(tmp_path)] == ["a", '"Al"', '"Big" Cy', '"Big" Cy']


def test_containers(tmp_path):
    halves = [
        HEADER + text("{s},{r},{o},{t}", NAMES[:3]),
        "time\tfrom\ttype\tto\n" + text("{t}\t{s}\t{r}\t{o}", NAMES[3:]),
    ]
    (folder := tmp_path / "years").mkdir()
    (folder / "a.2022.csv").write_text(halves[0])
    (folder / "b.tab.gz").write_bytes(gzip.compress(halves[1].encode()))
    (folder / "README.md").write_text("Not data")
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {
            "x/train.csv": halves[0],
            "x/test.tsv": halves[1],
            "__MACOSX/x/._train.csv": "\0",
        }.items():
            archive.writestr(name, content)
    lines = [json.dumps({"t": t, "tags": [1], "head": s, "rel": r, "tail": o}) for s, r, o, t in NAMES]
    (tmp_path / "all.jsonl").write_text("\ufeff" + "\r\n\r\n".join(lines))
    for given in (folder, [folder / "a.2022.csv", folder / "b.tab.gz"], tmp_path / "all.zip", tmp_path / "all.jsonl"):
        assert facts_of(given) == NAMES
    assert list(find_source(tmp_path / "all.zip").facts) == ["train", "test"]
    (tmp_path / "all.jsonl").write_text("\n".join([*lines[:2], "{"]))
    (tmp_path / "all.zip").write_bytes((tmp_path / "all.zip").read_bytes()[:-30])
    wrong = {"all.jsonl": "line 3: this is no record", "all.zip": "not a whole zip"}
    for name, message in wrong.items():
        with pytest.raises(StokeError, match=message):
            facts_of(tmp_path / name)
    with pytest.raises(StokeError, match="given twice"):
        facts_of([folder, folder / "b.tab.gz"])


def test_a_download_beside_its_content_is_not_read_twice(tmp_path):
    (tmp_path / "events.csv").write_text(text("{s},{r},{o},{t}"))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "events.csv", "events.csv")
    with pytest.raises(StokeError, match=r"parts of the data or copies of it: all\.zip, events\.csv"):
        facts_of(tmp_path)
    assert facts_of(tmp_path.glob("*.csv")) == NAMES
    (tmp_path / "events.csv").unlink()
    assert facts_of(tmp_path) == NAMES


def test_a_part_without_the_header_of_the_others(tmp_path, caplog):
    (tmp_path / "a.csv").write_text("object,relation,subject,time\nb,r,a,1\n")
    (tmp_path / "b.csv").write_text("b,r,a,2\n")
    facts_of(tmp_path)
    assert "b.csv has no header" in caplog.text
    assert {fact[:3] for fact in facts_of(tmp_path, columns="3,2,1,4")} == {("a", "r", "b")}


def test_tables_in_memory(tmp_path):
    frame = pl.DataFrame(IDS, ["subject", "relation", "object", "time"], orient="row")
    frame = frame.cast({"subject": pl.Int64, "object": pl.Float64}).with_columns(
        pl.col("time").str.to_date(), extra=[1, 2]
    )
    unnamed = pd.DataFrame([(s, r, o, date.fromisoformat(t)) for s, r, o, t in IDS])
    for table in (frame, frame.lazy(), frame.to_arrow(), frame.to_pandas().set_index("time"), unnamed):
        assert facts_of(table) == IDS
    assert named_facts(build(input=frame, out=tmp_path, split="100/0/0")) == IDS
    build(input=frame.clone(), out=tmp_path, split="100/0/0")
    with pytest.raises(StokeError, match="other input files"):
        build(input=frame[1:], out=tmp_path, split="100/0/0")
    with pytest.raises(StokeError, match="not a dict"):
        facts_of({})


def test_commands_show_what_was_read(tmp_path):
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for file, facts in zip(files, (NAMES[:3], NAMES[3:]), strict=True):
        file.write_text("when,who,did,whom\n" + text("{t},{s},{r},{o}", facts) + "2022-05-03,Ana,pays,\n")
    preview = invoke(main, "preview", *files, "--columns", "relation=did")
    again = shlex.split(preview.stderr.split("Next: stoke-prep ")[1])
    for result in (preview, invoke(main, *again, "--out", tmp_path / "out")):
        for part in (
            "subject = 2 (who), relation = 3 (did), object = 4 (whom), time = 1 (when)",
            "Ana | meets | Bo | 2022-05-01",
            "2022-05-01 to 2023-02-09: 285 steps, unit day",
            f"2 rows with no object, from {files[0]}, line 5",
        ):
            assert part in result.stderr


def test_a_preview_stops_at_its_rows(tmp_path):
    (tmp_path / "f.csv").write_text("a,r,b,2020-01-01\n" * 10_000 + "broken\n")
    assert "10,000 facts" in invoke(main, "preview", tmp_path / "f.csv").stderr


@pytest.mark.parametrize("layout", ["icews14", "forecast/yago", "forecast/icews18", "sphinx-history.csv.gz"])
def test_real_data_raises_no_doubt(layout, caplog):
    with caplog.at_level(logging.WARNING):
        read_graph(find_source(real_data(layout)), ReadOptions(), 10_000)
    assert "--columns" not in caplog.text and "mistyped" not in caplog.text
