"""A user's own rows, with an answer beside each blank."""

import polars as pl

from stoke_read.blanks import Blanks


def filled_table(blanks: Blanks, answers: pl.DataFrame, top: int) -> pl.DataFrame:
    """Return the user's columns, and then ours. `answers` is the `answer_table` of the rows that have a blank."""
    rows = pl.DataFrame({"line": blanks.lines, "blank": blanks.columns})
    has_blank = pl.col("blank").is_not_null()
    rows = rows.with_columns(query=pl.when(has_blank).then(has_blank.cum_sum()).cast(pl.Int64))
    for rank in range(1, min(top, len(answers["rank"].drop_nulls().unique()) or 1) + 1):
        ending = f" {rank}" if rank > 1 else ""
        of_rank = answers.filter(pl.col("rank") == rank)
        of_rank = of_rank.select(
            "query", pl.col("entity").alias("answer" + ending), pl.col("chance").name.suffix(ending)
        )
        rows = rows.join(of_rank, on="query", how="left", maintain_order="left")
    of_questions = answers.select("query", "model", "warnings", "error").unique("query")
    ours = rows.join(of_questions, on="query", how="left", maintain_order="left").drop("query")
    return blanks.rows.hstack(ours.rename(lambda name: _free(name, blanks.rows.columns))) if len(rows) else ours


def _free(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name
