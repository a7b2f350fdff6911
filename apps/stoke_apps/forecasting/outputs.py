"""What a forecast and a review have in common for their user: files, a page, and a view in a notebook."""

import html
from abc import ABC, abstractmethod
from pathlib import Path

import polars as pl

from stoke_apps.output.table_files import write_tables
from stoke_common.console import StokeError
from stoke_common.files import PathLike
from stoke_read.sources import Source
from stoke_train.runs.outputs import PAGE, TABLE, check_output


class Report(ABC):
    def __init__(self, events: Source, out: PathLike | None, page: PathLike | None) -> None:
        """Refuse files that could not be written, before the work is done."""
        self._inputs = events.paths
        for name, endings in ((out, TABLE), (page, PAGE)):
            if name:
                check_output(name, endings, self._inputs)
        if out and page and Path(out).resolve() == Path(page).resolve():
            raise StokeError(f"The page would replace the list in {out}. Give each a name of its own.")

    @abstractmethod
    def _tables(self) -> dict[str, pl.DataFrame]: ...

    @abstractmethod
    def _page(self) -> str: ...

    def write(self, out: PathLike) -> None:
        """Write the lists to a .csv, .xlsx or .parquet file, as `--out` does."""
        write_tables(self._tables(), check_output(out, TABLE, self._inputs))

    def write_html(self, html: PathLike) -> None:
        """Write the page, as `--html` does."""
        from stoke_apps.output.pages import write_page  # only a page pays for importing Jinja

        write_page(check_output(html, PAGE, self._inputs), self._page())

    def _write_all(self, out: PathLike | None, page: PathLike | None) -> None:
        if out:
            self.write(Path(out))
        if page:
            self.write_html(page)

    def _repr_html_(self) -> str:
        """Return the page in a frame, so that the page's style stays out of the notebook's."""
        page = html.escape(self._page())
        return (
            f'<iframe sandbox="allow-scripts" style="width: 100%; height: 640px; border: 0" srcdoc="{page}"></iframe>'
        )
