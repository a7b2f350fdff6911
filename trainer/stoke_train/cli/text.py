"""What several commands print and check."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from stoke_prep.shards import StokeError
from stoke_prep.shards.console import printable
from stoke_prep.shards.manifest import TABLES
from stoke_train.run import Run


def metrics_table(title: str, rows: Mapping[str, Mapping[str, float]]) -> str:
    width = max(len(printable(name)) for name in (title, *rows))
    lines = [f"{printable(title):{width}}     MRR  Hits@1  Hits@3  Hits@10    Queries"]
    for name, m in rows.items():
        sample = f" (a sample of {m['sampled_from']:,})" if "sampled_from" in m else ""
        lines.append(
            f"{printable(name):{width}}  {m['mrr']:.4f}  {m['hits@1']:.4f}  {m['hits@3']:.4f}   {m['hits@10']:.4f}"
            f"  {m['queries']:9,}{sample}"
        )
    return "\n".join(lines)


def example_question(run: Run) -> str:
    """A stoke-predict command that works on this run."""
    subject, relation, _, time = next(chunk for chunk in run._fact_chunks("train") if len(chunk))[0]
    question = [run.entities[subject], run.relations[relation], "?", run.manifest.time.label(time)]
    end_of_flags = ["--"] if any(word.startswith("-") for word in question) else []
    return printable(shlex.join(["stoke-predict", "--run", str(run.folder), *end_of_flags, *question]))


def check_output(flag: str, name: str | None, endings: tuple[str, ...], run: Run, *inputs: str | None) -> None:
    """Refuse a file to write before the work is done, and never let it replace one that is read."""
    if name is None:
        return
    path = Path(name)
    if path.suffix.lower() not in endings:
        raise StokeError(f"{flag} {name}: the name must end in {' or '.join(endings)}.")
    if not path.parent.is_dir():
        raise StokeError(f"{flag} {name}: there is no folder {path.parent}. Make it first.")
    read = [*(run.folder / table for table in TABLES), *(Path(other) for other in inputs if other)]
    if path.resolve() in {other.resolve() for other in read}:
        raise StokeError(f"{flag} {name} would replace a file that this command reads. Choose another name.")
