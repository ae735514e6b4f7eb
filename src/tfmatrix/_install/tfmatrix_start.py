"""Makes a folder's Python ready as it starts, so that it needs no activation. Python 3.6 and later run this."""

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List

_CUDA = os.path.join(sys.prefix, "cuda")


def _with_first(variable: str, folder: str) -> str:
    return os.pathsep.join(
        [folder] + [one for one in os.environ.get(variable, "").split(os.pathsep) if one not in ("", folder)]
    )


def _start_again_if_needed() -> None:
    """The loader reads LD_LIBRARY_PATH only as a process starts, and it may lead to another CUDA. What else is on it
    stays, as that may be the driver."""
    wanted = {}
    libraries, now = os.path.join(_CUDA, "lib64"), os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    is_probe = "TFMATRIX_STAND_IN_CAPABILITY" in os.environ and libraries in now  # it puts its stand-ins first
    if os.path.isdir(libraries) and now[0] != libraries and not is_probe:
        wanted["LD_LIBRARY_PATH"] = _with_first("LD_LIBRARY_PATH", libraries)
    if site.ENABLE_USER_SITE and os.path.isdir(site.getusersitepackages()) and not os.environ.get("PYTHONNOUSERSITE"):
        wanted["PYTHONNOUSERSITE"] = "1"
    if wanted and os.path.realpath("/proc/self/exe") == os.path.realpath(sys.executable):  # and not embedded
        with open("/proc/self/cmdline", "rb") as command:
            os.execve(sys.executable, command.read().split(b"\0")[:-1], dict(os.environ, **wanted))


class _ShowCudaToXla:
    """Also as TensorFlow is imported, since a script may have set XLA_FLAGS itself by then."""

    @staticmethod
    def find_spec(name: str, *others: object) -> None:
        flag, flags = "--xla_gpu_cuda_data_dir=" + _CUDA, os.environ.get("XLA_FLAGS", "")
        if name == "tensorflow" and not flags.endswith(flag):
            os.environ["XLA_FLAGS"] = (flags + " " + flag).strip()


class _DrawWithNoScreen:
    """An old Matplotlib fails without one. This waits for its import, so that Jupyter can choose first."""

    @staticmethod
    def find_spec(name: str, *others: object) -> None:
        if name == "matplotlib" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            os.environ.setdefault("MPLBACKEND", "Agg")


def _keep_bytecode_in(cache: str) -> None:
    """A container cannot write to the folder, and would compile each module at every start."""
    loader: Any = sys.modules["_frozen_importlib_external"].SourceFileLoader
    read, write, start = loader.get_data, loader.set_data, sys.prefix + os.sep

    def moved(path: str) -> str:
        return (
            os.path.join(cache, path[len(start) :]) if str(path).endswith(".pyc") and path.startswith(start) else path
        )

    loader.get_data = lambda self, path: read(
        self, moved(path) if moved(path) != path and os.path.exists(moved(path)) else path
    )
    loader.set_data = lambda self, path, data, **options: write(self, moved(path), data, **options)


def _note_errors_in(file: str) -> None:
    """`tfmatrix run` explains a failure, and leaves the command's terminal to the command."""
    show = sys.excepthook

    def note(*error: "Any") -> None:
        show(*error)
        if os.path.isdir(os.path.dirname(file)):
            with open(file, "w", encoding="utf-8", errors="replace") as output:
                output.writelines(__import__("traceback").format_exception(*error))

    sys.excepthook = note


def start(live: "List[str]") -> None:
    _start_again_if_needed()
    position = next((at for at, one in enumerate(sys.path) if one.endswith("site-packages")), len(sys.path))
    sys.path[position:position] = [one for one in live if one not in sys.path and os.path.isdir(one)]
    os.environ["PATH"] = _with_first("PATH", os.path.join(sys.prefix, "bin"))
    sys.meta_path.insert(0, _DrawWithNoScreen)
    if os.path.isdir(_CUDA):
        os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(4 << 30))
        _ShowCudaToXla.find_spec("tensorflow")
        sys.meta_path.insert(0, _ShowCudaToXla)
    if os.environ.get("TFMATRIX_BYTECODE_OF") == sys.prefix:
        _keep_bytecode_in(os.environ["TFMATRIX_BYTECODE"])
    if "TFMATRIX_LAST_ERROR" in os.environ:
        _note_errors_in(os.environ["TFMATRIX_LAST_ERROR"])
