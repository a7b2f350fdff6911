"""`audit`: which facts look wrong, and which are probably true and not recorded."""

import math
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from stoke_apps.auditing.judging import among, as_facts, as_frame, plausibility
from stoke_apps.auditing.lone_names import evidence, highest_plausibility, respelt
from stoke_apps.auditing.unrecorded import likeliest, proposals
from stoke_apps.output.table_files import named_triples, write_table
from stoke_apps.prediction.context import Context
from stoke_apps.prediction.gap_filler import gap_filler
from stoke_apps.prediction.loading import CONTEXTS, load_model
from stoke_common.arrays import Doubles
from stoke_common.console import counted, log
from stoke_common.facts import FACT_COLUMNS, Facts
from stoke_common.files import PathLike
from stoke_common.intervals import Intervals
from stoke_common.keywords import spelled_out
from stoke_common.values import one_of, whole
from stoke_prep.building.in_memory import InMemoryCatalog
from stoke_prep.shards import Catalog, StokeError
from stoke_prep.trees.own import Strategy
from stoke_read.flags import READING, Reading
from stoke_read.more_facts import read_more_facts
from stoke_read.options import ReadOptions
from stoke_read.sources import Input, locate
from stoke_read.vocabulary import KINDS, Vocabulary
from stoke_train.counting.history import ROLES
from stoke_train.loading import model_class
from stoke_train.own_model import ModelClass
from stoke_train.runs.folder import Run
from stoke_train.runs.model_folder import open_trained
from stoke_train.runs.outputs import TABLE, check_output

_PROPOSED = 20_000  # or more, for a longer list
_NEAR_NAME = 1  # is taken from the plausibility of a fact whose lone name is nearly another's
_CHECKED = (100, 1000)


@spelled_out(READING)
def audit(
    run: PathLike | None = None,
    *,
    events: Input | None = None,
    facts: Input | None = None,
    unrecorded: bool = False,
    subject: str | None = None,
    context: str = "all",
    top: int | None = None,
    out: PathLike | None = None,
    model: ModelClass | str | None = None,
    strategy: Strategy | str | None = None,
    device: str = "auto",
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """Facts with their `plausibility`, beside `subject`, `relation`, `object` and `time`. This is `stoke-audit`.

    A name that no other fact has may be misspelt. If it is nearly another's, that one is the fact's `similar_name`.
    An interval is one row, whose `time` is its start. Its `end` is null if it still holds.

    Args:
        run: The folder that training wrote. Its own facts are listed, least plausible first. With `events`, it is a
            model's folder, or its name on the Hugging Face hub.
        events: In place of a run's facts: a path; a Polars, pandas or Arrow table; or a list of these. Without `run`,
            a model is fitted to them, and kept in your cache folder.
        facts: Judge these in the light of the others, instead of the others themselves.
        unrecorded: List likely facts that the context lacks instead, likeliest first.
        subject: List only its facts.
        context: The facts that the model sees: "all", or "train".
        top: How many to list. By default all.
        out: A .csv, .xlsx or .parquet file to write the list to.
        model: If the run is of your own model: its class, or its name as "package.module:Class".
        strategy: If the run's trees are your own: the function that chose them, or its name.
        device: "auto", "cpu", "cuda" or "mps".
    """
    options = ReadOptions(**reading)
    one_of("--context", context, CONTEXTS)
    top = None if top is None else whole("--top", top, 1, math.inf)
    if run is not None and events is None and Path(run).is_file():  # a run is never a file
        run, events = None, run
    if run is None and events is None:
        events, facts = facts, None
    if unrecorded and facts is not None:
        raise StokeError("--unrecorded proposes facts, and --facts judges yours. Give one of them.")
    known, given = (None if source is None else locate(source) for source in (events, facts))
    if out is not None:
        check_output(out, TABLE, [path for source in (known, given) if source for path in source.paths])
    opened = None if run is None else open_trained(run, on_the_hub=known is not None)
    if (opened is None and known is None) or (isinstance(opened, Run) and known):
        raise StokeError("Give either --run, or a file of events. --facts judges a file's facts by a run.")
    if unrecorded and opened and opened.manifest.visibility.sees_only_the_past:
        raise StokeError(f"{run} forecasts, and --unrecorded fills gaps. Use a completion run, or stoke-forecast.")
    loaded = load_model(opened, options, facts=known, context=context, device=device, model=model, strategy=strategy)
    manifest = loaded.catalog.manifest
    # Facts that are only judged may have any names. Those get ids that the model does not know.
    vocabulary = Vocabulary(
        loaded.catalog.entities,
        loaded.catalog.relations,
        manifest.time,
        manifest.reading_options,
        KINDS,
        loaded.vocabulary.holder,
    )
    to_judge = None if given is None else Facts.concatenate(read_more_facts(vocabulary, given, options).facts.values())
    names = InMemoryCatalog(manifest, vocabulary.entities, vocabulary.relations)
    only = None if subject is None else vocabulary.id_of("subject", str(subject))

    if isinstance(opened, Run) and given is None and not unrecorded and _knows_its_facts_by_heart(opened):
        log.warning(
            "This run's model may know its train facts by heart, wrong ones too. So they are judged by a model that is "
            "fitted on the spot."
        )
        loaded = gap_filler(loaded)
    elif opened is None:
        loaded = gap_filler(loaded)
    own = opened.events() if isinstance(opened, Run) else loaded.known
    if unrecorded:
        found = _unrecorded(loaded.context, only, top, own if context == "train" else None)
    else:
        found = suspects(loaded.context, names, own if to_judge is None else to_judge, only)
    if not len(found):
        log.warning("There is no such fact%s.", "" if subject is None else " with that --subject")
    frame = named(names, found if top is None else found.head(min(top, len(found))))
    if out is not None:
        write_table(frame, Path(out))
    return frame


def _knows_its_facts_by_heart(run: Run) -> bool:
    return run.manifest.visibility.hides_own_fact and not model_class(run.settings).judges_without_memory


def suspects(context: Context, names: Catalog, facts: Facts, subject: int | None = None) -> pl.DataFrame:
    """Return the facts as ids, the least plausible first. `names` may have more than the context's model knows."""
    frame = as_frame(facts if subject is None else facts[facts.subject == subject])
    distinct = frame.unique(maintain_order=True)
    of_rows = f", which {len(frame):,} rows give" if len(distinct) < len(frame) else ""
    log.info("Judging %s%s.", counted(len(distinct), "different fact"), of_rows)
    facts = as_facts(distinct)
    scores = _by_model(context, facts)
    similar_name = pl.repeat(None, len(facts), dtype=pl.String, eager=True)

    is_lone = evidence(context, facts, among(facts, context.facts)) == 0
    doubted = np.flatnonzero(is_lone.any(axis=0))
    if len(doubted):
        as_written = facts[doubted]
        scores[doubted] = np.minimum(scores[doubted], highest_plausibility(context, as_written, is_lone[:, doubted]))
        # The more plausible a fact is under the other name, the likelier it is that this was meant.
        meant = respelt(context, names, as_written, is_lone[:, doubted])
        differs = (meant.to_array() != as_written.to_array()).any(axis=1)
        if_meant = np.nan_to_num(_by_model(context, meant[differs]), posinf=0)
        scores[doubted[differs]] -= _NEAR_NAME + if_meant.clip(min=0)
        similar_name.scatter(doubted[differs], _changed_names(names, as_written[differs], meant[differs]))
    scored = distinct.with_columns(plausibility=scores, similar_name=similar_name)
    return scored.sort("plausibility", maintain_order=True)


def _by_model(context: Context, facts: Facts) -> Doubles:
    """Return their plausibility. The model sets no limit to that of a fact with a name that it does not know."""
    manifest = context.catalog.manifest
    can_judge = np.maximum(facts.subject, facts.object) < manifest.num_entities
    can_judge &= facts.relation < manifest.num_relations
    scores = np.full(len(facts), np.inf)
    scores[can_judge] = plausibility(context, facts[can_judge])
    return scores


def _changed_names(names: Catalog, as_written: Facts, meant: Facts) -> pl.Series:
    before, after = (named_triples(names, facts.triples) for facts in (as_written, meant))
    changed = [pl.when(pl.lit(before[role] != after[role])).then(after[role]) for role in ROLES]
    return pl.select(pl.concat_str(changed, separator=" | ", ignore_nulls=True)).to_series()


def _unrecorded(context: Context, subject: int | None, top: int | None, truth: Facts | None) -> pl.DataFrame:
    """With `truth`, each says whether it is `held_out`, and the log says how many of the best are."""
    proposed = proposals(context, subject, min(max(_PROPOSED, 4 * (top or 0)), 2**31))
    if truth is None:
        return likeliest(context, proposed).select(*FACT_COLUMNS, "plausibility")
    proposed = proposed.with_columns(held_out=among(as_facts(proposed), truth))
    found = likeliest(context, proposed)
    for count in sorted({min(count, len(found)) for count in _CHECKED} - {0}):
        ours, by_rule = (frame["held_out"].head(count).sum() for frame in (found, proposed))
        log.info("Of the top %s, %s are held-out facts; by counting alone, %s.", f"{count:,}", ours, by_rule)
    return found.select(*FACT_COLUMNS, "plausibility", "held_out")


def named(catalog: Catalog, frame: pl.DataFrame) -> pl.DataFrame:
    facts = as_facts(frame)
    steps, step_of_fact = np.unique(facts.time, return_inverse=True)
    labels = pl.Series(list(map(catalog.manifest.time.label, steps)), dtype=pl.String)
    frame = frame.with_columns(**named_triples(catalog, facts.triples), time=labels.gather(step_of_fact))
    if not isinstance(facts, Intervals):
        return frame
    spans = [facts.labels(row, catalog.manifest.time) for row in range(len(facts))]
    return frame.drop("bounds").with_columns(pl.DataFrame(spans, {"time": pl.String, "end": pl.String}, orient="row"))
