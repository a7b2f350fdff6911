"""A model folder: a run's best weights, its settings and the names that the weights need. It has no facts or paths."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from stoke_common.arrays import Ints
from stoke_common.console import log
from stoke_common.files import PathLike
from stoke_prep.shards import StokeError
from stoke_train.config.families import RANDOM
from stoke_train.config.settings import Settings
from stoke_train.runs.folder import BEST, DATASET, RECORD, Run, Trained, new_record, reading
from stoke_train.runs.lineage import record_without_facts

MODEL_RECORD = "model.json"  # written last: a folder without it is not a model
FILES = (MODEL_RECORD, DATASET, BEST)
_ON_THE_HUB = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*(@\w[\w./-]*)?")


class ModelFolder(Trained):
    def __init__(self, folder: Path, name: str | None = None) -> None:
        if missing := [file for file in FILES if not (folder / file).is_file()]:
            raise StokeError(f"{name or folder} is not a whole model: it has no {missing[0]}. Export or copy it again.")
        super().__init__(folder, MODEL_RECORD)
        self.name = name or self.name
        manifest = self.manifest
        with reading(folder / MODEL_RECORD):
            self.entities = list(map(str, self.stored["entities"]))
            self.relations = list(map(str, self.stored["relations"]))
            if (len(self.entities), len(self.relations)) != (manifest.num_entities, manifest.num_relations):
                raise ValueError(f"it has other numbers of names than {DATASET}")

    def fact_chunks(self, split: str | None = None, *, inverses: bool = False) -> Iterator[Ints]:
        return iter([])


def model_record(run: Run, entities: list[str], relations: list[str]) -> dict[str, Any]:
    """Return what `model.json` holds.

    The weights need neither the folder that they started from nor that of an encoder.
    """
    values = run.settings.values() | {"start": RANDOM}
    if "encoder" in values:
        values["encoder"] = PureWindowsPath(values["encoder"]).name  # which parts it at either kind of slash
    record = new_record(Settings.from_values(values), run.source, record_without_facts(run))
    return record | {"entities": entities, "relations": relations}


def open_trained(name: PathLike, on_the_hub: bool = True) -> Trained:
    """Open a run's folder, a model's folder, or a model's name on the Hugging Face hub, as "owner/model@revision"."""
    path = Path(name)
    if (path / MODEL_RECORD).exists() and not (path / RECORD).exists():
        return ModelFolder(path)
    # Where the first part is a folder here, it is a mistyped path, and is not sent to the hub.
    match = _ON_THE_HUB.fullmatch(name) if on_the_hub and isinstance(name, str) else None
    if match and not Path(match["owner"]).exists():
        return ModelFolder(_download(match[0]), match[0])
    return Run(path)


def _download(name: str) -> Path:
    """Download a model into the hub's own cache. Only our three files are fetched, and all from one commit."""
    from huggingface_hub import hf_hub_download

    log.info("%s is no folder here, so it is looked up on the Hugging Face hub.", name)
    repository, _, revision = name.partition("@")
    try:
        folder = Path(hf_hub_download(repository, MODEL_RECORD, revision=revision or None)).parent
        for file in FILES[1:]:
            hf_hub_download(repository, file, revision=folder.name)
    except Exception as error:  # the hub's client raises its own errors, and those of its HTTP library
        raise StokeError(
            f"{name} is neither a folder here nor a model of ours that the Hugging Face hub can give: "
            f"{(str(error) or repr(error)).splitlines()[0]}\nCheck the name. For a private model, run `hf auth login`."
        ) from error
    return folder
