"""The benchmarks: where they come from, and how we know that a file is the published one."""

import gzip
import hashlib
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from stoke_common.console import log
from stoke_common.facts import SPLITS
from stoke_common.files import replacing, sha256
from stoke_common.task import Task
from stoke_prep.building.downloads import TGB_SETS, download, fetch_stream
from stoke_prep.shards import StokeError
from stoke_read.files import File
from stoke_read.sources import Source


def git_blob_id(path: Path) -> str:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


@dataclass(frozen=True)
class Benchmark:
    url: str  # with {} for the split
    checksums: tuple[str, ...]  # of train, valid and test, then of any id maps
    window: int
    credit: str
    checksum: Callable[[Path], str] = sha256
    folder: str = ""  # of the data folder, in which this benchmark has its own
    ends: tuple[str, str] | None = None  # the last days of train and valid, where a forecast cuts the files anew
    time_format: str | None = None
    granularity: str | None = None
    split_by: str | None = None  # where it comes as one file
    intervals: str | None = None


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

_ATISE = "https://raw.githubusercontent.com/soledad921/ATISE/711e2136e10b54acbdd7a69ad7822837ce5c44c8/"


def _of_intervals(name: str, blob_ids: str, source: str) -> Benchmark:
    credit = f"{source} This subset is by Dasgupta et al. (2018), and the files are those of Xu et al. (2020)."
    url = f"{_ATISE}{name}/{{}}.txt"
    checksums = tuple(blob_ids.split())
    return Benchmark(
        url,
        checksums,
        window=10,
        credit=credit,
        checksum=git_blob_id,
        folder="intervals",
        granularity="year",
        intervals="whole",
    )


BENCHMARKS |= {
    "yago11k": _of_intervals(
        "yago",
        """30a07d291c25bf88ac5be859d3539566492a6240 b59ce961e5e011b715d617b8a7c69941126c70b6
        80e2e75606d235e030dc24aca37be72e780beb46 f63050064ed3f2b5a4b9e8029aad0fd60f6bba0b
        feec0130614870b8df806e1a3401d9b34243c32f""",
        "YAGO is by Mahdisoltani et al. (2015).",
    ),
    "wikidata12k": _of_intervals(
        "wikidata",
        """490be54dbbdba9d42f695eadc37756c698dd3d98 1826be856bba2bbbd1d0eebdc98a9bbe87253667
        7fa49f373b1c6cc2c507537ff72eeb24d423cdba 90a6c6a4545b72001e7f9d869b10d921672072d4
        c2c7d191daff8526492d91539ee907a305699f83""",
        "The facts are Wikidata's, as taken by Leblay and Chekol (2018).",
    ),
}

_GASTINGER = "https://raw.githubusercontent.com/nec-research/TKG-Forecasting-Evaluation/4dcfa2154bc6076dcb3bcf9ab8c4989a47210262/"


def _forecasting(name: str, blob_ids: str, source: str, time_format: str | None = "number") -> Benchmark:
    credit = f"{source} It was prepared by Jin et al. (2020), and the files are those of Gastinger et al. (2023)."
    url = f"{_GASTINGER}data/{name}/{{}}.txt"
    checksums = tuple(blob_ids.split())
    return Benchmark(
        url, checksums, window=10, credit=credit, checksum=git_blob_id, folder="forecast", time_format=time_format
    )


_ICEWS_TERMS = (
    "ICEWS is by Boschee et al. (2015, doi:10.7910/DVN/28075). Its terms, as quoted in 2019, allow research and "
    "education only."
)
FORECASTS = {
    "icews14": replace(BENCHMARKS["icews14"], credit=_ICEWS_TERMS, ends=("2014-10-31", "2014-11-30")),
    "icews05-15": replace(BENCHMARKS["icews05-15"], credit=_ICEWS_TERMS, ends=("2013-11-17", "2014-12-26")),
    "icews18": _forecasting(
        "ICEWS18",
        """55a2b6adf61677c8ccf409293389e4bdc17f8a06 41a37b5e8b314057499756e8f3d25226cc702205
        96fa580159ab18b2cbfd6ab731234b5197501eac 3d4ade3be2cab1e87a804c7010ef48552021c961
        5e608337f213bc52a31d55cfc3deeb4f1575807d""",
        _ICEWS_TERMS,
        time_format=None,  # hours, which are taken as days
    ),
    "yago": _forecasting(
        "YAGO",
        """a671494651d657b3dbce408c24aa140dd5b0dba9 ac99470f6e690eae2d51bc0f53d92d44a932d6bb
        cb108dfca075c1d5448f9bb2f7d533fce6efaf72 f63050064ed3f2b5a4b9e8029aad0fd60f6bba0b
        feec0130614870b8df806e1a3401d9b34243c32f""",
        "YAGO is by Mahdisoltani et al. (2015).",
    ),
    "wiki": _forecasting(
        "WIKI",
        """59817114c4510edead00383e46cbc92d3b016b70 d3e6097213aa5a4bdee6609643d45cdeb92b1716
        ceb0cc1b88f3c0ce7ae3901d8aa7f1c2ca529b6c 90a6c6a4545b72001e7f9d869b10d921672072d4
        c2c7d191daff8526492d91539ee907a305699f83""",
        "WIKI is by Leblay and Chekol (2018), from Wikidata.",
    ),
    "gdelt": replace(
        _forecasting(
            "GDELT",
            """d797e6a51cd48ab9a562c014bcff52256ca5dae9 2b3d6c16b83e76eca6f8f8da45e85f43a952d68d
            d883dd14704feada9ef4aec37922243bad7e7808 84f093eeabeadb3e40b64c83606fcfe53fe9520b
            e71900768bcf001c55a6f87474d8f87ae195b5c0""",
            "GDELT is by Leetaru and Schrodt (2013, gdeltproject.org).",
        ),
        granularity="15",  # its times are minutes
    ),
}
FORECASTS |= {
    name: Benchmark(url="", checksums=(), window=10, credit=stream.credit, time_format="number", split_by="tgb")
    for name, stream in TGB_SETS.items()
}
BY_TASK: dict[str, dict[str, Benchmark]] = {Task.COMPLETE: BENCHMARKS, Task.FORECAST: FORECASTS}


def fetch(name: str, task: str = Task.COMPLETE) -> Source:
    """Return a benchmark's files: downloaded if missing, and checked either way."""
    benchmark = BY_TASK[task][name]
    data_folder = Path(os.environ.get("STOKE_DATA") or user_cache_path("stoke-tkg")).expanduser()
    if name in TGB_SETS:
        return fetch_stream(name, data_folder)
    folder = data_folder / benchmark.folder / name
    paths = []
    for file, expected in zip((*SPLITS, "entity2id", "relation2id"), benchmark.checksums, strict=False):
        path = folder / f"{file}.txt"
        url = benchmark.url.format(file)
        if not path.exists() and path.with_suffix(".txt.gz").exists() and benchmark.checksum is git_blob_id:
            path = path.with_suffix(".txt.gz")
        if not path.exists():
            _download(url, path, partial(_is_published, benchmark, expected))
        elif not _is_published(benchmark, expected, path):
            raise StokeError(
                f"{path} is not the published {name} file: its checksum differs (other datasets go by this name too). "
                f"Remove it to download {url}, or build these files as your own with --input {folder}."
            )
        paths.append(path)
    files = list(map(File, paths))
    maps = dict(zip(("entities", "relations"), files[3:], strict=False))
    return Source({split: [file] for split, file in zip(SPLITS, files, strict=False)}, maps, name)


def _is_published(benchmark: Benchmark, expected: str, path: Path) -> bool:
    try:
        return benchmark.checksum(path) == expected
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def _download(url: str, path: Path, is_published: Callable[..., bool]) -> None:
    log.info("Downloading %s", url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as new:
            download(url, new)
            if not is_published(new):
                raise OSError("what came back is not the published file: its checksum differs")
    except OSError as error:
        raise StokeError(
            f"Cannot download {url}: {error}\n"
            f"Fetch the files some other way, and put them in {path.parent} (this one as {path.name})."
        ) from error
