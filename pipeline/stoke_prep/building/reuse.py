"""Whether a shard folder already holds what a build is asked for."""

import hashlib
import sys
from pathlib import Path

import numba
import numpy as np
import pyarrow as pa

from stoke_common import VERSION
from stoke_common.console import log
from stoke_common.facts import SPLITS, Facts
from stoke_prep import candidates
from stoke_prep.building.request import Request
from stoke_prep.indexing.compiling import source_digest
from stoke_prep.shards import Manifest, Shards, StokeError
from stoke_prep.shards.manifest import BUILT_IN_EDITION
from stoke_read.options import READING
from stoke_read.sources import WHOLE


def key_of(request: Request) -> str:
    """Return a key that two builds share if their shards are the same. It does not cover a user's function."""
    deciding = (request.dataset, request.inputs, request.recorded_options, request.tree, request.visibility, software())
    return hashlib.sha256(repr(deciding).encode()).hexdigest()[:16]


def software() -> dict[str, str]:
    """Return the versions of all that the bytes of a shard depend on."""
    libraries = {library.__name__: library.__version__ for library in (numba, np, pa)}
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"stoke-tkg": f"{VERSION} (source {source_digest()})", "Python": python} | libraries


def _has_the_reader(old: Manifest, request: Request) -> bool:
    return bool(old.options["reader"] == request.recorded_options["reader"])


def _differences(old: Manifest, request: Request) -> list[str]:
    if old.task != request.visibility.task:
        differences = [f"task {old.task}, not {request.visibility.task}"]
    else:
        # Under another reader a flag may mean something else, so the facts are compared instead.
        compared = [
            name
            for name in request.recorded_options
            if _has_the_reader(old, request) or name not in (*READING, "reader")
        ]
        differences = [
            f"{name} {old.options.get(name)}, not {request.recorded_options[name]}"
            for name in compared
            if old.options.get(name) != request.recorded_options[name] and name != "extend"
        ]
        if old.options["extend"] != request.recorded_options["extend"]:
            differences.append("another --extend" if old.options["extend"] else "no --extend")
        tree = request.tree_of_intervals if old.has_intervals else request.tree_of_events
        if old.tree != tree:
            differences.append(f"trees '{old.tree}', not '{tree}'")
        if old.visibility != request.visibility:
            differences.append(f"horizon {old.horizon}, not {request.visibility.horizon}")
        if old.has_candidates and not old.has_intervals and candidates.unknown_parts(old):
            differences.append("the features of a later release")
    if (old.dataset, old.inputs) != (request.dataset, request.inputs):
        differences.append("other input files")
    return differences


def is_up_to_date(folder: Path, old: Manifest, request: Request) -> bool:
    """Return whether the folder is whole, and holds what is asked for. One that was built in another way is refused."""
    if differences := _differences(old, request):
        raise StokeError(
            f"{folder} was built with {'; '.join(differences)}. Replace it with --overwrite, or choose another --out."
        )
    try:
        Shards(folder).verify(most_rows=0)
    except StokeError as error:
        log.warning("Building again: %s", str(error).splitlines()[0])
        return False
    if request.dataset is None and not _has_the_reader(old, request) and not _holds(Shards(folder), request):
        raise StokeError(
            f"{folder} was built with other flags, or by a release that read these files differently. Replace it with "
            "--overwrite, or choose another --out."
        )
    if not old.tree.own_strategy:
        log.info("%s is up to date.", folder)
    if old.has_intervals:
        return True
    if old.has_candidates and candidates.CandidateDefinition.of(old) != candidates.CURRENT:
        log.info("It has the candidates and features of an earlier release. --overwrite builds this release's.")
    elif old.has_candidates and (old.built_in_edition or 0) < BUILT_IN_EDITION:
        log.info("It keeps the built-in weights of an earlier release. --overwrite gives it this release's.")
    return True


def _holds(shards: Shards, request: Request) -> bool:
    """Return whether the shards have the input's facts. Splits that a release drew by its own rule stay."""
    graph = request.graph
    if shards.manifest.has_intervals != graph.has_whole_intervals:
        return False
    if (shards.manifest.time, shards.entities, shards.relations) != (graph.time, [*graph.entities], [*graph.relations]):
        return False
    if WHOLE in request.source.facts or request.options.valid_fraction:
        pairs = [(shards.events().to_array(), Facts.concatenate(graph.facts.values()).to_array())]
    else:
        pairs = [(shards.events(split).to_array(), graph.facts[split].to_array()) for split in SPLITS]
    return all(np.array_equal(np.unique(ours, axis=0), np.unique(theirs, axis=0)) for ours, theirs in pairs)
