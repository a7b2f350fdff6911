"""The paper's method at the size of `mini`: `python -m benchmarks.mini [PART ...]`.

The parts are icews14, icews05-15, `case`, each key of `VARIANTS`, and `report`. Results go to records/mini.json and
docs/results.md.
"""

import json
from functools import partial
from pathlib import Path

from benchmarks.accuracy import METRICS, WORK, shards
from benchmarks.measuring import fill, measure, read_record, record, run_parts, table
from stoke_apps.prediction.explanation import attention_path
from stoke_apps.prediction.loading import load_model
from stoke_read.options import ReadOptions
from stoke_read.questions import Questions
from stoke_train.evaluation.published import PUBLISHED
from stoke_train.runs.folder import Run

RUNS, BUDGET = WORK / "runs", ["--epochs=1"]
# Each one's title, flags of the build, flags of training, and the test MRR in the paper's Table 4.
VARIANTS = {
    "full": ("The full model", [], [], PUBLISHED["icews14"]["mrr"]),
    "seed": ("The same, another seed", [], ["--seed=1"], None),
    "sc": ("No structural context (n = 1)", ["--facts-per-step=1"], [], 0.647),
    "tc": ("No temporal context (m = 0)", ["--window=0"], [], 0.543),
    "aff": ("`aff` trees", ["--strategy=aff"], [], 0.641),
    "te": ("No temporal embedding", [], ["--absolute-positions"], 0.641),
    "sm": ("No structural mask", [], ["--full-attention"], 0.634),
    "segments": ("The paper's one segment tag", [], ["--no-role-segments"], None),
    "wide": ("`wide` trees", ["--strategy=wide"], [], None),
    "names": ("With `--names`", [], ["--names"], None),
}
DATASETS = {"icews14": "ICEWS14", "icews05-15": "ICEWS05-15"}
QUESTION = ("South Korea", "Criticize or denounce", "North Korea", "2014-01-29")


def train(key: str, built: Path, flags: list[str], cost: dict) -> None:
    out = RUNS / f"mini-{key}"
    done = measure("stoke-train", "--shards", built, "--out", out, "--overwrite", "--device=cpu", *flags)
    print(done.output)
    run = json.loads((out / "run.json").read_text())
    cost = cost | {"seconds": done.seconds, "gib": done.gib, "epochs": run["settings"]["epochs"]}
    cost["precision"] = run["environments"][-1]["device"].rpartition(", ")[2]
    record("mini", key, json.loads((out / "metrics.json").read_text()) | cost)


def variant(key: str) -> None:
    _, build_flags, flags, _ = VARIANTS[key]
    train(key, shards("icews14", build_flags), [*BUDGET, *flags], {})


def both_commands(dataset: str) -> None:
    built = measure("stoke-prep", "build", "--dataset", dataset, "--out", WORK / dataset, "--overwrite")
    train(dataset, WORK / dataset, [], {"build_seconds": built.seconds, "build_gib": built.gib})


def case() -> None:
    """The paper's Table 3: its question, and the days of the tokens that attention is followed through."""
    loaded = load_model(Run(RUNS / "mini-icews14"), context="train", device="cpu")
    run, context, (subject, relation, answer, time) = loaded.catalog, loaded.context, QUESTION
    question = loaded.vocabulary.question(subject, relation, "?", time, ReadOptions())
    query = Questions.from_rows([question]).as_queries(run.manifest.num_relations)
    tree, scores = context.rows(query), context.scores(query)
    layers, names = attention_path(context.model, tree), run.decode(tree.tokens)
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


def report() -> None:
    found = read_record("mini")
    full, case = found["full"]["test"], found["case"]

    def figures(result: dict) -> list[str]:
        return [f"{result[metric]:.4f}" for metric in METRICS]

    rows = [
        [
            title,
            *figures(found[key]["test"]),
            f"{found[key]['valid']['mrr']:.4f}",
            f"{found[key]['test']['mrr'] - full['mrr']:+.3f}" if key != "full" else "",
            f"{published - VARIANTS['full'][3]:+.3f}" if published and key != "full" else "",
        ]
        for key, (title, _, _, published) in VARIANTS.items()
        if key in found
    ]
    valid = found["full"]["valid"]["baselines"]["recency"]["mrr"]
    rows.append(["Recency, untrained", *figures(full["baselines"]["recency"]), f"{valid:.4f}", "", ""])
    header, whole_runs = ["MRR", "Hits@1", "Hits@3", "Hits@10", "Valid MRR"], []
    for dataset, title in DATASETS.items():
        run = found[dataset]
        minutes, gib = (run["build_seconds"] + run["seconds"]) / 60, max(run["build_gib"], run["gib"])
        cost = [f"{run['valid']['mrr']:.4f}", run["epochs"], f"{minutes:.0f}", f"{gib:.1f}"]
        recency = [*figures(run["test"]["baselines"]["recency"]), f"{run['valid']['baselines']['recency']['mrr']:.4f}"]
        whole_runs += [
            [title, "**`mini`**", *figures(run["test"]), *cost],
            ["", "Recency, untrained", *recency, "", "", ""],
            ["", "*Published:* BERT-base", *(f"{value:.3f}" for value in PUBLISHED[dataset].values()), *[""] * 4],
        ]
    halved = [title for key, (title, *_) in VARIANTS.items() if found.get(key, {}).get("precision") == "bfloat16"]
    depths = range(len(case["tokens"][0]) - 2, 0, -1)
    attention = [
        [day, name, *((f"**{share:.3f}**" if reads else f"{share:.3f}" if share else "") for reads, share in layers)]
        for day, name, *layers in case["tokens"]
    ]
    fill(
        "results.md",
        mini=table(["Data", "Model", *header, "Epochs", "Minutes", "GiB"], whole_runs) + f"\n\nOn {run['machine']}.",
        ablations=table(["One epoch", *header, "Change", "Change, as published"], rows)
        + (f"\n\nTrained in bfloat16, not float32: {'; '.join(halved)}." if halved else ""),
        case=table(["Day", "Token", *(f"Layer {depth}" for depth in depths)], attention)
        + f"\n\nThe answer, {QUESTION[2]}, has rank {case['rank']} and a probability of {case['probability']:.2f}.",
    )


PARTS = {dataset: partial(both_commands, dataset) for dataset in DATASETS} | {"case": case}
PARTS |= {key: partial(variant, key) for key in VARIANTS}

if __name__ == "__main__":
    run_parts(PARTS)
    report()
