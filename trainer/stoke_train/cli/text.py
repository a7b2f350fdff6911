"""What several commands print and check."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from stoke_common.commands import as_arguments, files_given
from stoke_common.console import log, printable, spelled
from stoke_common.facts import Facts
from stoke_common.shell import command_line
from stoke_prep.shards import StokeError
from stoke_train.runs.folder import Run
from stoke_train.runs.lineage import notes_in_words
from stoke_train.runs.outputs import check_output

_PUBLISHED = "  paper's BERT-base, published"


def metrics_table(
    title: str, results: Mapping[str, Mapping[str, Any]], published: Mapping[str, float] | None = None
) -> str:
    """Return the results as a table. `published` has the paper's figures, which stand below those of test."""
    rows = []
    for name, of_split in results.items():
        rows.append((name, of_split))
        rows += [(f"  {rule}, untrained", figures) for rule, figures in of_split.get("baselines", {}).items()]
    quoted = published if "test" in results else None
    labels = [title, *(name for name, _ in rows)]
    if quoted:
        labels.append(_PUBLISHED)
    width = max(len(printable(label)) for label in labels)
    lines = [f"{printable(title):{width}}     MRR  Hits@1  Hits@3  Hits@10    Queries"]
    for name, figures in rows:
        cells = "{mrr:.4f}  {hits@1:.4f}  {hits@3:.4f}   {hits@10:.4f}  {queries:9,}".format_map(figures)
        lines.append(f"{printable(name):{width}}  {cells}{_notes(figures)}")
    if quoted:
        mrr, *hits = (f"{value:.3f}" for value in quoted.values())
        lines.append(f"{_PUBLISHED:{width}}  {mrr}   {hits[0]}   {hits[1]}    {hits[2]}")
    return "\n".join(lines)


def _notes(figures: Mapping[str, Any]) -> str:
    """Return what stands after a row's metrics."""
    notes = ""
    if "sampled_from" in figures:
        notes += f" (a sample of {figures['sampled_from']:,})"
    if words := notes_in_words(figures):
        notes += f" ({words})"
    if "calibration_error" in figures:
        notes += f"  calibration error {figures['calibration_error']:.3f}"
    if "chance_error" in figures:
        notes += f"  chance error {figures['chance_error']:.3f}"
    return notes


def warn_unless_ahead(results: Mapping[str, Mapping[str, Any]]) -> None:
    """Warn of each split on which the model's MRR is no better than a baseline's."""
    for split, of_split in results.items():
        baselines = {name: of_rule["mrr"] for name, of_rule in of_split.get("baselines", {}).items()}
        if baselines and max(baselines.values()) >= of_split["mrr"]:
            best = max(baselines, key=baselines.__getitem__)
            log.warning(
                "On %s the model does not beat %s, which needs no training: MRR %.4f against %.4f.",
                split,
                best,
                of_split["mrr"],
                baselines[best],
            )


def question_words(options: Mapping[str, Any], question: Sequence[str]) -> list[str]:
    """Return a question as stoke-predict prints it, in the words that ask it again."""
    *names, time = map(printable, question)
    recorded = options.get("time_format") or []
    for form in [recorded] if isinstance(recorded, str) else recorded:
        with suppress(ValueError):  # the data's own form is tried first, and might read an ISO date another way
            datetime.strptime(time, form)
            time = datetime.fromisoformat(time).strftime(form)
    return as_arguments([*names, time])


def example_question(run: Run, flags: Sequence[str] = ()) -> str:
    """Return a stoke-predict command that works on this run."""
    manifest = run.manifest
    if manifest.visibility.sees_only_the_past:
        fact = Facts.from_array(run.facts()).row(-1)
        time = manifest.time.steps - 1 + manifest.visibility.horizon
    else:
        fact = Facts.from_array(next(filter(len, run.fact_chunks()))).row(0)
        time = fact.time
    question = [spelled(run.entities[fact.subject]), run.relations[fact.relation], "?", manifest.time.label(time)]
    for flag, name in run.own_code.items():
        flags = [*flags, flag, name]
    return command_line("stoke-predict", "--run", run.folder, *flags, *question_words(run.manifest.options, question))


def check_outputs(**endings_of_flag: tuple[str, ...]) -> None:
    """Refuse the running command's outputs before the work is done. Each flag's file must have one of its endings.

    Every file that the command line names under another flag counts as an input.
    """
    parameters = click.get_current_context().params
    for flag, endings in endings_of_flag.items():
        name = parameters[flag]
        if name is None:
            continue
        if Path(name).suffix.lower() not in endings:
            raise StokeError(f"--{flag} {name}: the name must end in {' or '.join(endings)}.")
        check_output(name, endings, files_given(but=flag))
