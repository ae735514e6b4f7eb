"""One cell's way through `tfmatrix build`: reuse its result or build and validate it, then push it, then remove it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tfmatrix._core.cells import Cell
from tfmatrix._core.errors import HostError, StepError
from tfmatrix._core.progress import Log, Progress
from tfmatrix._core.results import Result, Status
from tfmatrix._core.stored import read_cache, write_json
from tfmatrix._engine import buildx
from tfmatrix._engine.builder import Builder, Watch
from tfmatrix._engine.transfer import push
from tfmatrix._install.recipe import key_of
from tfmatrix._lock.lock_file import Lock
from tfmatrix._oci.uploads import Uploader
from tfmatrix._publish.standing import why_stale
from tfmatrix._render.bake import bake_target
from tfmatrix._render.tasks import Task
from tfmatrix._run.open_project import Project
from tfmatrix._validate.validator import Validator, expectation


@dataclass(frozen=True)
class BuildOptions:
    locked: bool
    remove: bool
    check_disk: bool
    push: bool
    buildx: bool
    bake_overrides: tuple[str, ...]
    zstd: bool = False
    uploads: int = 1
    with_programs: bool = False
    """For `run`: also make a copy of each image that has git and curl, as the container of a folder has."""
    to_run: bool = False
    """For `run`: the image gets only the project's own tag, and a known failure is not measured again."""


@dataclass(frozen=True)
class CellBuild:
    project: Project
    cell: Cell
    lock: Lock
    task: Task
    builder: Builder
    validator: Validator
    uploader: Uploader | None
    options: BuildOptions

    def missing(self) -> list[Task]:
        """The tasks that `run` will carry out. Call it for every cell before any is run."""
        if self._earlier_result or (self.options.buildx and self.builder.existing(self.task)):
            return []
        return list(self.task.with_needs.values()) if self.options.buildx else self.builder.missing(self.task)

    def run(self, progress: Progress) -> Result:
        result = self._earlier_result or self._build_and_validate(progress)
        if result.reused and result.image_id and not result.removed:
            self._name(result.image_id)
        self._save(result)
        if result.status is not Status.FAILED and self._needs_push(result):
            progress.step(self.cell.id, "pushing")
            result = self._push(result, progress)
        if self.options.remove and result.image_id and not result.removed:
            result = replace(result, removed=all([self.builder.engine.remove(tag) for tag in self._tags]))  # noqa: C419
        if self.options.remove:
            self.builder.release(self.task)
        return result

    @cached_property
    def _tags(self) -> list[str]:
        """The first is the one that is reported."""
        named = [] if self.options.to_run else [self.project.image(self.cell)]
        return list(dict.fromkeys([*named, self.project.own_image(self.cell)]))

    def _name(self, image_id: str) -> None:
        for tag in self._tags:
            self.builder.name_image(image_id, tag)
        self.project.workspace.mount_file(self.cell.id).unlink(missing_ok=True)

    @cached_property
    def _expected(self) -> dict[str, Any]:
        return expectation(self.cell, self.project.matrix.gpus)

    @cached_property
    def _conditions(self) -> str:
        """What it is measured on here. `why_stale` knows the rest."""
        return key_of(self.task.key, self._expected, self.validator.gpus_of(self.cell))

    @cached_property
    def _earlier_result(self) -> Result | None:
        """A result of this very image under the same conditions or, with --remove, of one that was removed."""
        saved, image_id = read_cache(self.project.workspace.result_file(self.cell.id)), self.builder.existing(self.task)
        if saved.get("conditions") == self._conditions:
            with suppress(KeyError, TypeError, ValueError):
                result = Result.from_json(saved["result"])
                gone = self.options.remove and not image_id and not self._needs_push(result)
                is_whole = not any((check.name, check.outcome) == ("nccl", "skipped") for check in result.checks)
                stands = result.is_settled and (
                    self.options.to_run or (is_whole and result.status is not Status.FAILED)
                )
                current = not why_stale({result.inputs}, {result.tests}, self.cell, self.lock)
                if stands and current and (result.image_id == image_id or gone):
                    return replace(result, image=self._tags[0], reused=True, removed=not image_id)
        return None

    def _build_and_validate(self, progress: Progress) -> Result:
        cell, builder, tag = self.cell, self.builder, self._tags[0]
        with self.project.workspace.log(cell.id) as log:
            try:
                if self.options.buildx:
                    image_id = builder.existing(self.task) or self._bake(log, progress)
                else:
                    image_id = builder.build(
                        self.task, Watch(log, lambda s: progress.step(cell.id, f"building {s}"), progress.meter)
                    )
                self._name(image_id)
            except StepError as error:
                log(str(error))
                return Result.failure(cell.id, tag, None, "build", "build-failed", str(error))
            progress.step(cell.id, "validating")
            expected = self._expected | {"one_gpu_at_a_time": self.options.to_run}
            return self.validator.validate(cell, tag, image_id, expected, log)

    def _bake(self, log: Log, progress: Progress) -> str:
        builder, tag, file = self.builder, self.project.image(self.cell), self.project.workspace.bake_file
        progress.step(self.cell.id, "building with buildx")
        buildx.bake(builder.engine, file, bake_target(self.cell.id), self.options.bake_overrides, builder.settings, log)
        if not (image_id := builder.engine.image_id(tag)):
            raise StepError(f"buildx did not load {tag} into this engine")
        builder.ledger.record(image_id, key=self.task.key)
        return image_id

    def _needs_push(self, result: Result) -> bool:
        return bool(self.uploader and not (result.digest and self.uploader.registry.whole_image(result.digest)))

    def _push(self, result: Result, progress: Progress) -> Result:
        assert self.uploader
        try:
            digests = push(
                self.builder.store(self.task, progress.meter), self.uploader, result.image_id or "", result.id
            )
        except (StepError, HostError) as error:
            return Result.failure(result.id, result.image, result.image_id, "push", "push-failed", str(error))
        return self._save(replace(result, digest=digests[0], config_digest=digests[1]))

    def _save(self, result: Result) -> Result:
        saved = {"conditions": self._conditions, "result": result.to_json()}
        write_json(self.project.workspace.result_file(self.cell.id), saved)
        return result
