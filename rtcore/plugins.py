"""Finds a part by its name: one of ours, or anyone's as `module:Class`."""

import inspect
import pkgutil
from collections.abc import Mapping

from rtcore.errors import ConfigError


def find_class[T](key: str, name: str, ours: Mapping[str, type[T]], base: type) -> type[T]:
    try:
        found: type[T] = ours.get(name) or pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{key}: cannot import {name}: {error}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{key}: {name} is not a subclass of {base.__name__}")
    if inspect.isabstract(found):
        raise ConfigError(f"{key}: {name} has abstract methods")
    return found
