"""Delta, Iceberg and Hudi tables. Their folders look like plain ones, but keep the files that they have replaced."""

import re
from contextlib import suppress
from pathlib import Path

from stoke_common.console import StokeError

# For each kind of versioned table: where it records its versions, and what reads it.
_VERSIONED = {
    "a Delta": (r"(^|/)_delta_log(/|$)", "polars.read_delta"),
    "an Iceberg": (r"(^|/)metadata/[^/]*\.metadata\.json$", "polars.scan_iceberg"),
    "a Hudi": (r"(^|/)\.hoodie(/|$)", "its own library"),
}


def check_has_no_versions(path: Path, names: list[str]) -> None:
    """`names` are those of the files within `path`, which may itself lie inside such a table."""
    names = [*names, *(name for folder in path.resolve().parents[:3] for name in _records_of_versions(folder))]
    for kind, (pattern, remedy) in _VERSIONED.items():
        if any(re.search(pattern, name) for name in names):
            raise StokeError(
                f"{path} holds files of {kind} table, which may include rows that were deleted or replaced. Export the "
                f"table as Parquet or CSV, or from Python give us the frame that {remedy} reads."
            )


def _records_of_versions(folder: Path) -> list[str]:
    with suppress(OSError):
        found = [*folder.glob("_delta_log"), *folder.glob(".hoodie"), *folder.glob("metadata/*.metadata.json")]
        return [own.relative_to(folder).as_posix() for own in found]
    return []
