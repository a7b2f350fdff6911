"""`audit`: which facts look wrong, and which are probably true and not recorded."""

from pathlib import Path

import numpy as np
import polars as pl

from stoke_apps.auditing.judging import among, as_facts, as_frame, plausibility
from stoke_apps.auditing.lone_names import evidence, highest_plausibility, respelt
from stoke_apps.auditing.unrecorded import likeliest, proposals
from stoke_apps.options import CONTEXTS, AuditOptions
from stoke_apps.output.table_files import named_triples, write_table
from stoke_apps.prediction.context import Context
from stoke_apps.prediction.gap_filler import gap_filler
from stoke_apps.prediction.loading import load_model
from stoke_common.arrays import Doubles
from stoke_common.console import counted, log
from stoke_common.facts import FACT_COLUMNS, Facts
from stoke_common.intervals import Intervals
from stoke_common.options import one_of, optional_whole, takes
from stoke_prep.building.in_memory import InMemoryCatalog
from stoke_prep.shards import Catalog, StokeError
from stoke_read.more_facts import read_more_facts
from stoke_read.sources import Source, locate
from stoke_read.vocabulary import KINDS, Vocabulary
from stoke_train.counting.history import ROLES
from stoke_train.loading import model_class
from stoke_train.runs.folder import Run, Trained
from stoke_train.runs.model_folder import open_trained
from stoke_train.runs.outputs import TABLE, check_output

_PROPOSED = 20_000  # or more, for a longer list
_NEAR_NAME = 1  # is taken from the plausibility of a fact whose lone name is nearly another's
_CHECKED = (100, 1000)


@takes(AuditOptions)
def audit(asked: AuditOptions) -> pl.DataFrame:
    """Return facts with their `plausibility`, the least plausible first. This is `stoke-audit`.

    Beside it stand `subject`, `relation`, `object` and `time`. A name that no other fact has may be misspelt. If it is
    nearly another's, that one is the fact's `similar_name`. An interval is one row, whose `time` is its start. Its
    `end` is null if it still holds.
    """
    options = asked.reading
    one_of("--context", asked.context, CONTEXTS)
    top = optional_whole("--top", asked.top, 1)
    opened, known, given = _inputs(asked)
    loaded = load_model(
        opened,
        options,
        facts=known,
        context=asked.context,
        device=asked.device,
        model=asked.model,
        strategy=asked.strategy,
    )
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
    subject_id = None if asked.subject is None else vocabulary.id_of("subject", str(asked.subject))

    if isinstance(opened, Run) and given is None and not asked.unrecorded and _knows_its_facts_by_heart(opened):
        log.warning(
            "This run's model may know its train facts by heart, wrong ones too. So they are judged by a model that is "
            "fitted on the spot."
        )
        loaded = gap_filler(loaded)
    elif opened is None:
        loaded = gap_filler(loaded)
    recorded = opened.events() if isinstance(opened, Run) else loaded.known
    if asked.unrecorded:
        listed = _unrecorded(loaded.context, subject_id, top, recorded if asked.context == "train" else None)
    else:
        listed = suspects(loaded.context, names, recorded if to_judge is None else to_judge, subject_id)
    if not len(listed):
        log.warning("There is no such fact%s.", "" if asked.subject is None else " with that --subject")
    if top is not None:
        listed = listed.head(min(top, len(listed)))
    frame = named(names, listed)
    if asked.out is not None:
        write_table(frame, Path(asked.out))
    return frame


def _inputs(asked: AuditOptions) -> tuple[Trained | None, Source | None, Source | None]:
    """Return the model, the facts that it is to know, and the facts that it is only to judge."""
    run = asked.run
    events = asked.events
    facts = asked.facts
    if run is not None and events is None and Path(run).is_file():  # a run is never a file
        events = run
        run = None
    if run is None and events is None:
        events = facts
        facts = None
    if asked.unrecorded and facts is not None:
        raise StokeError("--unrecorded proposes facts, and --facts judges yours. Give one of them.")
    known = None if events is None else locate(events)
    given = None if facts is None else locate(facts)
    if asked.out is not None:
        check_output(asked.out, TABLE, [path for source in (known, given) if source for path in source.paths])
    opened = None if run is None else open_trained(run, on_the_hub=known is not None)
    if (opened is None and known is None) or (isinstance(opened, Run) and known):
        raise StokeError("Give either --run, or a file of events. --facts judges a file's facts by a run.")
    if asked.unrecorded and opened and opened.manifest.visibility.sees_only_the_past:
        raise StokeError(f"{run} forecasts, and --unrecorded fills gaps. Use a completion run, or stoke-forecast.")
    return opened, known, given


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
    """Return each fact's plausibility. It is infinite where the model does not know one of the fact's names."""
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
    """Return likely facts that the context lacks.

    With `truth`, each says whether it is `held_out`, and the log says how many of the best are.
    """
    proposed = proposals(context, subject, min(max(_PROPOSED, 4 * (top or 0)), 2**31))
    if truth is None:
        return likeliest(context, proposed).select(*FACT_COLUMNS, "plausibility")
    proposed = proposed.with_columns(held_out=among(as_facts(proposed), truth))
    listed = likeliest(context, proposed)
    for count in sorted({min(count, len(listed)) for count in _CHECKED} - {0}):
        by_model = listed["held_out"].head(count).sum()
        by_rule = proposed["held_out"].head(count).sum()
        log.info("Of the top %s, %s are held-out facts; by counting alone, %s.", f"{count:,}", by_model, by_rule)
    return listed.select(*FACT_COLUMNS, "plausibility", "held_out")


def named(catalog: Catalog, frame: pl.DataFrame) -> pl.DataFrame:
    """Return a frame of facts with names and dates in place of its ids and steps."""
    facts = as_facts(frame)
    steps, step_of_fact = np.unique(facts.time, return_inverse=True)
    labels = pl.Series(list(map(catalog.manifest.time.label, steps)), dtype=pl.String)
    frame = frame.with_columns(**named_triples(catalog, facts.triples), time=labels.gather(step_of_fact))
    if not isinstance(facts, Intervals):
        return frame
    spans = [facts.labels(row, catalog.manifest.time) for row in range(len(facts))]
    return frame.drop("bounds").with_columns(pl.DataFrame(spans, {"time": pl.String, "end": pl.String}, orient="row"))
