"""The one guard of all outputs: it refuses a file to write before the work is done."""

from collections.abc import Iterable
from pathlib import Path

from stoke_common.files import PathLike, check_replaceable
from stoke_prep.shards import StokeError
from stoke_train.runs.folder import BEST, CHECKPOINT, CONFIG, DATASET, INHERITED, LOG, METRICS, RANKS, RECORD
from stoke_train.runs.model_folder import MODEL_RECORD

_MANIFEST = "manifest.json"
# The files by which a run, a folder of shards and a model folder are known.
_MARKS = ((RECORD, "facts.parquet"), (_MANIFEST, "facts.parquet"), (MODEL_RECORD, DATASET))
_OWN_FILES = {
    RECORD,
    DATASET,
    BEST,
    CHECKPOINT,
    CONFIG,
    METRICS,
    RANKS,
    LOG,
    INHERITED,
    MODEL_RECORD,
    _MANIFEST,
    "entities.parquet",
    "relations.parquet",
    "facts.parquet",
}

# The endings under which each kind of output is written.
TABLE = (".csv", ".xlsx", ".parquet")
PARQUET = (".parquet", ".pq")
PAGE = (".html", ".htm")
FIGURE = (".png", ".svg", ".pdf")
# An ending that names a format is a promise about the content. Any other, such as .txt, is only a part of the name.
_FORMATS = {
    *TABLE,
    *PARQUET,
    *PAGE,
    ".xlsm",
    ".xls",
    ".ods",
    ".tsv",
    ".tab",
    ".json",
    ".jsonl",
    ".ndjson",
    ".xml",
    ".yaml",
    ".md",
    ".tex",
    ".feather",
    ".arrow",
    ".ipc",
    ".avro",
    ".orc",
    ".pkl",
    ".pickle",
    ".npy",
    ".npz",
    ".h5",
    ".db",
    ".sqlite",
    ".duckdb",
    ".pdf",
    ".docx",
    ".png",
    ".svg",
    ".jpg",
    ".jpeg",
    ".gz",
    ".zip",
    ".bz2",
    ".xz",
    ".zst",
}


def check_output(name: PathLike, endings: tuple[str, ...], inputs: Iterable[PathLike]) -> Path:
    """Refuse a name that promises another format, or that would replace an input or a part of one of our folders.

    `inputs` are all of the user's files that the output is made from. It has no default, so that none is forgotten.
    """
    path = Path(name)
    check_replaceable(path)
    if path.exists() and any(Path(other).exists() and path.samefile(other) for other in inputs):
        raise StokeError(f"{path} would replace a file that this command reads. Choose another name.")
    for place in (path.parent.resolve() / path.name, path.resolve()):  # where a link is, and where it leads
        if folder := _own_folder_of(place):
            raise StokeError(f"{path} would replace or spoil a part of {folder}. Choose another name.")
    if path.suffix.lower() in _FORMATS - set(endings):
        raise StokeError(f"{path} cannot be written as {path.suffix}. Let its name end in {' or '.join(endings)}.")
    return path


def _own_folder_of(path: Path) -> Path | None:
    """Return the run, shard or model folder in which a file at `path` would count as one of its own."""
    is_shard = path.parent.name in ("train", "valid", "test") and path.suffix.lower() == ".parquet"
    top = path.parent.parent if is_shard else path.parent
    is_ours = any(all((top / name).exists() for name in marks) for marks in _MARKS)
    if is_ours and (is_shard or path.name.lower() in _OWN_FILES):
        return top
    return None
