"""Downloading benchmarks. The streams of the Temporal Graph Benchmark (TGB) come through the package py-tgb."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

import polars as pl

from stoke_common.console import log
from stoke_common.files import replacing
from stoke_prep.shards import StokeError
from stoke_read.files import File
from stoke_read.sources import WHOLE, Source

_SECONDS_OF_SILENCE = 30
_RETRIES = 2


def download(url: str, path: Path) -> None:
    """Download a file. Raise `OSError` if the server refuses, or falls silent, at every try."""
    import pooch  # only a download pays for importing it

    pooch.get_logger().setLevel("WARNING")  # it would name the temporary folder
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_SECONDS_OF_SILENCE)
    with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        files = pooch.create(folder, "", registry={"file": None}, urls={"file": url}, retry_if_failed=_RETRIES)
        Path(files.fetch("file", downloader=downloader)).replace(path)


class TgbSet(NamedTuple):
    rows: int  # as published
    relation: str  # TGB's files name none
    two_sided: bool
    credit: str


_TGB = "The benchmark and its split are by Huang et al. (2023, tgb.complexdatalab.com)."
TGB_SETS = {
    "tgbl-wiki": TgbSet(157_474, "edits", True, f"These edits were collected by Kumar et al. (2019). {_TGB}"),
    "tgbl-uci": TgbSet(59_835, "messages", False, f"These messages were collected by Panzarasa et al. (2009). {_TGB}"),
    "tgbl-enron": TgbSet(125_235, "emails", False, f"These e-mails were prepared by Shetty and Adibi (2004). {_TGB}"),
}


def fetch_stream(name: str, data_folder: Path) -> Source:
    path = data_folder / "streams" / f"{name}.csv.gz"
    if not path.exists():
        _save(_from_py_tgb(name, path), path)
    return Source({WHOLE: [File(path)]}, name=name)


def check_rows(name: str, rows: int, origin: object) -> None:
    """Refuse a set with another number of rows than the published one.

    Copies of these sets number their entities in several ways, so no one checksum fits them all.
    """
    if rows != TGB_SETS[name].rows:
        raise StokeError(
            f"{origin} has {rows:,} rows, and the published {name} has {TGB_SETS[name].rows:,}. Replace it, or build "
            "it as your own with --input and --split-by tgb."
        )


def _from_py_tgb(name: str, path: Path) -> pl.DataFrame:
    by_hand = f"put the events there, with the columns subject, relation, object and time ({path})"
    try:
        from tgb.linkproppred.dataset import LinkPropPredDataset
    except ImportError as error:
        raise StokeError(
            f'{name} is not in {path.parent}. Install the extra that downloads it (in a clone: pip install ".[tgb]"), '
            f"or {by_hand}."
        ) from error

    class Dataset(LinkPropPredDataset):  # type: ignore[misc]
        def download(self) -> None:
            """Fetch the set into our data folder, where it gets its name only when it is whole.

            py-tgb's own download has no timeout, and unpacks into its package.
            """
            folder = path.parent / name
            if not folder.exists():
                _unzip(self.url, folder)
            self.root = str(folder)
            for key in ("fname", "val_ns", "test_ns"):
                self.meta_dict[key] = str(folder / Path(self.meta_dict[key]).name)

    log.info("Fetching %s through py-tgb. Its files, with TGB's negatives, go to %s.", name, path.parent / name)
    try:
        with redirect_stdout(sys.stderr):
            data = Dataset(name).full_data
    except (OSError, BadZipFile) as error:
        raise StokeError(f"py-tgb cannot fetch {name}: {error}\nIt is not in {path.parent}: {by_hand}.") from error
    subject = data["sources"]
    target = data["destinations"]
    check_rows(name, len(subject), "What py-tgb fetched")
    if not TGB_SETS[name].two_sided:
        # Its loader numbers the objects after the subjects, so that a sender and a receiver are never the same person.
        target = target - subject.max() - 1
    return pl.DataFrame(
        {"subject": subject, "relation": TGB_SETS[name].relation, "object": target, "time": data["timestamps"]}
    )


def _unzip(url: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        download(url, Path(scratch, "set.zip"))
        with ZipFile(Path(scratch, "set.zip")) as archive:
            archive.extractall(Path(scratch, "set"))
        Path(scratch, "set").rename(folder)


def _save(events: pl.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as new:
        events.write_csv(new, compression="gzip", check_extension=False)
