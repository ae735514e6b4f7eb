"""Validate a folder with the probe, and keep each result by what was installed when it was measured.

TensorFlow and CUDA are checked before a project's own packages are added. Other projects can then use that result, and
the bytecode and kernels that were compiled for it.
"""

import json
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfmatrix._core.cells import Cell
from tfmatrix._core.folders import Folder, store_folder
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._engine.containers import Job
from tfmatrix._install.recipe import key_of
from tfmatrix._render.probe_files import checks_key
from tfmatrix._validate.places import Place
from tfmatrix._validate.probe_report import PROBE_FOLDER, run_probe
from tfmatrix._validate.user_tests import run_test, tests_key

_START = f'cd {PROBE_FOLDER} && exec python -m probe "$@"'
_COMPILE_FIRST = "python -c 'import tensorflow' > /dev/null 2>&1; "
"""The preflight imports TensorFlow in three processes at once, and each would compile it."""
_OWN_CHECKS = ("import", "packages", "jupyter")


@dataclass(frozen=True)
class FolderChecks:
    cell: Cell
    folder: Folder
    place: Place
    claims: Mapping[str, Any]
    """Of TensorFlow and CUDA."""
    stack: str
    """The key of what is installed of those."""
    state: Path
    """The project's."""
    timeout: float
    log: Log
    step: Callable[[str], None]
    again: bool = False

    @property
    def caches(self) -> Path:
        return self.state / "compiled" / self.stack

    def _file(self, *installed: object) -> Path:
        """What a project's own packages may have had a hand in stays with that project."""
        key = key_of(self.stack, self.claims, self.place.conditions, checks_key(), *installed)
        return (self.state if installed else store_folder()) / "results" / f"{key}.json"

    def _known(self, file: Path) -> Result | None:
        with suppress(KeyError, TypeError, ValueError):
            return None if self.again else replace(Result.from_json(read_cache(file)), reused=True)
        return None

    def _probe(self, claims: Mapping[str, Any], caches: Path, *, on_gpus: bool) -> Result:
        start = ("" if claims.get("no_cuda") or claims.get("only") else _COMPILE_FIRST) + _START
        claims = {**claims, "one_gpu_at_a_time": not self.again}
        variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}
        job = Job(["sh", "-c", start, "sh", "--expect", json.dumps(claims)], environment=variables)
        caches.mkdir(parents=True, exist_ok=True)
        run = partial(self.place.run, self.folder, caches, on_gpus=on_gpus)
        about = (self.cell.id, str(self.folder.path), f"folder-{self.stack}")
        return run_probe(run, job, "require" if on_gpus else "off", self.timeout, self.log, about)

    def _kept(self, file: Path, result: Result) -> Result:
        if result.is_settled:
            write_json(file, result.to_json())
        else:
            file.unlink(missing_ok=True)
        return result

    def of_stack(self, has_own_packages: bool) -> Result:
        own, shared = self._file("stack"), self._file()
        compiled = shared.with_suffix("")
        if not (result := self._known(own) or self._known(shared)):
            self.step("validating on the GPU" if self.place.gpus else "validating")
            if has_own_packages or self.caches.exists():  # the project must get the kernels that are compiled now
                return self._kept(own, self._probe(self.claims, self.caches, on_gpus=bool(self.place.gpus)))
            own.unlink(missing_ok=True)
            shared.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=shared.parent) as fresh:
                result = self._probe(self.claims, Path(fresh, "compiled"), on_gpus=bool(self.place.gpus))
                with suppress(OSError):  # another project was quicker
                    Path(fresh, "compiled").rename(compiled)
            # A failure may be due to an edit in this folder, or to this user's variables.
            self._kept(own if result.status is Status.FAILED else shared, result)
        if compiled.is_dir() and not self.caches.exists():
            shutil.copytree(compiled, self.caches, symlinks=True)
        self.caches.mkdir(parents=True, exist_ok=True)
        return replace(result, id=self.cell.id, image=str(self.folder.path))

    def _own_checks(self, claims: Mapping[str, Any]) -> Result:
        checks = list[Check]()
        if claims:
            self.step("importing the project's packages")
            only = {**self.claims, **claims, "only": _OWN_CHECKS}
            checks += (one for one in self._probe(only, self.caches, on_gpus=False).checks if one.name != "gpu")
        for test in self.cell.extras.tests:
            self.step(f"test: {test.name}")
            run = partial(self.place.run, self.folder, self.caches, on_gpus=True)
            checks += run_test(test, self.cell.extras, run, bool(self.place.gpus), self.timeout, self.log)
        return Result(self.cell.id, "", "folder", Status.CPU_PASSED, tuple(checks))

    def with_own_packages(self, stack: Result, own_packages: object, claims: Mapping[str, Any]) -> Result:
        """`claims` names the packages to import."""
        file = self._file("own", own_packages, claims, tests_key(self.cell.extras))
        own = self._known(file) or self._kept(file, self._own_checks(claims))
        checks = tuple({check.name: check for check in (*stack.checks, *own.checks)}.values())
        status = Status.FAILED if own.failed_checks else stack.status
        return replace(stack, status=status, checks=checks, reused=stack.reused and (own.reused or not own.checks))
