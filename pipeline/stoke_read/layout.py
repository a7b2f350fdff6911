"""Which columns of a table are the subject, relation, object and time. Where that is not plain, the user is asked."""

import re

from stoke_common.console import StokeError, counted
from stoke_common.facts import FACT_COLUMNS
from stoke_read.amounts import AMOUNT
from stoke_read.columns import Roles, chosen_columns, columns_called, used_columns
from stoke_read.options import ReadOptions
from stoke_read.sample import DATE, MAY_MEAN_NOTHING, NUMBER, OTHER, YEAR, Sample, is_numbering, named, plain

_YEAR_NAME = re.compile("year|^(yr|y|yy|yyyy)$")
_MONTH_NAME = re.compile("month|^(mon?|m|mm|mth)$")
_USUAL: Roles = {"subject": [0], "relation": [1], "object": [2], "time": [3]}


def is_usual(roles: Roles) -> bool:
    return all(roles[role] == columns for role, columns in _USUAL.items())


def find_layout(sample: Sample, options: ReadOptions, judge: bool) -> Roles:
    """Return which column has which role.

    `judge` is false for rows that need not look like a graph of their own, such as questions.
    """
    layout = _layout_of_facts(sample, options, judge)
    for role, name in options.extra_columns.items():
        flag = "--amount" if role == AMOUNT else "--by"
        matching = columns_called(sample, name)
        if len(matching) != 1 and options.keeps_bad_rows:
            raise sample.ask(f"there must be one column with the header {name!r}", "Add it, or rename one.")
        if len(matching) != 1:
            raise sample.ask(f"{flag} asks for {name!r}, which is not one column", "Give its header or its number.")
        if matching == layout["time"]:
            raise StokeError(f"{flag} {name} is the column of times. Choose another.")
        layout = layout | {role: matching}
    return layout


def _layout_of_facts(sample: Sample, options: ReadOptions, judge: bool) -> Roles:
    chosen = chosen_columns(sample, options)
    if not (chosen.keys() & {"time", "end"} or (options.keeps_bad_rows and not options.keeps_all_cells)):
        chosen |= _bounds_by_header(sample, chosen, bool(options.intervals))
    roles = (*FACT_COLUMNS, "end") if options.intervals or "end" in chosen else FACT_COLUMNS
    if len(chosen) == len(roles):
        return {role: chosen[role] for role in roles}
    has_only_numbers = is_numbering(sample.header) and sample.header[0] and sample.rows and not chosen
    if sample.header and not has_only_numbers:
        return _by_header(sample, chosen, roles)
    if chosen:
        raise sample.ask("this is not a header, so --columns must give every column")
    return _by_position(sample, options, judge)


def _without_chosen(header: list[str], chosen: Roles) -> list[str]:
    """Return the header with no name for the columns that have a role already."""
    taken = used_columns(chosen)
    return ["" if column in taken else name for column, name in enumerate(header)]


def _bounds_by_header(sample: Sample, chosen: Roles, are_asked_for: bool) -> Roles:
    """Return the columns of a start and an end, if one of each is named so and holds times, and none is the time."""
    header = _without_chosen(sample.header, chosen)
    if any(named(header, "time")) and not are_asked_for:
        return {}
    bounds = {}
    for role, bound in (("time", "start"), ("end", "end")):
        usual, other = named(header, bound)
        # `from` and `to` often hold the two entities, whose ids may look like years.
        columns = [i for i in usual if bound == "end" or _mostly_have_digits(sample.values(i))]
        columns = columns or [i for i in other if sample.look(i) >= YEAR or not sample.values(i)]
        if len(columns) != 1:
            return {}
        bounds[role] = columns
    return bounds


def _mostly_have_digits(values: set[str]) -> bool:
    return 2 * sum(bool(re.search(r"\d|##", value)) for value in values) > len(values)


def _by_header(sample: Sample, chosen: Roles, roles: tuple[str, ...]) -> Roles:
    header = _without_chosen(sample.header, chosen)
    names = [plain(name) for name in header]
    layout = {}
    for role in roles:
        usual, other = named(header, role)
        if role == "time" and "end" in roles:
            usual = named(header, "start").usual or usual
        matches = usual or other
        parts = [names.index(part) for part in ("year", "month", "day") if part in names]
        if role in chosen:
            layout[role] = chosen[role]
        elif role == "time" and sorted(parts) == matches and [names[i] for i in parts[:2]] == ["year", "month"]:
            layout[role] = parts
        elif role == "relation" and not matches and sum(map(bool, sample.header)) == len(roles) - 1:
            layout[role] = []
        elif role == "relation" and not matches and chosen.keys() >= {"subject", "object"}:
            layout[role] = []  # the user has named the others, and left it out
        elif len(matches) == 1:
            layout[role] = matches
        elif role == "time" and not matches and (ends := _named_ends(sample)):
            raise _intervals(sample, *ends, "")
        else:
            raise sample.ask(
                f"more than one column could be the {role}" if matches else f"no column is named as the {role}"
            )
    _check_ends_belong_together(sample, header, layout, chosen)
    if "time" not in chosen and len(layout["time"]) == 1 and names[layout["time"][0]] in ("year", "month", "day"):
        _check_best_time(sample, layout)
        _check_is_whole_time(sample, layout)
    return layout


def _check_ends_belong_together(sample: Sample, header: list[str], layout: Roles, chosen: Roles) -> None:
    """Ask if another column may be the subject or the object. `header` has the names that are not chosen yet.

    In `from,to,subject`, the usual name is not the one that belongs with `to`.
    """
    for role, opposite in (("subject", "object"), ("object", "subject")):
        (its_column,) = layout[role]
        (mate,) = layout[opposite]
        if role in chosen or mate not in named(sample.header, opposite).other:
            continue
        for second in named(header, role).other:
            if second != its_column and sample.shared(second, mate) >= sample.shared(its_column, mate):
                raise sample.ask(f"column {sample.title(its_column)} or {sample.title(second)} could be the {role}")


def _check_is_whole_time(sample: Sample, roles: Roles) -> None:
    """Ask if the time may be only a part of a date: a `day` that never passes 31, or a `month` that never passes 12."""

    def stays_within(column: int, least: int, most: int) -> bool:
        values = [value.removesuffix(".0") for value in sample.values(column)]
        return bool(values) and all(
            re.fullmatch("[0-9]{1,4}", value) and least <= int(value) <= most for value in values
        )

    time = roles["time"][0]
    used = used_columns(roles)
    unit = plain(sample.header[time])
    others = [i for i in range(len(sample.header)) if i not in used]
    if unit == "year" or not stays_within(time, 1, 31 if unit == "day" else 12):
        return
    years = [i for i in others if stays_within(i, 1800, 2100) or _YEAR_NAME.search(plain(sample.header[i]))]
    months = [i for i in others if i not in years and stays_within(i, 1, 12)] if unit == "day" else []
    named_months = [i for i in others if unit == "day" and _MONTH_NAME.search(plain(sample.header[i]))]
    if years or named_months:
        parts = [years, named_months or months] if unit == "day" else [years]
        if all(len(matching) == 1 for matching in parts):
            joined = "+".join(str(column + 1) for column in (*(matching[0] for matching in parts), time))
        else:
            joined = "YEAR+MONTH+DAY" if unit == "day" else "YEAR+MONTH"
        raise sample.ask(
            f"column {sample.title(time)} may be only a part of a date",
            f"If it is, add:  --columns time={joined}\nIf it is the whole time, give --columns time={time + 1}",
            columns=f"time={joined}",
        )


def _named_ends(sample: Sample) -> tuple[int, int] | None:
    starts = named(sample.header, "start").usual
    ends = named(sample.header, "end").usual
    return (starts[0], ends[0]) if starts and ends else None


def _intervals(sample: Sample, start: int, end: int, first: str) -> StokeError:
    return sample.ask(
        f"columns {sample.title(start)} and {sample.title(end)} look like the two ends of intervals",
        "Add --intervals whole to keep each as one fact, --intervals span for a fact at each step, or --intervals ends "
        "for an event at each end.\n"
        f"To read the start alone as the time, add:  --columns {first or 'time='}{start + 1}",
        intervals="whole",
    )


def _check_best_time(sample: Sample, roles: Roles) -> None:
    time = roles["time"][0]
    if sample.look(time) < DATE:
        used = set(used_columns(roles)) if sample.header else set()
        if not sample.header and sample.look(2) == DATE and (sample.look(0) == DATE or sample.look(time) == YEAR):
            used = {0, 2}  # long ids, or objects that are dates
        for column in sorted(set(range(sample.width)) - used):
            if sample.look(column) == DATE:
                raise sample.ask(f"column {sample.title(column)} looks more like times than {sample.title(time)}")


def _by_position(sample: Sample, options: ReadOptions, judge: bool) -> Roles:
    first = sample.rows[0]
    count = len(first) - 1 if options.intervals else len(first)
    if count == 3 and (sample.look(2) == DATE or (first[2] == "?" and not judge)):
        roles: Roles = {"subject": [0], "relation": [], "object": [1], "time": [2]}
        if options.intervals:
            roles["end"] = [3]
        return roles
    if count < 3:
        raise sample.ask(
            f"this row has {counted(len(first), 'field')}, which is too few for a fact",
            "Each row needs a subject, an object and a time, parted by tabs, commas, semicolons, bars or spaces.",
        )
    if count == 3 and options.intervals:
        raise sample.ask("--intervals needs a start and an end, and this row has no fifth field")
    if count == 3 and sample.look(2) == OTHER:
        raise sample.ask("this row has three fields, and the last is no time. Undated rows cannot be used")
    if count == 3:
        raise sample.ask("the third column may be a time or, in undated rows, which cannot be used, the object")
    if not re.search(r"\d|####|^\?$", first[3]) and sample.look(3) < NUMBER:
        raise sample.ask(f"{first[3]!r} in column 4 is not a time, and the row is not a header that is known")
    if not re.search(r"\d|####|^\??$", first[3]):
        raise sample.ask(f"{first[3]!r} is not a time like those below it, and the row is not a header that is known")
    if options.intervals:
        return _USUAL | {"end": [4]}
    if count > 4 and _is_end(sample):
        if any("##" in bound for column in (3, 4) for bound in sample.values(column)):  # as only intervals are written
            return _USUAL | {"end": [4]}
        raise _intervals(sample, 3, 4, "1,2,3,")
    if judge:
        _check_best_time(sample, _USUAL)
        _check_usual_order(sample)
    return _USUAL


def _check_usual_order(sample: Sample) -> None:
    """Ask if the values speak against the field's usual order: subject, relation, object and time."""
    cause = ""
    relations = len(sample.values(1))
    objects = len(sample.values(2))
    if relations > max(objects, 5) or sample.has_weights(2):
        cause = "column 2 looks more like the objects than column 3 does"
    for first, second in ((0, 1), (1, 2)):
        if sample.hold_the_same(first, second) and sample.shared(first, second) > 2 * sample.shared(0, 2):
            cause = f"columns {first + 1} and {second + 1} hold the same names, as subjects and objects do"
    if sample.hold_the_same(1, 2) and relations > 0.8 * objects and sample.ascends(0) and not sample.ascends(3):
        cause = "column 1 rises as times do, and columns 2 and 3 hold the same names"
    if objects and sample.values(2) <= set(MAY_MEAN_NOTHING) and sample.width > 4:
        cause = "column 3 holds no names"
    if cause:
        raise sample.ask(f"{cause}, so the order may not be the usual --columns 1,2,3,4")


def _is_end(sample: Sample) -> bool:
    """Return whether the fifth column ends what the fourth starts. Some benchmarks have an unused number there."""
    start = sample.look(3)
    end = sample.look(4)
    if end == DATE or start == end == YEAR:
        return start > NUMBER
    pairs = [f"{a} {b}" for a, b in zip(*sample.columns[3:5], strict=True)]
    numbers = [tuple(map(int, pair.split())) for pair in pairs if re.fullmatch(r"-?\d{1,18} -?\d{1,18}", pair)]
    varies = len({second for _, second in numbers}) > 1
    in_order = sum(first <= second for first, second in numbers)
    return varies and in_order > 0.8 * len(numbers)
