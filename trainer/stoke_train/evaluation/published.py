"""The figures that the paper gives for its method, to set ours beside."""

from stoke_prep.shards import Manifest

# Gao et al. (Findings of ACL 2023), Table 2: BERT-base on test, under the time-wise filter.
PUBLISHED = {
    "icews14": {"mrr": 0.659, "hits@1": 0.574, "hits@3": 0.693, "hits@10": 0.803},
    "icews05-15": {"mrr": 0.712, "hits@1": 0.605, "hits@3": 0.790, "hits@10": 0.885},
    "gdelt": {"mrr": 0.371, "hits@1": 0.290, "hits@3": 0.399, "hits@10": 0.525},
}


def published_for(manifest: Manifest) -> dict[str, float] | None:
    """Return the paper's figures, or None unless these are a benchmark's shards for completion.

    Forecasts use the same names for other splits.
    """
    return None if manifest.visibility.sees_only_the_past else PUBLISHED.get(manifest.dataset or "")
