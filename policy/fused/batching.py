"""Makes fused operations work under `jax.vmap`, as one launch over all sequences."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap


def support_vmap[F: Callable[..., Any]](*per_sequence: str) -> Callable[[F], F]:
    """Decorate a method that accepts leading axes on its `per_sequence` parameters.

    Those are broadcast to a common batch. Any other parameter gains an axis only where `vmap`
    batches it, so that candidates share one cache. Keyword-only parameters are static.
    """

    def decorate(method: F) -> F:
        signature = inspect.signature(method)
        static = [p.name for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]

        @wraps(method)
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            _, *arguments = signature.bind(self, *args, **kwargs).arguments.items()
            options = {name: value for name, value in arguments if name in static}
            operation = custom_vmap(lambda operands: method(self, **operands, **options))

            @operation.def_vmap
            def batch(size: int, is_batched: Any, operands: dict[str, Any]) -> tuple[Any, Any]:
                def broadcast(x: jax.Array, has_axis: bool) -> jax.Array:
                    return x if has_axis else jnp.broadcast_to(x, (size, *x.shape))

                for name in operands.keys() & per_sequence:
                    operands[name] = jax.tree.map(broadcast, operands[name], is_batched[0][name])
                outputs = jitted(self, **operands, **options)
                return outputs, jax.tree.map(lambda _: True, outputs)

            return operation({name: value for name, value in arguments if name not in static})

        # With jit, all layers share one trace and one lowering of an operation.
        jitted = jax.jit(call, static_argnums=0, static_argnames=static)
        return cast(F, jitted)

    return decorate
