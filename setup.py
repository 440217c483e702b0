"""Builds the native executor and the YAM driver; the rest is in pyproject.toml."""

from glob import glob
from importlib.metadata import files
from pathlib import Path

from Cython.Build import cythonize
from pybind11.setup_helpers import Pybind11Extension
from setuptools import Extension, setup

NATIVE = "rtcore/native"
# Fused multiply-add, which arm64 compilers use by default, would change frames by a count.
EXACT = ["-O2", "-g0", "-ffp-contract=off"]


def ruckig_file(name: str) -> Path:
    return next(Path(file.locate()) for file in files("ruckig") if file.name == name)


# Ruckig's cloud client is compiled in only with WITH_CLOUD_CLIENT, which we never define.
executor = Pybind11Extension(
    "rtcore._native",
    sorted(glob(f"{NATIVE}/*.cpp")),
    depends=sorted(glob(f"{NATIVE}/*.h*")),
    extra_objects=[str(ruckig_file("libruckig.a"))],
    extra_compile_args=[*EXACT, "-Wextra", "-isystem", str(ruckig_file("ruckig.hpp").parents[1])],
    cxx_std=20,
)
driver = cythonize(
    Extension("*", ["drivers/yam/*.pyx"], include_dirs=[NATIVE], extra_compile_args=EXACT),
    build_dir="build",
    compiler_directives={"language_level": 3, "cdivision": True},
)
setup(ext_modules=[executor, *driver], options={"build_ext": {"parallel": 2}})
