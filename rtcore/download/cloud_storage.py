"""Public buckets of Google Cloud Storage. No credentials are looked for."""

from base64 import b64decode
from pathlib import Path
from typing import Any

import google_crc32c
from google.api_core.exceptions import GoogleAPIError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from tqdm import tqdm
from tqdm.utils import CallbackIOWrapper

from rtcore.download.selection import wanted
from rtcore.errors import Fault

PIECE = 2**20


def download(address: str, staging: Path) -> Path:
    bucket, _, path = address.partition("/")
    try:
        listed = Client.create_anonymous_client().list_blobs(bucket, prefix=path)
        blobs = {blob.name: blob for blob in listed}
        names = wanted(blobs, path, f"gs://{address}")
        total = sum(blobs[name].size for name in names)
        with tqdm(desc=Path(path).name, total=total, unit="B", unit_scale=True) as progress:
            for name in names:
                _complete(blobs[name], staging / bucket / name, progress)
    except (OSError, GoogleAPIError, DataCorruption, InvalidResponse) as error:
        raise Fault(f"cannot download gs://{address}: {error}") from error
    return staging / bucket / path


def _complete(blob: Any, path: Path, progress: "tqdm[Any]") -> None:
    """Goes on from the last byte. The library checks only whole downloads, so we check all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        progress.update(held := file.tell())
        if held < blob.size:
            counted = CallbackIOWrapper(progress.update, file, "write")
            blob.download_to_file(counted, start=held or None, raw_download=True, checksum=None)
    checksum = google_crc32c.Checksum()
    with path.open("rb") as stored:
        while piece := stored.read(PIECE):
            checksum.update(piece)
    if checksum.digest() != b64decode(blob.crc32c):
        path.unlink()
        raise OSError(f"{blob.name} does not match its checksum, and has been deleted")
