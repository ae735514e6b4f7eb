"""The wheels, layers and image configurations that all of a user's folders share.

Each folder notes the entries that it uses, under the stage that uses them. An entry is deleted when no folder does.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from tfmatrix._core.paths import cache_folder
from tfmatrix._core.progress import Meter
from tfmatrix._core.stored import read_cache, write_json, write_whole
from tfmatrix._core.streams import file_chunks
from tfmatrix._core.workspace import Workspace
from tfmatrix._oci.blobs import LAYER_TYPE, Blob, NewLayer, Piece, StoredLayer
from tfmatrix._oci.image_config import ImageConfig

_KINDS = ("wheels", "splices", "layers", "stages", "images")
"""A splice is a layer that can be kept before its hashes are known. It is named for the pieces that it is made of."""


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

    def _locked(self) -> FileLock:
        self._root.mkdir(parents=True, exist_ok=True)
        return FileLock(self._root / "lock")

    def used_by(self, stage_key: str) -> Self:
        return replace(self, user=stage_key)

    def _path(self, kind: str, name: str) -> Path:
        return self._root / kind / name.removeprefix("sha256:")

    def entry(self, kind: str, name: str) -> Path:
        """Its folder, which is now noted as used. It may not exist yet."""
        path, notes = self._path(kind, name), self._notes / "uses" / self.user
        with self._locked():
            write_whole(self._notes / "path", bytes(self.workspace.real_path.parent))
            notes.parent.mkdir(exist_ok=True)
            with notes.open("a+", encoding="utf-8") as file:
                file.seek(0)
                file.writelines({f"{kind}/{path.name}\n"} - set(file))
        return path

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the cache's disk, so that what is finished there can be renamed into place."""
        (self._notes / "scratch").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._notes / "scratch") as folder:
            yield Path(folder)

    def drop_scratch(self) -> None:
        """What a run that was killed left there."""
        shutil.rmtree(self._notes / "scratch", ignore_errors=True)

    def _keep(self, kind: str, name: str, pieces: Iterable[Piece], own_file: Path | None, **facts: object) -> None:
        folder = self.entry(kind, name)
        folder.mkdir(parents=True, exist_ok=True)
        kept = own_file and own_file.replace(folder / "own.gz")
        listed = [(str(kept if path == own_file else path), *span) for path, *span in pieces]
        with self._locked():
            write_json(folder / "layer.json", {**facts, "pieces": listed})

    def _kept(self, kind: str, name: str, *facts: str) -> tuple[Any, ...] | None:
        """These facts and then the pieces, if all are still there. The entries that hold them are noted as used."""
        with suppress(KeyError, TypeError, ValueError, OSError):
            data = read_cache(self.entry(kind, name) / "layer.json")
            pieces = tuple((Path(path), offset, length) for path, offset, length in data["pieces"])
            for folder in {path.parent for path, *_ in pieces}:
                self.entry(folder.parent.name, folder.name)
            if all(path.stat().st_size >= offset + length for path, offset, length in pieces):
                return *(data[fact] for fact in facts), pieces
        return None

    def add_layer(self, layer: StoredLayer, own_file: Path | None = None) -> StoredLayer:
        """`own_file` has those of the layer's bytes that are not in the cache yet. It is moved."""
        if not self.layer(layer.diff_id):
            self._keep("layers", layer.diff_id, layer.pieces, own_file, tar_size=layer.tar_size, digest=layer.digest)
        return self.layer(layer.diff_id) or layer

    def layer(self, diff_id: str) -> StoredLayer | None:
        found = self._kept("layers", diff_id, "tar_size", "digest")
        return StoredLayer(diff_id, *found) if found else None

    def add_splice(self, layer: NewLayer, own_file: Path) -> str:
        """Its name. `own_file` has the layer's bytes that are in no wheel. It is moved."""
        with own_file.open("rb") as own:
            digest = hashlib.file_digest(own, "sha256")
        digest.update(repr([(path != own_file and str(path), *span) for path, *span in layer.pieces]).encode())
        self._keep("splices", digest.hexdigest(), layer.pieces, own_file, tar_size=layer.tar_size)
        return digest.hexdigest()

    def splice(self, name: str) -> StoredLayer | NewLayer | None:
        """With its hashes, once `note_hashes` has been given them."""
        if (diff_id := self.noted("splices", name).get("layer")) and (layer := self.layer(diff_id)):
            return layer
        found = self._kept("splices", name, "tar_size")
        return NewLayer(*found) if found else None

    def note_hashes(self, splice: str, layer: StoredLayer) -> StoredLayer:
        self.note("splices", splice, "layer", layer.diff_id)
        return self.add_layer(layer)

    def discard(self, layers: Iterable[StoredLayer | NewLayer]) -> None:
        """Deletes their own bytes. A wheel stays, as its hash is checked before it is spliced again."""
        for folder in {path.parent for layer in layers for path, *_ in layer.pieces if path.suffix != ".whl"}:
            if folder.is_relative_to(self._root):
                shutil.rmtree(folder, ignore_errors=True)

    def zstd(self, layer: StoredLayer, meter: Meter) -> Blob:
        """It is compressed the first time that it is asked for."""
        folder = self.entry("layers", layer.diff_id)
        with FileLock(folder / "zstd.lock"):
            if not any(folder.glob("*.zst")):
                with self.scratch() as scratch, meter(f"compressing {layer.diff_id[7:19]}", layer.tar_size) as advance:
                    digest = layer.write_zstd(scratch / "layer", advance)
                    (scratch / "layer").replace(folder / f"{digest[7:]}.zst")
        file = next(folder.glob("*.zst"))
        return Blob(f"{LAYER_TYPE}zstd", f"sha256:{file.stem}", file.stat().st_size, lambda: file_chunks(file))

    def note(self, kind: str, name: str, key: str, value: str) -> None:
        """Keeps a small fact with an entry."""
        file = self.entry(kind, name) / "notes.json"
        with self._locked():
            write_json(file, {**read_cache(file), key: value})

    def noted(self, kind: str, name: str) -> dict[str, str]:
        return read_cache(self._path(kind, name) / "notes.json")

    def config(self, image_id: str) -> ImageConfig | None:
        """Of an image that was loaded from here, byte for byte."""
        content = self.noted("images", image_id).get("config")
        return ImageConfig(content.encode()) if content else None

    def release(self, stage_keys: Iterable[str] | None = None) -> None:
        """Stop using what these stages used, or all that this folder did. Then delete what no folder uses."""
        with self._locked():
            if stage_keys is None:
                shutil.rmtree(self._notes, ignore_errors=True)
            for key in stage_keys or ():
                (self._notes / "uses" / key).unlink(missing_ok=True)
            for path in self._root.glob("folders/*/path"):
                if not Path(os.fsdecode(path.read_bytes())).exists():
                    shutil.rmtree(path.parent)
            used = {name for file in self._root.glob("folders/*/uses/*") for name in file.read_text("utf-8").split()}
            for entry in (entry for kind in _KINDS for entry in self._root.glob(f"{kind}/*")):
                if f"{entry.parent.name}/{entry.name}" not in used:
                    shutil.rmtree(entry)
