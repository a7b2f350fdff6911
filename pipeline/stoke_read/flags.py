"""The keywords that describe an input, for every command and function that reads one."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from stoke_common.keywords import Flag, flags_in


class Reading(TypedDict, total=False):
    """As a user gives them. `options.ReadOptions` checks them."""

    columns: Annotated[
        str | None,
        Flag(
            'The subject, relation, object and time, by header or by number from 1, as in "from,did,to,day". '
            "Name three if there is no relation.",
            metavar="S,R,O,T",
        ),
    ]
    header: Annotated[
        bool | None, Flag("Whether the first row names the columns. By default that is worked out.", kind=bool)
    ]
    encoding: Annotated[str, Flag("The encoding of the files' text.", "utf-8")]
    sheet: Annotated[str | int | None, Flag("Which sheet of a workbook, by name or by number from 1.", metavar="NAME")]
    separator: Annotated[
        str | None, Flag('What separates the fields, such as "::" or "tab". By default that is worked out.')
    ]
    skip_lines: Annotated[int | None, Flag("How many lines of notes stand above the table.", kind=int, metavar="N")]
    time_format: Annotated[
        str | Sequence[str] | None,
        Flag(
            'A pattern such as "%d/%m/%Y", or "unix", "excel" or "number". Give several if times have several forms.',
            multiple=True,
        ),
    ]
    time_zone: Annotated[
        str | None,
        Flag(
            'The zone in which days begin, such as "Europe/Berlin" or "+05:30". By default a time has the date that is '
            "written, and steps shorter than a day count in UTC.",
            metavar="ZONE",
        ),
    ]
    granularity: Annotated[
        str | None,
        Flag("The length of a step: second, minute, hour, day, week, month or year. For plain numbers, a number."),
    ]
    latest_year: Annotated[
        int | None, Flag("For years of two digits: the latest that they can mean.", kind=int, metavar="YEAR")
    ]
    missing: Annotated[
        str | None,
        Flag(
            'Words that mean no value, as in "NA,NULL", or in one column, as in "time=0". Their rows are left out.',
            metavar="NA,NULL",
        ),
    ]
    not_missing: Annotated[
        str | None, Flag('Words such as "NA" that are names, though they often mean no value.', metavar="NA")
    ]
    two_sided: Annotated[
        bool | None, Flag("Whether subject 1 is another thing than object 1, as with users and items.", kind=bool)
    ]
    split_lists: Annotated[
        bool | None, Flag("Whether a cell such as ['a','b'] gives a row for each member, or is one name.", kind=bool)
    ]
    intervals: Annotated[
        str | None,
        Flag(
            'For rows with a start and an end: "whole" keeps each as one fact, "span" makes a fact for each step, and '
            '"ends" one for each end. By default whole, and span for a forecast.',
            choices=("whole", "span", "ends"),
        ),
    ]


READING = flags_in(Reading)
