"""Build the stages of many images: each distinct stage once, several at a time, and none that exists."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Log, Meter, no_meter
from tfmatrix._core.slots import Slots
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.classic import BuildSettings, build_image
from tfmatrix._engine.client import Engine
from tfmatrix._engine.forwarder import run_and_commit, without_passwords
from tfmatrix._engine.gather import gather, gather_libraries, log_for_errors
from tfmatrix._engine.image_store import ImageStore, stage_tag, stage_tags
from tfmatrix._engine.ledger import Ledger
from tfmatrix._oci.image_config import ImageConfig
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.splice import write_layer
from tfmatrix._render.context import tar_of
from tfmatrix._render.disk import loads_at_once
from tfmatrix._render.graph import (
    FilesStage,
    GatherStage,
    LayerStage,
    LibrariesStage,
    PinnedWheel,
    SettingsStage,
    Stage,
    ToolsStage,
)
from tfmatrix._render.tasks import Task

Download = Callable[[PinnedWheel, LayerCache, Meter], Path | None]
"""Gives a wheel's file in the cache, or None if the stage must fetch the package itself."""

_DOWNLOADS_AT_ONCE = 6


@dataclass(frozen=True)
class Watch:
    """Where one image's build is told."""

    log: Log
    working_on: Callable[[str], None] = lambda stage: None
    meter: Meter = no_meter


def tools_tag(task: Task) -> str:
    return f"tfmatrix-tools:{task.key}"


def _on_top(parent: ImageConfig, task: Task, cache: LayerCache) -> ImageConfig:
    """The image of a stage that only sets variables or copies a few files."""
    stage, instruction = task.stage, task.stage.steps[0].text
    if isinstance(stage, SettingsStage):
        return parent.with_settings(stage.variables, stage.labels, instruction)
    files = {path.partition("/")[2]: content for path, content in task.files.items()}
    with cache.scratch() as scratch:
        layer = cache.add_layer(write_layer(tar_of(files), scratch / "own").hashed(), scratch / "own")
    return parent.with_layer(layer.diff_id, instruction)


class Builder:
    """Call `reserve` for every image that is wanted, then `build` and `release` for each.

    A stage makes a layer in the cache, or an image. An image keeps a temporary tag while an unreleased image needs it.
    A run that is interrupted or killed leaves its layers and tags, and the next carries on from them.
    """

    def __init__(
        self, engine: Engine, workspace: Workspace, settings: BuildSettings, jobs: int, download: Download
    ) -> None:
        self.engine, self.ledger, self.cache, self.settings = engine, Ledger(workspace), LayerCache(workspace), settings
        self._download, self._lock = download, threading.Lock()
        # Installing keeps the cores busy for long, splicing is quick, and the other stages mostly wait for the engine.
        self._installs, self._splices, self._loads = Slots(jobs), Slots(jobs), Slots(loads_at_once(jobs))
        self._download_slots = Slots(_DOWNLOADS_AT_ONCE)
        # Layers are loaded from the lowest up, so those go first. The engine then works while the others are made.
        self._ranks: dict[str, int] = {}
        self._futures: dict[str, Future[str]] = {}
        self._users: Counter[str] = Counter()
        self._cache_users: Counter[str] = Counter()
        self._aside: list[threading.Thread] = []
        self._reserved: dict[str, dict[str, Task]] = {}
        self._tools: Task | None = None
        self._to_close, self._forwarder_turn = ExitStack(), threading.Lock()
        self._forwarded: BuildSettings | None = None

    def use_tools(self, task: Task) -> None:
        """Names the stage of the installers. The forwarder runs in its image."""
        self._tools = task

    def close(self) -> None:
        self._to_close.close()

    def safe_settings(self, watch: Watch) -> BuildSettings:
        """For any container but that of the installers: the mirrors, and none of their passwords."""
        if not self.settings.host.secrets:
            return self.settings
        with self._forwarder_turn:
            if not self._forwarded:
                assert self._tools
                with self._lock:
                    self.reserve(self._tools)
                self._to_close.callback(self.release, self._tools)
                forwarder = without_passwords(self.engine, self.build(self._tools, watch), self.settings)
                self._forwarded = self._to_close.enter_context(forwarder)
            return self._forwarded

    def store(self, task: Task, meter: Meter = no_meter) -> ImageStore:
        return ImageStore(
            self.engine,
            self.cache.used_by(task.key),
            self.settings.timeout,
            self.engine.stoppable(meter, self.settings.timeout),
        )

    def _tag(self, task: Task) -> str:
        return stage_tag(self.engine, f"{task.stage.name}-{task.key}")

    def _from_earlier_run(self, task: Task) -> str | None:
        """The layer or image that an earlier run made of this stage, if it is still there."""
        store = self.store(task)
        if task.makes_layer:
            splice = store.cache.noted("stages", task.key).get("splice")
            return splice if splice and store.cache.entry("stages", task.key) and store.cache.splice(splice) else None
        if image_id := self.engine.image_id(self.ledger.stages.get(task.key)) or self._shared_tools(task):
            self.engine.tag(image_id, self._tag(task))
            return image_id
        if image_id := self.engine.image_id(self._tag(task)):  # the run was killed before it could note it
            return self._record(task, image_id)
        # A loaded image does not keep its parent on the engine, but it keeps the parent's layers.
        if text := store.cache.noted("stages", task.key).get("config"):
            config = ImageConfig(text.encode())
            if task.in_image and store.layers_held(config) == len(config.diff_ids):
                with suppress(StepError):
                    return self._record(task, store.load(config, self._tag(task), task.stage.name))
        return None

    def _shared_tools(self, task: Task) -> str | None:
        return self.engine.image_id(tools_tag(task)) if isinstance(task.stage, ToolsStage) else None

    def _needed(self, task: Task) -> dict[str, Task]:
        """The missing stages under this one, and the existing ones that those start from."""
        if task.key not in self._futures and (made := self._from_earlier_run(task)):
            self._futures[task.key] = Future()
            self._futures[task.key].set_result(made)
        needed = {task.key: task}
        if task.key not in self._futures:
            for need in task.needs.values():
                needed |= self._needed(need)
        self._ranks.setdefault(task.key, len(self._ranks))
        return needed

    def existing(self, image: Task) -> str | None:
        return self.engine.image_id(self.ledger.stages.get(image.key))

    def reserve(self, image: Task) -> list[Task]:
        """The stages that are still to be built for it."""
        self._reserved[image.key] = needed = self._needed(image)
        self._users.update(needed.keys())
        self._cache_users.update({task.key for task in image.walk()})
        return [task for key, task in needed.items() if key not in self._futures]

    def drop_unreserved(self) -> None:
        """What an earlier run left unfinished and this one has no use for."""
        self.cache.drop_scratch()
        for tag in stage_tags(self.engine):
            if not self._users[tag.rpartition("-")[2]]:
                self.engine.remove(tag)

    def build(self, image: Task, watch: Watch) -> str:
        return self._start(image, watch).result()

    @contextmanager
    def ahead(self, task: Task, watch: Watch) -> Iterator[None]:
        """Starts a stage before any image asks for it. If it is still under way at the end, the run is over."""
        self.reserve(task)
        future = self._start(task, watch)
        try:
            yield
        finally:
            if not future.done():
                self.engine.cancel()
                wait([future])
            self.release(task)

    def _start(self, task: Task, watch: Watch) -> Future[str]:
        with self._lock:
            if task.key in self._futures:
                watch.log(f"[{task.stage.name}] is shared with another image or an earlier run")
                return self._futures[task.key]
            future = self._futures[task.key] = Future()

        def work() -> None:
            try:
                future.set_result(self._make(task, watch))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, name=task.stage.name).start()
        return future

    def _wheels(self, task: Task, meter: Meter, log: Log) -> dict[PinnedWheel, Path]:
        store = self.store(task, meter)
        wanted = task.stage.wheels if isinstance(task.stage, GatherStage | LibrariesStage) and task.makes_layer else ()

        def download(wheel: PinnedWheel) -> Path | None:
            with self._download_slots.take(self._ranks.get(task.key, 0)):
                return self._download(wheel, store.cache, store.meter)

        largest_first = sorted(wanted, key=lambda wheel: -wheel.pin.size)
        with log_for_errors(self.settings, log), ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            files = dict(zip(largest_first, pool.map(download, largest_first), strict=True))
        return {wheel: file for wheel in wanted if (file := files[wheel])}

    def _set_aside(self, work: Callable[[], object]) -> None:
        thread = threading.Thread(target=work)
        thread.start()
        self._aside.append(thread)

    def _gather(
        self,
        task: Task,
        parent: str,
        wheels: Mapping[PinnedWheel, Path],
        store: ImageStore,
        settings: BuildSettings,
        log: Log,
    ) -> str:
        stage, cache = task.stage, store.cache
        if isinstance(stage, GatherStage):
            splice = gather(self.engine, stage, parent, task.files, wheels, cache, settings, log, self._set_aside)
        else:
            assert isinstance(stage, LibrariesStage)
            with log_for_errors(self.settings, log):
                splice = gather_libraries(stage, wheels, cache)
        cache.note("stages", task.key, "splice", splice)
        if not store.sends_tars:  # now, while the layers beneath are loaded
            with log_for_errors(self.settings, log):
                store.hashed(splice, stage.name)
        return splice

    def _slots(self, task: Task) -> Slots:
        if not task.makes_layer:
            return self._loads
        return self._installs if isinstance(task.stage, GatherStage) and task.stage.installs else self._splices

    def _make(self, task: Task, watch: Watch) -> str:
        stage, store, tag = task.stage, self.store(task, watch.meter), self._tag(task)

        def log(line: str) -> None:
            watch.log(f"[{stage.name}] {line}")

        needs = {name: self._start(need, watch) for name, need in task.needs.items()}
        try:
            wheels = self._wheels(task, watch.meter, log)  # while the stages beneath are built
        finally:
            wait(needs.values())  # for all, even if one fails: none may outlive the release of its image
        inputs = {name: future.result() for name, future in needs.items()}
        parent = inputs[task.parent] if task.parent else task.base
        settings = self.settings if isinstance(stage, ToolsStage) else self.safe_settings(watch)
        with self._slots(task).take(self._ranks.get(task.key, 0)):
            watch.working_on(stage.name)
            if task.makes_layer:
                return self._gather(task, parent, wheels, store, settings, log)
            if isinstance(stage, LayerStage):
                splice, instruction = inputs[stage.source.name], stage.steps[0].text
                with log_for_errors(self.settings, log):
                    return self._record(task, store.load_splice(splice, instruction, tag, stage.name, parent))
            if isinstance(stage, FilesStage | SettingsStage) and not store.must_save_to_add_to(parent):
                with log_for_errors(self.settings, log):
                    config = _on_top(store.describe(parent), task, store.cache)
                    return self._record(task, store.load(config, tag, stage.name, parent))
            image_id = self._run_steps(task, inputs, settings, log)
            self.engine.tag(image_id, tag)
            if isinstance(stage, ToolsStage):  # every later build needs it, in any project
                self.name_image(image_id, tools_tag(task))
            return self._record(task, image_id)

    def _run_steps(self, task: Task, inputs: Mapping[str, str], settings: BuildSettings, log: Log) -> str:
        """The classic builder writes a RUN's arguments into the image's history, so passwords go another way."""
        stage = task.stage
        if isinstance(stage, ToolsStage) and settings.host.secrets:
            steps = tuple(step for step in stage.steps if step is not stage.install_step)
            bare = replace(task, stage=Stage(stage.name, stage.parent, steps))
            return run_and_commit(
                self.engine, self._run_steps(bare, inputs, settings, log), stage.command, settings, log
            )
        context = {**task.files, "Dockerfile": task.dockerfile(inputs).encode()}
        return build_image(self.engine, f"stage {stage.name}", context, settings, log, self.ledger.record)

    def _record(self, task: Task, image_id: str) -> str:
        self.ledger.record(image_id, key=task.key)
        if task.in_image:
            store = self.store(task)
            store.cache.note("stages", task.key, "config", store.describe(image_id).content.decode())
        return image_id

    def release(self, image: Task) -> None:
        if self.engine.cancelled.is_set():
            return
        needed = self._reserved.pop(image.key, {})
        with self._lock:
            self._users.subtract(needed.keys())
            unused = [task for key, task in needed.items() if not self._users[key] and not task.makes_layer]
        for thread in list(self._aside) if unused else ():  # an image cannot be removed before its containers
            thread.join()
        for task in unused:
            self.engine.remove(self._tag(task))

    def release_cache(self, image: Task) -> None:
        """Gives up the wheels and layers of an image that was removed, unless another of this run needs them."""
        keys = {task.key for task in image.walk()}
        with self._lock:
            self._cache_users.subtract(keys)
            unused = [key for key in keys if self._cache_users[key] <= 0]
        self.cache.release(unused)

    def name_image(self, image_id: str, tag: str) -> None:
        """Tag an image, and remove the one that we gave this tag before, unless it has found another use."""
        replaced = self.ledger.tags.get(tag)
        if self.engine.image_id(tag) != image_id:
            self.engine.tag(image_id, tag)
        self.ledger.record(image_id, tag=tag)
        if replaced and replaced != image_id:
            self.engine.remove_untagged(replaced)
