"""What to tell someone who gives shards that are not on this machine. They are mapped, and so must be on a disk."""

import re
from pathlib import Path, PurePosixPath

from stoke_common.shell import command_line

# A `Path` has made one slash of the two.
_ADDRESS = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+):[/\\]+(?P<rest>.*)", re.IGNORECASE)
_ON_THE_HUB = re.compile(
    r"((huggingface|hf)\.co/)?(datasets/)?(?P<name>\w[\w.-]*/\w[\w.-]*)"
    r"((@|/tree/|/resolve/)(?P<revision>[^/]+))?(/(?P<inside>.+))?"
)


def why_not_a_folder(path: Path) -> str:
    """Return the message for shards at a `path` that does not exist."""
    address = _ADDRESS.fullmatch(str(path))
    if address:
        scheme = address["scheme"].lower()
        rest = address["rest"].replace("\\", "/")
        return (
            f"{scheme}://{rest} is an address, and shards are read from a folder on this machine. Download them, and "
            f"give that folder:\n  {_download_line(scheme, rest)}"
        )
    message = f"{path} is not a shard folder: it does not exist. Make one with `stoke-prep build`."
    on_the_hub = _ON_THE_HUB.fullmatch(path.as_posix())
    if on_the_hub and not (on_the_hub["inside"] or Path(path.parts[0]).exists() or path.parts[0] == "artifacts"):
        message += f"\nIf it is a dataset on the Hugging Face hub, download it first:\n  {_from_the_hub(on_the_hub)}"
    return message


def _download_line(scheme: str, rest: str) -> str:
    address = f"{scheme}://{rest}"
    place = PurePosixPath(rest)
    if (scheme == "hf" or rest.startswith(("huggingface.co/", "hf.co/"))) and (match := _ON_THE_HUB.fullmatch(rest)):
        return _from_the_hub(match)
    if scheme == "s3":
        return command_line("aws", "s3", "sync", address, place.name)
    if scheme in ("gs", "gcs"):
        return command_line("gcloud", "storage", "rsync", "--recursive", f"gs://{rest}", place.name)
    if scheme in ("http", "https", "ftp"):
        flags = ["--recursive", "--no-parent", "--no-host-directories", f"--cut-dirs={len(place.parts) - 1}"]
        return command_line("wget", *flags, "--directory-prefix", place.name, f"{address}/")
    copy = "import fsspec, sys; fsspec.url_to_fs(sys.argv[1])[0].get(*sys.argv[1:], recursive=True)"
    return command_line("python", "-c", copy, address, place.name)


def _from_the_hub(match: re.Match[str]) -> str:
    words = ["hf", "download", match["name"], "--repo-type", "dataset", "--local-dir", match["name"].split("/")[1]]
    if match["revision"]:
        words += ["--revision", match["revision"]]
    if match["inside"]:
        words += ["--include", f"{match['inside']}/*"]
    return command_line(*words)
