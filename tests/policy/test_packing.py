import jax
import jax.numpy as jnp
import numpy as np

from policy.packing import pack_tree, unpack_tree


def test_a_tree_survives_both_directions_with_jaxs_dtypes():
    rng = np.random.default_rng(0)
    tree = {
        "pixels": rng.integers(256, size=(3, 3), dtype=np.uint8),
        "rest": (rng.normal(size=5).astype(jnp.bfloat16), rng.normal(size=(2, 3)), None),
        "flags": [rng.random((7, 1)) < 0.5, True, -3, 0.25, np.zeros((0, 2))],
    }
    on_device = jax.jit(unpack_tree)(*pack_tree(tree, np))
    words, layout = jax.jit(lambda tree: pack_tree(tree, jnp))(on_device)
    for actual in on_device, unpack_tree(np.asarray(words), layout):
        jax.tree.map(
            lambda x, y: np.testing.assert_array_equal(x, jnp.asarray(y), strict=True), actual, tree
        )
