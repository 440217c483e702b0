"""Hugging Face. Its library shows the progress, and uses the user's token if there is one."""

import shutil
from pathlib import Path

import httpx2
from huggingface_hub import HfApi
from huggingface_hub.errors import HFValidationError

from rtcore.download.selection import wanted
from rtcore.errors import ConfigError, Fault


def download(address: str, staging: Path) -> Path:
    """Not by `snapshot_download`, which passes off a partial folder when the host is away."""
    owner, named, *rest = address.split("/")
    name, _, revision = named.partition("@")
    api, repository, path = HfApi(), f"{owner}/{name}", "/".join(rest)
    try:
        found = api.model_info(repository, revision=revision or None)
        folder = staging / repository / str(found.sha)  # so that two commits never mix
        names = (sibling.rfilename for sibling in found.siblings or ())
        for file in wanted(names, path, f"hf://{address}"):
            api.hf_hub_download(repository, file, revision=found.sha, local_dir=folder)
    except HFValidationError as error:
        raise ConfigError(f"hf://{address}: {error}") from error
    except (OSError, httpx2.HTTPError) as error:
        raise Fault(f"cannot download hf://{address}: {error}") from error
    if not path:  # the library's notes are no part of a checkpoint
        shutil.rmtree(folder / ".cache", ignore_errors=True)
    return folder / path
