"""Write the README's figures from the other benchmarks' records: `python -m benchmarks.readme`."""

from statistics import mean

from benchmarks import forecast, intervals, streams
from benchmarks.measuring import fill, read_record, table
from stoke_train.evaluation.published import PUBLISHED

PAPERS_MINUTES = 2400  # for ICEWS05-15, as published


def headline() -> str:
    mini = read_record("mini")
    fast = read_record("accuracy")["icews05-15 fast"]
    wide_build_seconds = read_record("speed")["build wide"]["seconds"]

    def figures(result: dict) -> list[str]:
        return [f"{result['mrr']:.3f}", f"{result['hits@1']:.3f}"]

    def trained(run: dict) -> list[str]:
        return [*figures(run["test"]), f"{(run.get('build_seconds', wide_build_seconds) + run['seconds']) / 60:.0f}"]

    rows = [
        ["`mini` on the paper's trees", *trained(mini["icews05-15"]), "", ""],
        ["`mini` on our trees", *trained(mini["icews05-15-wide-32"]), "`--strategy wide --budget 32`", ""],
        ["`fast`, our own model", *trained(fast), "`--strategy wide`", "`--preset fast`"],
        [
            "The paper's BERT-base, as published",
            *figures(PUBLISHED["icews05-15"]),
            f"{PAPERS_MINUTES:,} of a GPU",
            "",
            "",
        ],
        ["The recency rule, untrained", *figures(fast["test"]["baselines"]["recency"]), "", "", ""],
    ]
    return table(
        ["ICEWS05-15, test", "MRR", "Hits@1", "Minutes", "Flags of `stoke-prep build`", "Of `stoke-train`"], rows
    )


def reproduction() -> str:
    accuracy = read_record("accuracy")
    paper = accuracy["paper"]
    recency = accuracy["icews14 fast 0"]["test"]["baselines"]["recency"]
    return (
        "**The paper's own figure is not reproduced.** On ICEWS14, its BERT-base and its 50 epochs give us "
        f"[an MRR of {paper['test']['mrr']:.3f}](docs/results-completion.md#the-paper-preset),\n"
        f"where {PUBLISHED['icews14']['mrr']:.3f} is published and the recency rule has {recency['mrr']:.3f}. "
        f"`make paper`, or [a notebook](examples/repeat_the_paper.ipynb), repeats that run in {paper['minutes']:.0f} "
        "minutes of an H100."
    )


def _row(task: str, data: str, tests: list[dict], rule: float, published: dict, built_in: dict | None = None) -> list:
    ours = f"**{mean(test['mrr'] for test in tests):.3f}**"
    if built_in:
        ours += f"; built-in {built_in['mrr']:.3f}"
    best = max(published, key=published.get)
    return [task, data, ours, f"{rule:.3f}", f"{published[best]:.3f} ({best})"]


def _gaps() -> list[list]:
    rows = []
    for dataset in ("icews14", "icews05-15"):
        tests = [run["test"] for key, run in read_record("accuracy").items() if key.startswith(f"{dataset} fast")]
        published = {"SToKE": PUBLISHED[dataset]["mrr"]}
        rows.append(_row("Fill a gap", dataset.upper(), tests, forecast.best_baseline(tests[0]), published))
    for dataset, title in intervals.TITLES.items():
        run = read_record("intervals")[dataset]
        rule = max(forecast.best_baseline(run["test"]), run["guess"]["mrr"])
        task = "Fill a gap among [facts that last](docs/intervals.md)"
        rows.append(_row(task, title, [run["test"]], rule, intervals.PUBLISHED[dataset]))
    return rows


def _forecasts() -> list[list]:
    runs = read_record("forecast")
    rows = []
    for column, dataset in enumerate(("icews14", "icews18")):
        more_seeds = [key for key in runs if key.startswith("seed") and dataset == "icews14"]
        tests = [runs[key]["test"] for key in (dataset, *more_seeds)]
        published = {name: figures[column] for name, figures in forecast.PUBLISHED.items() if figures[column]}
        rule = forecast.best_baseline(tests[0])
        built_in = runs[dataset]["zero-shot"]["test"]
        rows.append(_row("Forecast the next day", dataset.upper(), tests, rule, published, built_in))
    wiki = read_record("streams")["tgbl-wiki"]
    rule = forecast.best_baseline(wiki["built-in"])
    return [
        *rows,
        _row("Forecast the next edit", "tgbl-wiki", [wiki["fast"]], rule, streams.PUBLISHED, wiki["built-in"]),
    ]


if __name__ == "__main__":
    beyond = table(["Test MRR", "Data", "Ours", "The best simple rule", "Published"], _gaps() + _forecasts())
    fill(headline=headline(), reproduction=reproduction(), beyond=beyond)
