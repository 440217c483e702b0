"""The API key. It stays out of the configuration, which every episode records."""

import os
import re

from rtcore.errors import ConfigError

VARIABLE = "RTCORE_API_KEY"


def api_key() -> str | None:
    key = os.environ.get(VARIABLE)
    if key and not (key.isascii() and key.isprintable()):
        raise ConfigError(f"{VARIABLE} must be one line of ASCII")
    return key or None


def authorization(key: str) -> str:
    return f"Api-Key {key}"


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d{1,3}){3}", host))


def key_to_listen(host: str) -> str | None:
    """What a server there must ask of its clients."""
    if not ((key := api_key()) or is_loopback(host)):
        raise ConfigError(f"{host} is not loopback, so to listen there {VARIABLE} must hold a key")
    return key
