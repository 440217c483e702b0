"""The names and shapes of Pi05's arrays, as openpi's checkpoints store them."""

from collections.abc import Mapping, Set
from math import isqrt
from typing import NamedTuple

from rtcore.errors import ConfigError

Shape = tuple[int, ...]

IMG = "PaliGemma/img"
BLOCK = f"{IMG}/Transformer/encoderblock"
BLOCK_ATTENTION = f"{BLOCK}/MultiHeadDotProductAttention_0"
LLM = "PaliGemma/llm"
LAYERS = f"{LLM}/layers"
EMBEDDING = f"{LLM}/embedder/input_embedding"
TASKS, STAGES = "task_embeddings/embedding", "task_stage_embeddings/embedding"
STAGE_HEAD, PROGRESS_HEAD = "stage_pred_from_vlm", "progress_head"
ADVANTAGE_TOKENS, ADVANTAGE_VECTOR = "advantage_embeddings/embedding", "advantage_adarms_vec"
UNREAD = ("fast_token_embedding/", "fast_token_proj/", "action_correlation_cholesky")
PI0 = "this is a Pi0 checkpoint; only Pi05 is supported"


class Sizes(NamedTuple):
    """The defaults are those of the published model."""

    image: int = 224
    patch: int = 14
    vision_layers: int = 27
    vision_width: int = 1152
    vision_mlp: int = 4304
    vision_heads: int = 16
    vocabulary: int = 257_152
    layers: int = 18
    heads: int = 8
    head: int = 256
    language_width: int = 2048
    language_mlp: int = 16_384
    expert_width: int = 1024
    expert_mlp: int = 4096
    action_width: int = 32
    # Only a staged model, which takes a task and a stage instead of a prompt, has the rest.
    tasks: int = 0
    stages: int = 0  # of all tasks together
    stage_logits: int = 0
    advantage: bool = False
    progress: bool = False


def shapes(sizes: Sizes) -> dict[str, Shape]:
    return _vision_shapes(sizes) | _gemma_shapes(sizes) | _staged_shapes(sizes)


def sizes_of(found: Mapping[str, Shape]) -> Sizes:
    """Also checks that these are Pi05's arrays, all of them and no others."""
    if "state_proj/kernel" in found:
        raise ConfigError(PI0)
    kind = Sizes()
    if TASKS in found:
        found = {name: shape for name, shape in found.items() if not name.startswith(UNREAD)}
        kind = Sizes(
            tasks=found[TASKS][0],
            advantage=ADVANTAGE_TOKENS in found,
            progress=f"{PROGRESS_HEAD}/kernel" in found,
        )
    require_names(found.keys(), shapes(kind).keys())
    patch = found[f"{IMG}/embedding/kernel"][0]
    vision_layers, vision_width, vision_heads, _ = found[f"{BLOCK_ATTENTION}/query/kernel"]
    layers, heads, language_width, head = found[f"{LAYERS}/attn/q_einsum/w"]
    action_width, expert_width = found["action_in_proj/kernel"]
    sizes = kind._replace(
        image=patch * isqrt(found[f"{IMG}/pos_embedding"][1]),
        patch=patch,
        vision_layers=vision_layers,
        vision_width=vision_width,
        vision_mlp=found[f"{BLOCK}/MlpBlock_0/Dense_0/bias"][1],
        vision_heads=vision_heads,
        vocabulary=found[EMBEDDING][0],
        layers=layers,
        heads=heads,
        head=head,
        language_width=language_width,
        language_mlp=found[f"{LAYERS}/mlp/linear"][1],
        expert_width=expert_width,
        expert_mlp=found[f"{LAYERS}/mlp_1/linear"][1],
        action_width=action_width,
        stages=found[STAGES][0] if kind.tasks else 0,
        stage_logits=found[f"{STAGE_HEAD}/bias"][0] if kind.tasks else 0,
    )
    require_shapes(found, shapes(sizes))
    return sizes


def require_names(found: Set[str], names: Set[str]) -> None:
    problems = [
        f"{problem} arrays: {', '.join(sorted(odd))}"
        for problem, odd in (("lacks", names - found), ("has unknown", found - names))
        if odd
    ]
    if problems:
        raise ConfigError(f"the checkpoint {'; and '.join(problems)}")


def require_shapes(found: Mapping[str, Shape], expected: Mapping[str, Shape]) -> None:
    for name, shape in expected.items():
        if found[name] != shape:
            raise ConfigError(f"the checkpoint's {name} has shape {found[name]}, not {shape}")


def _dense(name: str, inputs: Shape, outputs: Shape, stack: Shape = ()) -> dict[str, Shape]:
    return {f"{name}/kernel": stack + inputs + outputs, f"{name}/bias": stack + outputs}


def _vision_shapes(sizes: Sizes) -> dict[str, Shape]:
    stack, width, mlp = (sizes.vision_layers,), (sizes.vision_width,), (sizes.vision_mlp,)
    heads = (sizes.vision_heads, sizes.vision_width // sizes.vision_heads)
    found = {
        **_dense(f"{IMG}/embedding", (sizes.patch, sizes.patch, 3), width),
        f"{IMG}/pos_embedding": (1, (sizes.image // sizes.patch) ** 2, *width),
        **_dense(f"{BLOCK_ATTENTION}/out", heads, width, stack),
        **_dense(f"{BLOCK}/MlpBlock_0/Dense_0", width, mlp, stack),
        **_dense(f"{BLOCK}/MlpBlock_0/Dense_1", mlp, width, stack),
        **_dense(f"{IMG}/head", width, (sizes.language_width,)),
    }
    for part in ("query", "key", "value"):
        found |= _dense(f"{BLOCK_ATTENTION}/{part}", width, heads, stack)
    for part in ("scale", "bias"):
        found[f"{BLOCK}/LayerNorm_0/{part}"] = found[f"{BLOCK}/LayerNorm_1/{part}"] = stack + width
        found[f"{IMG}/Transformer/encoder_norm/{part}"] = width
    return found


def _gemma_shapes(sizes: Sizes) -> dict[str, Shape]:
    layers, heads, head = sizes.layers, sizes.heads, sizes.head
    expert, modulation = (sizes.expert_width,), (3 * sizes.expert_width,)
    found = {
        EMBEDDING: (sizes.vocabulary, sizes.language_width),
        f"{LLM}/final_norm/scale": (sizes.language_width,),
        **_dense(f"{LLM}/final_norm_1/Dense_0", expert, modulation),
        **_dense("action_in_proj", (sizes.action_width,), expert),
        **_dense("action_out_proj", expert, (sizes.action_width,)),
        **_dense("time_mlp_in", expert, expert),
        **_dense("time_mlp_out", expert, expert),
    }
    for norm in ("pre_attention_norm", "pre_ffw_norm"):
        found[f"{LAYERS}/{norm}/scale"] = (layers, sizes.language_width)
        found |= _dense(f"{LAYERS}/{norm}_1/Dense_0", expert, modulation, (layers,))
    for suffix, width, mlp in (
        ("", sizes.language_width, sizes.language_mlp),
        ("_1", sizes.expert_width, sizes.expert_mlp),
    ):
        found[f"{LAYERS}/attn/q_einsum{suffix}/w"] = (layers, heads, width, head)
        found[f"{LAYERS}/attn/kv_einsum{suffix}/w"] = (layers, 2, 1, width, head)
        found[f"{LAYERS}/attn/attn_vec_einsum{suffix}/w"] = (layers, heads, head, width)
        found[f"{LAYERS}/mlp{suffix}/gating_einsum"] = (layers, 2, width, mlp)
        found[f"{LAYERS}/mlp{suffix}/linear"] = (layers, mlp, width)
    return found


def _staged_shapes(sizes: Sizes) -> dict[str, Shape]:
    if not sizes.tasks:
        return {}
    width = sizes.language_width
    half, whole, double = (width // 2,), (width,), (2 * width,)
    found = {
        TASKS: (sizes.tasks, *whole),
        STAGES: (sizes.stages, *half),
        **_dense("gate_task", double, whole),
        **_dense("gate_sincos", double, half),
        **_dense("gate_task_stage", double, half),
        **_dense("fusion_layer1", double, double),
        **_dense("fusion_layer2", double, whole),
        **_dense("stage_projection", whole, whole),
        **_dense(STAGE_HEAD, whole, (sizes.stage_logits,)),
    }
    for part in "kv":
        found[f"kv_transform/{part}_coeffs"] = (sizes.layers, sizes.layers)
        found[f"kv_transform/{part}_bias"] = (sizes.layers, 1, sizes.head)
    if sizes.advantage:
        found |= {ADVANTAGE_TOKENS: (2, width), ADVANTAGE_VECTOR: (1, sizes.expert_width)}
    if sizes.progress:
        found |= _dense(PROGRESS_HEAD, whole, (1,))
    return found
