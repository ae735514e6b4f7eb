"""Put unpacked wheels and CUDA libraries in their places, in a project's folder or in an image's."""

import filecmp
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tfmatrix._core import in_use
from tfmatrix._core.errors import StepError
from tfmatrix._core.stored import write_whole
from tfmatrix._install.recipe import Cuda
from tfmatrix.probe._driver_alias import driver_alias

SITE_PACKAGES = r"lib(?:64)?/python[^/]+/site-packages/"
"""How the path of a wheel's file starts, as uv installs it."""
HEADERS = r"tensorflow(?:_core)?/include/"
PYTORCH = "pytorch"
SERVER = "bridge"
"""Their folders, inside Python's."""

_LIBRARY = re.compile(r".*\.so(\.[\d.]+)?")
_LARGE = 1_000_000
_LEFT_OUT = re.compile(
    rf"{HEADERS}(?!(.*/)?(cuda_config|cudnn_version)\.h$)"  # those two say what the wheel was compiled with
    r"|\.dist-info/uv_(cache|build)\.json$|^\.lock$|^bin/python[\d.]*$|\.pyc$"
)
_HOSTS_PYTHON = re.compile(r"^((?:\.\./)*)(?:(lib)(?:64)?(/python)|(include)/site(/python)|(bin/pip))3\.\d+")
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*\n' '''\n|#!.*python.*\n")

Put = Callable[[str, str], object]


def files_in(folder: Path) -> Iterator[tuple[str, str]]:
    """Yield each file's relative and whole path, as text. Making a Path for each would take most of the time."""
    for parent, _, names in os.walk(folder):
        start = os.path.relpath(parent, folder) + "/"
        yield from ((start.removeprefix("./") + name, f"{parent}/{name}") for name in names)


def share(source: str, target: str) -> None:
    """Put a file in a project's folder, so that a write to it there cannot change any other project.

    A large library is a read-only hard link, except for root, who may write to any file. Everything else is a copy.
    A copy keeps its time, and so its bytecode stays valid in every folder.
    """
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with suppress(FileNotFoundError):
        os.unlink(target)
    is_binary = _LIBRARY.fullmatch(source) or source.endswith("/ptxas")
    if is_binary and os.lstat(source).st_size >= _LARGE and os.geteuid() != 0:
        with suppress(OSError):  # on a file system that has no hard links
            os.chmod(source, 0o555)
            return os.link(source, target)
    shutil.copy2(source, target)
    return None


def move(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.move(source, target)


def link(path: Path, target: str) -> None:
    if not os.path.lexists(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)


def site_packages(folder: Path, python: str) -> Path:
    return folder / f"lib/python{python}/site-packages"


def _for_python(name: str, python: str) -> str:
    return _HOSTS_PYTHON.sub(lambda found: "".join(found.groups("")) + python, name)


def _record(path: str, python: str) -> bytes:
    """Rewrite a wheel's RECORD so that it says nothing of the machine that installed it. Scripts lose their hashes."""
    folder = os.path.dirname(os.path.dirname(path))
    lines = []
    for line in os.fsdecode(Path(path).read_bytes()).splitlines():
        name = line.rsplit(",", 2)[0]
        if not (_LEFT_OUT.search(name) or _names_a_wheel_file(f"{folder}/{name}")):
            lines.append(f"{_for_python(name, python)},," if name.startswith("../") else line)
    return os.fsencode("".join(f"{line}\n" for line in sorted(lines)))


def _names_a_wheel_file(path: str) -> bool:
    """Return whether a direct_url.json names a wheel file.

    Such a wheel must look like one from an index, because the probe uses this file to find packages that were built
    from a directory.
    """
    return path.endswith(".dist-info/direct_url.json") and b'.whl"' in Path(path).read_bytes()


def _lacks_tensorboard(prefix: Path) -> bool:
    """Return whether TensorFlow's wheel has brought the command `tensorboard`, but not the package that it starts."""
    site = "lib*/*/site-packages"
    requirements = "".join(file.read_text("utf-8") for file in prefix.glob(f"{site}/tensorflow*.dist-info/METADATA"))
    is_required = re.search(r"(?m)^Requires-Dist: (tensorboard|tb-nightly)\b(?!.*extra)", requirements)
    return not is_required and not any(prefix.glob(f"{site}/tensorboard"))


def put_wheels(prefix: Path, folder: Path, python: str, put: Put = share, home: str = "") -> None:
    """Move wheels from `prefix`, where another Python installed them, into `folder`.

    `home` is where that will be used.
    """
    start = f"#!/bin/sh\n'''exec' {shlex.quote(str(folder / 'bin/python'))} \"$0\" \"$@\"\n' '''\n"
    start = f"#!{home}/bin/python\n" if home else start
    stays_inside = cache(lambda parent: Path(parent).resolve().is_relative_to(folder.resolve()))
    lacks_tensorboard = _lacks_tensorboard(prefix)
    for name, path in sorted(files_in(prefix)):  # so RECORD is read before direct_url.json is moved
        if _LEFT_OUT.search(name) or os.path.islink(path) or _names_a_wheel_file(path):
            continue
        target = f"{folder}/{_for_python(name, python)}"
        if not stays_inside(os.path.dirname(target)):
            raise StepError(f"{name} would be written outside the folder, by way of a link in a conda package")
        if name == "bin/tensorboard" and lacks_tensorboard:
            continue
        shebang = name.startswith("bin/") and _SHEBANG.match(Path(path).read_bytes())
        if shebang:
            write_whole(Path(target), os.fsencode(start) + shebang.string[shebang.end() :])
        elif re.fullmatch(rf"{SITE_PACKAGES}[^/]+\.dist-info/RECORD", name):
            write_whole(Path(target), _record(path, python))
        else:
            put(path, target)


def give_cuda_to_torch(prefix: Path) -> None:
    """Move the libraries of NVIDIA's wheels beside PyTorch's, in a prefix where uv has just unpacked both.

    PyTorch looks there too. TensorFlow and JAX look in the wheels' usual place, and must not find another CUDA there.
    """
    for record in prefix.glob("lib*/python*/site-packages/nvidia_*.dist-info/RECORD"):
        site = record.parents[1]
        lines = []
        for line in record.read_text("utf-8").splitlines():
            name, _, rest = line.partition(",")
            if name.startswith("nvidia/") and _LIBRARY.fullmatch(name):
                target = f"torch/lib/{os.path.basename(name)}"
                move(f"{site}/{name}", f"{site}/{target}")
                lines.append(f"{target},{rest}")
            elif not name.startswith("nvidia/"):
                lines.append(line)
        write_whole(record, "".join(f"{line}\n" for line in lines).encode())
    for headers in prefix.glob("lib*/python*/site-packages/nvidia"):
        shutil.rmtree(headers)


def put_cuda(prefix: Path, recipe: Cuda, cuda: Path, put: Put = share) -> None:
    """Lay out CUDA's libraries as a toolkit does.

    A wheel cannot hold links, so some hold one library under three names.
    """
    for relative, path in sorted(files_in(prefix), reverse=True):
        name = relative.rpartition("/")[2]
        stem = name.partition(".so")[0]
        places = {"ptxas": "bin", "libdevice.10.bc": "nvvm/libdevice"}
        place = places.get(name, "lib64" if _LIBRARY.fullmatch(name) else "")
        if not place or stem in recipe.without or name.startswith(recipe.unused) or "stubs/" in relative:
            continue
        target = cuda / place / name
        others = sorted(cuda.glob(f"lib64/{stem}.so*"))
        if os.path.islink(path):
            link(target, os.path.basename(os.path.realpath(path)))
        elif twin := next((one for one in others if one.exists() and filecmp.cmp(one, path, shallow=False)), None):
            link(target, twin.resolve().name)
        else:
            put(path, str(target))
            target.chmod(0o555 if name == "ptxas" else target.stat().st_mode)
    for library in sorted(cuda.glob("lib64/lib*.so.*")):  # some code asks for a library by its bare name
        link(library.with_name(f"{library.name.partition('.so')[0]}.so"), library.name)


def finish_cuda(folder: Path, python: str) -> None:
    """Link CUDA into a project's prefix. XLA also looks for ptxas on PATH and beside TensorFlow."""
    write_whole(folder / "cuda/lib64/libcuda.so", driver_alias())
    if (folder / "cuda/bin/ptxas").exists():
        link(folder / "bin/ptxas", "../cuda/bin/ptxas")
    link(site_packages(folder, python) / "nvidia/cuda_nvcc", "../../../../cuda")


def add_pytorch_to_path(folder: Path, python: str) -> None:
    """Put PyTorch's packages last on the path, so that a locked wheel of the same name is the one that is imported.

    PyTorch opens its libraries through links, and the loader then seeks theirs beside the link. Its C++ library is
    loaded as Python starts. Otherwise TensorFlow would load the system's, which is too old for PyTorch.
    """
    own = site_packages(folder / PYTORCH, python) / "torch/lib"
    if own.is_dir() and not own.is_symlink():
        for library in sorted((folder / PYTORCH).glob("lib/lib*.so*")):
            link(own / library.name, f"../../../../{library.name}")
    lines = [f"../../../{site_packages(Path(PYTORCH), python)}"]
    if (folder / PYTORCH / "lib/libstdc++.so.6").exists():
        lines.append(f"import _ctypes, sys; _ctypes.dlopen(sys.base_prefix + '/{PYTORCH}/lib/libstdc++.so.6')")
    write_whole(site_packages(folder, python) / "zz-pytorch.pth", "".join(f"{line}\n" for line in lines).encode())


def start_hook(project: Path, live: Sequence[Path]) -> dict[str, bytes]:
    """Return the files for site-packages that run when a prefix's Python starts.

    `live` holds the project's own code.
    """
    call = f"tfmatrix_start.start({str(project)!a}, {[*map(str, live)]!a}, tfmatrix_in_use.hold_own_folder())"
    return {
        "tfmatrix_start.py": Path(__file__).with_name("tfmatrix_start.py").read_bytes(),
        "tfmatrix_in_use.py": Path(in_use.__file__).read_bytes(),
        "0-tfmatrix.pth": f"import tfmatrix_in_use, tfmatrix_start; {call}\n".encode(),
    }
