"""The command `stoke-eval`."""

import json
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

import stoke_prep
import stoke_train
from stoke_common.commands import command_with, flags_given, is_given, values_given
from stoke_common.console import StokeError, log
from stoke_common.options import flag, flags_of
from stoke_common.shell import command_line
from stoke_read.options import READING, ReadOptions
from stoke_train.config.ranking import EvaluateOptions, ModelOptions
from stoke_train.runtime.allocator import return_freed_memory, tune_allocator

if TYPE_CHECKING:
    from stoke_prep.shards import Catalog, RowSource
    from stoke_train.runs.folder import Trained

_RELATIONS_SHOWN = 10
_OF_ANY_QUESTION = {"filter", "keep_overlap", "eval_limit", "device", "model", "strategy"}


@dataclass(frozen=True, kw_only=True)
class _WithoutShards:
    heading = "Ranking a forecaster without shards"

    dataset: str | None = flag(None, "In place of --shards: a benchmark. No rows are stored.", metavar="NAME")
    input: tuple[str, ...] = flag(
        (), "The same for your own facts. It can be repeated.", metavar="FILE_OR_FOLDER", multiple=True
    )
    split_by: str | None = flag(
        None, "How to split one --input: 80/10/10 by time, or as TGB does.", choices=("time", "tgb")
    )
    horizon: int | None = flag(
        None, "A forecast sees facts at least K steps old. By default the run's, or 1.", metavar="K"
    )


@dataclass(frozen=True, kw_only=True)
class _OtherQuestions:
    heading = "Ranking relations or times"

    ask: str = flag(
        "entity",
        "What to rank. A relation or a time takes many queries, so by default 300 facts are asked about.",
        choices=("entity", "relation", "time"),
    )
    strategy: str | None = flag(
        None, "A function: the one that chose the run's trees, if they are your own.", metavar="MODULE:NAME"
    )


@dataclass(frozen=True, kw_only=True)
class _Output:
    scores: str | None = flag(
        None,
        "In place of a run: any system's answers, with the columns subject, relation, object, time, entity and score.",
        metavar="FILE",
    )
    json: bool = flag(False, "Print the metrics as JSON.")
    breakdown: bool = flag(False, "List every relation. With --json, add the key `breakdown`.")
    ranks: str | None = flag(None, "Write each query's rank, with names and dates.", metavar="FILE.parquet")


@dataclass(frozen=True, kw_only=True)
class EvalCommand(EvaluateOptions, _Output, _WithoutShards, _OtherQuestions, ReadOptions):
    pass


@command_with(EvalCommand, first=("filter", "eval_limit", "model"))
def main(options: EvalCommand) -> None:
    """Rank a split with a run's best checkpoint, the built-in model or a file of scores, beside untrained baselines."""
    if options.scores and (options.run or options.zero_shot or options.ask != "entity"):
        raise click.UsageError(
            "--scores takes the place of a model, so it does not go with --run, --zero-shot or --ask."
        )
    from stoke_train.cli.text import check_outputs, warn_unless_ahead
    from stoke_train.runs.model_folder import open_trained
    from stoke_train.runtime.process_group import is_leader

    tune_allocator()
    check_outputs(ranks=(".parquet",))
    of_the_data = _names_of_the_data(options)
    on_demand = _rows_on_demand(options, of_the_data) if of_the_data else None
    with on_demand.keeping_index() if on_demand else nullcontext():
        ranking = _ranking(options, on_demand)
        if not is_leader():
            return
        if options.ranks:
            ranking.write(options.ranks)
        result = _figures(options, ranking)
    return_freed_memory()
    if not options.no_baselines:
        result["baselines"] = ranking.baselines()
    trained = open_trained(options.run) if options.run else None
    result |= _how_it_was_ranked(options, ranking, trained)
    if not options.json:
        _print_tables(options, ranking, trained, result)
    elif options.breakdown:
        click.echo(json.dumps(result | {"breakdown": ranking.breakdown()}))
    else:
        click.echo(json.dumps(result))
    warn_unless_ahead({options.split: result})
    _say_next(options, ranking.catalog, trained)


def _names_of_the_data(options: EvalCommand) -> list[str]:
    """Return the given options that describe rows to build. Without such rows, those of reading are for --scores."""
    names = list(flags_of(_WithoutShards))
    if options.dataset or options.input or not options.scores:
        names += READING
    return list(filter(is_given, names))


def _ranking(options: EvalCommand, on_demand: "RowSource | None") -> Any:
    given = values_given(options, [*flags_of(EvaluateOptions).keys() - {"run", "split", "no_baselines"}, "strategy"])
    if on_demand:
        given["shards"] = on_demand
    idle = {"strategy"} if options.ask == "entity" else given.keys() - _OF_ANY_QUESTION
    if words := flags_given(idle):
        log.warning("%s has no effect with --ask %s.", words[0], options.ask)
    given = {name: value for name, value in given.items() if name not in idle}
    if options.scores:
        of_reading_scores = set(READING) - set(_names_of_the_data(options))
        return _rank_scores(options, given | values_given(options, of_reading_scores))
    if options.ask == "entity":
        return stoke_train.evaluate(options.run, options.split, no_baselines=options.no_baselines, **given)
    if options.run is None:
        raise StokeError(f"--ask {options.ask} needs --run.")
    return stoke_train.evaluate_questions(options.run, options.split, ask=options.ask, **given)


def _rank_scores(options: EvalCommand, given: dict[str, Any]) -> Any:
    if "shards" not in given:
        raise StokeError("--scores needs the queries and their answers. Give --shards, or a forecast's --dataset.")
    for name in flags_of(ModelOptions).keys() & given.keys():
        log.warning("%s has no effect with --scores.", flags_given([name])[0])
        del given[name]
    scores = str(options.scores)
    return stoke_train.evaluate_scores(scores, split=options.split, no_baselines=options.no_baselines, **given)


def _rows_on_demand(options: EvalCommand, names: list[str]) -> "RowSource":
    from stoke_train.runs.model_folder import open_trained
    from stoke_train.runs.outputs import PARQUET, check_output

    first_flag = flags_given(names)[0]
    if not (options.dataset or options.input):
        raise StokeError(f"{first_flag} belongs to --dataset or --input. Shards are ranked as they were built.")
    if options.shards is not None:
        raise StokeError(f"{first_flag} does not go with --shards. Leave one out.")
    if options.ask != "entity":
        raise StokeError(f"{first_flag} does not go with --ask {options.ask}. Leave one out.")
    keywords = values_given(options, names)
    if options.run:
        keywords.setdefault("horizon", open_trained(options.run).manifest.horizon)
    rows = stoke_prep.on_demand(**keywords)
    if options.ranks:  # an input folder has files that the command line does not name
        check_output(options.ranks, PARQUET, rows.input_files)
    return rows


def _figures(options: EvalCommand, ranking: Any) -> dict[str, Any]:
    figures: dict[str, Any] = ranking.metrics()
    if options.ask == "entity" and not options.scores:
        figures["chance_error"] = ranking.chance_error()
    return figures


def _how_it_was_ranked(options: EvalCommand, ranking: Any, trained: "Trained | None") -> dict[str, Any]:
    """Return what --json prints beside the figures."""
    result: dict[str, Any] = {}
    if trained:
        result["preset"] = trained.settings.run.preset
    if options.ask != "entity":
        result["ask"] = options.ask
    if options.filter != "time":
        result["filter"] = options.filter
    if options.ask == "entity" and (options.protocol or options.negatives):
        result |= {"protocol": "tgb", "directions": ranking.directions}
        if options.negatives:
            result["negatives"] = options.negatives
    return result


def _print_tables(options: EvalCommand, ranking: Any, trained: "Trained | None", result: dict[str, Any]) -> None:
    from stoke_train.cli.text import metrics_table
    from stoke_train.evaluation.published import published_for

    manifest = ranking.catalog.manifest
    title = f"{manifest.title}, {trained.settings.title if trained else options.scores or 'zero-shot'}"
    for name in ("ask", "filter"):
        if name in result:
            title += f", --{name} {result[name]}"
    if "protocol" in result:
        title += f", TGB's protocol ({'objects alone' if result['directions'] == 'object' else 'both ends'})"
    if "negatives" in result:
        title += " with its negatives"
    is_as_the_paper = not result.keys() & {"filter", "protocol", "ask"}
    published = published_for(manifest) if is_as_the_paper else None
    click.echo(metrics_table(title, {options.split: result}, published))
    for name, groups in ranking.breakdown().items():
        title = name.replace("_", " ")
        rows = sorted(groups.items(), key=lambda row: -row[1]["queries"])
        if len(rows) > _RELATIONS_SHOWN and not options.breakdown:
            title += f" (--breakdown lists all {len(rows)})"
            rows = rows[:_RELATIONS_SHOWN]
        click.echo("\n" + metrics_table(title, dict(rows)))


def _say_next(options: EvalCommand, data: "Catalog", trained: "Trained | None") -> None:
    from stoke_train.cli.text import example_question
    from stoke_train.runs.folder import Run
    from stoke_train.runs.provenance import cut_short_in_words

    if isinstance(trained, Run):
        if words := cut_short_in_words(trained):
            log.info("%s", words)
        log.info("Next: %s", example_question(trained, flags_given(["device"])))
    elif options.scores:
        if options.ranks:
            comparing = command_line("stoke-compare", *flags_given(["split", "filter"]), options.ranks)
            log.info("Next, to set it beside a run: %s RUN", comparing)
    elif of_the_data := _names_of_the_data(options):
        log.info("Next: %s", command_line("stoke-prep", "build", "--task", "forecast", *flags_given(of_the_data)))
    else:
        start = ["--start", options.run] if options.run else []
        log.info("Next: %s", command_line("stoke-train", "--shards", data.folder, *flags_given(["model"]), *start))


if __name__ == "__main__":
    main()
