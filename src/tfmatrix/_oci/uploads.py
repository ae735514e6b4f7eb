"""Send an image straight to a registry: several blobs at a time, and only those that it lacks."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tfmatrix._core.progress import Meter
from tfmatrix._oci.blobs import Blob, StoredLayer
from tfmatrix._oci.image_config import ImageConfig
from tfmatrix._oci.layer_cache import LayerCache
from tfmatrix._oci.manifests import digest_of_bytes
from tfmatrix._oci.registry import Registry


class Uploader:
    """A pusher of images that several threads may use. A layer that their images share is sent once."""

    def __init__(self, registry: Registry, zstd: bool, at_once: int) -> None:
        self.registry = registry
        self.zstd = zstd
        self._slots = threading.Semaphore(at_once)
        self._turns: dict[str, threading.Lock] = {}

    def _send(self, layer: StoredLayer, cache: LayerCache, meter: Meter) -> Blob:
        registry = self.registry
        with self._turns.setdefault(layer.diff_id, threading.Lock()), self._slots:
            if self.zstd:
                blob = cache.zstd(layer, meter)
            else:
                blob = layer.gzip
            place = f"{blob.digest} on {registry.host}"
            if not registry.has_blob(blob.digest, blob.size):
                with meter(f"pushing {blob.digest[7:19]}", blob.size) as advance:
                    registry.send_blob(blob, cache.noted("layers", layer.diff_id).get(place), advance)
            cache.note("layers", layer.diff_id, place, registry.name)
        return blob

    def push(
        self, config: ImageConfig, layers: Sequence[StoredLayer], tag: str, cache: LayerCache, meter: Meter
    ) -> str:
        """Push an image, and return the digest of its manifest."""
        with ThreadPoolExecutor(len(layers) or 1) as pool:
            manifest = config.manifest(list(pool.map(lambda layer: self._send(layer, cache, meter), layers)))
        self.registry.put_blob(config.content)
        self.registry.put_manifest(tag, manifest)
        return digest_of_bytes(manifest)
