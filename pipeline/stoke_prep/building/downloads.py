"""The one way in which a benchmark is downloaded."""

from pathlib import Path

_SECONDS_OF_SILENCE = 30


def download(url: str, path: Path) -> None:
    """Raises `OSError` if the server refuses, or falls silent."""
    import pooch  # only a download pays for importing it

    pooch.HTTPDownloader(timeout=_SECONDS_OF_SILENCE)(url, str(path), None)
