"""Every setting of a run, once: `stoke-train` makes its flags from these fields. The defaults are the paper's."""

from dataclasses import dataclass, field
from typing import Any

BERT_BASE = "google-bert/bert-base-uncased"
RANDOM = "random"


def _flag(default: Any, text: str, **rules: Any) -> Any:
    """`rules` may hold `choices`, or the bounds `least` and `below`."""
    return field(default=default, metadata={"help": text, **rules})


@dataclass(frozen=True)
class Settings:
    """What decides the result of training. A run resumes only under the same settings."""

    preset: str = _flag("paper", "The recipe that other flags change.", choices=("paper", "small", "fast"))
    seed: int = _flag(0, "Seeds the weights, the data order and dropout.", least=0)
    epochs: int = _flag(30, "Passes over train.", least=1)
    batch_size: int = _flag(128, "Queries per step, over all processes.", least=1)
    learning_rate: float = _flag(2e-5, "Peak rate.", least=0)
    schedule: str = _flag("constant", "The rate after warm-up; linear falls to 0.", choices=("constant", "linear"))
    warmup: float = _flag(0.0, "Share of the steps over which the rate rises.", least=0, below=1)
    weight_decay: float = _flag(0.0, "AdamW's decay, on matrices and tables.", least=0)
    clip_norm: float = _flag(0.0, "Largest norm of the gradient; 0 does not clip.", least=0)
    label_smoothing: float = _flag(0.0, "Label smoothing, for the decoder.", least=0, below=1)
    dropout: float = _flag(0.1, "Dropout in the encoder.", least=0, below=1)
    patience: int = _flag(0, "Stop after this many epochs without a better valid MRR; 0 runs all.", least=0)
    precision: str = _flag(
        "auto", "auto takes bfloat16 where the hardware has it.", choices=("auto", "float32", "bfloat16")
    )

    encoder: str = _flag(BERT_BASE, f"A pretrained BERT by name or folder, or '{RANDOM}'.")
    layers: int = _flag(12, "Encoder layers; 0 for none. A pretrained BERT gives its first ones.", least=0)
    hidden_size: int = _flag(768, "Encoder width.", least=1)
    attention_heads: int = _flag(12, "Attention heads.", least=1)
    intermediate_size: int = _flag(3072, "Width of the feed-forward layers.", least=1)
    layer_norm_eps: float = _flag(1e-12, "Epsilon of LayerNorm.", least=0)
    echo_init: bool = _flag(False, "Start a random encoder so that entities in the tree raise their own logits.")
    absolute_positions: bool = _flag(False, "Ablation: absolute positions in place of the temporal embedding.")
    full_attention: bool = _flag(False, "Ablation: no structural mask.")

    head: str = _flag("decoder", "The paper's decoder, or the copy head.", choices=("decoder", "copy"))
    head_learning_rate: float = _flag(8e-3, "Copy head: peak rate.", least=0)
    head_size: int = _flag(64, "Copy head: width of its layers.", least=1)
    head_dropout: float = _flag(0.2, "Copy head: dropout.", least=0, below=1)
    branch_size: int = _flag(48, "Copy head: width of a branch's vector.", least=1)
    entity_size: int = _flag(32, "Copy head: width of its entity table.", least=1)
    entity_decay: float = _flag(0.3, "Copy head: AdamW's decay on its entity table.", least=0)
    entity_weight: float = _flag(0.3, "Copy head: how much its entity term counts in a prediction.", least=0)
    outside_size: int = _flag(12, "Copy head: width of its network for candidates outside the tree.", least=1)
    dated_paths: bool = _flag(True, "Copy head: keep the train facts in memory, for paths near the query's time.")
    members: int = _flag(1, "Copy head: how many are trained side by side and averaged.", least=1)
    negatives: int = _flag(256, "Copy head: candidates outside the tree that a step samples.", least=1)
    names: bool = _flag(False, "Copy head: use the words of entity names as features.")


@dataclass(frozen=True)
class Execution:
    """How a run is carried out. These may change when it resumes."""

    max_steps: int | None = _flag(None, "Stop after this step and rank. The schedule stays the whole run's.", least=1)
    max_minutes: float | None = _flag(None, "Save a checkpoint and pause after this long.", least=0)
    eval_limit: int | None = _flag(None, "Rank a seeded sample of this many queries per split.", least=1)
    test: bool = _flag(True, "Rank test at the end.")
    accumulate: int = _flag(1, "Split each batch into this many parts, to save memory.", least=1)
    eval_batch_size: int = _flag(256, "Queries ranked at once.", least=1)
    checkpoint_minutes: float = _flag(5.0, "Time between checkpoints within an epoch.", least=0)
    log_every: int = _flag(20, "Steps between lines of the log.", least=1)
    device: str = _flag("auto", "auto takes CUDA where present.", choices=("auto", "cpu", "cuda"))
    compile: bool = _flag(False, "Compile the encoder's layers with torch.compile.")


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "small": {
        "encoder": RANDOM,
        "layers": 4,
        "hidden_size": 64,
        "attention_heads": 2,
        "intermediate_size": 128,
        "echo_init": True,
        "dropout": 0.0,
        "learning_rate": 2e-3,
        "schedule": "linear",
        "warmup": 0.05,
        "weight_decay": 0.1,
        "clip_norm": 1.0,
        "label_smoothing": 0.1,
    },
}
PRESETS["fast"] = PRESETS["small"] | {"layers": 0, "head": "copy", "clip_norm": 0.0, "weight_decay": 0.3}
