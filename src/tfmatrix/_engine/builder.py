"""Build the stages of many images: each distinct stage once, and none that exists.

A pool installs the recipes, while each image's own thread puts its stages on one another, from the lowest up.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from tfmatrix._core.consent import Request, require_consent
from tfmatrix._core.errors import StepError
from tfmatrix._core.progress import Log, Meter, no_meter
from tfmatrix._core.workspace import Workspace
from tfmatrix._engine.classic import BuildSettings, build_image, log_for_errors
from tfmatrix._engine.client import ENGINE_ERRORS, Engine
from tfmatrix._engine.forwarder import guarded, run_and_commit
from tfmatrix._engine.gather import can_install_here, gather_here, gather_in_container, install_debs
from tfmatrix._engine.image_store import ImageStore, stage_tag, stage_tags
from tfmatrix._engine.ledger import Ledger
from tfmatrix._install.recipe import key_of
from tfmatrix._oci.image_config import ImageConfig
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._render.context import tar_of
from tfmatrix._render.graph import DebsStage, FilesStage, LayerStage, SettingsStage, Stage, ToolsStage
from tfmatrix._render.tasks import Task


@dataclass(frozen=True)
class Watch:
    """The log and the progress display of one image's build."""

    log: Log
    working_on: Callable[[str], None] = lambda stage: None
    meter: Meter = no_meter


_SHARED_REPOSITORY = "tfmatrix-tools"
_HOST_NETWORK = Request("host-network", "run its build steps on this machine's own network, as the engine has no other")


def _key_in_container(task: Task) -> str:
    """Return the cache key of a layer that a container made.

    A layer that a container made also depends on what ran there, which a repository may have chosen.
    """
    return key_of(task.key, task.files.get(task.recipe), [need.key for need in task.needs.values()])


class Builder:
    """A stage makes a layer in the cache, or an image that has a temporary tag until the builder is closed.

    A run that is interrupted or killed leaves its layers and tags, and the next carries on from them.
    """

    def __init__(self, engine: Engine, workspace: Workspace, settings: BuildSettings, jobs: int) -> None:
        self.engine = engine
        self.ledger = Ledger(workspace)
        self.cache = LayerCache(workspace)
        self.settings = settings
        self._workspace = workspace
        self.tools: Task | None = None
        """The forwarder runs in its image."""
        self._pool = ThreadPoolExecutor(jobs)
        self._to_close = ExitStack()
        self._forwarded = settings
        self._turns: dict[str, threading.Lock] = {}
        self._made: dict[str, str | StepError | None] = {}
        self._installs: dict[str, tuple[Future[str | None], list[str]]] = {}
        """Each install keeps its output, as the image that asked for it may have failed since, and closed its log."""
        self._unreleased: set[Task] = set()
        self.cache.drop_scratch()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._to_close.close()
        self.cache.drop_scratch()
        with suppress(*ENGINE_ERRORS):
            if self._made and not self.engine.cancelled.is_set():
                for tag in stage_tags(self.engine):
                    self.engine.remove(tag)

    def _turn(self, name: str) -> threading.Lock:
        return self._turns.setdefault(name, threading.Lock())

    def safe_settings(self, watch: Watch) -> BuildSettings:
        """Return the settings for any container but the installer's tools: the mirrors, but no password and no host
        network.
        """
        with self._turn("forwarder"):
            if self.settings.needs_guard and self._forwarded is self.settings:
                assert self.tools
                forwarder = guarded(self.engine, self._once(self.tools, watch), self.settings)
                self._forwarded = self._to_close.enter_context(forwarder)
            return self._forwarded

    def store(self, task: Task, meter: Meter = no_meter) -> ImageStore:
        timeout = self.settings.timeout
        return ImageStore(self.engine, self.cache.used_by(task.key), timeout, self.engine.stoppable(meter, timeout))

    def _tag(self, task: Task) -> str:
        return stage_tag(self.engine, f"{task.stage.name}-{task.key}")

    def existing(self, image: Task) -> str | None:
        return self.engine.image_id(self.ledger.stages.get(image.key))

    def shared_image(self, task: Task) -> str | None:
        """Return the image that any project has made of this stage. This project then has a tag of its own on it."""
        tags = (tag for tag in self.engine.tags(_SHARED_REPOSITORY) if tag.partition(":")[2].startswith(task.key))
        image_id = next(filter(None, map(self.engine.image_id, tags)), None)
        if image_id:
            self.share(task, image_id)
        return image_id

    def share(self, task: Task, image_id: str) -> None:
        """Let other projects use this image.

        Each project removes only its own tag, so the image stays until the last of them is cleaned.
        """
        self.name_image(image_id, f"{_SHARED_REPOSITORY}:{task.key}-{self.engine.workspace_id}")

    def _from_earlier_run(self, task: Task) -> str | None:
        """Return the layer or image that an earlier run made of this stage, if it is still there."""
        store = self.store(task)
        tag = self._tag(task)
        if task.makes_layer:
            layers = {key: store.cache.noted("stages", key).get("layer") for key in (task.key, _key_in_container(task))}
            kept = (
                one
                for key, one in layers.items()
                if one and store.cache.entry("stages", key) and store.cache.layer(one)
            )
            return next(kept, None)
        references = (
            self.ledger.stages.get(task.key),
            tag,
            self.shared_image(task) if isinstance(task.stage, ToolsStage) else None,
        )
        image_id = next(filter(None, map(self.engine.image_id, references)), None)
        if image_id:
            self.engine.tag(image_id, tag)
            return self._record(task, image_id)
        # A loaded image does not keep its parent on the engine, but it keeps the parent's layers.
        if task.in_image and (text := store.cache.noted("stages", task.key).get("config")):
            config = ImageConfig(text.encode())
            with suppress(StepError):
                if store.layers_held(config) == len(config.diff_ids):
                    return self._record(task, store.load(config, tag, task.stage.name))
        return None

    def _missing(self, task: Task, found: dict[str, Task]) -> dict[str, Task]:
        if task.key not in self._made:
            self._made.setdefault(task.key, self._from_earlier_run(task))
        if not (self._made[task.key] or task.key in found):
            if not task.recipe:
                for need in task.needs.values():
                    self._missing(need, found)
            found[task.key] = task
        return found

    def missing(self, image: Task) -> list[Task]:
        """Return the stages that are still to be built for it, from the lowest up. `release` leaves them alone."""
        self._unreleased.add(image)
        return list(self._missing(image, {}).values())

    def build(self, image: Task, watch: Watch) -> str:
        """Build a stage, and return the ID of its image or of its layer. Several threads may call this."""
        with self._turn("pool"):
            for task in self.missing(image):
                if task.recipe and can_install_here() and task.key not in self._installs:
                    lines = list[str]()
                    self._installs[task.key] = self._pool.submit(self._install, task, watch.meter, lines.append), lines
        return self._once(image, watch)

    def build_in_container(self, layer: Task, watch: Watch, mounts: Sequence[str]) -> str:
        """Build a layer that is known to need a container, and return its ID. `mounts` must not change its files."""
        return self._once(layer, watch, mounts)

    def _install(self, task: Task, meter: Meter, log: Log) -> str | None:
        store = self.store(task, meter)
        diff_id = gather_here(store, task, self.settings, log)
        if diff_id:
            store.cache.note("stages", task.key, "layer", diff_id)
        return diff_id

    def _once(self, task: Task, watch: Watch, mounts: Sequence[str] = ()) -> str:
        with self._turn(task.key):
            if not self._made.get(task.key):
                try:
                    made = None
                    if task.key not in self._made:
                        made = self._from_earlier_run(task)
                    self._made[task.key] = made or self._make(task, watch, mounts)
                except StepError as error:
                    self._made[task.key] = error
        outcome = self._made[task.key]
        if isinstance(outcome, StepError):
            raise outcome
        return str(outcome)

    def _make(self, task: Task, watch: Watch, mounts: Sequence[str]) -> str:
        stage = task.stage
        store = self.store(task, watch.meter)
        tag = self._tag(task)

        def log(line: str) -> None:
            watch.log(f"[{stage.name}] {line}")

        if task.key in self._installs:
            watch.working_on(stage.name)
            install, lines = self._installs[task.key]
            wait([install])
            log("\n".join(lines))
            diff_id = install.result()
            if diff_id:
                return diff_id
        inputs = {name: self._once(need, watch) for name, need in task.needs.items()}
        if isinstance(stage.parent, Stage):
            parent = inputs[stage.parent_name]
        else:
            parent = task.base
        if isinstance(stage, ToolsStage):
            settings = self.settings
        else:
            settings = self.safe_settings(watch)
        if settings.lacks_bridge and (task.recipe or any(step.runs_users_command for step in stage.steps)):
            require_consent(self._workspace, [_HOST_NETWORK])
        watch.working_on(stage.name)
        if task.makes_layer:
            diff_id = gather_in_container(self.engine, task, parent, store.cache, settings, log, mounts)
            store.cache.note("stages", _key_in_container(task), "layer", diff_id)
            return diff_id
        config = None
        if isinstance(stage, DebsStage) and not store.must_save_to_add_to(parent):
            diff_id = install_debs(self.engine, task, parent, store.cache, settings, log)
            config = store.describe(parent).with_layer(diff_id, stage.steps[0].text)
        with log_for_errors(self.settings, log):
            config = config or self._on_top(task, parent, inputs.values(), store)
            if config:
                return self._record(task, store.load(config, tag, stage.name, parent))
        self.engine.tag(image_id := self._run_steps(task, inputs, settings, log), tag)
        if isinstance(stage, ToolsStage):
            self.share(task, image_id)
        return self._record(task, image_id)

    @staticmethod
    def _on_top(task: Task, parent: str, inputs: Iterable[str], store: ImageStore) -> ImageConfig | None:
        """Return the image of a stage that runs nothing."""
        stage = task.stage
        instruction = task.stage.steps[0].text
        if isinstance(stage, LayerStage):
            return store.describe(parent).with_layer([*inputs][-1], instruction)
        if not isinstance(stage, FilesStage | SettingsStage) or store.must_save_to_add_to(parent):
            return None
        if isinstance(stage, SettingsStage):
            return store.describe(parent).with_settings(stage.variables, stage.labels, instruction)
        files = {path.partition("/")[2]: content for path, content in task.files.items()}
        return store.describe(parent).with_layer(store.cache.add_tar(tar_of(files)).diff_id, instruction)

    def _run_steps(self, task: Task, inputs: Mapping[str, str], settings: BuildSettings, log: Log) -> str:
        """Run a stage's steps.

        The classic builder writes a RUN's arguments into the image's history, so passwords go another way.
        """
        stage = task.stage
        if isinstance(stage, ToolsStage) and settings.host.secrets:
            bare = replace(task, stage=Stage(stage.name, stage.parent, stage.steps[:-1]))
            return run_and_commit(self.engine, self._run_steps(bare, inputs, settings, log), "setup", settings, log)
        context = {**task.files, "Dockerfile": task.dockerfile(inputs).encode()}
        return build_image(self.engine, f"stage {stage.name}", context, settings, log, self.ledger.record)

    def _record(self, task: Task, image_id: str) -> str:
        self.ledger.record(image_id, key=task.key)
        if task.in_image:
            store = self.store(task)
            store.cache.note("stages", task.key, "config", store.describe(image_id).content.decode())
        return image_id

    def release(self, image: Task) -> None:
        """Free the stages and layers of an image that will be removed, unless another image of this run needs them."""
        with self._turn("pool"):
            self._unreleased.discard(image)
            needed = {key for other in self._unreleased for key in other.with_needs}
        unused = [task for key, task in image.with_needs.items() if key not in needed]
        for task in reversed(unused):
            self.engine.remove(self._tag(task))
        self.cache.release(task.key for task in unused)

    def name_image(self, image_id: str, tag: str) -> None:
        """Tag an image, and remove the one that we gave this tag before, unless it has found another use."""
        replaced = self.ledger.tags.get(tag)
        if self.engine.image_id(tag) != image_id:
            self.engine.tag(image_id, tag)
        self.ledger.record(image_id, tag=tag)
        if replaced and replaced != image_id:
            self.engine.remove_untagged(replaced)
