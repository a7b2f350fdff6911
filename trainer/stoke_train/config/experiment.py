"""An experiment: some variants of a run, each under the same seeds. A config can describe many, and --seeds has one.

While a config is read, its tables are flat, with keys such as `build.window` and `model_args.rank`.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from stoke_common.console import StokeError
from stoke_train.config.files import by_python_name, checked_option, naming, read_toml, seed_list

SHARDS_FOLDER = "shards"  # within an experiment's folder, for the shards that it builds
_SECTIONS = ("build", "model_args")
_OF_THE_WHOLE = ("out", "resume", "overwrite", "seeds")
_PAIRS = ({"seed", "seeds"}, {"resume", "overwrite"})  # either of a pair, where it is given, replaces both


@dataclass(frozen=True)
class Variant:
    name: str  # that of its folder. It is empty for a lone variant, whose runs lie in the experiment's own.
    options: dict[str, Any]  # keywords of `train`. They have `shards` unless there is a `build`.
    build: dict[str, Any] = field(default_factory=dict)  # keywords of `stoke_prep.build`


@dataclass(frozen=True)
class Experiment:
    variants: list[Variant]
    out: str | Path | None = None
    resume: bool = False
    overwrite: bool = False
    seeds: list[int] | None = None

    @property
    def is_one_run(self) -> bool:
        """Return whether it is a plain run, whose folder is `out` itself."""
        first, *others = self.variants
        return not (others or first.name or first.build or self.seeds)


def read_experiment(config: Path | None, given: Mapping[str, Any], implied: Mapping[str, Any]) -> Experiment:
    """Return what a config describes. The `given` keywords win over it, and it wins over the `implied` ones."""
    if {"seed", "seeds"} <= given.keys():
        raise StokeError("Give --seed or --seeds, not both.")
    # What is given is no grid, so a list among it stands in another.
    fixed = {name: [value] for name, value in _flat(given).items() if name not in _OF_THE_WHOLE}
    content = read_toml(config) if config else {}
    with naming(config) if config else nullcontext():
        shared, runs = _tables(dict(implied) | by_python_name(content))
        for pair in _PAIRS:
            if pair & given.keys():
                shared = {name: value for name, value in shared.items() if name not in pair}
        whole = {name: checked_option(name, shared.pop(name)) for name in _OF_THE_WHOLE if name in shared}
        variants = [variant for run in runs for variant in _variants(shared, run, fixed, is_listed=len(runs) > 1)]
        _check_names(variants)
    whole |= {name: given[name] for name in _OF_THE_WHOLE if name in given}
    if "seeds" in whole:
        whole["seeds"] = seed_list(whole["seeds"])
        if any("seed" in variant.options for variant in variants):
            raise StokeError("Give --seed or --seeds, not both.")
    return Experiment(variants, **whole)


def _flat(table: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in by_python_name(table).items():
        if name in _SECTIONS and isinstance(value, Mapping):
            flat |= {f"{name}.{key}": inner for key, inner in by_python_name(value).items()}
        else:
            flat[name] = value
    return flat


def _tables(content: dict[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return what all runs share, and the table of each run."""
    runs = content.pop("runs", [{}])
    if not (isinstance(runs, list) and runs and all(isinstance(run, dict) for run in runs)):
        raise StokeError("start each run with a line [[runs]], and give its keys below that.")
    if isinstance(content.get("seed"), list) and "seeds" not in content:
        content["seeds"] = content.pop("seed")
    runs = list(map(_flat, runs))
    for run in runs:
        if misplaced := [name for name in _OF_THE_WHOLE if name in run]:
            raise StokeError(f"{misplaced[0]} is the same for all runs. Put it above the first [[runs]].")
    return _flat(content), runs


def _variants(
    shared: dict[str, Any], run: dict[str, Any], fixed: dict[str, list[Any]], is_listed: bool
) -> Iterator[Variant]:
    """Yield a variant for each point of the run's grid."""
    run = dict(run)
    name = run.pop("name", None)
    if "shards" in run:  # a run's own source of trees replaces the shared one
        shared = {key: value for key, value in shared.items() if not key.startswith("build.")}
    elif any(key.startswith("build.") for key in run):
        shared = {key: value for key, value in shared.items() if key != "shards"}
    grid = {key: value if isinstance(value, list) else [value] for key, value in (shared | run).items()}
    grid |= fixed
    if empty := [key for key, values in grid.items() if not values]:
        raise StokeError(f"{empty[0]} is an empty list, which leaves no run. Give it a value.")
    # A run without a name is called by what it sets.
    named_by = [key for key, values in grid.items() if len(values) > 1 or (key in run and name is None)]
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        words = [] if name is None else [str(name)]
        words += [f"{key.rpartition('.')[2]}={point[key]}" for key in named_by]
        title = unicodedata.normalize("NFC", ",".join(words)) or ("base" if is_listed else "")
        yield _variant(re.sub(r"[^\w.=,+-]+", "-", title).strip("."), point, is_checked=fixed.keys())


def _variant(name: str, point: dict[str, Any], is_checked: Collection[str]) -> Variant:
    """Make the variant at one point of a grid.

    Keys that `is_checked` come from Python or from a command line, and are checked where they are used.
    """
    sections: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}
    options = {}
    for key, value in point.items():
        section, _, inner = key.partition(".")
        if inner and section in sections:
            sections[section][inner] = value
        else:
            options[key] = value if key in is_checked else checked_option(key, value)
    if sections["model_args"]:
        options["model_args"] = checked_option("model_args", sections["model_args"])
    _check_build(sections["build"], has_shards="shards" in options)
    return Variant(name, options, sections["build"])


def _check_build(build: dict[str, Any], has_shards: bool) -> None:
    if build and has_shards:
        raise StokeError("a run has both `shards` and a [build]. Give one of them.")
    if ":" in str(build.get("strategy")):
        raise StokeError("a file cannot name a strategy of your own, since that would run its code. Give its `shards`.")
    if ours := [name for name in ("out", "overwrite") if name in build]:
        raise StokeError(f"[build] takes no {ours[0]}: its shards go into the experiment's own folder.")


def _check_names(variants: list[Variant]) -> None:
    names = [variant.name.casefold() for variant in variants]  # some file systems ignore case
    for name in names:
        if names.count(name) > 1 or (len(names) > 1 and not name):
            raise StokeError(f"two runs would share the folder {name!r}. Give each a `name`, and no value twice.")
        if name == SHARDS_FOLDER or re.fullmatch(r"seed-\d+", name):
            raise StokeError(f"a run cannot be called {name!r}, since other folders are. Choose another `name`.")
