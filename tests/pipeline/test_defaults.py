"""With no flag, a file is read as it says or as its field would read it. Otherwise we ask, and the answer works."""

import gzip
import pickle
import random
import re
import shlex
from datetime import UTC, date, datetime, time

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xlsxwriter import Workbook

from stoke_prep import build
from stoke_prep.cli import main
from stoke_prep.shards import StokeError
from stoke_read.options import LogOptions, ReadOptions
from stoke_read.reading import read_graph
from stoke_read.sources import find_source
from tests.shapes import HEADER, IDS, NAMES, facts_of, text
from tests.support import edit_json, invoke, named_facts, random_facts, write_facts, write_splits

COLUMNS = ["subject", "relation", "object", "time"]
ROWS = text("{s},{r},{o},{t}")


def axis_of(tmp_path, times, header="", **flags):
    (tmp_path / "f.csv").write_text(header + "".join(f"a,r,b,{time}\n" for time in times))
    axis = read_graph(find_source(tmp_path / "f.csv"), ReadOptions(**flags)).time
    return axis.unit, axis.steps


@pytest.mark.parametrize(("first_id", "steps"), [(500, 8), (0, 8), (0, 30)])
def test_a_time_first_and_a_weight_last_are_asked_about(read, first_id, steps):
    draw = random.Random(0).randrange
    rows = [(n * steps // 200, first_id + draw(30), first_id + draw(30), 1 + draw(9)) for n in range(200)]
    content = "".join(",".join(map(str, row)) + "\n" for row in rows)
    with pytest.raises(StokeError, match=r"add:  --columns 2,3,1\nIf column 4 is a relation"):
        read(content)
    assert read(content, columns="2,3,1") == [(str(s), "links to", str(o), str(t)) for t, s, o, _ in rows]


@pytest.mark.parametrize(("entities", "relations", "first_object"), [(12, 3, 0), (10, 6, 0), (30, 30, 0), (20, 4, 100)])
def test_ids_in_the_usual_order_are_not_asked_about(read, entities, relations, first_object):
    draw = random.Random(0).randrange
    rows = [(draw(entities), draw(relations), first_object + draw(entities), n // 9) for n in range(300)]
    assert len(read("".join(",".join(map(str, row)) + "\n" for row in rows))) == 300


def test_a_weight_third_is_asked_about(read):
    with pytest.raises(StokeError, match="column 2 looks more like the objects"):
        read("".join(f"u{i},item{i},{i % 2}.5,2020-01-0{i + 1}\n" for i in range(6)))


def test_multiples_of_24_are_hours_only_where_most_are_a_day_apart(tmp_path):
    assert axis_of(tmp_path, [0, 24, 48, 96]) == ("day", 5)
    seconds = [0, 3600, 90_000, 180_000]
    with pytest.raises(StokeError, match="--granularity day if they are hours, or --granularity 86400"):
        axis_of(tmp_path, seconds)
    assert axis_of(tmp_path, seconds, granularity="86400") == ("step", 3)
    assert axis_of(tmp_path, [0, 72, 240], granularity="day") == ("day", 11)
    assert axis_of(tmp_path, [0, 24, 48], "subject,relation,object,step\n") == ("step", 49)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2021-01-01", "2021-02-01", "2021-06-01"], ("month", 6)),
        (["2021-01-31", "2021-02-28", "2021-06-30"], ("month", 6)),
        (["2019-01-01", "2020-01-01", "2022-01-01"], ("year", 4)),
        (["2021-01-01", "2021-02-01", "2021-02-02"], ("day", 33)),
    ],
)
def test_dates_that_stand_for_months_or_years(tmp_path, times, expected):
    assert axis_of(tmp_path, times) == expected
    assert axis_of(tmp_path, times, granularity="day")[0] == "day"


def test_splits_that_are_named_one_by_one_are_kept(tmp_path):
    facts = sorted(set(random_facts(90)))
    splits = {"test": facts[70:], "train": facts[:40], "valid": facts[40:70]}
    files = [write_facts(tmp_path / f"my_{split}.txt", own) for split, own in splits.items()]
    shards = build(input=files, out=tmp_path / "kept")
    assert {split: named_facts(shards, split) for split in splits} == splits
    assert len(build(input=files, out=tmp_path / "anew", split="100/0/0").facts("train")) == len(facts)
    with pytest.raises(StokeError, match=r"more\.txt is not.*--split 80/10/10"):
        build(input=[*files, write_facts(tmp_path / "more.txt", facts[:1])], out=tmp_path / "mixed")


@pytest.mark.parametrize("form", ["{}", "{}-01-01", "{}-12-31"])
@pytest.mark.parametrize("far", [2099, 2100, 2999, 3000, 4712])
def test_a_far_end_means_that_it_still_holds(read, caplog, form, far):
    rows = [("b", 1990, 1991), ("c", 1992, far), ("d", 1993, 1993)]
    content = "".join(f"a,r,{o},{form.format(start)},{form.format(end)}\n" for o, start, end in rows)
    found = [(o, t) for _, _, o, t in read(content, intervals="span")]
    assert found == [("b", "1990"), ("b", "1991"), ("c", "1992"), ("c", "1993"), ("d", "1993")]
    assert f"the end {far}" in caplog.text


@pytest.mark.parametrize("ends", [[2120], [2095, 2100]])
def test_a_lease_that_ends_far_ahead_does_end(read, ends):
    assert read("".join(f"a,r,b,2021,{end}\n" for end in ends), intervals="ends")[-1][3] == str(ends[-1])


def test_a_number_for_an_unknown_year_drops_no_entity(read):
    content = "0,0,1,1990,0\n1,1,0,1991,1992\n2,1,0,0,1995\n"
    with pytest.raises(StokeError, match=r"line 3: 0 may be an unknown year.*--missing time=0"):
        read(content, intervals="span")
    for missing in ("0", "time=0"):
        assert [t for *_, t in read(content, intervals="span", missing=missing)] == ["1990", "1991", "1992", "1995"]
    steps = "1,r,0,1\n1,r,2,0\n"
    with pytest.raises(StokeError, match="--missing time=0 or --missing object=0"):
        read(steps, missing="0")
    assert read(steps, missing="object=0") == [("1", "r", "2", "0")]
    assert read("1,r,0,5\n1,r,2,6\n", missing="0") == [("1", "r", "2", "6")]


@pytest.mark.parametrize("header", ["Order,Buyer,Paid,Item\n", ""])
def test_a_row_that_starts_with_a_mark_is_no_comment_for_having_an_empty_cell(read, header):
    content = header + "#1001,Ana,,tea\n#1002,Bo,2022-03-01,jam\n# checked, by Cy, on Monday, twice\n"
    with pytest.raises(StokeError, match=rf"line {1 + bool(header)}: the row is undated.*--missing"):
        read(content, columns="2,4,3", header=bool(header))
    assert read(content, columns="2,4,3", header=bool(header), missing="") == [("Bo", "links to", "jam", "2022-03-01")]


@pytest.mark.parametrize("word", ["NULL", "N/A", "NA", "\\N"])
def test_a_word_that_may_mean_nothing_is_asked_about_and_each_answer_works(tmp_path, word):
    (file := tmp_path / "f.csv").write_text(HEADER + ROWS.replace("Di", word))
    asked = invoke(main, "preview", file, code=1).stderr
    to_drop, to_keep = (shlex.split(flag) for flag in re.findall("add:  (.*)", asked))
    assert "line 6" in asked and "4 facts" in invoke(main, "preview", file, *to_drop).stderr
    assert "6 facts" in invoke(main, "preview", file, *to_keep).stderr
    invoke(main, "preview", file, "--missing", "", code=1)


@pytest.mark.parametrize(
    ("ends", "is_asked"),
    [
        ("user,item", True),
        ("userId,movieId", True),
        ("customer_id,store", True),
        ("source,target", False),
        ("caller,callee", False),
        ("user_a,user_b", False),
        ("sender,recipient", False),
        ("u,i", False),
    ],
)
def test_numbers_under_headers_of_two_kinds(read, ends, is_asked):
    content, columns = f"{ends},time\n1,2,5\n2,3,6\n", "1,2,3"
    if is_asked:
        with pytest.raises(StokeError, match=r"2 is in the columns .*--two-sided.*--no-two-sided"):
            read(content, columns=columns)
    assert read(content, columns=columns, two_sided=False if is_asked else None)[1][0] == "2"
    assert read(content, columns=columns, two_sided=True)[1][0] == "subject 2"
    assert read(f"{ends},time\n1,8,5\n2,9,6\n", columns=columns)[1][0] == "2"


@pytest.mark.parametrize(
    ("record", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")],
)
def test_a_versioned_table_is_refused_by_name(tmp_path, record, kind):
    table = tmp_path / "lake/table"
    files = [write_facts(table / f"data/{name}.tsv", NAMES) for name in ("old", "new")]
    write_facts(table / record, [("{}",)])
    for given in (table, table / "data", table.parent, files):
        with pytest.raises(StokeError, match=f"files of an? {kind} table"):
            facts_of(given)
    assert facts_of(files[1]) == NAMES


@pytest.mark.parametrize("other", ["b.jsonl", "b.xlsx", "b.json", "b.feather", "a.parquet", "a.csv.gz", "a.csv.1"])
def test_a_data_file_of_another_format_is_never_skipped(tmp_path, other):
    (tmp_path / "a.csv").write_text(HEADER + ROWS)
    (tmp_path / other).write_text("")
    with pytest.raises(StokeError, match=f"several formats.*{other}"):
        facts_of(tmp_path)


def test_caches_and_lookup_tables_beside_the_facts(tmp_path, caplog):
    folder = write_splits(tmp_path / "a", train=IDS[:4], test=IDS[4:], train_sample=IDS[:1], types=[(1, 2)])
    (folder / "test_history.txt").write_bytes(pickle.dumps([]))
    assert facts_of(folder) == IDS and "test_history.txt, train_sample.txt" in caplog.text
    write_facts(folder / "train_2.txt", IDS[:1])
    with pytest.raises(StokeError, match="two files for train"):
        facts_of(folder)
    folder = write_splits(tmp_path / "b", edges=IDS, node_types=[("node", "type"), (21, 0)])
    assert facts_of(folder) == IDS and "lookup tables: node_types.txt" in caplog.text
    write_facts(folder / "nodes.txt", [("id", "name", "type"), (21, "Ana", "person")])
    with pytest.raises(StokeError, match=r"(?s)nodes\.txt.*give the others alone, such as: .*edges\.txt"):
        facts_of(folder)


@pytest.mark.parametrize(
    "name", ["a.del", "a.dat", "a.parquet.gzip", "a.csv.gzip", "000000_0", "000001_0", "a.gz.parquet"]
)
def test_files_under_the_names_that_tools_give(tmp_path, name):
    file = tmp_path / name
    if "parquet" in name or name == "000001_0":
        pl.DataFrame(NAMES, COLUMNS, orient="row").write_parquet(file, compression="gzip")
    else:
        content = ROWS.replace(",", "\x01" if name == "000000_0" else "\t").encode()
        file.write_bytes(gzip.compress(content) if "gzip" in name else content)
    assert facts_of(tmp_path) == facts_of(file) == NAMES


def test_sparks_times_neither_wrap_nor_lose_their_zone(tmp_path):
    moments = {"start": datetime(2021, 3, 1, 23, 30, tzinfo=UTC), "end": datetime(9999, 12, 31, tzinfo=UTC)}
    table = pa.table(
        {"subject": ["a"], "relation": ["r"], "object": ["b"]} | {name: [own] for name, own in moments.items()}
    )
    pq.write_table(table, tmp_path / "f.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    for zone, day in ((None, "2021-03-01"), ("Asia/Tokyo", "2021-03-02")):
        assert facts_of(tmp_path, intervals="ends", time_zone=zone) == [("a", "r (begins)", "b", day)]


@pytest.mark.parametrize(
    ("kind", "labels"),
    [
        ("M", ["2020-01", "2020-02"]),
        ("Y", ["2020", "2021"]),
        ("Q", ["2020-01", "2020-04"]),
        ("D", ["2020-01-01", "2020-01-02"]),
        ("W", ["2019-12-30", "2020-01-06"]),
    ],
)
def test_pandas_periods(tmp_path, kind, labels):
    frame = pd.DataFrame({"subject": "a", "object": "b", "time": pd.period_range("2020-01-01", periods=2, freq=kind)})
    frame.to_parquet(tmp_path / "f.parquet")
    assert [fact[3] for fact in facts_of(tmp_path)] == [fact[3] for fact in facts_of(frame)] == labels


@pytest.mark.parametrize("from_1904", [False, True])
def test_a_workbook_that_counts_from_1904(tmp_path, from_1904):
    with Workbook(tmp_path / "f.xlsx", {"date_1904": from_1904}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["s", "o", "on", "at", "serial"])
        for row, clock in enumerate((time(9, 30), time(0, 0)), 1):
            sheet.write_row(row, 0, ["a", "b", "", "", date(2021, 3, 2)])
            sheet.write(row, 2, date(2021, 3, 2), workbook.add_format({"num_format": "yyyy-mm-dd"}))
            sheet.write(row, 3, clock, workbook.add_format({"num_format": "hh:mm"}))
    times = [fact[3] for fact in facts_of(tmp_path, columns="s,o,on+at", granularity="minute")]
    assert times == ["2021-03-02T09:30", "2021-03-02T00:00"]
    assert facts_of(tmp_path, columns="s,o,serial", time_format="excel")[0][3] == "2021-03-02"


def test_a_trackers_dates(read):
    assert read(text("{s},{r},{o},{d:%d/%b/%Y %I:%M %p}")) == NAMES
    with pytest.raises(StokeError, match="These times fit --time-format '%d/%b/%y %I:%M %p'"):
        read(text("{s},{r},{o},{d:%d/%b/%y} 12:06 AM"))
    assert read(text("{s},{r},{o},{d:%d/%b/%y} 12:06 AM"), time_format="%d/%b/%y %I:%M %p") == NAMES


@pytest.mark.parametrize("note", ["Made by us", "Sources: a, b, c, d and e", "key\tvalue", "a\tb\tc\td\te"])
@pytest.mark.parametrize("count", [1, 8, 60])
def test_notes_above_a_header_that_columns_names(read, note, count):
    content = f"{note}\n" * count + "Buyer\tSeller\tOn\tKind\n" + text("{o}\t{s}\t{t}\t{r}")
    assert read(content, columns="Seller,Kind,Buyer,On") == NAMES


@pytest.fixture
def amounts(tmp_path):
    def amounts(values, typed=False, **flags):
        frame = pl.DataFrame({"subject": "a", "object": "b", "time": "2020-01-02", "sum": values})
        frame.write_csv(tmp_path / "f.csv")
        options = LogOptions(columns="1,2,3", extra=(("amount", "sum"),), **flags)
        return read_graph(find_source(frame if typed else tmp_path / "f.csv"), options).amounts.tolist()

    return amounts


def test_amounts_that_can_be_read_in_two_ways_are_asked_about(amounts):
    for typed in (False, True):
        with pytest.raises(StokeError, match=r"'1\.200' may stand before decimals or between thousands.*--decimal"):
            amounts(["1.200", "2.500", "950"], typed)
    assert amounts(["1.200", "2.500", "950"], decimal=",") == [1200, 2500, 950]
    assert amounts(["1.200", "2.500", "950"], decimal=".") == [1.2, 2.5, 950]
    assert amounts(["1.200", "2.5"]) == [1.2, 2.5] and amounts(["1.200", "2,5"]) == [1200, 2.5]
    assert amounts([1.234, 2.567], typed=True) == [1.234, 2.567]


def test_a_space_in_an_amount_stands_between_thousands_alone(amounts):
    assert amounts(["1 234,5 €", "- 12\u202f345 678", "1'000"]) == [1234.5, -12_345_678, 1000]
    with pytest.raises(StokeError, match="line 3: the amount '12 34' is not a number"):
        amounts(["5", "12 34"])


def test_an_empty_amount_is_asked_about(amounts):
    with pytest.raises(StokeError, match=r"line 3: the row is without an amount.*--missing.*--empty-as-zero"):
        amounts(["5", "", "7"])
    assert amounts(["5", "", "7"], missing="") == [5, 7] and amounts(["5", "", "7"], empty_as_zero=True) == [5, 0, 7]


def test_a_folder_that_an_earlier_reader_misread_is_not_up_to_date(tmp_path):
    def as_built_earlier(name, zone):
        (tmp_path / name).write_text(text("{s},{r},{o},{t} 00:30" + zone))
        request = {"input": tmp_path / name, "out": tmp_path / name[0], "split": "100/0/0"}
        manifest = build(**request, time_zone="UTC").folder / "manifest.json"
        edit_json(manifest, lambda record: record["options"].update(time_zone=None) or record["options"].pop("reader"))
        return request

    assert build(**as_built_earlier("same.csv", "Z")).manifest.options["time_zone"] == "UTC"
    with pytest.raises(StokeError, match=r"read these files differently\. Replace it with --overwrite"):
        build(**as_built_earlier("moved.csv", "+02:00"))


@pytest.mark.parametrize(
    ("unit", "steps", "weekly"),
    [
        ("hour", [0, 1, 8], False),
        ("hour", [0, 12, 180], True),
        ("hour", [0, 24, 192], True),
        ("day", [0, 1, 8], True),
        ("month", [0, 1, 8], False),
    ],
)
def test_the_weekly_feature_counts_weeks_in_any_unit(tmp_path, unit, steps, weekly):
    times = [str(pd.Timestamp("2020-01-01") + pd.DateOffset(**{f"{unit}s": step})) for step in steps]
    folder = write_splits(
        tmp_path / "in", train=[("c", "r", "d", times[0]), ("a", "r", "b", times[1])], test=[("a", "r", "b", times[2])]
    )
    shards = build(input=folder, out=tmp_path / "out", task="forecast", granularity=unit)
    candidates = next(shards.batches("test", 1)).candidates
    (features,) = candidates.features[candidates.entity == shards.entities.index("b")]
    assert bool(features[shards.manifest.features.index("pair_weekly")]) == weekly
