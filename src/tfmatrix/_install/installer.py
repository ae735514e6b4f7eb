"""Fill a prefix from recipes."""

import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from tfmatrix._core.errors import HostError
from tfmatrix._core.host_settings import HostSettings
from tfmatrix._core.pins import Pin, download_size
from tfmatrix._core.progress import Meter
from tfmatrix._install import layout
from tfmatrix._install.conda_install import Conda
from tfmatrix._install.conda_search import find_conda
from tfmatrix._install.recipe import CondaPrefix, Cuda, Packages, Server, Wheels
from tfmatrix._install.retarget import retarget
from tfmatrix._install.store import stored_part
from tfmatrix._install.uv_install import Uv, for_any_python

_UNPACKED_PER_BYTE = 2.5
_T = TypeVar("_T")


def conda_beside(uv: Uv) -> Conda:
    """Return the conda installer whose cache is beside uv's."""
    return Conda(uv.cache.with_name("conda"), uv.host)


@dataclass(frozen=True)
class Installer:
    folder: Path
    host: HostSettings
    uv: Uv
    meter: Meter
    build: Callable[[Wheels, Path], None]
    """Builds packages from their source, into a prefix."""

    @property
    def _conda(self) -> Conda:
        return conda_beside(self.uv)

    @contextmanager
    def _shown(self, title: str, pins: Sequence[Pin]) -> Iterator[None]:
        """Show an installation's progress.

        uv and rattler do not say how far they are, so the disk's growth stands for that.
        """
        total = int(download_size(pins) * _UNPACKED_PER_BYTE)
        done = threading.Event()
        start = shutil.disk_usage(self.folder.parent).used

        def watch() -> None:
            shown = 0
            while not done.wait(0.5):
                grown = max(shown, min(shutil.disk_usage(self.folder.parent).used - start, total))
                advance(grown - shown)
                shown = grown

        with self.meter(f"unpacking {title}", total) as advance:
            (thread := threading.Thread(target=watch, daemon=True)).start()
            try:
                yield
            finally:
                done.set()
                thread.join()

    def _through_scratch(self, recipe: Wheels, install: Callable[[Wheels, Path], _T]) -> _T:
        """Install in a scratch directory on the prefix's file system.

        The next run removes one that a killed run left.
        """
        for left in self.folder.parent.glob(".scratch-*"):
            shutil.rmtree(left, ignore_errors=True)
        with TemporaryDirectory(dir=self.folder.parent, prefix=".scratch-") as prefix:
            outcome = install(recipe, Path(prefix))
            if recipe.torch_has_own_cuda:
                layout.give_cuda_to_torch(Path(prefix))
            layout.put_wheels(Path(prefix), self.folder, recipe.version)
        return outcome

    def add_built(self, recipe: Wheels | None) -> None:
        if recipe and (recipe.wheels.pins or recipe.sources):
            self._through_scratch(recipe, self.build)

    def add_libraries(self, names: Sequence[str], recipe: Wheels) -> None:
        """Install system libraries that suit Python's packages. Python finds them in its own lib/, with no variable."""
        there = {pin.name for pin in recipe.python.conda.pins}
        found = find_conda([f"{name} *" for name in names], self.host, recipe.glibc, beside=recipe.python.conda.pins)
        with self._shown(", ".join(names), pins := tuple(pin for pin in found if pin.name not in there)):
            self._conda.install(Packages(pins), self.folder)

    def add_stack(self, recipe: Wheels) -> None:
        """Install Python and TensorFlow.

        Python's files hold the prefix's path, so only TensorFlow's come from the store.
        """
        with self._shown(f"Python {recipe.version}", recipe.python.conda.pins):
            self._conda.install(recipe.python.conda, self.folder)

        def unpack(prefix: Path) -> Sequence[Pin]:
            with_no_wheel = self.uv.unpack_those_with_wheels(recipe, prefix)
            if recipe.retarget:
                retarget(prefix)
            return with_no_wheel

        with self._shown("TensorFlow", recipe.wheels.pins), stored_part(recipe, unpack) as (prefix, names):
            layout.put_wheels(prefix, self.folder, recipe.version)
        sources = Packages(tuple(pin for pin in recipe.wheels.pins if pin.name in names))
        self.add_built(replace(recipe, wheels=sources, own_file=""))

    def add_packages(self, recipe: Wheels) -> None:
        with self._shown("the project's packages", recipe.wheels.pins):
            sources = self._through_scratch(recipe, self.uv.unpack_those_with_wheels)
        self.add_built(replace(recipe, wheels=Packages(sources), beneath=(*recipe.beneath, *recipe.wheels.pins)))

    def add_pytorch(self, recipe: CondaPrefix) -> None:
        with self._shown("PyTorch", recipe.conda.pins):
            self._conda.install(recipe.conda, self.folder / layout.PYTORCH)
        layout.add_pytorch_to_path(self.folder, recipe.for_python)

    def add_server(self, recipe: Server) -> None:
        shutil.rmtree(self.folder / layout.SERVER, ignore_errors=True)
        replace(self, folder=self.folder / layout.SERVER).add_stack(recipe.wheels)

    def add_cuda(self, recipes: Sequence[Cuda], python: str) -> None:
        if re.search(r"[\s:]", str(self.folder)):
            raise HostError(
                f"XLA and the loader cannot take a space or a colon in {self.folder}. Set TFMATRIX_FOLDERS."
            )
        shutil.rmtree(self.folder / "cuda", ignore_errors=True)
        for recipe in recipes:
            with stored_part(recipe, partial(self._unpack_cuda, recipe)) as (prefix, _):
                layout.put_cuda(prefix, recipe, self.folder / "cuda")
        layout.finish_cuda(self.folder, python)

    def _unpack_cuda(self, recipe: Cuda, prefix: Path) -> Sequence[Pin]:
        pins = (*recipe.conda.pins, *recipe.wheels.pins)
        with self._shown(max(pins, key=lambda pin: pin.size).name, pins):
            self._conda.install(recipe.conda, prefix, linked=True)
            return self.uv.unpack_those_with_wheels(for_any_python(recipe.wheels), prefix)
