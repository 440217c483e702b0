"""openpi's own arrays: `params/`, from a release or from a step of a training run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorstore
from msgspec import Struct
from numpy.typing import NDArray

from policy.formats.files import read_json, reading
from policy.formats.unpacking import unpack

FOLDER = "params"


class Key(Struct):
    key: str


class Leaf(Struct):
    key_metadata: list[Key]


class Metadata(Struct):
    """What we need of Orbax's `_METADATA`."""

    tree_metadata: dict[str, Leaf]
    use_zarr3: bool = False


class Arrays:
    """Read through TensorStore, which unlike Orbax does not mind what devices saved them."""

    def __init__(self, checkpoint: Path) -> None:
        folder = (checkpoint / FOLDER).resolve()
        metadata = read_json(folder / "_METADATA", Metadata)
        self._stores = {}
        for leaf in metadata.tree_metadata.values():
            keys = [entry.key for entry in leaf.key_metadata]
            base = {"driver": "file", "path": f"{folder}/"}
            spec = {
                "driver": "zarr3" if metadata.use_zarr3 else "zarr",
                "kvstore": {"driver": "ocdbt", "base": base, "path": ".".join(keys)},
            }
            name = "/".join(keys).removeprefix("params/").removesuffix("/value")
            with reading(name):
                self._stores[name] = tensorstore.open(spec, read=True).result()
        self.shapes = {name: tuple(store.shape) for name, store in self._stores.items()}

    def blocks(self, name: str, rows: int) -> Iterator[NDArray[Any]]:
        return unpack(self._stores[name], rows)
