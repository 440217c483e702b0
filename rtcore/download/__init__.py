"""Downloads a file or a folder, through its host's own library."""

from importlib import import_module
from pathlib import Path

from rtcore.errors import ConfigError

HOSTS = {"gs": "cloud_storage", "hf": "hub"}


def download(source: str, staging: Path) -> Path:
    """Returns where in `staging` it lies, once it is whole. What is there already is kept."""
    scheme, address = split(source)
    host = import_module(f"{__name__}.{HOSTS[scheme]}")
    return Path(host.download(address, staging / scheme))


def split(source: str) -> tuple[str, str]:
    scheme, _, address = source.rstrip("/").partition("://")
    parts = address.split("/")
    if scheme not in HOSTS or len(parts) < 2 or {"", ".", ".."} & set(parts):
        raise ConfigError(f"{source} is neither gs://BUCKET/PATH nor hf://OWNER/NAME")
    return scheme, address
