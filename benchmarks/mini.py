"""The paper's method at the size of `mini`, on ICEWS14: `python -m benchmarks.mini [PART ...]`.

The parts are `mini`, `case`, each key of `VARIANTS`, and `report`. Results go to records/mini.json and docs/results.md.
"""

import json
import sys
from functools import partial

from benchmarks.accuracy import METRICS, WORK, shards
from benchmarks.measuring import fill, measure, read_record, record, table
from stoke_prep.inputs.questions import Questions
from stoke_train.prediction.loading import load_model
from stoke_train.runs.folder import Run

RUNS, BUDGET = WORK / "runs", ["--epochs=1"]
# Each one's title, flags of the build, flags of training, and the test MRR in the paper's Table 4.
VARIANTS = {
    "full": ("The full model", [], [], 0.659),
    "seed": ("The same, another seed", [], ["--seed=1"], None),
    "sc": ("No structural context (n = 1)", ["--facts-per-step=1"], [], 0.647),
    "tc": ("No temporal context (m = 0)", ["--window=0"], [], 0.543),
    "aff": ("`aff` trees", ["--strategy=aff"], [], 0.641),
    "te": ("No temporal embedding", [], ["--absolute-positions"], 0.641),
    "sm": ("No structural mask", [], ["--full-attention"], 0.634),
    "random": ("From random weights", [], ["--encoder=random"], None),
    "wide": ("`wide` trees", ["--strategy=wide"], [], None),
    "names": ("With `--names`", [], ["--names"], None),
}
QUESTION = ("South Korea", "Criticize or denounce", "North Korea", "2014-01-29")


def train(key: str, build_flags: list[str], flags: list[str]) -> None:
    out = RUNS / f"mini-{key}"
    done = measure(
        "stoke-train", "--shards", shards("icews14", build_flags), "--out", out, "--overwrite", "--preset=mini", *flags
    )
    run = json.loads((out / "run.json").read_text())
    cost = {"seconds": done.seconds, "gib": done.gib, "epochs": run["settings"]["epochs"]}
    cost["precision"] = run["environments"][-1]["device"].rpartition(", ")[2]
    record("mini", key, json.loads((out / "metrics.json").read_text()) | cost)


def variant(key: str) -> None:
    _, build_flags, flags, _ = VARIANTS[key]
    train(key, build_flags, [*BUDGET, *flags])


def case() -> None:
    """The paper's Table 3: its question, and the days of the tokens that attention is followed through."""
    loaded = load_model(Run(RUNS / "mini-default"), context="train", device="cpu")
    run, context, (subject, relation, answer, time) = loaded.catalog, loaded.context, QUESTION
    question = loaded.vocabulary.question(subject, relation, "?", time)
    query = Questions.from_rows([question]).as_queries(run.manifest.num_relations)
    tree, scores = context.rows(query), context.scores(query)
    layers, names = context.model.attention(tree), run.decode(tree.tokens)
    last = max(tree.branch_id.nonzero()[0], key=lambda token: layers[-1][1][token])
    days = tree.displacement[[token for token, _ in layers] + [last]]
    tokens = [
        [run.manifest.time.label(question.first + shift), names[i], *([i == token, row[i]] for token, row in layers)]
        for i, shift in enumerate(tree.displacement)
        if shift in days and 0 < i < len(names) - 1
    ]
    chances = scores.probability(scores.logits)[0]
    own = chances[run.entities.index(answer)]
    found = {"probability": float(own), "rank": int((chances >= own).sum())}
    record("mini", "case", found | {"tokens": tokens})


def report() -> None:
    found = read_record("mini")
    run, full, case = found["default"], found["full"]["test"], found["case"]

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
    minutes, header = run["seconds"] / 60, ["MRR", "Hits@1", "Hits@3", "Hits@10", "Valid MRR"]
    cost = [f"{run['valid']['mrr']:.4f}", run["epochs"], f"{minutes:.0f}", f"{run['gib']:.1f}"]
    halved = [title for key, (title, *_) in VARIANTS.items() if found.get(key, {}).get("precision") == "bfloat16"]
    depths = range(len(case["tokens"][0]) - 2, 0, -1)
    attention = [
        [day, name, *((f"**{share:.3f}**" if reads else f"{share:.3f}" if share else "") for reads, share in layers)]
        for day, name, *layers in case["tokens"]
    ]
    fill(
        "results.md",
        mini=table(["", *header, "Epochs", "Minutes", "GiB"], [["**`mini`**", *figures(run["test"]), *cost]])
        + f"\n\nOn {run['machine']}.",
        ablations=table(["One epoch", *header, "Change", "Change, as published"], rows)
        + (f"\n\nTrained in bfloat16, not float32: {'; '.join(halved)}." if halved else ""),
        case=table(["Day", "Token", *(f"Layer {depth}" for depth in depths)], attention)
        + f"\n\nThe answer, {QUESTION[2]}, has rank {case['rank']} and a probability of {case['probability']:.2f}.",
    )


PARTS = {"mini": partial(train, "default", [], []), "case": case} | {key: partial(variant, key) for key in VARIANTS}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        if part != "report":
            PARTS[part]()
    report()
