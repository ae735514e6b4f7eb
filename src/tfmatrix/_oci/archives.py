"""The two kinds of tar that engines load an image from. Each may leave out layers that the engine has."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfmatrix._core.streams import END_OF_TAR, tar_entry
from tfmatrix._oci.blobs import Blob
from tfmatrix._oci.image_config import ImageConfig, blob_of
from tfmatrix._oci.manifests import OCI_MANIFEST


def _path(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _tar(blobs: Iterable[Blob], files: Mapping[str, object]) -> Iterator[bytes]:
    for blob in {blob.digest: blob for blob in blobs}.values():
        yield from tar_entry(_path(blob.digest), blob.size, blob.read())
    for name, data in files.items():
        content = json.dumps(data).encode()
        yield from tar_entry(name, len(content), [content])
    yield END_OF_TAR


def docker_archive(config: ImageConfig, tag: str, sent: Sequence[Blob]) -> Iterator[bytes]:
    """Yield an archive for the classic store and Podman.

    `sent` are the top layers. The others are empty files, never read.
    """
    held = [Blob("", diff_id, 0, tuple) for diff_id in config.diff_ids[: len(config.diff_ids) - len(sent)]]
    paths = [_path(blob.digest) for blob in (*held, *sent)]
    image = {"Config": _path(config.blob.digest), "RepoTags": [tag], "Layers": paths}
    return _tar([*held, *sent, config.blob], {"manifest.json": [image]})


def oci_archive(config: ImageConfig, tag: str, layers: Sequence[Blob], sent: Sequence[Blob]) -> Iterator[bytes]:
    """Yield an archive for the containerd store, which must already hold the blobs of the layers that are not in
    `sent`.
    """
    manifest = blob_of(OCI_MANIFEST, config.manifest(layers))
    named = {**manifest.descriptor, "annotations": {"io.containerd.image.name": f"docker.io/library/{tag}"}}
    files = {"oci-layout": {"imageLayoutVersion": "1.0.0"}, "index.json": {"schemaVersion": 2, "manifests": [named]}}
    return _tar([*sent, config.blob, manifest], files)
