"""The fused operations on a GPU if there is one, and otherwise in Triton's interpreter."""

import jax
import pytest


@pytest.fixture(scope="session")
def fused():
    from policy.checked_engine import create_fused_engine
    from tests.kernels.interpreter import InterpretedOperations

    return InterpretedOperations() if jax.default_backend() == "cpu" else create_fused_engine().ops
