"""Files as other programs export them are read at the first try, or at the second with the command that is printed."""

import json
import shlex
from datetime import datetime

import polars as pl
import pytest

from stoke_prep import build
from stoke_prep.cli import main
from stoke_prep.shards import Shards, StokeError
from tests.support import invoke, named_facts, random_facts

FACTS = sorted(set(random_facts(120, days=28)))
COLUMNS = ("subject", "relation", "object", "time")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def facts_of(given, **options):
    return sorted(named_facts(build(input=given, out="out", split="100/0/0", overwrite=True, **options)))


def table(rows=FACTS, columns=COLUMNS):
    return pl.DataFrame(rows, columns, orient="row")


def in_form(form):
    return [(*fact[:3], datetime.fromisoformat(fact[3]).strftime(form)) for fact in FACTS]


def test_all_problems_are_reported_at_once_and_the_last_line_reads_the_file(tmp_path):
    rows = [*in_form("%d/%m/%Y"), ("NA", "r0", "e1", "01/01/2020"), ("e1", "r0", "['é','e2']", "02/01/2020")]
    text = table(rows, ["a", "b", "c", "d"]).write_csv()
    (tmp_path / "my file.csv").write_bytes(text.encode("cp1252"))
    message = invoke(main, "build", "--input", "my file.csv", "--out", "out", code=1).stderr
    assert "There are 5 things to settle" in message
    assert all(cause in message for cause in ("not utf-8", "no column is named", "a list", "'NA'", "never guessed"))
    invoke(main, *shlex.split(message.splitlines()[-1])[1:])
    listed = {("e1", "r0", "é", "2020-01-02"), ("e1", "r0", "e2", "2020-01-02")}
    assert set(named_facts(Shards("out"))) == {*FACTS, *listed}


def test_columns_that_only_the_user_can_name_hold_back_no_other_problem(tmp_path):
    rows = [(f"c{s}", r, o, t) for s, r, o, t in in_form("%m/%d/%Y")] + [("ce1", "r0", "NA", "01/20/2020")]
    table(rows, ["a", "b", "c", "d"]).write_csv("f.csv")
    line = invoke(main, "preview", "f.csv", code=1).stderr.splitlines()[-1]
    assert line == "main preview f.csv --columns SUBJECT,RELATION,OBJECT,4 --missing NA --time-format %m/%d/%Y"


def test_from_python_the_message_ends_with_keywords_and_the_trials_log_nothing(caplog):
    caplog.set_level("INFO", "stoke")
    with pytest.raises(StokeError, match=r"missing='NA', time_format='%d/%m/%Y'$"):
        facts_of(table([*in_form("%d/%m/%Y"), ("NA", "r0", "e1", "01/01/2020")]), time_zone="UTC")
    assert not caplog.text


@pytest.mark.parametrize(
    "cell", ["['a','b c']", '["a", "b c"]', "['a' 'b c']", "[a, b c]", '{a,"b c"}', "['a', None, 'b c']"]
)
def test_a_list_in_a_cell_is_asked_about(cell):
    given = table([("x", "r", cell, "2020-01-01"), ("y", "r", "[]", "2020-01-02"), ("y", "r", "z", "2020-01-02")])
    with pytest.raises(StokeError, match=r"row 1: .* looks like a list"):
        facts_of(given)
    assert [fact[2] for fact in facts_of(given, split_lists=True)] == ["a", "b c", "z"]
    assert [fact[2] for fact in facts_of(given, split_lists=False)] == [cell, "[]", "z"]


def test_brackets_in_a_name_are_no_list():
    names = ["[deleted]", "dependabot[bot]", "[1] and [2, 3]", "(48.1, 11.5)"]
    assert {fact[2] for fact in facts_of(table([("x", "r", name, "2020-01-01") for name in names]))} == {*names}


def test_a_typed_list_is_split_as_one_in_text_is():
    given = table([("x", "r", ['say "hi", é', "b"], "2020-01-01")])
    given.write_parquet("f.parquet")
    given.write_json("f.json")
    given.write_ndjson("f.jsonl")
    for each in (given, "f.parquet", "f.json", "f.jsonl"):
        assert [fact[2] for fact in facts_of(each, split_lists=True)] == ["b", 'say "hi", é']


def nested_records():
    return [
        {"type": r, "actor": {"id": 10**20 + n, "login": s}, "repo": {"owner": {"name": o}}, "at": t}
        | {"payload": [{"size": float("nan")}, "NaN", [1], None][n % 4]}
        for n, (s, r, o, t) in enumerate(FACTS)
    ]


@pytest.mark.parametrize("form", ["lines", "array", "indented array"])
def test_json_with_nested_keys(tmp_path, form):
    records = nested_records()
    text = json.dumps(records, indent=2 if form == "indented array" else None)
    (tmp_path / "f.json").write_text("\ufeff" + ("\n".join(map(json.dumps, records)) if form == "lines" else text))
    assert facts_of("f.json", columns="actor.login,type,repo.owner.name,at") == FACTS
    assert len({fact[0] for fact in facts_of("f.json", columns="actor.id,type,repo.owner.name,at")}) == len(FACTS)


def test_the_fields_of_a_struct_have_the_same_names():
    given = pl.DataFrame([{key: value for key, value in row.items() if key != "payload"} for row in nested_records()])
    given = given.with_columns(pl.struct(pl.col("actor").struct.field("login")).alias("actor"))
    given.write_parquet("f.parquet")
    for each in (given, given.to_arrow(), "f.parquet"):
        assert facts_of(each, columns="actor.login,type,repo.owner.name,at") == FACTS


@pytest.mark.parametrize(
    ("text", "message"),
    [('[{"a": 1},\n{"a": }]', "line 2"), ("[1, 2]", "record 1: this is no record"), ("[]", "has no facts")],
)
def test_json_that_holds_no_records(tmp_path, text, message):
    (tmp_path / "f.json").write_text(text)
    with pytest.raises(StokeError, match=message):
        facts_of("f.json")


@pytest.mark.parametrize(
    "form",
    [
        "[%d/%b/%Y:23:30:00 -0500]",
        "[%d/%b/%Y:23:30:00",
        "%d/%b/%Y:23:30:00 +0000",
        "%a %b %d %Y 00:30:00 GMT+0100 (Central European Standard Time)",
        "%a, %d %b %Y 09:00:00 GMT",
    ],
)
def test_the_times_of_a_web_server_and_of_javascript(form):
    assert facts_of(table(in_form(form))) == FACTS


def test_javascripts_offset_counts():
    given = table([("a", "r", "b", "Fri Mar 01 2024 00:30:00 GMT+0100 (Central European Standard Time)")])
    assert facts_of(given, time_zone="UTC")[0][3] == "2024-02-29"


@pytest.mark.parametrize("form", ["%b %d %H:%M:%S", "%m-%d %H:%M:%S", "%d.%m.", "%H:%M"])
@pytest.mark.parametrize("is_given", [False, True])
def test_times_without_a_year_are_refused_for_that(form, is_given):
    with pytest.raises(StokeError, match="has no year"):
        facts_of(table(in_form(form)), time_format=form if is_given else None)


def test_naming_both_ends_and_no_relation_means_that_there_is_none():
    facts = facts_of(table(columns=["buyer", "price", "ware", "date"]), columns="subject=buyer,object=ware")
    assert set(facts) == {(s, "links to", o, t) for s, _, o, t in FACTS}


def test_the_command_to_copy_does_not_choose_between_day_first_and_month_first():
    table([("a", "r", "b", "01/02/2020")]).write_csv("f.csv")
    assert invoke(main, "preview", "f.csv", code=1).stderr.endswith("f.csv --time-format PATTERN\n")
