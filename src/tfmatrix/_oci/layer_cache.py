"""The layers and image configurations that all of a user's projects share.

Each project notes the entries that it uses, under the stage that uses them. An entry is deleted when no project does.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tfmatrix._core.locks import locked
from tfmatrix._core.paths import cache_folder
from tfmatrix._core.progress import Meter
from tfmatrix._core.stored import read_cache, sha256_of, write_json, write_whole
from tfmatrix._core.streams import file_chunks
from tfmatrix._core.workspace import Workspace
from tfmatrix._oci.blobs import LAYER_TYPE, Blob, StoredLayer, write_layer
from tfmatrix._oci.image_config import ImageConfig
from tfmatrix._oci.layer_tars import tar_of_folder

_LAYER_FILE = "layer.tar.gz"


@dataclass(frozen=True)
class LayerCache:
    workspace: Workspace
    user: str = "other"
    """The key of the stage that what is used is noted under."""

    @property
    def _root(self) -> Path:
        return cache_folder() / "builds"

    @property
    def _notes(self) -> Path:
        return self._root / "folders" / self.workspace.id

    def _locked(self) -> AbstractContextManager[None]:
        return locked(self._root / "lock")

    def used_by(self, stage_key: str) -> Self:
        return replace(self, user=stage_key)

    def _path(self, kind: str, name: str) -> Path:
        return self._root / kind / name.removeprefix("sha256:")

    def entry(self, kind: str, name: str) -> Path:
        """Return an entry's directory, and note it as used. The directory may not exist yet."""
        path = self._path(kind, name)
        notes = self._notes / "uses" / self.user
        with self._locked():
            write_whole(self._notes / "path", bytes(self.workspace.real_path.parent))
            notes.parent.mkdir(exist_ok=True)
            with notes.open("a+", encoding="utf-8") as file:
                file.seek(0)
                file.writelines({f"{kind}/{path.name}\n"} - set(file))
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Give a temporary directory on the cache's disk, so that a finished file can be renamed into place."""
        (self._notes / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._notes / "scratch") as folder:
            yield Path(folder)

    def drop_scratch(self) -> None:
        """Remove the temporary directories, such as those that a killed run left."""
        shutil.rmtree(self._notes / "scratch", ignore_errors=True)

    def add_layer(self, layer: StoredLayer) -> StoredLayer:
        """Move a layer's file into the cache, unless the cache has the layer already."""
        known = self.layer(layer.diff_id)
        if known:
            return known
        (folder := self.entry("layers", layer.diff_id)).mkdir(parents=True, exist_ok=True)
        kept = replace(layer, file=layer.file.replace(folder / _LAYER_FILE))
        write_json(folder / "layer.json", {"tar_size": kept.tar_size, "digest": kept.digest, "size": kept.gzip.size})
        return kept

    def add_tar(self, tar: Iterable[bytes]) -> StoredLayer:
        with self.scratch() as scratch:
            return self.add_layer(write_layer(tar, scratch / _LAYER_FILE))

    def _loose_files(self, diff_id: str) -> Path:
        return self._notes / "scratch" / diff_id.removeprefix("sha256:")

    def keep_files(self, diff_id: str, folder: Path) -> None:
        """Keep a new layer's files until its first load. Reading them is quicker than inflating the layer again."""
        with suppress(OSError):  # Another stage may have made the same layer.
            folder.rename(self._loose_files(diff_id))

    def first_tar(self, layer: StoredLayer, time: int) -> Iterator[bytes]:
        """Yield the layer's tar: from its files if they were kept, which are then deleted, or else from the cache."""
        with self.scratch() as scratch:
            try:
                files = self._loose_files(layer.diff_id).rename(scratch / "files")
            except FileNotFoundError:
                yield from layer.tar()
            else:
                yield from tar_of_folder(files, time)

    def layer(self, diff_id: str) -> StoredLayer | None:
        folder = self.entry("layers", diff_id)
        with suppress(KeyError, OSError):
            facts = read_cache(folder / "layer.json")
            if facts["size"] == (folder / _LAYER_FILE).stat().st_size:
                return StoredLayer(diff_id, facts["tar_size"], facts["digest"], folder / _LAYER_FILE)
        return None

    def zstd(self, layer: StoredLayer, meter: Meter) -> Blob:
        """Return the layer as zstd. It is compressed the first time that it is asked for."""
        folder = self.entry("layers", layer.diff_id)
        with locked(folder / "zstd.lock"):
            if not any(folder.glob("*.zst")):
                with self.scratch() as scratch, meter(f"compressing {layer.diff_id[7:19]}", layer.tar_size) as advance:
                    layer.write_zstd(new := scratch / "layer", advance)
                    new.replace(folder / f"{sha256_of(new)}.zst")
        file = next(folder.glob("*.zst"))
        return Blob(f"{LAYER_TYPE}zstd", f"sha256:{file.stem}", file.stat().st_size, lambda: file_chunks(file))

    def note(self, kind: str, name: str, key: str, value: str) -> None:
        """Keep a small fact with an entry."""
        file = self.entry(kind, name) / "notes.json"
        with self._locked():
            write_json(file, {**read_cache(file), key: value})

    def noted(self, kind: str, name: str) -> dict[str, str]:
        return read_cache(self._path(kind, name) / "notes.json")

    def config(self, image_id: str) -> ImageConfig | None:
        """Return the exact configuration of an image that was loaded from this cache."""
        content = self.noted("images", image_id).get("config")
        if not content:
            return None
        return ImageConfig(content.encode())

    def release(self, stage_keys: Iterable[str] | None = None) -> None:
        """Stop using what these stages used, or all that this project did. Then delete what no project uses."""
        with self._locked():
            if stage_keys is None:
                shutil.rmtree(self._notes, ignore_errors=True)
            for key in stage_keys or ():
                (self._notes / "uses" / key).unlink(missing_ok=True)
            for path in self._root.glob("folders/*/path"):
                if not Path(os.fsdecode(path.read_bytes())).exists():
                    shutil.rmtree(path.parent)
            used = {name for file in self._root.glob("folders/*/uses/*") for name in file.read_text("utf-8").split()}
            for entry in list(self._root.glob("*/*")):
                if entry.parent.name != "folders" and f"{entry.parent.name}/{entry.name}" not in used:
                    shutil.rmtree(entry)
