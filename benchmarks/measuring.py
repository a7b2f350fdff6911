"""Running a command in a process of its own, for its time and peak memory."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

RECORDS = Path(__file__).parent / "records"


@dataclass(frozen=True)
class Measured:
    seconds: float
    gib: float
    output: str


def measure(program: str, *arguments: object, environment: dict[str, str] | None = None) -> Measured:
    """`program` is one of this Python's commands, such as stoke-prep or python."""
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=out, stderr=err, env=os.environ | (environment or {}))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0), err.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{err.read()}")
        return Measured(seconds, usage.ru_maxrss / 2 ** (30 if sys.platform == "darwin" else 20), out.read())


def run_parts(parts: Mapping[str, Callable[[], object]]) -> None:
    """Those named on the command line, or all. "report" alone measures nothing, so that only the docs are filled."""
    for part in sys.argv[1:] or parts:
        if part != "report":
            parts[part]()


def weight(folder: Path) -> float:
    """In GB."""
    return sum(path.stat().st_size for path in folder.rglob("*.parquet")) / 1e9


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    names = [line.split(":")[1].strip() for line in info.splitlines() if line.startswith("model name")]
    features = "AVX-512 BF16" if "avx512_bf16" in info else "no bfloat16"
    return f"{os.cpu_count()} cores of {names[0] if names else platform.machine()} ({features})"


def machines(entries: Iterable[dict]) -> str:
    """Those on which the entries of a record were measured, each named once."""
    return "; ".join(sorted({entry["machine"] for entry in entries}))


def read_record(name: str) -> dict:
    path = RECORDS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(name: str, key: str, value: dict) -> None:
    """Keep the latest measurement of `key`. The docs' tables are made from these records."""
    print(key, json.dumps(value), flush=True)
    RECORDS.mkdir(exist_ok=True)
    kept = read_record(name) | {key: value | {"machine": machine()}}
    (RECORDS / f"{name}.json").write_text(json.dumps(kept, indent=1, sort_keys=True) + "\n")


def table(header: list[str], rows: list[list[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def fill(**sections: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->`, in the one page that has each name."""
    root = Path(__file__).parents[1]
    pages = [root / "README.md", *(root / "docs").rglob("*.md")]
    for name, content in sections.items():
        mark = f"<!-- {name} -->"
        (page,) = (page for page in pages if mark in page.read_text(encoding="utf-8"))
        before, rest = page.read_text(encoding="utf-8").split(mark)
        after = rest[rest.index("<!-- end -->") :]
        page.write_text(f"{before}{mark}\n{content}\n{after}", encoding="utf-8")
