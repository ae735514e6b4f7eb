"""Put images into the engine as layers and a configuration, and get those of an image out of it."""

import re
import threading
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from io import BufferedReader
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import zstandard

from tfmatrix._core.errors import TIMED_OUT, StepError
from tfmatrix._core.progress import Meter, counted, no_meter
from tfmatrix._core.streams import as_file, chunks_of, read_tar
from tfmatrix._engine.client import Engine
from tfmatrix._oci.archives import docker_archive, oci_archive
from tfmatrix._oci.blobs import Blob, StoredLayer, read_layer, write_layer
from tfmatrix._oci.image_config import ImageConfig
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._render.graph import LAYER_TIME

STAGE_REPOSITORY = "tfmatrix-stage"

_SETTINGS = {"User", "ExposedPorts", "Env", "Entrypoint", "Cmd", "Volumes", "WorkingDir", "Labels", "StopSignal"}
_SETTINGS |= {"Healthcheck", "Shell", "OnBuild", "ArgsEscaped"}
_NO_FILES = re.compile(r"(/bin/sh -c #\(nop\) +)?(ARG|CMD|ENTRYPOINT|ENV|EXPOSE|HEALTHCHECK|LABEL|SHELL|USER|VOLUME)\b")
_LARGE = 10_000_000

_one_export = threading.Lock()


def stage_tag(engine: Engine, name: str) -> str:
    return f"{STAGE_REPOSITORY}:{engine.workspace_id}-{name}"


def stage_tags(engine: Engine) -> list[str]:
    """List this project's temporary tags."""
    return [tag for tag in engine.tags(STAGE_REPOSITORY) if tag.startswith(stage_tag(engine, ""))]


def _history(steps: Sequence[dict[str, Any]], layers: int) -> list[dict[str, Any]]:
    """Mark which steps of the history made a layer. The engine does not say, so steps with a size are taken first."""
    steps = [*[{"Created": 0}] * (layers - len(steps)), *reversed(steps)]
    doubts = [(not step.get("Size"), bool(_NO_FILES.match(str(step.get("CreatedBy"))))) for step in steps]
    made_layers = sorted(range(len(steps)), key=doubts.__getitem__)[:layers]
    return [
        {
            "created": datetime.fromtimestamp(max(step["Created"], 0), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "created_by": step.get("CreatedBy") or "",
            **({} if at in made_layers else {"empty_layer": True}),
        }
        for at, step in enumerate(steps)
    ]


def _read_layer(content: BufferedReader, file: Path) -> StoredLayer:
    """Store one layer that the engine saved.

    The containerd store gives a layer as it got it, and the others give a plain tar.
    """
    if content.peek(2).startswith(b"\x1f\x8b"):
        with file.open("wb") as output:
            output.writelines(chunks_of(content))
        return read_layer(file)
    is_zstd = content.peek(4).startswith(zstandard.FRAME_HEADER)
    if not is_zstd:
        return write_layer(chunks_of(content), file)
    tar = zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True)
    return write_layer(chunks_of(tar), file)


@dataclass(frozen=True)
class ImageStore:
    engine: Engine
    cache: LayerCache
    timeout: float
    meter: Meter = no_meter

    def describe(self, image_id: str) -> ImageConfig:
        """Return a configuration that says what the image's own does, to build on."""
        known = self.cache.config(image_id)
        if known:
            return known
        image = self.engine.api.inspect_image(image_id)  # type: ignore[no-untyped-call]
        settings = {name: value for name, value in (image["Config"] or {}).items() if value and name in _SETTINGS}
        diff_ids = image["RootFS"]["Layers"]
        return ImageConfig.of(settings, diff_ids, _history(self.engine.api.history(image_id), len(diff_ids)))  # type: ignore[no-untyped-call]

    def layers_held(self, config: ImageConfig) -> int:
        """Count the lowest layers of an image that the engine already has, from images that were loaded from this
        cache.
        """
        loaded = filter(None, map(self.cache.config, self.engine.api.images(quiet=True, all=True)))
        return max((sum(takewhile(bool, map(eq, config.diff_ids, other.diff_ids))) for other in loaded), default=0)

    def _cached(self, diff_ids: Iterable[str]) -> list[StoredLayer]:
        layers = [self.cache.layer(diff_id) for diff_id in diff_ids]
        if not all(layers):
            raise StepError("a layer is neither on the engine nor in the cache; build the image again")
        return list(filter(None, layers))

    @property
    def sends_tars(self) -> bool:
        """Return whether to send layers uncompressed.

        We inflate several times faster than the engine does. But containerd keeps what it is sent, and a network is
        slow.
        """
        return self.engine.is_local and not self.engine.containerd_store

    def _as_sent(self, layer: StoredLayer) -> Blob:
        if not self.sends_tars:
            return layer.gzip
        return Blob("", layer.diff_id, layer.tar_size, partial(self.cache.first_tar, layer, LAYER_TIME))

    def must_save_to_add_to(self, image_id: str) -> bool:
        """Return whether adding a layer to this image needs a `docker save`.

        The containerd store wants a blob named for every layer, and takes about a minute to save a large image.
        """
        return self.engine.containerd_store and not all(map(self.cache.layer, self.describe(image_id).diff_ids))

    def load(self, config: ImageConfig, tag: str, what: str, parent: str | None = None) -> str:
        """Load an image, and return its ID.

        `parent` is an image on the engine that has all the layers that the cache lacks.
        """
        engine = self.engine
        held = self.layers_held(config)
        if parent and self.must_save_to_add_to(parent):
            self.layers(parent, self.describe(parent))
        elif parent and not engine.containerd_store:
            held = max(held, len(self.describe(parent).diff_ids))
        layers = self._cached(config.diff_ids[held:])
        sent = [self._as_sent(layer) for layer in layers]
        if engine.containerd_store:
            chunks = oci_archive(config, tag, [layer.gzip for layer in self._cached(config.diff_ids)], sent)
        else:
            chunks = docker_archive(config, tag, sent)
        try:
            image_id = self._send(chunks, sum(blob.size for blob in sent), tag, what)
        except StepError as error:
            engine_is_full = "no space left" in str(error).lower()
            if not layers or engine_is_full or error.code == TIMED_OUT:
                raise
            for layer in layers:  # it may be damaged
                layer.file.unlink(missing_ok=True)
            raise StepError(
                f"{error}. The layer was dropped from the cache, so the next build makes it again."
            ) from error
        self.cache.note("images", image_id, "config", config.content.decode())
        return image_id

    def _send(self, archive: Iterable[bytes], size: int, tag: str, what: str) -> str:
        def each(item: dict[str, Any]) -> None:
            if "Error unpacking" in (said := item.get("stream", "")):
                raise StepError(said.strip())

        with self.meter(f"loading {what}", size) as advance:
            start = partial(self.engine.api.load_image, counted(archive, advance), quiet=True)
            self.engine.stream(f"loading {what}", self.timeout, start, each)
        image_id = self.engine.image_id(tag)
        if not image_id:
            raise StepError(f"loading {what}: the engine's answer ended without an image")
        return image_id

    def _export(self, image_id: str, diff_ids: Sequence[str]) -> list[bytes]:
        """Save the image's layers that the cache lacks, and return the JSON files that came with them."""
        known = list(filter(None, map(self.cache.layer, diff_ids)))
        sizes = {size for layer in known for size in (layer.tar_size, layer.gzip.size) if size > _LARGE}
        documents = []
        engine = self.engine
        stopped = threading.Event()
        with self.cache.scratch() as scratch, engine.step("saving the image", self.timeout, stopped.set):
            saved = takewhile(lambda _: not stopped.is_set(), engine.api.get_image(image_id))
            for entry, file in read_tar(saved):
                content = as_file(chunks_of(file))
                if content.peek(1).startswith((b"{", b"[")):
                    documents.append(content.read())
                elif entry.size and entry.size not in sizes:
                    layer = _read_layer(content, scratch / "layer")
                    if layer.diff_id in diff_ids:
                        self.cache.add_layer(layer)
        return documents

    def layers(self, image_id: str, config: ImageConfig) -> list[StoredLayer]:
        """Return an image's layers.

        Layers that the engine made, such as the base's, are first saved from the engine.
        """
        diff_ids = config.diff_ids
        engine = self.engine
        with _one_export:
            count = max((at for at, one in enumerate(diff_ids, 1) if not self.cache.layer(one)), default=0)
            if count == len(diff_ids) or (count and engine.containerd_store):
                self._export(image_id, diff_ids)
            elif count:
                tag = stage_tag(engine, uuid.uuid4().hex[:12])
                try:
                    self._export(self.load(config.lowest(count), tag, "the lower layers", image_id), diff_ids)
                finally:
                    engine.remove(tag)
        return self._cached(diff_ids)

    def parts(self, image_id: str) -> tuple[ImageConfig, list[StoredLayer]]:
        """Return an image's exact configuration, byte for byte, and its layers."""
        config = self.cache.config(image_id)
        if not config:
            diff_ids = self.describe(image_id).diff_ids
            with _one_export:
                configs = [ImageConfig(one) for one in self._export(image_id, diff_ids) if b'"diff_ids"' in one]
            config = next((one for one in configs if one.diff_ids == diff_ids), None)
            if not config:
                raise StepError("the engine saved the image without its configuration")
        return config, self.layers(image_id, config)
