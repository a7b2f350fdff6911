"""Files that our own commands wrote: telling them from a user's facts, and reading their names back as they were."""

import re
from collections.abc import Iterable

import polars as pl

# A table is a command's output if it has all of these columns.
_OUTPUT_COLUMNS = (
    ("stoke-forecast", {"subject", "relation", "object", "chance", "new", "from", "to"}),
    ("stoke-forecast", {"chance", "expected", "low", "high", "from", "to"}),
    ("stoke-review", {"seen", "expected", "low", "high", "p", "from", "to"}),
    ("stoke-audit", {"subject", "relation", "object", "time", "plausibility"}),
    ("stoke-predict", {"query", "subject", "relation", "object", "time", "rank", "entity", "score", "known"}),
    ("stoke-predict", {"line", "blank", "answer", "chance", "model", "warnings", "error"}),
    ("stoke-eval", {"subject", "relation", "time", "answer", "rank"}),
    ("stoke-export", {"id", "name", "vector"}),
    ("stoke-compare", {"run", "seeds", "mrr", "mrr_diff"}),
)

# What a spreadsheet would run: at the start of a name, or after a character on which it might split the name into
# cells. Apostrophes that are there already count too, so that taking one away always gives the name back.
_FORMULA_AT_START = r"('*[=+\-@\t\r])"
_CELL_BREAK = r"([;\t\r\n])"
_FORMULA_AFTER_BREAK = r"""('*[ "]*[=+\-@])"""


def command_that_wrote(columns: Iterable[str]) -> str | None:
    names = set(columns)
    return next((command for command, its_columns in _OUTPUT_COLUMNS if its_columns <= names), None)


def header_names(line: str) -> list[str]:
    """Return the columns of a CSV that we wrote, also if a spreadsheet has saved it again."""
    return re.findall(r"[\w@]+", line)


def guard_formulas(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe wherever a cell could begin with a formula.

    Quotes alone would not do: split on another separator, a field no longer starts with its quote.
    """
    inside = text.str.replace_all(_CELL_BREAK + _FORMULA_AFTER_BREAK, "$1'$2")
    return inside.str.replace("^" + _FORMULA_AT_START, "'$1")


def unguard_formulas(text: pl.Expr) -> pl.Expr:
    """Do the opposite of `guard_formulas`."""
    started = text.str.replace("^'" + _FORMULA_AT_START, "$1")
    return started.str.replace_all(_CELL_BREAK + "'" + _FORMULA_AFTER_BREAK, "$1$2")


def unguarded(name: str) -> str:
    """Do as `unguard_formulas`, for one name."""
    started = re.sub("^'" + _FORMULA_AT_START, r"\1", name)
    return re.sub(_CELL_BREAK + "'" + _FORMULA_AFTER_BREAK, r"\1\2", started)
