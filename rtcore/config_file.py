"""Reads an experiment from TOML, with `dotted.key=value` overrides."""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, inspect
from msgspec.structs import asdict

from rtcore.config import Config
from rtcore.errors import ConfigError

Table = dict[str, Any]

UNQUOTED_DOT = re.compile(r'\.(?=[^"]*(?:"[^"]*"[^"]*)*$)')  # an even number of quotes follows


def load_config(path: str | Path, overrides: Iterable[str] = ()) -> Config:
    return convert(read_table(path), overrides, Config, path)


def overridden(config: Config, overrides: Iterable[str], table: Table | None = None) -> Config:
    """Merge `table` into `config`, and then apply `overrides`."""
    merged = _merge(config, _resolve(table or {}, inspect.type_info(Config), ""))
    return convert(msgspec.to_builtins(merged), overrides, Config, "the configuration")


def list_stated_keys(table: Table, overrides: Iterable[str], kind: type[Struct]) -> list[str]:
    """Return the dotted keys that `table` or `overrides` set, even if to the default value."""
    return [key for key, _ in flattened(_apply_overrides(table, overrides, kind))]


def locate(path: str | Path) -> Path:
    """A path such as `configs/sim.toml` that does not exist here means the shipped file."""
    path = Path(path)
    if not path.exists() and path.is_relative_to("configs"):
        ours = shipped(str(path.relative_to("configs")))
        return ours if ours.exists() else path
    return path


def read_table(path: str | Path) -> Table:
    try:
        return tomllib.loads(locate(path).read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"cannot read {path}: {error}") from error


def convert[T](table: Table, overrides: Iterable[str], kind: type[T], source: object) -> T:
    try:
        return msgspec.convert(_apply_overrides(table, overrides, kind), kind)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        if "`float`" in problem and "=" in problem:
            problem += "; it must be a finite number in that range"
        raise ConfigError(f"{key.rstrip('`') or source}: {problem}") from error


def differences(old: object, new: object, key: str = "") -> list[str]:
    """The dotted keys whose values differ."""
    if not (isinstance(old, Struct) and isinstance(new, Struct)):
        return [key[1:]] * (old != new)
    pairs = ((name, getattr(old, name), getattr(new, name)) for name in old.__struct_fields__)
    return [found for name, a, b in pairs for found in differences(a, b, f"{key}.{name}")]


def flattened(table: Table, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Each value, with its dotted key."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def shipped(name: str) -> Path:
    return Path(str(files("configs") / name))


class Typed(str):
    """A value from the command line. Its key decides whether it is text or TOML."""


def _merge(old: object, new: object) -> object:
    """Tables merge by key, but an empty one clears a table of user-chosen keys."""
    if isinstance(old, Struct) and isinstance(new, dict):
        old = asdict(old)
    elif not (isinstance(old, dict) and isinstance(new, dict) and new):
        return new
    return old | {key: _merge(old.get(key), value) for key, value in new.items()}


def _apply_overrides(table: Table, overrides: Iterable[str], kind: type) -> Any:
    table = deepcopy(table)
    for override in overrides:
        _override(table, override)
    return _resolve(table, inspect.type_info(kind), "")


def _override(table: Table, override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise ConfigError(f"--set takes dotted.key=value, not {override!r}")
    *sections, name = (part.strip('"') for part in UNQUOTED_DOT.split(key.strip()))
    for given in sections:
        section = _as_written(given, table)
        old = _parse(table.get(section))
        table[section] = old if isinstance(old, dict) else {}  # as one gripper becomes one per arm
        table = table[section]
    table[_as_written(name, table)] = Typed(text)


def _as_written(name: str, table: Table) -> str:
    return name if name in table else next((k for k in table if k.lower() == name.lower()), name)


def _parse(value: Any) -> Any:
    if not isinstance(value, Typed):
        return value
    try:
        return tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError):
        return str(value)  # text needs no quotes


def _resolve(given: Any, expected: inspect.Type, key: str) -> Any:
    """Parses overrides, and matches keys and choices to the known ones, in any letter case."""
    value = _parse(given)
    kinds = expected.types if isinstance(expected, inspect.UnionType) else [expected]
    for kind in kinds:
        match kind, value:
            case inspect.AnyType(), _:
                return given  # a study's override, which is parsed once its type is known
            case inspect.StructType(), dict():
                types = {field.name: field.type for field in kind.fields}
                prefix = key and f"{key}."
                names = [_choose(name, types, "unknown key", prefix) for name in value]
                if len(set(names)) < len(names):
                    raise ConfigError(f"a key is given twice among {prefix}{{{', '.join(value)}}}")
                items = zip(names, value.values(), strict=True)
                return {name: _resolve(item, types[name], prefix + name) for name, item in items}
            case inspect.DictType(), dict():
                return {name: _resolve(item, kind.value_type, key) for name, item in value.items()}
            case inspect.VarTupleType(), list():
                return [_resolve(item, kind.item_type, key) for item in value]
            case inspect.LiteralType(), str():
                return _choose(value, [str(choice) for choice in kind.values], f"{key} cannot be")
            case inspect.Metadata(extra_json_schema={"examples": ours}), str() if ":" not in value:
                return _choose(value, ours, f"{key} is ours or module:Class, so it cannot be")
            case inspect.StrType(), _ if isinstance(given, Typed) and not isinstance(value, str):
                takes_numbers = any(isinstance(other, inspect.FloatType) for other in kinds)
                return value if takes_numbers else str(given)
    if isinstance(value, dict):
        given_keys = ", ".join(f"{key}.{name}" for name in value) or key
        raise ConfigError(f"{given_keys}: {key} is a value, not a section")
    return value


def _choose(word: str, known: Collection[str], complaint: str, prefix: str = "") -> str:
    if word.lower() in known:
        return word.lower()
    near = get_close_matches(word.lower(), known, n=1)
    hint = f"did you mean {prefix}{near[0]}?" if near else f"there are {', '.join(known)}"
    raise ConfigError(f"{complaint} {prefix}{word}; {hint}")
