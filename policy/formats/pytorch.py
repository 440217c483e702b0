"""A PyTorch state dict, from openpi or LeRobot, presented under Orbax's names and shapes."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policy import layout
from policy.formats import peft, state_dict
from policy.formats.state_dict import EMBEDDING, EXPERT, LANGUAGE, PALIGEMMA, TIED, VISION, Tensor
from policy.layout import BLOCK, BLOCK_ATTENTION, IMG, LAYERS, LLM, Shape, Sizes
from rtcore.errors import ConfigError

Axes = tuple[tuple[int, ...], ...]  # for each of PyTorch's axes, those of Orbax that it joins
VECTOR: Axes = ((0,),)
LINEAR: Axes = ((1,), (0,))
INTO_HEADS: Axes = ((0, 2), (1,))
FROM_HEADS: Axes = ((2,), (0, 1))


class Origin(NamedTuple):
    """The tensors that make one of Orbax's arrays."""

    axes: Axes
    names: tuple[str, ...]  # with {} for the layer. Two are stacked, within each layer

    def tensors(self, layers: range) -> list[str]:
        layers = layers if "{}" in self.names[0] else range(1)
        return [name.format(layer) for layer in layers for name in self.names]

    def part(self, shape: Shape) -> Shape:
        """What one tensor fills of an array of that shape."""
        return shape[-sum(map(len, self.axes)) :]

    def tensor_shape(self, shape: Shape) -> Shape:
        return tuple(math.prod(self.part(shape)[axis] for axis in axes) for axes in self.axes)

    def arrange(self, tensor: NDArray[Any], shape: Shape) -> NDArray[Any]:
        order = [axis for axes in self.axes for axis in axes]
        split = tensor.reshape([self.part(shape)[axis] for axis in order])
        return split.transpose(np.argsort(order).tolist())


class Arrays:
    def __init__(self, checkpoint: Path, vision_heads: int | None) -> None:
        self._tensors, self._updates = _open_checkpoint(checkpoint)
        found = {name: tensor.shape for name, tensor in self._tensors.items()}
        vision_layers, layers = _count(found, VISION), _count(found, LANGUAGE, EXPERT)
        tensors = {
            name: origin.tensors(range(vision_layers if name.startswith(IMG) else layers))
            for name, origin in ORIGINS.items()
        }
        layout.require_names(found.keys(), {name for names in tensors.values() for name in names})
        self.shapes = layout.shapes(_sizes(found, vision_layers, layers, vision_heads))
        for name, shape in self.shapes.items():
            expected = ORIGINS[name].tensor_shape(shape)
            layout.require_shapes(found, dict.fromkeys(tensors[name], expected))
        # The arrays that an adapter updates.
        self.adapted = {name for name, names in tensors.items() if self._updates.keys() & names}
        self.adapter_digest = peft.hash_updates(self._updates)

    def blocks(self, name: str, rows: int) -> Iterator[NDArray[Any]]:
        """Yield the stored values, without an adapter's updates."""
        return self._assemble_blocks(name, rows, lambda tensor: self._tensors[tensor].read())

    def compute_update_blocks(self, name: str, rows: int) -> Iterator[NDArray[Any]]:
        """Yield what the adapter adds to each of `blocks`."""

        def compute_update(tensor: str) -> NDArray[Any]:
            update = self._updates.get(tensor)
            return update.compute() if update else np.zeros(self._tensors[tensor].shape, np.float32)

        return self._assemble_blocks(name, rows, compute_update)

    def _assemble_blocks(
        self, name: str, rows: int, read: Callable[[str], NDArray[Any]]
    ) -> Iterator[NDArray[Any]]:
        origin, shape = ORIGINS[name], self.shapes[name]
        for first in range(0, shape[0], rows):
            tensors = origin.tensors(range(first, first + rows))
            parts = [origin.arrange(read(tensor), shape) for tensor in tensors]
            block = np.stack(parts) if len(parts) > 1 else parts[0]  # the embedding is not copied
            yield np.ascontiguousarray(block).reshape(rows, *shape[1:])


def _open_checkpoint(checkpoint: Path) -> tuple[dict[str, Tensor], dict[str, peft.Update]]:
    """Return the tensors that the network uses, and an adapter's updates to them."""
    adapter = peft.read_config(checkpoint)
    tensors = state_dict.open_state_dict(
        peft.find_base_files(checkpoint, adapter)
        if adapter
        else state_dict.find_weight_files(checkpoint)
    )
    if "state_proj.weight" in tensors:
        raise ConfigError(layout.PI0)
    if TIED in tensors:  # of tied tensors, safetensors keeps one
        tensors.setdefault(EMBEDDING, tensors[TIED])
    tensors |= state_dict.open_state_dict(checkpoint.glob(peft.WEIGHTS))
    tensors = {name: x for name, x in tensors.items() if not state_dict.UNUSED.fullmatch(name)}
    return tensors, peft.pop_updates(tensors, adapter) if adapter else {}


def _count(found: Mapping[str, Shape], *towers: str) -> int:
    numbers = (re.search(r"\.layers\.(\d{1,3})\.", n) for n in found if n.startswith(towers))
    return 1 + max((int(number[1]) for number in numbers if number), default=0)


def _sizes(
    found: Mapping[str, Shape], vision_layers: int, layers: int, vision_heads: int | None
) -> Sizes:
    def rows(module: str) -> int:
        return found[f"{module}.weight"][0]

    width, *_, patch = found[f"{VISION}.embeddings.patch_embedding.weight"]
    if vision_heads is None and width == Sizes().vision_width:
        vision_heads = Sizes().vision_heads
    if vision_heads is None or vision_heads < 1 or width % vision_heads:
        raise ConfigError(
            f"policy.vision_heads must be set to a divisor of {width}, the vision width: "
            "PyTorch's shapes do not show it"
        )
    head = rows(f"{LANGUAGE}.layers.0.self_attn.k_proj")
    return Sizes(
        image=patch * math.isqrt(rows(f"{VISION}.embeddings.position_embedding")),
        patch=patch,
        vision_layers=vision_layers,
        vision_width=width,
        vision_mlp=rows(f"{VISION}.encoder.layers.0.mlp.fc1"),
        vision_heads=vision_heads,
        vocabulary=found[EMBEDDING][0],
        layers=layers,
        heads=rows(f"{LANGUAGE}.layers.0.self_attn.q_proj") // head,
        head=head,
        language_width=rows(f"{LANGUAGE}.norm"),
        language_mlp=rows(f"{LANGUAGE}.layers.0.mlp.up_proj"),
        expert_width=rows("action_in_proj"),
        expert_mlp=rows(f"{EXPERT}.layers.0.mlp.up_proj"),
        action_width=rows("action_out_proj"),
    )


def _weights(axes: Axes, *modules: str) -> Origin:
    return Origin(axes, tuple(f"{module}.weight" for module in modules))


def _biased(
    name: str, module: str, axes: Axes = LINEAR, bias: Axes = VECTOR, weight: str = "kernel"
) -> dict[str, Origin]:
    return {
        f"{name}/{weight}": _weights(axes, module),
        f"{name}/bias": Origin(bias, (f"{module}.bias",)),
    }


def _vision_origins() -> dict[str, Origin]:
    layer, embeddings = f"{VISION}.encoder.layers.{{}}", f"{VISION}.embeddings"
    found = {
        **_biased(f"{IMG}/embedding", f"{embeddings}.patch_embedding", ((3,), (2,), (0,), (1,))),
        f"{IMG}/pos_embedding": _weights(((0, 1), (2,)), f"{embeddings}.position_embedding"),
        **_biased(f"{BLOCK_ATTENTION}/out", f"{layer}.self_attn.out_proj", FROM_HEADS),
        **_biased(f"{BLOCK}/MlpBlock_0/Dense_0", f"{layer}.mlp.fc1"),
        **_biased(f"{BLOCK}/MlpBlock_0/Dense_1", f"{layer}.mlp.fc2"),
        **_biased(f"{IMG}/head", f"{PALIGEMMA}.model.multi_modal_projector.linear"),
    }
    for part in ("query", "key", "value"):
        module = f"{layer}.self_attn.{part[0]}_proj"
        found |= _biased(f"{BLOCK_ATTENTION}/{part}", module, ((1, 2), (0,)), bias=((0, 1),))
    for name, module in (
        (f"{BLOCK}/LayerNorm_0", f"{layer}.layer_norm1"),
        (f"{BLOCK}/LayerNorm_1", f"{layer}.layer_norm2"),
        (f"{IMG}/Transformer/encoder_norm", f"{VISION}.post_layernorm"),
    ):
        found |= _biased(name, module, VECTOR, weight="scale")
    return found


def _gemma_origins() -> dict[str, Origin]:
    found = {layout.EMBEDDING: Origin(((0,), (1,)), (EMBEDDING,))}
    for name in ("action_in_proj", "action_out_proj", "time_mlp_in", "time_mlp_out"):
        found |= _biased(name, name)
    for name, module in (
        (f"{LAYERS}/pre_attention_norm", "layers.{}.input_layernorm"),
        (f"{LAYERS}/pre_ffw_norm", "layers.{}.post_attention_layernorm"),
        (f"{LLM}/final_norm", "norm"),
    ):
        found[f"{name}/scale"] = _weights(VECTOR, f"{LANGUAGE}.{module}")
        found |= _biased(f"{name}_1/Dense_0", f"{EXPERT}.{module}.dense")
    for suffix, tower in (("", LANGUAGE), ("_1", EXPERT)):
        q, k, v, out = (f"{tower}.layers.{{}}.self_attn.{part}_proj" for part in "qkvo")
        gate, up, down = (f"{tower}.layers.{{}}.mlp.{part}_proj" for part in ("gate", "up", "down"))
        found |= {
            f"{LAYERS}/attn/q_einsum{suffix}/w": _weights(INTO_HEADS, q),
            f"{LAYERS}/attn/kv_einsum{suffix}/w": _weights(INTO_HEADS, k, v),
            f"{LAYERS}/attn/attn_vec_einsum{suffix}/w": _weights(FROM_HEADS, out),
            f"{LAYERS}/mlp{suffix}/gating_einsum": _weights(LINEAR, gate, up),
            f"{LAYERS}/mlp{suffix}/linear": _weights(LINEAR, down),
        }
    return found


ORIGINS = _vision_origins() | _gemma_origins()
