"""Facts with a *lone* name: one that no other fact has. Nothing speaks for it, and it may be a typing error."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from rapidfuzz.distance import OSA

from stoke_apps.prediction.context import Context
from stoke_common.arrays import Bools, Doubles, Ints
from stoke_common.facts import Facts
from stoke_prep.shards import Catalog
from stoke_train.counting.history import ROLES

_COMMON = 0.02  # Where this share of the facts has such lone names, having them does not speak against one.
_SHORTEST = 4  # letters. Shorter names differ by one letter without being alike.


def evidence(context: Context, facts: Facts, is_recorded: Bools) -> Ints:
    """Return [ROLES, facts]: how many other facts, of those that a query at its time sees, have each of its names."""
    cut = context.visibility.cut(facts.time)
    is_counted = is_recorded * context.visibility.hides_own_fact
    own_ends = is_counted * np.where(facts.subject == facts.object, 2, 1)
    by_entity = context.history.groups("subject")
    is_a_relation = facts.relation < context.catalog.manifest.num_relations  # Higher ids are inverses in the history.
    of_subject = by_entity.count(facts, cut) - own_ends
    of_relation = context.history.groups("relation").count(facts, cut) * is_a_relation - is_counted
    of_object = by_entity.count(replace(facts, subject=facts.object), cut) - own_ends
    return np.stack([of_subject, of_relation, of_object])


def highest_plausibility(context: Context, facts: Facts, is_lone: Bools) -> Doubles:
    """Return 0 for each of these facts, or less the rarer it is for the context's facts to have such lone names."""
    recorded = context.facts[np.argsort(context.facts.time, kind="stable")]
    kinds_recorded = _kinds(evidence(context, recorded, np.ones(len(recorded), bool)) == 0)
    seen = np.searchsorted(recorded.time, context.visibility.cut(facts.time), "right")
    kinds = _kinds(is_lone)
    alike = np.zeros(len(facts))
    for kind in np.unique(kinds):
        alike[kinds == kind] = np.searchsorted(np.flatnonzero(kinds_recorded == kind), seen[kinds == kind])
    highest: Doubles = np.minimum(np.log((alike + 1) / (seen + 1) / _COMMON), 0)
    return highest


def _kinds(is_lone: Bools) -> Ints:
    """Return each fact's kind, by how many of its two entities are lone, and by whether its relation is."""
    subject, relation, target = is_lone.astype(np.int64)
    kinds: Ints = subject + target + 3 * relation
    return kinds


def respelt(context: Context, names: Catalog, facts: Facts, is_lone: Bools) -> Facts:
    """Return the facts with each lone name replaced by the commonest name that is nearly the same, if there is one."""
    lone_entities = np.concatenate([facts.subject[is_lone[0]], facts.object[is_lone[2]]])
    of_entities = _near_names(names.entities, lone_entities)
    of_relations = _near_names(names.relations, facts.relation[is_lone[1]])
    near = (of_entities, of_relations, of_entities)
    columns = {}
    for place, role in enumerate(ROLES):
        ids = getattr(facts, role).copy()
        choices = pl.DataFrame({"lone": ids}).with_row_index("row").filter(is_lone[place]).join(near[place], "lone")
        tried = replace(facts[choices["row"].to_numpy()], **{role: choices["near"].to_numpy()})
        choices = choices.with_columns(evidence=evidence(context, tried, np.zeros(len(tried), bool))[place])
        # A name with one fact is no likelier to be right than the lone one.
        best = choices.filter(pl.col("evidence") > 1).sort("evidence", "name").unique("row", keep="last")
        ids[best["row"].to_numpy()] = best["near"].to_numpy()
        columns[role] = ids
    return replace(facts, **columns)


def _near_names(names: Sequence[str], lone: Ints) -> pl.DataFrame:
    """Pair each `lone` id with each `near` one, and its `name`.

    Two names are near if they have the same digits, and differ by one slip at most, beside case and punctuation. Such
    names are equal once a letter is dropped from each, so they are found by a join.
    """
    plain = pl.col("name").str.normalize("NFKD").str.to_lowercase().str.replace_all(r"[^\p{L}\p{N}]", "")
    spellings = pl.DataFrame({"name": list(names) if len(lone) else []}, {"name": pl.String})
    spellings = spellings.with_columns(id=pl.int_range(pl.len(), dtype=pl.Int32), plain=plain)
    spellings = spellings.filter(pl.col("plain") != "").with_columns(
        digits=pl.col("plain").str.replace_all(r"\D", ""),
        length=pl.col("plain").str.len_chars(),
    )
    first_dropped = pl.when(pl.col("length") >= _SHORTEST).then(0).otherwise("length")
    shortened = pl.col("plain").str.slice(0, pl.col("at")) + pl.col("plain").str.slice(pl.col("at") + 1)
    keys = (
        spellings.lazy()
        .with_columns(at=pl.int_ranges(first_dropped, pl.col("length") + 1))
        .explode("at")
        .select("id", key=pl.concat_str(shortened, "digits", separator=" ").hash())
        .collect(engine="streaming")
    )
    pairs = keys.filter(pl.col("id").is_in(pl.Series(lone, dtype=pl.Int32).implode())).join(keys, "key")
    pairs = pairs.select(lone="id", near="id_right").filter(pl.col("lone") != pl.col("near")).unique()
    pairs = pairs.join(spellings.select(lone="id", written="plain"), "lone")
    pairs = pairs.join(spellings.select("name", "plain", near="id"), "near")
    is_one_slip = [OSA.distance(written, other) <= 1 for written, other in pairs.select("written", "plain").rows()]
    return pairs.filter(pl.Series(is_one_slip, dtype=pl.Boolean)).select("lone", "near", "name")
