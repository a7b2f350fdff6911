"""stoke-eval"""

import json
from typing import Any

import click

import stoke_train
from stoke_common.commands import Command, flags_given, with_flags
from stoke_common.shell import command_line
from stoke_read.flags import READING
from stoke_train.cli.options import filter_option, model_option, run_option, strategy_option
from stoke_train.config.settings import KEYWORDS

_RELATIONS_SHOWN = 10
_OF_THE_DATA = ("dataset", "input", "split_by", "horizon", *READING)
_OF_ANY_QUESTION = {"filter", "keep_overlap", "eval_limit", "device", "model", "strategy"}
_OF_A_MODEL = {"keep_overlap", "eval_batch_size", "device", "precision", "model"}


@click.command(cls=Command)
@run_option(required=False, help="The folder that stoke-train wrote; or a model's folder, or its name on the hub.")
@click.option(
    "--shards",
    metavar="DIR",
    help="The run's shards, if they have moved; or any, for a forecaster, a model folder, --zero-shot or --scores.",
)
@click.option(
    "--scores",
    metavar="FILE",
    help="In place of a run: any system's answers, with the columns subject, relation, object, time, entity and score.",
)
@click.option("--zero-shot", is_flag=True, help="In place of a run: the built-in model, which forecasts.")
@click.option(
    "--dataset", metavar="NAME", help="For a forecaster, in place of --shards: a benchmark. No rows are stored."
)
@click.option("--input", metavar="FILE_OR_FOLDER", multiple=True, help="The same for your own facts. Can be repeated.")
@click.option(
    "--split-by", type=click.Choice(["time", "tgb"]), help="How to split one --input: 80/10/10 by time, or as TGB does."
)
@click.option("--horizon", type=int, metavar="K", help="With --dataset or --input.  [default: the run's, or 1]")
@click.option("--split", type=click.Choice(["valid", "test"]), default="test", show_default=True)
@click.option(
    "--ask",
    type=click.Choice(["entity", "relation", "time"]),
    default="entity",
    show_default=True,
    help="What to rank. A relation or a time takes many queries, so by default 300 facts are asked about.",
)
@filter_option
@click.option(
    "--protocol", type=click.Choice(["tgb"]), help="As TGB does: objects alone, or both ends on its tkgl sets."
)
@click.option("--negatives", metavar="FILE.pkl", help="Take each query's candidates from TGB's file for this split.")
@click.option(
    "--keep-overlap", is_flag=True, help="Also rank the facts that the model was trained on, if there are any."
)
@click.option("--json", "as_json", is_flag=True, help="Print the metrics as JSON.")
@click.option("--breakdown", is_flag=True, help="List every relation; with --json, add the key `breakdown`.")
@click.option("--no-baselines", is_flag=True, help="Rank the model alone. On a large graph, they take the longer.")
@click.option("--ranks", metavar="FILE.parquet", help="Write each query's rank, with names and dates.")
@model_option
@strategy_option
@with_flags(KEYWORDS, "eval_limit", "eval_batch_size", "device", "precision")
@with_flags(READING)
def main(
    run: str | None,
    scores: str | None,
    split: str,
    ask: str,
    as_json: bool,
    breakdown: bool,
    no_baselines: bool,
    ranks: str | None,
    **options: Any,
) -> None:
    """Rank a split with a run's best checkpoint, the built-in model or a file of scores, beside untrained baselines."""
    if scores and (run or options["zero_shot"] or ask != "entity"):
        raise click.UsageError(
            "--scores takes the place of a model, so it does not go with --run, --zero-shot or --ask."
        )
    from stoke_common.console import StokeError, log
    from stoke_train.cli.text import (
        check_outputs,
        example_question,
        metrics_table,
        warn_unless_ahead,
    )
    from stoke_train.evaluation.published import published_for
    from stoke_train.runs.ending import cut_short_in_words
    from stoke_train.runs.folder import Run
    from stoke_train.runs.model_folder import open_trained
    from stoke_train.runs.outputs import PARQUET, check_output
    from stoke_train.runtime.allocator import tune_allocator
    from stoke_train.runtime.team import is_leader

    tune_allocator()
    check_outputs(ranks=(".parquet",))
    given = {name: value for name, value in options.items() if flags_given([name])}
    of_the_scores = {}
    if scores and not given.keys() & {"dataset", "input"}:
        of_the_scores = {name: given.pop(name) for name in READING if name in given}
    if of_the_data := {name: given.pop(name) for name in _OF_THE_DATA if name in given}:
        given["shards"] = _rows_on_demand(of_the_data, run, ask, given.get("shards"))
        if ranks:  # an input folder has files that the command line does not name
            check_output(ranks, PARQUET, given["shards"].input_files)
    others = {"strategy"} if ask == "entity" else given.keys() - _OF_ANY_QUESTION
    if words := flags_given(others):
        log.warning("%s has no effect with --ask %s.", words[0], ask)
    given = {name: value for name, value in given.items() if name not in others}
    if scores:
        ranking: Any = _rank_scores(scores, split, given | of_the_scores, no_baselines)
    elif ask == "entity":
        ranking = stoke_train.evaluate(run, split, no_baselines=no_baselines, **given)
    elif run is None:
        raise StokeError(f"--ask {ask} needs --run.")
    else:
        ranking = stoke_train.evaluate_questions(run, split, ask=ask, **given)
    if not is_leader():
        return
    opened, data = open_trained(run) if run else None, ranking.catalog
    if ranks:
        ranking.write(ranks)
    result = ranking.metrics()
    if ask == "entity" and not scores:
        result |= {"chance_error": ranking.chance_error()}
    if not no_baselines:
        result |= {"baselines": ranking.baselines()}
    title = f"{data.manifest.title}, {opened.settings.title if opened else scores or 'zero-shot'}"
    if opened:
        result |= {"preset": opened.settings.run.preset}
    if ask != "entity":
        result, title = result | {"ask": ask}, f"{title}, --ask {ask}"
    if (kind := options["filter"]) != "time":
        result, title = result | {"filter": kind}, f"{title}, --filter {kind}"
    if given.keys() & {"protocol", "negatives"}:
        result |= {"protocol": "tgb", "directions": ranking.directions}
        ends = "objects alone" if result["directions"] == "object" else "both ends"
        title = f"{title}, TGB's protocol ({ends})"
    if negatives := given.get("negatives"):
        result, title = result | {"negatives": negatives}, f"{title} with its negatives"
    if as_json:
        click.echo(json.dumps(result | ({"breakdown": ranking.breakdown()} if breakdown else {})))
    else:
        as_the_paper = not result.keys() & {"filter", "protocol", "ask"}
        click.echo(metrics_table(title, {split: result}, published_for(data.manifest) if as_the_paper else None))
        for name, groups in ranking.breakdown().items():
            title, rows = name.replace("_", " "), sorted(groups.items(), key=lambda row: -row[1]["queries"])
            if len(rows) > _RELATIONS_SHOWN and not breakdown:
                title, rows = f"{title} (--breakdown lists all {len(rows)})", rows[:_RELATIONS_SHOWN]
            click.echo("\n" + metrics_table(title, dict(rows)))
    warn_unless_ahead({split: result})
    if isinstance(opened, Run):
        if words_of_ending := cut_short_in_words(opened):
            log.info("%s", words_of_ending)
        log.info("Next: %s", example_question(opened, flags_given(["device"])))
    elif scores:
        if ranks:
            log.info(
                "Next, to set it beside a run: %s RUN",
                command_line("stoke-compare", *flags_given(["split", "filter"]), ranks),
            )
    elif of_the_data:
        log.info("Next: %s", command_line("stoke-prep", "build", "--task", "forecast", *flags_given(of_the_data)))
    else:
        log.info(
            "Next: %s",
            command_line(
                "stoke-train", "--shards", data.folder, *flags_given(["model"]), *(["--start", run] if run else [])
            ),
        )


def _rank_scores(scores: str, split: str, options: dict[str, Any], no_baselines: bool) -> Any:
    from stoke_common.console import StokeError, log

    if "shards" not in options:
        raise StokeError("--scores needs the queries and their answers. Give --shards, or a forecast's --dataset.")
    for name in options.keys() & _OF_A_MODEL:
        log.warning("%s has no effect with --scores.", flags_given([name])[0])
    options = {name: value for name, value in options.items() if name not in _OF_A_MODEL}
    return stoke_train.evaluate_scores(scores, split=split, no_baselines=no_baselines, **options)


def _rows_on_demand(options: dict[str, Any], run: str | None, ask: str, shards: str | None) -> Any:
    import stoke_prep
    from stoke_common.console import StokeError
    from stoke_train.runs.model_folder import open_trained

    flag = flags_given(options)[0]
    if not options.keys() & {"dataset", "input"}:
        raise StokeError(f"{flag} belongs to --dataset or --input. Shards are ranked as they were built.")
    if shards is not None or ask != "entity":
        raise StokeError(f"{flag} does not go with {f'--ask {ask}' if shards is None else '--shards'}. Leave one out.")
    of_the_run: dict[str, Any] = {"horizon": open_trained(run).manifest.horizon} if run else {}
    return stoke_prep.on_demand(**of_the_run | options)


if __name__ == "__main__":
    main()
