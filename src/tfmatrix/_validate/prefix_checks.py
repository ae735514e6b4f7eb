"""Validate a mounted or a host environment, and keep each result by what was installed when it was measured.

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
from tfmatrix._core.prefixes import store_folder
from tfmatrix._core.progress import Log
from tfmatrix._core.results import Check, Result, Status
from tfmatrix._environment.environments import PrefixEnvironment
from tfmatrix._validate.probe_report import Subject, probe_job, run_probe
from tfmatrix._validate.result_cache import load_result, result_key, save_result
from tfmatrix._validate.user_tests import run_test, tests_key

_COMPILE_TENSORFLOW = "python -c 'import tensorflow' > /dev/null 2>&1"
"""The preflight imports TensorFlow in three processes at once. Without this, each would compile its bytecode."""
_OWN_CHECKS = ("import", "packages", "jupyter")


def _keep(file: Path, result: Result) -> None:
    """Save a result, unless it might be different next time."""
    if result.is_settled:
        save_result(file, file.stem, result)
    else:
        file.unlink(missing_ok=True)


def _copy_whole(source: Path, target: Path) -> None:
    """Copy a folder, or leave nothing. Python fails on a file of bytecode that a full disk has cut short."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent) as folder:
        copy = shutil.copytree(source, Path(folder, "copy"), symlinks=True)
        with suppress(OSError):  # another command was quicker
            copy.rename(target)


@dataclass(frozen=True)
class PrefixChecks:
    cell: Cell
    environment: PrefixEnvironment
    claims: Mapping[str, Any]
    """What the probe checks TensorFlow and CUDA against."""
    stack_key: str
    """The key of the Python, TensorFlow and CUDA that are installed."""
    project_state: Path
    timeout: float
    log: Log
    step: Callable[[str], None]
    revalidate: bool = False

    def _load(self, file: Path) -> Result | None:
        if self.revalidate:
            return None
        return load_result(file, file.stem)

    def _probe(self, claims: Mapping[str, Any], environment: PrefixEnvironment, *, on_gpus: bool) -> Result:
        is_preflight = not (claims.get("no_cuda") or claims.get("only"))
        expected = json.dumps({**claims, "one_gpu_at_a_time": not self.revalidate})
        job = probe_job(
            "python", "--expect", expected, first=_COMPILE_TENSORFLOW if is_preflight else "", write_bytecode=True
        )
        job = replace(job, environment={"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""})
        environment.caches.mkdir(parents=True, exist_ok=True)
        run = partial(environment.run_job, on_gpus=on_gpus)
        subject = Subject(self.cell.id, str(environment.prefix.path), f"folder-{self.stack_key}")
        return run_probe(run, job, "require" if on_gpus else "off", self.timeout, self.log, subject)

    def _probe_for_all_projects(self, compiled: Path) -> Result:
        """Probe with empty caches, and then move those to `compiled`, from where each project copies them."""
        compiled.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=compiled.parent) as folder:
            environment = replace(self.environment, caches=Path(folder, "compiled"))
            result = self._probe(self.claims, environment, on_gpus=environment.has_gpus)
            with suppress(OSError):  # another project was quicker
                environment.caches.rename(compiled)
        return result

    def check_stack(self, has_own_packages: bool) -> Result:
        """Check TensorFlow and CUDA. A result that the project's own packages may have touched is not shared."""
        environment = self.environment
        key = result_key(contents=self.stack_key, claims=self.claims, tests=None, machine=environment.machine)
        own_file = self.project_state / "results" / f"{key}.json"
        shared_file = store_folder() / "results" / f"{key}.json"
        shared_caches = shared_file.with_suffix("")

        result = self._load(own_file) or self._load(shared_file)
        if not result:
            self.step("validating on the GPU" if environment.has_gpus else "validating")
            if has_own_packages or environment.caches.exists():  # the project must get what is compiled now
                result = self._probe(self.claims, environment, on_gpus=environment.has_gpus)
                _keep(own_file, result)
                return result
            own_file.unlink(missing_ok=True)
            result = self._probe_for_all_projects(shared_caches)
            if result.status is Status.FAILED:  # the cause may be an edit in this prefix, or this user's variables
                _keep(own_file, result)
            else:
                _keep(shared_file, result)

        if shared_caches.is_dir() and not environment.caches.exists():
            _copy_whole(shared_caches, environment.caches)
        environment.caches.mkdir(parents=True, exist_ok=True)
        return replace(result, id=self.cell.id, image=str(environment.prefix.path))

    def _run_own_checks(self, claims: Mapping[str, Any]) -> Result:
        checks: list[Check] = []
        if claims:
            self.step("importing the project's packages")
            frameworks = claims.get("frameworks", ())
            on_gpus = bool(frameworks) and self.environment.has_gpus
            only = (*_OWN_CHECKS, *frameworks)
            probed = self._probe({**self.claims, **claims, "only": only}, self.environment, on_gpus=on_gpus)
            checks += [check for check in probed.checks if check.name != "gpu"]
        run = partial(self.environment.run_job, on_gpus=True)
        for test in self.cell.customisation.tests:
            self.step(f"test: {test.name}")
            checks += run_test(test, self.cell.customisation, run, self.environment.has_gpus, self.timeout, self.log)
        return Result(self.cell.id, "", "folder", Status.CPU_PASSED, tuple(checks))

    def check_own_packages(self, stack: Result, own_packages: object, claims: Mapping[str, Any]) -> Result:
        """Add the checks of the project's packages and its tests to the result. `claims` names the packages."""
        key = result_key(
            contents=[self.stack_key, own_packages],
            claims={**self.claims, "own": claims},
            tests=tests_key(self.cell.customisation),
            machine=self.environment.machine,
        )
        file = self.project_state / "results" / f"{key}.json"
        own = self._load(file)
        if not own:
            own = self._run_own_checks(claims)
            _keep(file, own)

        by_name = {check.name: check for check in (*stack.checks, *own.checks)}
        if own.failed_checks:
            status = Status.FAILED
        else:
            status = stack.status
        reused = stack.reused and (own.reused or not own.checks)
        return replace(stack, status=status, checks=tuple(by_name.values()), reused=reused)
