"""Valid MRR against the minutes of two CPU cores, for our models and for TNTComplEx: `python -m benchmarks.peers`.

All train on ICEWS14, one after another. Results go to records/peers.json and docs/lead.png.
"""

import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import accuracy, changes, mini
from benchmarks.measuring import read_record, record, run_parts

PICTURE = Path(__file__).parents[1] / "docs/lead.png"
# Each one's label and colour. Their runs are those of the other benchmarks, whose records they renew.
LINES = {
    "fast": ("fast", "#0072b2"),
    "wide": ("mini on wide trees", "#009e73"),
    "mini": ("mini on the paper's trees", "#e69f00"),
    "tntcomplex": ("TNTComplEx", "#555555"),
}


def curve(run: Path, whole_seconds: float) -> list[list[float]]:
    """Return the minutes and the MRR at each ranking of valid.

    Each point is charged with all that the commands do besides training, so that the last is their whole time.
    """
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    seconds_at = {line["step"]: line["seconds"] for line in log if line["split"] == "train"}
    beside_training = whole_seconds - max(seconds_at.values())
    validations = [line for line in log if line["split"] == "valid"]
    return [[(beside_training + seconds_at[line["step"]]) / 60, line["mrr"]] for line in validations]


def train_all() -> None:
    curves = {}
    for name, key in (("mini", "icews14"), ("wide", "icews14-wide-32")):
        mini.both_commands(key)
        cost = read_record("mini")[key]
        curves[name] = curve(mini.RUNS / f"mini-{key}", cost["build_seconds"] + cost["seconds"])
    seconds = accuracy.train("icews14 fast 0", "icews14", [*accuracy.WIDE, "--overwrite"], ["--preset=fast"])
    curves["fast"] = curve(mini.RUNS / "icews14-fast-0", seconds)
    curves["tntcomplex"] = curve(changes.RUNS / "tntcomplex/seed-0", changes.tntcomplex())
    recency = read_record("mini")["icews14"]["valid"]["baselines"]["recency"]["mrr"]
    record("peers", "icews14", {"curves": curves, "recency": recency})


def report() -> None:
    found = read_record("peers")["icews14"]
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Minutes on two CPU cores", ylabel="MRR on ICEWS14's valid split")
    axes.spines[["top", "right"]].set_visible(False)
    for name, (label, colour) in LINES.items():
        minutes, mrr = zip(*found["curves"][name], strict=True)
        axes.plot(minutes, mrr, marker="o", markersize=3.5, color=colour, label=label)
    axes.axhline(found["recency"], color="grey", linestyle=":", label="The recency rule, untrained")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0.4)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(PICTURE, dpi=130)


if __name__ == "__main__":
    run_parts({"train": train_all})
    report()
