import csv
import gzip
import io
from datetime import UTC, date, datetime

import polars as pl
import pytest

from stoke_common import limits
from stoke_prep import build
from stoke_prep.shards import StokeError
from stoke_read import lines
from tests.support import named_facts, random_facts, real_data, write_facts, write_splits

FACTS = [
    ("NA", "Arrest, detain", "007", "2014-01-02"),
    ('"Nick" Xenophon', "null", "Côte d'Ivoire", "2014-01-13"),
    ("007", "Meet; greet", 'Austin "Jack"', "2014-03-01"),
    ("=1+1", "null", "NA", "2014-01-02"),
]
CLEAN = "".join("\t".join(fact) + "\n" for fact in FACTS)
HEADER = ("subject", "relation", "object", "time")


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="facts.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return build(
            input=tmp_path / name, out=tmp_path / "out", **{"split": "100/0/0", "not_missing": "NA,null"} | options
        )

    return read


FORMS = {
    "clean": (CLEAN, {}),
    "bom, crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "cr, no last newline": (CLEAN.replace("\n", "\r")[:-1], {}),
    "blank lines, padding": ("\n \n" + CLEAN.replace("\t", " \t ").replace("\n", " \n\t\t\t\n"), {}),
    "decomposed accent": (CLEAN.replace("ô", "o\u0302"), {}),
    "comma": (as_csv(FACTS), {}),
    "semicolon": (as_csv([HEADER, *FACTS], delimiter=";"), {}),
    "quoted tabs": (as_csv(FACTS, delimiter="\t"), {}),
    "all quoted, bom": ("\ufeff" + as_csv([HEADER, *FACTS], quoting=csv.QUOTE_ALL), {}),
    "sep line": ("sep=;\n" + as_csv(FACTS, delimiter=";"), {}),
    "trailing separator": (as_csv([(*fact, "") for fact in [HEADER, *FACTS]]), {}),
    "other names and order": (as_csv([("DATE", "Tail", "relation_type", " head")] + [f[::-1] for f in FACTS]), {}),
    "title": ("My events, 2014\n\n" + as_csv([HEADER, *FACTS]), {}),
    "repeated header": (as_csv([HEADER, *FACTS[:2], HEADER, *FACTS[2:]]), {}),
    "bars": (as_csv([HEADER, *FACTS], delimiter="|"), {}),
    "extra columns": (as_csv([("id", *HEADER, "source")] + [(1, *f, "a\nb") for f in FACTS]), {}),
    "columns by name": (as_csv([("a", "b", "c", "d"), *FACTS]), {"columns": "A,b,c,d"}),
    "columns by role": (as_csv([("a", *HEADER[1:]), *FACTS]), {"columns": "subject=a"}),
    "columns by number": (as_csv([f[::-1] for f in FACTS]), {"columns": "4,3,2,1"}),
    "columns by number, header": (as_csv([("a", "b", "c", "d"), *FACTS]), {"columns": "1,2,3,4"}),
    "cp1252": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16 gzip": (gzip.compress(CLEAN.encode("utf-16")), {"encoding": "utf-16", "name": "f[1].TXT.gz"}),
    "date-times": (CLEAN.replace("\n", "T13:05:00.5Z\n"), {}),
    "offsets": (CLEAN.replace("01-13\n", "01-13 23:30-05:00\n"), {}),
    "offsets in utc": (CLEAN.replace("01-13\n", "01-12 23:30-05:00\n"), {"time_zone": "UTC"}),
    "yyyymmdd": (CLEAN.replace("-", ""), {}),
    "unix": (
        as_csv([(*f[:3], int(datetime.fromisoformat(f[3]).replace(tzinfo=UTC).timestamp()) + 9) for f in FACTS]),
        {},
    ),
    "day first": (
        as_csv([(*f[:3], f"{date.fromisoformat(f[3]):%d/%m/%Y}") for f in FACTS]),
        {"time_format": "%d/%m/%Y"},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_facts(read, form):
    content, options = FORMS[form]
    shards = read(content, **options)
    assert named_facts(shards) == FACTS
    assert shards.entities == sorted(shards.entities)


def test_parquet_with_typed_dates(read):
    file = io.BytesIO()
    pl.DataFrame(FACTS, HEADER, orient="row").with_columns(
        pl.col("time").str.to_datetime(time_zone="UTC")
    ).write_parquet(file)
    assert named_facts(read(file.getvalue(), "f[1].parquet")) == FACTS


def test_blocks_and_a_late_quote_keep_rows_and_line_numbers(read, monkeypatch):
    monkeypatch.setattr(lines, "_BLOCK", 64)
    facts = [*dict.fromkeys(random_facts(40)), ("a,b", "r", "c", "2020-01-01")]
    with pytest.raises(StokeError, match=f"line {len(facts) + 1}: 2 fields"):
        read(as_csv([*facts, ("a", "b")]))
    assert named_facts(read(as_csv(facts))) == facts


MISTAKES = [
    (CLEAN + "\na\tb\tc\n", {}, r"facts.csv, line 6: 3 fields"),
    ("a\tb\t\t2014-01-01\n", {}, r"no facts: its rows were all left out \(1 with no object"),
    (CLEAN + "a\tb\tc\t\n", {}, r"line 5: the row is undated"),
    (CLEAN + "a\tb\tc\t2014-02-30\n", {}, r"line 5: '2014-02-30' is not a date"),
    (CLEAN.replace("-", "") + "a\tb\tc\t20141301\n", {}, r"line 5: '20141301' is not a date"),
    ("a,b,c,1\na,b,c,2\na,b,c,2.5\n", {}, r"line 3: '2.5' is not a whole number"),
    ("a,b,c,2014-01-01\na,b,Korea, South,2014-01-01\n", {}, r"line 2: 5 fields.*quotes"),
    ('a,b,c,1\n"a,b,c,2\na,b,c,3\n', {}, r"line 2: a quoted field"),
    ("a,b,c,01/02/2014\n", {}, r"never guessed.*%d/%m/%Y.*%m/%d/%Y"),
    ("a,b,c,01/02/14\n", {"time_format": "%d/%m/%Y"}, r"line 1.*%d/%m/%y"),
    ("a,b,c,1\n", {"time_format": "dd/mm"}, r"--time-format dd/mm cannot be used"),
    ("My events\n\n" + CLEAN, {}, r"line 1: this row has 1 field"),
    ("un,deux,trois,quatre\na,b,c,1\n", {}, r"--columns"),
    ("subject,relation,object,date,time\na,b,c,2014-01-01,10:00\n", {}, r"more than one column could be the time"),
    ("a,b,c,2001,2003\na,b,d,2002,2009\n", {}, r"intervals"),
    (CLEAN.encode("cp1252"), {}, r"line 2: this is not utf-8.*--encoding"),
    (CLEAN, {"encoding": "klingon"}, r"not a text encoding"),
    (gzip.compress(CLEAN.encode())[:-9], {"name": "f.gz"}, r"not a whole gzip"),
    (CLEAN, {"name": "f.parquet"}, r"not a Parquet"),
    ("", {}, r"no facts"),
    (",".join(HEADER), {}, r"no facts"),
    (CLEAN, {"columns": "1,2,3,9"}, r"asks for '9'"),
    (CLEAN, {"split": "80/30/10"}, r"adding up to 100"),
    (CLEAN, {"granularity": "7"}, r"choose from second"),
    ("a,b,c,1\n", {"split": "80/10/10"}, r"too few distinct facts"),
    ("a,b,c,1\na,b,c,2\na,b,c,5000000000\n", {"time_format": "number"}, r"Too many time steps"),
    ("a,b,c,1\n" + "x" * (limits.LINE_CHARACTERS + 1), {}, r"line 2: longer than the limit"),
    (CLEAN, {"facts_per_step": 10**6}, r"Too many tokens"),
    (CLEAN, {"strategy": "wide", "budget": 2000}, r"limit is 1,024"),
]


@pytest.mark.parametrize(("content", "options", "message"), MISTAKES, ids=[message for *_, message in MISTAKES])
def test_mistakes_are_named_and_nothing_is_written(read, tmp_path, content, options, message):
    with pytest.raises(StokeError, match=message):
        read(content, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "limit", ["ENTITIES", "RELATIONS", "FACTS", "ANSWERS_TO_ONE_QUERY", "OTHER_ANSWERS_IN_A_SPLIT"]
)
def test_limits_refuse(read, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(StokeError, match="the limit is 2"):
        read(as_csv(random_facts(200, days=2)), split="80/10/10")
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize(
    ("times", "options", "steps", "unit", "last"),
    [
        (["1990", "1993"], {}, [0, 3], "year", "1993"),
        (["1992", "2016"], {}, [0, 24], "year", "2016"),
        (["2014-11", "2015-02"], {}, [0, 3], "month", "2015-02"),
        (["24", "48", "240"], {}, [0, 1, 9], "day", "240"),
        (["24", "48"], {"time_format": "number"}, [0, 24], "step", "48"),
        (["-3", "0", "7.0"], {}, [0, 3, 10], "step", "7"),
        (["0", "15", "60"], {"granularity": "15"}, [0, 1, 4], "step", "60"),
        (["1388534400000", "1388707200000"], {}, [0, 2], "day", "2014-01-03"),
        (["2014-01-01 10:59", "2014-01-01 13:00"], {"granularity": "hour"}, [0, 3], "hour", "2014-01-01T13"),
        (["2014-01-05", "2014-01-06", "2014-01-12"], {"granularity": "week"}, [0, 1, 1], "week", "2014-01-06"),
        (["1969-12-31 23:00", "1970-01-01 01:00"], {}, [0, 1], "day", "1970-01-01"),
    ],
)
def test_time_units(read, times, options, steps, unit, last):
    shards = read("".join(f"a,r,b{i},{time}\n" for i, time in enumerate(times)), **options)
    axis = shards.manifest.time
    assert (shards.facts()[:, 3].tolist(), axis.unit, axis.label(axis.steps - 1)) == (steps, unit, last)


def test_numbers_as_names_are_in_numeric_order_unless_one_is_not_plain(read):
    assert read("10,1,9,0\n100,1,2,1\n").entities == ["2", "9", "10", "100"]
    assert read("10,1,9,0\n100,1,02,1\n", overwrite=True).entities == ["02", "10", "100", "9"]


def test_warnings(read, caplog):
    read("a,r,b,1\na,r,b,1\nA,r,d,1\n")
    for part in ("1 repeated row,", "letter case", "one step", "trees are empty", "no valid split"):
        assert part in caplog.text


def test_a_single_file_splits_by_seed_and_no_fact_lands_twice(read):
    facts = random_facts(600, entities=8, days=5)
    a, b, c = (
        [named_facts(shards, split) for split in ("train", "valid", "test")]
        for shards in (read(as_csv(facts), split="80/10/10", seed=seed, overwrite=True) for seed in (0, 0, 1))
    )
    assert a == b != c
    assert sum(len(set(split)) for split in a) == len(set(facts))
    assert abs(len(a[0]) - 0.8 * len(set(facts))) <= 24  # three standard deviations
    assert a[2] == [fact for fact in facts if fact in a[2]]


def test_split_by_time_holds_out_the_latest(read, caplog):
    shards = read(as_csv(random_facts(300)), split="70/10/20", split_by="time")
    train, valid, test = (shards.facts(split)[:, 3] for split in ("train", "valid", "test"))
    assert train.max() < valid.min() <= valid.max() < test.min()
    assert "forecasting" in caplog.text


def test_a_folder_with_other_names_and_a_missing_valid_split(tmp_path, caplog):
    facts = list(dict.fromkeys(random_facts(110)))
    write_facts(tmp_path / "in/icews_2014_train.tsv", facts[:100])
    write_facts(tmp_path / "in/TEST", facts[99:])
    assert not (build(input=tmp_path / "in", out=tmp_path / "a").folder / "valid").exists()
    assert "test: 1 rows overlap with train" in caplog.text
    shards = build(input=tmp_path / "in", out=tmp_path / "b", valid_fraction=0.1)
    assert [len(shards.facts(split)) for split in ("train", "valid")] == [90, 10]
    write_facts(tmp_path / "in/dev.txt", facts[:3])
    assert named_facts(build(input=tmp_path / "in", out=tmp_path / "c"), "valid") == facts[:3]
    write_facts(tmp_path / "in/validation.txt", facts[:3])
    with pytest.raises(StokeError, match="two files for valid"):
        build(input=tmp_path / "in", out=tmp_path / "d")


@pytest.mark.parametrize("fact", [(0, 0, 2, 5), ("zed", "r", "abe", 5)])
def test_id_maps_keep_their_ids(tmp_path, fact):
    folder = write_splits(tmp_path / "in", train=[fact], test=[fact], relation2id=[(1,), ("r", 0)])
    write_facts(folder / "entity2id.txt", [("abe", 2, "more"), ("zed", 0, "more"), ("unseen", 1, "more")])
    shards = build(input=folder, out=tmp_path / "out")
    assert (shards.entities, shards.facts("train").tolist()) == (["zed", "unseen", "abe"], [[0, 0, 2, 0]])
    write_facts(folder / "test.txt", [fact, (7, *fact[1:])])
    with pytest.raises(StokeError, match=r"test.txt, line 2: '7' is not in .*entity2id"):
        build(input=folder, out=tmp_path / "other")


@pytest.mark.parametrize(
    "content",
    ['a, "b", c\t0\nd\t1\n', '2\n0\ta, "b", c\n1\td\n', 'Name;ID\r\n"a, ""b"", c";"0"\r\nd;1', "a\tn/a\nd\t1\n"],
)
def test_forms_of_an_id_map(tmp_path, content):
    folder = write_splits(tmp_path / "in", train=[(0, "r", 1, 5)], test=[(1, "r", 0, 5)])
    (folder / "entity2id.txt").write_bytes(content.encode())
    if "n/a" in content:
        with pytest.raises(StokeError, match=r"entity2id\.txt, line 1: expected a name"):
            build(input=folder, out=tmp_path / "out")
    else:
        assert build(input=folder, out=tmp_path / "out").entities == ['a, "b", c', "d"]


@pytest.mark.parametrize(
    ("layout", "entities", "split", "first"),
    [
        ("temp-icews14", 7128, "train", [4809, 1, 5754, 128]),
        ("regcn-icews14s", 7128, "test", [30, 13, 18, 334]),
        ("renet-yago", 10623, "valid", [4048, 1, 4049, 178]),
    ],
)
def test_real_layouts_with_maps(tmp_path, layout, entities, split, first):
    shards = build(input=real_data(f"layouts/{layout}"), out=tmp_path / "out")
    assert (len(shards.entities), len(shards.facts()), shards.facts(split)[0].tolist()) == (entities, 600, first)


@pytest.mark.parametrize(("layout", "name"), [("renet-icews18", "valid.txt"), ("gdelt-sample", "events.txt")])
def test_real_layouts_of_one_file(tmp_path, layout, name):
    folder = real_data(f"layouts/{layout}")
    shards = build(input=folder, out=tmp_path / "out")
    assert set(named_facts(shards)) == {tuple(line.split()[:4]) for line in (folder / name).read_text().splitlines()}
    assert shards.manifest.time.unit == "day"


def test_real_layouts_that_are_not_events(tmp_path):
    assert build(input=real_data("layouts/yago11k"), out=tmp_path / "intervals").manifest.has_intervals
    with pytest.raises(StokeError, match="Undated rows"):
        build(input=real_data("layouts/yago15k"), out=tmp_path / "out")
