"""`fast` on ICEWS14 beside the first release's, one after the other: `python -m benchmarks.release`.

It needs the repository's history. Results go to records/speed.json and docs/performance.md.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.accuracy import WIDE, WORK, keep, shards
from benchmarks.measuring import measure, record
from benchmarks.speed import report

RELEASE = "6f5d8ad"


def side_by_side(scratch: Path) -> None:
    archive = subprocess.check_output(["git", "archive", RELEASE, "pipeline", "trainer"])
    subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
    released = {"PYTHONPATH": os.pathsep.join(str(scratch / name) for name in ("pipeline", "trainer"))}
    flags, found = ["--shards", shards("icews14", WIDE), "--preset=fast", "--overwrite"], {}
    for side, out, environment in (("ours", WORK / "runs/icews14-fast-0", {}), ("release", scratch / "run", released)):
        done = measure("python", "-m", "stoke_train.cli.train", *flags, "--out", out, environment=environment)
        found[side] = {"seconds": done.seconds, "gib": done.gib}
        if side == "ours":
            keep("icews14 fast 0", out, found[side])
        elif "version" in json.loads((out / "run.json").read_text()):
            sys.exit("The installed package ran in place of the release's.")
        found[side]["mrr"] = json.loads((out / "metrics.json").read_text())["test"]["mrr"]
    record("speed", "release", found)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        side_by_side(Path(folder))
    report()
