"""An interpreter with OmniGibson's versions of Python and NumPy, which `make test` sets up."""

import pytest

from tests.support import ROOT

ENVIRONMENT_DIRECTORY = ROOT / ".venv/python310"


def get_python_310():
    """Returns the interpreter's path, or skips the test."""
    if not (ENVIRONMENT_DIRECTORY / "installed").exists():
        pytest.skip(
            f"{ENVIRONMENT_DIRECTORY} is missing: `make test` creates it with python3.10, uv or "
            "micromamba"
        )
    return str(ENVIRONMENT_DIRECTORY / "bin/python")
