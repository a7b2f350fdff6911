"""A number is taken for a date, or a date for a number, only where that is plain."""

import re
import shlex

import pytest

from stoke_prep import build
from stoke_prep.cli import main
from stoke_prep.shards import StokeError
from stoke_train import Predictor, train
from tests.shapes import DAYS, HEADER, NAMES, text
from tests.support import TINY_FORECAST, invoke


@pytest.fixture
def labels(read):
    def labels(header, times, **flags):
        content = (f"subject,relation,object,{header}\n" if header else "") + "".join(
            f"a,r,b,{time}\n" for time in times
        )
        return [fact[3] for fact in read(content, **flags)]

    return labels


@pytest.mark.parametrize(
    ("header", "times", "form", "expected"),
    [
        ("date", [240101, 240131, 240201], "%y%m%d", ["2024-01-01", "2024-01-31", "2024-02-01"]),
        ("", [991231, 991230], "%y%m%d", ["1999-12-31", "1999-12-30"]),
        ("date", [10324, 310324], "%d%m%y", ["2024-03-01", "2024-03-31"]),
        ("date", [1312024, 12012024], "%m%d%Y", ["2024-01-31", "2024-12-01"]),
        ("time", [202052, 202053, 202101], "%G%V", ["2020-12-21", "2020-12-28", "2021-01-04"]),
        ("date", [2024001, 2024366], "%Y%j", ["2024-01-01", "2024-12-31"]),
        ("date", [45292, 45293.75], "excel", ["2024-01-01", "2024-01-02"]),
        ("time", [1000, 1001, 1002], "%Y", ["1000", "1001", "1002"]),
    ],
)
def test_a_number_that_may_be_a_date_is_asked_about(labels, header, times, form, expected):
    with pytest.raises(StokeError, match=rf"--time-format '?{form}.*--time-format number"):
        labels(header, times)
    assert labels(header, times, time_format=form) == expected
    assert labels(header, times, time_format="number") == [str(int(time)) for time in times]


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("step", [1000, 1001, 2000]),
        ("step", [240101, 240102]),
        ("day", [1500, 1501]),
        ("time", [123456, 987654]),
        ("date", [0, 5, 364]),
    ],
)
def test_plain_steps(read, tmp_path, header, times):
    (tmp_path / "f.csv").write_text(f"subject,relation,object,{header}\n" + "".join(f"a,r,b,{t}\n" for t in times))
    assert "unit step" in invoke(main, "preview", tmp_path / "f.csv").stderr


def test_weeks(labels):
    weeks = ["2021-12-27", "2022-01-03"]
    assert (
        labels("date", ["2021-W52", "2022-W01"]) == labels("date", ["2021/52", "2022/01"], time_format="%Y/%V") == weeks
    )
    with pytest.raises(StokeError, match="a year and a week"):
        labels("week", [202101, 202102], columns="time=week")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("yr,mo,day", "{d.year},{d.month},{d.day}"),
        ("a,b,day", "{d.year},{d.month},{d.day}"),
        ("Y,Mon,day", "{d.year},{d:%b},{d.day}"),
    ],
)
def test_a_day_of_the_month_is_not_taken_for_the_time(read, header, row):
    content = f"subject,relation,object,{header}\n" + text("{s},{r},{o}," + row)
    with pytest.raises(StokeError, match=r"add:  --columns time=4\+5\+6"):
        read(content)
    assert read(content, columns="time=4+5+6") == NAMES
    assert read("subject,relation,object,size,day\n" + text("{s},{r},{o},{n},{n}"))[0][3] == "1"


@pytest.mark.parametrize("in_milliseconds", [2, 4])
def test_two_unix_units(read, in_milliseconds):
    content = text("{s},{r},{o},{u}000", NAMES[:in_milliseconds]) + text("{s},{r},{o},{u}", NAMES[in_milliseconds:])
    with pytest.raises(StokeError, match="another unit") as asked:
        read(content)
    assert read(content, time_format=re.findall(r"--time-format (\S+)", str(asked.value))) == NAMES


def test_several_forms_reach_a_run_and_its_questions(tmp_path, read):
    content = HEADER + text("{s},{r},{o},{d:%d/%m/%y}", NAMES[:3]) + text("{s},{r},{o},{d:%d/%m/%Y}", NAMES[3:])
    assert read(content, time_format=["%d/%m/%Y", "%d/%m/%y"]) == NAMES
    with pytest.raises(StokeError, match=r"line 5: .* once for each form"):
        read(content, time_format="%d/%m/%y")
    with pytest.raises(StokeError, match="line 2: '01/05/22' is another time under each"):
        read(content, time_format=["%d/%m/%y", "%m/%d/%y", "%d/%m/%Y"])
    flags = ["--time-format", "%d/%m/%y", "--time-format", "%d/%m/%Y", "--time-zone", "Asia/Tokyo"]
    again = shlex.split(invoke(main, "preview", tmp_path / "facts.csv", *flags).stderr.split("Next: stoke-prep ")[1])
    for _ in range(2):  # the second finds it up to date
        invoke(main, *again, "--task", "forecast", "--out", tmp_path / "shards")
    predictor = Predictor(train(tmp_path / "shards", tmp_path / "run", **TINY_FORECAST))
    answers = [predictor.predict("Ana", "meets", "?", time) for time in ("03/05/22", "03/05/2022", "2022-05-02T20:00Z")]
    assert answers[0] == answers[1] == answers[2] != predictor.predict("Ana", "meets", "?", "2022-05-02")


def test_years_of_two_digits_are_not_in_the_future(labels):
    def years(*given, **flags):
        return [
            time[:4] for time in labels("date", [f"14/03/{year}" for year in given], time_format="%d/%m/%y", **flags)
        ]

    assert years(99, 21) == ["1999", "2021"] and years(72, 68, 65) == ["1972", "1968", "1965"] and years(68) == ["1968"]
    with pytest.raises(StokeError, match=r"line 3: '14/03/62' may be in the future.*--latest-year 2069"):
        years(25, 62)
    assert years(25, 62, latest_year=2069) == ["2025", "2062"] and years(25, 62, latest_year=2025) == ["2025", "1962"]
    assert years(14, 18, latest_year=1950) == ["1914", "1918"]


@pytest.mark.parametrize(
    ("start", "end", "form"),
    [
        ("01/02/2020", "12/31/9999", "%m/%d/%Y"),
        ("02.01.2020 10:00", "31.12.9999 23:59", "%d.%m.%Y %H:%M"),
        ("2 Jan 2020", "31 Dec 9999", None),
        ("20200102", "99991231", None),
        ("2020-01-02T10:00:00.9999", "9999-12-31T23:59:59Z", None),
        ("1577959200000", "253402214400000", None),
        ("43832", "2958465", "excel"),
    ],
)
def test_the_year_9999_is_an_unknown_end(read, start, end, form):
    found = read(f"subject,relation,object,start,end\na,r,b,{start},{end}\n", intervals="span", time_format=form)
    assert found == [("a", "r", "b", "2020-01-02")]


@pytest.mark.parametrize(
    ("time", "form"), [("{t} 00:00:00+02:00", None), ("{d:%d/%m/%Y} 00:30 +0200", "%d/%m/%Y %H:%M %z")]
)
def test_local_midnights(read, caplog, time, form):
    content = text("{s},{r},{o}," + time)
    for zone in (None, "as-written", "Africa/Johannesburg", "+02:00"):
        assert read(content, time_zone=zone, time_format=form) == NAMES
    assert read(content, time_zone="UTC", time_format=form)[0][3] == "2022-04-30" and not caplog.records
    assert read(content, time_format=form, granularity="hour")[0][3] == "2022-04-30T22"


def test_a_zone_moves_unix_times_and_leaves_local_ones(labels, caplog):
    summer_and_winter = [1656649800, 1672547400]  # 04:30 in UTC
    assert labels("time", summer_and_winter, time_zone="America/New_York") == ["2022-07-01", "2022-12-31"]
    assert labels("time", [f"{DAYS[0]} 23:30"], time_zone="Asia/Tokyo") == DAYS[:1] and "has no effect" in caplog.text
    with pytest.raises(StokeError, match="--time-zone Mars is not known"):
        build(input="none.csv", time_zone="Mars")
