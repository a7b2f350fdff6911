"""Models away from their own training data, on ICEWS14: `python -m benchmarks.other_graphs [PART ...]`.

The parts are gaps, start, unseen, own_code and report. Results go to records/other_graphs.json and
docs/results-completion.md.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.accuracy import METRICS, WIDE, WORK, shards
from benchmarks.measuring import fill, measure, read_record, record, run_parts, table
from stoke_common.facts import FACT_COLUMNS, SPLITS
from stoke_prep import build
from stoke_prep.shards import Shards
from stoke_train import Evaluator, Predictor, evaluate, export_model
from stoke_train.evaluation.ranking import metrics

SEEDS = (0, 1, 2)


def named_facts(dataset: str) -> pl.DataFrame:
    data = Shards(shards(dataset, WIDE))
    labels = list(map(data.manifest.time.label, range(data.manifest.time.steps)))
    names = [pl.Series(own) for own in (data.entities, data.relations, data.entities, labels)]
    columns = [own.gather(ids) for own, ids in zip(names, np.concatenate([*map(data.facts, SPLITS)]).T, strict=True)]
    split = np.repeat(SPLITS, [len(data.facts(split)) for split in SPLITS])
    return pl.DataFrame(dict(zip(FACT_COLUMNS, columns, strict=True)) | {"split": split})


def built(name: str, facts: pl.DataFrame) -> Path:
    folder = WORK / name
    folder.mkdir(parents=True, exist_ok=True)
    for split in SPLITS:
        facts.filter(split=split).drop("split").write_parquet(folder / f"{split}.parquet")
    return build(input=folder, out=WORK / f"{name}-shards", strategy="wide", overwrite=True).folder


def trained(folder: Path, name: str, *flags: object) -> tuple[Path, dict]:
    run = WORK / "runs" / name
    done = measure("stoke-train", "--shards", folder, "--out", run, "--overwrite", *flags)
    return run, json.loads((run / "metrics.json").read_text()) | {"seconds": done.seconds}


def gaps() -> None:
    """From the train file alone. A test query with a name that the file lacks cannot be asked, and scores 0."""
    facts = named_facts("icews14")
    cache = WORK / "cache"
    file = WORK / "icews14-train.csv"
    facts.filter(split="train").drop("split").write_csv(file)
    shutil.rmtree(cache, ignore_errors=True)
    os.environ["STOKE_CACHE"] = str(cache)
    question = ["--facts", file, "China", "Sign formal agreement", "?", "2014-06-30"]
    first, later = (measure("stoke-predict", *question) for _ in range(2))
    found: dict = {"first": first.seconds, "later": later.seconds}
    train = facts.filter(split="train")
    true = set(facts.drop("split").rows())
    entities = {*train["subject"], *train["object"]}
    relations = set(train["relation"])
    test = facts.filter(split="test").drop("split").rows()
    asked = [fact for fact in test if {fact[0], fact[2]} <= entities and fact[1] in relations]
    for task in ("complete", "forecast"):
        predictor = Predictor(facts=file, task=task)
        ranks = [np.inf] * (2 * (len(test) - len(asked)))
        for end in (0, 2):
            questions = pl.DataFrame(
                [(*fact[:end], "?", *fact[end + 1 :]) for fact in asked], FACT_COLUMNS, orient="row"
            )
            answers = predictor.predict_file(questions, top=300).group_by("query", maintain_order=True).agg("entity")
            for fact, names in zip(asked, answers["entity"].to_list(), strict=True):
                filled = ((*fact[:end], name, *fact[end + 1 :]) for name in names)
                listed = [own for own in filled if own == fact or own not in true]
                ranks.append(listed.index(fact) + 1 if fact in listed else np.inf)
        found[task] = metrics(np.array(ranks))
    record("other_graphs", "gaps", found | {"not asked": len(test) - len(asked)})


def start() -> None:
    """Fine-tune on a tenth of ICEWS14's train facts, with a tenth of its valid and all of its test."""
    earlier = named_facts("icews05-15").filter(pl.col("time") < "2014")
    source, found = trained(
        built("before-2014", earlier),
        "before-2014",
        "--preset=fast",
        "--members=1",
        "--epochs=1",
        "--eval-limit=2000",
        "--no-test",
    )
    facts = named_facts("icews14")
    is_kept = pl.Series(np.random.default_rng(0).random(len(facts)) < 0.1) | (facts["split"] == "test")
    target = built("a-tenth", facts.filter(is_kept))
    result: dict = {"source seconds": found["seconds"]}
    for name, flags in (("fine-tuned", ["--start", source]), ("from nothing", ["--preset=fast", "--members=1"])):
        result[name] = [trained(target, "a-tenth", *flags, f"--seed={seed}")[1]["test"] for seed in SEEDS]
    result["default"] = [trained(target, "a-tenth", "--preset=fast")[1]["test"]]
    record("other_graphs", "start", result)


def export(run: Path) -> Path:
    shutil.rmtree(WORK / "model", ignore_errors=True)
    return export_model(run, WORK / "model")


def unseen() -> None:
    """Every fact of a tenth of the entities is kept from training. Their train facts are then given as context."""
    facts = named_facts("icews14")
    whole = Shards(shards("icews14", WIDE))
    is_new = np.random.default_rng(0).random(len(whole.entities)) < 0.1
    names = pl.Series(whole.entities).filter(is_new).implode()
    rest = facts.filter(~pl.col("subject").is_in(names), ~pl.col("object").is_in(names))
    # The model must know every relation, and a few occur only with those entities.
    lacking = facts.filter(~pl.col("relation").is_in(rest["relation"].implode())).unique(
        "relation", maintain_order=True
    )
    stand_ins = lacking.with_columns(subject=pl.lit("stand-in"), object=pl.lit("stand-in"), split=pl.lit("valid"))
    run, _ = trained(built("nine-tenths", pl.concat([rest, stand_ins])), "nine-tenths", "--preset=fast", "--no-test")
    ranks = evaluate(export(run), shards=whole.folder).ranks
    queries = whole.facts("test", inverses=True)
    of_whole_run = evaluate(WORK / "runs" / "icews14-fast-0").ranks
    found = {}
    new_subject = is_new[queries[:, 0]]
    new_answer = is_new[queries[:, 2]]
    for name, rows in (("subject", new_subject), ("answer", new_answer), ("neither", ~new_subject & ~new_answer)):
        evaluator = Evaluator(whole, "test", rows=rows)
        for part in np.array_split(np.flatnonzero(rows), 20):  # any scores will do: only the baselines are read
            evaluator.add(np.zeros((len(part), len(whole.entities)), np.float32))
        found[name] = {"held out": metrics(ranks[rows]), "trained on": metrics(of_whole_run[rows])}
        found[name]["recency"] = evaluator.result().baselines()["recency"]
    record("other_graphs", "unseen", found)


def own_code() -> None:
    ours = WORK / "icews14-rff"
    copy = WORK / "icews14-copy-of-rff"
    seconds = [
        measure(
            "stoke-prep", "build", "--dataset=icews14", "--out", out, "--overwrite", f"--strategy={strategy}"
        ).seconds
        for out, strategy in ((ours, "rff"), (copy, "examples.own_trees:choose"))
    ]
    is_same = Shards(ours).manifest.shards == Shards(copy).manifest.shards
    _, found = trained(ours, "own-model", "--model=examples.own_model:DistMult")
    record("other_graphs", "own_code", {"seconds": seconds, "same": is_same, "model": found})


def report() -> None:
    found = read_record("other_graphs")
    columns = ["MRR", "Hits@1", "Hits@3", "Hits@10"]

    def row(title: str, *runs: dict) -> list[str]:
        figures = [[run[metric] for run in runs] for metric in METRICS]
        return [
            title,
            *(f"{np.mean(own):.3f}" + (f" ± {np.std(own, ddof=1):.3f}" if runs[1:] else "") for own in figures),
        ]

    gap = found["gaps"]
    tuned = found["start"]
    own = found["own_code"]
    kinds = {"subject": "The subject is new", "answer": "The answer is new", "neither": "Neither is"}
    fill(
        gaps=table(
            ["With no run", *columns],
            [row("**Fitted on the spot**", gap["complete"]), row("`--task forecast`", gap["forecast"])],
        )
        + f"\n\nThe first answer takes {gap['first']:.0f} s and a later one {gap['later']:.1f} s, with the kernels "
        f"compiled, on {gap['machine']}. {gap['not asked']} test facts have a name that the file lacks.",
        start=table(
            ["A tenth of ICEWS14", *columns],
            [
                row("**Fine-tuned with `--start`**", *tuned["fine-tuned"]),
                row("From nothing, one member", *tuned["from nothing"]),
                row("From nothing, `fast`'s three members", *tuned["default"]),
                row("`recency`, untrained", tuned["default"][0]["baselines"]["recency"]),
            ],
        ),
        unseen=table(
            ["Test MRR", "Queries", "**`fast`, held out**", "`recency`", "`fast`, trained on all"],
            [
                [title, f"{found['unseen'][kind]['recency']['queries']:,}"]
                + [f"{found['unseen'][kind][key]['mrr']:.3f}" for key in ("held out", "recency", "trained on")]
                for kind, title in kinds.items()
            ],
        ),
        own=f"The copy of `rff` in plain Python builds ICEWS14 in {own['seconds'][1]:.0f} s, against "
        f"{own['seconds'][0]:.1f} s for our own, and its shards are {'the same' if own['same'] else 'NOT the same'} "
        f"byte for byte. On them, the model of 15 lines reaches a test MRR of {own['model']['test']['mrr']:.3f} in "
        f"{own['model']['seconds']:.0f} s. On {own['machine']}.",
    )


PARTS = {"gaps": gaps, "start": start, "unseen": unseen, "own_code": own_code}

if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    run_parts(PARTS)
    report()
