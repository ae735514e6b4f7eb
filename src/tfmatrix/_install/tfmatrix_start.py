"""Makes a prefix's Python ready as it starts, so that it needs no activation. Python 3.6 and later run this."""

import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, List

_CUDA = os.path.join(sys.prefix, "cuda")
_NO_DRIVER = os.path.join(os.path.dirname(__file__), "tfmatrix_no_driver.so.1")


def _with_first(variable: str, folder: str) -> str:
    return os.pathsep.join(
        [folder] + [one for one in os.environ.get(variable, "").split(os.pathsep) if one not in ("", folder)]
    )


def _start_again_if_needed(folder_has_changed: bool) -> None:
    """Restart Python if LD_LIBRARY_PATH may lead to another CUDA.

    The loader reads that variable only when a process starts. Its other entries stay, as one may hold the driver.
    """
    wanted = {}
    libraries = os.path.join(_CUDA, "lib64")
    now = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    is_probe = "TFMATRIX_STAND_IN_CAPABILITY" in os.environ and libraries in now  # it puts its stand-ins first
    if os.path.isdir(libraries) and now[0] != libraries and not is_probe:
        wanted["LD_LIBRARY_PATH"] = _with_first("LD_LIBRARY_PATH", libraries)
    if site.ENABLE_USER_SITE and os.path.isdir(site.getusersitepackages()) and not os.environ.get("PYTHONNOUSERSITE"):
        wanted["PYTHONNOUSERSITE"] = "1"
    if not (wanted or folder_has_changed):
        return
    program = os.path.realpath("/proc/self/exe").replace(" (deleted)", "")
    if program == os.path.realpath(sys.executable):  # a Python that is embedded in another program cannot start again
        with open("/proc/self/cmdline", "rb") as command:
            os.execve(sys.executable, command.read().split(b"\0")[:-1], dict(os.environ, **wanted))


def _holds_installed_packages(folder: str) -> bool:
    return os.path.basename(folder) in ("site-packages", "dist-packages") or folder.endswith(".egg")


def _put_own_packages_first(project: str) -> None:
    """Put the prefix's packages before those on PYTHONPATH.

    PYTHONPATH may be the host's, as a cluster's modules set it whatever the version of Python.

    Another Python's packages are left out, and the host's other folders come last. The project's folders stay first, as
    do those in TFMATRIX_OWN_PATHS, which the user gave to `tfmatrix run` with -e.
    """
    if sys.flags.ignore_environment or not os.environ.get("PYTHONPATH"):
        return
    given = [os.path.abspath(one) for one in os.environ.get("TFMATRIX_OWN_PATHS", "").split(os.pathsep) if one]
    for entry in [os.path.abspath(one) for one in os.environ["PYTHONPATH"].split(os.pathsep)]:
        real = os.path.realpath(entry) + os.sep
        is_given = any((entry + os.sep).startswith(os.path.join(folder, "")) for folder in given)
        if is_given or real.startswith(os.path.join(sys.prefix, "")) or entry not in sys.path:
            continue
        if _holds_installed_packages(entry):
            sys.path.remove(entry)
        elif not real.startswith(os.path.join(project, "")):
            sys.path.remove(entry)
            sys.path.append(entry)


def _is_installed(module: str) -> bool:
    from importlib.util import find_spec

    return find_spec(module.partition(".")[0]) is not None


def _drop_settings_for_absent_packages() -> None:
    """Unset variables that name a missing package.

    A notebook's kernel or the user's profile may choose a back end that only the host's Python has.
    """
    plots = os.environ.get("MPLBACKEND", "")
    of_notebooks = {"inline": "matplotlib_inline", "widget": "ipympl", "ipympl": "ipympl"}
    module = of_notebooks.get(plots.lower())
    if plots.startswith("module://"):
        module = plots[len("module://") :]
    if module and not _is_installed(module):
        del os.environ["MPLBACKEND"]
    of_keras = {
        ("KERAS_BACKEND", "jax"): "jax",
        ("KERAS_BACKEND", "torch"): "torch",
        ("TF_USE_LEGACY_KERAS", "1"): "tf_keras",
        ("TF_USE_LEGACY_KERAS", "true"): "tf_keras",
    }
    for (name, value), module in of_keras.items():
        if os.environ.get(name, "").lower() == value and not _is_installed(module):
            setting = "{}={}".format(name, os.environ.pop(name))
            print("tfmatrix: {} is ignored, as this environment has no {}.".format(setting, module), file=sys.stderr)


class _AfterSitePackages:
    """A hook that runs when Python looks for `sitecustomize`: after every .pth file, and before the program starts."""

    @staticmethod
    def find_spec(name: str, *others: object) -> None:
        if name == "sitecustomize":
            _drop_settings_for_absent_packages()


class _ShowCudaToXla:
    """A hook that tells XLA where CUDA is when TensorFlow is imported.

    A script may have set XLA_FLAGS itself by then.
    """

    @staticmethod
    def find_spec(name: str, *others: object) -> None:
        flag = "--xla_gpu_cuda_data_dir=" + _CUDA
        flags = os.environ.get("XLA_FLAGS", "")
        if name == "tensorflow" and not flags.endswith(flag):
            os.environ["XLA_FLAGS"] = (flags + " " + flag).strip()


class _ImportWithNoDriver:
    """TensorFlow 1.13 is linked to NVIDIA's driver. Where there is none, this loads one that finds no GPU."""

    @staticmethod
    def find_spec(name: str, *others: object) -> None:
        if name == "tensorflow":
            import ctypes

            try:
                ctypes.CDLL("libcuda.so.1")
            except OSError:
                ctypes.CDLL(_NO_DRIVER)


class _DrawWithNoScreen:
    """An old Matplotlib fails without one. This waits for its import, so that Jupyter can choose first."""

    @staticmethod
    def find_spec(name: str, *others: object) -> None:
        if name == "matplotlib" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            os.environ.setdefault("MPLBACKEND", "Agg")


def _keep_bytecode_in(cache: str) -> None:
    """Keep bytecode in a cache.

    A container cannot write to the prefix, and would compile each module at every start.
    """
    loader: Any = sys.modules["_frozen_importlib_external"].SourceFileLoader
    read = loader.get_data
    write = loader.set_data
    start = sys.prefix + os.sep

    def moved(path: str) -> str:
        if str(path).endswith(".pyc") and path.startswith(start):
            return os.path.join(cache, path[len(start) :])
        return path

    def write_whole(self: "Any", path: str, data: bytes, **options: "Any") -> None:
        """Python keeps a file that a full disk has cut short, and every later import of that module then fails."""
        target = moved(path)
        write(self, target, data, **options)
        try:
            if target != path and os.path.getsize(target) != len(data):
                os.remove(target)
        except OSError:  # nothing was written
            pass

    loader.get_data = lambda self, path: read(
        self, moved(path) if moved(path) != path and os.path.exists(moved(path)) else path
    )
    loader.set_data = write_whole


def _note_errors_in(file: str) -> None:
    """Write uncaught errors to a file.

    `tfmatrix run` explains them from there, as it does not read the command's terminal.
    """
    show = sys.excepthook

    def note(*error: "Any") -> None:
        show(*error)
        if os.path.isdir(os.path.dirname(file)):
            with open(file, "w", encoding="utf-8", errors="replace") as output:
                output.writelines(__import__("traceback").format_exception(*error))

    sys.excepthook = note


def start(project: str, live: "List[str]", folder_has_changed: bool) -> None:
    _start_again_if_needed(folder_has_changed)
    _put_own_packages_first(project)
    position = next((at for at, one in enumerate(sys.path) if one.endswith("site-packages")), len(sys.path))
    sys.path[position:position] = [one for one in live if one not in sys.path and os.path.isdir(one)]
    os.environ["PATH"] = _with_first("PATH", os.path.join(sys.prefix, "bin"))
    sys.meta_path[:0] = [_AfterSitePackages, _DrawWithNoScreen]
    if os.path.exists(_NO_DRIVER):
        sys.meta_path.insert(0, _ImportWithNoDriver)
    if os.path.isdir(_CUDA):
        os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(4 << 30))
        _ShowCudaToXla.find_spec("tensorflow")
        sys.meta_path.insert(0, _ShowCudaToXla)
    if os.environ.get("TFMATRIX_BYTECODE_OF") == sys.prefix:
        _keep_bytecode_in(os.environ["TFMATRIX_BYTECODE"])
    if "TFMATRIX_LAST_ERROR" in os.environ:
        _note_errors_in(os.environ["TFMATRIX_LAST_ERROR"])
