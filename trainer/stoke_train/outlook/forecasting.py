"""`forecast`: from a file of events to the likeliest facts of the coming steps."""

import logging
import math
import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl
import torch
from tqdm import tqdm

from stoke_common.arrays import Ints
from stoke_common.console import log, warnings_heard
from stoke_common.files import replacing
from stoke_common.values import whole
from stoke_prep.inputs import limits
from stoke_prep.inputs.files import several
from stoke_prep.inputs.form import Form
from stoke_prep.inputs.names import by_name
from stoke_prep.shards import StokeError
from stoke_train.outlook.backtest import CUTS, Backtest, trial
from stoke_train.outlook.history import History
from stoke_train.outlook.listing import Lister
from stoke_train.outlook.outlook import Outlook
from stoke_train.outlook.proposals import Wanted
from stoke_train.prediction.context import Context
from stoke_train.prediction.knowledge import Knowledge, input_paths
from stoke_train.prediction.sheets import write_table
from stoke_train.runs.outputs import check_output
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.prefetch import in_threads, torch_threads

_Path = str | os.PathLike[str]
_Result = TypeVar("_Result")
_MOST_LISTED, _MOST_THREADS = 10_000, 4


def forecast(events: Any, **flags: Any) -> pl.DataFrame:
    """The likeliest facts after the last of `events`: a path; a Polars, pandas or Arrow table; or a list of these.

    `flags` are those of `stoke-forecast`, such as `ahead=7`, `new_only=True` or `html="report.html"`.
    The columns are `subject`, `relation`, `object`, `chance`, `new`, `from` and `to`.
    """
    return look_ahead(events, **flags).events


def look_ahead(
    events: Any,
    *,
    ahead: int = 7,
    subject: str | None = None,
    relation: str | None = None,
    object: str | None = None,
    new_only: bool = False,
    top: int = 20,
    run: _Path | None = None,
    out: _Path | None = None,
    html: _Path | None = None,
    **form: Any,
) -> Outlook:
    ahead, top = whole("--ahead", ahead, 1, limits.TIME_STEPS), whole("--top", top, 1, _MOST_LISTED + 1)
    events = several(events)
    for path in filter(None, (out, html)):
        check_output(path, input_paths(events))
    with warnings_heard() as warnings:
        known = Knowledge.of_facts(events, Form(**form), budget=1) if run is None else Knowledge.of_run(run)
        facts, fitted_to = (known.catalog.facts(), -math.inf) if run is None else _with_run(known, events, Form(**form))
        narrowed = {"subject": subject, "relation": relation, "object": object}
        ids = {role: known.vocabulary.id_of(role, str(name)) for role, name in narrowed.items() if name is not None}
        axis = known.catalog.manifest.time
        history = History(
            facts, *(np.argsort(by_name(names)) for names in (known.catalog.entities, known.catalog.relations))
        )
        context = Context(known.catalog, known.model, history.facts, Hardware.choose("cpu", "float32"))
        lister = Lister(history, context, ahead, Wanted(**ids, new_only=bool(new_only)), top)
        earlier = lister.before(history.last, CUTS)
        cuts = [cut for cut in earlier if cut >= fitted_to]
        if cuts != earlier:
            log.info(
                "The run was fitted on facts up to %s, so only later periods are tested.", axis.label(int(fitted_to))
            )
        _each("reading the past", lister.prepare, lister.needs([history.last, *cuts]))
        backtest = Backtest(_each("backtest", partial(trial, lister), cuts), axis, ahead, bool(new_only))
        with torch_threads(1):
            listed = lister.likeliest(history.last)
        if not len(listed.facts):
            log.warning("Nothing in the past suggests such a fact. Narrow the list less.")
        for caution in filter(None, (backtest.verdict * (not backtest.beats_counting), backtest.caution)):
            log.warning("%s", caution)
    outlook = Outlook(known, history, ahead, listed, backtest, narrowed, bool(new_only), warnings)
    if out:
        write_table(outlook.events, Path(out))
    if html:
        from stoke_train.outlook.report import render  # only a page pays for importing Matplotlib

        page = render(outlook)
        with replacing(Path(html)) as partial_page:
            partial_page.write_text(page, encoding="utf-8")
    return outlook


def _with_run(known: Knowledge, events: Any, form: Form) -> tuple[Ints, float]:
    """The facts of `events` under the run's ids, and the last step that its weights were fitted or chosen on."""
    run = known.catalog
    if run.manifest.horizon is None:
        raise StokeError(
            f"{run.folder} fills gaps, and cannot forecast. Build with --task forecast, or leave --run out."
        )
    fitted = (chunk[:, 3].max() for split in ("train", "valid") for chunk in run.fact_chunks(split) if len(chunk))
    return known.read(events, form), int(max(fitted))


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
