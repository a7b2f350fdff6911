"""One file of an input: its name, its kind and its bytes."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast
from urllib.parse import unquote

from stoke_common.console import StokeError

WORKBOOK_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Dask calls its files of CSV 0.part, 1.part and so on.
_ENDINGS = re.compile(
    r"(\.(txt|tsv|tab|csv|dat|del|edges|jsonl|ndjson|parquet|pq|xls[xmb]?|ods)|(?<=^\d)\.part|(?<=\d\d)\.part)?"
    r"(\.gz|\.gzip|\.zip|\.snappy)?$"
)
_PACKED = (".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst")
_EXPORT = "Export the events as CSV, with a row for each"
# How files start that are no text of rows, with what they are and what to do.
_NOT_TEXT = {
    rb"(\xef\xbb\xbf)?\s*<(\?xml|log[ >]|graphml|rdf:RDF)": f"XML, which is not read. {_EXPORT}",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[ >])": "a web page. Download the data itself, as CSV",
    rb"SQLite format 3\x00": "an SQLite database, which is not read. Export its table as CSV",
    rb"(?s).{8}DUCK[\x00-\x7f]\x00": "a DuckDB database, which is not read. Export its table as CSV or Parquet",
    rb"ARROW1\x00|Obj\x01|ORC[\x00-\x08\x0a-\x1f]": f"Feather, Avro or ORC, which are not read. {_EXPORT}",
    rb"\x89HDF|\x93NUMPY|\x80[\x02-\x05]": f"HDF5, a NumPy array or a pickle, which are not read. {_EXPORT}",
    rb"%PDF-\d": f"a PDF, which is not read. {_EXPORT}",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a workbook or a zip. Let its name end in .xlsx, .xls or .zip",
}


class Stream(NamedTuple):
    content: IO[bytes]
    stored: IO[bytes]  # the same before gzip
    size: int  # of `stored`


@dataclass(frozen=True)
class File:
    path: Path
    member: str = ""  # of a zip
    relative: str = ""  # its path within the folder or the zip that was given, if one was

    def __str__(self) -> str:
        return str(self.path / self.member.lstrip("/"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name or self.path.name

    @property
    def ending(self) -> str:
        return PurePosixPath(self.name.lower().removesuffix(".gz").removesuffix(".gzip")).suffix

    @property
    def is_parquet(self) -> bool:
        """Return whether the file is Parquet, by its name or its first bytes.

        Hive gives its files no ending, and pandas' manual ends them in .parquet.gzip.
        """
        return self.ending == ".parquet" or self.start(5) == b"PAR1\x15"

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.content.read(size)

    @property
    def partition(self) -> dict[str, str]:
        """Return the columns that Hive and Spark keep in the names of its folders, as in date=2021-03-01."""
        pairs = (unquote(folder).split("=", 1) for folder in self.relative.split("/")[:-1] if "=" in folder)
        return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs if key != "split"}

    @contextmanager
    def open(self) -> Iterator[Stream]:
        if self.ending in _PACKED:
            raise StokeError(f"{self} is packed in another way than gzip or zip. Unpack it.")
        zipped = False
        try:
            with ExitStack() as stack:
                if self.member:
                    archive = stack.enter_context(zipfile.ZipFile(self.path))
                    stored = _open_member(archive, self)
                    size = archive.getinfo(self.member).file_size
                else:
                    stored = self.path.open("rb")
                    size = self.path.stat().st_size
                zipped = stack.enter_context(stored).read(2) == b"\x1f\x8b"
                stored.seek(0)
                yield Stream(cast(IO[bytes], gzip.GzipFile(fileobj=stored)) if zipped else stored, stored, size)
        except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error) as error:
            kind = "gzip" if zipped else "zip"
            raise StokeError(f"{self} is not a whole {kind} file ({error}). Copy it again.") from error

    def check_is_text(self) -> None:
        start = self.start(64)
        for pattern, kind in _NOT_TEXT.items():
            if re.match(pattern, start):
                raise StokeError(f"{self} is {kind}.")


def _open_member(archive: zipfile.ZipFile, file: File) -> IO[bytes]:
    try:
        return archive.open(file.member)
    except RuntimeError as error:  # a password, or a method that Python lacks
        raise StokeError(f"{file} cannot be unpacked here ({error}). Unpack it first.") from error


def stem(name: str) -> str:
    """Return the name without a data file's endings."""
    return name[: len(_ENDINGS.sub("", name.lower(), count=1))] or name
