"""`forecast`: from a file of events to the likeliest facts of the coming steps."""

import logging
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl
import torch
from tqdm import tqdm

from stoke_common.console import log, warnings_heard
from stoke_common.facts import Triples
from stoke_common.files import PathLike, replacing
from stoke_common.task import Task
from stoke_common.values import whole
from stoke_prep.inputs import limits
from stoke_prep.inputs.files import Input, input_paths, several
from stoke_prep.inputs.names import by_name
from stoke_prep.inputs.options import ReadOptions
from stoke_prep.shards import StokeError
from stoke_train.counting.history import History
from stoke_train.forecasting.backtest import CUTS, Backtest, trial
from stoke_train.forecasting.listing import EventLister
from stoke_train.forecasting.proposals import ListFilter
from stoke_train.forecasting.result import EventForecast
from stoke_train.prediction.loading import LoadedModel, load_model
from stoke_train.prediction.table_files import write_table
from stoke_train.runs.folder import Run
from stoke_train.runs.outputs import PAGE, TABLE, check_output
from stoke_train.runtime.prefetch import in_threads, torch_threads

_Result = TypeVar("_Result")
_MOST_LISTED, _MOST_THREADS = 10_000, 4


def forecast(
    events: Input,
    *,
    ahead: int = 7,
    subject: str | None = None,
    relation: str | None = None,
    object: str | None = None,
    new_only: bool = False,
    top: int = 20,
    run: PathLike | None = None,
    out: PathLike | None = None,
    html: PathLike | None = None,
    columns: str | None = None,
    encoding: str = "utf-8",
    time_format: str | None = None,
    granularity: str | None = None,
    header: bool | None = None,
    missing: str | None = None,
    two_sided: bool | None = None,
    intervals: str | None = None,
) -> pl.DataFrame:
    """The likeliest facts after the last of some events. This is `stoke-forecast`, and it needs no training.

    The columns are `subject`, `relation`, `object`, `chance`, `new`, `from` and `to`.

    Args:
        events: A path; a Polars, pandas or Arrow table; or a list of these.
        ahead: How many steps after the data's last to forecast. A chance is that of occurring at least once in them.
        subject: List only its facts.
        relation: List only its facts.
        object: List only its facts.
        new_only: List only facts that have never occurred.
        top: How many to list, and to backtest.
        run: The folder of a trained forecast, in place of the built-in model.
        out: A .csv or .parquet file to write the list to.
        html: A report to write, with evidence and charts.
        columns: The subject, relation, object and time, by header or by number from 1, as in "from,did,to,day".
        encoding: The encoding of the files' text.
        time_format: A pattern such as "%d/%m/%Y", or "unix", or "number".
        granularity: The unit of a step, from "second" to "year"; for plain numbers, how many make a step.
        header: Whether the first row names the columns. None works it out.
        missing: Words that mean nothing, as in "NA,NULL". Their rows are left out.
        two_sided: Subject 1 is not object 1, as with users and items.
        intervals: For rows with a start and an end: "span" makes a fact for each step, "ends" one for each end.
    """
    options = ReadOptions.among(locals())
    narrowed = {"subject": subject, "relation": relation, "object": object}
    result = forecast_events(
        events, options, narrowed, ahead=ahead, new_only=new_only, top=top, run=run, out=out, html=html
    )
    return result.events


def forecast_events(
    events: Input,
    options: ReadOptions,
    narrowed: Mapping[str, str | None],
    *,
    ahead: int = 7,
    new_only: bool = False,
    top: int = 20,
    run: PathLike | None = None,
    out: PathLike | None = None,
    html: PathLike | None = None,
) -> EventForecast:
    """As `forecast`, with the backtest. `narrowed` has the name that the list is kept to, or None, by role."""
    ahead, top = whole("--ahead", ahead, 1, limits.TIME_STEPS), whole("--top", top, 1, _MOST_LISTED + 1)
    events, new_only = several(events), bool(new_only)
    if out:
        check_output(out, TABLE, input_paths(events))
    if html:
        check_output(html, PAGE, input_paths(events))
    with warnings_heard() as warnings:
        opened = None if run is None else _forecast_run(run)
        loaded = load_model(opened, options, facts=events, device="cpu", explains=False)
        ids = {role: loaded.vocabulary.id_of(role, str(name)) for role, name in narrowed.items() if name is not None}
        history = _history(loaded)
        lister = EventLister(history, loaded.context, ahead, ListFilter(**ids, new_only=new_only), top)
        cuts = lister.cuts_before(history.last, CUTS)
        if opened:
            cuts = _after_fitting(opened, cuts)
        _each("reading the past", lister.prepare, lister.cuts_to_prepare([history.last, *cuts]))
        trials = _each("backtest", partial(trial, lister), cuts)
        backtest = Backtest(trials, loaded.catalog.manifest.time, ahead, new_only)
        with torch_threads(1):
            listed = lister.likeliest(history.last)
        if not len(listed.facts):
            log.warning("Nothing in the past suggests such a fact. Narrow the list less.")
        if not backtest.beats_counting:
            log.warning("%s", backtest.verdict)
        if backtest.calibration_warning:
            log.warning("%s", backtest.calibration_warning)
    result = EventForecast(loaded, history, ahead, listed, backtest, dict(narrowed), new_only, warnings)
    if out:
        write_table(result.events, Path(out))
    if html:
        from stoke_train.forecasting.report import render  # only a page pays for importing Matplotlib

        page = render(result)
        with replacing(Path(html)) as partial_page:
            partial_page.write_text(page, encoding="utf-8")
    return result


def _forecast_run(folder: PathLike) -> Run:
    run = Run(folder)
    if run.manifest.task != Task.FORECAST:
        raise StokeError(
            f"{run.folder} fills gaps, and cannot forecast. Build with --task forecast, or leave --run out."
        )
    return run


def _history(loaded: LoadedModel) -> History:
    """The facts of one step go by their names, since an id can tell what happens later."""
    facts = loaded.context.facts
    entity, relation = np.argsort(by_name(loaded.catalog.entities)), np.argsort(by_name(loaded.catalog.relations))
    return History(facts, tie_order=Triples(entity[facts.subject], relation[facts.relation], entity[facts.object]))


def _after_fitting(run: Run, cuts: list[int]) -> list[int]:
    """Those that lie after all facts that the run's weights were fitted or chosen on."""
    chunks = (chunk for split in ("train", "valid") for chunk in run.read_fact_chunks(split))
    fitted_to = max(int(chunk.time.max()) for chunk in chunks if len(chunk))
    later = [cut for cut in cuts if cut >= fitted_to]
    if later != cuts:
        log.info(
            "The run was fitted on facts up to %s, so only later periods are tested.",
            run.manifest.time.label(fitted_to),
        )
    return later


def _each(what: str, work: Callable[[int], _Result], cuts: list[int]) -> list[_Result]:
    """Side by side, each on one thread, so that the results do not depend on the number of cores."""
    threads = min(_MOST_THREADS, torch.get_num_threads())
    with torch_threads(1), closing(in_threads(work, cuts, threads)) as results:
        bar = tqdm(
            results,
            what,
            len(cuts),
            leave=False,
            disable=None if log.isEnabledFor(logging.INFO) else True,
            unit=" periods",
        )
        if bar.disable and cuts:
            log.info("%s: %d periods", what.capitalize(), len(cuts))
        return list(bar)
