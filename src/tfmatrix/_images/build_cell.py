"""One cell's way through `tfmatrix build`: reuse its result or build and validate it, then push it, then remove it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tfmatrix._common.open_project import Project
from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Log, Progress
from tfmatrix._core.results import Result, Status
from tfmatrix._engine import buildx
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._engine.transfer import push
from tfmatrix._oci.uploads import Uploader
from tfmatrix._render.bake import bake_target
from tfmatrix._render.tasks import Task
from tfmatrix._validate.image_checks import expectation
from tfmatrix._validate.result_cache import load_result, result_key, save_result
from tfmatrix._validate.user_tests import tests_key
from tfmatrix._validate.validator import Validator


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    locked: bool = False
    remove: bool = False
    check_disk: bool = True
    push: bool = False
    buildx: bool = False
    bake_overrides: tuple[str, ...] = ()
    zstd: bool = False
    uploads: int = 1
    with_download_tools: bool = False
    """For `run`: also make a copy of each image that has git and curl, as a mounted environment has."""
    to_run: bool = False
    """For `run`: the image gets only the project's own tag, and a known failure is not measured again."""


@dataclass(frozen=True)
class CellBuild:
    project: Project
    cell: Cell
    task: Task
    builder: Builder
    validator: Validator
    uploader: Uploader | None
    options: BuildOptions

    def missing(self) -> list[Task]:
        """Return the tasks that `run` will carry out. Call this for every cell before any cell is run."""
        if self._earlier_result:
            return []
        if not self.options.buildx:
            return self.builder.missing(self.task)
        if self.builder.existing(self.task):
            return []
        return list(self.task.with_needs.values())

    def run(self, progress: Progress) -> Result:
        result = self._earlier_result or self._build_and_validate(progress)
        if result.reused and result.image_id and not result.removed:
            self._name(result.image_id)
        self._save(result)
        if result.status is not Status.FAILED and self._needs_push(result):
            progress.step(self.cell.id, "pushing")
            result = self._push(result, progress)
        if self.options.remove:
            result = self._remove(result)
        return result

    def _remove(self, result: Result) -> Result:
        if result.image_id and not result.removed:
            outcomes = [self.builder.engine.remove(tag) for tag in self._tags]
            result = replace(result, removed=all(outcomes))
        self.builder.release(self.task)
        return result

    @cached_property
    def _tags(self) -> list[str]:
        """List the image's tags. The first is the one that is reported."""
        own_tag = self.project.own_image(self.cell)
        if self.options.to_run:
            return [own_tag]
        return list(dict.fromkeys([self.project.image(self.cell), own_tag]))

    def _name(self, image_id: str) -> None:
        for tag in self._tags:
            self.builder.name_image(image_id, tag)
        self.project.workspace.mount_file(self.cell.id).unlink(missing_ok=True)

    @cached_property
    def _expected(self) -> dict[str, Any]:
        return expectation(self.cell, self.project.matrix.gpus)

    @cached_property
    def _result_key(self) -> str:
        tests = tests_key(self.cell.customisation)
        machine = self.validator.machine(self.cell)
        return result_key(contents=self.task.key, claims=self._expected, tests=tests, machine=machine)

    def _is_enough(self, result: Result) -> bool:
        """Return whether an earlier result can be reused.

        `run` accepts any settled result. `build` tries a failure again, and adds the check that `run` leaves out.
        """
        if not result.is_settled:
            return False
        if self.options.to_run:
            return True
        lacks_nccl = any(check.name == "nccl" and check.outcome == "skipped" for check in result.checks)
        return result.status is not Status.FAILED and not lacks_nccl

    @cached_property
    def _earlier_result(self) -> Result | None:
        """Return a result of this very image that still holds or, with --remove, one of an image that was removed."""
        result = load_result(self.project.workspace.result_file(self.cell.id), self._result_key)
        if not (result and self._is_enough(result)):
            return None
        image_id = self.builder.existing(self.task)
        may_be_gone = self.options.remove and not image_id and not self._needs_push(result)
        if result.image_id != image_id and not may_be_gone:
            return None
        return replace(result, image=self._tags[0], removed=not image_id)

    def _build_and_validate(self, progress: Progress) -> Result:
        cell = self.cell
        builder = self.builder
        tag = self._tags[0]
        with self.project.workspace.log(cell.id) as log:
            try:
                if self.options.buildx:
                    image_id = builder.existing(self.task) or self._bake(log, progress)
                else:
                    watch = Watch(log, lambda stage: progress.step(cell.id, f"building {stage}"), progress.meter)
                    image_id = builder.build(self.task, watch)
                self._name(image_id)
            except StepError as error:
                log(str(error))
                return Result.failure(cell.id, tag, None, "build", "build-failed", str(error))
            progress.step(cell.id, "validating")
            expected = self._expected | {"one_gpu_at_a_time": self.options.to_run}
            return self.validator.validate(cell, tag, image_id, expected, log)

    def _bake(self, log: Log, progress: Progress) -> str:
        builder = self.builder
        tag = self.project.image(self.cell)
        file = self.project.workspace.bake_file
        progress.step(self.cell.id, "building with buildx")
        buildx.bake(builder.engine, file, bake_target(self.cell.id), self.options.bake_overrides, builder.settings, log)
        image_id = builder.engine.image_id(tag)
        if not image_id:
            raise StepError(f"buildx did not load {tag} into this engine")
        builder.ledger.record(image_id, key=self.task.key)
        return image_id

    def _needs_push(self, result: Result) -> bool:
        return bool(self.uploader and not (result.digest and self.uploader.registry.whole_image(result.digest)))

    def _push(self, result: Result, progress: Progress) -> Result:
        assert self.uploader
        store = self.builder.store(self.task, progress.meter)
        try:
            digest, config_digest = push(store, self.uploader, result.image_id or "", result.id)
        except (StepError, HostError) as error:
            return Result.failure(result.id, result.image, result.image_id, "push", "push-failed", str(error))
        return self._save(replace(result, digest=digest, config_digest=config_digest))

    def _save(self, result: Result) -> Result:
        save_result(self.project.workspace.result_file(self.cell.id), self._result_key, result)
        return result
