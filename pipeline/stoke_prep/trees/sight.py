"""What a query may see. Every tree of a shard follows from this; the trainer's `features.sight` says the same."""

from collections.abc import Mapping

from stoke_common.arrays import Ints


def known_facts(facts: Mapping[str, Ints]) -> Ints:
    """A query sees the train facts."""
    return facts["train"]


def left_out(split: str, queries: Ints) -> Ints | None:
    """A train query does without its own fact."""
    return queries if split == "train" else None
