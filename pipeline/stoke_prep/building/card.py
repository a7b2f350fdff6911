"""The README of a shard folder. It is a dataset card for `datasets`, and all that someone needs to use the folder."""

import hashlib

from stoke_common.facts import SPLITS
from stoke_common.time_axis import CALENDAR_UNITS, TimeAxis
from stoke_prep.building.benchmarks import BY_TASK
from stoke_prep.building.describe import summary
from stoke_prep.building.writer import UNLISTED
from stoke_prep.shards import FIRST_ENTITY, Manifest

# The facts are not called "train", as `datasets` would have it, since they include the answers of valid and test.
# Its cache goes by a folder's name and by this header. Without the mark, it would serve the rows of an earlier build.
_CARD = """\
---
configs:
- config_name: default
  default: true
  description: {mark}
  data_files:
{files}\
- config_name: entities
  description: {mark}
  data_files: entities.parquet
- config_name: relations
  description: {mark}
  data_files: relations.parquet
- config_name: facts
  description: {mark}
  data_files:
  - split: all_splits
    path: facts.parquet
---

# Event evolution trees: {title}

Built by `stoke-prep` (stoke-tkg), shard format {version}. {origin}

```
{summary}
```

Each row is a query `(subject, relation, ?, time)`, its `answer`, and a tree of its subject's {seen}.
Every file is plain Parquet. In this folder:

```python
import os
from datasets import load_dataset

folder = os.getcwd()
rows = load_dataset(folder)  # a split for each of {splits}
entities = load_dataset(folder, "entities", split="train")  # id, name
relations = load_dataset(folder, "relations", split="train")  # id, name
facts = load_dataset(folder, "facts", split="all_splits")  # split, subject, relation, object, time
```

## Rows

| Column | Meaning |
| --- | --- |
| `subject`, `answer` | Ids of entities |
| `relation` | The id of a relation. The inverse of `r` is `r + {relations}`, and asks for a fact's subject. |
| `time` | A step. {step} |
| `tokens` | 0 to 3 are `[PAD]`, `[CLS]`, `[SEP]` and `[MASK]`. {tokens} |
| `temporal_index` | Each token's position. {positions} |
| `displacement` | Each token's time less the query's, in steps. It is 0 for `[CLS]` and `[SEP]`. |
| `branch_id` | 1, 2 and so on for the two tokens of each branch. It is 0 for the *trunk*, which is all others. |
| `mask_position` | The index of `[MASK]` among the tokens, from 0 |
| `other_answers` | The query's other true answers, in any split. They are for ranking: never give them to a model. |
{of_candidates}{of_intervals}
A tree is `[CLS]`, then its *layers* from past to future, then `[SEP]`. A layer is one step: the subject, and then a
*branch* of a relation and an object for each fact. The query's own branch has `[MASK]` as its object. Rows are not
padded.

## The structural mask

Let `layer = (temporal_index + 2) // 3`. Two tokens see each other if they have the same `branch_id`, or if they have
the same `layer` and one of them is trunk. No real token sees `[PAD]`, which sees itself.

Give an encoder of `transformers` an additive mask of shape `[batch, 1, length, length]`: 0 where a token may look, and
`torch.finfo(dtype).min` elsewhere. Under `eager` attention, a boolean mask hides nothing, and raises no error.

## Ranking

Score every entity, and leave out the row's `other_answers`. The answer's rank is 1, plus the number of entities that
score higher, plus half the number of other entities that score the same. MRR is the mean of 1 / rank over all rows of
a split, and Hits@k the share of rows whose rank is at most k.{of_crowds}{of_shares}

`stoke-eval --shards FOLDER --scores FILE` does this for a table with the columns `subject`, `relation`, `object`,
`time`, `entity` and `score`. Those hold names and times, with `?` for the end that is asked for.
"""
_POSITIONS = (
    "`[CLS]` has 0. In layer `k`, from 0, the subject has `3k + 1`, relations `3k + 2` and objects `3k + 3`. `[SEP]` "
    "has the next."
)
_OF_CANDIDATES = """\
| `candidates` | Ids of likely answers, in no meaningful order. The answer need not be among them. |
| `features` | For each candidate in turn, a byte for each name under `features` in `manifest.json` |
| `query_features` | A byte for each name under `query_features` there. A value `x` is `12 * log2(1 + 32x)`, to 255. |
"""
_OF_INTERVALS = """\
| `end` | The last step of the query's interval, whose first is `time`. A tree has an interval at its start. |
| `bounds` | 0 if both are known, 1 for an unknown end, 2 for an unknown start, 3 for both, and 4 if it still holds |
"""
_OF_SHARES = (
    "\nEach of `other_answers` is left out only by the share of the query's steps at which it holds. The facts have "
    "`end` and `bounds` for that."
)
_OF_CROWDS = (
    "\nWhere `other_answers` is null, they were too many to store. Take them from the facts of all splits with the "
    "row's subject, relation and time."
)


def card(manifest: Manifest) -> str:
    splits = [split for split in SPLITS if manifest.shards[split]]
    seen = "train facts"
    if manifest.visibility.sees_only_the_past:
        seen = f"facts at least {manifest.horizon} step(s) before it"
    first_relation = FIRST_ENTITY + manifest.num_entities
    has_crowds = any(UNLISTED in numbers for numbers in manifest.statistics.values())
    digest = hashlib.sha256(repr(manifest.checksums()).encode()).hexdigest()
    return _CARD.format(
        mark=f"Files with the digest {digest[:16]}",
        files="".join(f"  - split: {split}\n    path: {split}/*.parquet\n" for split in splits),
        title=manifest.title,
        version=manifest.format_version,
        origin=_origin(manifest),
        summary=summary(manifest),
        seen=seen,
        splits=", ".join(splits),
        relations=manifest.num_relations,
        step=_step_in_words(manifest.time),
        tokens=f"Entity `e` is `{FIRST_ENTITY} + e`, and relation `r` is `{first_relation} + r`.",
        positions=_POSITIONS,
        of_candidates=_OF_CANDIDATES if manifest.has_candidates else "",
        of_intervals=_OF_INTERVALS if manifest.has_intervals else "",
        of_crowds=_OF_CROWDS if has_crowds else "",
        of_shares=_OF_SHARES if manifest.has_intervals else "",
    )


def _origin(manifest: Manifest) -> str:
    if manifest.synthetic:
        return "This data is synthetic: its names and events are invented."
    benchmark = BY_TASK[manifest.task].get(manifest.dataset or "")
    return benchmark.credit if benchmark else ""


def _step_in_words(axis: TimeAxis) -> str:
    if isinstance(axis.origin, int):
        return f"Step `t` is the time `{axis.origin} + {axis.stride} * t`."
    code, multiple = CALENDAR_UNITS[axis.unit]
    steps = "t" if multiple == 1 else f"{multiple} * t"
    return f'Step `t` is the {axis.unit} `numpy.datetime64("{axis.origin}") + numpy.timedelta64({steps}, "{code}")`.'
