"""`train`, with a keyword for each setting. A test keeps them in step with the flags in `config`."""

from pathlib import Path

from stoke_common.files import PathLike
from stoke_train.config.settings import FLAGS
from stoke_train.training.loop import Callback
from stoke_train.training.running import start_or_resume


def train(
    shards: PathLike,
    out: PathLike | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    callback: Callback | None = None,
    preset: str | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    batch_size: int | None = None,
    patience: int | None = None,
    precision: str | None = None,
    head: str | None = None,
    max_steps: int | None = None,
    max_minutes: float | None = None,
    eval_limit: int | None = None,
    test: bool | None = None,
    accumulate: int | None = None,
    eval_batch_size: int | None = None,
    checkpoint_minutes: float | None = None,
    log_every: int | None = None,
    device: str | None = None,
    compile: bool | None = None,
    cuda_graphs: bool | None = None,
    schedule: str | None = None,
    warmup: float | None = None,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    average: float | None = None,
    encoder: PathLike | None = None,
    learning_rate: float | None = None,
    table_rate: float | None = None,
    dropout: float | None = None,
    layers: int | None = None,
    hidden_size: int | None = None,
    attention_heads: int | None = None,
    intermediate_size: int | None = None,
    layer_norm_eps: float | None = None,
    echo_init: bool | None = None,
    pass_through: bool | None = None,
    trunk_gate: bool | None = None,
    role_segments: bool | None = None,
    absolute_positions: bool | None = None,
    full_attention: bool | None = None,
    label_smoothing: float | None = None,
    tied: bool | None = None,
    names: bool | None = None,
    head_learning_rate: float | None = None,
    head_dropout: float | None = None,
    members: int | None = None,
    head_size: int | None = None,
    branch_size: int | None = None,
    entity_size: int | None = None,
    entity_decay: float | None = None,
    entity_weight: float | None = None,
    outside_size: int | None = None,
    dated_paths: bool | None = None,
    negatives: int | None = None,
    start: str | None = None,
) -> Path:
    """Train on shards, rank valid and test with the best weights, and return the run's folder. This is `stoke-train`.

    A setting that is None is left to the preset or, in a run that resumes, to the run.

    Args:
        shards: A folder from `stoke_prep.build`.
        out: The run's folder. By default a new one under artifacts/runs.
        resume: Go on from the checkpoint in `out`, or start if there is none.
        overwrite: Replace the run in `out`.
        callback: Gets each validation's metrics, with `epoch`, `step` and `best`. A true result ends training.
        preset: "paper", "mini", "small" or "fast": the recipe that the other settings change. By default "paper" on
            a GPU and "mini" on a CPU; on forecast shards, "fast".
        epochs: Passes over train.
        seed: Seeds the weights, the data order and dropout.
        batch_size: Queries per step, over all processes.
        patience: Stop after this many epochs without a better valid MRR; 0 runs all.
        precision: "auto", "float32", "bfloat16" or "float16". "auto" takes a short one where the hardware is quick at
            it.
        head: "decoder" (the paper's), "copy" or "forecast".
        max_steps: Stop after this step and rank. The schedule stays the whole run's.
        max_minutes: Save a checkpoint and pause after this long.
        eval_limit: Rank a seeded sample of this many queries per split.
        test: Rank test at the end.
        accumulate: Split each batch into this many parts, to save memory.
        eval_batch_size: Queries ranked at once.
        checkpoint_minutes: Time between checkpoints within an epoch.
        log_every: Steps between lines of the log.
        device: "auto", "cpu", "cuda" or "mps". "auto" takes CUDA where it works.
        compile: Compile the encoder's layers with torch.compile.
        cuda_graphs: Replay steps as CUDA graphs. By default for the decoder on one GPU.
        schedule: The rate after warm-up: "constant", or "linear", which falls to 0.
        warmup: Share of the steps over which the rate rises.
        weight_decay: AdamW's decay, on matrices and tables.
        clip_norm: Largest norm of the gradient; 0 does not clip.
        average: Rank with a moving average of the weights, over this share of the steps so far; 0 takes the latest.
        encoder: A pretrained BERT by name or folder, or "random".
        learning_rate: Peak rate of the encoder and the decoder.
        table_rate: How many times that rate the embedding tables get.
        dropout: Dropout in the encoder.
        layers: The encoder's layers; 0 for no encoder. A pretrained BERT gives its first ones.
        hidden_size: The encoder's width.
        attention_heads: Attention heads.
        intermediate_size: Width of the feed-forward layers.
        layer_norm_eps: Epsilon of LayerNorm.
        echo_init: Start a random encoder so that entities in the tree raise their own logits.
        pass_through: Start any encoder's attention as passing on what it reads.
        trunk_gate: Tell the subject from objects by a learned sign for each dimension.
        role_segments: Give each branch a segment tag by how its relation matches the query's.
        absolute_positions: Ablation: absolute positions in place of the temporal embedding.
        full_attention: Ablation: no structural mask.
        label_smoothing: The decoder's label smoothing.
        tied: Use the entity table as the decoder's last matrix.
        names: Use the words of names.
        head_learning_rate: Peak rate of the copy head or the forecaster.
        head_dropout: The copy head's dropout, or the forecaster's noise on a query's own features.
        members: How many copy heads or forecasters are trained side by side and averaged.
        head_size: Width of the layers of the copy head or the forecaster.
        branch_size: Width of a branch's vector.
        entity_size: Width of the copy head's entity table.
        entity_decay: AdamW's decay on the copy head's entity table.
        entity_weight: How much the copy head's entity term counts in a prediction.
        outside_size: Width of the copy head's network for candidates outside the tree.
        dated_paths: Keep the train facts in memory, for paths near the query's time.
        negatives: Candidates outside the tree that a step samples.
        start: The forecaster's first weights: "built-in" or "random".
    """
    options = {name: value for name, value in locals().items() if name in FLAGS}
    return start_or_resume(shards, out, options, resume=resume, overwrite=overwrite, callback=callback)
