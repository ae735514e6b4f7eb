"""`tfmatrix export sbom` for a published image. It needs no matrix file and no engine."""

import re

from tfmatrix._core.errors import HostError, InputError, StepError
from tfmatrix._engine.credentials import open_registry
from tfmatrix._oci.manifests import DamagedError
from tfmatrix._plan.matrix_schema import repository_name
from tfmatrix._publish.search import published_sbom

_REFERENCE = re.compile(r"([^@]+?)(?::(\w[\w.-]{0,127}))?(?:@(sha256:[0-9a-f]{64}))?", re.ASCII)


def export_published_sbom(reference: str) -> bytes:
    parts = _REFERENCE.fullmatch(reference)
    if not parts:
        raise InputError(f"{reference[:200]!r} is neither REPOSITORY:TAG nor REPOSITORY@DIGEST with the whole digest.")
    registry = open_registry(repository_name(parts[1]))
    digest = registry.digest_of(parts[3] or parts[2] or "latest")
    if not digest:
        raise InputError(f"There is no image {reference}. `tfmatrix list {registry.repository}` shows the images.")
    try:
        sbom = published_sbom(registry, digest)
    except DamagedError as error:
        raise HostError(f"The SBOM of {reference} is damaged: {error}.") from None
    if sbom is None:
        raise StepError(f"{reference} was published with no SBOM. A scanner such as syft can make one from the image.")
    return sbom
