"""NVIDIA cards that torch cannot use: why not, and the line that mends it."""

import re
import subprocess

import torch
from torch.torch_version import TorchVersion

# By the first compute capability that each build is wanted for. CUDA 12.6 has kernels from Maxwell to Hopper, and runs
# on older drivers too. CUDA 13 has dropped all before Turing, and adds Blackwell.
_BUILDS = {0: "cu126", 10: "cu130"}
_LAST_WITH_BOTH_BUILDS = "2.14.0"  # later versions of torch have none for CUDA 12.6


def has_kernels(index: int) -> bool:
    """Return whether this build of torch runs on the card."""
    major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code serves its own generation, and PTX every later one too. A build for AMD's cards lists neither.
    return not built or any(
        (int(big), int(small)) <= (major, minor) and (kind == "compute" or int(big) == major)
        for kind, big, small in built
    )


def install_line(capability: int) -> str:
    """Return the line that installs torch for a card of this major compute capability.

    It names the build, or pip would keep the torch that is there.
    """
    build = _BUILDS[max(first for first in _BUILDS if first <= capability)]
    version = torch.__version__.split("+")[0]
    if TorchVersion(version) > _LAST_WITH_BOTH_BUILDS:
        version = _LAST_WITH_BOTH_BUILDS
    return f"pip install torch=={version}+{build} --index-url https://download.pytorch.org/whl/{build}"


def unseen_card() -> str | None:
    """Return what to tell someone whose driver lists a card that torch does not see. None if there is no such card."""
    card = None if torch.cuda.is_available() else _listed_by_driver()
    if card is None:
        return None
    name, capability = card
    if torch.version.cuda is None:
        cause = f"torch {torch.__version__} is a build for CPUs alone. To use the card"
    else:
        cause = (
            f"torch, built for CUDA {torch.version.cuda}, does not see it. Check CUDA_VISIBLE_DEVICES, and update the "
            "driver. Or try the build for this card"
        )
    return f"This machine has an NVIDIA card ({name}), but {cause}:\n{install_line(capability)}"


def _listed_by_driver() -> tuple[str, int] | None:
    """Return the first card's name and major compute capability."""
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.match(r"(.+), (\d+)\.\d", listed)
    return (match[1], int(match[2])) if match else None
