"""The README of a model folder, in the form that the Hugging Face hub shows."""

from tabulate import tabulate

from stoke_common import VERSION
from stoke_train.evaluation.ranking import METRICS
from stoke_train.runs.folder import METRICS as METRICS_FILE
from stoke_train.runs.folder import Run
from stoke_train.runs.lineage import noted_results, notes_in_words
from stoke_train.runs.provenance import cut_short_in_words

_CARD = """\
---
library_name: stoke-tkg
tags: [temporal-knowledge-graph, link-prediction]
---

# {title}

A model that {purpose} a temporal knowledge graph, exported by stoke-tkg {version}. Its trees are `{tree}`, and a step
of time is one {unit}.

It holds no facts, so give it yours:

```sh
stoke-predict {flags} --facts events.csv SUBJECT RELATION "?" TIME
```

{names}

{figures}
"""
_WITH_NAMES = (
    "It holds the names of {:,} entities and {:,} relations, and a vector for each. Those were learned from the train "
    "facts, and can give away who deals with whom."
)
_WITHOUT_NAMES = "It holds no names either, and no weight belongs to any one entity or relation."


def model_card(run: Run, has_names: bool) -> str:
    manifest = run.manifest
    flags = [f"{flag} {name}" for flag, name in run.own_code.items()]
    return _CARD.format(
        title=run.title,
        purpose="forecasts" if manifest.visibility.sees_only_the_past else "fills gaps in",
        version=VERSION,
        tree=manifest.tree,
        unit=manifest.time.unit,
        flags=" ".join(["--run FOLDER" if run.settings.own_model else "--model FOLDER", *flags]),
        names=_WITH_NAMES.format(manifest.num_entities, manifest.num_relations) if has_names else _WITHOUT_NAMES,
        figures="\n\n".join(filter(None, [_of_ending(run), _figures(run)])),
    )


def _of_ending(run: Run) -> str | None:
    words = cut_short_in_words(run)
    return words and f"**{words}**"


def _figures(run: Run) -> str:
    results = noted_results(run) if run.has(METRICS_FILE) else {}
    rows = []
    for split in ("valid", "test"):
        if of_split := results.get(split):
            named = {"this model": of_split} | {
                f"`{name}`, untrained": of_row for name, of_row in of_split.get("baselines", {}).items()
            }
            rows += [
                [split, name, *(of_row[metric] for metric in METRICS), of_row["queries"]]
                for name, of_row in named.items()
            ]
    if not rows:
        return "The run had not been ranked when it was exported."
    of_splits = {split: notes_in_words(figures) for split, figures in results.items()}
    notes = "".join(f"\n\n**On {split}, the figures are {words}.**" for split, words in of_splits.items() if words)
    table = tabulate(rows, ["Split", "", "MRR", "Hits@1", "Hits@3", "Hits@10", "Queries"], "github", floatfmt=".3f")
    heading = "On the data that it was trained on, with the other true answers of a query's own time left out:"
    return f"{heading}\n\n{table}{notes}"
