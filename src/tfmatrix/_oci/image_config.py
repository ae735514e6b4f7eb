"""An image's configuration, which names its layers, and the manifest that names their blobs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from tfmatrix._core.results import now
from tfmatrix._oci.blobs import Blob
from tfmatrix._oci.manifests import OCI_MANIFEST, digest_of_bytes


def _json(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def blob_of(media_type: str, content: bytes) -> Blob:
    return Blob(media_type, digest_of_bytes(content), len(content), lambda: [content])


@dataclass(frozen=True)
class ImageConfig:
    content: bytes

    @classmethod
    def of(cls, settings: Mapping[str, Any], diff_ids: Sequence[str], history: Sequence[Mapping[str, Any]]) -> Self:
        system = {"architecture": "amd64", "os": "linux", "created": history[-1].get("created")}
        return cls(
            _json(
                {**system, "config": settings, "rootfs": {"type": "layers", "diff_ids": diff_ids}, "history": history}
            )
        )

    @cached_property
    def _data(self) -> dict[str, Any]:
        return dict(json.loads(self.content))

    @property
    def diff_ids(self) -> list[str]:
        return list(self._data["rootfs"]["diff_ids"])

    @property
    def blob(self) -> Blob:
        return blob_of("application/vnd.oci.image.config.v1+json", self.content)

    def with_layer(self, diff_id: str, instruction: str) -> Self:
        """Add a layer.

        The image keeps its parent's date, so a stage always has the same ID, even if a killed run loads it too.
        """
        step = {"created": self._data["created"], "created_by": instruction}
        return self.of(self._data["config"], [*self.diff_ids, diff_id], [*self._data["history"], step])

    def with_settings(self, variables: Mapping[str, str], labels: Mapping[str, str], instruction: str) -> Self:
        settings = self._data["config"]
        step = {"created": now(), "created_by": instruction, "empty_layer": True}
        kept = (line for line in settings.get("Env", ()) if line.partition("=")[0] not in variables)
        environment = [*kept, *(f"{name}={value}" for name, value in variables.items())]
        labelled = {**settings, "Env": environment, "Labels": {**settings.get("Labels", {}), **labels}}
        return self.of(labelled, self.diff_ids, [*self._data["history"], step])

    def lowest(self, count: int) -> Self:
        """Return an image of only the first layers."""
        return self.of({}, self.diff_ids[:count], [{"created": now()}] * count)

    def manifest(self, layers: Sequence[Blob]) -> bytes:
        parts = {"config": self.blob.descriptor, "layers": [layer.descriptor for layer in layers]}
        return _json({"schemaVersion": 2, "mediaType": OCI_MANIFEST, **parts})
