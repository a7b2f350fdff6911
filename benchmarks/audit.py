"""Judging facts and questions on ICEWS14: `python -m benchmarks.audit [PART ...]`.

The parts are wrong; unrecorded and questions, which use the first run of `benchmarks.accuracy icews14`; and report.
Results go to records/audit.json and the pages of results.
"""

from dataclasses import replace
from pathlib import Path
from statistics import mean
from string import ascii_lowercase

import numpy as np
import polars as pl

from benchmarks.accuracy import METRICS, WIDE, WORK, shards
from benchmarks.measuring import fill, measure, read_record, record, run_parts, table
from stoke_apps.auditing.judging import among, as_facts, as_frame
from stoke_apps.auditing.unrecorded import proposals
from stoke_apps.options import CONTEXTS
from stoke_apps.output.table_files import named_triples
from stoke_apps.prediction.loading import load_model
from stoke_apps.prediction.question_warnings import QuestionWarnings
from stoke_common.facts import FACT_COLUMNS, SPLITS, Facts
from stoke_prep.shards import Shards
from stoke_read.questions import UNKNOWN, Question
from stoke_train import Predictor, audit, evaluate_questions
from stoke_train.runs.folder import Run

RUN = WORK / "runs" / "icews14-fast-0"
TOPS = (100, 1000)
ASKED = 500
SPOILT = 0.02
# How many rows of each kind are added, and the names in them that may be changed.
MISTYPED = {
    "An entity is misspelt": (60, ["subject", "object"]),
    "The relation is misspelt": (15, ["relation"]),
    "Two or three names are junk": (15, ["subject object", "subject relation object"]),
    "One entity is junk": (10, ["subject", "object"]),
}
# an entity with at most so many facts; the share of all facts that someone would look into
RARE = 3
SUSPECT = 0.02


def _misspelt(name: str, rng: np.random.Generator) -> str:
    at = int(rng.integers(1, max(2, len(name) - 1)))
    letter = rng.choice(list(ascii_lowercase))
    slips = [
        name[:at] + name[at + 1 :],
        name[:at] + name[at] + name[at:],
        name[:at] + letter + name[at + 1 :],
        name[: at - 1] + name[at] + name[at - 1] + name[at + 1 :],
        name.lower(),
    ]
    return str(rng.choice([slip for slip in slips if slip != name]))


def _mistyped(true: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Return copies of some facts, in which a name is misspelt, or some names are random letters."""
    rows = []
    for kind, (count, roles) in MISTYPED.items():
        for row in true[rng.choice(len(true), count)].to_dicts():
            for role in roles[rng.integers(len(roles))].split():
                junk = "".join(rng.choice(list(ascii_lowercase), rng.integers(3, 9)))
                row[role] = _misspelt(row[role], rng) if "misspelt" in kind else junk
            rows.append(row | {"mistyped": kind})
    return pl.DataFrame(rows)


def spoil(folder: Path, seed: int) -> pl.DataFrame:
    """Write ICEWS14 with some objects replaced by others of the same relation, drawn by frequency.

    Some misspelt and junk rows are added. Returns the facts, with `split`, `wrong`, and for those rows `mistyped`.
    """
    data = Shards(shards("icews14", WIDE))
    rng = np.random.default_rng(seed)
    true = Facts.from_array(data.facts())
    split = [len(data.facts(name)) for name in SPLITS]
    facts = replace(true, object=true.object.copy())
    taken = set(true.rows())
    for row in rng.choice(len(true), round(SPOILT * len(true)), replace=False):
        fact = true.row(row)
        objects = rng.permutation(true.object[true.relation == fact.relation]).tolist()
        facts.object[row] = next((o for o in objects if fact._replace(object=o) not in taken), fact.object)
        taken.add(facts.row(row))
    labels = pl.Series(map(data.manifest.time.label, range(data.manifest.time.steps)))
    frame = pl.DataFrame({**named_triples(data, facts.triples), "time": labels.gather(facts.time)})
    frame = frame.with_columns(split=pl.Series(np.repeat(SPLITS, split)), wrong=facts.object != true.object)
    frame = pl.concat(
        [frame.with_columns(mistyped=None), _mistyped(frame.filter(~pl.col("wrong")), rng)], how="vertical_relaxed"
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name in SPLITS:
        frame.filter(split=name).select(FACT_COLUMNS).write_parquet(folder / f"{name}.parquet")
    return frame


def auc(frame: pl.DataFrame, score: str) -> float:
    """Return the chance that a true fact scores above a wrong one, with ties counted half."""
    ranks = frame[score].rank().filter(~frame["wrong"])
    wrong = frame["wrong"].sum()
    return (ranks.mean() - (len(ranks) + 1) / 2) / wrong


def judged(frame: pl.DataFrame, score: str) -> dict[str, float]:
    suspect = frame.with_columns(suspect=pl.col(score).rank("random", seed=0) <= SUSPECT * len(frame))
    mistyped = suspect.drop_nulls("mistyped")
    frame = suspect = suspect.filter(pl.col("mistyped").is_null())
    true = suspect.filter(~pl.col("wrong"))
    return {
        "mistyped": {kind: mistyped.filter(mistyped=kind)["suspect"].sum() for kind in MISTYPED},
        "auc": auc(frame, score),
        "auc, held out": auc(frame.filter(pl.col("split") != "train"), score),
        "precision": suspect.filter("suspect")["wrong"].mean(),
        "rare": true.filter("rare")["suspect"].mean(),
        "common": true.filter(~pl.col("rare"))["suspect"].mean(),
    }


def with_counts(frame: pl.DataFrame) -> pl.DataFrame:
    pair = pl.min_horizontal("subject", "object"), pl.max_horizontal("subject", "object").alias("other")
    rare = pl.concat([frame["subject"], frame["object"]]).value_counts().filter(pl.col("count") <= RARE)["subject"]
    return frame.with_columns(
        pair=pl.len().over(*pair), rare=pl.any_horizontal(pl.col("subject", "object").is_in(rare.implode()))
    )


def wrong() -> None:
    files, built, run, out = (WORK / f"spoilt{end}" for end in ("", "-shards", "-run", ".parquet"))
    frame = with_counts(spoil(files, seed=0))
    measure("stoke-prep", "build", "--input", files, "--out", built, "--overwrite", *WIDE)
    measure("stoke-train", "--shards", built, "--out", run, "--overwrite", "--preset=fast", "--no-test")
    done = measure("stoke-audit", "--run", run, "--out", out)
    frame = frame.join(pl.read_parquet(out), FACT_COLUMNS, validate="m:1")
    found = {"model": judged(frame, "plausibility"), "pair": judged(frame, "pair")}
    record("audit", "wrong", found | {"facts": len(frame), "seconds": done.seconds, "gib": done.gib})


def unrecorded() -> None:
    context = load_model(Run(RUN), context="train", device="cpu").context
    held_out = Facts.from_array(Run(RUN).facts())
    counted = as_facts(proposals(context, None, max(TOPS)))
    # The plainest guess: a fact also holds the other way round, likelier the more facts the pair has.
    facts = as_frame(context.facts)
    turned = facts.select(subject="object", relation="relation", object="subject", time="time")
    turned = as_facts(turned.sort(pl.len().over("subject", "object"), descending=True, maintain_order=True))
    found = {
        "model": audit(RUN, unrecorded=True, context="train")["held_out"].to_numpy(),
        "rules": among(counted, held_out),
        "turned": among(turned[~among(turned, context.facts)], held_out),
    }
    record("audit", "unrecorded", {name: [int(hits[:top].sum()) for top in TOPS] for name, hits in found.items()})


def questions() -> None:
    """On a sample of test, with `--context train`: ranks of relations and times, and the rate of each warning."""
    run = Run(RUN)
    context = load_model(Run(RUN), context="train", device="cpu").context
    warnings = QuestionWarnings(context)
    test = Facts.from_array(run.facts("test"))
    rightly = [Question(s, r, UNKNOWN, t, t) for s, r, _, t in test.rows()]
    in_reverse = [Question(o, r, UNKNOWN, t, t) for _, r, o, t in test.rows()]
    found: dict = {
        "reversed": mean(bool(warnings.of_reversal(question)) for question in rightly),
        "reversed, when it is": mean(bool(warnings.of_reversal(question)) for question in in_reverse),
        "remote": mean(bool(warnings.of_no_facts_near(question)) for question in rightly),
    }
    for ask in ("relation", "time"):
        ranking = evaluate_questions(RUN, ask=ask, eval_limit=ASKED, device="cpu")
        found[ask] = ranking.metrics() | {"baselines": ranking.baselines()}
    record("audit", "questions", found | {kind: _of_recorded_facts(run, test, kind) for kind in CONTEXTS})


def _of_recorded_facts(run: Run, test: Facts, context: str) -> dict[str, float]:
    """Test facts, which the context "all" has and the context "train" lacks. Nothing is filtered."""
    predictor = Predictor(RUN, context=context, device="cpu")
    label = run.manifest.time.label
    found = []
    for s, r, o, t in test[np.random.default_rng(0).permutation(len(test))[:100]].rows():
        subject = run.entities[s]
        relation = run.relations[r]
        target = run.entities[o]
        names = [answer.entity for answer in predictor.predict(subject, relation, "?", label(t), top=len(run.entities))]
        times = [answer.entity for answer in predictor.predict(subject, relation, target, "?", top=365)]
        month = f"{label(max(0, t - 15))}..{label(min(364, t + 15))}"
        (in_range,) = predictor.predict(subject, relation, "?", month, candidates=[target])
        found.append(
            (1 / (1 + names.index(target)), 1 / (1 + times.index(label(t))), in_range.likeliest_time == label(t))
        )
    return dict(zip(("object", "time", "likeliest"), np.mean(found, axis=0).tolist(), strict=True))


def report() -> None:
    spoilt, missing, asked = (read_record("audit")[key] for key in PARTS)
    header = ["Judged by", "AUC", "On valid and test alone", "Wrong, of the lowest 2%"]
    header += ["True facts there: of rare entities", "Of others"]
    rows = [
        [name, *(f"{spoilt[key][column]:.3f}" for column in ("auc", "auc, held out"))]
        + [f"{spoilt[key][column]:.1%}" for column in ("precision", "rare", "common")]
        for key, name in (("model", "**`stoke-audit`**"), ("pair", "The pair's facts, counted"))
    ]
    of_mistyped = [
        [kind, count, spoilt["model"]["mistyped"][kind], spoilt["pair"]["mistyped"][kind]]
        for kind, (count, _) in MISTYPED.items()
    ]
    names = {
        "model": "**`--unrecorded`**",
        "rules": "Its rules alone, which only count",
        "turned": "Facts turned round",
    }
    of_asked = [
        [f"The {ask}" * (name == "fast"), f"**`{name}`**" if name == "fast" else f"`{name}`, untrained"]
        + [f"{own[metric]:.3f}" for metric in METRICS]
        for ask in ("relation", "time")
        for name, own in ({"fast": asked[ask]} | asked[ask]["baselines"]).items()
    ]
    fill(
        wrong=table(header, rows) + f"\n\nAll {spoilt['facts']:,} facts take {spoilt['seconds']:.0f} s and "
        f"{spoilt['gib']:.1f} GiB, on {spoilt['machine']}.",
        mistyped=table(["Added rows", "In all", "In the lowest 2%", "By counting the pair's facts"], of_mistyped),
        unrecorded=table(
            ["Held-out facts", *(f"In the top {top:,}" for top in TOPS)],
            [[name, *missing[key]] for key, name in names.items()],
        ),
        asked=table(["Asked for", "Ranked by", "MRR", "Hits@1", "Hits@3", "Hits@10"], of_asked),
        recorded=table(
            ["The fact is", "MRR of its object", "MRR of its time", "`likeliest_time` is its time"],
            [
                [title, f"{asked[key]['object']:.3f}", f"{asked[key]['time']:.3f}", f"{asked[key]['likeliest']:.0%}"]
                for key, title in (("all", "In the context, so `known`"), ("train", "Not in the context"))
            ],
        ),
        questions=f"Of all test facts asked rightly, {asked['reversed']:.1%} are warned of "
        f"as reversed, and {asked['remote']:.1%} as having no facts near. Asked in reverse, "
        f"{asked['reversed, when it is']:.1%} are warned of: most actors are on both sides of a relation.",
    )


PARTS = {"wrong": wrong, "unrecorded": unrecorded, "questions": questions}

if __name__ == "__main__":
    run_parts(PARTS)
    report()
