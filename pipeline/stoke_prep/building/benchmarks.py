"""The benchmarks: where they come from, and how we know that a file is the published one."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from stoke_common.console import log
from stoke_common.files import replacing, sha256
from stoke_prep.shards import StokeError
from stoke_prep.shards.manifest import SPLITS


def git_blob_id(path: Path) -> str:
    with path.open("rb") as file:
        header = b"blob %d\0" % path.stat().st_size
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()


@dataclass(frozen=True)
class Benchmark:
    url: str  # with {} for the split
    checksums: tuple[str, str, str]  # of train, valid and test
    window: int
    credit: str
    checksum: Callable[[Path], str] = sha256


_MMKB = "https://raw.githubusercontent.com/mniepert/mmkb/dc1c89cac110ddbb9944d6ed5ab2b3c2339d320c/TemporalKGs/"
_DE_SIMPLE = "https://raw.githubusercontent.com/BorealisAI/de-simple/b06c5b00b41d29015507c44b5253fc43def3996d/"
_ICEWS = (
    "ICEWS is by Boschee et al. (2015, doi:10.7910/DVN/28075), and this split by García-Durán et al. (2018). "
    "Its terms, as quoted in 2019, allow research and education only."
)

BENCHMARKS = {
    "icews14": Benchmark(
        _MMKB + "icews14/icews_2014_{}.txt",
        (
            "a6c7922dcbe406b3e292a313b4eab191e2399c3bc4810f662bb4363043a93df6",
            "23dfa5cd6f3bb5421efcc30fc03bed0e8de4c2cf251d1765ff722d6f8b15dbe3",
            "50d53602409a3dbaca2f13d9c7e30bf7311d8c1868fac890dc0c2836118b4cb4",
        ),
        window=10,
        credit=_ICEWS,
    ),
    "icews05-15": Benchmark(
        _MMKB + "icews05-15/icews_2005-2015_{}.txt",
        (
            "b736c7827497da10e0c51befdb0b5797f957d3bc264fa125543f729b22cd321d",
            "404516f2da966c563ab6d81f1355ec5c67a9aa77c111bf712429e65136162b23",
            "d034cd94ace08279639526cbe2ce34829562941ddd1301e6afa9e0ffa7a5b160",
        ),
        window=14,
        credit=_ICEWS,
    ),
    "gdelt": Benchmark(
        _DE_SIMPLE + "datasets/gdelt/{}.txt",
        (
            "61a664bfaa35fca8e32f549281ecdac40bee33b0",
            "91c61c6874eb75ef5752acf49825a523124f273d",
            "7cf6b2ddccc9f288a43dc9656bd063b08ae289b3",
        ),
        window=5,
        credit="GDELT is by Leetaru and Schrodt (2013, gdeltproject.org), this subset by Trivedi et al. (2017), "
        "and its split as in Goel et al. (2020).",
        checksum=git_blob_id,
    ),
}


def fetch(name: str) -> dict[str, Path]:
    """A benchmark's files by split: downloaded if missing, and checked either way."""
    benchmark = BENCHMARKS[name]
    folder = Path(os.environ.get("STOKE_DATA") or user_cache_path("stoke-tkg")).expanduser() / name
    paths = {split: folder / f"{split}.txt" for split in SPLITS}
    for (split, path), expected in zip(paths.items(), benchmark.checksums, strict=True):
        url = benchmark.url.format(split)
        if not path.exists():
            _download(url, path, lambda file, expected=expected: benchmark.checksum(file) == expected)
        elif benchmark.checksum(path) != expected:
            raise StokeError(
                f"{path} is not the published {name} file: its checksum differs (other datasets go by this name too). "
                f"Remove it to download {url}, or build these files as your own with --input {folder}."
            )
    return paths


def _download(url: str, path: Path, is_published: Callable[..., bool]) -> None:
    import pooch  # only a download pays for importing it

    log.info("Downloading %s", url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            pooch.HTTPDownloader(timeout=30)(url, str(partial), None)
            if not is_published(partial):
                raise OSError("what came back is not the published file: its checksum differs")
    except OSError as error:
        raise StokeError(
            f"Cannot download {url}: {error}\n"
            f"Fetch the files some other way, and put them in {path.parent} as train.txt, valid.txt and test.txt."
        ) from error
