"""Keep a JSON file under a tag. It has the media types of an image, because some registries refuse all others."""

import json

from tfmatrix._oci.image_config import blob_of
from tfmatrix._oci.manifests import OCI_MANIFEST, DamagedError
from tfmatrix._oci.registry import Registry

MAX_BYTES = 64_000_000

_IMAGE = "application/vnd.oci.image"


def _configuration(content: bytes) -> bytes:
    # Never a shared blob: `distribution` loses one for a moment while another publisher uploads it again.
    layers = {"type": "layers", "diff_ids": [blob_of("", content).digest]}
    return json.dumps({"architecture": "unknown", "os": "unknown", "rootfs": layers}).encode()


def document_manifest(content: bytes, title: str) -> bytes:
    layer = blob_of(f"{_IMAGE}.layer.v1.tar", content).descriptor
    manifest = {
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "config": blob_of(f"{_IMAGE}.config.v1+json", _configuration(content)).descriptor,
        "layers": [{**layer, "annotations": {"org.opencontainers.image.title": title}}],
    }
    return json.dumps(manifest).encode()


def put_document(registry: Registry, tag: str, content: bytes, title: str) -> None:
    registry.put_blob(content)
    registry.put_blob(_configuration(content))
    registry.put_manifest(tag, document_manifest(content, title))


def get_document(registry: Registry, reference: str, hash_start: str = "") -> bytes:
    """Return the file. Raise DamagedError if it is gone, or if its hash does not start as expected."""
    manifest = registry.manifest(reference)
    if not manifest or not manifest.parts[-1][0].startswith(f"sha256:{hash_start}"):
        raise DamagedError("the tag names something else")
    content = registry.blob(manifest.parts[-1][0], MAX_BYTES)
    if content is None:
        raise DamagedError("its content is gone")
    return content
