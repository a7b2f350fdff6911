"""The one way in which a benchmark is downloaded."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

_SECONDS_OF_SILENCE = 30
_RETRIES = 2


def download(url: str, path: Path) -> None:
    """Raise `OSError` if the server refuses, or falls silent, at every try."""
    import pooch  # only a download pays for importing it

    pooch.get_logger().setLevel("WARNING")  # it would name the temporary folder
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_SECONDS_OF_SILENCE)
    with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        files = pooch.create(folder, "", registry={"file": None}, urls={"file": url}, retry_if_failed=_RETRIES)
        Path(files.fetch("file", downloader=downloader)).replace(path)
