"""Pull an image through the engine, and push one of the engine's straight to a registry."""

from typing import Any

from docker.auth import resolve_repository_name
from docker.errors import DockerException
from docker.utils import parse_repository_tag

from tfmatrix._core.errors import StepError
from tfmatrix._engine.client import Engine
from tfmatrix._engine.credentials import stored_login
from tfmatrix._engine.image_store import ImageStore
from tfmatrix._oci.uploads import Uploader


def pull(engine: Engine, reference: str, timeout: float) -> dict[str, Any]:
    """Return the image as the engine describes it.

    Errors come inside a 200 stream, so only an image counts as success.
    """
    repository, tag = parse_repository_tag(reference)
    try:
        login = stored_login(resolve_repository_name(repository)[0])
        engine.stream(
            f"pulling {reference}",
            timeout,
            lambda: engine.api.pull(repository, tag or "latest", stream=True, decode=True, auth_config=login),
            lambda item: None,
        )
    except DockerException as error:
        raise StepError(f"pulling {reference}: {error}") from error
    image = engine.inspect(reference)
    if image:
        return image
    raise StepError(f"pulling {reference}: the engine's answer ended without an image")


def push(store: ImageStore, uploader: Uploader, image_id: str, cell_id: str) -> tuple[str, str]:
    """Return the digests of its manifest and of its configuration.

    It goes under a tag that no other image can have, which also keeps it from being collected.
    """
    config, layers = store.parts(image_id)
    tag = f"candidate-{cell_id}-{image_id[7:19]}"
    if uploader.zstd:
        tag += "-zstd"
    return uploader.push(config, layers, tag, store.cache, store.meter), config.blob.digest
