"""The paper's method at the size of `mini`: `python -m benchmarks.mini [PART ...]`.

The parts are each key of `WHOLE_RUNS`, `table-4`, `case` and `report`. Results go to records/mini.json and
docs/results-completion.md.
"""

import json
from functools import partial
from pathlib import Path

from benchmarks.accuracy import METRICS, WORK, shards
from benchmarks.measuring import fill, machines, measure, read_record, record, run_parts, table
from stoke_apps.prediction.explanation import attention_path
from stoke_apps.prediction.loading import load_model
from stoke_read.asking import typed_question
from stoke_read.options import ReadOptions
from stoke_read.questions import Questions
from stoke_train.evaluation.published import PUBLISHED
from stoke_train.runs.folder import Run

RUNS = WORK / "runs"
# The title of each run of examples/table-4.toml, and its test MRR in the paper's Table 4.
ABLATIONS = {
    "full": ("The full model", PUBLISHED["icews14"]["mrr"]),
    "another-seed": ("The same, another seed", None),
    "no-structural-context": ("No structural context (n = 1)", 0.647),
    "no-temporal-context": ("No temporal context (m = 0)", 0.543),
    "aff-trees": ("`aff` trees", 0.641),
    "no-temporal-embedding": ("No temporal embedding", 0.641),
    "no-structural-mask": ("No structural mask", 0.634),
    "one-segment-tag": ("The paper's one segment tag", None),
    "wide-trees": ("`wide` trees", None),
    "with-names": ("With `--names`", None),
}
DATASETS = {"icews14": "ICEWS14", "icews05-15": "ICEWS05-15"}
WIDE = ["--strategy=wide"]
WIDE_32 = ["--strategy=wide", "--budget=32"]
# Each one's dataset, trees, flags of the build, and flags of training.
WHOLE_RUNS = {
    "icews14": ("icews14", "`rff`", [], []),
    "icews14-wide-32": ("icews14", "`wide`, budget 32", WIDE_32, ["--epochs=12"]),
    "icews14-wide-64": ("icews14", "`wide`, budget 64", WIDE, []),
    "icews05-15": ("icews05-15", "`rff`", [], []),
    "icews05-15-wide-32": ("icews05-15", "`wide`, budget 32", WIDE_32, []),
}
HEADER = ["MRR", "Hits@1", "Hits@3", "Hits@10", "Valid MRR"]
QUESTION = ("South Korea", "Criticize or denounce", "North Korea", "2014-01-29")


def outcome(run: Path) -> dict:
    """Return a finished run's figures, with its length and precision."""
    recorded = json.loads((run / "run.json").read_text())
    precision = recorded["environments"][-1]["device"].rpartition(", ")[2]
    metrics = json.loads((run / "metrics.json").read_text())
    return metrics | {"epochs": recorded["settings"]["epochs"], "precision": precision}


def table_4() -> None:
    out = RUNS / "table-4"
    measure("stoke-train", "--config=examples/table-4.toml", "--out", out, "--overwrite", "--device=cpu")
    runs = {name: out / name / "seed-0" for name in ABLATIONS} | {"another-seed": RUNS / "another-seed"}
    again = ["--shards", shards("icews14", []), "--epochs=1", "--seed=1", "--device=cpu"]
    measure("stoke-train", *again, "--out", runs["another-seed"], "--overwrite")
    for name, run in runs.items():
        record("mini", name, outcome(run))


def both_commands(key: str) -> None:
    dataset, _, build_flags, flags = WHOLE_RUNS[key]
    trees = WORK / key
    out = RUNS / f"mini-{key}"
    built = measure("stoke-prep", "build", "--dataset", dataset, *build_flags, "--out", trees, "--overwrite")
    trained = measure("stoke-train", "--shards", trees, "--out", out, "--overwrite", "--device=cpu", *flags)
    print(trained.output)
    cost = {"build_seconds": built.seconds, "build_gib": built.gib, "seconds": trained.seconds, "gib": trained.gib}
    record("mini", key, outcome(out) | cost)


def case() -> None:
    """Ask the question of the paper's Table 3, and record the days of the tokens that attention goes through."""
    loaded = load_model(Run(RUNS / "mini-icews14"), context="train", device="cpu")
    run = loaded.catalog
    context = loaded.context
    (subject, relation, answer, time) = QUESTION
    question = typed_question(loaded.vocabulary, [subject, relation, "?", time], ReadOptions())
    query = Questions.from_rows([question]).as_queries(run.manifest.num_relations)
    tree = context.rows(query)
    scores = context.scores(query)
    layers = attention_path(context.model, tree)
    names = run.decode(tree.tokens)
    last = max(tree.branch_id.nonzero()[0], key=lambda token: layers[-1][1][token])
    days = tree.displacement[[token for token, _ in layers] + ([last] if layers[-1][1][last] else [])]
    dates = ["", *(run.manifest.time.label(question.first + shift) for shift in tree.displacement[1:-1]), ""]
    tokens = [
        [dates[i], names[i], *([i == token, row[i]] for token, row in layers)]
        for i, shift in enumerate(tree.displacement)
        if shift in days and (dates[i] or any(i == token for token, _ in layers))
    ]
    chances = scores.probability(scores.logits)[0]
    own = chances[run.entities.index(answer)]
    found = {"probability": float(own), "rank": int((chances >= own).sum())}
    record("mini", "case", found | {"tokens": tokens})


def figures(result: dict) -> list[str]:
    return [f"{result[metric]:.4f}" for metric in METRICS]


def row_of(run: dict) -> list[str]:
    return [*figures(run["test"]), f"{run['valid']['mrr']:.4f}"]


def recency_of(run: dict) -> list[str]:
    return row_of({split: run[split]["baselines"]["recency"] for split in ("test", "valid")})


def cost_of(run: dict) -> list[object]:
    minutes = (run["build_seconds"] + run["seconds"]) / 60
    return [run["epochs"], run["precision"], f"{minutes:.0f}", f"{max(run['build_gib'], run['gib']):.1f}"]


def whole_runs_table(found: dict) -> str:
    rows = []
    for dataset, title in DATASETS.items():
        for key, (its_dataset, trees, _, _) in WHOLE_RUNS.items():
            if its_dataset == dataset:
                heading = title if key == dataset else ""
                rows.append([heading, f"**`mini`** on {trees}", *row_of(found[key]), *cost_of(found[key])])
        published = [f"{value:.3f}" for value in PUBLISHED[dataset].values()]
        rows.append(["", "Recency, untrained", *recency_of(found[dataset]), *[""] * 4])
        rows.append(["", "*Published:* BERT-base", *published, *[""] * 5])
    header = ["Data", "Model", *HEADER, "Epochs", "Precision", "Minutes", "GiB"]
    return table(header, rows) + f"\n\nOn {machines(found[key] for key in WHOLE_RUNS)}."


def ablations_table(found: dict) -> str:
    rows = []
    for name, (title, published) in ABLATIONS.items():
        change = f"{found[name]['test']['mrr'] - found['full']['test']['mrr']:+.3f}"
        as_published = f"{published - PUBLISHED['icews14']['mrr']:+.3f}" if published else ""
        rows.append([title, *row_of(found[name]), *(["", ""] if name == "full" else [change, as_published])])
    rows.append(["Recency, untrained", *recency_of(found["full"]), "", ""])
    precisions = " and ".join(sorted({found[name]["precision"] for name in ABLATIONS}))
    return table(["One epoch", *HEADER, "Change", "Change, as published"], rows) + f"\n\nTrained in {precisions}."


def attention_table(case: dict) -> str:
    depths = range(len(case["tokens"][0]) - 2, 0, -1)
    rows = [
        [day, name, *((f"**{share:.3f}**" if reads else f"{share:.3f}" if share else "") for reads, share in layers)]
        for day, name, *layers in case["tokens"]
    ]
    answer = f"The answer, {QUESTION[2]}, has rank {case['rank']} and a probability of {case['probability']:.2f}."
    return table(["Day", "Token", *(f"Layer {depth}" for depth in depths)], rows) + f"\n\n{answer}"


def report() -> None:
    found = read_record("mini")
    fill(mini=whole_runs_table(found), ablations=ablations_table(found))
    fill(case=attention_table(found["case"]))


PARTS = {key: partial(both_commands, key) for key in WHOLE_RUNS} | {"table-4": table_4, "case": case}

if __name__ == "__main__":
    run_parts(PARTS)
    report()
