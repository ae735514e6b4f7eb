"""The kinds of component that a cell is made of, and what holds for each kind."""

from enum import Enum


class Kind(Enum):
    CUDA = "cuda"
    """Any of NVIDIA's libraries, and ptxas. A cell has several components of this kind."""
    SERVER = "server"
    """The TensorFlow that computes for the bridge."""
    PYTHON = "python"
    TENSORFLOW = "tensorflow"
    DEPENDENCIES = "dependencies"
    HEADERS = "headers"
    TOOLCHAIN = "toolchain"
    NVCC = "nvcc"
    APT = "apt"
    PYTORCH = "pytorch"
    PIP = "pip"
    SOURCES = "sources"
    """Python packages that are built from git or from folders."""
    PATCHES = "patches"
    """Newer versions of the base's own packages. They come last, so that no large layer has to be unpacked again."""

    @property
    def is_below_python(self) -> bool:
        """Return whether the layer lies under Python's, so that cells with different Pythons share it."""
        return self in (Kind.CUDA, Kind.SERVER)

    @property
    def needs_bytecode(self) -> bool:
        """Return whether the image's Python compiles its modules after this layer."""
        return self in (Kind.TENSORFLOW, Kind.DEPENDENCIES, Kind.PIP, Kind.SOURCES)

    @property
    def unpacked_ratio(self) -> float:
        """Return the bytes in its layer for each byte that is downloaded. This is a little above the measured ratio."""
        ratios = {Kind.CUDA: 1.9, Kind.TENSORFLOW: 2.7, Kind.SERVER: 3, Kind.HEADERS: 0.5, Kind.NVCC: 0.3}
        return ratios.get(self, 4.5)
