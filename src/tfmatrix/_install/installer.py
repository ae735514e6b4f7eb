"""Fill a folder from recipes. Each shared part is unpacked once, in a store beside the folders."""

import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from tfmatrix._core.errors import HostError
from tfmatrix._core.folders import Folder, store_folder
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.pins import Pin, download_size
from tfmatrix._core.progress import Log, Meter
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._install import layout
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.conda_search import exact_spec, find_conda
from tfmatrix._install.recipe import Cuda, Packages, Python, Wheels, key_of
from tfmatrix._install.uv_install import Uv, for_any_python

_UNPACKED_PER_BYTE = 2.5


class Installer:
    def __init__(self, host: HostSettings, timeout: float, log: Log, meter: Meter) -> None:
        self._store, self._host, self._meter = store_folder(), host, meter
        self._store.mkdir(parents=True, exist_ok=True)
        self.uv, self._conda = Uv(self._store / "uv", host, timeout, log), Conda(self._store / "conda", host)

    @contextmanager
    def _shown(self, title: str, pins: Sequence[Pin]) -> Iterator[None]:
        """uv and rattler do not say how far they are, so the disk's growth stands for that."""
        total, done = int(download_size(pins) * _UNPACKED_PER_BYTE), threading.Event()
        start = shutil.disk_usage(self._store).used

        def watch() -> None:
            shown = 0
            while not done.wait(0.5):
                grown = max(shown, min(shutil.disk_usage(self._store).used - start, total))
                advance(grown - shown)
                shown = grown

        with self._meter(f"unpacking {title}", total) as advance:
            (thread := threading.Thread(target=watch, daemon=True)).start()
            try:
                yield
            finally:
                done.set()
                thread.join()

    def _stored(self, recipe: Wheels | Cuda, unpack: Callable[[Path], Sequence[Pin]]) -> tuple[Path, list[str]]:
        """Where it is unpacked, and the names of its packages that have no wheel."""
        prefix = self._store / "parts" / key_of(recipe)
        prefix.parent.mkdir(exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if not (prefix.is_dir() and (noted := read_cache(prefix.with_suffix(".json")))):
                prefix.with_suffix(".json").unlink(missing_ok=True)
                shutil.rmtree(prefix, ignore_errors=True)
                prefix.mkdir()
                write_json(prefix.with_suffix(".json"), noted := {"sources": [pin.name for pin in unpack(prefix)]})
        return prefix, noted["sources"]

    @contextmanager
    def scratch(self, folder: Folder) -> Iterator[Path]:
        """On the folder's file system. One that a killed run left is removed with the next."""
        for left in folder.path.parent.glob(".scratch-*"):
            shutil.rmtree(left, ignore_errors=True)
        with TemporaryDirectory(dir=folder.path.parent, prefix=".scratch-") as name:
            yield Path(name)

    def add_python(self, recipe: Python, folder: Folder) -> None:
        """Its files hold the folder's own path, so it cannot be copied from another."""
        with self._shown(f"Python {recipe.version}", recipe.conda.pins):
            self._conda.install(recipe.conda, folder.path)

    def add_libraries(self, names: Sequence[str], python: Python, glibc: str, folder: Folder) -> None:
        """Python finds them in its own lib/, with no variable. They are chosen to suit its packages."""
        there = {pin.name: exact_spec(pin) for pin in python.conda.pins}
        found = find_conda([*there.values(), *(f"{name} *" for name in names)], self._host, glibc)
        with self._shown(", ".join(names), pins := tuple(pin for pin in found if pin.name not in there)):
            self._conda.install(Packages(pins), folder.path)

    def add_tensorflow(self, recipe: Wheels, folder: Folder) -> tuple[Pin, ...]:
        """Gives the pins that are still to be built from source."""

        def unpack(prefix: Path) -> Sequence[Pin]:
            with self._shown("TensorFlow", recipe.wheels.pins):
                return self.uv.unpack_those_with_wheels(recipe, prefix)

        prefix, sources = self._stored(recipe, unpack)
        layout.put_wheels(prefix, folder.path, recipe.version)
        return tuple(pin for pin in recipe.wheels.pins if pin.name in sources)

    def add_packages(self, recipe: Wheels, folder: Folder) -> tuple[Pin, ...]:
        """Likewise."""
        with self.scratch(folder) as prefix, self._shown("the project's packages", recipe.wheels.pins):
            sources = self.uv.unpack_those_with_wheels(recipe, prefix)
            layout.put_wheels(prefix, folder.path, recipe.version)
        return sources

    def add_cuda(self, recipes: Sequence[Cuda], python: str, folder: Folder) -> None:
        if re.search(r"[\s:]", str(folder.path)):
            raise HostError(
                f"XLA and the loader cannot take a space or a colon in {folder.path}. Set TFMATRIX_FOLDERS."
            )
        shutil.rmtree(folder.path / "cuda", ignore_errors=True)
        for recipe in recipes:
            layout.put_cuda(self._stored(recipe, partial(self._unpack_cuda, recipe))[0], recipe, folder.path / "cuda")
        layout.finish_cuda(folder.path, python)

    def _unpack_cuda(self, recipe: Cuda, prefix: Path) -> Sequence[Pin]:
        pins = (*recipe.conda.pins, *recipe.wheels.pins)
        with self._shown(max(pins, key=lambda pin: pin.size).name, pins):
            self._conda.install(recipe.conda, prefix, linked=True)
            self.uv.unpack(for_any_python(recipe.wheels), prefix)
        return ()


def free_store() -> None:
    """Deletes the folders of projects that are gone, and what no folder uses. With none left, that is all."""
    markers = []
    for file in list(store_folder().parent.glob("[!.]*/*.json")):
        project = (marker := read_cache(file)).get("project")
        if project and not Path(project).exists():
            shutil.rmtree(file.parent, ignore_errors=True)
        else:
            markers.append(marker)
    if not any(store_folder().parent.glob("[!.]*/*")):
        return shutil.rmtree(store_folder(), ignore_errors=True)
    used = {key for marker in markers for key in marker.get("parts", ())}
    for noted in store_folder().glob("parts/*.json"):
        if noted.stem not in used:
            with FileLock(noted.with_suffix(".lock")):
                noted.unlink(missing_ok=True)
                shutil.rmtree(noted.with_suffix(""), ignore_errors=True)
    return None
