"""Text that several commands print."""

import shlex
from collections.abc import Mapping

from stoke_prep.shards.console import printable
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
