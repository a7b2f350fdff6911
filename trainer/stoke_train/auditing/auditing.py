"""`audit`: which facts look wrong, and which are probably true and not recorded."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_common.values import one_of, whole
from stoke_prep.inputs.files import several
from stoke_prep.inputs.form import Form
from stoke_prep.shards import Catalog, StokeError
from stoke_prep.shards.catalog import FACT_COLUMNS
from stoke_train.auditing.judging import among, as_frame, plausibility
from stoke_train.auditing.unrecorded import likeliest, proposals
from stoke_train.features.sight import CONTEXTS, known_facts
from stoke_train.prediction.context import Context
from stoke_train.prediction.knowledge import Knowledge, input_paths
from stoke_train.prediction.sheets import write_table
from stoke_train.runs.outputs import check_output
from stoke_train.runtime.hardware import Hardware
from stoke_train.runtime.memory import out_of_memory

_Path = str | os.PathLike[str]
_PROPOSED = 20_000  # or more, for a longer list
_CHECKED = (100, 1000)


def audit(
    run: _Path,
    *,
    facts: Any = None,
    unrecorded: bool = False,
    subject: str | None = None,
    context: str = "all",
    top: int | None = None,
    out: _Path | None = None,
    device: str = "auto",
    **form: Any,
) -> pl.DataFrame:
    """The run's own facts, or `facts`, least plausible first; or, with `unrecorded`, likely facts that it lacks.

    The columns are `subject`, `relation`, `object`, `time` and `plausibility`. `form` describes `facts`.
    """
    one_of("--context", context, CONTEXTS)
    top = None if top is None else whole("--top", top, 1, math.inf)
    if unrecorded and facts is not None:
        raise StokeError("--unrecorded proposes facts, and --facts judges yours. Give one of them.")
    facts = None if facts is None else several(facts)
    if out is not None:
        check_output(out, input_paths(facts or []))
    known = Knowledge.of_run(run)
    catalog, judged = known.catalog, None if facts is None else known.read(facts, Form(**form))
    if unrecorded and catalog.manifest.horizon is not None:
        raise StokeError(f"{run} forecasts, and --unrecorded fills gaps. Use a completion run, or stoke-forecast.")
    only = None if subject is None else known.vocabulary.id_of("subject", str(subject))
    with out_of_memory("The model and its facts do not fit. On a GPU, give --device cpu."):
        seen = np.concatenate(list(known_facts(catalog, context)))
        graph = Context(catalog, known.model, seen, Hardware.choose(device, "float32"))
    if unrecorded:
        found = _unrecorded(catalog, graph, only, top, check=context == "train")
    else:
        found = _suspects(graph, catalog.facts() if judged is None else judged, only)
    if not len(found):
        log.warning("There is no such fact%s.", " with that --subject" * (subject is not None))
    frame = _named(catalog, found if top is None else found.head(min(top, len(found))))
    if out is not None:
        write_table(frame, Path(out))
    return frame


def _suspects(context: Context, facts: Ints, subject: int | None) -> pl.DataFrame:
    frame = as_frame(facts if subject is None else facts[facts[:, 0] == subject])
    distinct = frame.unique(maintain_order=True)
    log.info("Judging %s facts.%s", f"{len(distinct):,}", " Repeats count once." * (len(distinct) < len(frame)))
    scored = distinct.with_columns(plausibility=plausibility(context, distinct.to_numpy()))
    return scored.sort("plausibility", maintain_order=True)


def _unrecorded(catalog: Catalog, context: Context, subject: int | None, top: int | None, check: bool) -> pl.DataFrame:
    """With `check`, each says whether it is `held_out`, and the log says how many of the best are."""
    proposed = proposals(context, subject, min(max(_PROPOSED, 4 * (top or 0)), 2**31))
    if check:
        proposed = proposed.with_columns(held_out=among(proposed.select(FACT_COLUMNS).to_numpy(), catalog.facts()))
    found = likeliest(context, proposed)
    for count in sorted({min(count, len(found)) for count in _CHECKED if check} - {0}):
        ours, by_rule = (frame["held_out"].head(count).sum() for frame in (found, proposed))
        log.info("Of the top %s, %s are held-out facts; by counting alone, %s.", f"{count:,}", ours, by_rule)
    return found.select(*FACT_COLUMNS, "plausibility", *["held_out"] * check)


def _named(catalog: Catalog, frame: pl.DataFrame) -> pl.DataFrame:
    entities, (steps, step) = pl.Series(catalog.entities), np.unique(frame["time"].to_numpy(), return_inverse=True)
    return frame.with_columns(
        subject=entities.gather(frame["subject"]),
        relation=pl.Series(catalog.relations).gather(frame["relation"]),
        object=entities.gather(frame["object"]),
        time=pl.Series(list(map(catalog.manifest.time.label, steps)), dtype=pl.String).gather(step),
    )
